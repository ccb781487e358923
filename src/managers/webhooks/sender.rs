//! Sending to one endpoint: in order, and again until it answers.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use reqwest::{Method, StatusCode};

use super::endpoint::{Feed, Target};
use super::parcels::{self, Parcel};
use crate::managers::Services;
use crate::managers::notices::{self, IsNative};
use crate::outbound::{self, Outbound, OutboundError};
use crate::store::{Delivery, Seq, Store, StoreError, TenantId, Time};

const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// Passing over events is not worth a commit, until there are this many to pass over again.
const MAX_UNSAVED: u64 = 10_000;
const MAX_REPLY_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(
        "{0} is a private address, or not https; a person can allow those with EVOKORE_WEBHOOKS_ALLOW_PRIVATE=true"
    )]
    Closed(String),
    #[error("it answered {0}, and redirects are not followed; give the final URL")]
    Redirect(StatusCode),
    #[error("it answered {status}")]
    Answered { status: StatusCode, retry_after: Duration },
    #[error(transparent)]
    Outbound(OutboundError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<OutboundError> for Failure {
    fn from(error: OutboundError) -> Self {
        match error {
            OutboundError::Closed(host) => Self::Closed(host),
            error => Self::Outbound(error),
        }
    }
}

/// An endpoint's cursor, and how its last try went.
pub(super) struct Progress {
    pub tenant: TenantId,
    pub id: String,
    pub delivery: Delivery,
    pub saved: Option<Delivery>,
    pub error: Option<String>,
    pub next_try: Option<Time>,
}

impl Progress {
    /// Nobody waits for it: a cursor that is not stored only has events sent again.
    pub fn save(&mut self, store: &Store) {
        let (tenant, id, delivery) = (self.tenant, self.id.clone(), self.delivery);
        if self.saved.replace(delivery) != Some(delivery) {
            drop(store.write(move |tx| tx.set_delivery(tenant, &id, Some(delivery))));
        }
    }
}

pub(super) struct Sender {
    pub services: Arc<Services>,
    pub name: String,
    pub target: Target,
    pub progress: Arc<Mutex<Progress>>,
    pub is_native: IsNative,
}

impl Sender {
    pub async fn run(self) {
        let (mut pause, mut last_nonce) = (Duration::ZERO, None);
        loop {
            let round = match self.target.feed {
                Feed::Metrics => self.send_metrics().await,
                _ => self.send_log(&mut last_nonce).await,
            };
            let wait = match round {
                Ok(wait) => {
                    pause = Duration::ZERO;
                    wait
                }
                Err(failure) => {
                    let has_sent_since = self.progress.lock().error.is_none();
                    pause = if has_sent_since { FIRST_PAUSE } else { pause * 2 };
                    if let Failure::Answered { retry_after, .. } = failure {
                        pause = pause.max(retry_after);
                    }
                    pause = pause.clamp(FIRST_PAUSE, MAX_PAUSE);
                    self.note_failure(&failure, pause);
                    pause
                }
            };
            tokio::time::sleep(wait).await;
        }
    }

    fn note_failure(&self, failure: &Failure, pause: Duration) {
        let (mut progress, now) = (self.progress.lock(), Time::now());
        if progress.error.replace(failure.to_string()).is_none() {
            tracing::warn!("{} is failing: {failure}", self.name);
        }
        progress.next_try = Some(now.after_ms(pause.as_millis() as u64));
        progress.delivery.failing_since.get_or_insert(now);
        progress.save(&self.services.store);
    }

    async fn send_metrics(&self) -> Result<Duration, Failure> {
        let tenant = self.progress.lock().tenant;
        self.send(parcels::of_metrics(&self.services.telemetry.metrics(tenant))).await?;
        Ok(self.target.interval)
    }

    /// Sends the next stretch of the log, and returns how long to rest. Each try reads it afresh,
    /// so that what has been erased meanwhile is not sent.
    async fn send_log(&self, last_nonce: &mut Option<String>) -> Result<Duration, Failure> {
        let (tenant, reached) = {
            let progress = self.progress.lock();
            (progress.tenant, progress.delivery.reached)
        };
        let (store, mut cleared) =
            (&self.services.store, self.services.webhooks.cleared.subscribe());
        let limit =
            *cleared.wait_for(|&seq| seq > reached).await.map_err(|_| StoreError::Closed)?;
        let (records, last) = store.read(|view| {
            notices::records_after(view, reached, |event| {
                event.actor.scope.tenant == tenant && event.seq <= limit
            })
        })?;
        let parcels = parcels::of_log(&self.target.feed, &records, self.is_native);
        let has_news = !parcels.is_empty();
        for parcel in parcels {
            self.progress.lock().delivery.reached = Seq(parcel.first.0 - 1);
            let nonce = parcel.nonce.clone();
            // Of an event's two notices, the first may have arrived at the last try.
            if nonce.is_none() || nonce != *last_nonce {
                self.send(parcel).await?;
                *last_nonce = nonce;
            }
        }
        let mut progress = self.progress.lock();
        progress.delivery = Delivery { reached: last.min(limit), failing_since: None };
        progress.next_try = None;
        if has_news || progress.saved.is_none_or(|saved| last.0 > saved.reached.0 + MAX_UNSAVED) {
            progress.save(store);
        }
        Ok(if has_news && last >= limit { self.target.interval } else { Duration::ZERO })
    }

    async fn send(&self, parcel: Parcel) -> Result<(), Failure> {
        let dropped = match self.post(parcel).await {
            Ok(()) => None,
            // OTLP allows another try only after these.
            Err(Failure::Answered { status, .. })
                if matches!(self.target.feed, Feed::Traces { .. })
                    && !matches!(status.as_u16(), 429 | 502..=504) =>
            {
                Some(format!("it answered {status}, so those spans were dropped"))
            }
            Err(failure) => return Err(failure),
        };
        let mut progress = self.progress.lock();
        (progress.error, progress.next_try, progress.delivery.failing_since) =
            (dropped, None, None);
        Ok(())
    }

    async fn post(&self, Parcel { nonce, body, .. }: Parcel) -> Result<(), Failure> {
        let Target { url, secret, headers, allows_private, feed, .. } = &self.target;
        let mut request = Outbound::without_redirects(*allows_private)?
            .request(Method::POST, url.as_str())?
            .timeout(PATIENCE)
            .header(CONTENT_TYPE, "application/json");
        let now = Time::now().timestamp().as_second();
        request = match feed {
            Feed::Traces { .. } => {
                request.header(USER_AGENT, format!("evokore/{}", crate::VERSION))
            }
            _ => request
                .header(USER_AGENT, "EVOKORE-MCP-Webhook/3.0")
                .header("X-EVOKORE-Timestamp", now),
        };
        if let Some(nonce) = nonce {
            request = request.header("X-EVOKORE-Nonce", nonce);
        }
        if let Some(secret) = secret {
            let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
            let signature = hmac::sign(&key, format!("{now}.{body}").as_bytes());
            request = request.header("X-EVOKORE-Signature", hex::encode(signature));
        }
        let response = request
            .headers(headers.clone())
            .body(body)
            .send()
            .await
            .map_err(OutboundError::from)?;
        let status = response.status();
        if status.is_success() {
            // Reading it lets the connection be used again.
            let _ = outbound::read_body(response, MAX_REPLY_BYTES).await;
            return Ok(());
        } else if status.is_redirection() {
            return Err(Failure::Redirect(status));
        }
        let seconds =
            response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Failure::Answered { status, retry_after: Duration::from_secs(seconds.unwrap_or(0)) })
    }
}

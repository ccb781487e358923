//! Webhooks, exports and traces: a sender for each endpoint, kept in step with the config.

mod endpoint;
mod parcels;
mod sender;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

pub use self::endpoint::Source;
use self::endpoint::{Endpoint, Feed, LISTED};
use self::sender::{Progress, Sender};
use super::Services;
use super::notices::IsNative;
use crate::store::{Delivery, Seq, Store, StoreError, TenantId, Time};

/// Under load, the config is looked at no more often than this.
const GATHER: Duration = Duration::from_millis(50);
/// How soon an edit reaches a sender that has work while the log stands still.
const POLL: Duration = Duration::from_secs(2);
/// A file is empty for a moment while it is saved, which must not cost a backlog.
const FORGET_DELAY: Duration = Duration::from_secs(1);
/// An endpoint that has failed for this long no longer keeps the server running.
const DEAD: Duration = Duration::from_secs(3600);

/// How an endpoint is doing.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backlog {
    pub name: String,
    /// No more of the URL, since the rest may be secret.
    pub origin: Option<String>,
    /// Events of the log after its cursor, whether or not it wants them.
    pub behind: u64,
    pub last_error: Option<String>,
    pub failing_since: Option<String>,
    pub next_try: Option<String>,
}

pub struct Webhooks {
    store: Store,
    /// The log's head when the config was last looked at. Senders stop there, and a new one starts
    /// there, so an edit binds the very next event.
    cleared: watch::Sender<Seq>,
    state: Mutex<State>,
    /// Signalled when a sender starts, which `status` can cause too.
    started: Notify,
}

#[derive(Default)]
struct State {
    lines: Vec<Line>,
    /// The endpoints of each tenant whose config is sound.
    named: Vec<(TenantId, Vec<String>)>,
    /// When the cursors of other endpoints are to be deleted.
    forget_at: Option<Instant>,
}

struct Line {
    endpoint: Endpoint,
    progress: Arc<Mutex<Progress>>,
    /// `None` while its settings are unusable.
    sender: Option<AbortOnDropHandle<()>>,
}

impl Line {
    fn is_timed(&self) -> bool {
        self.endpoint.target.as_ref().is_ok_and(|target| target.feed == Feed::Metrics)
    }

    fn behind(&self, head: Seq) -> u64 {
        let progress = self.progress.lock();
        let has_cursor = progress.saved.is_some() && !self.is_timed();
        if has_cursor { head.0.saturating_sub(progress.delivery.reached.0) } else { 0 }
    }

    fn stop(self, store: &Store) {
        if self.sender.is_some() {
            self.progress.lock().save(store);
        }
    }
}

impl Webhooks {
    pub fn new(store: Store) -> Self {
        let head = *store.head().borrow();
        Self {
            store,
            cleared: watch::Sender::new(head),
            state: Mutex::default(),
            started: Notify::new(),
        }
    }

    /// Calls `configure` at the start, after new events, and now and then while a sender has work.
    pub async fn supervise(&self, configure: impl Fn()) {
        let mut head = self.store.head();
        loop {
            head.mark_unchanged();
            configure();
            let has_work = {
                let (state, cleared) = (self.state.lock(), *self.cleared.borrow());
                let has_work = |line: &Line| line.is_timed() || line.behind(cleared) > 0;
                state.forget_at.is_some() || state.lines.iter().any(has_work)
            };
            tokio::time::sleep(GATHER).await;
            tokio::select! {
                Ok(()) = head.changed() => {}
                () = tokio::time::sleep(POLL), if has_work => {}
                () = self.started.notified() => {}
            }
        }
    }

    /// Starts, restarts and stops senders to match `sources`, which were read when the log had come
    /// to `head` or further.
    pub fn configure(
        &self,
        services: &Arc<Services>,
        sources: &[Source],
        head: Seq,
        is_native: IsNative,
    ) -> Result<(), StoreError> {
        let mut state = self.state.lock();
        let (mut old, mut named) = (std::mem::take(&mut state.lines), Vec::new());
        let mut outcome = Ok(());
        for source in sources {
            let endpoints = source.endpoints();
            if source.is_sound && source.webhooks.iter().all(Result::is_ok) {
                named.push((source.tenant, endpoints.iter().map(|new| new.id.clone()).collect()));
            }
            for endpoint in endpoints {
                let is_same = |line: &Line| {
                    (line.endpoint.tenant, &line.endpoint.id) == (endpoint.tenant, &endpoint.id)
                };
                let line = match old.iter().position(is_same).map(|at| old.remove(at)) {
                    Some(line) if line.endpoint == endpoint => Ok(line),
                    before => self.open(services, endpoint, before, is_native),
                };
                outcome = outcome.and(line.map(|line| state.lines.push(line)));
            }
        }
        old.into_iter().for_each(|line| line.stop(&self.store));
        self.cleared.send_if_modified(|cleared| std::mem::replace(cleared, head) != head);
        if state.named != named {
            (state.named, state.forget_at) = (named, Some(Instant::now() + FORGET_DELAY));
        } else if state.forget_at.take_if(|at| *at <= Instant::now()).is_some() {
            state.named.iter().try_for_each(|(tenant, ids)| self.forget_all_but(*tenant, ids))?;
        }
        outcome
    }

    /// `before` is the same endpoint with its earlier settings.
    fn open(
        &self,
        services: &Arc<Services>,
        endpoint: Endpoint,
        before: Option<Line>,
        is_native: IsNative,
    ) -> Result<Line, StoreError> {
        let (tenant, id) = (endpoint.tenant, endpoint.id.clone());
        let (saved, known) = match before {
            Some(line) => {
                let Progress { saved, delivery, .. } = *line.progress.lock();
                (saved, saved.map(|_| Delivery { failing_since: None, ..delivery }))
            }
            None => {
                self.store.read(|view| view.delivery(tenant, &id)).map(|saved| (saved, saved))?
            }
        };
        let delivery =
            known.unwrap_or(Delivery { reached: *self.cleared.borrow(), failing_since: None });
        let error = endpoint.target.as_ref().err().map(ToString::to_string);
        let progress =
            Arc::new(Mutex::new(Progress { tenant, id, delivery, saved, error, next_try: None }));
        let sender = endpoint.target.clone().ok().map(|target| {
            progress.lock().save(&self.store);
            self.started.notify_one();
            let (services, progress) = (Arc::clone(services), Arc::clone(&progress));
            let sender =
                Sender { services, name: endpoint.name.clone(), target, progress, is_native };
            AbortOnDropHandle::new(tokio::spawn(sender.run()))
        });
        Ok(Line { endpoint, progress, sender })
    }

    /// Exports keep their cursors, since a server that started itself may only lack their variables.
    fn forget_all_but(&self, tenant: TenantId, ids: &[String]) -> Result<(), StoreError> {
        let stored = self.store.read(|view| view.endpoints(tenant, LISTED))?;
        for id in stored.into_iter().filter(|id| !ids.contains(id)) {
            drop(self.store.write(move |tx| tx.set_delivery(tenant, &id, None)));
        }
        Ok(())
    }

    /// Whether events are waiting for an endpoint that may yet take them.
    pub fn is_busy(&self) -> bool {
        let head = *self.store.head().borrow();
        self.state.lock().lines.iter().any(|line| {
            let failing_since = line.progress.lock().delivery.failing_since;
            line.sender.is_some()
                && line.behind(head) > 0
                && failing_since.is_none_or(|since| Time::now().since(since) < DEAD)
        })
    }

    pub fn backlog(&self, tenant: TenantId) -> Vec<Backlog> {
        let (head, state) = (*self.store.head().borrow(), self.state.lock());
        let lines = state.lines.iter().filter(|line| line.endpoint.tenant == tenant);
        lines
            .map(|line| {
                let (behind, progress) = (line.behind(head), line.progress.lock());
                let target = line.endpoint.target.as_ref().ok();
                Backlog {
                    name: line.endpoint.name.clone(),
                    origin: target.map(|target| target.url.origin().ascii_serialization()),
                    behind,
                    last_error: progress.error.clone(),
                    failing_since: progress.delivery.failing_since.map(|time| time.to_string()),
                    next_try: progress.next_try.map(|time| time.to_string()),
                }
            })
            .collect()
    }

    /// Stops the senders, and queues their cursors for the store's last commit.
    pub fn close(&self) {
        self.state.lock().lines.drain(..).for_each(|line| line.stop(&self.store));
    }
}

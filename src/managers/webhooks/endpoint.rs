//! The endpoints that a tenant's config and variables name.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::config::{Environment, Webhook, closest, expand, is_yes};
use crate::managers::notices::EVENTS;
use crate::store::TenantId;

/// Starts the ids of the endpoints that the config file lists.
pub const LISTED: &str = "webhook ";
const EXPORT_INTERVAL_MS: u64 = 60_000;
const MIN_TELEMETRY_INTERVAL_MS: u64 = 10_000;
const AUDIT_BATCH: u64 = 100;
/// Gathers spans into fewer requests.
const TRACE_INTERVAL: Duration = Duration::from_secs(1);

/// What one tenant has configured.
pub struct Source<'a> {
    pub tenant: TenantId,
    pub webhooks: &'a [Result<Webhook, String>],
    /// False if the file is broken, and so may mean more than it lists.
    pub is_sound: bool,
    /// What its URLs may name. Only the local tenant may see the server's.
    pub variables: &'a Environment,
    /// The operator's, which say whether webhooks are sent, and where they may go.
    pub server_variables: &'a Environment,
}

#[derive(Clone, PartialEq)]
pub(super) struct Endpoint {
    pub tenant: TenantId,
    /// Names its cursor, and holds no secret.
    pub id: String,
    pub name: String,
    pub target: Result<Target, Unusable>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Target {
    pub url: Url,
    pub secret: Option<String>,
    pub headers: HeaderMap,
    pub allows_private: bool,
    pub feed: Feed,
    /// The pause after it has been brought up to date.
    pub interval: Duration,
}

#[derive(Clone, PartialEq)]
pub(super) enum Feed {
    Notices(Vec<String>),
    Audit { batch: usize },
    Traces { service: String },
    Metrics,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Unusable {
    #[error("webhooks are off; turn them on with EVOKORE_WEBHOOKS_ENABLED=true")]
    Off,
    #[error("{0}")]
    Entry(String),
    #[error("{0} is not an http or https URL")]
    Url(String),
    #[error("`{0}` is not an event; {1}")]
    Event(String, String),
    #[error("{0} is not a list of name=value")]
    Headers(&'static str),
}

fn text<'e>(variables: &'e Environment, name: &str) -> Option<&'e str> {
    variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

/// What sends data away takes a plain yes.
impl Source<'_> {
    pub(super) fn endpoints(&self) -> Vec<Endpoint> {
        let listed = self.webhooks.iter().enumerate().map(|(at, entry)| {
            // The URL as written, so that a backlog outlasts a new token in a variable.
            let url_of = |at: usize| self.webhooks[at].as_ref().ok().map(|entry| &entry.url);
            let twins = (0..at).filter(|&earlier| url_of(earlier) == url_of(at)).count();
            let url = blake3::hash(url_of(at).map_or("", String::as_str).as_bytes());
            let target =
                entry.clone().map_err(Unusable::Entry).and_then(|entry| self.listed(entry));
            (format!("{LISTED}{url} {twins}"), format!("webhooks[{at}]"), target)
        });
        let exports =
            [("audit", self.audit()), ("telemetry", self.metrics()), ("traces", self.traces())];
        let exports = exports
            .into_iter()
            .filter_map(|(name, target)| Some((name.into(), name.into(), target?)));
        listed
            .chain(exports)
            .map(|(id, name, target)| Endpoint { tenant: self.tenant, id, name, target })
            .collect()
    }

    /// `setting` is for errors, which never quote a URL.
    fn target(&self, setting: &str, url: &str, feed: Feed) -> Result<Target, Unusable> {
        let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        Ok(Target {
            url: url.ok_or_else(|| Unusable::Url(setting.into()))?,
            secret: None,
            headers: HeaderMap::new(),
            allows_private: is_yes(self.server_variables.get("EVOKORE_WEBHOOKS_ALLOW_PRIVATE")),
            feed,
            interval: Duration::ZERO,
        })
    }

    fn listed(&self, Webhook { url, events, secret }: Webhook) -> Result<Target, Unusable> {
        if !is_yes(self.server_variables.get("EVOKORE_WEBHOOKS_ENABLED")) {
            return Err(Unusable::Off);
        }
        if let Some(wrong) = events.iter().find(|name| *name != "*" && !EVENTS.contains(&&***name))
        {
            let advice = closest(wrong, EVENTS.into_iter())
                .map_or("`*` stands for all".into(), |meant| format!("did you mean `{meant}`?"));
            return Err(Unusable::Event(wrong.clone(), advice));
        }
        let expand = |text: String| {
            expand(&text, self.variables, &mut Environment::new()).map_err(Unusable::Entry)
        };
        Ok(Target {
            secret: secret.map(expand).transpose()?.filter(|secret| !secret.is_empty()),
            ..self.target("`url`", &expand(url)?, Feed::Notices(events))?
        })
    }

    fn number(&self, name: &str) -> Option<u64> {
        text(self.variables, name)?.parse().ok().filter(|&number| number > 0)
    }

    fn export(&self, switch: &str, feed: Feed, least_ms: u64) -> Option<Result<Target, Unusable>> {
        is_yes(self.variables.get(switch)).then(|| {
            let url = format!("{switch}_URL");
            let ms = self.number(&format!("{switch}_INTERVAL_MS")).unwrap_or(EXPORT_INTERVAL_MS);
            Ok(Target {
                secret: text(self.variables, &format!("{switch}_SECRET")).map(Into::into),
                interval: Duration::from_millis(ms.max(least_ms)),
                ..self.target(&url, text(self.variables, &url).unwrap_or_default(), feed)?
            })
        })
    }

    fn audit(&self) -> Option<Result<Target, Unusable>> {
        let batch = self.number("EVOKORE_AUDIT_EXPORT_BATCH_SIZE").unwrap_or(AUDIT_BATCH) as usize;
        self.export("EVOKORE_AUDIT_EXPORT", Feed::Audit { batch }, 0)
    }

    fn metrics(&self) -> Option<Result<Target, Unusable>> {
        self.export("EVOKORE_TELEMETRY_EXPORT", Feed::Metrics, MIN_TELEMETRY_INTERVAL_MS)
    }

    fn traces(&self) -> Option<Result<Target, Unusable>> {
        let given = |name: &'static str| Some((name, text(self.variables, name)?));
        if is_yes(self.variables.get("OTEL_SDK_DISABLED"))
            || text(self.variables, "OTEL_TRACES_EXPORTER") == Some("none")
        {
            return None;
        }
        let (setting, url) = match given("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
            Some((setting, url)) => (setting, url.into()),
            None => given("OTEL_EXPORTER_OTLP_ENDPOINT").map(|(setting, base)| {
                (setting, format!("{}/v1/traces", base.trim_end_matches('/')))
            })?,
        };
        let service = text(self.variables, "OTEL_SERVICE_NAME").unwrap_or("evokore").into();
        let headers = given("OTEL_EXPORTER_OTLP_TRACES_HEADERS")
            .or(given("OTEL_EXPORTER_OTLP_HEADERS"))
            .map(|(setting, list)| headers(list).ok_or(Unusable::Headers(setting)));
        Some(self.target(setting, &url, Feed::Traces { service }).and_then(|target| {
            Ok(Target {
                headers: headers.transpose()?.unwrap_or_default(),
                // The operator's collector is most often beside the server.
                allows_private: target.allows_private || self.tenant == TenantId::LOCAL,
                interval: TRACE_INTERVAL,
                ..target
            })
        }))
    }
}

fn headers(list: &str) -> Option<HeaderMap> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value: Vec<u8> = percent_decode_str(value.trim()).collect();
        HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value).ok())
    };
    list.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect()
}

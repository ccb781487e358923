//! The client as its children see it: what they may ask of it, and what it wants to be told.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{ErrorCode, SubscriptionFilter};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{Era, meta};
use crate::rpc::{self, Frame, Object, Outbox, Raw};

pub const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
pub const PROMPTS_CHANGED: &str = "notifications/prompts/list_changed";
pub const RESOURCES_CHANGED: &str = "notifications/resources/list_changed";
const RESOURCE_UPDATED: &str = "notifications/resources/updated";
const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// A result, or a JSON-RPC error object.
pub type Answer = Result<Raw, Raw>;

pub struct Client {
    outbox: Outbox,
    /// `None` on another machine, where a client must not name folders of the server's as its roots.
    dir: Option<PathBuf>,
    pub state: Mutex<ClientState>,
}

#[derive(Default)]
pub struct ClientState {
    /// `None` for a command, and until a host has spoken.
    pub era: Option<Era>,
    pub capabilities: Value,
    /// Until it has, a change to the list is no news to it.
    pub has_listed_tools: bool,
    pub log_level: Option<String>,
    /// Servers, each with a URI that this client follows there.
    pub subscriptions: HashSet<(String, String)>,
    /// Its open `subscriptions/listen` requests.
    pub listens: Vec<(Raw, SubscriptionFilter)>,
    asked: HashMap<String, oneshot::Sender<Answer>>,
    last_id: u64,
}

/// A request that must reach the client as part of the reply to one of its own.
pub struct Ask {
    pub method: String,
    pub params: Raw,
    pub answer: oneshot::Sender<Answer>,
}

/// The way to the client during one of its requests.
#[derive(Clone)]
pub struct Asker {
    pub client: Arc<Client>,
    /// For a client of 2026-07-28, which takes no requests.
    pub inline: Option<mpsc::UnboundedSender<Ask>>,
}

fn unanswerable(cause: &'static str) -> Raw {
    rpc::raw(&rpc::Error::new(ErrorCode::METHOD_NOT_FOUND, cause, None))
}

/// Tells the client when the one who asked has stopped waiting.
struct Asked<'a>(&'a Client, String);

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        if self.0.state.lock().asked.remove(&self.1).is_some() {
            let params = json!({"requestId": self.1.trim_matches('"')});
            self.0.outbox.send_now(rpc::notification(rpc::CANCELLED, &rpc::raw(&params)));
        }
    }
}

impl Asker {
    /// All of a token's clients that have no session count as one `Client`.
    pub(super) fn is_one_party_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.client, &other.client)
            && (self.client.dir.is_some() || self.inline.is_none())
    }

    pub async fn ask(&self, method: &str, params: Raw) -> Answer {
        let (answer, answered) = oneshot::channel();
        let era = self.client.state.lock().era;
        let _asked = match (&self.inline, era) {
            _ if method == "roots/list" && self.client.dir.is_none() => {
                return Err(unanswerable("the client is on another machine"));
            }
            (Some(asks), _) => {
                let _ = asks.send(Ask { method: method.into(), params, answer });
                None
            }
            (None, Some(Era::Handshake)) => Some(self.client.send_request(method, &params, answer)),
            (None, _) if method == "roots/list" => {
                let uri = self
                    .client
                    .dir
                    .as_ref()
                    .and_then(|dir| reqwest::Url::from_file_path(dir).ok())
                    .map(String::from);
                return Ok(rpc::raw(
                    &json!({"roots": uri.map(|uri| vec![json!({"uri": uri})]).unwrap_or_default()}),
                ));
            }
            (None, _) => return Err(unanswerable("the client takes no requests at this time")),
        };
        answered.await.unwrap_or_else(|_| Err(unanswerable("the client did not answer")))
    }
}

impl Client {
    pub fn new(outbox: Outbox, dir: Option<PathBuf>) -> Arc<Self> {
        Arc::new(Self { outbox, dir, state: Mutex::default() })
    }

    fn send_request(
        &self,
        method: &str,
        params: &RawValue,
        answer: oneshot::Sender<Answer>,
    ) -> Asked<'_> {
        let mut state = self.state.lock();
        state.last_id += 1;
        // Never one of rmcp's, nor one that an earlier server used on this connection.
        let id = format!("\"evokore-{}-{}\"", std::process::id(), state.last_id);
        self.outbox.send_now(rpc::request(&id, method, params));
        state.asked.insert(id.clone(), answer);
        Asked(self, id)
    }

    /// Takes the client's reply to a request of ours, and says whether it was one.
    pub fn settle(&self, frame: &Frame) -> bool {
        let id = frame.id.filter(|_| frame.method.is_none());
        let Some(asked) = id.and_then(|id| self.state.lock().asked.remove(&rpc::id_key(id))) else {
            return false;
        };
        let result = || Ok(frame.result.unwrap_or(RawValue::NULL).to_owned());
        let _ = asked.send(frame.error.map_or_else(result, |error| Err(error.to_owned())));
        true
    }

    /// Fails all that it has been asked, since it will answer no more.
    pub fn leave(&self) {
        let mut state = self.state.lock();
        state.era = None;
        state.asked.clear();
    }

    /// A line for its stderr.
    pub fn report(&self, text: &str) {
        self.outbox.send_now(rpc::notice(text));
    }

    pub fn notify_changed(&self, method: &str) {
        self.notify(method, Object::default());
    }

    /// Sends a notification in the way of the client's era, if it has asked for such.
    pub fn notify(&self, method: &str, params: Object) {
        let send = |params: &Object| {
            self.outbox.send_unless_busy(rpc::notification(method, &rpc::raw(params)))
        };
        let state = self.state.lock();
        match (state.era, method) {
            (None, _) => {}
            (Some(Era::Handshake), TOOLS_CHANGED) if !state.has_listed_tools => {}
            (Some(Era::Handshake), _) | (_, "notifications/progress") => send(&params),
            (_, "notifications/message") => {
                let rank = |level: &str| LOG_LEVELS.iter().position(|known| *known == level);
                let own = params.get::<String>("level").and_then(|level| rank(&level));
                state
                    .log_level
                    .iter()
                    .filter(|least| own >= rank(least))
                    .for_each(|_| send(&params));
            }
            _ => {
                for (id, _) in
                    state.listens.iter().filter(|(_, filter)| wants(filter, method, &params))
                {
                    send(&in_subscription(params.clone(), id));
                }
            }
        }
    }

    /// Starts a `subscriptions/listen`.
    pub fn listen(&self, id: &RawValue, filter: SubscriptionFilter) {
        let accepted = in_subscription(Object::default().with("notifications", &filter), id);
        self.outbox.send_now(rpc::notification(
            "notifications/subscriptions/acknowledged",
            &rpc::raw(&accepted),
        ));
        self.state.lock().listens.push((id.to_owned(), filter));
    }
}

pub fn in_subscription(message: Object, id: &RawValue) -> Object {
    let meta = Object::of(message.raw("_meta")).with(meta::SUBSCRIPTION_ID, id);
    message.with("_meta", &meta)
}

fn wants(filter: &SubscriptionFilter, method: &str, params: &Object) -> bool {
    match method {
        TOOLS_CHANGED => filter.tools_list_changed == Some(true),
        PROMPTS_CHANGED => filter.prompts_list_changed == Some(true),
        RESOURCES_CHANGED => filter.resources_list_changed == Some(true),
        RESOURCE_UPDATED => {
            let uri: String = params.get("uri").unwrap_or_default();
            filter.resource_subscriptions.iter().flatten().any(|followed| uri.starts_with(followed))
        }
        _ => false,
    }
}

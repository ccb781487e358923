//! Raw JSON-RPC with one child, whatever carries it: requests in flight, and what comes back.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::client::Asker;
use super::login::Account;
use super::slot::Slot;
use crate::policy::redact::Redactor;
use crate::rpc::{self, Frame, Line, Object, Raw};

const OUTPUT_TAIL_BYTES: usize = 4096;
const OUTPUT_TAIL_LINES: usize = 10;
/// A child that asks more of its client at once is refused.
const MAX_OPEN_ASKS: usize = 64;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ChildError {
    /// The request did not reach it.
    #[error("{0}")]
    Unreachable(String),
    /// The child's own JSON-RPC error.
    #[error("it answered with the error {0}")]
    Answered(Raw),
    /// It may or may not have done what was asked.
    #[error("{0}")]
    Unknown(String),
}

pub type Reply = Result<Raw, ChildError>;

/// Sends a child the answer to a request of its own.
pub(super) type Respond = Arc<dyn Fn(String) + Send + Sync>;

pub(super) struct Waiting {
    pub reply: oneshot::Sender<Reply>,
    pub asker: Option<Asker>,
    /// The client's own token; the child knows the request's id as the token.
    pub progress_token: Option<Raw>,
}

pub(super) struct Peer {
    slot: Weak<Slot>,
    pub redactor: Arc<Redactor>,
    pub account: Arc<Account>,
    /// Set when it has answered 401, which no other way to begin would change.
    pub wants_login: AtomicBool,
    /// Set to have the transport close.
    pub closing: CancellationToken,
    /// Set once it has.
    pub closed: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    waiting: BTreeMap<u64, Waiting>,
    /// The child's own requests that are with the client, by id.
    asks: HashMap<String, CancellationToken>,
    /// Its stderr, and lines on its stdout that are not frames.
    output: VecDeque<u8>,
    ended: Option<String>,
}

impl Peer {
    pub fn new(slot: Weak<Slot>, redactor: Arc<Redactor>, account: Arc<Account>) -> Arc<Self> {
        let (wants_login, closing, closed, state) = Default::default();
        Arc::new(Self { slot, redactor, account, wants_login, closing, closed, state })
    }

    /// Returns the id to send the request under.
    pub fn expect(&self, waiting: Waiting) -> Result<u64, ChildError> {
        let mut state = self.state.lock();
        state.ended.clone().map_or(Ok(()), |cause| Err(ChildError::Unreachable(cause)))?;
        state.last_id += 1;
        let id = state.last_id;
        state.waiting.insert(id, waiting);
        Ok(id)
    }

    pub fn is_waiting(&self, id: u64) -> bool {
        self.state.lock().waiting.contains_key(&id)
    }

    /// Returns false if nobody was waiting any more.
    pub fn settle(&self, id: u64, reply: Reply) -> bool {
        self.state.lock().waiting.remove(&id).map(|waiting| waiting.reply.send(reply)).is_some()
    }

    pub fn receive(self: &Arc<Self>, line: &Line, respond: &Respond) {
        let settle = |id: Option<&RawValue>, reply| {
            let id = id.and_then(|id| id.get().trim_matches('"').parse().ok());
            id.map(|id| self.settle(id, reply));
        };
        match line.frame() {
            Ok(Frame { method: Some(method), id: Some(id), params, .. }) => {
                self.pass_request(id, &method, params, respond)
            }
            Ok(ref frame @ Frame { method: Some(ref method), .. }) => {
                self.pass_notification(method, frame)
            }
            Ok(Frame { id, error: Some(error), .. })
                if serde_json::from_str::<rpc::Error>(error.get()).is_err() =>
            {
                settle(
                    id,
                    Err(ChildError::Unknown(format!(
                        "it answered with the error {}",
                        self.redactor.text(error.get())
                    ))),
                );
            }
            Ok(Frame { id, error: Some(error), .. }) => {
                settle(id, Err(ChildError::Answered(error.to_owned())))
            }
            Ok(Frame { id, result: Some(result), .. }) if result.get().starts_with('{') => {
                settle(id, Ok(result.to_owned()))
            }
            Ok(Frame { id, .. }) => {
                settle(id, Err(ChildError::Unknown("its result is not an object".into())))
            }
            Err(rpc::Malformed { id, error }) => match line.bytes() {
                // Some servers log to stdout, in JSON too.
                Some(text) if id.is_none() || memchr::memmem::find(text, b"jsonrpc").is_none() => {
                    self.keep_output(line.as_sent())
                }
                _ => settle(
                    id.as_deref(),
                    Err(ChildError::Unknown(format!(
                        "its reply cannot be used: {}",
                        error.message
                    ))),
                ),
            },
        }
    }

    /// A request does not say which call it belongs to, so it goes with the newest, and is
    /// refused if that could be another party's.
    fn pass_request(
        self: &Arc<Self>,
        id: &RawValue,
        method: &str,
        params: Option<&RawValue>,
        respond: &Respond,
    ) {
        let askers: Vec<_> = self
            .state
            .lock()
            .waiting
            .values()
            .filter_map(|waiting| waiting.asker.clone())
            .collect();
        let is_unclear = method != "roots/list"
            && askers.windows(2).any(|pair| !pair[0].is_one_party_with(&pair[1]));
        let newest = askers.into_iter().next_back();
        let any_client =
            || Some(Asker { client: self.slot.upgrade()?.clients().pop()?, inline: None });
        let asker = newest
            .or_else(any_client)
            .filter(|_| !is_unclear && self.state.lock().asks.len() < MAX_OPEN_ASKS);
        let Some(asker) = asker.filter(|_| method != "ping") else {
            let refusal = || {
                rpc::error(id, &rpc::Error::internal_error("no client can take this request", None))
            };
            return respond(if method == "ping" { rpc::result(id, "{}") } else { refusal() });
        };
        let (key, withdrawn) = (rpc::id_key(id), self.closing.child_token());
        self.state.lock().asks.insert(key.clone(), withdrawn.clone());
        let (peer, respond, id, method) =
            (Arc::clone(self), Arc::clone(respond), id.to_owned(), method.to_owned());
        let params = rpc::raw(&Object::of(params));
        tokio::spawn(async move {
            match withdrawn.run_until_cancelled(asker.ask(&method, params)).await {
                Some(Ok(result)) => respond(rpc::result(&id, result.get())),
                Some(Err(error)) => respond(rpc::error(&id, &error)),
                None => {}
            }
            peer.state.lock().asks.remove(&key);
        });
    }

    fn pass_notification(&self, method: &str, frame: &Frame) {
        let params = Object::of(frame.params);
        if method == rpc::CANCELLED {
            frame
                .cancelled_id()
                .and_then(|id| self.state.lock().asks.remove(&id))
                .inspect(CancellationToken::cancel);
        } else if method == "notifications/progress" {
            let state = self.state.lock();
            let waiting = params.get("progressToken").and_then(|id: u64| state.waiting.get(&id));
            if let Some(Waiting { asker: Some(asker), progress_token: Some(token), .. }) = waiting {
                asker.client.notify(method, params.with("progressToken", token));
            }
        } else if let Some(slot) =
            self.slot.upgrade().filter(|_| method.starts_with("notifications/"))
        {
            slot.notified(method, params);
        }
    }

    pub fn keep_output(&self, bytes: &[u8]) {
        let output = &mut self.state.lock().output;
        output.extend(&bytes[bytes.len().saturating_sub(OUTPUT_TAIL_BYTES)..]);
        output.drain(..output.len().saturating_sub(OUTPUT_TAIL_BYTES));
    }

    /// Its last lines, redacted.
    pub fn output(&self) -> Vec<String> {
        let tail = String::from_utf8_lossy(self.state.lock().output.make_contiguous()).into_owned();
        let lines: Vec<_> = tail.lines().filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(OUTPUT_TAIL_LINES)..]
            .iter()
            .map(|line| self.redactor.text(line))
            .collect()
    }

    pub fn ended(&self) -> Option<String> {
        self.state.lock().ended.clone()
    }

    /// Fails all that is waiting. The first cause is the one that stands.
    pub fn end(&self, cause: &str) {
        let mut cause = self.redactor.text(cause);
        let output = self.output();
        if !output.is_empty() {
            cause += &format!("; its last output: {}", output.join(" | "));
        }
        let mut state = self.state.lock();
        let cause = state.ended.get_or_insert(cause).clone();
        for waiting in std::mem::take(&mut state.waiting).into_values() {
            let _ = waiting.reply.send(Err(ChildError::Unknown(cause.clone())));
        }
        self.closing.cancel();
    }
}

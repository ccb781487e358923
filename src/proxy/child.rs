//! MCP with one running child, in whichever era it speaks.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{Implementation, ProtocolVersion};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::client::Asker;
use super::http::{self, Http};
use super::peer::{ChildError, Peer, Reply, Waiting};
use super::{Era, meta, stdio};
use crate::config::{Launch, Transport};
use crate::rpc::{self, Object, Outbox, Raw};

const LOG_LEVEL_PATIENCE: Duration = Duration::from_secs(1);
const MAX_INPUT_ROUNDS: usize = 32;
/// A listing stops here, for a child whose cursors never end.
const MAX_PAGES: usize = 1000;
const MAX_LISTING_BYTES: usize = 16 << 20;

enum Channel {
    Stdio(Outbox),
    Http(Arc<Http>),
}

/// Dropping it closes the connection.
pub struct Child {
    pub(super) peer: Arc<Peer>,
    channel: Channel,
    pub(super) era: Era,
    pub(super) capabilities: Value,
    /// What it is told that its client can do.
    audience: Value,
    log_level: Mutex<Option<String>>,
    /// Open `subscriptions/listen` requests, by resource; the one for list changes is under "".
    listens: Mutex<HashMap<String, AbortOnDropHandle<Reply>>>,
}

impl Drop for Child {
    fn drop(&mut self) {
        self.peer.closing.cancel();
    }
}

/// Tells the child when a request is dropped before its reply.
struct InFlight<'a>(&'a Child, u64);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let Self(child, id) = *self;
        // In 2026-07-28 over HTTP, closing the stream says it.
        let is_implied = child.era == Era::Inline && matches!(child.channel, Channel::Http(_));
        if child.peer.settle(id, Err(ChildError::Unknown(String::new()))) && !is_implied {
            child.notify(rpc::CANCELLED, &Object::default().with("requestId", &id));
        }
    }
}

/// A way to begin with a child.
#[derive(Clone, Copy)]
pub(super) enum Opening {
    Initialize,
    Discover,
    Sse,
}

impl Opening {
    /// `initialize` comes first. Nearly every server takes it, and one that does not says so at
    /// once, whereas some old ones ignore or die of `server/discover`. Each is tried on a new
    /// connection, since the first request can fix a connection's era.
    pub fn in_order(transport: Transport) -> &'static [Self] {
        match transport {
            Transport::Stdio | Transport::Http => &[Self::Initialize, Self::Discover],
            Transport::HttpOrSse => &[Self::Initialize, Self::Discover, Self::Sse],
            Transport::Sse => &[Self::Sse],
        }
    }
}

impl Child {
    pub(super) async fn connect(
        launch: &Launch,
        dir: &Path,
        peer: Arc<Peer>,
        audience: Value,
        opening: Opening,
    ) -> Result<Self, ChildError> {
        let channel = match launch.transport {
            Transport::Stdio => stdio::spawn(launch, dir, &peer).map(Channel::Stdio),
            _ => Http::new(launch, &peer).map(Channel::Http),
        };
        let channel = channel.inspect_err(|_| peer.closed.cancel())?;
        let (capabilities, log_level, listens) = Default::default();
        let mut child =
            Self { peer, channel, era: Era::Handshake, capabilities, audience, log_level, listens };
        if let (Opening::Sse, Some(http)) = (opening, child.http()) {
            http.connect_sse().await?;
        }
        match opening {
            Opening::Initialize | Opening::Sse => child.initialize().await?,
            Opening::Discover => child.discover().await?,
        }
        Ok(child)
    }

    fn http(&self) -> Option<&Arc<Http>> {
        if let Channel::Http(http) = &self.channel { Some(http) } else { None }
    }

    async fn initialize(&mut self) -> Result<(), ChildError> {
        let version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let hello = Object::default()
            .with("protocolVersion", &version)
            .with("capabilities", &self.audience)
            .with("clientInfo", &identity());
        let greeting = Object::of(Some(&self.once("initialize", hello, None, None).await?));
        self.capabilities = greeting.get("capabilities").unwrap_or_default();
        let initialized =
            rpc::notification("notifications/initialized", &rpc::raw(&Object::default()));
        match &self.channel {
            Channel::Stdio(input) => input.send_now(initialized),
            Channel::Http(http) => {
                greeting
                    .get::<String>("protocolVersion")
                    .inspect(|agreed| http.set_version(agreed));
                http.post(initialized, None, Default::default()).await?;
                http.listen();
            }
        }
        Ok(())
    }

    async fn discover(&mut self) -> Result<(), ChildError> {
        self.era = Era::Inline;
        self.http().inspect(|http| http.set_version(ProtocolVersion::V_2026_07_28.as_str()));
        let found = self.once("server/discover", Object::default(), None, None).await?;
        self.capabilities = Object::of(Some(&found)).get("capabilities").unwrap_or_default();
        Ok(())
    }

    pub(super) fn notify(&self, method: &str, params: &Object) {
        let line = rpc::notification(method, &rpc::raw(params));
        match &self.channel {
            Channel::Stdio(input) => input.send_now(line),
            Channel::Http(http) => http.post_unawaited(line),
        }
    }

    /// The final result: whatever input the child asks for on the way is fetched from the client.
    /// Dropping the future cancels the request.
    pub(super) async fn request(
        &self,
        method: &str,
        mut params: Object,
        asker: Option<&Asker>,
        schema: Option<&Value>,
    ) -> Reply {
        if self.era == Era::Handshake {
            return self.once(method, params, asker, schema).await;
        }
        for _ in 0..MAX_INPUT_ROUNDS {
            let result = self.once(method, params.clone(), asker, schema).await?;
            let mut round = Object::of(Some(&result));
            let Some(asker) = asker.filter(|_| {
                round.get::<String>("resultType").is_some_and(|kind| kind == "input_required")
            }) else {
                return Ok(result);
            };
            let mut responses = Object::default();
            for (key, request) in Object::of(round.raw("inputRequests")).0 {
                let request = Object::of(Some(&request));
                let method: String = request.get("method").unwrap_or_default();
                let answer = asker.ask(&method, rpc::raw(&Object::of(request.raw("params")))).await;
                responses.set(&key, &answer.map_err(ChildError::Answered)?);
            }
            params.take("requestState");
            params.0.extend(round.take("requestState").map(|state| ("requestState".into(), state)));
            params.set("inputResponses", &responses);
        }
        Err(ChildError::Unknown(format!(
            "it asked for input {MAX_INPUT_ROUNDS} times without finishing"
        )))
    }

    async fn once(
        &self,
        method: &str,
        mut params: Object,
        asker: Option<&Asker>,
        schema: Option<&Value>,
    ) -> Reply {
        let mut meta = Object::of(params.take("_meta").as_deref());
        let (reply, replied) = oneshot::channel();
        let progress_token = meta.take("progressToken");
        let wants_progress = progress_token.is_some();
        let id = self.peer.expect(Waiting { reply, asker: asker.cloned(), progress_token })?;
        let _in_flight = InFlight(self, id);
        self.restate(&mut meta, wants_progress.then_some(id));
        if !meta.0.is_empty() {
            params.set("_meta", &meta);
        }
        let line = rpc::request(id, method, &rpc::raw(&params));
        let sending = async {
            match &self.channel {
                Channel::Stdio(input) => input.send(line).await,
                Channel::Http(http) => {
                    let headers = (self.era == Era::Inline)
                        .then(|| http::routing_headers(method, &params, schema));
                    if let Err(error) = http.post(line, Some(id), headers.unwrap_or_default()).await
                    {
                        self.peer.settle(id, Err(error));
                    }
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            reply = sending => reply,
            reply = replied => reply.unwrap_or_else(|_| Err(ChildError::Unknown("it ended".into()))),
        }
    }

    /// Replaces what `_meta` says of the client's dealings with us by ours with the child.
    fn restate(&self, meta: &mut Object, progress_token: Option<u64>) {
        meta.0.retain(|key, _| {
            ![meta::VERSION, meta::CAPABILITIES, meta::CLIENT, meta::LOG_LEVEL]
                .contains(&key.as_str())
        });
        progress_token.inspect(|token| meta.set("progressToken", token));
        if self.era == Era::Inline {
            meta.set(meta::VERSION, &ProtocolVersion::V_2026_07_28);
            meta.set(meta::CAPABILITIES, &self.audience);
            meta.set(meta::CLIENT, &identity());
            self.log_level.lock().as_ref().inspect(|level| meta.set(meta::LOG_LEVEL, level));
        }
    }

    /// Every item of a paged list, and a warning if the paging went wrong.
    pub(super) async fn list(
        &self,
        method: &str,
        field: &str,
    ) -> Result<(Vec<Raw>, Option<String>), ChildError> {
        let (mut items, mut bytes, mut cursors, mut params) =
            (Vec::new(), 0, HashSet::new(), Object::default());
        while cursors.len() < MAX_PAGES && bytes < MAX_LISTING_BYTES {
            // An empty cursor is one, but some servers end with it, and then refuse it or start again.
            let is_doubtful =
                params.get::<String>("cursor").is_some_and(|cursor| cursor.is_empty());
            let page = match self.request(method, params.clone(), None, None).await {
                Err(ChildError::Answered(_)) if is_doubtful => return Ok((items, None)),
                page => page?,
            };
            bytes += page.get().len();
            let page: Object =
                serde_json::from_str(&rpc::without_lone_surrogates(page.get())).unwrap_or_default();
            let found = page.get::<Vec<Raw>>(field).unwrap_or_default();
            if is_doubtful
                && found
                    .first()
                    .is_none_or(|first| items.iter().any(|item: &Raw| item.get() == first.get()))
            {
                return Ok((items, None));
            }
            items.extend(found);
            match page.get::<String>("nextCursor") {
                None => return Ok((items, None)),
                Some(cursor) if cursors.insert(cursor.clone()) => params.set("cursor", &cursor),
                Some(_) => {
                    return Ok((
                        items,
                        Some(format!("{method} repeats a cursor, so listing stopped there")),
                    ));
                }
            }
        }
        Ok((items, Some(format!("{method} goes on past the limit, so listing stopped there"))))
    }

    pub(super) async fn set_log_level(&self, level: String) {
        let is_new = self.log_level.lock().replace(level.clone()).as_ref() != Some(&level);
        if is_new && self.era == Era::Handshake && self.capabilities.get("logging").is_some() {
            let setting = self.request(
                "logging/setLevel",
                Object::default().with("level", &level),
                None,
                None,
            );
            let _ = tokio::time::timeout(LOG_LEVEL_PATIENCE, setting).await;
        }
    }

    pub(super) async fn subscribe(self: &Arc<Self>, uri: &str, wanted: bool) -> Reply {
        if self.era == Era::Handshake {
            let method = if wanted { "resources/subscribe" } else { "resources/unsubscribe" };
            return self.request(method, Object::default().with("uri", uri), None, None).await;
        }
        if wanted {
            self.listen(uri, &json!({"resourceSubscriptions": [uri]}));
        } else {
            self.listens.lock().remove(uri);
        }
        Ok(rpc::raw(&Object::default()))
    }

    /// A child of 2026-07-28 sends list changes only to one who listens.
    pub(super) fn follow_lists(self: &Arc<Self>) {
        if self.era == Era::Inline {
            self.listen("", &json!({"toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true}));
        }
    }

    /// The task holds the child until its connection closes, which ends the request.
    fn listen(self: &Arc<Self>, key: &str, filter: &Value) {
        let (child, params) = (Arc::clone(self), Object::default().with("notifications", filter));
        let listening =
            tokio::spawn(
                async move { child.once("subscriptions/listen", params, None, None).await },
            );
        self.listens.lock().insert(key.into(), AbortOnDropHandle::new(listening));
    }
}

fn identity() -> Implementation {
    Implementation::new("evokore", crate::VERSION)
}

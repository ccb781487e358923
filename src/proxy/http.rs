//! A child at a URL: Streamable HTTP in both eras, or the HTTP+SSE of 2024-11-05.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url, redirect};
use rmcp::transport::auth::WWWAuthenticateParams;
use serde_json::Value;

use super::events::{Body, as_line};
use super::peer::{ChildError, Peer, Respond};
use crate::config::{Launch, REDACTED};
use crate::outbound::explain;
use crate::rpc::{Line, Object};

const SESSION: &str = "mcp-session-id";
const EVENT_STREAM: &str = "text/event-stream";
const GOODBYE_PATIENCE: Duration = Duration::from_secs(1);
/// A shorter token could be any text.
const MIN_HIDDEN_BYTES: usize = 12;
const MAX_HIDDEN_TOKENS: usize = 4;

pub(super) struct Http {
    client: reqwest::Client,
    url: Url,
    /// The URL as the entry has it, which a login must be for.
    target: String,
    /// The latest that were sent, which are taken out of all that comes back.
    tokens: Mutex<Vec<String>>,
    /// Where an HTTP+SSE server has said to post.
    endpoint: OnceLock<Url>,
    /// The session's id and the protocol's version, once they are known.
    session_headers: Mutex<HeaderMap>,
    peer: Arc<Peer>,
}

enum SendError {
    /// It was not let in, for want of a credential.
    Login(String),
    Http(reqwest::Error),
}

pub(super) fn client_for(url: &Url) -> ClientBuilder {
    match url.host_str() {
        Some("localhost" | "127.0.0.1" | "[::1]") => reqwest::Client::builder().no_proxy(),
        _ => reqwest::Client::builder(),
    }
}

pub(super) fn without_token(bytes: Vec<u8>, token: impl AsRef<str>) -> Vec<u8> {
    let token = token.as_ref();
    if token.len() < MIN_HIDDEN_BYTES || memchr::memmem::find(&bytes, token.as_bytes()).is_none() {
        return bytes;
    }
    String::from_utf8_lossy(&bytes).replace(token, REDACTED).into_bytes()
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(EVENT_STREAM.as_bytes()))
}

impl Http {
    pub fn new(launch: &Launch, peer: &Arc<Peer>) -> Result<Arc<Self>, ChildError> {
        let invalid = |what: String| ChildError::Unreachable(format!("{what} is not valid"));
        let url =
            Url::parse(&launch.target).map_err(|error| invalid(format!("its `url` ({error})")))?;
        let header = |(name, value): (&String, &String)| {
            HeaderName::try_from(name)
                .ok()
                .zip(HeaderValue::try_from(value).ok())
                .ok_or_else(|| invalid(format!("its header `{name}`")))
        };
        let headers = launch.headers.iter().map(header).collect::<Result<_, _>>()?;
        // The headers may be credentials, and are for this origin only.
        let origin = url.origin();
        let redirects = redirect::Policy::custom(move |to| {
            if to.url().origin() == origin && to.previous().len() < 5 {
                to.follow()
            } else {
                to.stop()
            }
        });
        let client = client_for(&url).default_headers(headers).redirect(redirects);
        let client = client.build().map_err(|error| ChildError::Unreachable(explain(error)))?;
        let (tokens, endpoint, session_headers) = Default::default();
        let (target, peer) = (launch.target.clone(), Arc::clone(peer));
        let http = Arc::new(Self { client, url, target, tokens, endpoint, session_headers, peer });
        tokio::spawn(Arc::clone(&http).close_when_asked());
        Ok(http)
    }

    async fn close_when_asked(self: Arc<Self>) {
        self.peer.closing.cancelled().await;
        self.peer.end("the connection was closed");
        if self.session_headers.lock().contains_key(SESSION) {
            let _ = tokio::time::timeout(GOODBYE_PATIENCE, self.send(self.request(Method::DELETE)))
                .await;
        }
        self.peer.closed.cancel();
    }

    fn request(&self, method: Method) -> RequestBuilder {
        let url = self.endpoint.get().unwrap_or(&self.url).clone();
        self.client.request(method, url).headers(self.session_headers.lock().clone())
    }

    /// Sends it with the token of a login, if there is one, and after a 401 once more with a new one.
    async fn send(&self, request: RequestBuilder) -> Result<Response, SendError> {
        let (account, mut refused) = (&self.peer.account, None::<String>);
        let login = || {
            let name = shlex::try_quote(&account.server).unwrap_or_default();
            format!("a person can run `evokore servers login {name}`")
        };
        for is_repeat in [false, true] {
            let token = account.token(&self.target, refused.as_deref()).await.map_err(|error| {
                SendError::Login(format!(
                    "its token could not be refreshed ({error}); if that lasts, {}",
                    login()
                ))
            })?;
            let is_new = !is_repeat || token.is_some() && token != refused;
            let Some(mut request) = request.try_clone().filter(|_| is_new) else { break };
            if let Some(token) = &token {
                request = request.bearer_auth(token);
                self.hide(token);
            }
            let response = request.send().await.map_err(SendError::Http)?;
            if let Some(scope) = self.missing_scope(&response) {
                return Err(SendError::Login(format!(
                    "it wants the scope {scope:?}; {} with --scope",
                    login()
                )));
            } else if response.status() != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            refused = token;
        }
        self.peer.wants_login.store(true, Ordering::Relaxed);
        Err(SendError::Login(format!(
            "it answered HTTP 401 Unauthorized; if it uses OAuth, {}",
            login()
        )))
    }

    fn missing_scope(&self, response: &Response) -> Option<String> {
        let challenge = response.headers().get(WWW_AUTHENTICATE)?.to_str().ok()?;
        let challenge = WWWAuthenticateParams::parse(challenge, &self.url);
        let is_missing =
            response.status() == StatusCode::FORBIDDEN && challenge.is_insufficient_scope();
        challenge.scope.filter(|_| is_missing)
    }

    fn hide(&self, token: &String) {
        let mut tokens = self.tokens.lock();
        if !tokens.contains(token) {
            tokens.insert(0, token.clone());
            tokens.truncate(MAX_HIDDEN_TOKENS);
        }
    }

    fn line(&self, json: Vec<u8>) -> Line {
        as_line(self.tokens.lock().iter().fold(json, without_token))
    }

    pub fn set_version(&self, version: &str) {
        if let Ok(version) = HeaderValue::try_from(version) {
            self.session_headers.lock().insert("mcp-protocol-version", version);
        }
    }

    fn responder(self: &Arc<Self>) -> Respond {
        let http = Arc::clone(self);
        Arc::new(move |line| http.post_unawaited(line))
    }

    pub fn post_unawaited(self: &Arc<Self>, line: String) {
        let http = Arc::clone(self);
        tokio::spawn(self.peer.closing.clone().run_until_cancelled_owned(async move {
            http.post(line, None, HeaderMap::new()).await
        }));
    }

    /// Posts a frame, and reads what comes back. `id` is that of a request; its reply goes to the peer.
    pub async fn post(
        self: &Arc<Self>,
        line: String,
        id: Option<u64>,
        headers: HeaderMap,
    ) -> Result<(), ChildError> {
        let request =
            self.request(Method::POST).headers(headers).header(CONTENT_TYPE, "application/json");
        let request = request.header(ACCEPT, "application/json, text/event-stream").body(line);
        let response = self.send(request).await.map_err(|error| match error {
            SendError::Login(cause) => ChildError::Unreachable(cause),
            SendError::Http(error) if error.is_connect() => self.lost(id, &explain(error)),
            SendError::Http(error) => ChildError::Unknown(explain(error)),
        })?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND && self.session_headers.lock().contains_key(SESSION) {
            return Err(self.lost(id, "its session has ended"));
        }
        if let Some(session) = response.headers().get(SESSION).filter(|_| status.is_success()) {
            self.session_headers.lock().insert(SESSION, session.clone());
        }
        let (is_stream, mut body) = (is_event_stream(&response), Body::new(response));
        let unusable = |error| ChildError::Unknown(format!("its reply cannot be read: {error}"));
        let Some(id) = id.filter(|_| !status.is_success() || self.endpoint.get().is_none()) else {
            return Ok(());
        };
        if is_stream {
            self.read_events(&mut body).await.map_err(unusable)?;
            // A server may close the stream early, and have the client come back for the rest.
            while self.peer.is_waiting(id) && body.last_event_id.is_some() {
                body = self.reopen(body).await?;
                self.read_events(&mut body).await.map_err(unusable)?;
            }
            return Err(ChildError::Unknown("it closed the stream without a reply".into()));
        }
        let line = self.line(body.whole().await.map_err(unusable)?);
        self.peer.receive(&line, &self.responder());
        let said = format!(
            "it answered HTTP {status}: {}",
            self.peer.redactor.text(&String::from_utf8_lossy(line.as_sent()))
        );
        if status == StatusCode::BAD_REQUEST
            && said.to_lowercase().contains("session")
            && self.session_headers.lock().contains_key(SESSION)
        {
            return Err(self.lost(Some(id), &said));
        }
        Err(if status.is_client_error() {
            ChildError::Unreachable(said)
        } else {
            ChildError::Unknown(said)
        })
    }

    /// Ends the connection, telling the one request that it did not arrive.
    fn lost(&self, id: Option<u64>, cause: &str) -> ChildError {
        let error = ChildError::Unreachable(cause.into());
        id.map(|id| self.peer.settle(id, Err(error.clone())));
        self.peer.end(cause);
        error
    }

    async fn open_stream(&self, after: Option<String>) -> Result<Body, ChildError> {
        let mut request = self.request(Method::GET).header(ACCEPT, EVENT_STREAM);
        if let Some(after) = &after {
            request = request.header("last-event-id", after);
        }
        let response = self.send(request).await.map_err(|error| match error {
            SendError::Login(cause) => ChildError::Unknown(cause),
            SendError::Http(error) => ChildError::Unknown(explain(error)),
        })?;
        if !response.status().is_success() || !is_event_stream(&response) {
            return Err(ChildError::Unknown(format!(
                "it answered HTTP {} to a request for its events",
                response.status()
            )));
        }
        let mut body = Body::new(response);
        body.last_event_id = after;
        Ok(body)
    }

    async fn reopen(&self, cut: Body) -> Result<Body, ChildError> {
        let (last_event_id, retry) = (cut.last_event_id, cut.retry);
        tokio::time::sleep(retry).await;
        let mut body = self.open_stream(last_event_id).await?;
        body.retry = retry;
        Ok(body)
    }

    async fn read_events(self: &Arc<Self>, body: &mut Body) -> std::io::Result<()> {
        let respond = self.responder();
        while let Some(event) = body.event().await? {
            self.peer.receive(&self.line(event.data), &respond);
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    /// Follows what a server with sessions sends of its own accord, if it offers such a stream.
    pub fn listen(self: &Arc<Self>) {
        let http = Arc::clone(self);
        let listening = async move {
            let mut opened = http.open_stream(None).await.ok();
            while let Some(mut body) = opened {
                let _ = http.read_events(&mut body).await;
                let reopened = http.reopen(body).await;
                opened = reopened.inspect_err(|error| http.peer.end(&error.to_string())).ok();
            }
        };
        if self.endpoint.get().is_none() {
            tokio::spawn(self.peer.closing.clone().run_until_cancelled_owned(listening));
        }
    }

    /// Switches to HTTP+SSE, where one stream names the place to post and carries every reply.
    pub async fn connect_sse(self: &Arc<Self>) -> Result<(), ChildError> {
        let mut body = self.open_stream(None).await?;
        let first = body.event().await.ok().flatten().filter(|event| event.kind == "endpoint");
        let endpoint =
            first.and_then(|event| self.url.join(String::from_utf8_lossy(&event.data).trim()).ok());
        let endpoint = endpoint.filter(|endpoint| endpoint.origin() == self.url.origin());
        let endpoint = endpoint.ok_or_else(|| {
            ChildError::Unreachable("it names no endpoint at its own origin".into())
        })?;
        self.endpoint.get_or_init(|| endpoint);
        let http = Arc::clone(self);
        tokio::spawn(self.peer.closing.clone().run_until_cancelled_owned(async move {
            let ended = http.read_events(&mut body).await;
            http.peer.end(
                &ended.map_or_else(|error| error.to_string(), |()| "it closed its stream".into()),
            );
        }));
        Ok(())
    }
}

/// The headers with which 2026-07-28 repeats a request's method, name and marked arguments.
pub fn routing_fields(
    method: &str,
    params: &Object,
    schema: Option<&Value>,
) -> Vec<(String, String)> {
    let name =
        params.get("name").or_else(|| params.get("uri")).map(|name| ("mcp-name".into(), name));
    let mut headers: Vec<(String, String)> =
        [("mcp-method".into(), method.into())].into_iter().chain(name).collect();
    let arguments: Value = schema.and_then(|_| params.get("arguments")).unwrap_or_default();
    let mut pending: Vec<_> = schema.map(|schema| (schema, &arguments)).into_iter().collect();
    while let Some((schema, value)) = pending.pop() {
        if let Some(header) = schema["x-mcp-header"].as_str().filter(|_| !value.is_null()) {
            headers.push((
                format!("mcp-param-{header}"),
                value.as_str().map_or_else(|| value.to_string(), str::to_owned),
            ));
        }
        pending.extend(
            schema["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, property)| (property, &value[name])),
        );
    }
    headers
}

pub(super) fn routing_headers(method: &str, params: &Object, schema: Option<&Value>) -> HeaderMap {
    let encoded = routing_fields(method, params, schema).into_iter().filter_map(|(name, value)| {
        let is_plain = value.trim() == value
            && !value.starts_with("=?base64?")
            && value.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        let value = if is_plain {
            value
        } else {
            format!("=?base64?{}?=", base64::engine::general_purpose::STANDARD.encode(value))
        };
        HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok())
    });
    encoded.collect()
}

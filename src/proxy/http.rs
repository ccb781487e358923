//! A child at a URL: Streamable HTTP in both eras, or the HTTP+SSE of 2024-11-05.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, redirect};
use serde_json::Value;

use super::events::{Body, as_line};
use super::peer::{ChildError, Peer, Respond};
use crate::config::Launch;
use crate::outbound::explain;
use crate::rpc::Object;

const SESSION: &str = "mcp-session-id";
const EVENT_STREAM: &str = "text/event-stream";
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
const GOODBYE_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Http {
    client: reqwest::Client,
    url: Url,
    /// Where an HTTP+SSE server has said to post.
    endpoint: OnceLock<Url>,
    /// The session's id and the protocol's version, once they are known.
    session_headers: Mutex<HeaderMap>,
    peer: Arc<Peer>,
}

fn is_event_stream(response: &Response) -> bool {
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
        let mut client = reqwest::Client::builder().default_headers(headers).redirect(redirects);
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            client = client.no_proxy();
        }
        let client = client.build().map_err(|error| ChildError::Unreachable(explain(error)))?;
        let (endpoint, session_headers) = Default::default();
        let http =
            Arc::new(Self { client, url, endpoint, session_headers, peer: Arc::clone(peer) });
        tokio::spawn(Arc::clone(&http).close_when_asked());
        Ok(http)
    }

    async fn close_when_asked(self: Arc<Self>) {
        self.peer.closing.cancelled().await;
        self.peer.end("the connection was closed");
        if self.session_headers.lock().contains_key(SESSION) {
            let _ = self.request(Method::DELETE).timeout(GOODBYE_PATIENCE).send().await;
        }
        self.peer.closed.cancel();
    }

    fn request(&self, method: Method) -> RequestBuilder {
        let url = self.endpoint.get().unwrap_or(&self.url).clone();
        self.client.request(method, url).headers(self.session_headers.lock().clone())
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
        let sent =
            request.header(ACCEPT, "application/json, text/event-stream").body(line).send().await;
        let response = sent.map_err(|error| match error.is_connect() {
            true => self.lost(id, &explain(error)),
            false => ChildError::Unknown(explain(error)),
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
                tokio::time::sleep(RECONNECT_DELAY).await;
                body = self.open_stream(body.last_event_id).await?;
                self.read_events(&mut body).await.map_err(unusable)?;
            }
            return Err(ChildError::Unknown("it closed the stream without a reply".into()));
        }
        let line = as_line(body.whole().await.map_err(unusable)?);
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
        let response = request.send().await.map_err(|error| ChildError::Unknown(explain(error)))?;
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

    async fn read_events(self: &Arc<Self>, body: &mut Body) -> std::io::Result<()> {
        let respond = self.responder();
        while let Some(event) = body.event().await? {
            self.peer.receive(&as_line(event.data), &respond);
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
                tokio::time::sleep(RECONNECT_DELAY).await;
                let reopened = http.open_stream(body.last_event_id).await;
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
pub(super) fn routing_headers(method: &str, params: &Object, schema: Option<&Value>) -> HeaderMap {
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
    let encoded = headers.into_iter().filter_map(|(name, value)| {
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

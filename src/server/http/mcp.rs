//! Streamable HTTP: with sessions up to 2025-11-25, and without from 2026-07-28.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::StreamExt;
use rmcp::model::{ErrorCode, ProtocolVersion};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::auth::Signed;
use super::channel::{Channel, Outgoing};
use super::listener::read_body;
use super::{Web, text};
use crate::managers::access::{self, Principal};
use crate::managers::remote::RemoteSite;
use crate::proxy::{meta, routing_fields};
use crate::rpc::{self, Frame, Line, Object, Raw};
use crate::server::greeting::{Greeting, Role};
use crate::server::is_native;
use crate::store::{HttpSession, SessionId, StoreError, Time, generate_secret};

pub(super) const PATH: &str = "/mcp";
const SESSION: &str = "mcp-session-id";
const VERSION: &str = "mcp-protocol-version";
const PROJECT: &str = "evokore-project";
const MAX_SESSIONS: usize = 5000;
const MAX_SESSIONS_EACH: usize = 1000;
const MAX_OPENING_BYTES: usize = 64 << 10;
/// A reply that takes longer comes in a stream, so that nothing in between gives up on it.
const PLAIN_PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn routes() -> Router<Arc<Web>> {
    Router::new().route(PATH, post(receive).get(listen).delete(end))
}

/// A JSON-RPC error with the status that HTTP gives it.
struct Refusal(StatusCode, Option<Raw>, Box<rpc::Error>);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        json_reply(self.0, rpc::error(self.1.as_deref().unwrap_or(RawValue::NULL), &self.2))
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        refusal(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::INTERNAL_ERROR, error.to_string())
    }
}

fn refusal(status: StatusCode, code: ErrorCode, message: impl Into<String>) -> Refusal {
    Refusal(status, None, rpc::Error::new(code, message.into(), None).into())
}

fn json_reply(status: StatusCode, frame: String) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], frame).into_response()
}

fn greeting(principal: &Principal, project: Option<String>) -> Greeting {
    Greeting::over_http(
        Role::Relay,
        RemoteSite { machine: principal.name.clone(), root: None, project },
    )
}

fn check_room(web: &Web, principal: &Principal) -> Result<(), Refusal> {
    let channels = web.channels.lock();
    let is_full = channels.len() >= MAX_SESSIONS
        || channels.values().filter(|channel| channel.principal.id == principal.id).count()
            >= MAX_SESSIONS_EACH;
    if is_full || web.server.stopping.is_cancelled() {
        return Err(refusal(
            StatusCode::SERVICE_UNAVAILABLE,
            ErrorCode::INTERNAL_ERROR,
            "the server is stopping, or has too many sessions open; end some, or try later",
        ));
    }
    Ok(())
}

/// Its holder's secret comes from its id, so its claims are its own after a restart too.
fn open(
    web: &Arc<Web>,
    id: &str,
    stored: &HttpSession,
    principal: &Principal,
    resumed: bool,
) -> Result<Arc<Channel>, Refusal> {
    check_room(web, principal)?;
    let holders =
        vec![hex::encode(&blake3::derive_key("evokore http holder", id.as_bytes())[..16])];
    let greeting = Greeting {
        session: stored.session.clone(),
        holders,
        resumed,
        ..greeting(principal, stored.project.clone())
    };
    Ok(Channel::open(web, access::hash(id), greeting, principal.clone(), false))
}

/// The session that a request names. Another caller's is not found.
async fn named(
    web: &Arc<Web>,
    headers: &HeaderMap,
    principal: &Principal,
) -> Result<Arc<Channel>, Refusal> {
    let id = text(headers, SESSION).ok_or_else(|| {
        refusal(
            StatusCode::BAD_REQUEST,
            ErrorCode::INVALID_REQUEST,
            "send `initialize` first, and then its Mcp-Session-Id",
        )
    })?;
    let (key, store, life) =
        (access::hash(id), &web.server.services.store, web.settings.session_life);
    let live = web
        .channels
        .lock()
        .get(&key)
        .filter(|channel| channel.principal == *principal && !channel.deleted.is_cancelled())
        .cloned();
    if let Some(channel) = live.clone().filter(|channel| channel.noted.lock().elapsed() < life / 20)
    {
        return Ok(channel);
    }
    let is_usable = |stored: &HttpSession| {
        stored.owner == principal.id && (live.is_some() || Time::now().since(stored.used_at) < life)
    };
    let stored = store.read(|view| view.http_session(&key))?.filter(is_usable);
    let stored = stored.ok_or_else(|| {
        refusal(
            StatusCode::NOT_FOUND,
            ErrorCode(-32001),
            "the session is unknown or has expired; send `initialize` again",
        )
    })?;
    drop(store.write(move |tx| {
        tx.http_session(&key)?.map_or(Ok(()), |stored| {
            tx.set_http_session(&key, Some(&HttpSession { used_at: tx.now(), ..stored }))
        })
    }));
    if let Some(channel) = live {
        *channel.noted.lock() = Instant::now();
        return Ok(channel);
    }
    let channel = open(web, id, &stored, principal, true)?;
    channel
        .receive(Line::Whole(
            rpc::request(
                "\"resume\"",
                "initialize",
                &rpc::parse(&stored.opening).unwrap_or_default(),
            )
            .into(),
        ))
        .await;
    channel
        .receive(Line::Whole(
            rpc::notification("notifications/initialized", &rpc::raw(&json!({}))).into(),
        ))
        .await;
    Ok(channel)
}

/// From 2026-07-28, what routes a request must say the same as its body.
fn check_headers(
    headers: &HeaderMap,
    expected: impl IntoIterator<Item = (String, String)>,
) -> Result<(), Refusal> {
    let decoded = |value: &str| {
        value
            .strip_prefix("=?base64?")
            .and_then(|rest| {
                String::from_utf8(STANDARD.decode(rest.strip_suffix("?=")?).ok()?).ok()
            })
            .unwrap_or_else(|| value.into())
    };
    for (header, expected) in expected {
        if text(headers, &header).map(decoded) != Some(expected) {
            return Err(refusal(
                StatusCode::BAD_REQUEST,
                ErrorCode::HEADER_MISMATCH,
                format!("the header {header} is missing, or differs from the body"),
            ));
        }
    }
    Ok(())
}

fn routed_by(channel: &Channel, method: &str, params: &Object) -> Vec<(String, String)> {
    let name =
        params.get::<String>("name").filter(|name| method == "tools/call" && !is_native(name));
    let tool = name.and_then(|name| {
        channel
            .session
            .setup()
            .children
            .owners(&name)
            .iter()
            .find_map(|slot| slot.catalogue()?.tool(&name).cloned())
    });
    let is_named = ["tools/call", "prompts/get", "resources/read"].contains(&method);
    let mut fields =
        routing_fields(method, params, tool.as_ref().and_then(|tool| tool.header_schema.as_ref()));
    fields.truncate(if is_named { usize::MAX } else { 1 });
    fields
}

/// The channel that a frame belongs to, and the id of a session that it opens.
async fn channel_of(
    web: &Arc<Web>,
    headers: &HeaderMap,
    principal: &Principal,
    frame: &Frame<'_>,
    params: &Object,
) -> Result<(Arc<Channel>, Option<String>), Refusal> {
    let (project, inline) = (
        text(headers, PROJECT).map(str::to_owned),
        Object::of(params.raw("_meta")).get::<String>(meta::VERSION),
    );
    let opens = frame.method.as_deref() == Some("initialize") && frame.id.is_some();
    let version = inline.as_deref().or(text(headers, VERSION)).filter(|_| !opens).map(|version| {
        serde_json::from_value::<ProtocolVersion>(json!(version)).unwrap_or_default()
    });
    if let Some(version) =
        version.clone().filter(|version| !ProtocolVersion::KNOWN_VERSIONS.contains(version))
    {
        return Err(Refusal(
            StatusCode::BAD_REQUEST,
            None,
            rpc::Error::unsupported_protocol_version(version, ProtocolVersion::KNOWN_VERSIONS)
                .into(),
        ));
    } else if version.is_some_and(|version| !version.has_initialize()) {
        check_headers(headers, inline.map(|version| (VERSION.into(), version)))?;
        let key = access::hash(&format!("{}\0{project:?}", principal.id));
        let known = web
            .channels
            .lock()
            .get(&key)
            .filter(|channel| channel.principal == *principal)
            .cloned();
        let shared =
            || Greeting { agent: Some(principal.name.clone()), ..greeting(principal, project) };
        return Ok((
            known.map_or_else(
                || {
                    check_room(web, principal)
                        .map(|()| Channel::open(web, key, shared(), principal.clone(), true))
                },
                Ok,
            )?,
            None,
        ));
    } else if !opens {
        return Ok((named(web, headers, principal).await?, None));
    }
    frame
        .params::<rmcp::model::InitializeRequestParams>()
        .map_err(|error| Refusal(StatusCode::BAD_REQUEST, None, error.into()))?;
    let (id, opening) = (generate_secret(), rpc::raw(params).get().to_owned());
    if opening.len() > MAX_OPENING_BYTES {
        return Err(refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            ErrorCode::INVALID_PARAMS,
            format!("`initialize` may have at most {} KiB", MAX_OPENING_BYTES >> 10),
        ));
    }
    let (key, stored) = (
        access::hash(&id),
        HttpSession {
            owner: principal.id.clone(),
            session: SessionId::generate(),
            project,
            opening,
            used_at: Time::now(),
        },
    );
    let channel = open(web, &id, &stored, principal, false)?;
    web.server.services.store.write(move |tx| tx.set_http_session(&key, Some(&stored))).await?;
    Ok((channel, Some(id)))
}

/// With no session, closing a request's stream is how it is cancelled.
struct Abandon(Option<(Arc<Channel>, Raw)>);

impl Drop for Abandon {
    fn drop(&mut self) {
        if let Some((channel, id)) = self.0.take() {
            channel.withdraw(&rpc::id_key(&id));
            let cancelled = rpc::notification(rpc::CANCELLED, &rpc::raw(&json!({"requestId": id})));
            tokio::spawn(async move { channel.receive(Line::Whole(cancelled.into())).await });
        }
    }
}

fn stream(first: Option<Outgoing>, rest: mpsc::Receiver<Outgoing>, abandon: Abandon) -> Response {
    let rest = futures_util::stream::unfold((rest, abandon), async |(mut rest, mut abandon)| {
        let next = rest.recv().await?;
        abandon.0.take_if(|_| next.1);
        Some((next, (rest, abandon)))
    });
    let events = futures_util::stream::iter(first).chain(rest).map(|(frame, _)| {
        Ok::<_, Infallible>(Event::default().event("message").data(frame.trim_end()))
    });
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default()))
        .into_response()
}

/// 2026-07-28 gives some errors a status of their own.
fn status_of(reply: &str) -> StatusCode {
    let code = (reply.len() < 4096)
        .then(|| serde_json::from_str::<Frame>(reply).ok())
        .flatten()
        .and_then(|frame| Object::of(frame.error).get::<i32>("code"));
    match code.map(ErrorCode) {
        Some(ErrorCode::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY) => StatusCode::BAD_REQUEST,
        Some(ErrorCode::INVALID_PARAMS) if reply.contains("in _meta") => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

async fn receive(
    State(web): State<Arc<Web>>,
    Signed(principal): Signed,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let body = read_body(&headers, body, rpc::MAX_FRAME_BYTES)
        .await
        .map_err(|problem| refusal(problem.0, ErrorCode::INVALID_REQUEST, problem.1))?;
    // What is passed to a child must be one line, and a line break in JSON is only space.
    let mut bytes = Vec::from(body.clone());
    memchr::memchr2_iter(b'\n', b'\r', &body).for_each(|at| bytes[at] = b' ');
    let line = Line::Whole(bytes);
    let frame = line.frame().map_err(|malformed| {
        Refusal(StatusCode::BAD_REQUEST, malformed.id, malformed.error.into())
    })?;
    let (params, id, method, cancelled) = (
        Object::of(frame.params),
        frame.id.map(RawValue::to_owned),
        frame.method.clone().map(String::from),
        frame.cancelled_id(),
    );
    let (channel, opened) = channel_of(&web, &headers, &principal, &frame, &params)
        .await
        .map_err(|refusal| Refusal(refusal.0, id.clone(), refusal.2))?;
    let is_stateless = channel.session.is_stateless;
    let Some((id, method)) = id.zip(method) else {
        if !is_stateless {
            cancelled.inspect(|id| channel.withdraw(id));
            channel.receive(line).await;
        }
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    if is_stateless {
        check_headers(&headers, routed_by(&channel, &method, &params))
            .map_err(|refusal| Refusal(refusal.0, Some(id.clone()), refusal.2))?;
    }
    let (known, mut frames) = channel.request(&id, &method, params, line).await;
    let mut abandon = Abandon(is_stateless.then_some((channel, known)));
    let takes_streams =
        text(&headers, "accept").is_some_and(|kinds| kinds.contains("text/event-stream"));
    let mut response = loop {
        match tokio::time::timeout(PLAIN_PATIENCE, frames.recv()).await {
            Ok(Some((reply, true))) => {
                abandon.0 = None;
                break json_reply(
                    if is_stateless { status_of(&reply) } else { StatusCode::OK },
                    reply,
                );
            }
            Ok(None) => {
                break json_reply(
                    StatusCode::OK,
                    rpc::error(
                        &id,
                        &rpc::Error::internal_error(
                            "the request was cut short, and its outcome is unknown",
                            None,
                        ),
                    ),
                );
            }
            first if takes_streams => break stream(first.ok().flatten(), frames, abandon),
            _ => {}
        }
    };
    response.headers_mut().extend(
        opened.and_then(|id| Some((header::HeaderName::from_static(SESSION), id.parse().ok()?))),
    );
    Ok(response)
}

fn needs_session(headers: &HeaderMap) -> Result<(), Refusal> {
    headers.contains_key(SESSION).then_some(()).ok_or_else(|| {
        refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            ErrorCode::INVALID_REQUEST,
            "without a session, use POST",
        )
    })
}

async fn listen(
    State(web): State<Arc<Web>>,
    Signed(principal): Signed,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    needs_session(&headers)?;
    Ok(stream(None, named(&web, &headers, &principal).await?.listen(), Abandon(None)))
}

async fn end(
    State(web): State<Arc<Web>>,
    Signed(principal): Signed,
    headers: HeaderMap,
) -> Result<(), Refusal> {
    needs_session(&headers)?;
    let (channel, key) = (
        named(&web, &headers, &principal).await?,
        access::hash(text(&headers, SESSION).unwrap_or_default()),
    );
    web.server.services.store.write(move |tx| tx.set_http_session(&key, None)).await?;
    channel.deleted.cancel();
    Ok(())
}

/// Removes the sessions that have expired with no server holding them, for as long as it is polled.
pub(super) async fn forget_old_sessions(web: Arc<Web>) {
    loop {
        let before = Time(
            Time::now()
                .0
                .saturating_sub_unsigned(2 * web.settings.session_life.as_millis() as u64)
                .min(Time::now().0 - 24 * 3_600_000),
        );
        let _ = web.server.services.store.write(move |tx| tx.forget_http_sessions(before)).await;
        tokio::time::sleep(Duration::from_secs(24 * 3600)).await;
    }
}

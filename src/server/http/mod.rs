//! The server over HTTP: MCP, links from other machines, sign-in and the dashboard.

mod auth;
mod channel;
mod dashboard;
mod jwt;
mod listener;
mod mcp;
mod oauth;
mod tickets;

use std::io::Write;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde_json::json;

use self::auth::Signed;
use self::tickets::Tickets;
use super::greeting::{Greeting, Role};
use super::session::Session;
use super::{Attendance, ServeError, Server, connection, own_actor};
use crate::config::HttpSettings;
use crate::managers::access::{self, Principal};
use crate::managers::remote::RemoteSite;
use crate::platform;
use crate::rpc::Outbox;
use crate::store::{LOCAL_TENANT, StoreError, TenantId};

/// The path, and the protocol that it is upgraded to, by which `EVOKORE_URL` reaches a server.
pub const LINK: (&str, &str) = ("/link", "evokore");

pub(super) struct Web {
    server: Arc<Server>,
    settings: HttpSettings,
    /// Where a browser on this machine, or else anybody, reaches it.
    url: String,
    channels: channel::Channels,
    failures: auth::Failures,
    keys: jwt::Keys,
    oauth: oauth::Pending,
    /// The one-time codes of the dashboard's links, each with its tenant's name.
    logins: Tickets<String>,
}

/// An error in the form of EVOKORE's API.
pub(super) struct Problem(pub StatusCode, pub String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.0.canonical_reason(), "detail": self.1})))
            .into_response()
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

/// Opens the listener of `serve --http`.
pub(super) async fn serve(server: &Arc<Server>, settings: HttpSettings) -> Result<(), ServeError> {
    let has_own = settings.static_token.is_some() || settings.jwt.is_some();
    let web = listener::open(server, settings).await?;
    tracing::info!("MCP is at {}/mcp", web.url);
    let (store, file) = (&server.services.store, server.home.http_token());
    if !has_own && store.read(|view| view.grants())?.iter().all(|grant| grant.is_person) {
        let request = access::Request {
            name: "default".into(),
            tenant: LOCAL_TENANT.into(),
            role: "developer".into(),
            is_person: false,
            life_ms: None,
        };
        let (_, token) =
            store.write(move |tx| access::create(tx, &request, None, &own_actor("http"))).await?;
        let mut kept = platform::open_private(&file)?;
        kept.set_len(0).and_then(|()| writeln!(kept, "{token}"))?;
    }
    if !has_own && file.exists() {
        tracing::info!("every request needs a token; one is in {}", file.display());
    }
    *server.web.lock().await = Some(web);
    Ok(())
}

/// A link that signs a person in, once. A server with no listener opens one on loopback.
pub(super) async fn dashboard_link(session: &Session) -> Result<String, ServeError> {
    let (server, mut open) = (&session.server, session.server.web.lock().await);
    let web = match &*open {
        Some(web) => Arc::clone(web),
        None => {
            let own =
                HttpSettings::from_environment(&session.environment()).map_err(ServeError::Http)?;
            let port = session
                .environment()
                .get("EVOKORE_DASHBOARD_PORT")
                .and_then(|port| port.parse().ok());
            let on = |port| HttpSettings {
                host: "127.0.0.1".into(),
                port,
                tls: None,
                public_url: None,
                is_behind_proxy: false,
                ..own.clone()
            };
            let opened = match listener::open(server, on(port.unwrap_or(8899))).await {
                Err(_) if port.is_none() => listener::open(server, on(0)).await,
                opened => opened,
            };
            Arc::clone(open.insert(opened?))
        }
    };
    let code = web.logins.issue(session.greeting.tenant.clone().unwrap_or(LOCAL_TENANT.into()));
    Ok(format!("{}/#code={code}", web.url))
}

fn routes() -> Router<Arc<Web>> {
    Router::new()
        .route(
            "/health",
            get(async || Json(json!({"status": "ok", "transport": "streamable-http"}))),
        )
        .route("/metrics", get(metrics))
        .route(LINK.0, get(link))
        .merge(mcp::routes())
        .merge(auth::routes())
        .merge(oauth::routes())
        .merge(dashboard::routes())
}

async fn metrics(State(web): State<Arc<Web>>, Signed(principal): Signed) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        web.server.services.telemetry.prometheus(principal.tenant),
    )
}

/// From here on the connection carries what the local socket does.
async fn link(
    State(web): State<Arc<Web>>,
    Signed(principal): Signed,
    request: Request,
) -> Result<impl IntoResponse, Problem> {
    if text(request.headers(), "upgrade") != Some(LINK.1) {
        return Err(Problem(
            StatusCode::UPGRADE_REQUIRED,
            "a proxy in between must pass the headers Upgrade and Connection on".into(),
        ));
    }
    let (attendance, expiry) = (web.attend(), jwt::expiry(auth::bearer(request.headers())));
    tokio::spawn(async move {
        if let Ok(stream) = hyper::upgrade::on(request).await {
            connection::serve_remote(&attendance.0, TokioIo::new(stream), principal, expiry).await;
        }
    });
    Ok((
        StatusCode::SWITCHING_PROTOCOLS,
        [(header::CONNECTION, "upgrade"), (header::UPGRADE, LINK.1)],
    ))
}

#[derive(Serialize)]
pub(super) struct ClientInfo {
    name: String,
    transport: &'static str,
    session: String,
    project: Option<String>,
    principal: Option<String>,
    since: String,
}

impl Web {
    /// Keeps the server from leaving for idleness.
    fn attend(&self) -> Attendance {
        self.server.attend()
    }

    /// For one request of a page's. `project` is a name, an id or a remote.
    fn session(&self, principal: &Principal, project: Option<&str>) -> Arc<Session> {
        let site = RemoteSite {
            machine: principal.name.clone(),
            root: None,
            project: project.map(str::to_owned),
        };
        let greeting = Greeting {
            agent: Some(principal.name.clone()),
            session: crate::store::SessionId("dashboard".into()),
            ..Greeting::over_http(Role::Command, site)
        };
        Arc::new(Session::new(
            &self.server,
            greeting.admitted(&self.server.home, principal.clone()),
            None,
            Outbox::new(tokio::io::sink()).0,
        ))
    }

    fn clients(&self, tenant: TenantId) -> Vec<ClientInfo> {
        let own = self
            .server
            .hooks
            .relays(tenant)
            .into_iter()
            .filter(|relay| relay.client.state.lock().era.is_some());
        let info = |relay: Arc<Session>| {
            let (Greeting { site, principal, dir, .. }, caller) = (&relay.greeting, relay.caller());
            ClientInfo {
                name: caller.agent.clone(),
                transport: relay.transport(),
                session: caller.session.0.clone(),
                project: site.as_ref().map_or_else(
                    || dir.file_name().map(|name| name.to_string_lossy().into_owned()),
                    |site| site.project.clone(),
                ),
                principal: principal.as_ref().map(|principal| principal.name.clone()),
                since: relay.began.to_string(),
            }
        };
        own.map(info).collect()
    }

    /// The origin that a request was made to. Its `Host` has been checked.
    fn origin(&self, headers: &HeaderMap) -> String {
        let scheme = if self.settings.tls.is_some() || self.settings.is_behind_proxy {
            "https"
        } else {
            "http"
        };
        self.settings
            .public_url
            .clone()
            .unwrap_or_else(|| format!("{scheme}://{}", text(headers, "host").unwrap_or_default()))
    }
}

//! From a request's token to its principal.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{ConnectInfo, FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Problem, Web, mcp, text};
use crate::managers::access::{self, Principal, TOKEN_PREFIX};
use crate::managers::telemetry::Counter;
use crate::server::own_actor;
use crate::store::{EventKind, LOCAL_TENANT, NewEvent, TenantId};

const MAX_FAILURES: u32 = 20;
const FAILURE_WINDOW: Duration = Duration::from_secs(60);
const MAX_ADDRESSES: usize = 10_000;
const MAX_RECORDED: usize = 20;
const LOGIN_LIFE_MS: u64 = 7 * 24 * 3_600_000;

/// For each address: since when it has been failing to sign in, and how often.
#[derive(Default)]
pub(super) struct Failures(Mutex<HashMap<IpAddr, (Instant, u32)>>);

impl Failures {
    pub fn check(&self, peer: IpAddr) -> Result<(), Problem> {
        let is_locked = self.0.lock().get(&peer).is_some_and(|(since, count)| {
            *count >= MAX_FAILURES && since.elapsed() < FAILURE_WINDOW
        });
        if is_locked {
            Err(Problem(
                StatusCode::TOO_MANY_REQUESTS,
                "too many failed sign-ins; wait a minute".into(),
            ))
        } else {
            Ok(())
        }
    }

    /// Returns whether to record it: only an address's first, so that nobody can fill the log.
    pub fn note(&self, peer: IpAddr) -> bool {
        let mut failures = self.0.lock();
        failures.retain(|_, (since, _)| since.elapsed() < FAILURE_WINDOW);
        let is_news = failures.len() < MAX_RECORDED && !failures.contains_key(&peer);
        if failures.len() < MAX_ADDRESSES {
            failures.entry(peer).or_insert((Instant::now(), 0)).1 += 1;
        }
        is_news
    }
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = text(headers, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

fn unauthorised(detail: &str) -> Problem {
    Problem(StatusCode::UNAUTHORIZED, detail.into())
}

impl Web {
    pub(super) async fn authenticate(
        &self,
        token: &str,
        peer: IpAddr,
    ) -> Result<Principal, Problem> {
        let found = self.identify(token, peer).await;
        let (tenant, counter) = match &found {
            Ok(principal) => (principal.tenant, Counter::AuthSuccess),
            Err(Problem(StatusCode::TOO_MANY_REQUESTS, _)) => {
                (TenantId::LOCAL, Counter::AuthRateLimited)
            }
            Err(Problem(_, cause)) => {
                if self.failures.note(peer) {
                    let body = json!({"ok": false, "address": peer, "why": cause});
                    self.server.services.store.observe(move || {
                        NewEvent::new(EventKind::AuthFailure, own_actor("http"), &body)
                    });
                }
                (TenantId::LOCAL, Counter::AuthFailure)
            }
        };
        self.server.services.telemetry.count(tenant, counter);
        found
    }

    async fn identify(&self, token: &str, peer: IpAddr) -> Result<Principal, Problem> {
        // Ours cannot be guessed, so one who shares an address with a guesser is not locked out.
        if token.starts_with(TOKEN_PREFIX)
            && let Some(principal) =
                self.server.services.store.read(|view| access::authenticate(view, token))?
        {
            return Ok(principal);
        }
        self.failures.check(peer)?;
        // Hashes are compared, so the time that it takes says nothing of the token.
        let is = |known: &String| access::hash(known) == access::hash(token);
        let fixed = |name: &str, role, is_person| Principal {
            id: format!("fixed:{name}"),
            name: name.into(),
            tenant: TenantId::LOCAL,
            tenant_name: LOCAL_TENANT.into(),
            role,
            is_person,
        };
        if self.settings.static_token.as_ref().is_some_and(is) {
            return Ok(fixed("static", None, false));
        } else if let Some((_, role)) =
            self.settings.dashboard_token.as_ref().filter(|(known, _)| is(known))
        {
            return Ok(fixed("dashboard", Some(role.clone()), true));
        }
        match &self.settings.jwt {
            Some(settings) if token.contains('.') => self
                .keys
                .verify(settings, &self.server.services.store, token)
                .await
                .map_err(|cause| unauthorised(&cause)),
            _ => Err(unauthorised("the token is wrong, revoked or expired")),
        }
    }

    /// Behind a proxy, the last address that it has added.
    pub(super) fn peer(&self, request: &Parts) -> IpAddr {
        let forwarded = request
            .headers
            .get_all("x-forwarded-for")
            .iter()
            .next_back()
            .filter(|_| self.settings.is_behind_proxy);
        let forwarded =
            forwarded.and_then(|list| list.to_str().ok()?.rsplit(',').next()?.trim().parse().ok());
        forwarded
            .or(request.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip()))
            .unwrap_or([0, 0, 0, 0].into())
    }
}

/// The address that a request comes from.
pub(super) struct Peer(pub IpAddr);

impl FromRequestParts<Arc<Web>> for Peer {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(
        request: &mut Parts,
        web: &Arc<Web>,
    ) -> Result<Self, Self::Rejection> {
        Ok(Self(web.peer(request)))
    }
}

/// Any caller with a valid token.
pub(super) struct Signed(pub Principal);

impl FromRequestParts<Arc<Web>> for Signed {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, web: &Arc<Web>) -> Result<Self, Response> {
        let found = match bearer(&request.headers) {
            Some(token) => web.authenticate(token, web.peer(request)).await,
            None => Err(unauthorised("send a token as `Authorization: Bearer`")),
        };
        found.map(Self).map_err(|Problem(status, detail)| {
            let error = json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32001, "message": status.canonical_reason(), "data": {"detail": detail}}});
            let mut response = if request.uri.path() == mcp::PATH { (status, Json(error)).into_response() } else { Problem(status, detail).into_response() };
            let challenge = format!(r#"Bearer realm="evokore-mcp", resource_metadata="{}/.well-known/oauth-protected-resource/mcp""#, web.origin(&request.headers));
            response.headers_mut().extend(match status {
                StatusCode::UNAUTHORIZED => challenge.parse().ok().map(|value| (header::WWW_AUTHENTICATE, value)),
                _ => Some((header::RETRY_AFTER, HeaderValue::from(FAILURE_WINDOW.as_secs()))),
            });
            response
        })
    }
}

/// A caller with a person's token.
pub(super) struct Person(pub Principal);

impl FromRequestParts<Arc<Web>> for Person {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, web: &Arc<Web>) -> Result<Self, Response> {
        match Signed::from_request_parts(request, web).await? {
            Signed(principal) if principal.is_person => Ok(Self(principal)),
            _ => Err(Problem(
                StatusCode::FORBIDDEN,
                "this needs a person's token, and that is an agent's".into(),
            )
            .into_response()),
        }
    }
}

pub(super) fn routes() -> Router<Arc<Web>> {
    Router::new().route("/api/auth/login", post(login))
}

#[derive(Deserialize)]
struct Login {
    code: String,
}

async fn login(
    State(web): State<Arc<Web>>,
    Json(Login { code }): Json<Login>,
) -> Result<Json<Value>, Problem> {
    let tenant = web.logins.spend(&code).ok_or_else(|| {
        unauthorised("the link has been used or has expired; run `evokore dashboard` again")
    })?;
    let request = access::Request {
        name: "operator".into(),
        tenant,
        role: "admin".into(),
        is_person: true,
        life_ms: Some(LOGIN_LIFE_MS),
    };
    // No member has that name, so what it consents to stays in its tenant.
    let (_, token) = web
        .server
        .services
        .store
        .write(move |tx| access::create(tx, &request, Some(""), &own_actor("dashboard")))
        .await?;
    Ok(Json(json!({"token": token})))
}

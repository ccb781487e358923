//! OAuth 2.1 as the MCP spec lays it down, for hosts that know only a URL. All clients are public.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::auth::{Peer, Person};
use super::tickets::Tickets;
use super::{Problem, Web, mcp};
use crate::managers::access::{self, Principal, Rank};
use crate::managers::sessions::clip;
use crate::outbound::Outbound;
use crate::server::own_actor;
use crate::store::{Grant, StoreError, Tx};

const ACCESS_LIFE_MS: u64 = 15 * 60_000;
const REFRESH_LIFE_MS: u64 = 30 * 24 * 3_600_000;
/// A client whose reply was lost may use a refresh token again. Later than this, it has been stolen.
const REUSE_GRACE: Duration = Duration::from_secs(30);
const REMEMBERED_REFRESHES: usize = 100;
const MAX_CLIENT_BYTES: usize = 8 << 10;
const ROLES: [&str; 3] = ["readonly", "developer", "admin"];

#[derive(Default)]
pub(super) struct Pending {
    consents: Tickets<Asked>,
    codes: Tickets<(Asked, access::Request, Principal)>,
}

/// A registered client's id is this, encoded: anybody may register, so there is nothing to keep.
#[derive(Clone, Serialize, Deserialize)]
struct Client {
    #[serde(default)]
    client_name: Option<String>,
    redirect_uris: Vec<Url>,
}

#[derive(Clone)]
struct Asked {
    client_id: String,
    client_name: String,
    redirect: Url,
    state: Option<String>,
    challenge: String,
    issuer: String,
}

/// An error of RFC 6749's, with its description.
struct Refusal(&'static str, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = if self.0 == "server_error" {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::BAD_REQUEST
        };
        (status, Json(json!({"error": self.0, "error_description": self.1}))).into_response()
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self("server_error", error.to_string())
    }
}

type Fields = HashMap<String, String>;

pub(super) fn routes() -> Router<Arc<Web>> {
    Router::new()
        .route("/.well-known/oauth-protected-resource", get(resource_metadata))
        .route("/.well-known/oauth-protected-resource/mcp", get(resource_metadata))
        .route("/.well-known/oauth-authorization-server", get(server_metadata))
        .route("/oauth/register", post(register))
        .route("/oauth/authorize", get(authorize))
        .route("/oauth/token", post(token))
        .route("/oauth/revoke", post(revoke))
        .route("/api/consent/{id}", get(show_consent).post(consent))
}

async fn resource_metadata(State(web): State<Arc<Web>>, headers: HeaderMap) -> Json<Value> {
    let origin = web.origin(&headers);
    Json(
        json!({"resource": format!("{origin}{}", mcp::PATH), "authorization_servers": [origin], "bearer_methods_supported": ["header"], "resource_name": "evokore"}),
    )
}

async fn server_metadata(State(web): State<Arc<Web>>, headers: HeaderMap) -> Json<Value> {
    let origin = web.origin(&headers);
    let at = |name| format!("{origin}/oauth/{name}");
    Json(json!({
        "issuer": origin,
        "authorization_endpoint": at("authorize"),
        "token_endpoint": at("token"),
        "registration_endpoint": at("register"),
        "revocation_endpoint": at("revoke"),
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    }))
}

fn is_loopback(url: &Url) -> bool {
    url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

/// The consent page goes there, so it must not be a way to run code in that page. An app may have a scheme of its own.
fn is_safe(redirect: &Url) -> bool {
    let closed =
        ["http", "javascript", "data", "vbscript", "blob", "file", "about", "ftp", "ws", "wss"];
    redirect.fragment().is_none()
        && redirect.username().is_empty()
        && (is_loopback(redirect) || !closed.contains(&redirect.scheme()))
}

async fn register(body: axum::body::Bytes) -> Result<impl IntoResponse, Refusal> {
    let client: Client = serde_json::from_slice(&body)
        .map_err(|error| Refusal("invalid_client_metadata", error.to_string()))?;
    let id = URL_SAFE_NO_PAD.encode(json!(client).to_string());
    if client.redirect_uris.is_empty()
        || !client.redirect_uris.iter().all(is_safe)
        || id.len() > MAX_CLIENT_BYTES
    {
        return Err(Refusal(
            "invalid_redirect_uri",
            "give a few addresses: https, http on loopback, or an app's own scheme".into(),
        ));
    }
    let given: Value = serde_json::from_slice(&body).unwrap_or_default();
    let registered = json!({
        "client_id": id, "client_name": client.client_name.unwrap_or_default(), "redirect_uris": given["redirect_uris"], "token_endpoint_auth_method": "none",
        "grant_types": ["authorization_code", "refresh_token"], "response_types": ["code"],
    });
    Ok((StatusCode::CREATED, Json(registered)))
}

async fn client(web: &Web, id: &str) -> Result<Client, String> {
    if !id.contains("://") {
        return URL_SAFE_NO_PAD
            .decode(id)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
            .ok_or_else(|| "the client is not registered".into());
    }
    let fetched = async {
        Outbound::shared(web.settings.allows_private)?.get(id, MAX_CLIENT_BYTES as u64).await
    };
    let document: Value = serde_json::from_slice(
        &fetched.await.map_err(|error| format!("its metadata cannot be fetched: {error}"))?,
    )
    .unwrap_or_default();
    Client::deserialize(&document)
        .ok()
        .filter(|_| document["client_id"] == id)
        .ok_or_else(|| "its metadata must have that `client_id`, and `redirect_uris`".into())
}

impl Asked {
    fn answer(&self, field: &str, value: &str) -> String {
        let mut url = self.redirect.clone();
        url.query_pairs_mut()
            .append_pair(field, value)
            .append_pair("iss", &self.issuer)
            .extend_pairs(self.state.iter().map(|state| ("state", state)));
        url.into()
    }
}

fn check_resource(fields: &Fields, origin: &str) -> Result<(), Refusal> {
    let is_ours = |resource: &String| {
        resource.trim_end_matches('/').trim_end_matches(mcp::PATH).eq_ignore_ascii_case(origin)
    };
    fields
        .get("resource")
        .is_none_or(is_ours)
        .then_some(())
        .ok_or_else(|| Refusal("invalid_target", "the resource is another server's".into()))
}

/// Nobody has signed in yet, so an error is shown here: sending it on would make this an open redirector.
async fn authorize(
    State(web): State<Arc<Web>>,
    Peer(peer): Peer,
    headers: HeaderMap,
    Query(fields): Query<Fields>,
) -> Result<Redirect, Refusal> {
    let (field, issuer) =
        (|name: &str| fields.get(name).map_or("", String::as_str), web.origin(&headers));
    web.failures
        .check(peer)
        .map_err(|Problem(_, detail)| Refusal("temporarily_unavailable", detail))?;
    if field("response_type") != "code"
        || field("code_challenge_method") != "S256"
        || field("code_challenge").len() != 43
    {
        return Err(Refusal("invalid_request", "use response_type=code, with PKCE by S256".into()));
    }
    check_resource(&fields, &issuer)?;
    let client = client(&web, field("client_id"))
        .await
        .inspect_err(|_| _ = web.failures.note(peer))
        .map_err(|cause| Refusal("invalid_client", cause))?;
    // A program on the user's machine listens on whatever port is free.
    let portless = |url: &Url| {
        Some(url.clone()).and_then(|mut url| {
            if is_loopback(&url) { url.set_port(None).ok().map(|()| url) } else { Some(url) }
        })
    };
    let redirect = Url::parse(field("redirect_uri")).ok().filter(|url| {
        is_safe(url) && client.redirect_uris.iter().any(|known| portless(known) == portless(url))
    });
    let asked = Asked {
        client_id: field("client_id").into(),
        client_name: clip(
            client
                .client_name
                .as_deref()
                .filter(|name| !name.is_empty())
                .unwrap_or("An MCP client"),
            60,
        ),
        redirect: redirect.ok_or_else(|| {
            Refusal("invalid_request", "the redirect_uri is not one of the client's".into())
        })?,
        state: fields.get("state").cloned(),
        challenge: field("code_challenge").into(),
        issuer,
    };
    Ok(Redirect::to(&format!("/#/consent/{}", web.oauth.consents.issue(asked))))
}

fn gone() -> Problem {
    Problem(
        StatusCode::NOT_FOUND,
        "that request has been answered or has expired; sign in from the client again".into(),
    )
}

fn roles(person: &Principal) -> Vec<&'static str> {
    ROLES.into_iter().filter(|role| Rank::of(role) <= person.rank()).collect()
}

async fn show_consent(
    State(web): State<Arc<Web>>,
    Person(person): Person,
    Path(id): Path<String>,
) -> Result<Json<Value>, Problem> {
    let Asked { client_id, client_name, redirect, .. } =
        web.oauth.consents.look_at(&id).ok_or_else(gone)?;
    Ok(Json(
        json!({"clientName": client_name, "clientId": client_id, "redirectUri": redirect, "tenant": person.tenant_name, "roles": roles(&person)}),
    ))
}

#[derive(Deserialize)]
struct Consent {
    allow: bool,
    role: Option<String>,
    name: Option<String>,
}

async fn consent(
    State(web): State<Arc<Web>>,
    Person(person): Person,
    Path(id): Path<String>,
    Json(given): Json<Consent>,
) -> Result<Json<Value>, Problem> {
    let role =
        given.role.unwrap_or_else(|| ROLES[usize::from(person.rank() > Rank::Readonly)].into());
    if given.allow && !roles(&person).contains(&role.as_str()) {
        return Err(Problem(StatusCode::FORBIDDEN, "you cannot give that role".into()));
    }
    let asked = web.oauth.consents.spend(&id).ok_or_else(gone)?;
    let name = given
        .name
        .filter(|name| !name.trim().is_empty())
        .map_or(asked.client_name.clone(), |name| clip(&name, 60));
    let request = access::Request {
        name,
        tenant: person.tenant_name.clone(),
        role,
        is_person: false,
        life_ms: None,
    };
    let redirect = if given.allow {
        asked.answer("code", &web.oauth.codes.issue((asked.clone(), request, person)))
    } else {
        asked.answer("error", "access_denied")
    };
    Ok(Json(json!({"redirect": redirect})))
}

/// Gives a grant a new pair of tokens.
fn renew(tx: &mut Tx, mut grant: Grant) -> Result<Value, StoreError> {
    let (access, refresh, now) = (access::mint(&grant), access::mint(&grant), tx.now());
    grant.tokens.retain(|(_, expiry)| expiry.is_some_and(|expiry| expiry > now));
    grant.tokens.push((access::hash(&access), Some(now.after_ms(ACCESS_LIFE_MS))));
    grant.refresh_tokens.push((access::hash(&refresh), None));
    for list in [&mut grant.tokens, &mut grant.refresh_tokens] {
        list.drain(..list.len().saturating_sub(REMEMBERED_REFRESHES));
    }
    tx.put_grant(&Grant { expires_at: Some(now.after_ms(REFRESH_LIFE_MS)), ..grant })?;
    Ok(
        json!({"access_token": access, "token_type": "Bearer", "expires_in": ACCESS_LIFE_MS / 1000, "refresh_token": refresh}),
    )
}

fn refresh(tx: &mut Tx, token: &str, client: &str) -> Result<Option<Value>, StoreError> {
    let own = access::claimed_grant(tx, token)?.filter(|grant| {
        grant.client.as_deref() == Some(client) && access::is_before(grant.expires_at)
    });
    let Some(mut grant) = own else { return Ok(None) };
    let Some((_, used)) =
        grant.refresh_tokens.iter().find(|(known, _)| *known == access::hash(token))
    else {
        return Ok(None);
    };
    if used.is_some_and(|used| tx.now().since(used) > REUSE_GRACE) {
        return access::revoke(tx, &grant, &own_actor("oauth")).map(|()| None);
    }
    // All earlier ones are spent with it, so that a thief and the client cannot each go on with their own.
    grant.refresh_tokens.iter_mut().for_each(|(_, used)| *used = used.or(Some(tx.now())));
    renew(tx, grant).map(Some)
}

async fn token(
    State(web): State<Arc<Web>>,
    headers: HeaderMap,
    Form(fields): Form<Fields>,
) -> Result<impl IntoResponse, Refusal> {
    let (field, store) =
        (|name: &str| fields.get(name).cloned().unwrap_or_default(), &web.server.services.store);
    check_resource(&fields, &web.origin(&headers))?;
    let client = field("client_id");
    let issued = match field("grant_type").as_str() {
        "authorization_code" => {
            let is_its = |(asked, ..): &(Asked, _, _)| {
                let is_same_place = fields
                    .get("redirect_uri")
                    .is_none_or(|given| Url::parse(given).as_ref() == Ok(&asked.redirect));
                asked.client_id == client
                    && is_same_place
                    && URL_SAFE_NO_PAD.encode(access::hash(&field("code_verifier")))
                        == asked.challenge
            };
            let consented = web.oauth.codes.spend(&field("code")).filter(is_its);
            let granted = store.write(move |tx| {
                let Some((_, request, person)) = &consented else { return Ok(None) };
                let member = tx.grant(&person.id)?.map(|own| own.member).unwrap_or_default();
                let (grant, _) = access::create(tx, request, Some(&member), &own_actor("oauth"))?;
                renew(tx, Grant { client: Some(client.clone()), ..grant }).map(Some)
            });
            granted.await?
        }
        "refresh_token" => {
            let token = field("refresh_token");
            store.write(move |tx| refresh(tx, &token, &client)).await?
        }
        _ => {
            return Err(Refusal(
                "unsupported_grant_type",
                "use authorization_code or refresh_token".into(),
            ));
        }
    };
    web.server.services.access_changed.send_replace(());
    let tokens = issued.ok_or_else(|| {
        Refusal("invalid_grant", "it is wrong, used or expired; sign in again".into())
    })?;
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(tokens)))
}

async fn revoke(
    State(web): State<Arc<Web>>,
    Form(mut fields): Form<Fields>,
) -> Result<(), Refusal> {
    let token = fields.remove("token").unwrap_or_default();
    let revoked = web.server.services.store.write(move |tx| {
        let is_its = |grant: &Grant| {
            grant
                .tokens
                .iter()
                .chain(&grant.refresh_tokens)
                .any(|(known, _)| *known == access::hash(&token))
        };
        access::claimed_grant(tx, &token)?
            .filter(is_its)
            .map_or(Ok(()), |grant| access::revoke(tx, &grant, &own_actor("oauth")))
    });
    revoked.await?;
    web.server.services.access_changed.send_replace(());
    Ok(())
}

//! OAuth with a child's authorization server. rmcp does all but revocation.

use std::sync::Arc;
use std::time::Duration;

use reqwest::{Method, RequestBuilder, Url, redirect};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, CredentialStore,
    InMemoryCredentialStore, OAuthClientConfig, OAuthHttpClient, OAuthHttpClientFuture,
    OAuthHttpRequest, StoredCredentials,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::form_urlencoded;

use crate::outbound::{Outbound, OutboundError, read_body};
use crate::proxy::http::{client_for, is_event_stream, without_token};
use crate::store::StoreError;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: u64 = 1 << 20;
/// A token is refreshed this long before it expires, or halfway if its life is shorter.
const EARLY_SECONDS: u64 = 60;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LoginError {
    #[error("{0}")]
    OAuth(String),
    #[error("it registers no clients ({0}); get a client id from its vendor, and give --client-id")]
    Registration(String),
    #[error(transparent)]
    Outbound(#[from] OutboundError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<AuthError> for LoginError {
    fn from(error: AuthError) -> Self {
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self::OAuth(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

/// Where requests about a child may go: to its own origin, and wherever [`Outbound`] allows.
#[derive(Clone, Serialize, Deserialize)]
struct Reach {
    url: String,
    allows_private: bool,
}

impl Reach {
    fn request(&self, method: Method, to: &str) -> Result<RequestBuilder, OutboundError> {
        let [own, other] =
            [&self.url, to].map(|url| Url::parse(url).map_err(|_| OutboundError::NotUrl));
        let (own, other) = (own?, other?);
        if own.origin() != other.origin() {
            return Outbound::without_redirects(self.allows_private)?.request(method, to);
        }
        let client = client_for(&own).redirect(redirect::Policy::none()).timeout(PATIENCE);
        Ok(client.build()?.request(method, other))
    }

    async fn manager(&self) -> Result<AuthorizationManager, AuthError> {
        // With any client but its own, rmcp refuses private addresses.
        if self.allows_private {
            return AuthorizationManager::new_allowing_private_addresses(&self.url).await;
        }
        AuthorizationManager::new_with_oauth_http_client(&self.url, Arc::new(self.clone())).await
    }
}

/// It follows no redirect. For metadata rmcp does, by asking again.
impl OAuthHttpClient for Reach {
    fn execute(&self, asked: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let (head, body) = asked.request.into_parts();
            let request = self.request(head.method, &head.uri.to_string())?.headers(head.headers);
            let response = request.body(body).send().await.map_err(OutboundError::from)?;
            let mut reply = hyper::Response::new(Vec::new());
            (*reply.status_mut(), *reply.headers_mut()) =
                (response.status(), response.headers().clone());
            // The child's own URL may answer with a stream that never ends.
            if !is_event_stream(&response) {
                *reply.body_mut() = read_body(response, MAX_BODY_BYTES).await?;
            }
            Ok(reply)
        })
    }
}

/// What a person says about a login.
pub struct Wishes {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub scopes: Vec<String>,
    pub redirect_uri: String,
}

/// A login that waits for the person to consent at `url`.
pub struct Authorization {
    pub url: Url,
    manager: AuthorizationManager,
    received: InMemoryCredentialStore,
    grant: Grant,
}

impl Authorization {
    pub async fn begin(
        url: &str,
        allows_private: bool,
        wishes: Wishes,
    ) -> Result<Self, LoginError> {
        let reach = Reach { url: url.into(), allows_private };
        let (mut manager, received) = (reach.manager().await?, InMemoryCredentialStore::new());
        manager.set_credential_store(received.clone());
        let metadata = manager.resolve_metadata().await?.metadata;
        manager.set_metadata(metadata.clone());
        // The browser is sent to the first, and nobody should consent if the second is closed.
        let endpoints = [&metadata.authorization_endpoint, &metadata.token_endpoint];
        for endpoint in endpoints.into_iter().chain(&metadata.registration_endpoint) {
            drop(reach.request(Method::GET, endpoint)?);
        }
        let scopes = if wishes.scopes.is_empty() {
            manager.select_initial_scopes(&[]).await
        } else {
            wishes.scopes
        };
        let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
        let client = match wishes.client_id {
            Some(id) => {
                let mut client = OAuthClientConfig::new(id, wishes.redirect_uri);
                client.client_secret = wishes.client_secret;
                manager.configure_client(client.clone()).map(|()| client)?
            }
            None => match manager.register_client("evokore", &wishes.redirect_uri, &scopes).await {
                Err(AuthError::RegistrationFailed(why)) => {
                    return Err(LoginError::Registration(why));
                }
                registered => registered?,
            },
        };
        let url =
            Url::parse(&manager.get_authorization_url(&scopes).await?).map_err(AuthError::from)?;
        let grant = Grant {
            reach,
            metadata,
            resource: parameter(&url, "resource"),
            client_secret: client.client_secret,
            credentials: StoredCredentials::new(client.client_id, None, Vec::new(), None),
        };
        Ok(Self { url, manager, received, grant })
    }

    /// What the callback must repeat.
    pub fn state(&self) -> String {
        parameter(&self.url, "state")
    }

    pub async fn finish(self, code: &str, issuer: Option<&str>) -> Result<Grant, LoginError> {
        self.manager.exchange_code_for_token_with_issuer(code, &self.state(), issuer).await?;
        self.grant.with(&self.received).await
    }
}

fn parameter(url: &Url, name: &str) -> String {
    url.query_pairs().filter(|(key, _)| key == name).last().unwrap_or_default().1.into()
}

/// Tokens, and all that is needed to refresh and revoke them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    reach: Reach,
    /// As it was at the login, so that the child cannot later name another place for the tokens.
    metadata: AuthorizationMetadata,
    resource: String,
    client_secret: Option<String>,
    credentials: StoredCredentials,
}

impl Grant {
    pub fn url(&self) -> &str {
        &self.reach.url
    }

    pub fn allows_private(&self) -> bool {
        self.reach.allows_private
    }

    async fn with(mut self, received: &InMemoryCredentialStore) -> Result<Self, LoginError> {
        self.credentials = received.load().await?.ok_or(AuthError::AuthorizationRequired)?;
        Ok(self)
    }

    /// A field of the token response, whose accessors rmcp does not export.
    fn field(&self, name: &str) -> Value {
        json!(self.credentials.token_response)[name].take()
    }

    fn secret(&self, name: &str) -> Option<String> {
        self.field(name).as_str().map(Into::into)
    }

    pub(super) fn access_token(&self) -> Option<String> {
        self.secret("access_token")
    }

    fn expires_within(&self, seconds: u64) -> bool {
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let times = self.field("expires_in").as_u64().zip(self.credentials.token_received_at);
        times.is_some_and(|(life, since)| now.saturating_sub(since) >= life - seconds.min(life / 2))
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expires_within(0)
    }

    pub(super) fn is_due(&self) -> bool {
        self.expires_within(EARLY_SECONDS) && self.secret("refresh_token").is_some()
    }

    /// `None` if only a new login will do.
    pub(super) async fn refreshed(&self) -> Result<Option<Self>, LoginError> {
        let (mut manager, store) = (self.reach.manager().await?, InMemoryCredentialStore::new());
        // Only discovery tells rmcp of a `resource` that is not the URL itself.
        if Url::parse(self.url()).is_ok_and(|url| url.as_str() != self.resource) {
            manager.resolve_metadata().await?;
        }
        store.save(self.credentials.clone()).await?;
        manager.set_credential_store(store.clone());
        manager.set_metadata(self.metadata.clone());
        let mut client = OAuthClientConfig::new(&self.credentials.client_id, self.url());
        client.client_secret = self.client_secret.clone();
        manager.configure_client(client)?;
        match manager.refresh_token().await {
            Ok(_) => self.clone().with(&store).await.map(Some),
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => Ok(None),
            Err(error) => {
                let secrets =
                    self.secret("refresh_token").into_iter().chain(self.client_secret.clone());
                let said = secrets.fold(error.to_string().into_bytes(), without_token);
                Err(LoginError::OAuth(String::from_utf8_lossy(&said).into()))
            }
        }
    }

    /// RFC 7009. Returns false if the authorization server does not offer it.
    pub async fn revoke(&self) -> Result<bool, OutboundError> {
        let offered = |name: &str| self.metadata.additional_fields.get(name);
        let Some(endpoint) = offered("revocation_endpoint").and_then(Value::as_str) else {
            return Ok(false);
        };
        let methods = offered("revocation_endpoint_auth_methods_supported")
            .or(offered("token_endpoint_auth_methods_supported"));
        let takes_basic = methods
            .and_then(Value::as_array)
            .is_none_or(|methods| methods.contains(&json!("client_secret_basic")));
        let encoded =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let tokens = ["refresh_token", "access_token"]
            .into_iter()
            .filter_map(|kind| Some((kind, self.secret(kind)?)));
        let mut sent = Vec::new();
        for (kind, token) in tokens {
            let (id, mut request) =
                (&self.credentials.client_id, self.reach.request(Method::POST, endpoint)?);
            let mut form = vec![("token", token.as_str()), ("token_type_hint", kind)];
            match &self.client_secret {
                Some(secret) if takes_basic => {
                    request = request.basic_auth(encoded(id), Some(encoded(secret)))
                }
                Some(secret) => {
                    form.extend([("client_id", id.as_str()), ("client_secret", secret)])
                }
                None => form.push(("client_id", id)),
            }
            sent.push(request.form(&form).send().await?.status());
        }
        // A server need not be able to revoke access tokens, so the first answer decides.
        match sent.first().filter(|status| !status.is_success()) {
            Some(status) => Err(OutboundError::Failed(format!("it answered HTTP {status}"))),
            None => Ok(true),
        }
    }
}

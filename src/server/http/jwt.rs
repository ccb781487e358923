//! JWTs of another issuer's, checked against its published keys.

use std::time::{Duration, Instant};

use jsonwebtoken::dangerous::insecure_decode;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation, get_current_timestamp};
use serde::Deserialize;
use serde_json::Value;

use crate::config::JwtSettings;
use crate::managers::access::Principal;
use crate::outbound::Outbound;
use crate::store::{LOCAL_TENANT, Store};

/// A key that its issuer has withdrawn is good for no longer than this.
const KEYS_LIFE: Duration = Duration::from_secs(300);
/// Tokens with unknown keys cannot make us fetch more often.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const MAX_KEYS_BYTES: u64 = 1 << 20;
const LEEWAY_SECONDS: u64 = 5;
const MAX_NAME_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Keys {
    known: parking_lot::Mutex<(Option<Instant>, Vec<Jwk>)>,
    /// When they were last asked for.
    fetching: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    role: Option<String>,
    tenant: Option<String>,
}

impl Keys {
    async fn find(&self, url: &str, id: Option<&str>) -> Result<Jwk, String> {
        let cached = || {
            let (fetched, keys) = &*self.known.lock();
            let is_meant = |key: &&Jwk| {
                id.map_or(keys.len() == 1, |id| key.common.key_id.as_deref() == Some(id))
            };
            keys.iter()
                .find(is_meant)
                .filter(|_| fetched.is_some_and(|at| at.elapsed() < KEYS_LIFE))
                .cloned()
        };
        if let Some(key) = cached() {
            return Ok(key);
        }
        let (asked, mut last) = (Instant::now(), self.fetching.lock().await);
        if last.is_none_or(|last| last < asked) {
            tokio::time::sleep(
                last.map_or(Duration::ZERO, |last| {
                    MIN_FETCH_INTERVAL.saturating_sub(last.elapsed())
                }),
            )
            .await;
            *last = Some(Instant::now());
            // The operator has named this address.
            let body = async { Outbound::shared(true)?.get(url, MAX_KEYS_BYTES).await }
                .await
                .map_err(|error| format!("the issuer's keys cannot be fetched: {error}"))?;
            let listed: Value = serde_json::from_slice(&body).unwrap_or_default();
            let keys = listed["keys"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|key| Jwk::deserialize(key).ok());
            // A published secret would let anybody sign.
            *self.known.lock() = (
                *last,
                keys.filter(|key| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_)))
                    .collect(),
            );
        }
        cached().ok_or_else(|| "the token's key is not among its issuer's".into())
    }

    /// The tenant is the `tenant` claim, or else one of the subject's own.
    pub async fn verify(
        &self,
        settings: &JwtSettings,
        store: &Store,
        token: &str,
    ) -> Result<Principal, String> {
        let invalid =
            |error: jsonwebtoken::errors::Error| format!("the token is not valid: {error}");
        let header = jsonwebtoken::decode_header(token).map_err(invalid)?;
        let key =
            DecodingKey::from_jwk(&self.find(&settings.keys_url, header.kid.as_deref()).await?)
                .map_err(invalid)?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&settings.issuer]);
        validation.set_audience(&[&settings.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        (validation.leeway, validation.validate_nbf) = (LEEWAY_SECONDS, true);
        let Claims { sub, role, tenant } =
            jsonwebtoken::decode(token, &key, &validation).map_err(invalid)?.claims;
        let name = tenant
            .or_else(|| Some(sub.clone()).filter(|sub| sub != LOCAL_TENANT))
            .filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
        let name = name.ok_or("the token names no tenant that it may have")?;
        let tenant = match store.read(|view| view.tenant(&name)) {
            Ok(Some(tenant)) => tenant,
            _ => store
                .write(move |tx| tx.obtain_tenant(&name))
                .await
                .map_err(|error| error.to_string())?,
        };
        Ok(Principal {
            id: format!("jwt:{}:{sub}", tenant.name),
            name: sub,
            tenant: tenant.id,
            tenant_name: tenant.name,
            role,
            is_person: false,
        })
    }
}

/// Resolves when a JWT that has been verified expires, and for any other token never.
pub(super) fn expiry(token: Option<&str>) -> impl Future<Output = ()> + use<> {
    let expiry =
        token.and_then(|token| insecure_decode::<Value>(token).ok()?.claims["exp"].as_u64());
    let left =
        expiry.map(|at| at.saturating_add(LEEWAY_SECONDS).saturating_sub(get_current_timestamp()));
    tokio::time::sleep(left.map_or(Duration::MAX, Duration::from_secs))
}

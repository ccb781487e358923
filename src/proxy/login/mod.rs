//! Credentials for children at a URL: keeping them sealed, and keeping them fresh.

mod oauth;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OwnedMutexGuard;

pub use self::oauth::{Authorization, Grant, LoginError, Wishes};
use crate::store::{Actor, EventKind, NewEvent, Seal, Sealer, Store, StoreError};

/// Calls that waited for a refresh that failed get its cause for this long.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Gives all clients of one entry the same [`Account`].
pub struct Logins {
    store: Store,
    sealer: Arc<Sealer>,
    accounts: Mutex<HashMap<Vec<u8>, Weak<Account>>>,
}

impl Logins {
    pub fn new(store: Store, sealer: Arc<Sealer>) -> Self {
        Self { store, sealer, accounts: Mutex::default() }
    }

    pub fn account(&self, actor: &Actor, config: &str, server: &str) -> Arc<Account> {
        let entry = blake3::hash(json!([config, server]).to_string().as_bytes());
        let seal = Seal::Logins(actor.scope.tenant, entry.into());
        let mut accounts = self.accounts.lock();
        accounts.get(&seal.name()).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (store, sealer) = (self.store.clone(), Arc::clone(&self.sealer));
            let account = Arc::new(Account {
                server: server.into(),
                seal,
                store,
                sealer,
                state: Arc::default(),
            });
            accounts.retain(|_, account| account.strong_count() > 0);
            accounts.insert(seal.name(), Arc::downgrade(&account));
            account
        })
    }
}

/// One tenant's credentials for one entry of a config file.
pub struct Account {
    pub(super) server: String,
    seal: Seal,
    store: Store,
    sealer: Arc<Sealer>,
    /// Held during a refresh, so that one serves all who wait.
    state: Arc<tokio::sync::Mutex<State>>,
}

/// By URL, since clients may fill in the entry's differently.
type Grants = BTreeMap<String, Grant>;

#[derive(Default)]
struct State {
    grants: Grants,
    is_loaded: bool,
    /// The disk refused a refreshed grant, which exists nowhere else.
    is_unsaved: bool,
    failure: Option<(Instant, String, LoginError)>,
}

impl Account {
    async fn lock(&self) -> Result<OwnedMutexGuard<State>, StoreError> {
        let mut state = Arc::clone(&self.state).lock_owned().await;
        if !state.is_loaded {
            state.grants =
                self.store.read(|view| self.sealer.get(view, self.seal))?.unwrap_or_default();
            state.is_loaded = true;
        }
        Ok(state)
    }

    async fn save(&self, grants: Grants, event: Option<NewEvent>) -> Result<(), StoreError> {
        let (sealer, seal) = (Arc::clone(&self.sealer), self.seal);
        let saving = self.store.write(move |tx| {
            event.clone().map(|event| tx.append(event)).transpose()?;
            if grants.is_empty() { tx.wipe(seal) } else { sealer.put(tx, seal, &grants) }
        });
        saving.await
    }

    fn event(&self, kind: EventKind, by: Actor) -> NewEvent {
        NewEvent::new(kind, by, &json!({"server": self.server}))
    }

    pub async fn log_in(&self, url: String, grant: Grant, by: Actor) -> Result<(), StoreError> {
        let mut state = self.lock().await?;
        let mut grants = state.grants.clone();
        grants.insert(url, grant);
        self.save(grants.clone(), Some(self.event(EventKind::ServerLogin, by))).await?;
        *state = State { grants, is_loaded: true, ..State::default() };
        Ok(())
    }

    /// Forgets the grants for every URL, and returns them to be revoked.
    pub async fn log_out(&self, by: Actor) -> Result<Vec<Grant>, StoreError> {
        let mut state = self.lock().await?;
        if !state.grants.is_empty() {
            self.save(Grants::new(), Some(self.event(EventKind::ServerLogout, by))).await?;
        }
        Ok(std::mem::take(&mut *state).grants.into_values().collect())
    }

    /// The access token for `url`, if there is one. `refused` is one that has just met a 401.
    pub(super) async fn token(
        self: &Arc<Self>,
        url: &str,
        refused: Option<&str>,
    ) -> Result<Option<String>, LoginError> {
        let state = self.lock().await?;
        let Some(grant) = state.grants.get(url) else { return Ok(None) };
        let is_refused = refused.is_some() && grant.access_token().as_deref() == refused;
        let is_stale = is_refused || grant.is_due();
        if !is_stale && !state.is_unsaved {
            return Ok(grant.access_token());
        }
        // A task of its own: a caller who gives up must not lose a rotated refresh token.
        let (account, url) = (Arc::clone(self), url.to_owned());
        let renewing = tokio::spawn(async move {
            let mut state = state;
            let refreshed = if is_stale { state.refresh(&url).await } else { Ok(()) };
            if state.is_unsaved {
                account.save(state.grants.clone(), None).await?;
                state.is_unsaved = false;
            }
            let grant = state.grants.get(&url);
            match refreshed {
                Err(error) if is_refused || grant.is_some_and(Grant::has_expired) => Err(error),
                _ => Ok(grant.and_then(Grant::access_token)),
            }
        });
        renewing.await.unwrap_or_else(|_| Err(StoreError::Closed.into()))
    }
}

impl State {
    async fn refresh(&mut self, url: &str) -> Result<(), LoginError> {
        if let Some((at, failed, error)) = &self.failure
            && at.elapsed() < RETRY_DELAY
            && failed == url
        {
            return Err(error.clone());
        }
        let Some(grant) = self.grants.get(url) else { return Ok(()) };
        let refreshed = grant.refreshed().await;
        self.failure =
            refreshed.as_ref().err().map(|error| (Instant::now(), url.into(), error.clone()));
        match refreshed? {
            Some(grant) => self.grants.insert(url.into(), grant),
            None => self.grants.remove(url),
        };
        self.is_unsaved = true;
        Ok(())
    }
}

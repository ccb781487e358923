//! Tenants, their members, the grants that tokens stand for, and sessions over HTTP.

use serde::{Deserialize, Serialize};

use super::codec::{Key, Record};
use super::tables::Table;
use super::{Digest, SessionId, StoreError, TenantId, Time, Tx, View};

pub const LOCAL_TENANT: &str = "local";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenant {
    pub id: TenantId,
    pub name: String,
    /// Each name with its role.
    pub members: Vec<(String, String)>,
}

/// What a token stands for. Only hashes of tokens are kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    /// Its tokens start with it.
    pub id: String,
    pub name: String,
    /// The member on whose behalf it acts.
    pub member: String,
    pub tenant: TenantId,
    pub role: String,
    pub is_person: bool,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    /// Each with its own expiry, if that is sooner.
    pub tokens: Vec<(Digest, Option<Time>)>,
    /// For a sign-in by OAuth: its client, and its refresh tokens with when each was first used.
    pub client: Option<String>,
    pub refresh_tokens: Vec<(Digest, Option<Time>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HttpSession {
    /// The id of the principal that it belongs to.
    pub owner: String,
    pub session: SessionId,
    pub project: Option<String>,
    /// The params of its `initialize`.
    pub opening: String,
    pub used_at: Time,
}

impl Record for Tenant {}
impl Record for Grant {}
impl Record for HttpSession {}

impl View<'_> {
    /// The local one comes first.
    pub fn tenants(&self) -> Result<Vec<Tenant>, StoreError> {
        let mut tenants: Vec<Tenant> = self
            .under(Table::Tenants, &Key::new())?
            .map(|row| row?.record())
            .collect::<Result<_, _>>()?;
        tenants.retain(|tenant| tenant.id != TenantId::LOCAL);
        tenants.sort_by_key(|tenant| tenant.id.0);
        Ok(self.tenant(LOCAL_TENANT)?.into_iter().chain(tenants).collect())
    }

    pub fn tenant(&self, name: &str) -> Result<Option<Tenant>, StoreError> {
        let local = (name == LOCAL_TENANT).then(|| Tenant {
            id: TenantId::LOCAL,
            name: name.into(),
            members: Vec::new(),
        });
        Ok(self.get(Table::Tenants, &Key::new().bytes(name))?.or(local))
    }

    pub fn grant(&self, id: &str) -> Result<Option<Grant>, StoreError> {
        self.get(Table::Grants, &Key::new().bytes(id))
    }

    pub fn grants(&self) -> Result<Vec<Grant>, StoreError> {
        self.under(Table::Grants, &Key::new())?.map(|row| row?.record()).collect()
    }

    /// `key` is the hash of its id.
    pub fn http_session(&self, key: &Digest) -> Result<Option<HttpSession>, StoreError> {
        self.get(Table::HttpSessions, &Key::new().bytes(key))
    }
}

impl Tx<'_> {
    /// The tenant of that name, which is made if it is new.
    pub fn obtain_tenant(&mut self, name: &str) -> Result<Tenant, StoreError> {
        if let Some(tenant) = self.tenant(name)? {
            return Ok(tenant);
        }
        let tenant = Tenant {
            id: TenantId(self.tenants()?.last().map_or(0, |last| last.id.0) + 1),
            name: name.into(),
            members: Vec::new(),
        };
        self.put_tenant(&tenant).map(|()| tenant)
    }

    pub fn put_tenant(&mut self, tenant: &Tenant) -> Result<(), StoreError> {
        self.put(Table::Tenants, &Key::new().bytes(&tenant.name), tenant)
    }

    pub fn put_grant(&mut self, grant: &Grant) -> Result<(), StoreError> {
        self.put(Table::Grants, &Key::new().bytes(&grant.id), grant)
    }

    pub fn delete_grant(&mut self, id: &str) -> Result<(), StoreError> {
        self.delete(Table::Grants, &Key::new().bytes(id))
    }

    pub fn set_http_session(
        &mut self,
        key: &Digest,
        session: Option<&HttpSession>,
    ) -> Result<(), StoreError> {
        let key = Key::new().bytes(key);
        match session {
            Some(session) => self.put(Table::HttpSessions, &key, session),
            None => self.delete(Table::HttpSessions, &key),
        }
    }

    /// Removes those that were last used before then.
    pub fn forget_http_sessions(&mut self, before: Time) -> Result<(), StoreError> {
        let mut old = Vec::new();
        for row in self.under(Table::HttpSessions, &Key::new())? {
            let row = row?;
            old.extend(
                (row.record::<HttpSession>()?.used_at < before).then(|| Key(row.key().into())),
            );
        }
        old.iter().try_for_each(|key| self.delete(Table::HttpSessions, key))
    }
}

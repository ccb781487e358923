//! Who may call from another machine: tokens, and the tenants that they lead to.

mod workspaces;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest as _, Sha256};

pub use self::workspaces::{WorkspaceList, WorkspaceSwitch};
use crate::store::{
    Actor, Digest, EventKind, Grant, NewEvent, Scope, StoreError, TenantId, Time, Tx, View,
    generate_secret,
};

pub const TOKEN_PREFIX: &str = "evk_";
const ID_DIGITS: usize = 12;

/// An authenticated caller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Principal {
    /// The same for all tokens of one grant.
    pub id: String,
    pub name: String,
    pub tenant: TenantId,
    pub tenant_name: String,
    /// `None` leaves it to the server's settings.
    pub role: Option<String>,
    /// Only a person may approve.
    pub is_person: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Readonly,
    Developer,
    Admin,
}

impl Rank {
    /// A role of the operator's own has the lowest.
    pub fn of(role: &str) -> Self {
        match role {
            "admin" => Self::Admin,
            "developer" => Self::Developer,
            _ => Self::Readonly,
        }
    }
}

impl Principal {
    pub fn rank(&self) -> Rank {
        self.role.as_deref().map_or(Rank::Developer, Rank::of)
    }

    fn of(view: &View, grant: Grant) -> Result<Option<Self>, StoreError> {
        let tenant = view
            .tenants()?
            .into_iter()
            .find(|tenant| tenant.id == grant.tenant)
            .filter(|_| is_before(grant.expires_at));
        let Grant { id, name, role, is_person, .. } = grant;
        Ok(tenant.map(|tenant| Self {
            id,
            name,
            tenant: tenant.id,
            tenant_name: tenant.name,
            role: Some(role),
            is_person,
        }))
    }

    /// False once its grant has been revoked, has expired, or has moved to another tenant.
    pub fn is_current(&self, view: &View) -> Result<bool, StoreError> {
        let is_stored = self.id.len() == ID_DIGITS && !self.id.contains(':');
        Ok(!is_stored
            || view
                .grant(&self.id)?
                .map(|grant| Self::of(view, grant))
                .transpose()?
                .flatten()
                .as_ref()
                == Some(self))
    }
}

pub fn is_before(expiry: Option<Time>) -> bool {
    expiry.is_none_or(|expiry| Time::now() < expiry)
}

pub fn hash(token: &str) -> Digest {
    Sha256::digest(token).into()
}

/// A new token of a grant's, which the grant does not know yet.
pub fn mint(grant: &Grant) -> String {
    format!("{TOKEN_PREFIX}{}{}", grant.id, generate_secret())
}

/// The grant that a token says it is of.
pub fn claimed_grant(view: &View, token: &str) -> Result<Option<Grant>, StoreError> {
    token
        .strip_prefix(TOKEN_PREFIX)
        .and_then(|rest| rest.get(..ID_DIGITS))
        .map_or(Ok(None), |id| view.grant(id))
}

pub fn authenticate(view: &View, token: &str) -> Result<Option<Principal>, StoreError> {
    let is_its = |grant: &Grant| {
        grant.tokens.iter().any(|(known, expiry)| *known == hash(token) && is_before(*expiry))
    };
    claimed_grant(view, token)?.filter(is_its).map_or(Ok(None), |grant| Principal::of(view, grant))
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub name: String,
    pub tenant: String,
    pub role: String,
    pub is_person: bool,
    pub life_ms: Option<u64>,
}

/// Stores a grant that has one token, and returns both. `member` is whose it is, if not its own name's.
pub fn create(
    tx: &mut Tx,
    request: &Request,
    member: Option<&str>,
    by: &Actor,
) -> Result<(Grant, String), StoreError> {
    let (Request { name, role, is_person, life_ms, .. }, mut tenant) =
        (request.clone(), tx.obtain_tenant(&request.tenant)?);
    if member.is_none() {
        tenant.members.retain(|(other, _)| *other != name);
        tenant.members.push((name.clone(), role.clone()));
        tx.put_tenant(&tenant)?;
    }
    tx.grants()?
        .iter()
        .filter(|grant| !is_before(grant.expires_at))
        .try_for_each(|expired| revoke(tx, expired, by))?;
    let mut grant = Grant {
        id: generate_secret()[..ID_DIGITS].into(),
        member: member.map_or(name.clone(), str::to_owned),
        name,
        tenant: tenant.id,
        role,
        is_person,
        created_at: tx.now(),
        expires_at: life_ms.map(|ms| tx.now().after_ms(ms)),
        tokens: Vec::new(),
        client: None,
        refresh_tokens: Vec::new(),
    };
    let token = mint(&grant);
    grant.tokens.push((hash(&token), None));
    tx.put_grant(&grant)?;
    log(tx, "create", &grant, by).map(|()| (grant, token))
}

/// With its last grant there, a member leaves the tenant.
pub fn revoke(tx: &mut Tx, grant: &Grant, by: &Actor) -> Result<(), StoreError> {
    tx.delete_grant(&grant.id)?;
    let stays = tx.grants()?.iter().any(|other| {
        other.client.is_none() && (&other.member, other.tenant) == (&grant.member, grant.tenant)
    });
    if let Some(mut tenant) =
        tx.tenants()?.into_iter().find(|tenant| tenant.id == grant.tenant && !stays)
    {
        tenant.members.retain(|(name, _)| *name != grant.member);
        tx.put_tenant(&tenant)?;
    }
    log(tx, "revoke", grant, by)
}

fn log(tx: &mut Tx, action: &str, grant: &Grant, by: &Actor) -> Result<(), StoreError> {
    let actor = Actor { scope: Scope { tenant: grant.tenant, ..by.scope.global() }, ..by.clone() };
    let body = json!({"action": action, "id": grant.id, "name": grant.name, "role": grant.role, "person": grant.is_person});
    tx.append(NewEvent::new(EventKind::Access, actor, &body)).map(drop)
}

/// A grant as `token list` shows it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub id: String,
    pub name: String,
    pub tenant: String,
    pub role: String,
    /// `agent`, `person` or `oauth`.
    pub kind: String,
    pub created_at: String,
    pub expires_at: Option<String>,
    /// Only when it is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

impl Listed {
    pub fn new(view: &View, grant: Grant) -> Result<Self, StoreError> {
        Ok(Self {
            tenant: view
                .tenants()?
                .into_iter()
                .find(|tenant| tenant.id == grant.tenant)
                .map(|tenant| tenant.name)
                .unwrap_or_default(),
            kind: if grant.is_person {
                "person"
            } else if grant.client.is_some() {
                "oauth"
            } else {
                "agent"
            }
            .into(),
            created_at: grant.created_at.to_string(),
            expires_at: grant.expires_at.map(|time| time.to_string()),
            id: grant.id,
            name: grant.name,
            role: grant.role,
            token: None,
        })
    }
}

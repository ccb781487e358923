//! Claims, the index that finds them by path, and when their holders were last active.

use serde::{Deserialize, Serialize};

use super::codec::{Key, Record};
use super::tables::Table;
use super::{Actor, HolderId, Scope, SessionId, StoreError, TenantId, Time, Tx, View};
use crate::platform::{Moment, Process};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClaimId {
    pub tenant: TenantId,
    pub holder: HolderId,
    /// The fencing token: the number of the event that granted it, and more after a restore.
    pub token: u64,
    /// Tells apart the resources of one grant.
    pub part: u32,
}

/// One pattern that a resource covers, in one scope.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    pub scope: Scope,
    pub pattern: String,
    /// Text that every match of the pattern starts with.
    pub anchor: String,
}

/// What a claim is asked for, however it was spelt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    pub shown: String,
    pub path: Option<String>,
    pub identity: String,
    pub footprints: Vec<Footprint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Life {
    /// Ends this many milliseconds after it was last acquired.
    Fixed(u64),
    /// Ends when its holder has been idle for long.
    WhileActive,
    /// Ends only with its job.
    WithJob,
}

/// Which agent of a session acts. Only hooks can tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Taker {
    #[default]
    Unknown,
    Main,
    Subagent(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub id: ClaimId,
    /// Its `agent` is the claim's `agentId`.
    pub actor: Actor,
    /// Held by the holder as a whole, not by one of its agents.
    pub whole_holder: bool,
    /// The process that it ends with.
    pub process: Option<Process>,
    /// The resource as it is shown.
    pub resource: String,
    /// Its absolute form, unless it is an opaque name.
    pub path: Option<String>,
    /// The same for every spelling of the resource.
    pub identity: String,
    pub footprints: Vec<Footprint>,
    pub shared: bool,
    pub reason: Option<String>,
    pub acquired: Time,
    pub renewed: Moment,
    pub life: Life,
    pub taker: Taker,
    /// Taken by editing: for one worktree, and until the turn ends.
    pub by_edit: bool,
}

impl Record for Claim {}
impl Record for (ClaimId, Footprint) {}
impl Record for Moment {}

fn holder_key(tenant: TenantId, holder: HolderId) -> Key {
    Key::new().tenant(tenant).bytes(holder.0)
}

impl ClaimId {
    fn key(self) -> Key {
        holder_key(self.tenant, self.holder).number(self.token).number(self.part.into())
    }
}

impl Claim {
    /// A job's lease is logged in the session that launched the job, but is not that session's.
    pub fn is_of(&self, session: &SessionId) -> bool {
        self.actor.session == *session && self.life != Life::WithJob
    }

    fn path_keys(&self) -> impl Iterator<Item = (Key, &Footprint)> {
        (0..).zip(&self.footprints).map(|(number, footprint)| {
            let anchor = Key::new().scope(footprint.scope).text(&footprint.anchor);
            (anchor.number(self.id.token).number(self.id.part.into()).number(number), footprint)
        })
    }
}

impl View<'_> {
    pub fn claim(&self, id: ClaimId) -> Result<Option<Claim>, StoreError> {
        self.get(Table::Claims, &id.key())
    }

    /// All claims, or one tenant's.
    pub fn claims(&self, tenant: Option<TenantId>) -> Result<Vec<Claim>, StoreError> {
        let prefix = tenant.map(|tenant| Key::new().tenant(tenant)).unwrap_or_default();
        self.under(Table::Claims, &prefix)?.map(|row| row?.record()).collect()
    }

    pub fn claims_of(
        &self,
        tenant: TenantId,
        holder: HolderId,
    ) -> Result<impl Iterator<Item = Result<Claim, StoreError>>, StoreError> {
        Ok(self.under(Table::Claims, &holder_key(tenant, holder))?.map(|row| row?.record()))
    }

    /// The footprints that could share a path with `footprint`: those whose anchor starts with
    /// its anchor, or is a start of it.
    pub fn footprints_near(
        &self,
        footprint: &Footprint,
    ) -> Result<Vec<(ClaimId, Footprint)>, StoreError> {
        let scope = Key::new().scope(footprint.scope);
        let mut prefix = scope.clone().bytes(&footprint.anchor);
        let below = self.under(Table::ClaimPaths, &prefix)?;
        let mut near = below.map(|row| row?.record()).collect::<Result<Vec<_>, _>>()?;
        // No shorter anchor can be longer than what the nearest earlier key shares with this one.
        while let Some(row) = self.range(Table::ClaimPaths, &scope, Some(&prefix))?.next_back() {
            let row = row?;
            let shared = row.key().iter().zip(&prefix.0).take_while(|(a, b)| a == b).count();
            prefix.0.truncate(shared);
            for row in self.under(Table::ClaimPaths, &prefix.clone().bytes([0]))? {
                near.push(row?.record()?);
            }
        }
        Ok(near)
    }

    pub fn last_active(&self, id: ClaimId) -> Result<Option<Moment>, StoreError> {
        self.get(Table::Holders, &holder_key(id.tenant, id.holder))
    }
}

impl Tx<'_> {
    pub fn put_claim(&mut self, claim: &Claim) -> Result<(), StoreError> {
        self.put(Table::Claims, &claim.id.key(), claim)?;
        claim.path_keys().try_for_each(|(key, footprint)| {
            self.put(Table::ClaimPaths, &key, &(claim.id, footprint.clone()))
        })
    }

    pub fn delete_claim(&mut self, claim: &Claim) -> Result<(), StoreError> {
        self.delete(Table::Claims, &claim.id.key())?;
        claim.path_keys().try_for_each(|(key, _)| self.delete(Table::ClaimPaths, &key))?;
        let ClaimId { tenant, holder, .. } = claim.id;
        if self.last_active(claim.id)?.is_some() && self.claims_of(tenant, holder)?.next().is_none()
        {
            self.delete(Table::Holders, &holder_key(tenant, holder))?;
        }
        Ok(())
    }

    pub fn set_last_active(&mut self, id: ClaimId, moment: &Moment) -> Result<(), StoreError> {
        self.put(Table::Holders, &holder_key(id.tenant, id.holder), moment)
    }
}

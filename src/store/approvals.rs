//! Calls that wait for a person, and the halt.

use serde::{Deserialize, Serialize};

use super::codec::{Key, Record};
use super::tables::Table;
use super::{Actor, Digest, ExecutionId, StoreError, TenantId, Time, Tx, View};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pending,
    Approved,
    Denied,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    /// Covers the project, the config file, the tool as it is defined, and the arguments.
    pub call: Digest,
    pub caller: Digest,
    pub token: String,
    pub actor: Actor,
    pub tool: String,
    /// JSON, whole and unredacted, since a person must see just what would run.
    pub arguments: String,
    /// The rule that asks for approval.
    pub rule: String,
    pub config: String,
    /// For a child's tool: its server, and its own name there.
    pub origin: Option<(String, String)>,
    pub signature: String,
    /// The script that waits for it.
    pub execution: Option<ExecutionId>,
    pub verdict: Verdict,
    pub requested_at: Time,
    pub expires_at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Halt {
    pub since: Time,
    pub reason: Option<String>,
}

impl Record for Approval {}
impl Record for Halt {}

impl Approval {
    fn key(&self) -> Key {
        Key::new().tenant(self.actor.scope.tenant).bytes(self.call).bytes(self.caller)
    }
}

impl View<'_> {
    /// A tenant's approvals, or only those of one call. Expired ones are among them.
    pub fn approvals(
        &self,
        tenant: TenantId,
        call: Option<&Digest>,
    ) -> Result<Vec<Approval>, StoreError> {
        let prefix = Key::new().tenant(tenant).bytes(call.map_or(&[][..], |call| call));
        self.under(Table::Approvals, &prefix)?.map(|row| row?.record()).collect()
    }

    pub(super) fn has_restrictions(&self) -> Result<bool, StoreError> {
        let has_rows =
            |table| Ok::<_, StoreError>(self.under(table, &Key::new())?.next().is_some());
        Ok(has_rows(Table::Halts)? || has_rows(Table::Approvals)? || has_rows(Table::Operations)?)
    }

    /// The local tenant is the operator's, and its halt binds all.
    pub fn halt(&self, tenant: TenantId) -> Result<Option<Halt>, StoreError> {
        self.own_halt(tenant, "")?
            .map_or_else(|| self.own_halt(TenantId::LOCAL, ""), |halt| Ok(Some(halt)))
    }

    /// The names of the halted callers, an empty one standing for the whole tenant.
    pub fn halted(&self, tenant: TenantId) -> Result<Vec<String>, StoreError> {
        let prefix = Key::new().tenant(tenant);
        self.under(Table::Halts, &prefix)?
            .map(|row| Ok(String::from_utf8_lossy(&row?.key()[prefix.0.len()..]).into()))
            .collect()
    }

    /// That of one caller; with no name, of the whole tenant.
    pub fn own_halt(&self, tenant: TenantId, caller: &str) -> Result<Option<Halt>, StoreError> {
        self.get(Table::Halts, &Key::new().tenant(tenant).bytes(caller))
    }
}

impl Tx<'_> {
    pub fn put_approval(&mut self, approval: &Approval) -> Result<(), StoreError> {
        self.restricts = true;
        self.put(Table::Approvals, &approval.key(), approval)
    }

    pub fn delete_approval(&mut self, approval: &Approval) -> Result<(), StoreError> {
        self.delete(Table::Approvals, &approval.key())
    }

    pub fn set_halt(
        &mut self,
        tenant: TenantId,
        caller: &str,
        halt: Option<&Halt>,
    ) -> Result<(), StoreError> {
        self.restricts = true;
        let key = Key::new().tenant(tenant).bytes(caller);
        match halt {
            Some(halt) => self.put(Table::Halts, &key, halt),
            None => self.delete(Table::Halts, &key),
        }
    }
}

//! Runs of scripts. Their code, journal and result are sealed apart from these records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::codec::{Key, Record};
use super::tables::Table;
use super::{Actor, ExecutionId, Seal, StoreError, TenantId, Time, Tx, View};

// Stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExecutionStatus {
    Running,
    Paused,
    AwaitingApproval,
    Completed,
    Failed,
    Cancelled,
}

impl ExecutionStatus {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Execution {
    pub id: ExecutionId,
    pub actor: Actor,
    pub status: ExecutionStatus,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    /// The tokens of the requests that it has paused for.
    pub awaited: Vec<String>,
    /// The names and signatures of the tools that a person has approved for this run.
    pub approved_tools: Vec<(String, String)>,
    /// How often a server has died under it.
    pub crashes: u32,
}

impl Record for Execution {}

fn shelf(has_ended: bool) -> Key {
    Key::new().bytes([u8::from(has_ended)])
}

fn key(has_ended: bool, tenant: TenantId, id: ExecutionId) -> Key {
    shelf(has_ended).bytes(id.0).tenant(tenant)
}

impl View<'_> {
    pub fn execution(
        &self,
        tenant: TenantId,
        id: ExecutionId,
    ) -> Result<Option<Execution>, StoreError> {
        Ok(self
            .get(Table::Executions, &key(false, tenant, id))?
            .or(self.get(Table::Executions, &key(true, tenant, id))?))
    }

    /// Of all tenants, oldest first.
    pub fn executions(
        &self,
        have_ended: bool,
    ) -> Result<impl Iterator<Item = Result<Execution, StoreError>>, StoreError> {
        Ok(self.under(Table::Executions, &shelf(have_ended))?.map(|row| row?.record()))
    }
}

impl Tx<'_> {
    pub fn put_execution(&mut self, execution: &Execution) -> Result<(), StoreError> {
        let (has_ended, tenant) = (execution.status.has_ended(), execution.actor.scope.tenant);
        self.delete(Table::Executions, &key(!has_ended, tenant, execution.id))?;
        self.put(Table::Executions, &key(has_ended, tenant, execution.id), execution)
    }

    /// Removes one that has ended, with its result.
    pub fn delete_execution(&mut self, execution: &Execution) -> Result<(), StoreError> {
        let tenant = execution.actor.scope.tenant;
        self.wipe(Seal::Report(tenant, execution.id))?;
        self.delete(Table::Executions, &key(true, tenant, execution.id))
    }
}

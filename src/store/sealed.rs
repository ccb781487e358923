//! What is stored only as ciphertext, and only for as long as its owner needs it.

use super::codec::{Key, Record};
use super::tables::Table;
use super::{ExecutionId, JobId, RunId, StoreError, TenantId, Tx, View};

/// What a sealed record belongs to.
#[derive(Clone, Copy, Debug)]
pub enum Seal {
    Job(TenantId, JobId),
    /// Its plan. Wiping it wipes its results too.
    Run(TenantId, RunId),
    Result(TenantId, RunId, JobId),
    /// Wiping it wipes its journal too.
    Script(TenantId, ExecutionId),
    /// One row of a script's journal.
    Journal(TenantId, ExecutionId, u64),
    Report(TenantId, ExecutionId),
    /// The credentials for a child, by a hash of its config file and name.
    Logins(TenantId, [u8; 32]),
}

impl Seal {
    /// The ciphertext is bound to this, so that it cannot be moved to another owner.
    pub fn name(self) -> Vec<u8> {
        match self {
            Self::Job(tenant, id) => Key::new().tenant(tenant).bytes([0]).number(id.0).0,
            Self::Run(tenant, id) => Key::new().tenant(tenant).bytes([1]).number(id.0).0,
            Self::Result(tenant, run, job) => Key(Self::Run(tenant, run).name()).number(job.0).0,
            Self::Script(tenant, id) => Key::new().tenant(tenant).bytes([2]).bytes(id.0).0,
            Self::Journal(tenant, id, row) => Key(Self::Script(tenant, id).name()).number(row).0,
            Self::Report(tenant, id) => Key::new().tenant(tenant).bytes([3]).bytes(id.0).0,
            Self::Logins(tenant, entry) => Key::new().tenant(tenant).bytes([4]).bytes(entry).0,
        }
    }
}

impl Record for Vec<u8> {}

impl View<'_> {
    pub fn sealed(&self, seal: Seal) -> Result<Option<Vec<u8>>, StoreError> {
        self.get(Table::Sealed, &Key(seal.name()))
    }
}

impl Tx<'_> {
    pub fn put_sealed(&mut self, seal: Seal, ciphertext: Vec<u8>) -> Result<(), StoreError> {
        self.put(Table::Sealed, &Key(seal.name()), &ciphertext)
    }

    pub fn wipe(&mut self, seal: Seal) -> Result<(), StoreError> {
        let own = Key(seal.name());
        self.delete_range(Table::Sealed, &own, own.successor().as_ref()).map(drop)
    }
}

//! What is stored only as ciphertext, and only for as long as its owner needs it.

use super::codec::{Key, Record};
use super::tables::Table;
use super::{JobId, RunId, StoreError, TenantId, Tx, View};

/// What a sealed record belongs to.
#[derive(Clone, Copy, Debug)]
pub enum Seal {
    Job(TenantId, JobId),
    Run(TenantId, RunId),
}

impl Seal {
    /// The ciphertext is bound to this, so that it cannot be moved to another owner.
    pub fn name(self) -> Vec<u8> {
        match self {
            Self::Job(tenant, id) => Key::new().tenant(tenant).bytes([0]).number(id.0).0,
            Self::Run(tenant, id) => Key::new().tenant(tenant).bytes([1]).number(id.0).0,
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
        self.delete(Table::Sealed, &Key(seal.name()))
    }
}

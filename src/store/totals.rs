//! A tenant's counts of calls, sessions and sign-ins.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::codec::{Key, Record};
use super::tables::Table;
use super::{StoreError, TenantId, Time, Tx, View};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Totals {
    pub since: Time,
    /// By the position of each `telemetry::Counter`.
    pub counters: [u64; 8],
    pub all: Tally,
    pub tools: BTreeMap<String, Tally>,
}

impl Record for Totals {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub calls: u64,
    pub errors: u64,
    pub micros: u64,
    /// Calls by how long they took, up to the last bucket that has any.
    pub buckets: Vec<u64>,
}

fn key(tenant: TenantId) -> Key {
    Key::new().text("totals").tenant(tenant)
}

impl View<'_> {
    pub fn totals(&self, tenant: TenantId) -> Result<Option<Totals>, StoreError> {
        self.get(Table::Meta, &key(tenant))
    }
}

impl Tx<'_> {
    pub fn put_totals(&mut self, tenant: TenantId, totals: &Totals) -> Result<(), StoreError> {
        self.put(Table::Meta, &key(tenant), totals)
    }
}

//! What each child offered when it last ran, and how a person last knew its tools.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::codec::{Key, Record};
use super::tables::Table;
use super::{StoreError, TenantId, Time, Tx, View};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredCatalogue {
    pub config: String,
    pub server: String,
    /// A hash of the entry that it was started from.
    pub entry: String,
    /// A hash of what else its tools can depend on.
    pub circumstances: String,
    pub listed_at: Time,
    /// JSON, as the child sent it.
    pub capabilities: String,
    pub tools: Vec<String>,
    /// Each tool's JSON when it was first seen or last confirmed, by its name.
    pub confirmed: BTreeMap<String, String>,
    /// The tools that differ from that, each with the fields that do.
    pub changed: BTreeMap<String, Vec<String>>,
}

impl Record for StoredCatalogue {}

fn key(tenant: TenantId, config: &str, server: &str) -> Key {
    Key::new().tenant(tenant).text(config).text(server)
}

impl View<'_> {
    pub fn catalogue(
        &self,
        tenant: TenantId,
        config: &str,
        server: &str,
    ) -> Result<Option<StoredCatalogue>, StoreError> {
        self.get(Table::Catalogues, &key(tenant, config, server))
    }

    pub fn catalogues(&self, tenant: TenantId) -> Result<Vec<StoredCatalogue>, StoreError> {
        self.under(Table::Catalogues, &Key::new().tenant(tenant))?
            .map(|row| row?.record())
            .collect()
    }
}

impl Tx<'_> {
    pub fn put_catalogue(
        &mut self,
        tenant: TenantId,
        catalogue: &StoredCatalogue,
    ) -> Result<(), StoreError> {
        self.put(Table::Catalogues, &key(tenant, &catalogue.config, &catalogue.server), catalogue)
    }
}

//! Projects, and the aliases that lead to them.

use serde::{Deserialize, Serialize};

use super::codec::{Key, Record};
use super::tables::Table;
use super::{ProjectId, Scope, StoreError, TenantId, Tx, View};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Project {
    pub name: String,
    /// The normalised remote, once one has been seen.
    pub remote: Option<String>,
}

impl Record for (Scope, Project) {}
impl Record for Alias {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alias {
    pub project: ProjectId,
    /// The other aliases that went with this one when it was last seen.
    pub seen_with: Vec<String>,
}

fn alias_key(tenant: TenantId, alias: &str) -> Key {
    Key::new().tenant(tenant).bytes(alias)
}

impl View<'_> {
    pub fn projects(&self, tenant: TenantId) -> Result<Vec<(Scope, Project)>, StoreError> {
        self.under(Table::Projects, &Key::new().tenant(tenant))?.map(|row| row?.record()).collect()
    }

    pub fn alias(&self, tenant: TenantId, alias: &str) -> Result<Option<Alias>, StoreError> {
        self.get(Table::ProjectAliases, &alias_key(tenant, alias))
    }
}

impl Tx<'_> {
    pub fn put_project(&mut self, scope: Scope, project: &Project) -> Result<(), StoreError> {
        self.put(Table::Projects, &Key::new().scope(scope), &(scope, project.clone()))
    }

    pub fn put_alias(
        &mut self,
        alias: &str,
        scope: Scope,
        seen_with: Vec<String>,
    ) -> Result<(), StoreError> {
        self.put(
            Table::ProjectAliases,
            &alias_key(scope.tenant, alias),
            &Alias { project: scope.project, seen_with },
        )
    }

    pub fn delete_alias(&mut self, tenant: TenantId, alias: &str) -> Result<(), StoreError> {
        self.delete(Table::ProjectAliases, &alias_key(tenant, alias))
    }
}

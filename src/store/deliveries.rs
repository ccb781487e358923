//! How far each endpoint has been sent the log.

use serde::{Deserialize, Serialize};

use super::codec::{Key, Record};
use super::tables::Table;
use super::{Seq, StoreError, TenantId, Time, Tx, View};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// Nothing up to this event is still to be sent.
    pub reached: Seq,
    pub failing_since: Option<Time>,
}

impl Record for Delivery {}

fn key(tenant: TenantId, endpoint: &str) -> Key {
    Key::new().text("delivery").tenant(tenant).bytes(endpoint)
}

impl View<'_> {
    pub fn delivery(
        &self,
        tenant: TenantId,
        endpoint: &str,
    ) -> Result<Option<Delivery>, StoreError> {
        self.get(Table::Meta, &key(tenant, endpoint))
    }

    /// The endpoints that have a delivery, and whose ids start with `prefix`.
    pub fn endpoints(&self, tenant: TenantId, prefix: &str) -> Result<Vec<String>, StoreError> {
        let start = key(tenant, "").0.len();
        self.under(Table::Meta, &key(tenant, prefix))?
            .map(|row| Ok(String::from_utf8_lossy(&row?.key()[start..]).into_owned()))
            .collect()
    }
}

impl Tx<'_> {
    pub fn set_delivery(
        &mut self,
        tenant: TenantId,
        endpoint: &str,
        delivery: Option<Delivery>,
    ) -> Result<(), StoreError> {
        match delivery {
            Some(delivery) => self.put(Table::Meta, &key(tenant, endpoint), &delivery),
            None => self.delete(Table::Meta, &key(tenant, endpoint)),
        }
    }
}

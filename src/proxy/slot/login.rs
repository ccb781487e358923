//! Taking up a login or a logout.

use std::sync::Arc;

use futures_util::future::join_all;

use super::Slot;
use crate::proxy::{Account, Pool};

impl Pool {
    /// Connects anew those children of `account` that have been tried: a session may belong to
    /// whoever opened it, and a refusal no longer stands.
    pub async fn reconnect(&self, account: &Arc<Account>) {
        let slots = self.slots();
        let affected = slots.iter().filter(|slot| Arc::ptr_eq(&slot.account, account));
        join_all(affected.map(Slot::reconnect)).await;
    }
}

impl Slot {
    async fn reconnect(self: &Arc<Self>) {
        let busy = self.busy.lock().await;
        let was_tried = self.state.lock().failure.take().is_some() || self.is_running();
        self.restart();
        drop(busy);
        if was_tried {
            let _ = self.running().await;
        }
    }
}

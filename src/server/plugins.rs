//! A session's plugins: starting them, and telling them of its events.

use std::sync::Arc;

use futures_util::future::join_all;

use super::session::Session;
use super::setup::Setup;
use crate::managers::notices;
use crate::proxy::{ChildStatus, PLUGIN_EVENT};
use crate::rpc::{self, Object};
use crate::store::{Envelope, EventKind};

impl Setup {
    /// Plugins listen for events, so they do not wait to be called. Each comes with the number of its resources.
    pub async fn start_plugins(&self) -> Vec<(ChildStatus, usize)> {
        let started = self.children.plugins().map(async |slot| {
            let resources = slot
                .list("resources/list", "resources")
                .await
                .map_or(0, |resources| resources.len());
            (slot.status(), resources)
        });
        join_all(started).await
    }
}

/// Follows the log from the session's start, for as long as it is polled.
pub(super) async fn tell_events(session: &Arc<Session>) {
    let store = &session.server.services.store;
    let (mut head, mut last) = (store.head(), session.first_event);
    while head.wait_for(|&head| head > last).await.is_ok() {
        let (caller, setup) = (session.caller(), session.setup());
        // A person's approval is in a session of their own.
        let is_own = |event: &Envelope| {
            event.actor.scope.tenant == caller.tenant
                && (event.kind == EventKind::ApprovalGrant
                    || [&caller.session, &session.greeting.session].contains(&&event.actor.session))
        };
        let Ok((told, reached)) =
            store.read(|view| notices::after(view, last, super::is_native, is_own))
        else {
            return;
        };
        for (_, notice) in told {
            let envelope = Object::of(Some(&rpc::raw(&notice)));
            setup.children.plugins().for_each(|slot| slot.notify(PLUGIN_EVENT, &envelope));
        }
        last = reached;
    }
}

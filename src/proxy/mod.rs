//! A client's children: the MCP servers that its config file names.

mod catalogue;
mod child;
mod client;
mod era;
mod events;
mod http;
mod listing;
mod login;
mod names;
mod peer;
mod slot;
mod stdio;

use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use parking_lot::Mutex;

pub use self::catalogue::{Catalogue, ChildTool, confirm};
pub use self::client::{
    Answer, Ask, Asker, Client, PROMPTS_CHANGED, RESOURCES_CHANGED, TOOLS_CHANGED, in_subscription,
};
pub use self::era::{Era, meta};
pub use self::http::routing_fields;
pub use self::listing::make_item_valid;
pub use self::login::{Account, Authorization, Grant, Logins, Wishes};
use self::names::Naming;
pub use self::names::{NATIVE_NAMESPACE, is_keyword, methods, namespaces};
pub use self::peer::{ChildError, Reply};
use self::slot::Spec;
pub use self::slot::{ChildStatus, PLUGIN_EVENT, Slot};
use crate::config::{ConfigFile, Environment, ServerEntry, Settings};
use crate::rpc::{self, Object};
use crate::store::{Actor, Store};

/// Every client's children, so that shared ones are found and all can be reported.
#[derive(Default)]
pub struct Pool(Mutex<Vec<Weak<Slot>>>);

impl Pool {
    pub fn slots(&self) -> Vec<Arc<Slot>> {
        let mut slots = self.0.lock();
        slots.retain(|slot| slot.strong_count() > 0);
        slots.iter().filter_map(Weak::upgrade).filter(|slot| !slot.clients().is_empty()).collect()
    }

    /// Has running children take up what a person has confirmed.
    pub fn reload_confirmed(&self) {
        self.slots().iter().for_each(|slot| slot.reload_confirmed());
    }
}

/// All that a client's children are made from.
pub struct Plan<'a> {
    pub config_path: &'a str,
    pub config: &'a ConfigFile,
    /// They come after the config's servers.
    pub plugins: &'a [(String, Result<ServerEntry, String>)],
    pub env: &'a Environment,
    pub settings: &'a Settings,
    pub native_names: &'a [&'static str],
    pub actor: &'a Actor,
    pub dir: &'a std::path::Path,
    pub store: &'a Store,
    pub pool: &'a Pool,
    pub logins: &'a Logins,
}

/// In the config's order.
#[derive(Clone, Default)]
pub struct Children(pub Vec<Arc<Slot>>);

impl Children {
    /// The children that `plan` asks for. Those that it leaves as they are keep running, and the
    /// others are ended.
    pub fn updated(&self, client: &Arc<Client>, plan: &Plan) -> Self {
        let servers = &plan.config.servers;
        let enabled = servers
            .iter()
            .chain(plan.plugins.iter().map(|(name, entry)| (name, entry)))
            .filter(|(_, entry)| entry.as_ref().map_or(true, |entry| entry.is_enabled()));
        let slots = enabled.map(|(name, entry)| {
            // A change of limits alone needs no restart.
            let written = entry.clone().map(|mut entry| {
                entry.rate_limit = Default::default();
                entry
            });
            let spec = Spec {
                config: plan.config_path.into(),
                naming: Naming::new(
                    name,
                    entry.as_ref().map_or(true, |entry| entry.prefix != Some(false)),
                    servers.keys(),
                    plan.native_names,
                ),
                launch: entry.clone().and_then(|entry| entry.launch(plan.env)),
                entry: blake3::hash(rpc::raw(&written).get().as_bytes()).to_hex()[..32].into(),
                shared: entry.as_ref().is_ok_and(|entry| entry.shared),
            };
            self.0
                .iter()
                .find(|slot| slot.spec == spec)
                .cloned()
                .unwrap_or_else(|| obtain(spec, client, plan))
        });
        let updated = Self(slots.collect());
        for gone in
            self.0.iter().filter(|slot| !updated.0.iter().any(|kept| Arc::ptr_eq(kept, slot)))
        {
            tokio::spawn(Arc::clone(gone).detach(Arc::clone(client)));
        }
        updated
    }

    /// Starts, side by side, those whose tools are not known.
    pub async fn complete_catalogues(&self) {
        join_all(self.0.iter().filter(|slot| slot.needs_listing()).map(Slot::running)).await;
    }

    /// Those whose tools or prompts could have this name; one that is known to have it first.
    pub fn owners(&self, name: &str) -> Vec<&Arc<Slot>> {
        let knows =
            |slot: &Slot| slot.catalogue().is_some_and(|catalogue| catalogue.tool(name).is_some());
        let mut owners: Vec<_> =
            self.0.iter().filter(|slot| slot.spec.naming.could_be_ours(name)).collect();
        // Of two plugins with one name for a tool, the first has it.
        owners.retain(|slot| !slot.is_plugin() || knows(slot) || slot.catalogue().is_none());
        owners.sort_by_cached_key(|slot| {
            (
                !slot.is_plugin() && !knows(slot),
                std::cmp::Reverse(if slot.spec.naming.is_bare { 0 } else { slot.name().len() }),
            )
        });
        owners
    }

    pub fn plugins(&self) -> impl Iterator<Item = &Arc<Slot>> {
        self.0.iter().filter(|slot| slot.is_plugin())
    }

    /// Keeps them running for one more client.
    pub fn share_with(&self, client: &Arc<Client>) {
        for slot in &self.0 {
            slot.attach(client);
        }
    }

    /// Passes a client's notification to those that run.
    pub fn notify(&self, method: &str, params: &Object) {
        let running = self.0.iter().filter_map(|slot| slot.child_if_running());
        running
            .filter(|child| child.era == Era::Handshake)
            .for_each(|child| child.notify(method, params));
    }

    pub async fn pass_log_level(&self, client: &Client) {
        let running = self.0.iter().filter_map(|slot| slot.child_if_running());
        join_all(running.map(|child| async move { Slot::pass_log_level(&child, client).await }))
            .await;
    }

    pub async fn leave(&self, client: &Arc<Client>) {
        join_all(self.0.iter().map(|slot| Arc::clone(slot).detach(Arc::clone(client)))).await;
    }
}

fn obtain(spec: Spec, client: &Arc<Client>, plan: &Plan) -> Arc<Slot> {
    // Clients that fill the entry in differently, as with their own tokens, do not share.
    let own = |spec: &Spec| {
        (
            spec.config.clone(),
            spec.naming.clone(),
            spec.entry.clone(),
            spec.launch.clone().map(|launch| launch.own_values),
        )
    };
    let account = plan.logins.account(plan.actor, &spec.config, &spec.naming.server);
    let is_shareable = |slot: &Arc<Slot>| {
        spec.shared
            && Arc::ptr_eq(&slot.account, &account)
            && own(&slot.spec) == own(&spec)
            && slot.attach(client)
    };
    plan.pool.slots().into_iter().find(is_shareable).unwrap_or_else(|| {
        let mut audience =
            client.state.lock().capabilities.as_object().cloned().unwrap_or_default();
        // Extensions change the shape of results, and are not bridged.
        audience.remove("extensions");
        let (store, actor) = (plan.store.clone(), plan.actor.clone());
        let slot = Slot::new(
            spec,
            store,
            actor,
            plan.dir.into(),
            audience.into(),
            plan.settings.boot_timeout,
            Arc::clone(&account),
        );
        slot.attach(client);
        plan.pool.0.lock().push(Arc::downgrade(&slot));
        slot
    })
}

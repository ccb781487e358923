//! A module for each capability: its rules and its tools.

pub mod access;
pub mod analytics;
pub mod approvals;
mod caller;
pub mod checks;
pub mod claims;
pub mod discovery;
pub mod evidence;
pub mod fleet;
pub mod git;
pub mod guarding;
pub mod halt;
pub mod history;
pub mod import;
pub mod memory;
pub mod navigation;
pub mod notices;
pub mod operations;
pub mod plugins;
pub mod projects;
pub mod remote;
pub mod repository;
pub mod scripts;
pub mod sessions;
pub mod skills;
pub mod tasks;
pub mod telemetry;
pub mod tool;
pub mod webhooks;
pub mod when;

use std::sync::Arc;

pub use self::caller::{Caller, Holder};
use crate::config::Home;
use crate::index::{Index, Meaning};
use crate::store::{Sealer, Store};

/// What all calls share. Only the store is durable.
pub struct Services {
    pub home: Home,
    pub store: Store,
    pub index: Arc<Index>,
    pub meaning: Arc<Meaning>,
    pub projects: projects::Projects,
    pub skills: skills::Shelves,
    pub waiters: claims::Queue,
    pub fleet: fleet::Fleet,
    pub scripts: scripts::Scripts,
    /// Signalled when a grant has been revoked or moved.
    pub access_changed: tokio::sync::watch::Sender<()>,
    /// How often `reload_plugins` has been called.
    pub plugin_reloads: std::sync::atomic::AtomicU64,
    pub sealer: Arc<Sealer>,
    pub open_calls: sessions::OpenCalls,
    pub habits: sessions::Habits,
    pub telemetry: telemetry::Telemetry,
    pub webhooks: webhooks::Webhooks,
    /// Signalled when a note that will expire has been stored.
    pub expiry_changed: tokio::sync::Notify,
}

impl Services {
    pub fn new(home: Home, store: Store, index: Arc<Index>, meaning: Arc<Meaning>) -> Self {
        Self {
            projects: projects::Projects::new(store.clone()),
            sealer: Sealer::new(home.sealing_key()),
            fleet: fleet::Fleet::default(),
            scripts: scripts::Scripts::default(),
            plugin_reloads: 0.into(),
            access_changed: Default::default(),
            telemetry: telemetry::Telemetry::new(store.clone()),
            webhooks: webhooks::Webhooks::new(store.clone()),
            home,
            store,
            index,
            meaning,
            skills: skills::Shelves::default(),
            waiters: claims::Queue::default(),
            open_calls: sessions::OpenCalls::default(),
            habits: sessions::Habits::default(),
            expiry_changed: tokio::sync::Notify::new(),
        }
    }
}

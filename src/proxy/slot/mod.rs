//! One configured server: starting it when it is needed, watching it, and starting it again.

mod login;
mod requests;
mod status;
mod tools;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use self::status::ChildStatus;
use super::catalogue::Catalogue;
use super::child::{Child, Opening};
use super::client::{Client, PROMPTS_CHANGED, RESOURCES_CHANGED, TOOLS_CHANGED};
use super::login::Account;
use super::meta;
use super::names::Naming;
use super::peer::{ChildError, Peer};
use crate::config::Launch;
use crate::policy::redact::Redactor;
use crate::rpc::{self, Object};
use crate::store::{Actor, EventKind, NewEvent, Store, StoredCatalogue, Time};

/// Carries one of EVOKORE's events to a plugin, or from one.
pub const PLUGIN_EVENT: &str = "notifications/evokore/event";

/// After a failure, calls get its cause for this long before the child is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(2);
const RESTART_DELAY: Duration = Duration::from_millis(100);
/// A child that dies this often, each time soon after starting, waits for the next call.
const MAX_QUICK_DEATHS: u32 = 4;
const QUICK_DEATH: Duration = Duration::from_secs(30);
const RELIST_DELAY: Duration = Duration::from_millis(100);

/// All that decides whether a running child is still the one that the config asks for.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::proxy) struct Spec {
    pub config: String,
    pub naming: Naming,
    pub launch: Result<Launch, String>,
    /// A hash of the entry as it is written.
    pub entry: String,
    pub shared: bool,
}

pub struct Slot {
    pub(in crate::proxy) spec: Spec,
    pub redactor: Arc<Redactor>,
    pub(in crate::proxy) account: Arc<Account>,
    store: Store,
    /// Its first client, in whose name changes are logged.
    actor: Actor,
    dir: PathBuf,
    audience: Value,
    boot_timeout: Duration,
    clients: Mutex<Vec<Arc<Client>>>,
    /// Held while it starts, and while its tools are listed.
    busy: tokio::sync::Mutex<()>,
    state: Mutex<State>,
    tools_changed: Notify,
    retired: CancellationToken,
}

#[derive(Default)]
struct State {
    child: Option<Arc<Child>>,
    /// The latest connection, for its output.
    peer: Option<Arc<Peer>>,
    /// Made from `stored` when it is first needed, which for most commands is never.
    catalogue: Option<Arc<Catalogue>>,
    stored: Option<StoredCatalogue>,
    /// How often it has said that its tools have changed, and how many of those are heeded.
    announced: u64,
    heeded: u64,
    booting: bool,
    failure: Option<(Instant, String)>,
    warning: Option<String>,
    failures: u32,
    quick_deaths: u32,
    last_reply: Option<Time>,
}

impl Slot {
    pub(in crate::proxy) fn new(
        spec: Spec,
        store: Store,
        actor: Actor,
        dir: PathBuf,
        audience: Value,
        boot_timeout: Duration,
        account: Arc<Account>,
    ) -> Arc<Self> {
        let stored = store
            .read(|view| view.catalogue(actor.scope.tenant, &spec.config, &spec.naming.server));
        let stored = stored
            .ok()
            .flatten()
            .filter(|stored| stored.entry == spec.entry && spec.launch.is_ok());
        let redactor = spec
            .launch
            .as_ref()
            .map(|launch| Redactor::knowing(&launch.own_values).and(&launch.filled_in));
        let redactor = Arc::new(redactor.unwrap_or_default());
        let state = Mutex::new(State { stored, ..State::default() });
        let (clients, busy, tools_changed, retired) = Default::default();
        Arc::new(Self {
            spec,
            redactor,
            account,
            store,
            actor,
            dir,
            audience,
            boot_timeout,
            clients,
            busy,
            state,
            tools_changed,
            retired,
        })
    }

    pub fn name(&self) -> &str {
        &self.spec.naming.server
    }

    pub fn tenant(&self) -> crate::store::TenantId {
        self.actor.scope.tenant
    }

    pub fn is_plugin(&self) -> bool {
        self.spec.naming.is_plugin
    }

    /// Whether its entry takes this variable from the environment.
    pub fn names_variable(&self, name: &str) -> bool {
        self.spec.launch.as_ref().is_ok_and(|launch| launch.filled_in.contains_key(name))
    }

    /// A child that is not running misses it.
    pub fn notify(&self, method: &str, params: &Object) {
        self.child_if_running().inspect(|child| child.notify(method, params));
    }

    /// Ends the child, which is then started again.
    pub fn restart(&self) {
        self.child_if_running().inspect(|child| child.peer.closing.cancel());
    }

    /// The name under which one of its prompts is listed.
    pub fn listed_name(&self, own_name: &str) -> String {
        self.spec.naming.of(own_name).0
    }

    pub fn is_running(&self) -> bool {
        self.child_if_running().is_some()
    }

    /// What it offers: as it last said, in this run or an earlier one.
    pub fn catalogue(&self) -> Option<Arc<Catalogue>> {
        let State { catalogue, stored, .. } = &mut *self.state.lock();
        let stored = stored.as_ref()?;
        Some(Arc::clone(
            catalogue.get_or_insert_with(|| Catalogue::new(stored, &self.spec.naming).into()),
        ))
    }

    pub(in crate::proxy) fn clients(&self) -> Vec<Arc<Client>> {
        self.clients.lock().clone()
    }

    /// Returns false if its last client has left already.
    pub(in crate::proxy) fn attach(&self, client: &Arc<Client>) -> bool {
        self.clients.lock().push(Arc::clone(client));
        !self.retired.is_cancelled()
    }

    /// When the last client leaves, the child is ended with all that it has started.
    pub(in crate::proxy) async fn detach(self: Arc<Self>, client: Arc<Client>) {
        self.clients.lock().retain(|other| !Arc::ptr_eq(other, &client));
        if self.clients.lock().is_empty() {
            self.retired.cancel();
            let peer = self.state.lock().peer.clone();
            if let Some(peer) = peer {
                peer.closing.cancel();
                peer.closed.cancelled().await;
            }
        }
    }

    pub(in crate::proxy) fn child_if_running(&self) -> Option<Arc<Child>> {
        self.state.lock().child.clone().filter(|child| !child.peer.closing.is_cancelled())
    }

    /// The child, with its present tools in the catalogue. It is started if need be.
    pub async fn running(self: &Arc<Self>) -> Result<Arc<Child>, ChildError> {
        if let Some(child) = self.child_if_running().filter(|_| !self.tools_are_stale()) {
            return Ok(child);
        }
        // A task of its own, so that a caller who gives up does not cut the start short for others.
        let work =
            self.retired.clone().run_until_cancelled_owned(Arc::clone(self).start_or_relist());
        let started = tokio::spawn(work).await.ok().flatten();
        started.unwrap_or_else(|| Err(ChildError::Unreachable("it has been stopped".into())))
    }

    async fn start_or_relist(self: Arc<Self>) -> Result<Arc<Child>, ChildError> {
        let _busy = self.busy.lock().await;
        let too_slow = |_| {
            ChildError::Unreachable(format!("it did not answer within {:?}", self.boot_timeout))
        };
        if let Some(child) = self.child_if_running() {
            // If this fails, its last list stands.
            if self.tools_are_stale()
                && let Err(error) = tokio::time::timeout(self.boot_timeout, self.list_tools(&child))
                    .await
                    .map_err(too_slow)
                    .flatten()
            {
                let mut state = self.state.lock();
                (state.heeded, state.warning) = (
                    state.announced,
                    Some(format!("its tools could not be listed again: {error}")),
                );
            }
            return Ok(child);
        }
        if let Some((_, cause)) =
            self.state.lock().failure.clone().filter(|(at, _)| at.elapsed() < RETRY_DELAY)
        {
            return Err(ChildError::Unreachable(cause));
        }
        self.state.lock().booting = true;
        let started =
            tokio::time::timeout(self.boot_timeout, self.start()).await.map_err(too_slow).flatten();
        let mut state = self.state.lock();
        (state.booting, state.child) = (false, started.clone().ok());
        state.failure = started
            .as_ref()
            .err()
            .map(|error| (Instant::now(), self.redactor.text(&error.to_string())));
        let Some((_, cause)) = state.failure.clone() else {
            state.last_reply = Some(Time::now());
            return started.inspect(|child| self.watch(Arc::clone(child)));
        };
        state.failures += 1;
        state.peer.as_ref().inspect(|peer| peer.closing.cancel());
        self.report(&format!("is not available: {cause}"));
        Err(ChildError::Unreachable(cause))
    }

    async fn start(self: &Arc<Self>) -> Result<Arc<Child>, ChildError> {
        let launch = self
            .spec
            .launch
            .as_ref()
            .map_err(|problem| ChildError::Unreachable(problem.clone()))?;
        let child = Arc::new(self.connect(launch).await?);
        child.follow_lists();
        self.list_tools(&child).await?;
        for client in self.clients() {
            let subscriptions = client.state.lock().subscriptions.clone();
            for (_, uri) in subscriptions.iter().filter(|(server, _)| server == self.name()) {
                let _ = child.subscribe(uri, true).await;
            }
            Self::pass_log_level(&child, &client).await;
        }
        Ok(child)
    }

    /// Tries each way to begin, for as long as the child is there to refuse. The first refusal is
    /// the one that tells.
    async fn connect(self: &Arc<Self>, launch: &Launch) -> Result<Child, ChildError> {
        let mut first_refusal = None;
        for &opening in Opening::in_order(launch.transport) {
            let peer = Peer::new(
                Arc::downgrade(self),
                Arc::clone(&self.redactor),
                Arc::clone(&self.account),
            );
            self.state.lock().peer = Some(Arc::clone(&peer));
            match Child::connect(
                launch,
                &self.dir,
                Arc::clone(&peer),
                self.audience.clone(),
                opening,
            )
            .await
            {
                Ok(child) => return Ok(child),
                Err(error) if peer.wants_login.load(Ordering::Relaxed) => return Err(error),
                Err(error) => first_refusal = first_refusal.or(Some(error)),
            }
            if peer.ended().is_some() || peer.closed.is_cancelled() {
                break;
            }
            peer.closed.cancelled().await;
        }
        Err(first_refusal.unwrap_or(ChildError::Unreachable("it has no transport".into())))
    }

    pub(in crate::proxy) async fn pass_log_level(child: &Child, client: &Client) {
        let level = client.state.lock().log_level.clone();
        if let Some(level) = level {
            child.set_log_level(level).await;
        }
    }

    /// Lists its tools again when it says that they have changed, and restarts it when it dies.
    fn watch(self: &Arc<Self>, child: Arc<Child>) {
        let (slot, started) = (Arc::clone(self), Instant::now());
        let watching = async move {
            while child
                .peer
                .closed
                .run_until_cancelled(slot.tools_changed.notified())
                .await
                .is_some()
            {
                let _ = child.peer.closing.run_until_cancelled(slot.running()).await;
                tokio::time::sleep(RELIST_DELAY).await;
            }
            let cause = child.peer.ended().unwrap_or_default();
            slot.report(&format!("has stopped: {cause}"));
            let deaths = slot.note_death(&child, started.elapsed() < QUICK_DEATH);
            if deaths <= MAX_QUICK_DEATHS {
                tokio::time::sleep(RESTART_DELAY * 2_u32.pow(deaths)).await;
                if slot.running().await.is_ok() {
                    let clients = slot.clients();
                    [PROMPTS_CHANGED, RESOURCES_CHANGED].iter().for_each(|list| {
                        clients.iter().for_each(|client| client.notify_changed(list))
                    });
                }
            }
        };
        tokio::spawn(self.retired.clone().run_until_cancelled_owned(watching));
    }

    fn note_death(&self, child: &Arc<Child>, was_quick: bool) -> u32 {
        let mut state = self.state.lock();
        state.child.take_if(|current| Arc::ptr_eq(current, child));
        state.failures += 1;
        state.quick_deaths = if was_quick { state.quick_deaths + 1 } else { 0 };
        state.quick_deaths
    }

    pub(in crate::proxy) fn notified(&self, method: &str, mut params: Object) {
        if method == TOOLS_CHANGED {
            self.state.lock().announced += 1;
            return self.tools_changed.notify_one();
        }
        if method == PLUGIN_EVENT {
            let event = self.is_plugin().then(|| {
                NewEvent::new(
                    EventKind::Plugin,
                    self.actor.clone(),
                    &self.redactor.json(rpc::raw(&params).get()),
                )
            });
            return event.into_iter().for_each(|event| self.store.observe(|| event));
        }
        let mut meta = Object::of(params.raw("_meta"));
        if meta.take(meta::SUBSCRIPTION_ID).is_some() {
            params.set("_meta", &meta);
        }
        if method != "notifications/subscriptions/acknowledged" {
            self.clients().iter().for_each(|client| client.notify(method, params.clone()));
        }
    }

    fn report(&self, problem: &str) {
        let problem = format!("the server '{}' {problem}", self.name());
        tracing::warn!("{problem}");
        self.clients().iter().for_each(|client| client.report(&problem));
    }
}

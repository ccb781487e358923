//! One configured server: starting it when it is needed, watching it, and starting it again.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::catalogue::{self, Catalogue, ChildTool};
use super::child::{Child, Opening};
use super::client::{Asker, Client, PROMPTS_CHANGED, RESOURCES_CHANGED, TOOLS_CHANGED};
use super::names::Naming;
use super::peer::{ChildError, Peer, Reply};
use super::{Era, meta};
use crate::config::{Launch, Transport};
use crate::policy::redact::Redactor;
use crate::rpc::{Object, Raw};
use crate::store::{Actor, Store, StoredCatalogue, Time};

/// After a failure, calls get its cause for this long before the child is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(2);
const RESTART_DELAY: Duration = Duration::from_millis(100);
/// A child that dies this often, each time soon after starting, waits for the next call.
const MAX_QUICK_DEATHS: u32 = 4;
const QUICK_DEATH: Duration = Duration::from_secs(30);
/// A child that is never called is started to list its tools again after this long.
const CATALOGUE_LIFE: Duration = Duration::from_secs(24 * 3600);
const RELIST_DELAY: Duration = Duration::from_millis(100);

/// All that decides whether a running child is still the one that the config asks for.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Spec {
    pub config: String,
    pub naming: Naming,
    pub launch: Result<Launch, String>,
    /// A hash of the entry as it is written.
    pub entry: String,
    pub shared: bool,
}

pub struct Slot {
    pub(super) spec: Spec,
    pub redactor: Arc<Redactor>,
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

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChildStatus {
    pub id: String,
    /// idle (not started, since nothing has needed it), booting, connected or error.
    pub status: String,
    /// stdio, http or sse.
    pub connection_type: String,
    /// How often it has died or failed to start.
    pub error_count: u32,
    /// When it last answered, in epoch milliseconds.
    pub last_ping: Option<i64>,
    pub registered_tool_count: usize,
    /// Why it is not running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The last lines of its stderr, redacted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stderr: Vec<String>,
    /// Tools that have changed since a person last confirmed them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed_tools: Vec<String>,
}

fn fingerprint(audience: &Value) -> String {
    blake3::hash(audience.to_string().as_bytes()).to_hex()[..16].into()
}

impl Slot {
    pub(super) fn new(
        spec: Spec,
        store: Store,
        actor: Actor,
        dir: PathBuf,
        audience: Value,
        boot_timeout: Duration,
    ) -> Arc<Self> {
        let stored = store
            .read(|view| view.catalogue(actor.scope.tenant, &spec.config, &spec.naming.server));
        let stored = stored
            .ok()
            .flatten()
            .filter(|stored| stored.entry == spec.entry && spec.launch.is_ok());
        let catalogue =
            stored.as_ref().map(|stored| Arc::new(Catalogue::new(stored, &spec.naming)));
        let redactor =
            Arc::new(Redactor::knowing(spec.launch.iter().flat_map(|launch| &launch.own_values)));
        let state = Mutex::new(State { catalogue, stored, ..State::default() });
        let (clients, busy, tools_changed, retired) = Default::default();
        Arc::new(Self {
            spec,
            redactor,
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

    /// The name under which one of its prompts is listed.
    pub fn listed_name(&self, own_name: &str) -> String {
        self.spec.naming.of(own_name).0
    }

    pub fn is_running(&self) -> bool {
        self.child_if_running().is_some()
    }

    /// What it offers: as it last said, in this run or an earlier one.
    pub fn catalogue(&self) -> Option<Arc<Catalogue>> {
        self.state.lock().catalogue.clone()
    }

    /// Whether its tools cannot be listed well without starting it.
    pub(super) fn needs_listing(&self) -> bool {
        let is_current = |stored: &StoredCatalogue| {
            stored.audience == fingerprint(&self.audience)
                && Time::now().since(stored.listed_at) < CATALOGUE_LIFE
        };
        !self.state.lock().stored.as_ref().is_some_and(is_current)
    }

    pub(super) fn clients(&self) -> Vec<Arc<Client>> {
        self.clients.lock().clone()
    }

    /// Returns false if its last client has left already.
    pub(super) fn attach(&self, client: &Arc<Client>) -> bool {
        self.clients.lock().push(Arc::clone(client));
        !self.retired.is_cancelled()
    }

    /// When the last client leaves, the child is ended with all that it has started.
    pub(super) async fn detach(self: Arc<Self>, client: Arc<Client>) {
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

    pub(super) fn child_if_running(&self) -> Option<Arc<Child>> {
        self.state.lock().child.clone().filter(|child| !child.peer.closing.is_cancelled())
    }

    fn tools_are_stale(&self) -> bool {
        let state = self.state.lock();
        state.heeded < state.announced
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
            let peer = Peer::new(Arc::downgrade(self), Arc::clone(&self.redactor));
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
                Err(error) => first_refusal = first_refusal.or(Some(error)),
            }
            if peer.ended().is_some() || peer.closed.is_cancelled() {
                break;
            }
            peer.closed.cancelled().await;
        }
        Err(first_refusal.unwrap_or(ChildError::Unreachable("it has no transport".into())))
    }

    pub(super) async fn pass_log_level(child: &Child, client: &Client) {
        let level = client.state.lock().log_level.clone();
        if let Some(level) = level {
            child.set_log_level(level).await;
        }
    }

    async fn list_tools(&self, child: &Child) -> Result<(), ChildError> {
        let announced = self.state.lock().announced;
        let (tools, warning) = match child.list("tools/list", "tools").await {
            Err(ChildError::Answered(_)) if child.capabilities.get("tools").is_none() => {
                Default::default()
            }
            listed => listed?,
        };
        let mut names = HashSet::new();
        let tools = tools.into_iter().map(|tool| tool.get().to_owned());
        let mut fresh = StoredCatalogue {
            config: self.spec.config.clone(),
            server: self.name().into(),
            entry: self.spec.entry.clone(),
            audience: fingerprint(&self.audience),
            listed_at: Time::now(),
            capabilities: child.capabilities.to_string(),
            tools: tools
                .filter(|tool| catalogue::name_of(tool).is_some_and(|name| names.insert(name)))
                .collect(),
            confirmed: Default::default(),
            changed: Default::default(),
        };
        let (actor, unsaved) = (self.actor.clone(), fresh.clone());
        match self.store.write(move |tx| catalogue::remember(tx, unsaved.clone(), &actor)).await {
            Ok(stored) => fresh = stored,
            // On a full disk the child can still be read from.
            Err(_) => catalogue::compare(&mut fresh, self.state.lock().stored.as_ref()),
        }
        warning.as_ref().inspect(|warning| self.report(&format!("is at fault: {warning}")));
        self.adopt(fresh);
        let mut state = self.state.lock();
        (state.warning, state.heeded) = (warning, announced);
        Ok(())
    }

    /// Takes up what is stored, after a person has confirmed changes.
    pub(super) fn reload_confirmed(&self) {
        let known = self
            .store
            .read(|view| view.catalogue(self.actor.scope.tenant, &self.spec.config, self.name()));
        let own = self.state.lock().stored.clone();
        if let Some((mut own, known)) = own.zip(known.ok().flatten()) {
            catalogue::compare(&mut own, Some(&known));
            self.adopt(own);
        }
    }

    fn adopt(&self, stored: StoredCatalogue) {
        let catalogue = Arc::new(Catalogue::new(&stored, &self.spec.naming));
        let mut state = self.state.lock();
        let is_same = state.stored.as_ref().is_some_and(|old| old.tools == stored.tools);
        (state.catalogue, state.stored) = (Some(catalogue), Some(stored));
        drop(state);
        if !is_same {
            self.clients().iter().for_each(|client| client.notify_changed(TOOLS_CHANGED));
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

    pub(super) fn notified(&self, method: &str, mut params: Object) {
        if method == TOOLS_CHANGED {
            self.state.lock().announced += 1;
            return self.tools_changed.notify_one();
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

    /// Sends a request, and gives the result in the form of the client's era. A request that is
    /// known not to have arrived is sent once more, to a new connection; no other is.
    pub async fn request(
        self: &Arc<Self>,
        method: &str,
        params: &Object,
        asker: &Asker,
        tool: Option<&ChildTool>,
    ) -> Reply {
        let mut may_retry = true;
        loop {
            let child = self.running().await?;
            let is_as_judged = |tool: &ChildTool| {
                self.catalogue().is_some_and(|now| {
                    now.tool(&tool.listed_name).is_some_and(|now| now.signature == tool.signature)
                })
            };
            if !tool.is_none_or(is_as_judged) {
                return Err(ChildError::Unreachable(
                    "the tool has just changed; call it again".into(),
                ));
            }
            Self::pass_log_level(&child, &asker.client).await;
            let reply = child
                .request(
                    method,
                    params.clone(),
                    Some(asker),
                    tool.and_then(|tool| tool.header_schema.as_ref()),
                )
                .await;
            let never_arrived =
                matches!(reply, Err(ChildError::Unreachable(_))) && child.peer.ended().is_some();
            if !(never_arrived && std::mem::take(&mut may_retry)) {
                let reply = reply.inspect(|_| self.state.lock().last_reply = Some(Time::now()));
                let era = if asker.inline.is_some() { Era::Inline } else { Era::Handshake };
                return reply.map(|result| era.translate(child.era, result));
            }
        }
    }

    /// Every item of one of its lists.
    pub async fn list(self: &Arc<Self>, method: &str, field: &str) -> Result<Vec<Raw>, ChildError> {
        let listed = tokio::time::timeout(self.boot_timeout, async {
            self.running().await?.list(method, field).await
        });
        Ok(listed.await.map_err(|_| ChildError::Unknown(format!("it did not answer {method}")))??.0)
    }

    pub async fn subscribe(self: &Arc<Self>, client: &Client, uri: &str, wanted: bool) -> Reply {
        let (child, subscription) =
            (self.running().await?, (self.name().to_owned(), uri.to_owned()));
        client.state.lock().subscriptions.remove(&subscription);
        let others_follow = self
            .clients()
            .iter()
            .any(|other| other.state.lock().subscriptions.contains(&subscription));
        let reply = child.subscribe(uri, wanted || others_follow).await?;
        client.state.lock().subscriptions.extend(wanted.then_some(subscription));
        Ok(reply)
    }

    pub fn status(&self) -> ChildStatus {
        let (is_running, state) = (self.is_running(), self.state.lock());
        let stopped =
            state.peer.as_ref().map(|peer| peer.ended().unwrap_or_else(|| "it is ending".into()));
        let error = state
            .failure
            .clone()
            .map(|(_, cause)| cause)
            .or(self.spec.launch.clone().err())
            .or(stopped);
        let error = error.filter(|_| !is_running);
        let status = match &error {
            _ if state.booting => "booting",
            None if is_running => "connected",
            None => "idle",
            Some(_) => "error",
        };
        let connection_type = match self.spec.launch.as_ref().map(|launch| launch.transport) {
            Ok(Transport::Http | Transport::HttpOrSse) => "http",
            Ok(Transport::Sse) => "sse",
            _ => "stdio",
        };
        ChildStatus {
            id: self.name().into(),
            status: status.into(),
            connection_type: connection_type.into(),
            error_count: state.failures,
            last_ping: state.last_reply.map(|time| time.0),
            registered_tool_count: state
                .catalogue
                .as_ref()
                .map_or(0, |catalogue| catalogue.tools.len()),
            error,
            warning: state.warning.clone(),
            stderr: state.peer.as_ref().map(|peer| peer.output()).unwrap_or_default(),
            changed_tools: state
                .stored
                .iter()
                .flat_map(|stored| stored.changed.keys().cloned())
                .collect(),
        }
    }
}

//! What the server knows about one connected client.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rmcp::model::Implementation;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Server;
use super::exchange::Exchanges;
use super::greeting::{Greeting, Role};
use super::passthrough::Routes;
use super::setup::Setup;
use super::toolbox::ListState;
use crate::managers::projects::{self, Place};
use crate::managers::tool::ToolError;
use crate::managers::{Caller, Holder, claims};
use crate::platform::Process;
use crate::policy::rate::Failures;
use crate::proxy::{Client, Era};
use crate::rpc::Outbox;
use crate::store::{
    Actor, EventKind, HolderId, NewEvent, Seq, SessionId, Taker, TenantId, Time, generate_secret,
};

const ROOTS_PATIENCE: Duration = Duration::from_secs(3);
const MAX_NAME_BYTES: usize = 128;

pub(super) struct Session {
    pub server: Arc<Server>,
    pub greeting: Greeting,
    pub client: Arc<Client>,
    pub config_path: PathBuf,
    pub current_setup: Mutex<Option<Arc<Setup>>>,
    pub list_state: Mutex<ListState>,
    pub routes: Routes,
    pub exchanges: Exchanges,
    pub failures: Mutex<Failures>,
    /// The client has left or the server is stopping. It ends waits; calls may still finish.
    pub winding_down: CancellationToken,
    /// Ends all that is left.
    pub ended: CancellationToken,
    pub process: Option<Process>,
    /// The last event before it began.
    pub first_event: Seq,
    pub began: Time,
    pub tenant: TenantId,
    /// Whether it serves all of a principal's clients that have no session.
    pub is_stateless: bool,
    caller: OnceLock<Arc<Caller>>,
    /// The caller as the hooks of its host know it.
    followed: Mutex<Option<Arc<Caller>>>,
    root: watch::Sender<Root>,
    /// Taken in turn, so that calls sent back to back reach the writer in that order.
    placing: tokio::sync::Mutex<()>,
    /// Who made its first call, and where.
    started_as: OnceLock<Actor>,
    activity_noted: Mutex<Option<Instant>>,
}

#[derive(Clone)]
enum Root {
    Awaited,
    Known(Option<PathBuf>),
}

pub(super) fn capped(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

impl Session {
    pub fn new(
        server: &Arc<Server>,
        greeting: Greeting,
        process: Option<Process>,
        outbox: Outbox,
    ) -> Self {
        let client = Client::new(outbox, greeting.site.is_none().then(|| greeting.dir.clone()));
        let named =
            |name: &String| Some(server.services.store.read(|view| view.tenant(name)).ok()??.id);
        let tenant = greeting
            .principal
            .as_ref()
            .map(|principal| principal.tenant)
            .or_else(|| greeting.tenant.as_ref().and_then(named));
        client.state.lock().has_listed_tools = greeting.resumed;
        Self {
            server: Arc::clone(server),
            config_path: greeting.config.clone().unwrap_or_else(|| server.home.config()),
            greeting,
            client,
            current_setup: Mutex::default(),
            list_state: Mutex::default(),
            routes: Routes::default(),
            exchanges: Exchanges::default(),
            failures: Mutex::default(),
            winding_down: server.stopping.child_token(),
            ended: CancellationToken::new(),
            process,
            tenant: tenant.unwrap_or(TenantId::LOCAL),
            began: Time::now(),
            is_stateless: false,
            first_event: *server.services.store.head().borrow(),
            caller: OnceLock::new(),
            followed: Mutex::default(),
            root: watch::Sender::new(Root::Known(None)),
            placing: tokio::sync::Mutex::new(()),
            started_as: OnceLock::new(),
            activity_noted: Mutex::new(None),
        }
    }

    /// A session with no client, for work that a caller has left behind.
    pub fn unattended(server: &Arc<Server>, greeting: Greeting, caller: Caller) -> Self {
        let session = Self::new(server, greeting, None, Outbox::new(tokio::io::sink()).0);
        Self { caller: Arc::new(caller).into(), ..session }
    }

    /// Takes over another session's children, which then stay for as long as either does.
    pub fn share(&self, other: &Self, setup: Arc<Setup>) {
        self.list_state.lock().cached.clone_from(&other.list_state.lock().cached);
        self.client.state.lock().capabilities.clone_from(&other.client.state.lock().capabilities);
        setup.children.share_with(&self.client);
        *self.current_setup.lock() = Some(setup);
    }

    pub fn stateless(self, is_stateless: bool) -> Self {
        Self { is_stateless, ..self }
    }

    pub fn transport(&self) -> &'static str {
        if self.greeting.site.is_some() { "http" } else { "stdio" }
    }

    /// Where its children start.
    pub fn children_dir(&self) -> &Path {
        if self.greeting.site.is_some() { &self.server.options.dir } else { &self.greeting.dir }
    }

    pub fn is_relay(&self) -> bool {
        self.greeting.role == Role::Relay
    }

    /// Notes what an agent host says of itself. The first time, its children are set up.
    pub fn meet(
        self: &Arc<Self>,
        era: Era,
        info: Option<&Implementation>,
        mut capabilities: Value,
    ) {
        capabilities
            .as_object_mut()
            .filter(|_| self.greeting.site.is_some())
            .map(|offered| offered.remove("roots"));
        self.identify(info);
        let mut state = self.client.state.lock();
        state.capabilities = capabilities;
        if state.era.replace(era).is_none() {
            tokio::spawn(
                self.winding_down
                    .clone()
                    .run_until_cancelled_owned(Arc::clone(self).follow_workspace()),
            );
        }
    }

    /// The caller. The first call fixes its name, from the MCP client if there is one.
    fn identify(&self, client: Option<&Implementation>) -> &Arc<Caller> {
        self.caller.get_or_init(|| {
            let Greeting { role, agent, holders, inherited, user_home, principal, site, .. } =
                &self.greeting;
            let session = SessionId(capped(&self.greeting.session.0).into());
            let unnamed = if *role == Role::Relay { "agent" } else { "shell" };
            let program = client.map_or(unnamed, |client| capped(&client.name));
            let mut ancestors: Vec<_> =
                holders.iter().map(|secret| HolderId::of_secret(secret)).collect();
            let outlives_caller = *role == Role::Command;
            let holder = Holder {
                id: ancestors.pop().unwrap_or_else(|| HolderId::of_secret(&generate_secret())),
                ancestors,
                process: self.process.filter(|_| !outlives_caller),
                handle: holders
                    .last()
                    .filter(|_| {
                        (outlives_caller || site.as_ref().is_some_and(|site| site.root.is_none()))
                            && !inherited
                    })
                    .cloned(),
                has_agents: *role == Role::Relay || *inherited,
            };
            let agent = agent.as_deref().map_or_else(
                || format!("{program}-{}", session.short()),
                |name| capped(name).into(),
            );
            Arc::new(Caller {
                tenant: self.tenant,
                principal: principal.clone(),
                site: site.clone(),
                session,
                agent: self.greeting.signed(agent),
                holder,
                taker: Taker::Unknown,
                dir: None,
                user_home: user_home.clone(),
            })
        })
    }

    pub fn caller(&self) -> Arc<Caller> {
        self.followed.lock().clone().unwrap_or_else(|| Arc::clone(self.identify(None)))
    }

    pub fn holder(&self) -> HolderId {
        HolderId::of_secret(self.greeting.holders.last().map_or("", String::as_str))
    }

    pub fn has_session(&self, session: &SessionId) -> bool {
        self.followed.lock().as_ref().map_or(&self.greeting.session, |caller| &caller.session)
            == session
    }

    /// This relay's caller as the agent that a hook speaks for. Calls that no hook announces are
    /// taken to be that session's from now on.
    pub fn follow(&self, hooked: &Caller) -> Arc<Caller> {
        // Its own name is not fixed before the host has introduced itself.
        let Some(own) = self.caller.get() else { return Arc::new(hooked.clone()) };
        let joined = Arc::new(Caller {
            holder: own.holder.clone(),
            principal: own.principal.clone(),
            ..hooked.clone()
        });
        let agent = hooked.agent.split('/').next().unwrap_or_default().into();
        let dir = if hooked.taker == Taker::Main {
            hooked.dir.clone()
        } else {
            self.caller().dir.clone()
        };
        *self.followed.lock() =
            Some(Arc::new(Caller { taker: Taker::Unknown, agent, dir, ..Caller::clone(&joined) }));
        joined
    }

    /// Has calls wait for [`Self::set_roots`].
    pub fn expect_roots(&self) {
        self.root.send_replace(Root::Awaited);
    }

    /// Of several roots, prefers the one that the client runs in.
    pub fn set_roots(&self, uris: impl Iterator<Item = String>) {
        let folders =
            uris.filter_map(|uri| projects::directory("roots", &uri, Path::new("/"), None).ok());
        let root = folders.min_by_key(|folder| !self.greeting.dir.starts_with(folder));
        self.root.send_replace(Root::Known(root));
    }

    /// Where a call with this `cwd` argument is made.
    pub async fn place(
        &self,
        caller: &Caller,
        cwd: Option<&str>,
        must_store: bool,
    ) -> Result<Arc<Place>, ToolError> {
        let Greeting { project_dir, host_dir, dir, user_home, .. } = &self.greeting;
        let _turn = self.placing.lock().await;
        if let Some(site) = &caller.site {
            return Ok(Arc::new(
                site.place(
                    &self.server.services.store,
                    caller.tenant,
                    caller.dir.as_ref().unwrap_or(dir),
                    cwd,
                )
                .await?,
            ));
        }
        let mut root = self.root.subscribe();
        let known = root.wait_for(|root| matches!(root, Root::Known(_)));
        let root = match tokio::time::timeout(ROOTS_PATIENCE, known).await {
            Ok(Ok(known)) => known.clone(),
            _ => Root::Awaited,
        };
        let root = if let Root::Known(root) = &root { root.as_ref() } else { None };
        // Some hosts name the user's home folder, which says nothing about the project.
        let says_something =
            |dir: &&PathBuf| dir.parent().is_some() && Some(*dir) != user_home.as_ref();
        let stated = caller.dir.iter().chain(root).chain(host_dir).find(says_something);
        let base = project_dir.as_ref().or(stated).unwrap_or(dir);
        let named = cwd
            .map(|cwd| projects::directory("cwd", cwd, base, user_home.as_deref()))
            .transpose()?;
        Ok(self
            .server
            .services
            .projects
            .place(caller, named.as_ref().unwrap_or(base), must_store)
            .await?)
    }

    /// Logs the start of the session at its first call, and keeps its claims alive.
    pub fn note_call(&self, place: &Place) {
        // Where there are hooks, they tell of the start and the end.
        if self.is_relay() && self.followed.lock().is_none() {
            self.started_as.get_or_init(|| {
                let actor = self.caller().actor(place);
                let pid = self.process.map(|process| process.pid);
                let body = json!({"dir": place.dir.to_string_lossy(), "pid": pid, "resumed": self.greeting.resumed, "transport": self.transport(), "principal": self.greeting.principal.as_ref().map(|principal| &principal.name)});
                let event = NewEvent::new(EventKind::SessionStart, actor.clone(), &body);
                self.server.services.store.observe(|| event);
                actor
            });
        }
        self.note_activity();
    }

    pub fn note_activity(&self) {
        let mut noted = self.activity_noted.lock();
        if self.caller.get().is_some()
            && noted.is_none_or(|noted| noted.elapsed() >= claims::ACTIVITY_INTERVAL)
        {
            *noted = Some(Instant::now());
            claims::note_activity(&self.server.services, &self.caller());
        }
    }

    /// When it is the server that leaves, the client keeps its claims and its session goes on.
    pub async fn end(&self, client_left: bool) {
        if client_left && matches!(self.greeting.role, Role::Relay | Role::Run) {
            let (services, caller) = (&self.server.services, self.caller());
            let released = match services.scripts.acts_for(caller.holder.id) {
                true => claims::leave_to_scripts(services, &caller).await,
                false => claims::release_with_process(services, &caller).await,
            };
            if let Err(error) = released {
                tracing::warn!("claims will lapse with their process instead: {error}");
            }
            if let Some(actor) = self.started_as.get().cloned() {
                self.server
                    .services
                    .store
                    .observe(|| NewEvent::new(EventKind::SessionEnd, actor, &json!({})));
            }
        }
        self.ended.cancel();
        let setup = self.current_setup.lock().clone();
        if let Some(setup) = setup {
            setup.children.leave(&self.client).await;
        }
    }
}

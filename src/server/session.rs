//! What the server knows about one connected client.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rmcp::model::Implementation;
use serde_json::json;
use tokio::sync::watch;

use super::Server;
use super::greeting::{Greeting, Role};
use crate::managers::projects::{self, Place};
use crate::managers::tool::ToolError;
use crate::managers::{Caller, Holder, Services, claims};
use crate::platform::Process;
use crate::proxy::{Children, Workspace};
use crate::rpc::Outbox;
use crate::store::{Actor, EventKind, HolderId, NewEvent, SessionId, TenantId};

/// Activity renews claims for 30 minutes, so it need not be stored more often than this.
const ACTIVITY_INTERVAL: Duration = Duration::from_secs(1);
const ROOTS_PATIENCE: Duration = Duration::from_secs(3);
const MAX_NAME_BYTES: usize = 128;

pub(super) struct Session {
    pub services: Arc<Services>,
    pub children: Children,
    greeting: Greeting,
    process: Option<Process>,
    caller: OnceLock<Arc<Caller>>,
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

fn capped(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

impl Session {
    pub fn new(
        server: &Server,
        mut greeting: Greeting,
        process: Option<Process>,
        outbox: Outbox,
    ) -> Self {
        let workspace = Workspace {
            config: greeting.config.clone().unwrap_or_else(|| server.home.config()),
            config_is_named: greeting.config.is_some(),
            dir: greeting.dir.clone(),
            env: std::mem::take(&mut greeting.env),
        };
        Self {
            services: Arc::clone(&server.services),
            children: Children::new(workspace, outbox),
            greeting,
            process,
            caller: OnceLock::new(),
            root: watch::Sender::new(Root::Known(None)),
            placing: tokio::sync::Mutex::new(()),
            started_as: OnceLock::new(),
            activity_noted: Mutex::new(None),
        }
    }

    pub fn role(&self) -> Role {
        self.greeting.role
    }

    /// The caller. The first call fixes its name, from the MCP client if there is one.
    pub fn identify(&self, client: Option<&Implementation>) -> &Arc<Caller> {
        self.caller.get_or_init(|| {
            let Greeting { role, agent, holders, inherited, user_home, .. } = &self.greeting;
            let session = SessionId(capped(&self.greeting.session.0).into());
            let unnamed = if *role == Role::Relay { "agent" } else { "shell" };
            let program = client.map_or(unnamed, |client| capped(&client.name));
            let mut ancestors: Vec<_> =
                holders.iter().map(|secret| HolderId::of_secret(secret)).collect();
            let outlives_caller = *role == Role::Command;
            let holder = Holder {
                id: ancestors
                    .pop()
                    .unwrap_or_else(|| HolderId::of_secret(&SessionId::generate().0)),
                ancestors,
                process: self.process.filter(|_| !outlives_caller),
                handle: holders.last().filter(|_| outlives_caller && !inherited).cloned(),
                has_agents: *role == Role::Relay || *inherited,
            };
            let agent = agent.as_deref().map_or_else(
                || format!("{program}-{}", session.short()),
                |name| capped(name).into(),
            );
            Arc::new(Caller {
                tenant: TenantId::LOCAL,
                session,
                agent,
                holder,
                user_home: user_home.clone(),
            })
        })
    }

    pub fn caller(&self) -> &Arc<Caller> {
        self.identify(None)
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
        cwd: Option<&str>,
        must_store: bool,
    ) -> Result<Arc<Place>, ToolError> {
        let Greeting { project_dir, host_dir, dir, user_home, .. } = &self.greeting;
        let _turn = self.placing.lock().await;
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
        let stated = root.into_iter().chain(host_dir).find(says_something);
        let base = project_dir.as_ref().or(stated).unwrap_or(dir);
        let named = cwd
            .map(|cwd| projects::directory("cwd", cwd, base, user_home.as_deref()))
            .transpose()?;
        Ok(self
            .services
            .projects
            .place(self.caller(), named.as_ref().unwrap_or(base), must_store)
            .await?)
    }

    /// Logs the start of the session at its first call, and keeps its claims alive.
    pub fn note_call(&self, place: &Place) {
        if self.role() == Role::Relay {
            self.started_as.get_or_init(|| {
                let actor = self.caller().actor(place);
                let pid = self.process.map(|process| process.pid);
                let body = json!({"dir": place.dir.to_string_lossy(), "pid": pid, "resumed": self.greeting.resumed});
                let event = NewEvent::new(EventKind::SessionStart, actor.clone(), &body);
                self.services.store.observe(|| event);
                actor
            });
        }
        self.note_activity();
    }

    pub fn note_activity(&self) {
        let mut noted = self.activity_noted.lock();
        if noted.is_none_or(|noted| noted.elapsed() >= ACTIVITY_INTERVAL) {
            *noted = Some(Instant::now());
            claims::note_activity(&self.services, self.caller());
        }
    }

    /// When it is the server that leaves, the client keeps its claims and its session goes on.
    pub async fn end(&self, client_left: bool) {
        if client_left && self.role() != Role::Command {
            if let Err(error) = claims::release_with_process(&self.services, self.caller()).await {
                tracing::warn!("claims will lapse with their process instead: {error}");
            }
            if let Some(actor) = self.started_as.get().cloned() {
                self.services
                    .store
                    .observe(|| NewEvent::new(EventKind::SessionEnd, actor, &json!({})));
            }
        }
        self.children.stop().await;
    }
}

//! A session's workspace, settings and children, kept in step with the files.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::session::Session;
use super::workspace::Workspace;
use crate::config::{Environment, PluginFiles, Settings, base_environment, plugins_folder};
use crate::policy::permissions::Permissions;
use crate::policy::redact::is_secret_name;
use crate::proxy::{Children, PROMPTS_CHANGED, Plan, RESOURCES_CHANGED, TOOLS_CHANGED};
use crate::store::{Actor, ProjectId, Scope, TenantId};

/// How soon an edit reaches a client that is making no calls.
const POLL: Duration = Duration::from_secs(1);
/// How long a listing waits for children that have never been listed. Slower ones are announced
/// with `list_changed`.
const FIRST_LISTING_PATIENCE: Duration = Duration::from_secs(4);

pub(super) struct Setup {
    pub workspace: Arc<Workspace>,
    pub settings: Settings,
    pub children: Children,
    /// What scripts call each of them.
    pub namespaces: Vec<String>,
    /// Their folder, what was in it, and how often they had been reloaded.
    plugins: (PathBuf, PluginFiles, u64),
    pub config_error: Option<String>,
    policy_error: Option<String>,
    made: tokio::time::Instant,
}

impl Setup {
    /// The permissions, or why no call can be judged.
    pub fn permissions(&self) -> Result<&Permissions, &String> {
        self.policy_error.as_ref().map_or(self.workspace.permissions.as_ref(), Err)
    }

    /// Gives children whose tools are not known yet a moment to say what they offer.
    pub async fn await_catalogues(&self, session: &Session) {
        let completing = self.children.complete_catalogues();
        // A command has no later moment in which to hear of them.
        let patience =
            if session.is_relay() { FIRST_LISTING_PATIENCE } else { self.settings.boot_timeout };
        let _ = tokio::time::timeout_at(self.made + patience, completing).await;
    }
}

impl Session {
    pub fn setup(&self) -> Arc<Setup> {
        let mut current = self.current_setup.lock();
        let workspace = self.server.workspaces.current(&self.config_path);
        let is_current = |setup: &&Arc<Setup>| {
            let (folder, files, reloads) = &setup.plugins;
            let has_same_plugins = || {
                *files == PluginFiles::find(folder)
                    && *reloads == self.server.services.plugin_reloads.load(Ordering::Relaxed)
            };
            Arc::ptr_eq(&setup.workspace, &workspace) && has_same_plugins()
                || self.ended.is_cancelled()
        };
        if let Some(setup) = current.as_ref().filter(is_current) {
            return Arc::clone(setup);
        }
        let setup = Arc::new(self.make_setup(workspace, current.as_deref()));
        for problem in
            setup.config_error.iter().chain(setup.permissions().err()).filter(|_| self.is_relay())
        {
            self.client.report(problem);
        }
        if current.replace(Arc::clone(&setup)).is_some() {
            [TOOLS_CHANGED, PROMPTS_CHANGED, RESOURCES_CHANGED]
                .iter()
                .for_each(|list| self.client.notify_changed(list));
        }
        setup
    }

    pub fn environment(&self) -> Environment {
        self.environment_in(&self.server.workspaces.current(&self.config_path))
    }

    /// A remote caller has the server's variables in place of its own; in another tenant, only its settings.
    fn environment_in(&self, workspace: &Workspace) -> Environment {
        let (mut env, own) = (workspace.dotenv.clone(), &self.server.options.env);
        if self.greeting.site.is_some() {
            let is_setting = |name: &str| {
                name.starts_with("EVOKORE_") && !is_secret_name(name) && !name.ends_with("_DIR")
            };
            env.extend(
                own.clone()
                    .into_iter()
                    .filter(|(name, _)| self.tenant == TenantId::LOCAL || is_setting(name))
                    .chain(base_environment(own)),
            );
        }
        env.extend(self.greeting.env.clone());
        env
    }

    fn make_setup(&self, workspace: Arc<Workspace>, previous: Option<&Setup>) -> Setup {
        let env = self.environment_in(&workspace);
        let settings = Settings {
            is_remote: self.greeting.site.is_some(),
            ..Settings::from_environment(&env)
        };
        let folder = plugins_folder(&self.config_path, &env);
        let (files, reloads) = (
            PluginFiles::find(&folder),
            self.server.services.plugin_reloads.load(Ordering::Relaxed),
        );
        let plan = Plan {
            plugins: &files.entries(&env, reloads),
            config_path: &workspace.path,
            config: &workspace.config,
            env: &env,
            settings: &settings,
            native_names: &super::native_names().collect::<Vec<_>>(),
            actor: &self.actor_without_project(),
            dir: self.children_dir(),
            store: &self.server.services.store,
            pool: &self.server.pool,
            logins: &self.server.logins,
        };
        let children = previous
            .map(|previous| previous.children.clone())
            .unwrap_or_default()
            .updated(&self.client, &plan);
        let is_missing =
            self.greeting.config.is_some() && self.greeting.tenant.is_none() && !workspace.exists;
        Setup {
            config_error: workspace
                .config_error
                .clone()
                .or_else(|| is_missing.then(|| format!("{} does not exist", workspace.path))),
            policy_error: workspace
                .permissions
                .as_ref()
                .ok()
                .and_then(|permissions| permissions.check(&settings).err()),
            made: tokio::time::Instant::now(),
            namespaces: crate::proxy::namespaces(children.0.iter().map(|slot| slot.name())),
            plugins: (folder, files, reloads),
            children,
            settings,
            workspace,
        }
    }

    /// For what concerns a workspace or a tenant rather than a project.
    pub fn actor_without_project(&self) -> Actor {
        let caller = self.caller();
        let scope = Scope { tenant: caller.tenant, project: ProjectId::GLOBAL };
        Actor {
            scope,
            session: caller.session.clone(),
            agent: caller.agent.clone(),
            root: String::new(),
        }
    }

    /// Lists the children that have no stored catalogue, and then follows the files.
    pub async fn follow_workspace(self: Arc<Self>) {
        let mut setup = self.setup();
        setup.children.complete_catalogues().await;
        // EVOKORE's users wait for this line.
        self.client.report("Proxy bootstrap complete");
        super::skills::prepare_search(&self).await;
        let mut is_telling = false;
        loop {
            setup.start_plugins().await;
            if setup.children.plugins().next().is_some()
                && !std::mem::replace(&mut is_telling, true)
            {
                let session = Arc::clone(&self);
                tokio::spawn(self.ended.clone().run_until_cancelled_owned(async move {
                    super::plugins::tell_events(&session).await
                }));
            }
            while Arc::ptr_eq(&setup, &self.setup()) {
                tokio::time::sleep(POLL).await;
            }
            setup = self.setup();
            setup.children.complete_catalogues().await;
        }
    }
}

//! The flags and the environment, resolved once.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, bail};

use super::link::{self, Link};
use super::output::Output;
use super::remote::Remote;
use super::{Misuse, Options};
use crate::config::{self, AGENT_VARIABLE, Environment, HOLDER_VARIABLE, Home, SESSION_VARIABLE};
use crate::hooks::{HostContext, settings};
use crate::managers::projects::{self, Site};
use crate::server::greeting::{Greeting, Role};
use crate::store::{
    LOCAL_TENANT, ProjectId, Reader, Scope, SessionId, StoreError, TenantId, View, generate_secret,
};

#[derive(Clone)]
pub(super) struct Context {
    pub home: Home,
    pub dir: PathBuf,
    pub user_home: Option<PathBuf>,
    pub json: bool,
    /// Whether `--home` was given.
    pub names_home: bool,
    pub tenant: Option<String>,
    env: Environment,
    project: Option<String>,
    config: Option<PathBuf>,
}

impl Context {
    pub fn new(options: Options, is_hook: bool) -> anyhow::Result<Self> {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let env: Environment = std::env::vars_os().filter_map(text).collect();
        // A hook must guard even if the folder that its host started in has gone.
        let dir = std::env::current_dir()
            .or_else(|error| if is_hook { Ok("/".into()) } else { Err(error) });
        let dir = dir.context("the current directory cannot be read")?;
        let user_home = std::env::home_dir().map(|home| home.canonicalize().unwrap_or(home));
        // No shell expands `~` in an agent host's settings.
        let path = |flag: Option<PathBuf>, variable: &str| {
            let given = flag.or(std::env::var_os(variable)
                .filter(|path| !path.is_empty())
                .map(PathBuf::from))?;
            let under_home = user_home.as_ref().zip(given.strip_prefix("~").ok());
            Some(under_home.map_or_else(|| dir.join(&given), |(home, rest)| home.join(rest)))
        };
        let names_home = options.home.is_some();
        let home = path(options.home, "EVOKORE_HOME")
            .or(user_home.as_ref().map(|home| home.join(".evokore")));
        let home = Home::new(home.context("there is no home folder; set EVOKORE_HOME")?);
        if options.tenant.is_some() && Remote::named(&home, &env).is_some() {
            bail!(Misuse("with EVOKORE_URL, the token decides the tenant; --tenant is for the server's machine".into()));
        }
        let tenant = options.tenant.filter(|name| name != LOCAL_TENANT);
        let config = tenant
            .as_ref()
            .map(|name| home.tenant_config(name))
            .or(path(options.config, "EVOKORE_MCP_CONFIG_PATH"));
        for path in [&dir, home.path()].into_iter().chain(config.as_deref()) {
            path.to_str().with_context(|| format!("the path {} is not UTF-8", path.display()))?;
        }
        Ok(Self {
            home,
            dir,
            user_home,
            json: options.json,
            names_home,
            tenant,
            env,
            project: options.project,
            config,
        })
    }

    pub fn at_home(&self, home: PathBuf) -> Self {
        Self { home: Home::new(home), ..self.local() }
    }

    pub fn in_no_tenant(&self) -> Self {
        Self {
            tenant: None,
            config: self.config.clone().filter(|_| self.tenant.is_none()),
            ..self.clone()
        }
    }

    /// For what is done to this machine's own server, whatever `EVOKORE_URL` says.
    pub fn local(&self) -> Self {
        let mut local = self.clone();
        local.env.insert("EVOKORE_URL".into(), String::new());
        local
    }

    pub fn remote(&self) -> Option<Remote> {
        Remote::named(&self.home, &self.env)
    }

    pub fn tenant_id(&self, view: &View) -> anyhow::Result<TenantId> {
        let name = self.tenant.as_deref().unwrap_or(LOCAL_TENANT);
        Ok(view.tenant(name)?.ok_or_else(|| Misuse(format!("there is no tenant {name}")))?.id)
    }

    pub fn output(&self) -> Output {
        Output::new(self.json)
    }

    pub fn config_path(&self) -> PathBuf {
        self.config.clone().unwrap_or_else(|| self.home.config())
    }

    pub fn env(&self) -> &Environment {
        &self.env
    }

    /// The environment over the `.env` beside the config. The server reports one that cannot be read.
    pub fn settings(&self) -> Environment {
        let text = config::read_file(&self.config_path().with_file_name(".env")).ok().flatten();
        let mut settings = text.map(|text| config::parse_dotenv(&text)).unwrap_or_default();
        settings.extend(self.env.clone());
        settings
    }

    pub fn in_project(&self, dir: &str) -> Self {
        Self { project: Some(dir.into()), ..self.clone() }
    }

    pub fn named_project(&self) -> Option<&str> {
        self.project.as_deref()
    }

    /// What `--project` names, which must be a directory.
    pub fn project_dir(&self) -> anyhow::Result<Option<PathBuf>> {
        self.project.as_deref().map(|dir| self.directory(dir)).transpose()
    }

    pub fn names_project(&self) -> bool {
        self.project.is_some()
    }

    /// The settings of hosts for this project, or else for the user.
    pub fn scope(&self, in_project: bool) -> settings::Scope<'_> {
        let user_home = self.user_home.as_deref();
        settings::Scope {
            user_home,
            project: in_project.then(|| Site::of(&self.base_dir(), user_home).root),
            env: &self.env,
        }
    }

    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        crate::platform::find_programs(self.env.get("PATH")?, name).next()
    }

    pub fn has_installed(&self, client: &settings::Client) -> bool {
        let (user, project) = (self.scope(false), self.scope(true));
        let signs = [
            client.folder(&user),
            client.servers_file(&user),
            client.hooks_file(&project),
            client.servers_file(&project),
            self.find_program(client.program),
        ];
        signs.iter().flatten().any(|path| path.exists())
    }

    /// What git prints in the project.
    pub fn git(&self, args: &[&str]) -> anyhow::Result<String> {
        let output = std::process::Command::new("git")
            .args(args)
            .current_dir(self.base_dir())
            .output()
            .context("git cannot be run")?;
        anyhow::ensure!(
            output.status.success(),
            "git: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.env.get(name).filter(|value| !value.is_empty()).cloned()
    }

    fn directory(&self, text: &str) -> anyhow::Result<PathBuf> {
        Ok(projects::directory("--project", text, &self.dir, self.user_home.as_deref())?)
    }

    pub fn greeting(&self, role: Role) -> anyhow::Result<Greeting> {
        let project_dir = self.project_dir()?;
        Ok(Greeting {
            starts_version: Some(crate::VERSION.into()),
            project_dir,
            ..self.bystander(role)
        })
    }

    /// The greeting of a client that neither starts a server nor calls a tool.
    pub fn bystander(&self, role: Role) -> Greeting {
        let host = HostContext::from_environment(&self.env);
        let passed = self.variable(HOLDER_VARIABLE).unwrap_or_default();
        let mut holders: Vec<_> = passed.split_terminator(',').map(str::to_owned).collect();
        // Runs side by side under one run must still exclude each other, so each has its own.
        let inherited = role != Role::Run && !holders.is_empty();
        holders.extend((!inherited).then(generate_secret));
        let session = self.variable(SESSION_VARIABLE).or(host.session);
        Greeting {
            starts_version: None,
            role,
            is_session_named: session.is_some(),
            session: session.map_or_else(SessionId::generate, SessionId),
            resumed: false,
            agent: self.variable(AGENT_VARIABLE),
            holders,
            inherited,
            is_person: false,
            dir: self.dir.clone(),
            project_dir: None,
            // A command means the directory that it is run in.
            host_dir: host
                .project_dir
                .filter(|_| role == Role::Relay)
                .and_then(|dir| self.directory(&dir).ok()),
            user_home: self.user_home.clone(),
            config: self.config.clone(),
            env: self.env.clone(),
            tenant: self.tenant.clone(),
            site: None,
            principal: None,
        }
    }

    /// Connects as a command, starting the server if need be.
    pub fn link(&self) -> anyhow::Result<Link> {
        link::connect_or_start(&self.home, &self.greeting(Role::Command)?)
    }

    /// Connects to a server that is running, and starts nothing. `patience` bounds every reply.
    pub fn link_if_running(&self, patience: Duration) -> anyhow::Result<Option<Link>> {
        link::connect(&self.home, &self.bystander(Role::Command), patience)
    }

    /// Opens the store for reading, with no server. `None` if the home has no store yet.
    pub fn reader(
        &self,
        open: fn(&Path) -> Result<Reader, StoreError>,
    ) -> anyhow::Result<Option<Reader>> {
        if let Some(Remote { url, .. }) = self.remote() {
            bail!(
                "this reads the store's file, which is on the machine of {url}. Run it there, or use the dashboard or `evokore call history_search`"
            );
        }
        let store = self.home.store();
        if !self.home.path().is_dir() {
            bail!("there is no evokore home at {}", self.home.path().display());
        }
        let opened = store.try_exists()?.then(|| open(&store)).transpose();
        opened.with_context(|| store.display().to_string())
    }

    /// The stored projects that `--project` means: a directory's, or those of that name or remote.
    pub fn named_projects(&self, view: &View) -> anyhow::Result<Option<Vec<Scope>>> {
        let Some(text) = &self.project else { return Ok(None) };
        if let Ok(dir) = self.directory(text) {
            return Ok(Some(vec![self.project_at(view, &dir)?]));
        }
        let named = projects::named(view, self.tenant_id(view)?, text)?;
        if named.is_empty() {
            bail!(Misuse(format!(
                "--project {text} is neither a directory nor a project in this home"
            )));
        }
        Ok(Some(named))
    }

    /// A directory that the store does not know has a project with nothing in it.
    pub fn project_at(&self, view: &View, dir: &Path) -> anyhow::Result<Scope> {
        let known =
            Site::of(dir, self.user_home.as_deref()).project(view, self.tenant_id(view)?)?;
        Ok(known
            .unwrap_or_else(|| Scope { tenant: TenantId::LOCAL, project: ProjectId::generate() }))
    }

    /// Where relative paths start.
    pub fn base_dir(&self) -> PathBuf {
        self.project
            .as_deref()
            .and_then(|dir| self.directory(dir).ok())
            .unwrap_or_else(|| self.dir.clone())
    }
}

//! The first request on a connection: all that is particular to this client.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::{Environment, Home};
use crate::managers::access::Principal;
use crate::managers::remote::RemoteSite;
use crate::store::{SessionId, TenantId, generate_secret};

pub const HELLO: &str = "evokore/hello";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// Speaks MCP for an agent host, and cannot reach operator methods.
    Relay,
    /// A command whose claims outlive it.
    Command,
    /// A command whose claims end with it.
    Run,
    /// Reports one event of an agent host.
    Hook,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Greeting {
    /// The client's version, if it would start a server. An older server then hands over.
    pub starts_version: Option<String>,
    pub role: Role,
    pub session: SessionId,
    /// Whether the host or the user gave that id.
    #[serde(default)]
    pub is_session_named: bool,
    /// Whether this client has been connected before, to a server that has since gone.
    pub resumed: bool,
    pub agent: Option<String>,
    /// Holder secrets, outermost first. The client acts for the last.
    pub holders: Vec<String>,
    /// Whether the last secret came from a parent process.
    pub inherited: bool,
    /// Whether it is a command that the guard refuses to agents.
    #[serde(default)]
    pub is_person: bool,
    pub dir: PathBuf,
    /// From `--project`.
    pub project_dir: Option<PathBuf>,
    /// The project's directory as the agent host states it.
    pub host_dir: Option<PathBuf>,
    pub user_home: Option<PathBuf>,
    pub config: Option<PathBuf>,
    /// For its children's `PATH` and `${VAR}`. It is never stored.
    pub env: Environment,
    /// The tenant that it acts in, if not the local one.
    #[serde(default)]
    pub tenant: Option<String>,
    /// These two are for a client on another machine. The server fills in the second.
    #[serde(default)]
    pub site: Option<RemoteSite>,
    #[serde(default)]
    pub principal: Option<Principal>,
}

/// The variables that a remote client may set, by how their names go on after `EVOKORE_`. None loosens policy.
const PREFERENCES: [&str; 9] = [
    "TOOL_",
    "DISCOVERY_PROFILE",
    "PURPOSE_",
    "TILLDONE_",
    "PROTECTION_PROFILE",
    "AUTO_MEMORY_SYNC",
    "ANTISLOP_HOOK",
    "SHELL_MAX_",
    "SCRIPT_WAIT_",
];

impl Greeting {
    /// For a client that speaks only HTTP.
    pub(super) fn over_http(role: Role, site: RemoteSite) -> Self {
        let (starts_version, is_session_named, resumed, agent, inherited, is_person) =
            Default::default();
        let (dir, project_dir, host_dir, user_home, config, env, tenant, principal) =
            Default::default();
        let (session, holders, site) = (SessionId::generate(), vec![generate_secret()], Some(site));
        Self {
            starts_version,
            role,
            session,
            is_session_named,
            resumed,
            agent,
            holders,
            inherited,
            is_person,
            dir,
            project_dir,
            host_dir,
            user_home,
            config,
            env,
            tenant,
            site,
            principal,
        }
    }

    pub fn preferences(env: &Environment) -> Environment {
        let is_one = |name: &str| {
            name.strip_prefix("EVOKORE_")
                .is_some_and(|rest| PREFERENCES.iter().any(|start| rest.starts_with(start)))
        };
        env.iter()
            .filter(|(name, _)| is_one(name))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// A remote client's greeting, without all that is not for it to say.
    pub(super) fn admitted(self, home: &Home, principal: Principal) -> Self {
        let site = self.site.clone().unwrap_or_else(|| RemoteSite {
            machine: principal.name.clone(),
            root: None,
            project: None,
        });
        let mut env = Self::preferences(&self.env);
        env.extend(principal.role.clone().map(|role| ("EVOKORE_ROLE".into(), role)));
        Self {
            dir: if site.root.is_some() { site.qualify(&self.dir) } else { site.root() },
            config: (principal.tenant != TenantId::LOCAL)
                .then(|| home.tenant_config(&principal.tenant_name)),
            tenant: Some(principal.tenant_name.clone()),
            is_person: self.is_person && principal.is_person,
            site: Some(site),
            principal: Some(principal),
            project_dir: None,
            host_dir: None,
            user_home: None,
            env,
            ..self
        }
    }

    /// A remote client chooses its own name, so its token's follows.
    pub(super) fn signed(&self, agent: String) -> String {
        match self.principal.as_ref().filter(|principal| principal.name != agent) {
            Some(principal) => format!("{agent}@{}", principal.name.replace('/', "-")),
            None => agent,
        }
    }

    /// No program inside a job or a `claim run` does.
    pub fn speaks_for_person(&self) -> bool {
        self.is_person && !self.inherited
    }
}

/// The part of a greeting that every version will understand.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Versioned {
    starts_version: Option<String>,
}

impl Versioned {
    pub fn is_newer(&self) -> bool {
        self.starts_version.as_deref().is_some_and(is_newer)
    }
}

/// Whether `version` is later than this executable's.
pub fn is_newer(version: &str) -> bool {
    semver::Version::parse(version).ok() > semver::Version::parse(crate::VERSION).ok()
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Welcome {
    pub pid: u32,
    pub started_itself: bool,
    /// The server is leaving; start another.
    pub handing_over: bool,
}

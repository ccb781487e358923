//! The first request on a connection: all that is particular to this client.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::Environment;
use crate::store::SessionId;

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
}

impl Greeting {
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

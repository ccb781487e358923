//! The conventions of agent hosts.

pub mod settings;

use crate::config::Environment;

/// What a host says about its run through the environment of the programs that it starts.
#[derive(Debug, Default)]
pub struct HostContext {
    pub session: Option<String>,
    pub project_dir: Option<String>,
}

impl HostContext {
    pub fn from_environment(env: &Environment) -> Self {
        let set = |name: &str| env.get(name).filter(|value| !value.is_empty()).cloned();
        Self { session: set("CLAUDE_CODE_SESSION_ID"), project_dir: set("CLAUDE_PROJECT_DIR") }
    }
}

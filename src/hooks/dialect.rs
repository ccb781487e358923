//! All that is particular to one host's hooks. Each host's file has one, which its row of `CLIENTS` names.

use serde_json::{Value, json};

use super::install::Launch;
use super::{Answer, Reading};
use crate::config::SettingsFile;
use crate::rpc::Object;

pub(super) const TIMEOUT_SECONDS: u64 = 10;

/// Makes a host's further settings, or with no `Launch` takes them out. Returns a line for a change.
type Extra = fn(&mut SettingsFile, Option<&Launch>) -> Result<Option<String>, String>;

pub struct Dialect {
    /// As `--client` takes it; further names follow.
    pub(super) names: &'static [&'static str],
    /// Separated by spaces. The first is the one that guards the shell.
    pub(super) events: &'static str,
    /// In the host's folder.
    pub(super) file: &'static str,
    /// What registers a command for an event.
    pub(super) entry: fn(event: &str, command: &str) -> Value,
    pub(super) extra: Option<Extra>,
    /// Its tools that run a command line.
    pub shell_tools: &'static [&'static str],
    /// Whether all its sessions share one connection for MCP.
    pub shares_relay: bool,
    /// What the user must still do after `setup`.
    pub remark: Option<&'static str>,
    /// `None` for an event that evokore has no use for.
    pub(super) read: fn(event: &str, &Object) -> Option<Reading>,
    /// Null and empty fields are left out.
    pub(super) write: fn(event: &str, &Answer) -> Value,
    /// Whether it needs `{}` where there is nothing to say.
    pub(super) needs_reply: bool,
}

impl PartialEq for Dialect {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names
    }
}

impl Dialect {
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    pub fn events(&self) -> Vec<&'static str> {
        self.events.split_whitespace().collect()
    }
}

/// The entry as Claude Code has it, and others after it.
pub(super) fn nested(command: &str, timeout: u64) -> Value {
    json!({"hooks": [{"type": "command", "command": command, "timeout": timeout}]})
}

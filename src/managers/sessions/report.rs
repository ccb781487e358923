//! A hook's event in the one form that all hosts' dialects come to, and the server's reply.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Evidence;
use crate::policy::guard::Finding;
use crate::policy::shell::Access;
use crate::rpc::Raw;

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    /// The host, such as `claude-code`.
    pub client: String,
    /// The subagent's id and type.
    pub subagent: Option<(String, String)>,
    /// Whether all the host's sessions share one connection for MCP.
    pub shares_relay: bool,
    /// Whether text in the reply would reach the model.
    pub takes_context: bool,
    /// Whether the host says that nothing of the session runs in the background.
    pub is_alone: bool,
    pub transcript: Option<String>,
    /// Files that list the events which could not be recorded.
    pub gaps: Vec<PathBuf>,
    pub step: Step,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Step {
    Start {
        source: String,
        model: Option<String>,
    },
    Prompt {
        text: String,
    },
    Before {
        tool: ToolUse,
        finding: Option<Finding>,
        can_ask: bool,
    },
    After {
        tool: ToolUse,
        outcome: Outcome,
        injections: Vec<Finding>,
    },
    /// The turn ends. It `is_continued` if a hook has held it back before.
    Stop {
        message: String,
        is_continued: bool,
        may_hold: bool,
    },
    SubagentStart,
    SubagentStop {
        message: String,
    },
    Compact {
        trigger: String,
        is_certain: bool,
    },
    End {
        reason: String,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ToolUse {
    pub id: Option<String>,
    pub name: String,
    /// Without the contents of files and notes.
    pub arguments: Raw,
    /// Of all that it was given, to know the same call again.
    pub digest: String,
    pub is_shell: bool,
    /// A call of evokore itself, which records it when it arrives.
    pub is_ours: bool,
    pub files: Vec<FileUse>,
    pub evidence: Evidence,
}

impl ToolUse {
    /// Whether it belongs under a declared operation. A call of evokore may be what declares one.
    pub fn is_work(&self) -> bool {
        let changes = self.files.iter().any(|file| file.access != Access::Read);
        changes || self.is_shell && !self.evidence.is_evokore
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileUse {
    pub path: PathBuf,
    pub access: Access,
    pub is_glob: bool,
    /// Build output or the like, which is never claimed.
    pub is_disposable: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// `None` where the host does not say.
    pub ok: Option<bool>,
    pub exit_code: Option<i64>,
    pub ms: Option<u64>,
    /// Its start and its end, if it is long.
    pub output: String,
    pub is_interrupted: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    /// Why the call may not run, or the turn not end.
    pub refusal: Option<String>,
    /// For the model.
    pub context: Vec<String>,
    /// For the user.
    pub warning: Option<String>,
    /// For another machine: the halt that binds its caller.
    pub halt: Option<String>,
    /// For Claude Code's memory folder, if that is asked for.
    pub handover: Option<String>,
}

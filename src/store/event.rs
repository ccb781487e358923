//! What an event is: a hash-chained envelope, and a body that can be erased.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::codec::Record;
use super::merkle::hash_leaf;
use super::{Scope, Seq, SessionId, Time};

/// A SHA-256 hash.
pub type Digest = [u8; 32];

macro_rules! event_kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal,)*) => {
        /// Stored by position: add new kinds at the end.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum EventKind {
            $($(#[$doc])* $kind,)*
        }

        impl EventKind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

event_kinds! {
    SessionStart = "session.start",
    SessionEnd = "session.end",
    /// A tool call that has no more particular kind.
    Call = "call",
    /// The outcome of a call that was recorded before it ran.
    CallResult = "call.result",
    MemoryStore = "memory.store",
    /// Erases the bodies of its subjects.
    MemoryForget = "memory.forget",
    MemoryExpire = "memory.expire",
    ClaimAcquire = "claim.acquire",
    ClaimRenew = "claim.renew",
    ClaimRefuse = "claim.refuse",
    ClaimRelease = "claim.release",
    ClaimExpire = "claim.expire",
    /// Policy kept a call from running.
    CallRefuse = "call.refuse",
    ApprovalRequest = "approval.request",
    ApprovalGrant = "approval.grant",
    ApprovalDeny = "approval.deny",
    ApprovalUse = "approval.use",
    Halt = "halt",
    Resume = "resume",
    /// A child's tool differs from how a person last knew it.
    ToolChange = "tool.change",
    ToolConfirm = "tool.confirm",
    Prompt = "prompt",
    /// The end of a turn, with the agent's last message.
    SessionStop = "session.stop",
    SessionCompact = "session.compact",
    SubagentStart = "subagent.start",
    SubagentStop = "subagent.stop",
    FileWrite = "file.write",
    FileDelete = "file.delete",
    Git = "git",
    Test = "test",
    /// A tool's result looked like prompt injection.
    Injection = "injection",
    /// Hooks could not record for a while.
    Gap = "gap",
    TaskChange = "task",
    OperationPrescribe = "operation.prescribe",
    OperationReplace = "operation.replace",
    OperationReport = "operation.report",
    /// Erases the bodies of its subjects.
    Erase = "erase",
    /// One was installed, removed or accepted.
    Skill = "skill",
    JobQueue = "job.queue",
    JobStart = "job.start",
    JobRetry = "job.retry",
    JobEnd = "job.end",
    RunStart = "run.start",
    RunEnd = "run.end",
    ScriptStart = "script.start",
    ScriptEnd = "script.end",
    /// A plugin has emitted an event.
    Plugin = "plugin",
    /// A token was made, revoked or moved to another tenant.
    Access = "access",
    ServerLogin = "server.login",
    ServerLogout = "server.logout",
    KeyRotate = "key.rotate",
    AuthFailure = "auth.failure",
}

impl std::fmt::Display for EventKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(self.name())
    }
}

impl EventKind {
    /// EVOKORE's word for how it went, where the kind alone says that it went badly.
    pub fn bad_outcome(self) -> Option<&'static str> {
        match self {
            Self::CallRefuse | Self::ClaimRefuse | Self::ApprovalRequest | Self::ApprovalDeny => {
                Some("denied")
            }
            Self::AuthFailure => Some("failure"),
            _ => None,
        }
    }

    pub fn erases_subjects(self) -> bool {
        matches!(self, Self::MemoryForget | Self::Erase)
    }
}

/// Who acted, and where.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    pub scope: Scope,
    pub session: SessionId,
    pub agent: String,
    /// The worktree or directory that relative paths start from.
    pub root: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewEvent {
    pub kind: EventKind,
    pub actor: Actor,
    pub tool: Option<String>,
    pub paths: Vec<String>,
    pub subjects: Vec<Seq>,
    /// A JSON object, already redacted and capped.
    pub body: String,
    /// For an imported event: when it happened.
    pub happened: Option<Time>,
}

impl NewEvent {
    pub fn new(kind: EventKind, actor: Actor, body: &serde_json::Value) -> Self {
        let body = body.to_string();
        Self {
            kind,
            actor,
            tool: None,
            paths: Vec::new(),
            subjects: Vec::new(),
            body,
            happened: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub seq: Seq,
    pub time: Time,
    pub kind: EventKind,
    pub actor: Actor,
    pub tool: Option<String>,
    /// Paths, globs or names touched; relative to the actor's root where they lie under it.
    pub paths: Vec<String>,
    /// Earlier events that this one completes, replaces or erases.
    pub subjects: Vec<Seq>,
    pub is_imported: bool,
    pub body_hash: Digest,
    /// The hash of the envelope before this one; zeros for the first.
    pub previous: Digest,
}

impl Record for Envelope {}

impl Envelope {
    /// Its leaf hash, over the bytes that `docs/evidence.md` lays down. They do not depend on how
    /// records are stored, so a later format keeps the chain.
    pub fn hash(&self) -> Digest {
        let Self {
            seq,
            time,
            kind,
            actor,
            tool,
            paths,
            subjects,
            is_imported,
            body_hash,
            previous,
        } = self;
        let mut bytes = Vec::with_capacity(512);
        let counts = [seq.0, time.0.cast_unsigned(), paths.len() as u64, subjects.len() as u64];
        counts
            .into_iter()
            .chain(subjects.iter().map(|seq| seq.0))
            .for_each(|number| bytes.extend(number.to_be_bytes()));
        [&actor.scope.to_bytes()[..], &[u8::from(*is_imported)], body_hash, previous]
            .iter()
            .for_each(|part| bytes.extend_from_slice(part));
        let texts = [
            kind.name(),
            &actor.session.0,
            &actor.agent,
            &actor.root,
            tool.as_deref().unwrap_or_default(),
        ];
        for text in texts.into_iter().chain(paths.iter().map(String::as_str)) {
            bytes.extend((text.len() as u32).to_be_bytes());
            bytes.extend_from_slice(text.as_bytes());
        }
        hash_leaf(&bytes)
    }

    /// Each path, and its absolute form where that differs.
    pub fn path_spellings(&self) -> impl Iterator<Item = String> {
        self.paths.iter().flat_map(|path| {
            let root = self.actor.root.trim_end_matches('/');
            let absolute = (!path.starts_with('/')).then(|| format!("{root}/{path}"));
            std::iter::once(path.clone()).chain(absolute)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    /// The salt goes with the text, so that the envelope's hash cannot confirm a guess at an
    /// erased body.
    Kept {
        salt: [u8; 16],
        json: String,
    },
    Erased {
        by: Seq,
    },
}

impl Record for Body {}

impl Body {
    /// `None` once it has been erased.
    pub fn hash(&self) -> Option<Digest> {
        if let Self::Kept { salt, json } = self { Some(hash_body(salt, json)) } else { None }
    }
}

/// A body without its text: only numbers, flags, and the short words that say how things went.
pub(super) fn terse(json: &str) -> String {
    const WORDS: [&str; 8] =
        ["id", "rule", "outcome", "status", "action", "operation", "enforce", "cause"];
    let mut fields: serde_json::Map<_, _> = serde_json::from_str(json).unwrap_or_default();
    fields.retain(|name, value| {
        value.is_number() || value.is_boolean() || WORDS.contains(&name.as_str())
    });
    serde_json::Value::from(fields).to_string()
}

pub(super) fn hash_body(salt: &[u8; 16], json: &str) -> Digest {
    Sha256::new().chain_update(salt).chain_update(json).finalize().into()
}

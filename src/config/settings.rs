//! A client's `EVOKORE_*` variables on listing, policy and time limits.

use std::time::Duration;

use super::Environment;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Whether the caller is on another machine.
    pub is_remote: bool,
    pub role: Option<String>,
    pub default_deny: bool,
    pub steering_mode: Option<String>,
    pub discovery_mode: Option<String>,
    pub discovery_profile: Option<String>,
    /// `None` puts all tools on one page.
    pub page_size: Option<usize>,
    /// If schemas are deferred: how long until they are listed after all, unless one is asked for.
    pub deferred_schemas: Option<Duration>,
    pub boot_timeout: Duration,
    pub request_timeout: Option<Duration>,
    pub approval_life: Duration,
    /// Whether a call needs an open operation.
    pub enforces: bool,
    /// Whether skills may be fetched from private addresses.
    pub allows_private: bool,
    pub sandbox: SandboxSettings,
    pub scripts: ScriptSettings,
    /// How many jobs may run at once.
    pub slots: usize,
    /// A job that is silent for longer is flagged.
    pub silence: Duration,
    /// Whether the launches of an `Untrusted` agent need approval.
    pub untrusted_asks: bool,
}

#[derive(Clone, Debug)]
pub struct ScriptSettings {
    pub time: Duration,
    pub memory_bytes: usize,
    pub calls: usize,
    /// How long a call waits before it answers `running`.
    pub patience: Duration,
    pub checks_types: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SandboxMode {
    /// The operating system's own.
    Process,
    Container,
    None,
}

#[derive(Clone, Debug)]
pub struct SandboxSettings {
    pub mode: SandboxMode,
    pub memory_mb: u64,
    pub time_limit: Duration,
    /// Where interpreters are looked for.
    pub path: String,
    /// What docker or podman needs to find its engine.
    pub engine_env: Environment,
}

/// Reads `EVOKORE_*` variables by the rest of their names.
pub(super) struct Variables<'a>(pub &'a Environment);

impl Variables<'_> {
    pub fn text(&self, name: &str) -> Option<String> {
        let value = self.0.get(&format!("EVOKORE_{name}"))?.trim();
        (!value.is_empty()).then(|| value.into())
    }

    pub fn word(&self, name: &str) -> Option<String> {
        self.text(name).map(|value| value.to_lowercase())
    }

    /// Whatever does not say "off" is on, so that a policy switch fails closed.
    fn is_on(&self, name: &str) -> bool {
        self.word(name).is_some_and(|value| !["false", "0", "off", "no"].contains(&value.as_str()))
    }

    fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    pub fn ms(&self, name: &str) -> Option<Duration> {
        self.number(name).filter(|&ms| ms > 0).map(Duration::from_millis)
    }

    fn approval_life(&self) -> Duration {
        self.ms("APPROVAL_TTL_MS").unwrap_or(Duration::from_secs(3600))
    }
}

impl Settings {
    pub fn from_environment(env: &Environment) -> Self {
        let vars = Variables(env);
        let page_size = vars.number("TOOL_LIST_PAGE_SIZE").unwrap_or(35).clamp(1, 1000);
        let fallback = vars.ms("TOOL_SCHEMA_FALLBACK_MS").unwrap_or(Duration::from_secs(60));
        Self {
            allows_private: super::is_yes(vars.text("HTTP_ALLOW_PRIVATE")),
            sandbox: SandboxSettings {
                mode: match vars.word("SANDBOX_MODE").as_deref() {
                    Some("container") => SandboxMode::Container,
                    Some("none") => SandboxMode::None,
                    _ => SandboxMode::Process,
                },
                memory_mb: vars
                    .number::<u32>("SANDBOX_MEMORY_MB")
                    .filter(|&mb| mb > 0)
                    .unwrap_or(1024)
                    .into(),
                time_limit: vars.ms("SANDBOX_TIMEOUT_MS").unwrap_or(Duration::from_secs(30)),
                path: env.get("PATH").cloned().unwrap_or_default(),
                engine_env: env
                    .clone()
                    .into_iter()
                    .filter(|(name, _)| {
                        name == "PATH"
                            || name.starts_with("DOCKER_")
                            || name.starts_with("CONTAINER_")
                    })
                    .collect(),
            },
            scripts: ScriptSettings {
                time: vars.ms("SCRIPT_TIMEOUT_MS").unwrap_or(Duration::from_secs(120)),
                memory_bytes: vars
                    .number::<usize>("SCRIPT_MEMORY_MB")
                    .unwrap_or(128)
                    .clamp(4, 2048)
                    << 20,
                calls: vars.number("SCRIPT_MAX_CALLS").unwrap_or(200),
                // Codex gives up on a call after a minute.
                patience: vars.ms("SCRIPT_WAIT_MS").unwrap_or(Duration::from_secs(45)),
                checks_types: vars.is_on("SCRIPT_TYPECHECK"),
            },
            slots: vars.number("PANEL_MAX_CONCURRENCY").unwrap_or(5).clamp(1, 50),
            silence: vars.ms("FLEET_SILENCE_MS").unwrap_or(Duration::from_secs(600)),
            untrusted_asks: vars.is_on("UNTRUSTED_ASKS"),
            is_remote: false,
            role: vars.text("ROLE"),
            default_deny: vars.is_on("SECURITY_DEFAULT_DENY"),
            steering_mode: vars.word("STEERING_MODE"),
            discovery_mode: vars.word("TOOL_DISCOVERY_MODE"),
            discovery_profile: vars.text("DISCOVERY_PROFILE"),
            page_size: vars.is_on("TOOL_LIST_PAGINATION").then_some(page_size),
            deferred_schemas: vars
                .word("TOOL_SCHEMA_MODE")
                .filter(|mode| mode == "deferred")
                .map(|_| fallback),
            boot_timeout: vars
                .ms("CHILD_SERVER_BOOT_TIMEOUT_MS")
                .unwrap_or(Duration::from_secs(15)),
            request_timeout: vars.ms("PROXY_REQUEST_TIMEOUT_MS"),
            approval_life: vars.approval_life(),
            enforces: vars.is_on("ENFORCE"),
        }
    }
}

/// What open tasks do to a stop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskMode {
    Block,
    Warn,
    Off,
}

#[derive(Clone, Debug)]
pub struct HookSettings {
    pub approval_life: Duration,
    /// The purpose is restated at every so many prompts; never for 0.
    pub purpose_every: u32,
    pub task_mode: TaskMode,
    pub max_held_stops: u32,
    /// Tasks that have not changed for this long hold nothing back.
    pub tasks_idle: Option<Duration>,
    pub memory_sync: bool,
    pub read_before_edit: bool,
    pub shell_limit: Option<usize>,
    pub repetition_notes: bool,
    /// Whether the briefing has the warnings of `repo audit`.
    pub repo_audit: bool,
    pub enforces: bool,
}

impl HookSettings {
    pub fn from_environment(env: &Environment) -> Self {
        let vars = Variables(env);
        let profile = vars.word("PROTECTION_PROFILE").unwrap_or_default();
        let is_skipped = |name: &str| {
            env.get(&format!("CLAUDE_HOOK_SKIP_{name}")).is_some_and(|value| value == "1")
        };
        let shell_limit = vars
            .number("SHELL_MAX_CONCURRENT")
            .or_else(|| env.get("CLAUDE_BASH_MAX_CONCURRENT")?.parse().ok());
        Self {
            approval_life: vars.approval_life(),
            enforces: vars.is_on("ENFORCE"),
            purpose_every: vars.number("PURPOSE_EVERY").unwrap_or(10),
            task_mode: match vars.word("TILLDONE_MODE").unwrap_or_else(|| profile.clone()).as_str()
            {
                "warn" | "relaxed" => TaskMode::Warn,
                "off" => TaskMode::Off,
                _ => TaskMode::Block,
            },
            max_held_stops: vars.number("TILLDONE_MAX_BLOCKS").unwrap_or(3),
            tasks_idle: vars
                .ms("TILLDONE_IDLE_TIMEOUT_MS")
                .or((profile == "autonomous").then_some(Duration::from_secs(600))),
            memory_sync: vars.is_on("AUTO_MEMORY_SYNC"),
            read_before_edit: vars.is_on("READ_BEFORE_EDIT") && !is_skipped("READ_CHECK"),
            shell_limit: shell_limit.filter(|&limit| limit > 0 && !is_skipped("BASH_THROTTLE")),
            repetition_notes: vars.is_on("ANTISLOP_HOOK"),
            repo_audit: vars
                .word("REPO_AUDIT_HOOK")
                .map_or(profile != "off", |_| vars.is_on("REPO_AUDIT_HOOK")),
        }
    }
}

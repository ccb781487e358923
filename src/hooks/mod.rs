//! The conventions of agent hosts: their hook dialects and their settings files.

mod claude;
mod cursor;
mod dialect;
mod gemini;
pub mod install;
pub mod memory_sync;
pub mod settings;
mod tools;

pub use self::claude::{CLAUDE_CODE, CODEX};
pub use self::cursor::CURSOR;
pub use self::dialect::Dialect;
pub use self::tools::Action;
use crate::config::Environment;
use crate::managers::sessions::Step;
use crate::policy::guard::Level;
use crate::rpc::Object;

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

/// A host that has hooks.
pub type Host = &'static Dialect;

fn hosts() -> impl Iterator<Item = Host> {
    settings::CLIENTS.iter().filter_map(|client| client.hooks)
}

pub fn host_named(name: &str) -> Result<Host, String> {
    let named = hosts().find(|host| host.names.iter().any(|own| own.eq_ignore_ascii_case(name)));
    named.ok_or_else(|| {
        format!("use one of {}", hosts().map(Dialect::name).collect::<Vec<_>>().join(", "))
    })
}

/// A hook's input, in any dialect.
pub struct Event {
    pub session: Option<String>,
    pub dir: Option<String>,
    pub project_dir: Option<String>,
    pub transcript: Option<String>,
    /// The subagent's id and type.
    pub subagent: Option<(String, String)>,
    pub step: Step,
    /// For a tool's event: what the tool does.
    pub action: Option<Action>,
    pub takes_context: bool,
    pub is_alone: bool,
}

/// What a hook has to say.
#[derive(Debug, Default)]
pub struct Answer {
    /// For a stop, `Deny` holds it back.
    pub level: Level,
    pub reason: String,
    pub context: String,
    pub warning: String,
}

impl Dialect {
    /// `None` for an event that evokore has no use for.
    pub fn read(&self, input: &Object) -> Option<Event> {
        let name: String = input.get("hook_event_name")?;
        let (step, action, takes_context) = (self.read)(&name, input)?;
        let id = first_text(input, &["agent_id", "subagent_id"]);
        let kind = first_text(input, &["agent_type", "subagent_type"]).unwrap_or("subagent".into());
        Some(Event {
            session: first_text(input, &["conversation_id", "session_id"]),
            dir: first_text(input, &["cwd"]),
            project_dir: input
                .get::<Vec<String>>("workspace_roots")
                .and_then(|roots| roots.into_iter().next()),
            transcript: first_text(input, &["transcript_path"]),
            subagent: id.map(|id| (id, kind)),
            step,
            action,
            takes_context,
            is_alone: input.get::<[(); 0]>("background_tasks").is_some(),
        })
    }

    /// What to print. With no objection that is mostly nothing, since `allow` would skip the
    /// user's own prompt.
    pub fn write(&self, event: &str, answer: &Answer) -> Option<String> {
        let mut output = (self.write)(event, answer);
        let fields = output.as_object_mut()?;
        fields.retain(|_, value| !value.is_null() && *value != "");
        (!fields.is_empty() || self.needs_reply).then(|| output.to_string())
    }
}

/// An event's step, a tool's action, and whether the host would pass context on.
type Reading = (Step, Option<Action>, bool);

/// The first of these fields that holds some text.
fn first_text(object: &Object, fields: &[&str]) -> Option<String> {
    fields.iter().find_map(|field| object.get::<String>(field).filter(|text| !text.is_empty()))
}

fn text(object: &Object, field: &str) -> String {
    object.get(field).unwrap_or_default()
}

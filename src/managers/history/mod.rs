//! Questions to the event log: `history_search`, and the same filters for `evokore log`.

mod filter;
pub mod runs;
pub mod sql;
mod telling;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::filter::{Filter, Viewpoint};
pub use self::runs::Run;
pub use self::telling::{call_text, told};
use super::tool::{Call, Effect, Tool, ToolError, turn_to_scan};
use crate::rpc::{Object, Raw};
use crate::store::{EventKind, Time};

const MAX_EVENTS: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema, clap::Args)]
pub struct HistoryArgs {
    /// A session's id, or its last 8 characters
    #[arg(long)]
    pub session: Option<String>,
    /// An agentId
    #[arg(long)]
    pub agent: Option<String>,
    /// A tool's name; end it with * for a prefix
    #[arg(long)]
    pub tool: Option<String>,
    /// Events that touched this file, directory or glob
    #[arg(long)]
    pub path: Option<String>,
    /// Such as call, file, test, git, prompt or claim.refuse
    #[arg(long)]
    pub kind: Option<String>,
    /// RFC 3339, a date, or a time ago such as 2h
    #[arg(long)]
    pub since: Option<String>,
    /// As for since
    #[arg(long)]
    pub until: Option<String>,
    /// Plain text to look for, in any case
    #[arg(long, alias = "pattern", allow_hyphen_values = true)]
    pub grep: Option<String>,
    /// Only events before this seq, to page back
    #[arg(long, value_name = "SEQ")]
    pub before: Option<u64>,
    /// Only the newest events, this many
    #[arg(long, short = 'n')]
    #[schemars(range(min = 1))]
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Event {
    pub seq: u64,
    /// RFC 3339.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub time: Time,
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub kind: EventKind,
    pub session: String,
    pub agent: String,
    /// The project's name.
    pub project: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The worktree that relative `paths` start from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// The `seq` of earlier events that this one completes, replaces or erases.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subjects: Vec<u64>,
    /// The details, redacted and capped; `{erasedBy}` once they have been erased.
    pub body: Raw,
    /// Whether it comes from another program's files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
}

fn as_text<S: serde::Serializer>(
    value: &impl std::fmt::Display,
    output: S,
) -> Result<S::Ok, S::Error> {
    output.collect_str(value)
}

impl Event {
    pub fn details(&self) -> Value {
        serde_json::from_str(self.body.get()).unwrap_or_default()
    }

    /// A field of its body.
    pub fn text(&self, field: &str) -> Option<String> {
        Object::of(Some(&self.body)).get(field).filter(|text: &String| !text.is_empty())
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Events {
    /// Oldest first.
    pub events: Vec<Event>,
    /// Says how to get earlier events, when there are more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

pub struct HistorySearch;

impl Tool for HistorySearch {
    const NAME: &str = "history_search";
    const TITLE: &str = "Search Project History";
    const DESCRIPTION: &str = "See who did what in this project: tool calls, claims and memory \
        changes as one timeline. By default the newest 50.";
    const EFFECT: Effect = Effect::Reads;
    // Else a search for some text would put that text in the log.
    const PRIVATE: bool = true;

    type Args = HistoryArgs;
    type Output = Events;

    async fn run(call: &Call, mut args: HistoryArgs) -> Result<Events, ToolError> {
        if let Some((site, text)) =
            call.remote_site().zip(args.path.as_mut().filter(|text| !text.is_empty()))
        {
            *text = crate::policy::paths::shown(
                &site.path("path", text, &call.place.dir)?,
                &call.place.root,
            ) + "/";
        }
        // On a full disk this fails, and what is on disk can still be read.
        let _ = call.services.store.flush().await;
        let (caller, place) = (call.caller.clone(), call.place.clone());
        let limit = args.limit.unwrap_or(50).min(MAX_EVENTS);
        let turn = turn_to_scan().await;
        let events = call.in_background(move |services| {
            let _turn = turn;
            let (scopes, user_home) = (Some(vec![place.scope]), caller.user_home.as_deref());
            let from = Viewpoint { tenant: caller.tenant, scopes, dir: &place.dir, user_home };
            services.store.read(|view| {
                let filter = Filter::new(view, args.clone(), from.clone())?;
                Ok(filter.newest_first(view)?.take(limit + 1).collect::<Result<Vec<_>, _>>()?)
            })
        });
        let mut events = events.await?;
        let earlier = events.split_off(limit.min(events.len())).pop();
        events.reverse();
        let note = earlier
            .map(|event| format!("Earlier events match too; pass before: {}.", event.seq + 1));
        Ok(Events { events, note })
    }
}

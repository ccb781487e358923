//! The events that a host's tool call becomes, whether a hook reports it or a transcript.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::{FileUse, Outcome, ToolUse};
use crate::policy::paths;
use crate::policy::redact::Redactor;
use crate::policy::shell::Access;
use crate::store::{Actor, EventKind, NewEvent};

const MAX_RECORDED_PATHS: usize = 200;
/// Commands, prompts and messages are the heart of the record, and get more room than other text.
const LONG_TEXT_BYTES: usize = 2048;
const ERROR_TAIL_BYTES: usize = 500;
/// A file that changed this lately was changed by the command that named it.
const FRESH: Duration = Duration::from_secs(300);

pub struct Recorder {
    pub actor: Actor,
    pub redactor: Redactor,
    /// Whether the files are still as the call left them.
    pub is_live: bool,
}

impl Recorder {
    /// Fields that are null are left out.
    pub fn event(&self, kind: EventKind, mut body: Value) -> NewEvent {
        body.as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
        NewEvent::new(kind, self.actor.clone(), &body)
    }

    pub fn long_text(&self, text: &str) -> String {
        self.redactor.text_within(text.trim(), LONG_TEXT_BYTES)
    }

    fn paths<'f>(&self, files: impl IntoIterator<Item = &'f FileUse>) -> Vec<String> {
        let distinct: indexmap::IndexSet<_> = files
            .into_iter()
            .map(|file| paths::shown(&file.path, Path::new(&self.actor.root)))
            .collect();
        distinct.iter().take(MAX_RECORDED_PATHS).map(|path| self.redactor.text(path)).collect()
    }

    pub fn tool_event<'f>(
        &self,
        kind: EventKind,
        tool: &ToolUse,
        files: impl IntoIterator<Item = &'f FileUse>,
        body: Value,
    ) -> NewEvent {
        NewEvent {
            tool: Some(self.redactor.text(&tool.name)),
            paths: self.paths(files),
            ..self.event(kind, body)
        }
    }

    pub(super) fn arguments(&self, tool: &ToolUse) -> Value {
        let mut arguments: Value = serde_json::from_str(tool.arguments.get()).unwrap_or_default();
        let command = arguments.get_mut("command").filter(|_| tool.is_shell).map(Value::take);
        let mut shown = self.redactor.value(&arguments);
        if let Some(Value::String(command)) = command {
            shown["command"] = self.long_text(&command).into();
        }
        shown
    }

    /// `body` gains the arguments, and how many of the first paths the call is to change.
    pub fn call(&self, kind: EventKind, tool: &ToolUse, mut body: Value) -> NewEvent {
        let changed =
            self.paths(tool.files.iter().filter(|file| file.access != Access::Read)).len();
        (body["arguments"], body["changes"]) =
            (self.arguments(tool), Some(changed).filter(|&count| count > 0).into());
        body["source"] = self.is_live.then_some("host").into();
        self.tool_event(kind, tool, &tool.files, body)
    }

    pub fn outcome(&self, outcome: &Outcome) -> Value {
        let error = (outcome.ok == Some(false))
            .then(|| self.redactor.tail(outcome.output.trim_end(), ERROR_TAIL_BYTES));
        json!({"ok": outcome.ok, "exitCode": outcome.exit_code, "ms": outcome.ms, "error": error, "interrupted": outcome.is_interrupted.then_some(true)})
    }

    pub fn evidence(&self, tool: &ToolUse, outcome: &Outcome) -> Vec<NewEvent> {
        // A command can fail after it has changed a file.
        let can_tell = self.is_live && tool.is_shell;
        let is_fresh = |file: &FileUse| {
            file.path
                .metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|at| at.elapsed().is_ok_and(|age| age < FRESH))
        };
        let (went_well, mut events) = (outcome.ok != Some(false), Vec::new());
        for (kind, is_deletion) in [(EventKind::FileWrite, false), (EventKind::FileDelete, true)] {
            let has_happened = |file: &&FileUse| match file.access {
                Access::Read | Access::Shelve => false,
                Access::Delete | Access::Move => {
                    is_deletion && (went_well || can_tell && file.path.symlink_metadata().is_err())
                }
                _ => !is_deletion && (went_well || can_tell && is_fresh(file)),
            };
            let event =
                self.tool_event(kind, tool, tool.files.iter().filter(has_happened), json!({}));
            events.extend(Some(event).filter(|event| !event.paths.is_empty()));
        }
        for run in &tool.evidence.git {
            let body =
                json!({"command": self.redactor.text(&run.command), "ok": run.succeeded(outcome)});
            events.push(self.tool_event(EventKind::Git, tool, [], body));
        }
        if let Some(run) = &tool.evidence.test {
            let (passed, summary) = run.test_result(outcome);
            let outcome =
                passed.map_or("unknown", |passed| if passed { "passed" } else { "failed" });
            let body = json!({"command": self.redactor.text(&run.command), "outcome": outcome, "summary": summary.map(|line| self.redactor.text(&line))});
            events.push(self.tool_event(EventKind::Test, tool, [], body));
        }
        events
    }
}

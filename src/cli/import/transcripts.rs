//! Claude Code's transcripts, as the events that its hooks would have reported.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Import, entries, time_of};
use crate::cli::examine::describe;
use crate::cli::guard;
use crate::hooks::CLAUDE_CODE;
use crate::managers::guarding::Post;
use crate::managers::import::Row;
use crate::managers::sessions::{Recorder, Step, ToolUse, own_words};
use crate::rpc::{self, Object};
use crate::store::{EventKind, NewEvent, Time};

/// As far as `projects/PROJECT/SESSION/subagents/agent.jsonl`.
const MAX_DEPTH: usize = 5;
const NOT_TRANSCRIPTS: [&str; 6] =
    ["sessions", "audit", "logs", "workers", "telemetry", "node_modules"];

fn walk(path: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    if path.is_file()
        && path.extension().is_some_and(|ending| ending == "jsonl")
        && !path.ends_with("routing-telemetry.jsonl")
    {
        found.push(path.into());
    } else if depth < MAX_DEPTH
        && (depth == 0
            || !path.is_symlink() && !NOT_TRANSCRIPTS.iter().any(|name| path.ends_with(name)))
    {
        entries(path).iter().for_each(|entry| walk(entry, depth + 1, found));
    }
}

/// Oldest first, and a session before its subagents.
pub(super) fn find(source: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    walk(source, 0, &mut found);
    found.sort_by_cached_key(|path| {
        (path.components().count(), path.metadata().and_then(|file| file.modified()).ok())
    });
    found
}

struct Transcript {
    recorder: Recorder,
    /// Where it started.
    dir: Option<PathBuf>,
    post: Post,
    is_subagents: bool,
    /// Calls that have had no result yet, by id.
    open: HashMap<String, ToolUse>,
    /// The agent's latest text, which ends its turn if nothing follows.
    last_message: Option<Row>,
}

impl Transcript {
    fn row(&self, name: &str, time: Time, event: NewEvent) -> Row {
        Row {
            name: format!("claude\0{name}"),
            subject: None,
            dir: self.dir.clone(),
            event: NewEvent { happened: Some(time), ..event },
            task: None,
        }
    }

    /// `name` tells the block from all others, also where a resumed session repeats it.
    fn block(
        &mut self,
        import: &Import,
        line: &Value,
        block: &Value,
        name: &str,
        time: Time,
    ) -> Vec<Row> {
        let hook = |event: &str, fields: Value| {
            CLAUDE_CODE.read(&Object::of(Some(&rpc::raw(&fields))).with("hook_event_name", event))
        };
        match (line["type"].as_str(), block["type"].as_str(), block["text"].as_str()) {
            (Some("user"), _, Some(text))
                if !self.is_subagents
                    && line["isMeta"] != true
                    && line["isCompactSummary"] != true
                    && line["isSidechain"] != true =>
            {
                let prompt = own_words(text).map(|text| {
                    self.recorder
                        .event(EventKind::Prompt, json!({"text": self.recorder.long_text(&text)}))
                });
                prompt.map_or(Vec::new(), |prompt| {
                    self.last_message
                        .take()
                        .into_iter()
                        .chain([self.row(name, time, prompt)])
                        .collect()
                })
            }
            (Some("assistant"), _, Some(text))
                if self.is_subagents || line["isSidechain"] != true =>
            {
                let kind = if self.is_subagents {
                    EventKind::SubagentStop
                } else {
                    EventKind::SessionStop
                };
                self.last_message = Some(self.row(
                    name,
                    time,
                    self.recorder.event(kind, json!({"message": self.recorder.long_text(text)})),
                ));
                Vec::new()
            }
            (_, Some("tool_use"), _) => {
                let event = hook(
                    "PreToolUse",
                    json!({"tool_name": block["name"], "tool_input": block["input"]}),
                );
                let Some((Step::Before { mut tool, .. }, Some(action))) =
                    event.map(|event| (event.step, event.action))
                else {
                    return Vec::new();
                };
                let dir = line["cwd"]
                    .as_str()
                    .map(Path::new)
                    .or(self.dir.as_deref())
                    .unwrap_or(Path::new("/"));
                describe(&self.post.guard(dir, import.context.env()), action, &mut tool);
                let id = block["id"].as_str().unwrap_or(name);
                let row = self.row(id, time, self.recorder.call(EventKind::Call, &tool, json!({})));
                self.last_message = None;
                self.open.insert(id.into(), tool);
                vec![row]
            }
            (_, Some("tool_result"), _) => {
                let Some((id, tool)) =
                    self.open.remove_entry(block["tool_use_id"].as_str().unwrap_or_default())
                else {
                    return Vec::new();
                };
                let event = hook(
                    if block["is_error"] == true { "PostToolUseFailure" } else { "PostToolUse" },
                    json!({"tool_response": block["content"]}),
                );
                let Some(Step::After { mut outcome, .. }) = event.map(|event| event.step) else {
                    return Vec::new();
                };
                let has_ended =
                    Object::of(Some(&tool.arguments)).get("run_in_background") != Some(true);
                outcome.ok = has_ended.then(|| block["is_error"] != true);
                outcome.output.truncate(if tool.evidence.is_private || tool.is_ours {
                    0
                } else {
                    usize::MAX
                });
                let result = self.recorder.tool_event(
                    EventKind::CallResult,
                    &tool,
                    &tool.files,
                    self.recorder.outcome(&outcome),
                );
                let events =
                    [result].into_iter().chain(self.recorder.evidence(&tool, &outcome)).enumerate();
                events
                    .map(|(at, event)| Row {
                        subject: Some(format!("claude\0{id}")),
                        ..self.row(&format!("{id}\0{at}"), time, event)
                    })
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Import<'_> {
    fn begin(&mut self, path: &Path, line: &Value, time: Time) -> anyhow::Result<Transcript> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let (session, dir) = (
            line["sessionId"].as_str().unwrap_or(&name),
            line["cwd"].as_str().map(PathBuf::from).filter(|dir| dir.is_absolute()),
        );
        let dir = dir
            .map(|dir| dir.canonicalize().unwrap_or(dir))
            .or_else(|| self.context.names_project().then(|| self.context.base_dir()));
        let (mut recorder, is_subagents) = (
            self.recorder(session, CLAUDE_CODE.name(), dir.as_deref()),
            name.starts_with("agent-"),
        );
        recorder.actor.agent += &if is_subagents { format!("/{name}") } else { String::new() };
        let post = guard::post(
            self.context,
            self.context.env(),
            dir.as_deref().unwrap_or(Path::new("/")),
            None,
        );
        let transcript = Transcript {
            recorder,
            dir,
            post,
            is_subagents,
            open: HashMap::new(),
            last_message: None,
        };
        if !is_subagents {
            let start = transcript.recorder.event(EventKind::SessionStart, json!({"client": CLAUDE_CODE.name(), "source": "startup", "transcript": path.to_string_lossy()}));
            self.add(transcript.row(session, time, start))?;
        }
        Ok(transcript)
    }

    pub(super) fn transcript(&mut self, path: &Path) -> anyhow::Result<()> {
        let mut read: Option<Transcript> = None;
        self.lines(path, |import, line| {
            let (is_message, content) = (
                line["type"] == "user" || line["type"] == "assistant",
                &line["message"]["content"],
            );
            let Some(time) =
                time_of(&line["timestamp"]).filter(|_| is_message && !content.is_null())
            else {
                import.skip("transcript lines that are no message", 1);
                return Ok(());
            };
            let transcript = match &mut read {
                Some(transcript) => transcript,
                None => read.insert(import.begin(path, &line, time)?),
            };
            let name = line["uuid"].as_str().map_or_else(
                || blake3::hash(line.to_string().as_bytes()).to_string(),
                str::to_owned,
            );
            let plain = [json!({"text": content.as_str()})];
            for (at, block) in
                content.as_array().map_or(&plain[..], Vec::as_slice).iter().enumerate()
            {
                transcript
                    .block(import, &line, block, &format!("{name}\0{at}"), time)
                    .into_iter()
                    .try_for_each(|row| import.add(row))?;
            }
            Ok(())
        })?;
        read.and_then(|transcript| transcript.last_message).map_or(Ok(()), |row| self.add(row))
    }
}

//! The hosts' built-in tools: what each would do, and how its result reads. No two hosts use one
//! name for different tools, so one table serves all.

use serde_json::Value;
use serde_json::value::RawValue;

use super::first_text;
use crate::index::json::fingerprint;
use crate::managers::sessions::{Outcome, ToolUse};
use crate::policy::paths;
use crate::policy::shell::{self, Access, Touch, Word};
use crate::rpc::{self, Object};

const PATH_FIELDS: [&str; 7] = [
    "file_path",
    "path",
    "notebook_path",
    "absolute_path",
    "target_file",
    "dir_path",
    "target_notebook",
];
/// Their values are the contents of files, which stay out of the record.
const CONTENT_FIELDS: [&str; 8] =
    ["content", "contents", "old_string", "new_string", "edits", "new_source", "patch", "input"];
/// They change nothing, and name no file whose content they would show.
const HARMLESS: [&str; 14] = [
    "Glob",
    "LS",
    "glob",
    "list_directory",
    "WebSearch",
    "google_web_search",
    "TodoWrite",
    "write_todos",
    "update_plan",
    "AskUserQuestion",
    "ToolSearch",
    "TaskOutput",
    "TaskStop",
    "KillShell",
];
const MAX_ARGUMENT_BYTES: usize = 2 << 20;
/// Of each end of a result.
const OUTPUT_BYTES: usize = 128 << 10;

pub enum Action {
    Shell {
        command: String,
        dir: Option<String>,
    },
    /// `may_change` is for a tool that could also change what it does not name.
    Files {
        touches: Vec<Touch>,
        may_change: bool,
    },
}

fn touch(
    accesses: &[Access],
    paths: impl IntoIterator<Item = String>,
    is_tree: bool,
) -> Vec<Touch> {
    let each = |path: String| {
        accesses.iter().map(move |&access| Touch {
            access,
            path: Word::new(paths::without_file_scheme(&path)),
            is_tree,
        })
    };
    paths.into_iter().flat_map(each).collect()
}

fn built_in(name: &str, input: &Object) -> Option<Action> {
    let (path, list) = (
        || first_text(input, &PATH_FIELDS),
        |field| input.get::<Vec<String>>(field).unwrap_or_default(),
    );
    let touches = match name {
        _ if super::hosts().any(|host| host.shell_tools.contains(&name)) => {
            let words =
                || shlex::try_join(list("command").iter().map(String::as_str)).unwrap_or_default();
            let dir = first_text(
                input,
                &["working_directory", "dir_path", "directory", "workdir", "cwd"],
            );
            return Some(Action::Shell {
                command: first_text(input, &["command", "cmd"]).unwrap_or_else(words),
                dir,
            });
        }
        "Read" | "NotebookRead" | "read_file" | "view_image" => {
            touch(&[Access::Read], path(), false)
        }
        "read_many_files" => {
            touch(&[Access::Read], [list("include"), list("paths")].concat(), true)
        }
        "Grep" | "grep_search" | "search_file_content" => {
            let chosen = first_text(input, &["glob", "include_pattern", "include"])
                .map(|glob| format!("{}/{glob}", path().unwrap_or(".".into())));
            touch(&[Access::Read], path().into_iter().chain(chosen), true)
        }
        "Write" | "write_file" => touch(&[Access::Replace], path(), false),
        // An edit's result shows the lines around it.
        "Edit" | "MultiEdit" | "NotebookEdit" | "EditNotebook" | "StrReplace" | "replace" => {
            touch(&[Access::Read, Access::Write], path(), false)
        }
        "Delete" => touch(&[Access::Delete], path(), true),
        "apply_patch" => shell::patched(
            &first_text(input, &["command", "patch", "input"])
                .unwrap_or_else(|| list("command").join("\n")),
        ),
        _ if HARMLESS.contains(&name) => Vec::new(),
        _ => return None,
    };
    Some(Action::Files { touches, may_change: false })
}

/// What a tool that we do not know would do to the paths in its arguments, going by its name.
fn guessed(name: &str, arguments: &str) -> Action {
    // A tool of a code host names files that are not on this machine.
    let is_remote =
        ["\"owner\"", "\"repo\"", "\"project_id\""].iter().any(|field| arguments.contains(field));
    let named = paths::in_arguments(name, arguments).filter(|_| !is_remote);
    Action::Files {
        touches: named.flat_map(|(path, access)| touch(access.as_slice(), [path], false)).collect(),
        may_change: true,
    }
}

/// `mcp` is the server and its own name for the tool, where the event gives them apart.
pub(super) fn read(
    event: &Object,
    name: &str,
    input: Option<&RawValue>,
    mcp: Option<(&str, &str)>,
) -> (ToolUse, Action) {
    let (mut fields, json) = (Object::of(input), input.map_or("{}", RawValue::get));
    let mcp = mcp.or_else(|| name.strip_prefix("mcp__")?.split_once("__"));
    let is_ours = mcp.is_some_and(|(server, tool)| {
        ["evokore", "evokore-mcp"].iter().any(|ours| server.ends_with(ours))
            || crate::server::is_native(tool) && (server.is_empty() || tool.contains('_'))
    });
    let action = match mcp {
        // It passes the gate.
        Some(_) if is_ours => Action::Files { touches: Vec::new(), may_change: false },
        Some((_, tool)) => guessed(tool, json),
        None => built_in(name, &fields).unwrap_or_else(|| guessed(name, json)),
    };
    let digest = match &action {
        Action::Shell { command, dir } => {
            fields.set("command", command);
            fingerprint(
                command,
                Some(&rpc::raw(
                    &dir.as_ref().filter(|dir| Some(*dir) != event.get("cwd").as_ref()),
                )),
            )
        }
        _ => fingerprint(mcp.map_or(name, |(_, tool)| tool), input),
    };
    for (field, value) in &mut fields.0 {
        let is_content =
            CONTENT_FIELDS.contains(&field.as_str()) && mcp.is_none() || name == "apply_patch";
        if is_content || is_ours || json.len() > MAX_ARGUMENT_BYTES {
            *value = rpc::raw(&format!("[{} bytes]", value.get().len()));
        }
    }
    let tool = ToolUse {
        id: first_text(event, &["tool_use_id"]),
        name: name.into(),
        arguments: rpc::on_one_line(&rpc::raw(&fields)),
        digest: digest.to_hex().to_string(),
        is_shell: matches!(action, Action::Shell { .. }),
        is_ours,
        ..ToolUse::default()
    };
    (tool, action)
}

fn gather(value: &Value, text: &mut String) {
    match value {
        Value::String(part) => text.extend([part.as_str(), "\n"]),
        Value::Array(parts) => parts.iter().for_each(|part| gather(part, text)),
        // The others repeat the result, or the file that the agent wrote itself.
        Value::Object(fields) => {
            let is_result = |name: &str| {
                ![
                    "returnDisplay",
                    "originalFile",
                    "structuredPatch",
                    "oldString",
                    "newString",
                    "type",
                ]
                .contains(&name)
            };
            fields
                .iter()
                .filter(|(name, _)| is_result(name))
                .for_each(|(_, part)| gather(part, text));
        }
        _ => {}
    }
}

/// Reads the first of `fields` that the event has.
pub(super) fn outcome(event: &Object, fields: &[&str]) -> Outcome {
    let mut result: Value = fields.iter().find_map(|field| event.get(field)).unwrap_or_default();
    if let Some(inner @ Value::Object(_)) =
        result.as_str().and_then(|json| serde_json::from_str(json).ok())
    {
        result = inner;
    }
    let mut output = String::new();
    gather(&result, &mut output);
    // Hosts write it in the first or the last lines. Further in, it is the command's own text.
    let ends = output
        .lines()
        .take(1)
        .chain(output.lines().rev().take(6).filter(|_| result.get("llmContent").is_some()));
    let said = ends.filter(|_| result.get("stdout").is_none()).find_map(|line| {
        ["Exit code ", "Exit code: ", "Exit Code: "]
            .iter()
            .find_map(|start| line.strip_prefix(start)?.trim().parse().ok())
    });
    let exit_code = ["/exitCode", "/exit_code", "/metadata/exit_code"]
        .iter()
        .find_map(|field| result.pointer(field)?.as_i64())
        .or(said);
    let has_failed = result["isError"] == true || result["error"].is_object();
    if output.len() > 2 * OUTPUT_BYTES {
        output.replace_range(
            output.floor_char_boundary(OUTPUT_BYTES)
                ..output.ceil_char_boundary(output.len() - OUTPUT_BYTES),
            "\n",
        );
    }
    Outcome {
        ok: if has_failed { Some(false) } else { exit_code.map(|code| code == 0) },
        exit_code,
        ms: ["duration_ms", "duration"]
            .iter()
            .find_map(|field| event.get::<f64>(field))
            .map(|ms| ms as u64),
        is_interrupted: event.get("is_interrupt") == Some(true) || result["interrupted"] == true,
        output,
    }
}

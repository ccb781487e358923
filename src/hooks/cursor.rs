//! Cursor's dialect. Only its events for the shell and for MCP can ask.

use serde_json::{Value, json};

use super::dialect::{Dialect, TIMEOUT_SECONDS};
use super::{Answer, Reading, first_text, text, tools};
use crate::managers::sessions::Step;
use crate::policy::guard::Level;
use crate::rpc::{self, Object};

const PERMISSION_EVENTS: [&str; 5] =
    ["preToolUse", "beforeShellExecution", "beforeMCPExecution", "beforeReadFile", "subagentStart"];

/// It has better events for these two, and they would otherwise arrive twice.
const NEITHER_SHELL_NOR_MCP: &str = "^(?!Shell$|MCP:)";

pub const CURSOR: Dialect = Dialect {
    names: &["cursor"],
    events: "beforeShellExecution beforeMCPExecution preToolUse postToolUse postToolUseFailure \
        sessionStart beforeSubmitPrompt stop subagentStart subagentStop preCompact sessionEnd",
    file: "hooks.json",
    entry: |event, command| match event {
        "preToolUse" => {
            json!({"command": command, "matcher": NEITHER_SHELL_NOR_MCP, "timeout": TIMEOUT_SECONDS})
        }
        _ => json!({"command": command, "timeout": TIMEOUT_SECONDS}),
    },
    extra: Some(|file, launch| match launch.is_some() && file.value()["version"].is_null() {
        true => file.set(&["version"], &json!(1)).map(|()| None),
        false => Ok(None),
    }),
    shell_tools: &["Shell"],
    shares_relay: true,
    remark: None,
    read,
    write,
    needs_reply: true,
};

fn read(name: &str, input: &Object) -> Option<Reading> {
    let tool = || {
        let own = |field| rpc::raw(&Object::default().with(field, &text(input, field)));
        // Some events give the input as JSON in a string.
        let given = input.get::<String>("tool_input").and_then(|json| rpc::parse(&json));
        let (named, given) =
            (text(input, "tool_name"), given.as_deref().or(input.raw("tool_input")));
        let server = first_text(input, &["mcp_server_name", "command", "url"]).unwrap_or_default();
        match name {
            "beforeShellExecution" | "afterShellExecution" => {
                tools::read(input, "Shell", Some(&own("command")), None)
            }
            "beforeReadFile" => tools::read(input, "Read", Some(&own("file_path")), None),
            "afterFileEdit" => tools::read(input, "Write", Some(&own("file_path")), None),
            "beforeMCPExecution" | "afterMCPExecution" => {
                tools::read(input, &format!("MCP:{named}"), given, Some((&server, &named)))
            }
            _ => {
                tools::read(input, &named, given, named.strip_prefix("MCP:").map(|tool| ("", tool)))
            }
        }
    };
    let step = match name {
        "preToolUse" | "beforeShellExecution" | "beforeMCPExecution" | "beforeReadFile" => {
            let ((tool, action), can_ask) = (tool(), name.ends_with("Execution"));
            return Some((Step::Before { tool, finding: None, can_ask }, Some(action), false));
        }
        "postToolUse"
        | "postToolUseFailure"
        | "afterShellExecution"
        | "afterMCPExecution"
        | "afterFileEdit" => {
            let (tool, action) = tool();
            let mut outcome =
                tools::outcome(input, &["tool_output", "error_message", "output", "result_json"]);
            outcome.ok = if name == "postToolUseFailure" {
                Some(false)
            } else {
                outcome.ok.or((!tool.is_shell).then_some(true))
            };
            return Some((
                Step::After { tool, outcome, injections: Vec::new() },
                Some(action),
                name == "postToolUse",
            ));
        }
        "sessionStart" => Step::Start { source: "startup".into(), model: input.get("model") },
        "beforeSubmitPrompt" => Step::Prompt { text: text(input, "prompt") },
        "stop" => Step::Stop {
            message: String::new(),
            is_continued: input.get::<u64>("loop_count").is_some_and(|count| count > 0),
            may_hold: !["aborted", "error"].contains(&text(input, "status").as_str()),
        },
        "subagentStart" => Step::SubagentStart,
        "subagentStop" => Step::SubagentStop { message: text(input, "summary") },
        "preCompact" => Step::Compact { trigger: text(input, "trigger"), is_certain: true },
        "sessionEnd" => Step::End { reason: text(input, "reason") },
        _ => return None,
    };
    Some((step, None, name == "sessionStart"))
}

fn write(event: &str, answer: &Answer) -> Value {
    let Answer { level, reason, context, warning } = answer;
    match event {
        // Cursor blocks on an answer of the wrong shape, and still asks the user after `allow`.
        _ if PERMISSION_EVENTS.contains(&event) => {
            json!({"permission": level, "user_message": format!("{reason} {warning}").trim(), "agent_message": reason})
        }
        "beforeSubmitPrompt" => json!({"continue": true, "user_message": warning}),
        "stop" => json!({"followup_message": (*level == Level::Deny).then_some(reason)}),
        "sessionStart" | "postToolUse" => {
            json!({"additional_context": format!("{context}\n{warning}").trim()})
        }
        _ => json!({}),
    }
}

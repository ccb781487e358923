//! Gemini CLI's dialect. Its `ask` would turn a denial by the user's own policy into a question,
//! so it counts as a host that cannot ask.

use serde_json::{Value, json};

use super::dialect::{Dialect, TIMEOUT_SECONDS, nested};
use super::{Answer, Reading, text, tools};
use crate::managers::sessions::Step;
use crate::policy::guard::Level;
use crate::rpc::Object;

pub const GEMINI: Dialect = Dialect {
    names: &["gemini", "gemini-cli"],
    events: "BeforeTool AfterTool SessionStart BeforeAgent AfterAgent PreCompress SessionEnd",
    file: "settings.json",
    entry: |_, command| nested(command, 1000 * TIMEOUT_SECONDS),
    extra: None,
    shell_tools: &["run_shell_command"],
    shares_relay: false,
    remark: None,
    read,
    write,
    needs_reply: false,
};

fn read(name: &str, input: &Object) -> Option<Reading> {
    let tool = || {
        let context = Object::of(input.raw("mcp_context"));
        let (named, server, own) =
            (text(input, "tool_name"), text(&context, "server_name"), text(&context, "tool_name"));
        let mcp = (!own.is_empty()).then_some((server.as_str(), own.as_str()));
        tools::read(
            input,
            &named,
            input.raw("tool_input"),
            mcp.or_else(|| named.strip_prefix("mcp_")?.split_once('_')),
        )
    };
    let step = match name {
        "BeforeTool" => {
            let (tool, action) = tool();
            return Some((
                Step::Before { tool, finding: None, can_ask: false },
                Some(action),
                false,
            ));
        }
        "AfterTool" => {
            let ((tool, action), mut outcome) = (tool(), tools::outcome(input, &["tool_response"]));
            // It names an exit code only if that is not zero, and a command that ran out has `Output:`.
            let says = |field| {
                outcome.output.lines().any(|line| {
                    line.strip_prefix(field).is_some_and(|rest| rest.trim() != "(none)")
                })
            };
            let is_pending = Object::of(input.raw("tool_input")).get("is_background") == Some(true);
            let has_ended =
                says("Output:") && !is_pending && !says("Signal:") && !says("Background PIDs:");
            outcome.ok = outcome.ok.or((has_ended || !tool.is_shell).then_some(true));
            return Some((
                Step::After { tool, outcome, injections: Vec::new() },
                Some(action),
                true,
            ));
        }
        "SessionStart" => Step::Start { source: text(input, "source"), model: None },
        "BeforeAgent" => Step::Prompt { text: text(input, "prompt") },
        "AfterAgent" => {
            let is_continued = input.get("stop_hook_active") == Some(true);
            Step::Stop { message: text(input, "prompt_response"), is_continued, may_hold: true }
        }
        // With `auto` it is sent before Gemini has decided whether to compress.
        "PreCompress" => Step::Compact {
            trigger: text(input, "trigger"),
            is_certain: text(input, "trigger") != "auto",
        },
        "SessionEnd" => Step::End { reason: text(input, "reason") },
        _ => return None,
    };
    Some((step, None, ["SessionStart", "BeforeAgent"].contains(&name)))
}

fn write(event: &str, answer: &Answer) -> Value {
    let Answer { level, reason, context, warning } = answer;
    json!({
        "decision": (*level != Level::Allow).then_some("deny"),
        "reason": reason,
        "systemMessage": warning,
        "hookSpecificOutput": (!context.is_empty()).then(|| json!({"hookEventName": event, "additionalContext": context})),
    })
}

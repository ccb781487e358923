//! Claude Code's dialect, which Codex shares but for its gaps: it cannot ask, it reports no exit
//! codes, and it runs the tool if the answer has a field that it does not know.

use serde_json::{Value, json};

use super::dialect::{Dialect, TIMEOUT_SECONDS, nested};
use super::install::{Launch, runs};
use super::{Answer, Reading, text, tools};
use crate::config::SettingsFile;
use crate::managers::sessions::Step;
use crate::policy::guard::Level;
use crate::rpc::Object;

pub const CLAUDE_CODE: Dialect = Dialect {
    names: &["claude-code", "claude"],
    events: "PreToolUse PostToolUse SessionStart UserPromptSubmit Stop SubagentStart SubagentStop \
        PreCompact SessionEnd PostToolUseFailure StopFailure",
    file: "settings.json",
    // The most that Codex allows at the end.
    entry: |event, command| {
        nested(command, if event == "SessionEnd" { 3 } else { TIMEOUT_SECONDS })
    },
    extra: Some(set_status_line),
    shell_tools: &["Bash", "PowerShell", "Monitor"],
    shares_relay: false,
    remark: None,
    read: |name, input| read(false, name, input),
    write,
    needs_reply: false,
};

pub const CODEX: Dialect = Dialect {
    names: &["codex"],
    events: "PreToolUse PostToolUse SessionStart UserPromptSubmit Stop SubagentStart SubagentStop \
        PreCompact SessionEnd",
    file: "hooks.json",
    extra: None,
    shell_tools: &["Bash", "shell", "local_shell", "exec_command", "shell_command"],
    remark: Some("Codex runs it only once you trust it under /hooks"),
    read: |name, input| read(true, name, input),
    ..CLAUDE_CODE
};

/// A status line of the user's own stays.
fn set_status_line(
    file: &mut SettingsFile,
    launch: Option<&Launch>,
) -> Result<Option<String>, String> {
    let before = file.value()["statusLine"].take();
    let is_ours = runs(&before, "statusline");
    match launch.map(|launch| launch.line(&["statusline"])) {
        Some(line) if before.is_null() || is_ours => {
            file.set(&["statusLine", "type"], &json!("command"))?;
            file.set(&["statusLine", "command"], &json!(line))?;
            Ok((before["command"] != line).then(|| format!("+ the status line: {line}")))
        }
        None if is_ours && file.remove(&["statusLine"]) => Ok(Some("- the status line".into())),
        _ => Ok(None),
    }
}

fn read(is_codex: bool, name: &str, input: &Object) -> Option<Reading> {
    let tool = || tools::read(input, &text(input, "tool_name"), input.raw("tool_input"), None);
    let message = || text(input, "last_assistant_message");
    let step = match name {
        "PreToolUse" => {
            let ((tool, action), can_ask) = (tool(), !is_codex);
            return Some((Step::Before { tool, finding: None, can_ask }, Some(action), true));
        }
        "PostToolUse" | "PostToolUseFailure" => {
            let (tool, action) = tool();
            let mut outcome = tools::outcome(input, &["tool_response", "error"]);
            let is_reported = !is_codex || !tool.is_shell;
            let is_pending = tool.name == "Monitor"
                || Object::of(input.raw("tool_input")).get("run_in_background") == Some(true)
                || Object::of(input.raw("tool_response"))
                    .get::<String>("backgroundTaskId")
                    .is_some();
            outcome.ok =
                outcome.ok.or(is_reported.then_some(name == "PostToolUse")).filter(|_| !is_pending);
            return Some((
                Step::After { tool, outcome, injections: Vec::new() },
                Some(action),
                true,
            ));
        }
        "SessionStart" => Step::Start { source: text(input, "source"), model: input.get("model") },
        "UserPromptSubmit" => Step::Prompt { text: text(input, "prompt") },
        "Stop" | "StopFailure" => {
            let is_continued = input.get("stop_hook_active") == Some(true);
            Step::Stop { message: message(), is_continued, may_hold: name == "Stop" }
        }
        "SubagentStart" => Step::SubagentStart,
        "SubagentStop" => Step::SubagentStop { message: message() },
        "PreCompact" => Step::Compact { trigger: text(input, "trigger"), is_certain: true },
        "SessionEnd" => Step::End { reason: text(input, "reason") },
        _ => return None,
    };
    Some((step, None, ["SessionStart", "UserPromptSubmit"].contains(&name)))
}

fn write(event: &str, answer: &Answer) -> Value {
    let Answer { level, reason, context, warning } = answer;
    let mut output = json!({"systemMessage": warning});
    match level {
        Level::Allow if context.is_empty() => {}
        Level::Allow => {
            output["hookSpecificOutput"] =
                json!({"hookEventName": event, "additionalContext": context})
        }
        _ if event == "PreToolUse" => {
            output["hookSpecificOutput"] = json!({"hookEventName": event, "permissionDecision": level, "permissionDecisionReason": reason});
        }
        _ => (output["decision"], output["reason"]) = ("block".into(), reason.as_str().into()),
    }
    output
}

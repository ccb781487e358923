//! An event in a line, for `evokore replay` and the dashboard.

use serde_json::Value;

use super::Event;
use crate::store::EventKind;

/// A call in a few words: its command, its paths or its arguments.
pub fn call_text(event: &Event, body: &Value) -> String {
    let (tool, arguments) = (event.tool.as_deref().unwrap_or_default(), &body["arguments"]);
    match arguments["command"].as_str() {
        Some(command) => format!("$ {command}"),
        None if !event.paths.is_empty() => format!("{tool} {}", event.paths.join(", ")),
        None if arguments.as_object().is_some_and(|fields| !fields.is_empty()) => {
            format!("{tool} {arguments}")
        }
        None => tool.into(),
    }
}

/// A label and a text; nothing for what only repeats the line before.
pub fn told(event: &Event) -> Option<(&'static str, String)> {
    use EventKind as Kind;
    let (body, paths) = (event.details(), event.paths.join(", "));
    let texts = |fields: &[&str]| {
        fields
            .iter()
            .filter_map(|field| body[field].as_str())
            .filter(|text| !text.is_empty())
            .collect::<Vec<_>>()
            .join(": ")
    };
    let failure = || {
        body["exitCode"].as_i64().map_or(String::new(), |code| format!("exit {code} "))
            + &texts(&["errorCode", "error"])
    };
    let is_by_edit = event.tool.as_deref() == Some("hook") || body["cause"] == "its turn ended";
    Some(match event.kind {
        _ if body.get("erasedBy").is_some() => ("erased", format!("{} {paths}", event.kind)),
        Kind::Prompt => ("prompt", texts(&["text"])),
        Kind::Call if event.has_failed() => {
            ("FAILED", format!("{}: {}", call_text(event, &body), failure()))
        }
        Kind::Call if body["asked"] == true => {
            ("ASKED", format!("{} ({})", call_text(event, &body), texts(&["rule"])))
        }
        Kind::Call => ("call", call_text(event, &body)),
        Kind::CallResult if event.has_failed() => {
            ("FAILED", format!("{}: {}", event.tool.as_deref()?, failure()))
        }
        Kind::CallRefuse => {
            ("REFUSED", format!("{} ({})", call_text(event, &body), texts(&["rule"])))
        }
        Kind::ClaimRefuse => ("REFUSED", format!("claim: {}", texts(&["why"]))),
        Kind::FileWrite => ("wrote", paths),
        Kind::FileDelete => ("deleted", paths),
        Kind::Test => ("tests", texts(&["outcome", "summary"])),
        Kind::ApprovalRequest => {
            ("APPROVAL", format!("asked for {}: {}", texts(&["id"]), call_text(event, &body)))
        }
        Kind::ApprovalUse => ("APPROVED", format!("{} by a person, and used", texts(&["id"]))),
        Kind::SessionStop => {
            (if body["held"] == true { "held" } else { "said" }, texts(&["message"]))
        }
        Kind::OperationPrescribe => ("declared", texts(&["objective"])),
        Kind::OperationReport => ("reported", texts(&["status", "outcome", "summary"])),
        Kind::TaskChange => ("task", format!("#{} {}", body["id"], texts(&["action", "text"]))),
        Kind::Injection => (
            "INJECTED",
            format!("a result of {} matched {}", event.tool.as_deref()?, body["rules"]),
        ),
        Kind::Gap => ("GAP", format!("events were not recorded: {}", texts(&["cause"]))),
        Kind::JobQueue => ("queued", texts(&["id", "label", "command"])),
        Kind::JobStart => ("started", texts(&["id", "label", "branch"])),
        Kind::JobRetry | Kind::JobEnd | Kind::RunEnd => {
            let label = match body["status"].as_str() {
                Some("succeeded") => "succeeded",
                Some("stopped") => "stopped",
                Some("lost") => "LOST",
                Some(_) => "FAILED",
                None => "retried",
            };
            (label, format!("{} {}{}", texts(&["id", "label", "name"]), failure(), texts(&["why"])))
        }
        Kind::ScriptEnd => ("script", texts(&["id", "status", "errorCode"])),
        Kind::RunStart => {
            (if body["resumed"] == true { "resumed" } else { "plan" }, texts(&["id", "name"]))
        }
        Kind::ClaimAcquire | Kind::ClaimRelease
            if event.tool.is_none() && event.agent.starts_with("FA-") =>
        {
            (
                "claim",
                format!("{} {paths} for {}", &event.kind.name()["claim.".len()..], event.agent),
            )
        }
        Kind::CallResult | Kind::Git => return None,
        Kind::ClaimAcquire | Kind::ClaimRelease if is_by_edit => return None,
        kind => {
            let (label, verb) = kind.name().split_once('.').unwrap_or((kind.name(), ""));
            (
                label,
                format!(
                    "{verb} {paths} {}",
                    texts(&["client", "type", "id", "reason", "cause", "trigger", "message"])
                ),
            )
        }
    })
}

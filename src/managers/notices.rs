//! The log as EVOKORE's ten events, which plugins and webhooks are sent.

use serde::Serialize;
use serde_json::{Value, json};

use crate::store::{Body, Envelope, EventKind, Seq, StoreError, View};

pub const EVENTS: [&str; 10] = [
    "tool_call",
    "tool_error",
    "session_start",
    "session_end",
    "session_resumed",
    "approval_requested",
    "approval_granted",
    "plugin_loaded",
    "plugin_unloaded",
    "plugin_load_error",
];
/// Bounds one reading of the log.
const BATCH: usize = 256;

/// EVOKORE's envelope.
#[derive(Clone, Debug, Serialize)]
pub struct Notice {
    /// The same each time that it is sent.
    pub id: String,
    pub timestamp: String,
    pub event: &'static str,
    pub data: Value,
}

/// The notices of the next events that are `wanted`, and the last event that was looked at.
pub fn after(
    view: &View,
    mut last: Seq,
    is_native: fn(&str) -> bool,
    wanted: impl Fn(&Envelope) -> bool,
) -> Result<(Vec<(Seq, Notice)>, Seq), StoreError> {
    let mut notices = Vec::new();
    for row in view.events_after(last)?.take(BATCH) {
        let (event, body) = row?;
        last = event.seq;
        if let Some(Body::Kept { json, .. }) = body.filter(|_| !event.is_imported && wanted(&event))
        {
            let told = tell(&event, serde_json::from_str(&json).unwrap_or_default(), is_native);
            notices.extend(told.into_iter().map(|(name, data)| {
                let mut random = [0; 16];
                blake3::Hasher::new()
                    .update(&event.hash())
                    .update(name.as_bytes())
                    .finalize_xof()
                    .fill(&mut random);
                (
                    event.seq,
                    Notice {
                        id: uuid::Builder::from_random_bytes(random).into_uuid().to_string(),
                        timestamp: event.time.to_string(),
                        event: name,
                        data,
                    },
                )
            }));
        }
    }
    Ok((notices, last))
}

fn tell(event: &Envelope, body: Value, is_native: fn(&str) -> bool) -> Vec<(&'static str, Value)> {
    use EventKind as Kind;
    let (tool, arguments) = (
        event.tool.as_deref().unwrap_or_default(),
        body.get("arguments").filter(|given| !given.is_null()).cloned().unwrap_or(json!({})),
    );
    let (source, session) = (
        if is_native(tool) { "native" } else { body["source"].as_str().unwrap_or("proxied") },
        &event.actor.session.0,
    );
    let transport = body["transport"].as_str().unwrap_or("stdio");
    let call = || ("tool_call", json!({"tool": tool, "source": source, "arguments": arguments}));
    let error = (body["ok"] == false).then(|| {
        ("tool_error", json!({"tool": tool, "arguments": arguments, "error": body["error"]}))
    });
    match event.kind {
        Kind::Call => [call()].into_iter().chain(error).collect(),
        Kind::CallResult => Vec::from_iter(error),
        Kind::CallRefuse => vec![call()],
        Kind::SessionStart if body["resumed"] == true => {
            vec![("session_resumed", json!({"sessionId": session}))]
        }
        Kind::SessionStart => {
            vec![("session_start", json!({"transport": transport, "sessionId": session}))]
        }
        Kind::SessionEnd => vec![(
            "session_end",
            json!({"transport": transport, "reason": body["reason"].as_str().unwrap_or("closed"), "sessionId": session}),
        )],
        Kind::ApprovalRequest => vec![
            call(),
            (
                "approval_requested",
                json!({"tool": tool, "source": source, "tokenPrefix": body["id"]}),
            ),
        ],
        Kind::ApprovalGrant => vec![("approval_granted", json!({"tool": tool, "source": source}))],
        Kind::Plugin => EVENTS
            .iter()
            .filter(|name| body["event"] == **name)
            .map(|name| (*name, body["data"].clone()))
            .collect(),
        Kind::ApprovalDeny | Kind::ApprovalUse => Vec::new(),
        // A native change is its own record of the call.
        _ => is_native(tool).then(call).into_iter().collect(),
    }
}

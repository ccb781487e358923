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

pub type IsNative = fn(&str) -> bool;

/// An event whose body is still there.
pub struct Record {
    pub event: Envelope,
    pub body: Value,
}

impl Record {
    /// Whether it tells how a tool call went. A call that is recorded before it runs has no outcome yet.
    pub fn ends_call(&self, is_native: IsNative) -> bool {
        use EventKind as Kind;
        match self.event.kind {
            Kind::Call => !(self.body["ok"].is_null() && self.body["ms"].is_null()),
            Kind::CallResult | Kind::CallRefuse | Kind::ApprovalRequest => true,
            _ => is_native_change(&self.event, is_native),
        }
    }
}

/// A native change is its own record of the call.
fn is_native_change(event: &Envelope, is_native: IsNative) -> bool {
    use EventKind as Kind;
    !matches!(event.kind, Kind::ApprovalGrant | Kind::ApprovalDeny | Kind::ApprovalUse)
        && event.tool.as_deref().is_some_and(is_native)
}

/// The next events that are `wanted`, and the last event that was looked at.
pub fn records_after(
    view: &View,
    mut last: Seq,
    wanted: impl Fn(&Envelope) -> bool,
) -> Result<(Vec<Record>, Seq), StoreError> {
    let mut records = Vec::new();
    for row in view.events_after(last)?.take(BATCH) {
        let (event, body) = row?;
        last = event.seq;
        if let Some(Body::Kept { json, .. }) = body.filter(|_| !event.is_imported && wanted(&event))
        {
            records.push(Record { event, body: serde_json::from_str(&json).unwrap_or_default() });
        }
    }
    Ok((records, last))
}

/// The same, as notices.
pub fn after(
    view: &View,
    last: Seq,
    is_native: IsNative,
    wanted: impl Fn(&Envelope) -> bool,
) -> Result<(Vec<(Seq, Notice)>, Seq), StoreError> {
    let (records, last) = records_after(view, last, wanted)?;
    let notices = records
        .iter()
        .flat_map(|record| of(record, is_native).map(|notice| (record.event.seq, notice)));
    Ok((notices.collect(), last))
}

pub fn of(Record { event, body }: &Record, is_native: IsNative) -> impl Iterator<Item = Notice> {
    tell(event, body, is_native).into_iter().map(|(name, data)| Notice {
        id: id_of(event, name),
        timestamp: event.time.to_string(),
        event: name,
        data,
    })
}

/// A UUID v4 that follows from the event, and from the name of what is told of it.
pub fn id_of(event: &Envelope, name: &str) -> String {
    let mut random = [0; 16];
    blake3::Hasher::new()
        .update(&event.hash())
        .update(name.as_bytes())
        .finalize_xof()
        .fill(&mut random);
    uuid::Builder::from_random_bytes(random).into_uuid().to_string()
}

fn tell(event: &Envelope, body: &Value, is_native: IsNative) -> Vec<(&'static str, Value)> {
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
        _ if session == "doctor" => Vec::new(),
        Kind::Call => [call()].into_iter().chain(error).collect(),
        Kind::CallResult => Vec::from_iter(error),
        Kind::CallRefuse => {
            let (name, mut data) = call();
            data["refusedBy"] = body["rule"].clone();
            vec![(name, data)]
        }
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
        _ => is_native_change(event, is_native).then(call).into_iter().collect(),
    }
}

//! The bodies that are sent: EVOKORE's notices and exports, and OpenTelemetry's spans.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::endpoint::Feed;
use crate::managers::notices::{self, IsNative, Record};
use crate::managers::telemetry::{self, Metrics};
use crate::store::{EventKind, Seq, Time};

const AUDIT_VERSION: u32 = 1;
const SPAN_KIND_SERVER: u8 = 2;
const STATUS_CODE_ERROR: u8 = 2;

static INSTANCE: LazyLock<String> = LazyLock::new(random_id);

pub(super) struct Parcel {
    /// The first event that it tells of.
    pub first: Seq,
    /// Only a notice has one.
    pub nonce: Option<String>,
    pub body: String,
}

fn random_id() -> String {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string()
}

pub(super) fn of_log(feed: &Feed, records: &[Record], is_native: IsNative) -> Vec<Parcel> {
    match feed {
        Feed::Notices(wanted) => records
            .iter()
            .flat_map(|record| {
                notices::of(record, is_native)
                    .filter(|notice| wanted.iter().any(|name| name == "*" || name == notice.event))
                    .map(|notice| Parcel {
                        first: record.event.seq,
                        body: json!(notice).to_string(),
                        nonce: Some(notice.id),
                    })
            })
            .collect(),
        Feed::Audit { batch } => records
            .chunks(*batch)
            .map(|records| {
                let rows = records.iter().map(|record| audit_row(record, is_native)).collect();
                let first = &records[0].event;
                let id = notices::id_of(first, &format!("audit {}", records.len()));
                let body = export(id, "audit_export", AUDIT_VERSION, ("entries", rows));
                Parcel { first: first.seq, nonce: None, body }
            })
            .collect(),
        Feed::Traces { service } => {
            let calls: Vec<_> =
                records.iter().filter(|record| record.ends_call(is_native)).collect();
            let spans: Value = calls.iter().copied().map(span).collect();
            let body = json!({"resourceSpans": [{
                "resource": {"attributes": attributes([("service.name", Some(service.as_str()))])},
                "scopeSpans": [{"scope": {"name": "evokore", "version": crate::VERSION}, "spans": spans}],
            }]});
            let first = calls.first().map(|call| call.event.seq);
            Vec::from_iter(first.map(|first| Parcel { first, nonce: None, body: body.to_string() }))
        }
        Feed::Metrics => Vec::new(),
    }
}

pub(super) fn of_metrics(metrics: &Metrics) -> Parcel {
    let body =
        export(random_id(), "telemetry_export", telemetry::VERSION, ("metrics", json!(metrics)));
    Parcel { first: Seq::default(), nonce: None, body }
}

fn export(id: String, event: &str, version: u32, (field, content): (&str, Value)) -> String {
    let timestamp = Time::now().to_string();
    json!({"id": id, "timestamp": timestamp, "event": event, "version": version, "instanceId": *INSTANCE, field: content}).to_string()
}

fn outcome(Record { event, body }: &Record) -> &'static str {
    event.kind.bad_outcome().unwrap_or(if body["ok"] == false { "failure" } else { "success" })
}

/// Who did what, and how it went. No argument, prompt or error text goes with it.
fn audit_row(record: &Record, is_native: IsNative) -> Value {
    let Record { event, body } = record;
    let kind = event.kind.name();
    let event_type = match event.kind {
        _ if record.ends_call(is_native) => "tool_call",
        EventKind::Call => "tool_start",
        EventKind::SessionStart if body["resumed"] == true => "session_resume",
        EventKind::SessionStart => "session_create",
        EventKind::SessionEnd if body["reason"] == "expired" => "session_expire",
        _ => &kind.replace('.', "_"),
    };
    let mut row = json!({
        "timestamp": event.time.0, "eventType": event_type, "outcome": outcome(record),
        "sessionId": event.actor.session.0, "actor": event.actor.agent,
        "metadata": {"seq": event.seq.0, "hash": hex::encode(event.hash()), "kind": kind, "paths": event.paths},
    });
    if let Some(tool) = &event.tool {
        row["resource"] = json!(tool);
    }
    for field in ["rule", "ms"].into_iter().filter(|field| !body[field].is_null()) {
        row["metadata"][field] = body[field].clone();
    }
    row
}

fn attributes<const N: usize>(pairs: [(&str, Option<&str>); N]) -> Value {
    (pairs.into_iter())
        .filter_map(|(key, value)| Some(json!({"key": key, "value": {"stringValue": value?}})))
        .collect()
}

/// A session is one trace.
fn span(record: &Record) -> Value {
    let Record { event, body } = record;
    let (actor, tool) = (&event.actor, event.tool.as_deref().unwrap_or_default());
    let trace = blake3::hash(format!("{:?} {}", actor.scope.tenant, actor.session.0).as_bytes());
    let nanos = |ms: i64| (i128::from(ms.max(0)) * 1_000_000).to_string();
    let error = Some(outcome(record)).filter(|outcome| *outcome != "success");
    json!({
        "traceId": hex::encode(&trace.as_bytes()[..16]),
        "spanId": hex::encode(&event.hash()[..8]),
        "name": format!("tools/call {tool}"),
        "kind": SPAN_KIND_SERVER,
        "startTimeUnixNano": nanos(event.time.0.saturating_sub(body["ms"].as_i64().unwrap_or(0))),
        "endTimeUnixNano": nanos(event.time.0),
        "attributes": attributes([
            ("mcp.method.name", Some("tools/call")),
            ("gen_ai.tool.name", Some(tool)),
            ("gen_ai.agent.name", Some(&actor.agent)),
            ("session.id", Some(&actor.session.0)),
            ("evokore.rule", body["rule"].as_str()),
            ("error.type", error),
        ]),
        "status": error.map_or(json!({}), |_| json!({"code": STATUS_CODE_ERROR})),
    })
}

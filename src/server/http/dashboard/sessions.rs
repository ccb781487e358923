//! Sessions: their list and timelines, and EVOKORE's replay and evidence rows.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{Answer, ApiError, Asked};
use super::visit::{events, read, scopes};
use crate::managers::history::{Event, HistoryArgs, Run, call_text, runs, told};
use crate::managers::sessions::clip;
use crate::managers::when;
use crate::server::http::Web;
use crate::server::http::auth::Signed;
use crate::store::{Envelope, EventKind, Scope, Seq, TenantId, View};

const LINE_CHARS: usize = 300;
const MAX_SESSIONS: usize = 1000;
const MAX_LINES: usize = 5000;

/// An event, and what `evokore replay` says of it.
#[derive(Serialize)]
pub(super) struct Line {
    label: &'static str,
    text: String,
    event: Event,
}

impl Line {
    pub fn of(event: Event) -> Option<Self> {
        let git = || (event.kind == EventKind::Git).then_some(("git", event.text("command")?));
        let (label, text) = told(&event).or_else(git)?;
        Some(Self { label, text: clip(&text, LINE_CHARS), event })
    }
}

/// EVOKORE's name for the evidence that an event is, if it is any.
fn evidence_type(event: &Event) -> Option<&'static str> {
    match event.kind {
        EventKind::Test => Some("test-result"),
        EventKind::FileWrite | EventKind::FileDelete => Some("file-change"),
        EventKind::Git => Some("git-operation"),
        _ => None,
    }
}

/// Gives `each` a session's events, oldest first, and sums them up.
fn follow(
    view: &View,
    tenant: TenantId,
    id: &str,
    mut each: impl FnMut(Event),
) -> Result<Run, ApiError> {
    let args = HistoryArgs { session: Some(id.into()), ..HistoryArgs::default() };
    let mut run = Run::default();
    for event in events(view, tenant, args)?.oldest_first(view, Seq::default())? {
        let event = event?;
        if event.session == id {
            run.add(&event);
            each(event);
        }
    }
    Ok(run.finish())
}

fn latest(view: &View, tenant: TenantId) -> Result<Vec<Envelope>, ApiError> {
    Ok(runs::latest(view, Some(&scopes(view, tenant)?), false)?)
}

/// Leaves out the sessions that are seen not to have the text without reading their events.
fn drop_unlike(
    view: &View,
    tenant: TenantId,
    all: &mut Vec<Envelope>,
    text: &str,
) -> Result<(), ApiError> {
    let said =
        runs::intentions(view, &all.iter().map(|last| last.actor.session.0.as_str()).collect())?;
    let (projects, has) =
        (view.projects(tenant)?, |own: &String| own.to_lowercase().contains(text));
    all.retain(|Envelope { actor, .. }| {
        let is_in = |scope: &Scope| *scope == actor.scope || actor.scope.is_global();
        has(&actor.session.0)
            || has(&actor.agent)
            || projects.iter().any(|(scope, project)| is_in(scope) && has(&project.name))
            || said
                .get(&actor.session.0)
                .is_none_or(|said| said.iter().any(|(_, words)| has(words)))
    });
    Ok(())
}

fn over_http(web: &Web, tenant: TenantId) -> HashSet<String> {
    let clients = web.clients(tenant).into_iter().filter(|client| client.transport == "http");
    clients.map(|client| client.session).collect()
}

#[derive(Deserialize)]
pub(super) struct Wanted {
    r#type: Option<String>,
    status: Option<String>,
    since: Option<String>,
    /// Text in the id, agent, project or purpose.
    q: Option<String>,
    limit: Option<usize>,
}

pub(super) async fn list(
    State(web): State<Arc<Web>>,
    Signed(who): Signed,
    wanted: Asked<Wanted>,
) -> Answer<Vec<Value>> {
    let (wanted, http) = (wanted?.0, over_http(&web, who.tenant));
    let since = when::start_of("since", wanted.since.as_deref().filter(|text| !text.is_empty()))?;
    let text = wanted.q.unwrap_or_default().to_lowercase();
    let admits = |filter: &Option<String>, value: &str| {
        filter.as_deref().is_none_or(|filter| ["", "all", value].contains(&filter))
    };
    read(&web, move |view| {
        let mut rows = Vec::new();
        let mut all = latest(view, who.tenant)?;
        all.retain(|last| Some(last.time) >= since);
        if !text.is_empty() {
            drop_unlike(view, who.tenant, &mut all, &text)?;
        }
        for last in &all {
            let id = &last.actor.session.0;
            let kind = if http.contains(id) { "http" } else { "hook" };
            if rows.len() >= wanted.limit.unwrap_or(usize::MAX).min(MAX_SESSIONS) {
                break;
            } else if !admits(&wanted.r#type, kind) {
                continue;
            }
            let (mut evidence, mut first) = (0, None);
            let run = follow(view, who.tenant, id, |event| {
                evidence += u64::from(evidence_type(&event).is_some());
                first.get_or_insert(event.time);
            })?;
            let status = if run.outcome.starts_with("ended") { "ended" } else { "active" };
            let mut texts = [id, &run.agent, &run.project].into_iter().chain(&run.purpose);
            if !admits(&wanted.status, status)
                || !texts.any(|own| own.to_lowercase().contains(&text))
            {
                continue;
            }
            let [created, active] = [first.unwrap_or(last.time), last.time]
                .map(|time| if kind == "http" { json!(time.0) } else { json!(time.to_string()) });
            rows.push(json!({
                "id": id, "type": kind, "createdAt": created, "lastActivity": active,
                "status": status, "purpose": run.purpose, "replayCount": run.calls,
                "evidenceCount": evidence, "run": run,
                "metadata": {"metrics": {"replayEntries": run.calls, "evidenceEntries": evidence}},
            }));
        }
        Ok(Json(rows))
    })
    .await
}

pub(super) async fn types(State(web): State<Arc<Web>>, Signed(who): Signed) -> Answer {
    let (open, all) =
        (over_http(&web, who.tenant), read(&web, move |view| latest(view, who.tenant)).await?);
    let http = all.iter().filter(|last| open.contains(&last.actor.session.0)).count();
    Ok(Json(json!({"hook": all.len() - http, "http": http, "total": all.len()})))
}

#[derive(Deserialize)]
pub(super) struct Window {
    /// The newest lines, this many.
    limit: Option<usize>,
    #[serde(default)]
    evidence: bool,
}

pub(super) async fn timeline(
    State(web): State<Arc<Web>>,
    Signed(who): Signed,
    Path(id): Path<String>,
    window: Asked<Window>,
) -> Answer {
    let Window { limit, evidence } = window?.0;
    let limit = limit.unwrap_or(200).min(MAX_LINES);
    read(&web, move |view| {
        let (mut lines, mut earlier, mut tools) = (VecDeque::new(), 0, BTreeMap::<_, u64>::new());
        let run = follow(view, who.tenant, &id, |event| {
            if let Some(tool) = event.tool.as_ref().filter(|_| event.kind == EventKind::Call) {
                *tools.entry(tool.clone()).or_default() += 1;
            }
            if !evidence || evidence_type(&event).is_some() {
                lines.extend(Line::of(event));
            }
            if lines.len() > limit {
                earlier += u64::from(lines.pop_front().is_some());
            }
        })?;
        if run.events == 0 {
            return Err(ApiError::Missing("no session has that id"));
        }
        Ok(Json(json!({"run": run, "lines": lines, "earlier": earlier, "tools": tools})))
    })
    .await
}

pub(super) async fn replay(
    State(web): State<Arc<Web>>,
    Signed(who): Signed,
    Path(id): Path<String>,
) -> Answer<Vec<Value>> {
    read(&web, move |view| {
        let mut rows = BTreeMap::new();
        follow(view, who.tenant, &id, |event| {
            if event.kind == EventKind::Call {
                let text = call_text(&event, &event.details());
                let summary = clip(text.strip_prefix("$ ").unwrap_or(&text), 200);
                let ts = event.time.to_string();
                let row =
                    json!({"ts": ts, "tool": event.tool, "summary": summary, "outcome": "ok"});
                rows.insert(event.seq, row);
            }
            let call = event.subjects.first().filter(|_| event.kind == EventKind::CallResult);
            if let Some(row) =
                rows.get_mut(call.unwrap_or(&event.seq)).filter(|_| event.has_failed())
            {
                (row["outcome"], row["output"]) = ("error".into(), event.text("error").into());
            }
        })?;
        Ok(Json(rows.into_values().collect()))
    })
    .await
}

pub(super) async fn evidence(
    State(web): State<Arc<Web>>,
    Signed(who): Signed,
    Path(id): Path<String>,
) -> Answer<Vec<Value>> {
    read(&web, move |view| {
        let mut rows = Vec::new();
        follow(view, who.tenant, &id, |event| {
            let Some(kind) = evidence_type(&event) else { return };
            let passed = event.text("outcome").filter(|outcome| outcome != "unknown");
            rows.push(json!({
                "evidence_id": format!("E-{:03}", rows.len() + 1), "ts": event.time.to_string(),
                "type": kind, "tool": event.tool, "agent_id": event.agent, "seq": event.seq,
                "summary": event.text("command").unwrap_or_else(|| event.paths.join(", ")),
                "exit_code": event.details()["exitCode"],
                "passed": passed.map(|outcome| outcome == "passed"),
            }));
        })?;
        Ok(Json(rows))
    })
    .await
}

//! The log as EVOKORE's audit rows, and checking that it is whole.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::error::{Answer, Asked};
use super::visit::{events, read, require};
use crate::managers::access::Rank;
use crate::managers::evidence::{Audit, Fault, Findings, signer};
use crate::managers::history::{Event, HistoryArgs};
use crate::server::http::Web;
use crate::server::http::auth::Signed;
use crate::store::{EventKind, Seq, TenantId, View};

const MAX_ROWS: usize = 1000;

/// A check reads the whole log, so they take turns.
static CHECKING: Mutex<()> = Mutex::const_new(());

/// `None` for a result, which is part of its call's row.
fn type_of(kind: EventKind) -> Option<String> {
    Some(match kind {
        EventKind::CallResult => return None,
        EventKind::Call | EventKind::CallRefuse => "tool_call".into(),

        EventKind::SessionStart => "session_create".into(),
        EventKind::SessionEnd => "session_expire".into(),
        EventKind::ToolConfirm | EventKind::Skill => "config_change".into(),
        kind => kind.name().replace('.', "_"),
    })
}

fn event_type(event: &Event) -> Option<String> {
    let is_resumed = event.kind == EventKind::SessionStart && event.details()["resumed"] == true;
    if is_resumed { Some("session_resume".into()) } else { type_of(event.kind) }
}

#[derive(Deserialize)]
pub(super) struct Page {
    limit: Option<usize>,
    #[serde(default)]
    offset: usize,
}

pub(super) async fn list(
    State(web): State<Arc<Web>>,
    Signed(who): Signed,
    page: Asked<Page>,
) -> Answer<Vec<Value>> {
    require(&who, Rank::Admin)?;
    let Page { limit, offset } = page?.0;
    read(&web, move |view| {
        let (filter, mut failed) =
            (events(view, who.tenant, HistoryArgs::default())?, HashSet::new());
        let mut row = |event: Event| {
            failed.extend(event.subjects.iter().copied().filter(|_| event.has_failed()));
            let has_failed = event.has_failed() || failed.remove(&event.seq);
            let outcome =
                event.kind.bad_outcome().unwrap_or(if has_failed { "failure" } else { "success" });
            Some(json!({
                "timestamp": event.time.0, "eventType": event_type(&event)?, "outcome": outcome,
                "sessionId": event.session, "actor": event.agent, "metadata": event.body,
                "resource": event.tool.as_ref().or(event.paths.first()),
            }))
        };
        let rows = filter.newest_first(view)?.filter_map(|event| event.map(&mut row).transpose());
        let rows = rows.skip(offset).take(limit.unwrap_or(100).min(MAX_ROWS));
        Ok(Json(rows.collect::<Result<_, _>>()?))
    })
    .await
}

pub(super) async fn summary(
    State(web): State<Arc<Web>>,
    Signed(who): Signed,
) -> Answer<BTreeMap<String, u64>> {
    require(&who, Rank::Admin)?;
    read(&web, move |view| {
        let mut counts = BTreeMap::new();
        let filter = events(view, who.tenant, HistoryArgs::default())?;
        let mut plain = [0; EventKind::ALL.len()];
        for envelope in view.envelopes_after(Seq::default())? {
            match envelope? {
                other if other.actor.scope.tenant != who.tenant => {}
                start if start.kind == EventKind::SessionStart => {
                    let kind = filter.read(view, start.seq)?.as_ref().and_then(event_type);
                    kind.into_iter().for_each(|kind| *counts.entry(kind).or_default() += 1);
                }
                envelope => plain[envelope.kind as usize] += 1,
            }
        }
        for (&kind, count) in EventKind::ALL.iter().zip(plain).filter(|(_, count)| *count > 0) {
            type_of(kind).into_iter().for_each(|kind| *counts.entry(kind).or_default() += count);
        }
        Ok(Json(counts))
    })
    .await
}

/// All tenants share one chain, so all of it is checked. Only this tenant's events are counted.
fn check(view: &View, tenant: TenantId, key: Option<String>) -> Result<Value, Fault> {
    let mut audit = Audit::new(view.checkpoints()?.collect::<Result<_, _>>()?, None)?;
    let (mut own, mut unsigned) = (0, 0);
    for event in view.events_after(Seq::default())? {
        let (envelope, body) = event?;
        audit.add(&envelope, envelope.hash(), body.as_ref())?;
        if envelope.actor.scope.tenant == tenant {
            own += 1;
            unsigned += u64::from(envelope.seq.0 > audit.findings.signed);
        }
    }
    if let Some(first) = view.misindexed()? {
        return Err(Fault::at(
            first,
            "or one soon after it is hidden: the log's index was changed",
        ));
    }
    match audit.finish(true)? {
        Findings { key: Some(signer), .. } if key.as_ref().is_some_and(|key| *key != signer) => {
            Err(Fault::Other(format!("it is signed by the key {signer}, which is not the home's")))
        }
        found => Ok(json!({"ok": true, "events": own, "unsigned": unsigned, "key": found.key})),
    }
}

pub(super) async fn verify(State(web): State<Arc<Web>>, Signed(who): Signed) -> Answer {
    let (turn, home) = (CHECKING.lock().await, web.server.home.clone());
    read(&web, move |view| {
        let _turn = &turn;
        let key = signer(&home).ok().flatten().map(|signer| hex::encode(signer.public_key()));
        let checked = check(view, who.tenant, key);
        Ok(Json(checked.unwrap_or_else(|fault| json!({"ok": false, "fault": fault.to_string()}))))
    })
    .await
}

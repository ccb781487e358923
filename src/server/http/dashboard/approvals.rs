//! A person's say: approving and denying calls, and the halt.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::error::{Answer, ApiError, Sent};
use super::visit::{Visit, read, require};
use crate::managers::access::{Principal, Rank};
use crate::managers::{approvals, remote};
use crate::policy::redact::printable_json;
use crate::rpc::Object;
use crate::server::http::Web;
use crate::server::http::auth::{Person, Signed};
use crate::server::operator::{DECIDE, Decide, HALT, RESUME};
use crate::store::{Approval, Verdict};

/// EVOKORE's row, and what a person needs besides. Times are in epoch milliseconds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    /// Only its start, as the whole would let another caller present it.
    token: String,
    tool_name: String,
    expires_at: i64,
    created_at: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    approved_at: Option<i64>,
    pub id: String,
    status: Verdict,
    /// The very text that would be sent, since a parser could round a number or drop a field.
    /// It is not redacted, so only a person gets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<String>,
    agent: String,
    session: String,
    dir: String,
    rule: String,
    execution_id: Option<String>,
}

impl Row {
    fn new(approval: Approval, for_person: bool) -> Self {
        let id = approvals::id_of(&approval).to_owned();
        Self {
            token: format!("{id}..."),
            id,
            tool_name: approval.tool,
            expires_at: approval.expires_at.0,
            created_at: approval.requested_at.0,
            approved_at: (approval.verdict == Verdict::Approved).then_some(approval.requested_at.0),
            status: approval.verdict,
            arguments: for_person.then(|| printable_json(&approval.arguments).into()),
            agent: approval.actor.agent,
            session: approval.actor.session.0,
            dir: remote::shown(&approval.actor.root),
            rule: approval.rule,
            execution_id: approval.execution.map(|id| id.to_string()),
        }
    }
}

/// Those that wait, and those that are approved and not yet used.
pub(super) async fn rows(web: &Web, who: &Principal) -> Result<Vec<Row>, ApiError> {
    require(who, Rank::Developer)?;
    let (tenant, is_person) = (who.tenant, who.is_person);
    let live = read(web, move |view| Ok(approvals::live(view, tenant)?)).await?.into_iter();
    let open = live.filter(|approval| approval.verdict != Verdict::Denied);
    Ok(open.map(|approval| Row::new(approval, is_person)).collect())
}

pub(super) async fn list(State(web): State<Arc<Web>>, Signed(who): Signed) -> Answer<Vec<Row>> {
    rows(&web, &who).await.map(Json)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Choice {
    /// The token, or at least its first 8 characters.
    #[serde(alias = "prefix")]
    token: String,
    #[serde(default)]
    for_run: bool,
}

pub(super) async fn decide(
    web: &Arc<Web>,
    who: &Principal,
    Choice { token, for_run }: Choice,
    verdict: Verdict,
) -> Answer {
    let approves = verdict == Verdict::Approved;
    if !who.is_person {
        return Err(ApiError::Forbidden("only a person's token can approve or deny".into()));
    }
    require(who, if approves { Rank::Developer } else { Rank::Admin })?;
    let (id, tenant) = (token.trim_end_matches('.').to_owned(), who.tenant);
    if id.len() < 8 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(ApiError::Invalid("the token must be 8 to 32 hex characters".into()));
    }
    let found = web.server.services.store.read(|view| approvals::find(view, tenant, &id))?;
    found.ok_or(ApiError::Missing("no request has that token, or it has expired"))?;
    let decision = Decide { id, verdict, always: false, for_run: for_run && approves };
    Visit::new(web, who).operate(DECIDE, decision).await?;
    Ok(Json(json!({"ok": true})))
}

pub(super) async fn approve(
    State(web): State<Arc<Web>>,
    Person(who): Person,
    choice: Sent<Choice>,
) -> Answer {
    decide(&web, &who, choice?.0, Verdict::Approved).await
}

pub(super) async fn deny(
    State(web): State<Arc<Web>>,
    Person(who): Person,
    choice: Sent<Choice>,
) -> Answer {
    decide(&web, &who, choice?.0, Verdict::Denied).await
}

#[derive(Deserialize)]
pub(super) struct Halt {
    reason: Option<String>,
}

pub(super) async fn halt(
    State(web): State<Arc<Web>>,
    Person(who): Person,
    halt: Sent<Halt>,
) -> Answer {
    require(&who, Rank::Admin)?;
    let reason = halt?.0.reason.filter(|reason| !reason.trim().is_empty());
    let outcome = Visit::new(&web, &who).operate(HALT, json!({"reason": reason})).await?;
    Ok(Json(json!({"halted": true, "changed": Object::of(Some(&outcome)).raw("changed")})))
}

pub(super) async fn resume(State(web): State<Arc<Web>>, Person(who): Person) -> Answer {
    require(&who, Rank::Admin)?;
    let outcome = Visit::new(&web, &who).operate(RESUME, json!({})).await?;
    Ok(Json(json!({"halted": false, "changed": Object::of(Some(&outcome)).raw("changed")})))
}

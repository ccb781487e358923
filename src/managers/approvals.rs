//! Approvals that only a person can give.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::rpc::{self, Raw};
use crate::store::{
    Actor, Approval, EventKind, NewEvent, StoreError, TenantId, Time, Tx, Verdict, View,
};

/// The argument that carries a token.
pub const TOKEN_ARGUMENT: &str = "_evokore_approval_token";
const ID_DIGITS: usize = 8;
const DENIAL_LIFE_MS: u64 = 24 * 3_600_000;
/// One caller cannot bury the requests of others.
const MAX_PENDING_EACH: usize = 50;

/// A request, as a person sees it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub id: String,
    pub tool: String,
    pub arguments: Raw,
    pub status: Verdict,
    pub agent: String,
    pub session: String,
    pub dir: String,
    pub rule: String,
    /// Only in a list.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub tenant: String,
    /// The script that waits for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub execution_id: Option<String>,
    pub requested_at: String,
    pub expires_at: String,
}

pub fn id_of(approval: &Approval) -> &str {
    approval.token.get(..ID_DIGITS).unwrap_or_default()
}

impl From<Approval> for Request {
    fn from(approval: Approval) -> Self {
        Self {
            id: id_of(&approval).into(),
            arguments: rpc::parse(&approval.arguments).unwrap_or_default(),
            status: approval.verdict,
            requested_at: approval.requested_at.to_string(),
            expires_at: approval.expires_at.to_string(),
            tool: approval.tool,
            agent: approval.actor.agent,
            session: approval.actor.session.0,
            dir: super::remote::shown(&approval.actor.root),
            rule: approval.rule,
            tenant: String::new(),
            execution_id: approval.execution.map(|id| id.to_string()),
        }
    }
}

/// Those that have not expired, oldest first.
pub fn live(view: &View, tenant: TenantId) -> Result<Vec<Approval>, StoreError> {
    let (mut approvals, now) = (view.approvals(tenant, None)?, Time::now());
    approvals.retain(|approval| approval.expires_at > now);
    approvals.sort_by_key(|approval| approval.requested_at);
    Ok(approvals)
}

/// What has become of this call: anybody's denial, or else this caller's own request.
pub fn standing(view: &View, asked: &Approval) -> Result<Option<Approval>, StoreError> {
    let (same_call, now) =
        (view.approvals(asked.actor.scope.tenant, Some(&asked.call))?, Time::now());
    let bearing = same_call.into_iter().filter(|other| {
        other.expires_at > now && (other.caller == asked.caller || other.verdict == Verdict::Denied)
    });
    Ok(bearing.max_by_key(|other| other.verdict == Verdict::Denied))
}

fn event(kind: EventKind, actor: &Actor, approval: &Approval, mut body: Value) -> NewEvent {
    (body["id"], body["rule"]) = (id_of(approval).into(), approval.rule.as_str().into());
    NewEvent { tool: Some(approval.tool.clone()), ..NewEvent::new(kind, actor.clone(), &body) }
}

/// Returns those that are left.
pub fn clear_expired(tx: &mut Tx, tenant: TenantId) -> Result<Vec<Approval>, StoreError> {
    let (expired, live): (Vec<_>, _) = tx
        .approvals(tenant, None)?
        .into_iter()
        .partition(|approval| approval.expires_at <= tx.now());
    expired.iter().try_for_each(|approval| tx.delete_approval(approval)).map(|()| live)
}

/// Files a request, unless one stands already. `None` if the caller has too many waiting.
/// `shown` are the arguments as the log may have them.
pub fn file(tx: &mut Tx, asked: &Approval, shown: &Value) -> Result<Option<Approval>, StoreError> {
    if let Some(standing) = standing(tx, asked)? {
        return Ok(Some(standing));
    }
    let live = clear_expired(tx, asked.actor.scope.tenant)?;
    if live
        .iter()
        .filter(|other| other.caller == asked.caller && other.verdict == Verdict::Pending)
        .count()
        >= MAX_PENDING_EACH
    {
        return Ok(None);
    }
    tx.put_approval(asked)?;
    tx.append(event(EventKind::ApprovalRequest, &asked.actor, asked, json!({"arguments": shown})))?;
    Ok(Some(asked.clone()))
}

/// The live request with this id or token.
pub fn find(view: &View, tenant: TenantId, id: &str) -> Result<Option<Approval>, StoreError> {
    let id = id.trim().trim_matches('\'').to_lowercase();
    let mut named = live(view, tenant)?;
    named.retain(|approval| id.len() >= ID_DIGITS && approval.token.starts_with(&id));
    Ok(named.pop().filter(|_| named.is_empty()))
}

/// Records a person's verdict. `how` says by what means it was given.
pub fn decide(
    tx: &mut Tx,
    mut approval: Approval,
    verdict: Verdict,
    by: &Actor,
    how: &str,
) -> Result<Approval, StoreError> {
    // An approval is good for as long after it is given as the request could wait.
    let waited = approval.expires_at.since(approval.requested_at).as_millis() as u64;
    let (kind, life) = match verdict {
        Verdict::Approved => (EventKind::ApprovalGrant, waited),
        _ => (EventKind::ApprovalDeny, DENIAL_LIFE_MS),
    };
    if verdict != approval.verdict {
        (approval.verdict, approval.requested_at, approval.expires_at) =
            (verdict, tx.now(), tx.now().after_ms(life));
        tx.put_approval(&approval)?;
    }
    let actor = Actor { scope: approval.actor.scope, ..by.clone() };
    tx.append(event(
        kind,
        &actor,
        &approval,
        json!({"how": how, "requestedBy": approval.actor.agent}),
    ))?;
    Ok(approval)
}

/// Lets a script go on calling the tool of `approval`, and approves its other calls of that tool.
/// Returns false if no script is waiting for it.
pub fn approve_for_run(tx: &mut Tx, approval: &Approval, by: &Actor) -> Result<bool, StoreError> {
    let tenant = approval.actor.scope.tenant;
    let Some(mut execution) =
        approval.execution.map(|id| tx.execution(tenant, id)).transpose()?.flatten()
    else {
        return Ok(false);
    };
    execution.approved_tools.push((approval.tool.clone(), approval.signature.clone()));
    tx.put_execution(&execution)?;
    let is_alike = |other: &Approval| {
        (other.execution, &other.rule, &other.tool, other.verdict)
            == (approval.execution, &approval.rule, &approval.tool, Verdict::Pending)
    };
    let others = live(tx, tenant)?
        .into_iter()
        .filter(|other| is_alike(other) && other.token != approval.token);
    others
        .into_iter()
        .try_for_each(|other| {
            decide(tx, other, Verdict::Approved, by, "command, for the run").map(drop)
        })
        .map(|()| true)
}

/// Uses an approval up. Returns false if it is not, or no longer, there to be used.
pub fn spend(tx: &mut Tx, approved: &Approval) -> Result<bool, StoreError> {
    let is_same = |now: Approval| now.token == approved.token && now.verdict == Verdict::Approved;
    if !standing(tx, approved)?.is_some_and(is_same) {
        return Ok(false);
    }
    tx.delete_approval(approved)?;
    tx.append(event(EventKind::ApprovalUse, &approved.actor, approved, json!({}))).map(|_| true)
}

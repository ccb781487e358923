//! Claims as hooks enforce them: an edit respects the claims of others, and takes one of its own.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;

use super::grant::{self, Conflict, Request};
use super::resource::{Resource, resolve_all};
use super::standing::{Claimant, Finder, Judge, end, end_stale};
use crate::managers::tool::{Call, ToolError};
use crate::managers::{Caller, Services};
use crate::policy::pattern;
use crate::policy::redact::Redactor;
use crate::store::{Claim, EventKind, HolderId, Life, NewEvent, StoreError, Taker, Tx, View};

const REASON: &str = "editing it in this turn";
const MAX_NAMED: usize = 5;

/// A file or folder that is about to change.
pub struct Edit<'a> {
    pub path: &'a Path,
    pub is_glob: bool,
    /// Whether it is to be claimed, or only checked.
    pub claims: bool,
}

#[derive(Default)]
pub struct Leave {
    /// Why the edit may not be made.
    pub refusal: Option<String>,
    /// Who is working on the same files in other worktrees.
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Survey {
    conflicts: Vec<Conflict>,
    elsewhere: Vec<Conflict>,
    unclaimed: Vec<Resource>,
}

/// Whether a claim leaves the caller free to edit what it covers.
fn admits(claim: &Claim, caller: &Caller, claimant: &Claimant) -> bool {
    if claim.by_edit {
        return claimant.may_pass(claim);
    }
    let is_ours =
        claim.is_of(&caller.session) || caller.holder.ancestors.contains(&claim.id.holder);
    is_ours
        && match (&claim.taker, &caller.taker) {
            (Taker::Subagent(_), Taker::Main | Taker::Subagent(_)) => claim.taker == caller.taker,
            (Taker::Unknown, Taker::Subagent(id)) => claim.whole_holder || claim.actor.agent == *id,
            _ => true,
        }
}

fn survey(
    view: &View,
    resources: &[(Resource, bool)],
    is_free: impl Fn(&Claim) -> bool,
    own: Option<&Claimant>,
) -> Result<Survey, StoreError> {
    let (mut survey, mut judge, mut finder) = (Survey::default(), Judge::new(), Finder::default());
    for (resource, wants_claim) in resources {
        let mut is_held = false;
        for claim in finder.overlapping(view, resource)? {
            let (standing, is_here) =
                (judge.standing(view, &claim)?, resource.shares_worktree(&claim));
            if standing.is_stale() || is_free(&claim) {
                is_held |= !standing.is_stale()
                    && is_here
                    && own.is_some_and(|own| own.has_edited(&claim));
            } else {
                let list = if is_here { &mut survey.conflicts } else { &mut survey.elsewhere };
                list.push(Conflict { wanted: resource.shown.clone(), claim, standing });
            }
        }
        survey.unclaimed.extend((*wants_claim && !is_held).then(|| resource.clone()));
    }
    Ok(survey)
}

async fn resolve(call: &Call, edits: &[Edit<'_>]) -> Vec<(Resource, bool)> {
    let mut resources = Vec::new();
    for edit in edits {
        let path = edit.path.to_string_lossy();
        let text =
            if edit.is_glob { path.into_owned() } else { pattern::escape(&path).into_owned() };
        // A path that no claim could name is under none.
        let resolved = resolve_all(call, Some(text), Vec::new()).await.unwrap_or_default();
        resources.extend(resolved.into_iter().map(|resource| (resource, edit.claims)));
    }
    resources
}

fn name(conflicts: &[Conflict]) -> String {
    let mut lines: Vec<_> = conflicts.iter().take(MAX_NAMED).map(Conflict::describe).collect();
    lines.extend(
        (conflicts.len() > MAX_NAMED)
            .then(|| format!("{} more are in the way.", conflicts.len() - MAX_NAMED)),
    );
    lines.join(" ")
}

/// Checks the edits against others' claims, and claims them. It waits for a commit only to claim.
pub async fn before_edits(call: &Call, edits: &[Edit<'_>]) -> Result<Leave, ToolError> {
    let (resources, store) = (resolve(call, edits).await, &call.services.store);
    let (caller, claimant) = (Arc::clone(&call.caller), Claimant::new(call, None, None)?);
    let look = {
        let claimant = claimant.clone();
        move |view: &View| {
            survey(view, &resources, |claim| admits(claim, &caller, &claimant), Some(&claimant))
        }
    };
    let mut found = store.read(&look)?;
    let is_first_edit = !found.unclaimed.is_empty();
    if found.conflicts.is_empty() && is_first_edit {
        let event = call.event(EventKind::ClaimAcquire, &json!({}));
        let claimed = store.write(move |tx| {
            let found = look(tx)?;
            if found.conflicts.is_empty() && !found.unclaimed.is_empty() {
                take(tx, claimant.clone(), found.unclaimed.clone(), event.clone())?;
            }
            Ok::<_, StoreError>(found)
        });
        found = claimed.await?;
    }
    let advice = "Nothing was changed. Work on other files, or wait for your turn with claim_acquire and waitMs.";
    let told = found.elsewhere.iter().take(if is_first_edit { MAX_NAMED } else { 0 }).map(
        |Conflict { wanted, claim, .. }| {
            format!(
                "evokore claims: '{}' is also working on {wanted}, in the worktree {}.",
                claim.actor.agent, claim.actor.root
            )
        },
    );
    Ok(Leave {
        refusal: (!found.conflicts.is_empty())
            .then(|| format!("evokore claims: {} {advice}", name(&found.conflicts))),
        notes: told.collect(),
    })
}

fn take(
    tx: &mut Tx,
    claimant: Claimant,
    resources: Vec<Resource>,
    mut event: NewEvent,
) -> Result<(), StoreError> {
    let mut judge = Judge::new();
    // The holder's next activity would bring a lapsed claim back.
    for resource in &resources {
        for claim in Finder::default().overlapping(tx, resource)? {
            let standing = judge.standing(tx, &claim)?;
            standing.is_stale().then(|| end_stale(tx, &claim, standing)).transpose()?;
        }
    }
    event.paths =
        resources.iter().map(|resource| Redactor::default().whole(&resource.shown)).collect();
    let (own, reason) = (vec![None; resources.len()], Some(REASON.into()));
    let request = Request {
        claimant,
        resources,
        shared: None,
        life: Life::WhileActive,
        reason,
        waits: false,
        by_edit: true,
        event,
    };
    grant::grant(tx, &request, own, &mut judge).map(drop)
}

/// What stands in the way of committing these files. `is_own` tells the committer's claims.
pub async fn before_commit(
    call: &Call,
    edits: &[Edit<'_>],
    is_own: impl Fn(&Claim) -> bool,
) -> Result<Option<String>, ToolError> {
    let resources = resolve(call, edits).await;
    let found = call.services.store.read(|view| survey(view, &resources, &is_own, None))?;
    Ok((!found.conflicts.is_empty()).then(|| name(&found.conflicts)))
}

/// Ends the claims that editing took: the caller's own, or with `all` also its subagents'.
pub async fn after_turn(services: &Services, caller: &Caller, all: bool) -> Result<(), StoreError> {
    let (tenant, holder, taker) =
        (caller.tenant, HolderId::of_session(&caller.session), caller.taker.clone());
    let released = services.store.write(move |tx| {
        let claims: Vec<_> = tx.claims_of(tenant, holder)?.collect::<Result<_, _>>()?;
        let mut over = claims.iter().filter(|claim| all || claim.taker == taker);
        over.try_for_each(|claim| end(tx, claim, EventKind::ClaimRelease, "its turn ended", None))
    });
    released.await?;
    services.waiters.wake_behind(holder);
    Ok(())
}

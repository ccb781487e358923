//! One attempt to grant a request: all of its resources or none, in turn, and without deadlock.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;

use super::queue::{Queue, Waiter};
use super::resource::Resource;
use super::standing::{Claimant, Finder, Judge, Party, Standing, end_stale};
use crate::policy::redact::Redactor;
use crate::store::{Claim, ClaimId, EventKind, Life, NewEvent, StoreError, Tx, View};

pub(super) struct Request {
    pub claimant: Claimant,
    pub resources: Vec<Resource>,
    /// `None` keeps a held claim as it is, and makes a new one exclusive.
    pub shared: Option<bool>,
    pub life: Life,
    pub reason: Option<String>,
    pub waits: bool,
    pub by_edit: bool,
    /// Says who asks, for the log.
    pub event: NewEvent,
}

pub(super) enum Attempt {
    Granted(Vec<Grant>),
    Held {
        conflicts: Vec<Conflict>,
        deadlock: bool,
    },
    /// Nobody holds it, but this waiter asked first.
    Queued(Arc<Waiter>),
}

pub(super) struct Grant {
    pub claim: Claim,
    pub standing: Standing,
    pub renewed: bool,
}

pub(super) struct Conflict {
    pub wanted: String,
    pub claim: Claim,
    pub standing: Standing,
}

impl Conflict {
    pub fn describe(&self) -> String {
        let Self { wanted, claim, standing } = self;
        let through = if claim.resource == *wanted {
            String::new()
        } else {
            format!(" as {}", claim.resource)
        };
        let reason =
            claim.reason.as_ref().map_or(String::new(), |reason| format!(" (reason: {reason})"));
        let (agent, expiry) = (&claim.actor.agent, standing.expires_at);
        format!("{wanted} is held by '{agent}'{through}{reason} and expires at {expiry}.")
    }
}

/// What the store holds that bears on a request.
#[derive(Default)]
struct Survey {
    /// For each resource, the claimant's own live claim on just that.
    own: Vec<Option<Claim>>,
    conflicts: Vec<Conflict>,
    stale: Vec<(Claim, Standing)>,
}

impl Request {
    fn survey(&self, view: &View, judge: &mut Judge) -> Result<Survey, StoreError> {
        let (mut survey, mut stale, mut finder) =
            (Survey::default(), HashSet::new(), Finder::default());
        for resource in &self.resources {
            let (mut own, mut others) = (None, Vec::new());
            for claim in finder.overlapping(view, resource)? {
                let standing = judge.standing(view, &claim)?;
                if standing.is_stale() {
                    survey.stale.extend(stale.insert(claim.id).then_some((claim, standing)));
                } else if claim.by_edit {
                    if resource.shares_worktree(&claim) && !self.claimant.may_pass(&claim) {
                        others.push(Conflict { wanted: resource.shown.clone(), claim, standing });
                    }
                } else if self.claimant.owns(&claim) {
                    own = own.or((claim.identity == resource.identity).then_some(claim));
                } else if !self.claimant.holder.ancestors.contains(&claim.id.holder) {
                    others.push(Conflict { wanted: resource.shown.clone(), claim, standing });
                }
            }
            let shared = self.is_shared(own.as_ref());
            survey
                .conflicts
                .extend(others.into_iter().filter(|other| !(shared && other.claim.shared)));
            survey.own.push(own);
        }
        Ok(survey)
    }

    fn is_shared(&self, own: Option<&Claim>) -> bool {
        self.shared.unwrap_or(own.is_some_and(|own| own.shared))
    }

    /// Making a shared claim exclusive is a new grant, with a new token.
    fn renews(&self, own: Option<&Claim>) -> bool {
        own.is_some_and(|claim| !claim.shared || self.is_shared(own))
    }

    fn competes_for(&self, resource: &Resource, other: &Request) -> bool {
        let both_shared = self.shared == Some(true) && other.shared == Some(true);
        let apart = self.claimant.party != other.claimant.party && !both_shared;
        apart && other.resources.iter().any(|theirs| theirs.overlaps(resource))
    }

    fn competes_with(&self, other: &Request) -> bool {
        self.resources.iter().any(|resource| self.competes_for(resource, other))
    }
}

pub(super) fn attempt(
    tx: &mut Tx,
    queue: &Queue,
    waiter: &Arc<Waiter>,
) -> Result<Attempt, StoreError> {
    let (request, mut judge) = (&waiter.request, Judge::new());
    let Survey { own, conflicts, stale } = request.survey(tx, &mut judge)?;
    let (others, ahead) = queue.others(waiter);
    let mut waits = Waits { view: tx, judge: &mut judge, waiters: &others, on: request };

    if !conflicts.is_empty() {
        *waiter.blocked_by.lock() = conflicts.iter().map(|held| held.claim.id.holder).collect();
        let holders: HashSet<_> = conflicts.iter().map(|held| Party::of(&held.claim)).collect();
        let mut deadlock = false;
        for (at, other) in others.iter().enumerate().filter(|_| request.waits) {
            if holders.contains(&other.request.claimant.party)
                && waits.lead_to_request(at, false)?
            {
                *other.deadlocked_with.lock() = Some(request.claimant.name.clone());
                deadlock = true;
            }
        }
        return Ok(Attempt::Held { conflicts, deadlock });
    }
    for (at, earlier) in others[..ahead].iter().enumerate() {
        let mut wanted = request.resources.iter().zip(&own);
        let competes = wanted.any(|(resource, own)| {
            !request.renews(own.as_ref()) && request.competes_for(resource, &earlier.request)
        });
        // To queue behind one who is waiting for us would make a deadlock out of fairness.
        if competes && !waits.lead_to_request(at, true)? {
            *waiter.blocked_by.lock() = vec![earlier.request.claimant.party.holder];
            return Ok(Attempt::Queued(Arc::clone(earlier)));
        }
    }
    waiter.blocked_by.lock().clear();
    stale.iter().try_for_each(|(claim, standing)| end_stale(tx, claim, *standing))?;
    grant(tx, request, own, &mut judge).map(Attempt::Granted)
}

/// Who waits for whom, worked out afresh from the store.
struct Waits<'a, 't> {
    view: &'a View<'t>,
    judge: &'a mut Judge,
    waiters: &'a [Arc<Waiter>],
    on: &'a Request,
}

impl Waits<'_, '_> {
    /// Whether the waiter at `start` waits, directly or through others, for a claim that the
    /// request's claimant holds. With `by_turn`, waiting for an earlier waiter counts too.
    fn lead_to_request(&mut self, start: usize, by_turn: bool) -> Result<bool, StoreError> {
        let (mut seen, mut pending) = (HashSet::from([start]), vec![start]);
        while let Some(at) = pending.pop() {
            let request = &self.waiters[at].request;
            let conflicts = request.survey(self.view, self.judge)?.conflicts;
            let claimant = &self.on.claimant;
            let is_ours = |claim| {
                claimant.owns(claim) || claimant.holder.ancestors.contains(&claim.id.holder)
            };
            if conflicts.iter().any(|held| is_ours(&held.claim)) {
                return Ok(true);
            }
            let holders: HashSet<_> = conflicts.iter().map(|held| Party::of(&held.claim)).collect();
            for (next, other) in self.waiters.iter().enumerate() {
                let holds = holders.contains(&other.request.claimant.party);
                let is_ahead = || by_turn && next < at && request.competes_with(&other.request);
                if !seen.contains(&next) && (holds || is_ahead()) {
                    seen.insert(next);
                    pending.push(next);
                }
            }
        }
        Ok(false)
    }
}

pub(super) fn grant(
    tx: &mut Tx,
    request: &Request,
    own: Vec<Option<Claim>>,
    judge: &mut Judge,
) -> Result<Vec<Grant>, StoreError> {
    let (claimant, mut event) = (&request.claimant, request.event.clone());
    let (tenant, holder, token) =
        (event.actor.scope.tenant, claimant.party.holder, tx.next_token()?);
    let mut grants = Vec::new();
    for (part, (resource, own)) in (0..).zip(request.resources.iter().zip(own)) {
        let renewed = request.renews(own.as_ref());
        let mut claim = Claim {
            id: ClaimId { tenant, holder, token, part },
            actor: event.actor.clone(),
            whole_holder: claimant.party.agent.is_none(),
            process: claimant.holder.process,
            resource: resource.shown.clone(),
            path: resource.path.clone(),
            identity: resource.identity.clone(),
            footprints: resource.footprints.clone(),
            shared: request.is_shared(own.as_ref()),
            reason: request.reason.clone(),
            acquired: tx.now(),
            renewed: judge.now,
            life: request.life,
            taker: claimant.taker.clone(),
            by_edit: request.by_edit,
        };
        if let Some(old) = own {
            tx.delete_claim(&old)?;
            carry_over(&mut claim, old, renewed);
        }
        tx.put_claim(&claim)?;
        // The holder is alive: it is calling.
        let standing = judge.standing_in_time(tx, &claim)?;
        grants.push(Grant { claim, standing, renewed });
    }
    let renewal = grants.iter().all(|grant| grant.renewed);
    let newest = grants.iter().max_by_key(|grant| grant.claim.id.token);
    event.kind = if renewal { EventKind::ClaimRenew } else { EventKind::ClaimAcquire };
    event.body = json!({
        "token": newest.map(|grant| grant.claim.id.token),
        "shared": newest.map(|grant| grant.claim.shared),
        "expiresAt": newest.map(|grant| grant.standing.expires_at.to_string()),
        "reason": request.reason.as_deref().map(|reason| Redactor::default().text(reason)),
    })
    .to_string();
    tx.append(event)?;
    Ok(grants)
}

fn carry_over(claim: &mut Claim, old: Claim, renewed: bool) {
    if renewed {
        (claim.id, claim.acquired) = (old.id, old.acquired);
    }
    // A program inside `claim run` or a job may renew its claim, but not shorten it.
    if old.life == Life::WithJob {
        (claim.life, claim.shared, claim.actor.session) = (old.life, false, old.actor.session);
    } else if old.process.is_some() && old.process != claim.process && claim.life != Life::WithJob {
        claim.life = old.life;
    }
    (claim.process, claim.whole_holder) =
        (old.process.filter(|_| claim.life != Life::WithJob), old.whole_holder);
    (claim.actor.agent, claim.reason) = (old.actor.agent, claim.reason.take().or(old.reason));
}

//! Whose a claim is, whether it still stands, and the event that ends it.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde_json::json;

use super::resource::Resource;
use crate::managers::tool::{Call, ToolError};
use crate::managers::{Caller, Holder, Services};
use crate::platform::{Moment, Process};
use crate::policy::pattern::Pattern;
use crate::policy::redact::Redactor;
use crate::store::{
    Claim, ClaimId, EventKind, HolderId, Job, Life, NewEvent, Scope, StoreError, Taker, TenantId,
    Time, Tx, View,
};

pub(super) const IDLE_LIMIT: Duration = Duration::from_secs(30 * 60);
/// Activity need not be stored more often than this.
pub const ACTIVITY_INTERVAL: Duration = Duration::from_secs(1);
const MAX_AGENT_BYTES: usize = 256;

/// A holder, or one of its agents.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Party {
    pub holder: HolderId,
    pub agent: Option<String>,
}

impl Party {
    pub fn of(claim: &Claim) -> Self {
        Self {
            holder: claim.id.holder,
            agent: (!claim.whole_holder).then(|| claim.actor.agent.clone()),
        }
    }
}

/// Whoever asks to take or release a claim.
#[derive(Clone, Debug)]
pub(super) struct Claimant {
    pub party: Party,
    /// The `agentId` that its claims show.
    pub name: String,
    pub holder: Holder,
    pub taker: Taker,
    /// The holder of what its session has claimed by editing.
    editor: HolderId,
}

impl Claimant {
    pub fn new(
        call: &Call,
        agent_id: Option<String>,
        handle: Option<String>,
    ) -> Result<Self, ToolError> {
        let agent_id = agent_id.filter(|id| !id.is_empty());
        if agent_id.as_ref().is_some_and(|id| id.len() > MAX_AGENT_BYTES) {
            return Err(ToolError::argument(
                "agentId",
                format!("is over {MAX_AGENT_BYTES} bytes; shorten it"),
            ));
        }
        let holder = match handle.filter(|handle| !handle.is_empty()) {
            Some(handle) => Holder {
                id: HolderId::of_secret(&handle),
                ancestors: Vec::new(),
                process: None,
                handle: Some(handle),
                has_agents: false,
            },
            None => call.caller.holder.clone(),
        };
        let agent = agent_id.clone().filter(|id| holder.has_agents && *id != call.caller.agent);
        let (name, taker) =
            (agent_id.unwrap_or_else(|| call.caller.agent.clone()), call.caller.taker.clone());
        let agent = agent.or_else(|| {
            (holder.has_agents && matches!(taker, Taker::Subagent(_))).then(|| name.clone())
        });
        let editor = HolderId::of_session(&call.caller.session);
        Ok(Self { party: Party { holder: holder.id, agent }, name, holder, taker, editor })
    }

    pub fn of_job(job: &Job) -> Self {
        let (id, name) = (job.holder, job.id.to_string());
        let holder = Holder {
            id,
            ancestors: Vec::from_iter(job.parent),
            process: None,
            handle: None,
            has_agents: true,
        };
        Self {
            party: Party { holder: id, agent: None },
            name,
            holder,
            taker: Taker::Unknown,
            editor: id,
        }
    }

    /// Whether it took this claim itself, by editing.
    pub fn has_edited(&self, claim: &Claim) -> bool {
        claim.id.holder == self.editor && [&claim.taker, &Taker::Unknown].contains(&&self.taker)
    }

    /// Whether a claim that was taken by editing leaves it free: its own, or its parent's.
    pub fn may_pass(&self, claim: &Claim) -> bool {
        self.has_edited(claim) || claim.id.holder == self.editor && claim.taker == Taker::Main
    }

    pub fn owns(&self, claim: &Claim) -> bool {
        let by_name = claim.id.holder == self.party.holder && claim.actor.agent == self.name;
        by_name || Party::of(claim) == self.party
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Standing {
    pub expires_at: Time,
    pub expired: bool,
    pub process_dead: bool,
}

impl Standing {
    pub fn is_stale(self) -> bool {
        self.expired || self.process_dead
    }
}

/// Judges claims at one moment, looking up each process once.
pub(super) struct Judge {
    pub now: Moment,
    alive: HashMap<Process, bool>,
}

impl Judge {
    pub fn new() -> Self {
        Self { now: Moment::now(), alive: HashMap::new() }
    }

    pub fn standing(&mut self, view: &View, claim: &Claim) -> Result<Standing, StoreError> {
        let mut is_alive =
            |process: Process| *self.alive.entry(process).or_insert_with(|| process.is_alive());
        let process_dead = claim.process.is_some_and(|process| !is_alive(process));
        Ok(Standing { process_dead, ..self.standing_in_time(view, claim)? })
    }

    /// Takes its process to be alive.
    pub fn standing_in_time(&self, view: &View, claim: &Claim) -> Result<Standing, StoreError> {
        let active = view.last_active(claim.id)?;
        let expires_at = expiry(claim.life, &claim.renewed, active.as_ref(), &self.now);
        Ok(Standing { expires_at, expired: expires_at.0 <= self.now.unix_ms, process_dead: false })
    }
}

fn expiry(life: Life, renewed: &Moment, active: Option<&Moment>, now: &Moment) -> Time {
    match life {
        Life::Fixed(ms) => Time(renewed.unix_ms).after_ms(ms),
        Life::WithJob => Time(now.unix_ms).after_ms(IDLE_LIMIT.as_millis() as u64),
        Life::WhileActive => {
            let idle = |since: &&Moment| now.awake_since(since);
            let last = active.into_iter().chain([renewed]).min_by_key(idle).unwrap_or(renewed);
            Time(last.unix_ms + now.asleep_ms_since(last)).after_ms(IDLE_LIMIT.as_millis() as u64)
        }
    }
}

/// Finds claims by path. Resources that start alike share one reading of the index, so it must
/// not be kept across a grant.
#[derive(Default)]
pub(super) struct Finder(HashMap<(Scope, String), Vec<(ClaimId, Pattern)>>);

impl Finder {
    /// Every stored claim that shares a path with `resource`, stale ones too.
    pub fn overlapping(
        &mut self,
        view: &View,
        resource: &Resource,
    ) -> Result<Vec<Claim>, StoreError> {
        let (mut seen, mut claims) = (HashSet::new(), Vec::new());
        for ours in &resource.footprints {
            let near = match self.0.entry((ours.scope, ours.anchor.clone())) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(
                    view.footprints_near(ours)?
                        .iter()
                        .map(|(id, theirs)| (*id, Pattern::parse(&theirs.pattern)))
                        .collect(),
                ),
            };
            let pattern = Pattern::parse(&ours.pattern);
            for (id, _) in
                near.iter().filter(|(id, theirs)| pattern.overlaps(theirs) && seen.insert(*id))
            {
                claims.extend(view.claim(*id)?);
            }
        }
        Ok(claims)
    }
}

/// Deletes a claim and logs why. `by` is the event of a call that ends it; without one, the end
/// is logged in the holder's name.
pub(super) fn end(
    tx: &mut Tx,
    claim: &Claim,
    kind: EventKind,
    cause: &str,
    by: Option<&NewEvent>,
) -> Result<(), StoreError> {
    tx.delete_claim(claim)?;
    let body = json!({"token": claim.id.token, "holder": claim.actor.agent, "cause": cause});
    let mut event = NewEvent::new(kind, by.map_or(&claim.actor, |by| &by.actor).clone(), &body);
    let absolute = claim.path.as_ref().filter(|_| event.actor.root != claim.actor.root);
    event.paths = vec![Redactor::default().whole(absolute.unwrap_or(&claim.resource))];
    event.tool = by.and_then(|by| by.tool.clone());
    tx.append(event).map(drop)
}

pub(super) fn end_stale(tx: &mut Tx, claim: &Claim, standing: Standing) -> Result<(), StoreError> {
    let cause = if standing.process_dead { "its process has gone" } else { "its time ran out" };
    end(tx, claim, EventKind::ClaimExpire, cause, None)
}

/// Renews the caller's claims that have no fixed expiry. It does not wait for the commit.
pub fn note_activity(services: &Services, caller: &Caller) {
    let (tenant, holder) = (caller.tenant, caller.holder.id);
    let is_due = services.store.read(|view| {
        let Some(first) = view.claims_of(tenant, holder)?.next().transpose()? else {
            return Ok(false);
        };
        let last = view.last_active(first.id)?.unwrap_or(first.renewed);
        Ok::<_, StoreError>(Moment::now().awake_since(&last) >= ACTIVITY_INTERVAL)
    });
    if is_due.unwrap_or(false) {
        drop(services.store.write(move |tx| record_activity(tx, tenant, holder)));
    }
}

fn record_activity(tx: &mut Tx, tenant: TenantId, holder: HolderId) -> Result<(), StoreError> {
    let Some(first) = tx.claims_of(tenant, holder)?.next().transpose()? else { return Ok(()) };
    let mut judge = Judge::new();
    // Activity after a long pause must not revive what lapsed during it.
    if tx.last_active(first.id)?.is_none_or(|last| judge.now.awake_since(&last) >= IDLE_LIMIT) {
        let claims: Vec<_> = tx.claims_of(tenant, holder)?.collect::<Result<_, _>>()?;
        for claim in claims.iter().filter(|claim| claim.life == Life::WhileActive) {
            let standing = judge.standing(tx, claim)?;
            if standing.is_stale() {
                end_stale(tx, claim, standing)?;
            }
        }
    }
    if tx.claims_of(tenant, holder)?.next().is_some() {
        tx.set_last_active(first.id, &judge.now)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_counts_from_the_last_activity_and_leaves_out_sleep() {
        let minutes = |count: u64| Duration::from_secs(count * 60);
        let start = Moment::now();
        let lapsed = |life, active: Option<Moment>, now: Moment| {
            expiry(life, &start, active.as_ref(), &now).0 <= now.unix_ms
        };
        assert!(!lapsed(Life::WhileActive, None, start.later(minutes(29), minutes(600))));
        assert!(lapsed(Life::WhileActive, None, start.later(minutes(30), minutes(0))));

        let active = Some(start.later(minutes(20), minutes(0)));
        assert!(!lapsed(Life::WhileActive, active, start.later(minutes(49), minutes(0))));
        assert!(lapsed(Life::WhileActive, active, start.later(minutes(50), minutes(0))));
        assert!(lapsed(Life::Fixed(25 * 60_000), active, start.later(minutes(21), minutes(4))));
    }
}

//! Calls that are waiting for a claim, in order of arrival. Waiting is not durable.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;

use super::grant::Request;
use super::standing::{Finder, Judge};
use crate::store::{HolderId, StoreError, TenantId, View};

#[derive(Default)]
pub struct Queue(Mutex<Vec<Arc<Waiter>>>);

pub(super) struct Waiter {
    pub request: Request,
    /// Empty before its first attempt and after it is granted.
    pub blocked_by: Mutex<Vec<HolderId>>,
    /// An agent that it was found to be waiting on, and that waited on it in turn.
    pub deadlocked_with: Mutex<Option<String>>,
    pub woken: Notify,
}

impl Waiter {
    pub fn new(request: Request) -> Arc<Self> {
        let (blocked_by, deadlocked_with) = Default::default();
        Arc::new(Self { request, blocked_by, deadlocked_with, woken: Notify::new() })
    }

    fn is_blocked(&self) -> bool {
        !self.blocked_by.lock().is_empty()
    }
}

/// A blocked call, as a person sees it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    agent_id: String,
    session: String,
    resources: Vec<String>,
    reason: Option<String>,
    /// The agents that hold what it wants, or that asked for it earlier.
    waits_for: Vec<String>,
}

/// A place in the queue, given up when dropped.
pub(super) struct Ticket<'a>(&'a Queue, Arc<Waiter>);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.0.lock().retain(|waiter| !Arc::ptr_eq(waiter, &self.1));
        self.0.wake_behind(self.1.request.claimant.party.holder);
    }
}

impl Queue {
    pub(super) fn join(&self, waiter: &Arc<Waiter>) -> Ticket<'_> {
        self.0.lock().push(Arc::clone(waiter));
        Ticket(self, Arc::clone(waiter))
    }

    /// The blocked waiters other than `waiter`, and how many of them came before it.
    pub(super) fn others(&self, waiter: &Arc<Waiter>) -> (Vec<Arc<Waiter>>, usize) {
        let (mut others, mut ahead) = (Vec::new(), None);
        for other in self.0.lock().iter() {
            if Arc::ptr_eq(other, waiter) {
                ahead = Some(others.len());
            } else if other.is_blocked() {
                others.push(Arc::clone(other));
            }
        }
        let ahead = ahead.unwrap_or(others.len());
        (others, ahead)
    }

    /// Who waits for whom in a tenant, in order of arrival.
    pub fn waiting(&self, view: &View, tenant: TenantId) -> Result<Vec<Waiting>, StoreError> {
        let mut waiters = self.0.lock().clone();
        waiters.retain(|one| one.is_blocked() && one.request.event.actor.scope.tenant == tenant);
        let (mut judge, mut finder) = (Judge::new(), Finder::default());
        let describe = |(at, waiter): (usize, &Arc<Waiter>)| {
            let (request, holders) = (&waiter.request, waiter.blocked_by.lock().clone());
            let mut waits_for = Vec::new();
            for resource in &request.resources {
                for claim in finder.overlapping(view, resource)? {
                    if holders.contains(&claim.id.holder)
                        && !judge.standing(view, &claim)?.is_stale()
                    {
                        waits_for.push(claim.actor.agent);
                    }
                }
            }
            if waits_for.is_empty() {
                let ahead = waiters[..at].iter().map(|earlier| &earlier.request.claimant);
                let ahead = ahead.filter(|claimant| holders.contains(&claimant.party.holder));
                waits_for.extend(ahead.map(|claimant| claimant.name.clone()));
            }
            waits_for.sort();
            waits_for.dedup();
            Ok(Waiting {
                agent_id: request.claimant.name.clone(),
                session: request.event.actor.session.0.clone(),
                resources: request.resources.iter().map(|wanted| wanted.shown.clone()).collect(),
                reason: request.reason.clone(),
                waits_for,
            })
        };
        waiters.iter().enumerate().map(describe).collect()
    }

    /// Has those whom `holder` stood in the way of try again.
    pub fn wake_behind(&self, holder: HolderId) {
        let waiters = self.0.lock();
        let behind = waiters.iter().filter(|waiter| waiter.blocked_by.lock().contains(&holder));
        behind.for_each(|waiter| waiter.woken.notify_one());
    }
}

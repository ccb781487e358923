//! Calls that are waiting for a claim, in order of arrival. Waiting is not durable.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::grant::Request;
use crate::store::HolderId;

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

    /// Has those whom `holder` stood in the way of try again.
    pub fn wake_behind(&self, holder: HolderId) {
        let waiters = self.0.lock();
        let behind = waiters.iter().filter(|waiter| waiter.blocked_by.lock().contains(&holder));
        behind.for_each(|waiter| waiter.woken.notify_one());
    }
}

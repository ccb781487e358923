//! The writer thread: it commits whatever is waiting as one transaction.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use tokio::sync::{oneshot, watch};

use super::file::StoreFile;
use super::{Cursor, NewEvent, Seq, StoreError, Time, Tx};

/// Leaves time for the commit within the 50 ms that an observation may take to reach the disk.
const OBSERVATION_DELAY: Duration = Duration::from_millis(40);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Observations kept for another try while the disk refuses them.
const MAX_HELD_OBSERVATIONS: usize = 10_000;
const MAX_BATCH: usize = 512;
/// Under load a batch is gathered for as long as a commit takes, but no longer than this.
const MAX_GATHER: Duration = Duration::from_millis(1);

pub(super) enum Message {
    Change(Box<dyn Change>),
    Observation(Box<Observation>),
    Close,
}

pub(super) trait Change: Send {
    /// Returns whether it succeeded.
    fn apply(&mut self, tx: &mut Tx) -> bool;
    fn finish(self: Box<Self>, committed: Result<(), StoreError>);
}

/// A change whose caller waits for the outcome.
pub(super) struct Reply<F, T, E> {
    change: F,
    outcome: Option<Result<T, E>>,
    sender: oneshot::Sender<Result<T, E>>,
}

impl<F, T, E> Reply<F, T, E> {
    pub fn new(change: F, sender: oneshot::Sender<Result<T, E>>) -> Self {
        Self { change, outcome: None, sender }
    }
}

impl<F, T, E> Change for Reply<F, T, E>
where
    F: FnMut(&mut Tx) -> Result<T, E> + Send,
    T: Send,
    E: From<StoreError> + Send,
{
    fn apply(&mut self, tx: &mut Tx) -> bool {
        self.outcome.insert((self.change)(tx)).is_ok()
    }

    fn finish(self: Box<Self>, committed: Result<(), StoreError>) {
        let outcome = match (self.outcome, committed) {
            (_, Err(error)) => Err(error.into()),
            (Some(outcome), Ok(())) => outcome,
            (None, Ok(())) => Err(StoreError::Closed.into()),
        };
        // The caller may have gone; the change stands.
        let _ = self.sender.send(outcome);
    }
}

/// Stands for an observation's number, which is not known until it is written.
#[derive(Clone, Default)]
pub struct Mark(Arc<AtomicU64>);

/// An event that nobody waits for.
pub(super) struct Observation {
    time: Time,
    own: Option<Mark>,
    subject: Option<Mark>,
    event: LazyLock<NewEvent, Box<dyn FnOnce() -> NewEvent + Send>>,
    /// Where it was last put. A commit that reported failure may have stored it.
    placed: Option<Cursor>,
}

impl Observation {
    pub fn new(
        own: Option<Mark>,
        subject: Option<Mark>,
        event: impl FnOnce() -> NewEvent + Send + 'static,
    ) -> Self {
        Self {
            time: Time::now(),
            own,
            subject,
            event: LazyLock::new(Box::new(event)),
            placed: None,
        }
    }

    fn apply(&mut self, tx: &mut Tx) -> Result<(), StoreError> {
        if let Some(placed) = self.placed
            && tx.holds(placed)?
        {
            return Ok(());
        }
        let mut event = self.event.clone();
        let subject = self.subject.as_ref().map(|mark| Seq(mark.0.load(Ordering::Relaxed)));
        event.subjects.extend(subject.filter(|&seq| seq != Seq::default()));
        tx.now = self.time;
        let seq = tx.append(event)?;
        self.placed = tx.head;
        self.own.iter().for_each(|mark| mark.0.store(seq.0, Ordering::Relaxed));
        Ok(())
    }
}

/// In order of arrival, which becomes the order of the log.
enum Work {
    Change(Box<dyn Change>),
    Observation(Box<Observation>),
}

#[derive(Default)]
struct Batch {
    work: Vec<Work>,
    changes: usize,
    /// When waiting observations must be committed even without a change.
    due: Option<Instant>,
    closing: bool,
    syncing_since: Option<Instant>,
    /// How many callers were busy at the last commit, and until when the next waits for them.
    expected: Option<(usize, Instant)>,
}

impl Batch {
    fn add(&mut self, message: Message) {
        match message {
            Message::Change(change) => {
                self.changes += 1;
                self.work.push(Work::Change(change));
            }
            Message::Observation(observation) => {
                self.due.get_or_insert_with(|| Instant::now() + OBSERVATION_DELAY);
                self.work.push(Work::Observation(observation));
            }
            Message::Close => self.closing = true,
        }
    }

    /// Blocks until there is reason to commit. Waking a thread would cost each observed call more
    /// than all its other work, so once a commit is due anyway, only the bell ends the wait.
    fn await_work(&mut self, queue: &Receiver<Message>, bell: &Receiver<()>) {
        while self.changes == 0 && !self.closing {
            match self.due {
                Some(due) if due <= Instant::now() => break,
                Some(due)
                    if queue.is_empty()
                        && bell.recv_deadline(due) != Err(RecvTimeoutError::Disconnected) => {}
                _ => self.add(queue.recv().unwrap_or(Message::Close)),
            }
        }
    }

    /// Adds one more message if one is waiting. Callers that have just been answered tend to come
    /// back at once, and waiting for them makes one commit of what would be two that take turns.
    fn gather(&mut self, queue: &Receiver<Message>) {
        let message = match self.expected {
            _ if self.closing
                || self.changes >= MAX_BATCH
                || self.work.len() >= 2 * MAX_HELD_OBSERVATIONS =>
            {
                None
            }
            Some((callers, until)) if self.changes < callers => queue.recv_deadline(until).ok(),
            _ => queue.try_recv().ok(),
        };
        message.into_iter().for_each(|message| self.add(message));
    }

    /// redb cannot undo part of a transaction. So when a change fails after writing, the
    /// transaction is dropped and the batch runs again without it.
    fn commit(
        &mut self,
        file: &StoreFile,
        queue: &Receiver<Message>,
    ) -> Result<Option<Seq>, StoreError> {
        loop {
            let (mut spoiled, mut head) = (None, None);
            file.transact(|tx| {
                tx.is_terse = file.is_terse.load(Ordering::Relaxed);
                spoiled = self.apply(tx, queue)?;
                self.syncing_since = Some(Instant::now());
                file.syncing.notify_waiters();
                file.restricted.fetch_or(tx.restricts, Ordering::SeqCst);
                head = tx.head.map(|head| head.seq);
                Ok(spoiled.is_none() && tx.changes > 0)
            })?;
            match spoiled.map(|at| self.work.remove(at)) {
                Some(Work::Change(failed)) => failed.finish(Ok(())),
                _ => return Ok(head),
            }
        }
    }

    /// Applies work as it arrives. Returns the place of the first change that failed after writing.
    fn apply(
        &mut self,
        tx: &mut Tx,
        queue: &Receiver<Message>,
    ) -> Result<Option<usize>, StoreError> {
        for at in 0.. {
            if at == self.work.len() {
                self.gather(queue);
            }
            let Some(work) = self.work.get_mut(at) else { break };
            match work {
                Work::Change(change) => {
                    let before = tx.changes;
                    tx.now = Time::now();
                    if !change.apply(tx) && tx.changes != before {
                        return Ok(Some(at));
                    }
                }
                Work::Observation(observation) => observation.apply(tx)?,
            }
        }
        Ok(None)
    }

    /// Answers every caller. When the disk is at fault, observations stay for another try.
    fn finish(&mut self, committed: &Result<(), StoreError>) {
        let may_pass = matches!(committed, Err(StoreError::Full(_) | StoreError::Io(_)));
        for work in std::mem::take(&mut self.work) {
            match work {
                Work::Change(change) => change.finish(committed.clone()),
                held if may_pass && self.work.len() < MAX_HELD_OBSERVATIONS => self.work.push(held),
                Work::Observation(_) => {}
            }
        }
        self.changes = 0;
        self.due = (!self.work.is_empty()).then(|| Instant::now() + RETRY_DELAY);
    }
}

pub(super) fn run(
    file: &StoreFile,
    queue: &Receiver<Message>,
    bell: &Receiver<()>,
    head: &watch::Sender<Seq>,
) {
    let mut batch = Batch::default();
    while !batch.closing {
        batch.await_work(queue, bell);
        let committed = batch.commit(file, queue);
        let patience = batch
            .syncing_since
            .take()
            .map_or(Duration::ZERO, |since| since.elapsed().min(MAX_GATHER));
        batch.expected = Some((batch.changes + queue.len(), Instant::now() + patience));
        match &committed {
            Ok(Some(seq)) => drop(head.send_replace(*seq)),
            Ok(None) => {}
            Err(error) => tracing::error!("a commit failed: {error}"),
        }
        batch.finish(&committed.map(drop));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Project, ProjectId, Scope, Store, TenantId};

    #[tokio::test]
    async fn a_change_that_fails_halfway_leaves_nothing_and_spares_its_batch() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("state.redb")).unwrap();
        // Holds the writer, so that the three changes below share a batch.
        let (open_gate, gate) = crossbeam_channel::bounded::<()>(0);
        let held = store.write(move |_| Ok::<_, StoreError>(gate.recv().is_ok()));
        let changes = ["first", "fails", "last"].map(|name| {
            let scope = Scope { tenant: TenantId::LOCAL, project: ProjectId::generate() };
            store.write(move |tx| {
                tx.put_project(scope, &Project { name: name.into(), ..Project::default() })?;
                if name == "fails" { Err(StoreError::Closed) } else { Ok(()) }
            })
        });
        drop(open_gate);
        held.await.unwrap();

        let mut succeeded = Vec::new();
        for change in changes {
            succeeded.push(change.await.is_ok());
        }
        assert_eq!(succeeded, [true, false, true]);
        let projects = store.read(|view| view.projects(TenantId::LOCAL)).unwrap();
        let names: Vec<_> = projects.iter().map(|(_, project)| project.name.as_str()).collect();
        assert_eq!(names, ["first", "last"]);
    }
}

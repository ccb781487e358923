//! Everything durable: redb tables, their records, the one writer and the event log.
//!
//! No redb type leaves this module. Callers read through a [`View`] and write through a [`Tx`].

mod access;
mod approvals;
mod catalogues;
mod checkpoint;
mod claims;
pub mod codec;
mod copy;
mod deliveries;
mod error;
mod event;
mod executions;
mod file;
#[cfg(test)]
mod format_test;
mod ids;
mod inherit;
mod jobs;
mod log;
mod log_index;
mod marks;
pub mod merkle;
#[cfg(test)]
mod model;
mod notes;
mod operations;
mod overlay;
mod projects;
mod reader;
mod salvage;
mod sealed;
mod sealer;
mod sessions;
mod skills;
mod tables;
mod tasks;
mod totals;
mod vectors;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

pub use self::access::{Grant, HttpSession, LOCAL_TENANT, Tenant};
pub use self::approvals::{Approval, Halt, Verdict};
pub use self::catalogues::StoredCatalogue;
pub use self::checkpoint::{Checkpoint, Reach, Signer, is_signed};
pub use self::claims::{Claim, ClaimId, Footprint, Life, Resource, Taker};
pub use self::deliveries::Delivery;
pub use self::error::{StoreError, silence_damage};
pub use self::event::{Actor, Body, Digest, Envelope, EventKind, NewEvent};
pub use self::executions::{Execution, ExecutionStatus};
use self::file::StoreFile;
pub use self::ids::{
    ExecutionId, HolderId, NoteId, ProjectId, Scope, Seq, SessionId, TenantId, Time,
    generate_secret,
};
pub use self::jobs::{
    Job, JobId, JobState, MAX_OUTPUT_BYTES, Orchestration, Purpose, RunId, Worktree,
};
pub use self::log::Cursor;
pub use self::log_index::{Facet, Lookup};
pub use self::notes::{Note, NoteKind, NoteName, RunPlace};
pub use self::operations::Operation;
pub use self::projects::{Alias, Project};
pub use self::reader::Reader;
pub use self::salvage::Loss;
pub use self::sealed::Seal;
pub use self::sealer::Sealer;
pub use self::sessions::SessionState;
pub use self::skills::{Installation, Origin, SkillFile, StoredSkill};
pub use self::tables::{Tx, View};
pub use self::tasks::{Task, TaskStatus};
pub use self::totals::{Tally, Totals};
pub use self::vectors::{ModelId, TextHash, Vector};
pub use self::writer::Mark;
use self::writer::{Message, Observation, Reply};

/// The store as its one writing process holds it. Clones share the file and the writer thread.
#[derive(Clone)]
pub struct Store {
    file: Arc<StoreFile>,
    queue: crossbeam_channel::Sender<Message>,
    /// Rung after each message that cannot wait.
    bell: crossbeam_channel::Sender<()>,
    head: watch::Receiver<Seq>,
    writer: Arc<Mutex<Option<JoinHandle<()>>>>,
}

impl Store {
    /// Opens or creates the store. A damaged or newer file is refused before any byte is written.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let file = Arc::new(StoreFile::open(path)?);
        file.restricted.store(file.read(|view| view.has_restrictions())?, Ordering::SeqCst);
        let (announce, head) = watch::channel(file.read(|view| view.head())?.seq);
        let ((queue, work), (bell, rung)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::bounded(1));
        let written = Arc::clone(&file);
        let writer = std::thread::Builder::new()
            .name("writer".into())
            .spawn(move || writer::run(&written, &work, &rung, &announce))?;
        let writer = Arc::new(Mutex::new(Some(writer)));
        Ok(Self { file, queue, bell, head, writer })
    }

    /// Reads from one consistent snapshot. Keep it short: a snapshot pins old pages. It runs again
    /// if a failed write gets in its way.
    pub fn read<T, E: From<StoreError>>(
        &self,
        read: impl FnMut(&View) -> Result<T, E>,
    ) -> Result<T, E> {
        self.file.read(read)
    }

    /// Queues `change` at once; the future resolves when it is on disk. On an error nothing of
    /// it is stored. It runs again if another change in its batch fails halfway.
    pub fn write<T, E, F>(&self, change: F) -> impl Future<Output = Result<T, E>> + use<T, E, F>
    where
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
        F: FnMut(&mut Tx) -> Result<T, E> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        // A closed queue drops the sender, which the receiver reports.
        self.send_urgent(Message::Change(Box::new(Reply::new(change, sender))));
        async { receiver.await.unwrap_or_else(|_| Err(StoreError::Closed.into())) }
    }

    fn send_urgent(&self, message: Message) {
        let _ = self.queue.send(message);
        let _ = self.bell.try_send(());
    }

    /// Records an event with the next commit, soon, without making the caller wait. `event` runs
    /// on the writer thread.
    pub fn observe(&self, event: impl FnOnce() -> NewEvent + Send + 'static) {
        self.observe_marked(None, None, event);
    }

    /// The same, for events that belong together: one is given `own`, and later ones name it as
    /// their `subject`.
    pub fn observe_marked(
        &self,
        own: Option<Mark>,
        subject: Option<Mark>,
        event: impl FnOnce() -> NewEvent + Send + 'static,
    ) {
        let _ =
            self.queue.send(Message::Observation(Box::new(Observation::new(own, subject, event))));
    }

    /// Resolves when the writer next turns to the disk, which leaves the processor free.
    pub fn syncing(&self) -> impl Future<Output = ()> {
        self.file.syncing.notified()
    }

    /// False only if there is no halt, approval or operation, which spares most calls a read.
    pub fn may_restrict(&self) -> bool {
        self.file.restricted.load(Ordering::SeqCst)
    }

    /// From now on, bodies keep only their numbers, flags and outcomes.
    pub fn record_metadata_only(&self, is_on: bool) {
        self.file.is_terse.store(is_on, Ordering::Relaxed);
    }

    /// Resolves when every earlier observation is on disk.
    pub async fn flush(&self) -> Result<(), StoreError> {
        self.write(|_| Ok(())).await
    }

    /// The newest committed event. It changes before any reply of that commit is sent.
    pub fn head(&self) -> watch::Receiver<Seq> {
        self.head.clone()
    }

    /// Commits what is queued and closes the file cleanly.
    pub fn close(&self) -> Result<(), StoreError> {
        self.send_urgent(Message::Close);
        if let Some(writer) = self.writer.lock().take() {
            writer.join().map_err(|_| StoreError::Closed)?;
        }
        self.file.close()
    }
}

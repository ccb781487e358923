//! The background thread that opens or rebuilds the index, and commits the tail to it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::disk::Disk;
use super::tail::Tail;
use super::{Index, MAX_TAIL_BYTES, State};
use crate::platform;
use crate::store::{Cursor, StoreError};

/// How often the log is read while events are arriving.
const POLL: Duration = Duration::from_millis(50);
/// A commit costs several syncs and leaves a segment, so notes are gathered for this long.
const COMMIT_DELAY: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// The cursor is committed after this many events even without a note, to keep restarts quick.
const MAX_UNCOMMITTED_EVENTS: u64 = 10_000;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Tantivy(#[from] tantivy::TantivyError),
    #[error("tantivy could not read it")]
    Panic,
}

pub struct Follower {
    /// Wakes the thread on new events; when it ends, the thread does.
    waker: tokio::task::JoinHandle<()>,
    thread: JoinHandle<()>,
}

impl Follower {
    pub(super) fn start(index: Arc<Index>) -> std::io::Result<Self> {
        let (wake, woken) = crossbeam_channel::bounded(1);
        let waker = tokio::spawn(wake_on_events(index.store.head(), wake));
        let thread = std::thread::Builder::new().name("index".into());
        Ok(Self { waker, thread: thread.spawn(move || run(&index, &woken))? })
    }

    /// Waits for a commit in progress. The next server reads the rest from the log.
    pub async fn stop(self) {
        self.waker.abort();
        let _ = tokio::task::spawn_blocking(|| self.thread.join()).await;
    }
}

async fn wake_on_events<T>(mut head: tokio::sync::watch::Receiver<T>, wake: Sender<()>) {
    while head.changed().await.is_ok() {
        let _ = wake.try_send(());
        tokio::time::sleep(POLL).await;
    }
}

/// Waits for events, or for `limit`. Returns false when it is time to stop.
fn wait(woken: &Receiver<()>, limit: Option<Duration>) -> bool {
    match limit {
        Some(limit) => woken.recv_timeout(limit) != Err(RecvTimeoutError::Disconnected),
        None => woken.recv().is_ok(),
    }
}

fn guarded<T>(work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Failure::Panic))
}

fn run(index: &Index, woken: &Receiver<()>) {
    while let Err(failure) = guarded(|| follow(index, open(index)?, woken)) {
        tracing::warn!("the index cannot be written, and searches use memory for now: {failure}");
        let mut state = index.state.write();
        (state.opened, state.unwritable) = (true, true);
        drop(state);
        let retry = Instant::now() + RETRY_DELAY;
        while let Some(left) = retry.checked_duration_since(Instant::now()) {
            if !wait(woken, Some(left)) {
                return;
            }
        }
    }
}

fn open(index: &Index) -> Result<Disk, Failure> {
    let existing = guarded(|| {
        let disk = Disk::open(&index.folder)?;
        let of_this_log = index.store.read(|view| view.holds(disk.cursor))?;
        Ok(if of_this_log { Some((disk.segments(&[])?, disk)) } else { None })
    });
    let (segments, disk) = match existing {
        Ok(Some(existing)) => existing,
        _ => (Vec::new(), Disk::create(&index.folder)?),
    };
    if disk.cursor == Cursor::default() {
        tracing::info!("building the search index");
    }
    let _reading = index.reading.lock();
    let tail = Tail::after(disk.cursor);
    *index.state.write() = State { opened: true, segments, tail, ..State::default() };
    Ok(disk)
}

fn follow(index: &Index, mut disk: Disk, woken: &Receiver<()>) -> Result<(), Failure> {
    let mut last_commit = Instant::now();
    loop {
        let head = *index.store.head().borrow();
        index.step(head)?;
        let state = index.state.read();
        let (read, full) = (state.tail.cursor.seq, state.tail.bytes > MAX_TAIL_BYTES / 2);
        let worth_a_commit =
            !state.tail.is_empty() || read.0 - disk.cursor.seq.0 > MAX_UNCOMMITTED_EVENTS;
        drop(state);

        let until_due = COMMIT_DELAY.checked_sub(last_commit.elapsed());
        let pause = if worth_a_commit && (full || until_due.is_none()) {
            commit(index, &mut disk)?;
            last_commit = Instant::now();
            Some(Duration::ZERO)
        } else if read < head {
            Some(Duration::ZERO)
        } else {
            if until_due.is_none() && disk.rest()? {
                publish(index, &disk)?;
                platform::release_free_memory();
            }
            until_due
        };
        if !wait(woken, pause) {
            return Ok(());
        }
        if pause.is_none() {
            last_commit = Instant::now();
        }
    }
}

fn commit(index: &Index, disk: &mut Disk) -> Result<(), Failure> {
    let mut state = index.state.write();
    let fresh = Tail::after(state.tail.cursor);
    let frozen = Arc::new(std::mem::replace(&mut state.tail, fresh));
    state.frozen = Some(Arc::clone(&frozen));
    drop(state);
    disk.commit(&frozen)?;
    publish(index, disk)
}

/// Lets searches use the committed segments in place of the frozen tail.
fn publish(index: &Index, disk: &Disk) -> Result<(), Failure> {
    let open = index.state.read().segments.clone();
    let segments = disk.segments(&open)?;
    let mut state = index.state.write();
    (state.segments, state.frozen) = (segments, None);
    Ok(())
}

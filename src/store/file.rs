//! The store's file in the server: creating it, vetting it, and reopening it after a failed write.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::{fs, io};

use parking_lot::RwLock;
use redb::ConcurrencyMode;

use super::codec::{Key, Record};
use super::error::{catch_damage, from_redb, noting_staleness};
use super::reader::snapshot;
use super::tables::Table;
use super::{Cursor, Reader, StoreError, Tx, View};

const FORMAT: u32 = 1;
/// The system's page cache does the rest, and does not count against the server's memory.
const CACHE_BYTES: usize = 16 << 20;
/// After a crash, a larger file relies on redb's two-phase commit and is not read through, so
/// that waiting clients get their server back at once.
const CHECK_AFTER_CRASH_BYTES: u64 = 64 << 20;
const MAX_READ_TRIES: u32 = 500;

impl Record for u32 {}

pub(super) fn builder() -> redb::Builder {
    let mut builder = redb::Builder::new();
    builder.set_concurrency_mode(ConcurrencyMode::SingleWriter).set_cache_size(CACHE_BYTES);
    builder
}

fn format_key() -> Key {
    Key::new().bytes("format")
}

pub(super) fn check_format(view: &View) -> Result<(), StoreError> {
    match view.get(Table::Meta, &format_key())? {
        Some(FORMAT) => Ok(()),
        Some(found) if found > FORMAT => Err(StoreError::Newer { found, known: FORMAT }),
        _ => Err(StoreError::Damaged("it names no format".into())),
    }
}

pub(super) struct StoreFile {
    path: PathBuf,
    state: RwLock<State>,
    /// Set before a halt or an approval is committed, and never cleared.
    pub restricted: AtomicBool,
    pub is_terse: AtomicBool,
    /// Signalled when a batch has been applied and goes to the disk.
    pub syncing: tokio::sync::Notify,
}

enum State {
    Writable(redb::Database),
    /// The disk refuses writes, even the one that opens the file.
    ReadOnly(Reader),
    Unusable(StoreError),
}

impl StoreFile {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        if path.try_exists()? {
            vet(path)?;
        } else {
            build(path, |_| Ok(()))?;
        }
        match open_state(path) {
            (State::Unusable(error), _) => Err(error),
            (state, _) => Ok(Self {
                path: path.to_owned(),
                state: RwLock::new(state),
                restricted: false.into(),
                is_terse: false.into(),
                syncing: Default::default(),
            }),
        }
    }

    /// Between a failed write and the reopening, redb refuses reads. `read` then runs again.
    pub fn read<T, E: From<StoreError>>(
        &self,
        mut read: impl FnMut(&View) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut tries = 0;
        loop {
            let (result, is_stale) = noting_staleness(|| match &*self.state.read() {
                State::Writable(database) => snapshot(database, &mut read),
                State::ReadOnly(reader) => reader.read_once(&mut read),
                State::Unusable(error) => Err(error.clone().into()),
            });
            tries += 1;
            if result.is_ok() || !is_stale || tries == MAX_READ_TRIES {
                return result;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }

    /// Runs `work` in a write transaction, and commits it if `work` returns true.
    pub fn transact(
        &self,
        work: impl FnOnce(&mut Tx) -> Result<bool, StoreError>,
    ) -> Result<(), StoreError> {
        if !matches!(*self.state.read(), State::Writable(_)) {
            self.reopen()?;
        }
        let mut committing = None;
        let work =
            |tx: &mut Tx| work(tx).inspect(|&commit| committing = tx.head.filter(|_| commit));
        let result = match &*self.state.read() {
            State::Writable(database) => catch_damage(|| transact(database, work)),
            _ => Err(StoreError::Closed),
        };
        result.or_else(|error| self.recover(error, committing))
    }

    /// After an I/O error redb refuses even reads until it is reopened. A commit that failed in its
    /// last sync may stand all the same, which its last event shows.
    fn recover(&self, error: StoreError, committing: Option<Cursor>) -> Result<(), StoreError> {
        let reopened = self
            .reopen()
            .inspect_err(|error| tracing::warn!("the store is read-only for now: {error}"));
        let (Some(head), StoreError::Full(cause) | StoreError::Io(cause)) = (committing, &error)
        else {
            return Err(error);
        };
        match self.read(|view| view.holds(head)) {
            Ok(false) => Err(error),
            // Opening for writing has written the header again, and synced it.
            Ok(true) if reopened.is_ok() => Ok(()),
            _ => Err(io::Error::other(format!(
                "{cause}, as a change was committed, so its outcome is unknown; check whether it took effect before you repeat it"
            )).into()),
        }
    }

    fn reopen(&self) -> Result<(), StoreError> {
        let mut state = self.state.write();
        *state = State::Unusable(StoreError::Closed);
        let writable;
        (*state, writable) = open_state(&self.path);
        writable
    }

    pub fn close(&self) -> Result<(), StoreError> {
        let state =
            std::mem::replace(&mut *self.state.write(), State::Unusable(StoreError::Closed));
        if let State::Writable(database) = state {
            database.close().map_err(from_redb)?;
            fs::write(seal_path(&self.path), seal(&self.path)?)?;
        }
        Ok(())
    }
}

fn transact(
    database: &redb::Database,
    work: impl FnOnce(&mut Tx) -> Result<bool, StoreError>,
) -> Result<(), StoreError> {
    let mut txn = database.begin_write().map_err(from_redb)?;
    txn.set_quick_repair(true);
    let commit = work(&mut Tx::new(&txn))?;
    if commit { txn.commit().map_err(from_redb) } else { txn.abort().map_err(from_redb) }
}

fn open_writable(path: &Path) -> Result<redb::Database, redb::DatabaseError> {
    #[cfg(test)]
    if let Some(failing) = super::model::disk::backend(path) {
        return builder().create_with_backend(failing);
    }
    builder().open(path)
}

/// The best state that the file allows, and why it is not writable.
fn open_state(path: &Path) -> (State, Result<(), StoreError>) {
    match catch_damage(|| open_writable(path).map_err(from_redb)) {
        Ok(database) => (State::Writable(database), Ok(())),
        Err(error @ StoreError::Full(_)) => {
            (Reader::open(path).map_or_else(State::Unusable, State::ReadOnly), Err(error))
        }
        Err(error) => (State::Unusable(error.clone()), Err(error)),
    }
}

/// Runs some work in a transaction of its own.
pub(super) type Transact<'a> =
    &'a dyn Fn(&mut dyn FnMut(&mut Tx) -> Result<(), StoreError>) -> Result<(), StoreError>;

/// Makes and fills a store under another name, so that a file with the real name is always whole.
pub(super) fn build(
    path: &Path,
    fill: impl FnOnce(Transact) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let draft = tempfile::NamedTempFile::with_prefix_in("new-store-", folder)?;
    let database = builder().create(draft.path()).map_err(from_redb)?;
    transact(&database, |tx| {
        tx.create_tables()?;
        tx.put(Table::Meta, &format_key(), &FORMAT)?;
        Ok(true)
    })?;
    fill(&|work| transact(&database, |tx| work(tx).map(|()| true)))?;
    database.close().map_err(from_redb)?;
    draft.persist_noclobber(path).map_err(|failure| failure.error)?;
    Ok(fs::File::open(folder)?.sync_all()?)
}

/// Opening for writing changes the file, so the format and the pages are checked by reading first.
fn vet(path: &Path) -> Result<(), StoreError> {
    let crashed = Reader::open(path)?.found_a_crash();
    let untouched = fs::read_to_string(seal_path(path)).ok() == Some(seal(path)?);
    let too_large = crashed && fs::metadata(path)?.len() > CHECK_AFTER_CRASH_BYTES;
    if !untouched && !too_large {
        Reader::open_checked(path)?;
    }
    Ok(())
}

/// Written at a clean close. While it matches, nothing else has changed or replaced the file.
fn seal(path: &Path) -> Result<String, StoreError> {
    Ok(crate::platform::change_stamp(&fs::metadata(path)?))
}

fn seal_path(path: &Path) -> PathBuf {
    path.with_extension("closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused_and_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state.redb");
        let file = StoreFile::open(&path).unwrap();
        file.transact(|tx| tx.put(Table::Meta, &format_key(), &(FORMAT + 1)).map(|()| true))
            .unwrap();
        file.close().unwrap();
        let before = fs::read(&path).unwrap();

        assert!(matches!(StoreFile::open(&path), Err(StoreError::Newer { found: 2, known: 1 })));
        assert!(matches!(Reader::open(&path), Err(StoreError::Newer { .. })));
        assert!(fs::read(&path).unwrap() == before);
    }
}

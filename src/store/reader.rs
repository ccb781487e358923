//! Reading the store with no server, and without writing to it.

use std::fs::File;
use std::io::Read as _;
use std::path::{Path, PathBuf};

use redb::{ConcurrencyMode, DatabaseError, ReadableDatabase};

use super::error::{catch_damage, from_redb};
use super::file::{builder, check_format};
use super::overlay::Overlay;
use super::salvage::salvage;
use super::{Loss, StoreError, View};

/// redb's header, which every commit and every open for writing changes.
const HEADER_BYTES: u64 = 512;

pub struct Reader {
    path: PathBuf,
    source: Source,
}

enum Source {
    /// Follows the commits of a live server, if there is one.
    Shared(redb::ReadOnlyDatabase),
    /// A crashed file, repaired in memory. It holds only while the file keeps this header.
    Repaired { copy: redb::Database, header: Vec<u8> },
    /// The log of a damaged file, as far as it could be found.
    Salvaged { copy: redb::ReadOnlyDatabase, loss: Loss },
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::open_with(path, false)
    }

    /// Opens after checking the checksum of every page.
    pub fn open_checked(path: &Path) -> Result<Self, StoreError> {
        Self::open_with(path, true)
    }

    /// Opens what is left of the log of a damaged store. `cause` is what showed the damage.
    pub fn salvage(path: &Path, cause: &StoreError) -> Result<Self, StoreError> {
        // The open file outlives its name.
        let folder = tempfile::TempDir::with_prefix("evokore-")?;
        let loss = salvage(path, &folder.path().join("salvaged"), cause.cause())?;
        let copy = builder().open_read_only(folder.path().join("salvaged")).map_err(from_redb)?;
        Ok(Self { path: path.to_owned(), source: Source::Salvaged { copy, loss } })
    }

    pub fn loss(&self) -> Option<&Loss> {
        if let Source::Salvaged { loss, .. } = &self.source { Some(loss) } else { None }
    }

    fn open_with(path: &Path, check_pages: bool) -> Result<Self, StoreError> {
        loop {
            let header = read_header(path)?;
            let opened = catch_damage(|| open_source(path, check_pages, &header));
            match opened {
                Ok(source) => {
                    let mut reader = Self { path: path.to_owned(), source };
                    reader.read(check_format)?;
                    return Ok(reader);
                }
                // A server started and changed the file under the repair.
                Err(_) if read_header(path)? != header => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Reads from one consistent snapshot. `read` runs again if a server starts meanwhile.
    pub fn read<T, E: From<StoreError>>(
        &mut self,
        mut read: impl FnMut(&View) -> Result<T, E>,
    ) -> Result<T, E> {
        loop {
            let result = self.read_once(&mut read);
            match &self.source {
                Source::Repaired { header, .. } if read_header(&self.path)? != *header => {
                    *self = Self::open(&self.path)?;
                }
                _ => return result,
            }
        }
    }

    /// For a caller that knows that nobody else writes the file.
    pub(super) fn read_once<T, E: From<StoreError>>(
        &self,
        read: impl FnOnce(&View) -> Result<T, E>,
    ) -> Result<T, E> {
        match &self.source {
            Source::Shared(database) | Source::Salvaged { copy: database, .. } => {
                snapshot(database, read)
            }
            Source::Repaired { copy, .. } => snapshot(copy, read),
        }
    }

    pub(super) fn found_a_crash(&self) -> bool {
        matches!(self.source, Source::Repaired { .. })
    }
}

pub(super) fn snapshot<T, E: From<StoreError>>(
    database: &impl ReadableDatabase,
    read: impl FnOnce(&View) -> Result<T, E>,
) -> Result<T, E> {
    catch_damage(|| read(&View::new(&database.begin_read().map_err(from_redb)?)))
}

fn open_source(path: &Path, check_pages: bool, header: &[u8]) -> Result<Source, StoreError> {
    if header.is_empty() {
        return Err(StoreError::Damaged("the file is empty".into()));
    }
    let mut builder = builder();
    builder.set_check_integrity_on_open(check_pages);
    match builder.open_read_only(path) {
        Ok(database) => Ok(Source::Shared(database)),
        Err(DatabaseError::RepairAborted) => {
            let copy = builder
                .set_concurrency_mode(ConcurrencyMode::ExclusiveWriter)
                .create_with_backend(Overlay::new(File::open(path)?, header)?)
                .map_err(from_redb)?;
            Ok(Source::Repaired { copy, header: header.to_vec() })
        }
        Err(error) => Err(from_redb(error)),
    }
}

fn read_header(path: &Path) -> Result<Vec<u8>, StoreError> {
    let mut header = Vec::new();
    File::open(path)?.take(HEADER_BYTES).read_to_end(&mut header)?;
    Ok(header)
}

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the store is damaged ({0}) and has been left as it is; \
         use `evokore restore`, or move state.redb away to start afresh"
    )]
    Damaged(String),
    #[error(
        "the store has format {found}, from a newer evokore (this one reads format {known}), \
         and has been left as it is; upgrade evokore"
    )]
    Newer { found: u32, known: u32 },
    #[error("no room left on the disk ({0}); nothing was stored. Free some space and try again")]
    Full(Arc<io::Error>),
    #[error("the store cannot be read or written: {0}")]
    Io(Arc<io::Error>),
    #[error("the store is closing; nothing was stored. Try again")]
    Closed,
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{FileTooLarge, InvalidData, QuotaExceeded, StorageFull, UnexpectedEof};
        match error.kind() {
            StorageFull | QuotaExceeded | FileTooLarge => Self::Full(Arc::new(error)),
            InvalidData | UnexpectedEof => Self::Damaged(error.to_string()),
            _ => Self::Io(Arc::new(error)),
        }
    }
}

/// A function rather than `From`, which would put redb in this module's public interface.
pub(super) fn from_redb(error: impl Into<redb::Error>) -> StoreError {
    use redb::Error::{Corrupted, Io, TableDoesNotExist, TableTypeMismatch, UpgradeRequired};
    let error = error.into();
    IS_STALE.set(IS_STALE.get() || matches!(error, redb::Error::PreviousIo));
    match error {
        Io(error) => error.into(),
        Corrupted(cause) => StoreError::Damaged(cause),
        error @ (TableDoesNotExist(_) | TableTypeMismatch(_) | UpgradeRequired(_)) => {
            StoreError::Damaged(error.to_string())
        }
        error => StoreError::Io(Arc::new(io::Error::other(error.to_string()))),
    }
}

impl StoreError {
    /// Without the advice.
    pub fn cause(&self) -> String {
        if let Self::Damaged(cause) = self { cause.clone() } else { self.to_string() }
    }
}

thread_local! {
    static IS_STALE: Cell<bool> = const { Cell::new(false) };
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Keeps the panics that [`catch_damage`] turns into errors off stderr.
pub fn silence_damage() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let is_ours = panic.location().is_some_and(|at| at.file().starts_with("src/"));
        if is_ours || !IS_CATCHING.get() {
            report(panic);
        }
    }));
}

/// redb trusts the pages that it reads, and panics on some damaged ones.
pub(super) fn catch_damage<T, E: From<StoreError>>(
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let was_catching = IS_CATCHING.replace(true);
    let done = catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(was_catching);
    done.unwrap_or_else(|_| Err(StoreError::Damaged("a page could not be read".into()).into()))
}

/// Also says whether `work` met a database that has to be reopened, which its own kind of error hides.
pub(super) fn noting_staleness<T>(work: impl FnOnce() -> T) -> (T, bool) {
    IS_STALE.set(false);
    (work(), IS_STALE.get())
}

//! The tables, and access to them within one transaction.

use std::cell::OnceCell;
use std::ops::{Bound, Deref};

use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};

use super::codec::{self, Key, Record};
use super::error::from_redb;
use super::{Cursor, StoreError, Time};

macro_rules! tables {
    ($($(#[$doc:meta])* $table:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, PartialEq)]
        pub(super) enum Table {
            $($(#[$doc])* $table,)*
        }

        impl Table {
            pub const ALL: &[Self] = &[$(Self::$table),*];
        }

        const NAMES: &[&str] = &[$($name),*];
    };
}

tables! {
    /// `"format"` → the format version; `"signed"` → `Reach`; `"retention"` → how far it has come;
    /// `"model"` → which one made the vectors; `"delivery"`, tenant, endpoint → `Delivery`;
    /// `"totals"`, tenant → `Totals`; `"token lead"` → a number
    Meta = "meta",
    /// seq → `Envelope`; seq, 1 → `Body`. One table spares each commit a path of pages.
    Events = "events",
    /// facet, value, block → bitmap of the block's events
    EventIndex = "event_index",
    /// scope → `Project`
    Projects = "projects",
    /// tenant, alias → `Alias`
    ProjectAliases = "project_aliases",
    /// scope, seq → `Note`
    Notes = "notes",
    /// scope, note id, time stored, seq
    NoteVersions = "note_versions",
    /// scope, `NoteName`, seq
    NoteNames = "note_names",
    /// expiry, seq → the note's scope and seq
    NoteExpiry = "note_expiry",
    /// tenant, holder, token, part → `Claim`
    Claims = "claims",
    /// scope, literal start of a pattern, claim id, number → the claim's id and the pattern
    ClaimPaths = "claim_paths",
    /// tenant, holder → its last activity
    Holders = "holders",
    /// tenant, config file, server → `StoredCatalogue`
    Catalogues = "catalogues",
    /// tenant, hash of the call, hash of the caller → `Approval`
    Approvals = "approvals",
    /// tenant, and a caller's name if only that one is halted → `Halt`
    Halts = "halts",
    /// name → `Tenant`
    Tenants = "tenants",
    /// id → `Grant`
    Grants = "grants",
    /// hash of its id → `HttpSession`
    HttpSessions = "http_sessions",
    /// tenant, session → `SessionState`
    Sessions = "sessions",
    /// scope, whether open, id → `Task`
    Tasks = "tasks",
    /// number of events → `Checkpoint`
    Checkpoints = "checkpoints",
    /// tenant, session → `Operation`
    Operations = "operations",
    /// tenant, hash of an imported row → the number of its event or task
    Imports = "imports",
    /// scope, seq → the note's `Vector`
    NoteVectors = "note_vectors",
    /// hash of a tool's or a skill's text → `Vector`
    TextVectors = "text_vectors",
    /// tenant, folder that was searched, path of the skill's page → `StoredSkill`
    Skills = "skills",
    /// tenant, the skill's folder → `Installation`
    Installations = "installations",
    /// queued, running or ended; tenant, id → `Job`
    Jobs = "jobs",
    /// tenant, job, offset of its end → a piece of output
    JobOutput = "job_output",
    /// tenant, session, job: the ends that a session has yet to hear of
    JobNews = "job_news",
    /// tenant, id → `Orchestration`
    Runs = "runs",
    /// whether ended, id, tenant → `Execution`
    Executions = "executions",
    /// `Seal` → ciphertext
    Sealed = "sealed",
}

type Bytes = &'static [u8];

fn definition(table: usize) -> TableDefinition<'static, Bytes, Bytes> {
    TableDefinition::new(NAMES[table])
}

/// Tables are opened on first use, and then stay open for the transaction.
type Opened<T> = Box<[OnceCell<T>; NAMES.len()]>;

enum Source<'t> {
    Read(&'t ReadTransaction, Opened<redb::ReadOnlyTable<Bytes, Bytes>>),
    Write(&'t WriteTransaction, Opened<redb::Table<'t, Bytes, Bytes>>),
}

fn opened<T>(
    cell: &OnceCell<T>,
    open: impl FnOnce() -> Result<T, redb::TableError>,
) -> Result<&T, StoreError> {
    if let Some(table) = cell.get() {
        return Ok(table);
    }
    let table = open().map_err(from_redb)?;
    Ok(cell.get_or_init(|| table))
}

/// Runs one expression on a table of either kind of transaction.
macro_rules! with_table {
    ($view:expr, $table:expr, |$open:ident| $use:expr) => {{
        let at = $table as usize;
        match &$view.0 {
            Source::Read(txn, tables) => {
                let $open = opened(&tables[at], || txn.open_table(definition(at)))?;
                $use
            }
            Source::Write(txn, tables) => {
                let $open = opened(&tables[at], || txn.open_table(definition(at)))?;
                $use
            }
        }
    }};
}

pub(super) struct Row<'v>(redb::AccessGuard<'v, Bytes>, redb::AccessGuard<'v, Bytes>);

impl Row<'_> {
    pub fn key(&self) -> &[u8] {
        self.0.value()
    }

    pub fn bytes(&self) -> &[u8] {
        self.1.value()
    }

    pub fn record<R: Record>(&self) -> Result<R, StoreError> {
        codec::decode(self.bytes())
    }
}

pub(super) trait Rows<'v>: DoubleEndedIterator<Item = Result<Row<'v>, StoreError>> {}

impl<'v, I: DoubleEndedIterator<Item = Result<Row<'v>, StoreError>>> Rows<'v> for I {}

/// A consistent snapshot of the store.
pub struct View<'t>(Source<'t>);

impl<'t> View<'t> {
    pub(super) fn new(txn: &'t ReadTransaction) -> Self {
        Self(Source::Read(txn, Box::new([const { OnceCell::new() }; NAMES.len()])))
    }

    pub(super) fn get<R: Record>(&self, table: Table, key: &Key) -> Result<Option<R>, StoreError> {
        let found = with_table!(self, table, |open| open.get(key.0.as_slice()));
        found.map_err(from_redb)?.map(|bytes| codec::decode(bytes.value())).transpose()
    }

    /// Rows from `start` up to, not including, `end`.
    pub(super) fn range<'v>(
        &'v self,
        table: Table,
        start: &Key,
        end: Option<&Key>,
    ) -> Result<impl Rows<'v> + use<'v>, StoreError> {
        let end = end.map_or(Bound::Unbounded, |end| Bound::Excluded(end.0.as_slice()));
        let bounds = (Bound::Included(start.0.as_slice()), end);
        let rows = with_table!(self, table, |open| open.range(bounds)).map_err(from_redb)?;
        Ok(rows.map(|row| row.map(|(key, value)| Row(key, value)).map_err(from_redb)))
    }

    pub(super) fn under<'v>(
        &'v self,
        table: Table,
        prefix: &Key,
    ) -> Result<impl Rows<'v> + use<'v>, StoreError> {
        self.range(table, prefix, prefix.successor().as_ref())
    }
}

/// The writer's open transaction. It reads as a [`View`] that includes its own changes.
pub struct Tx<'t> {
    view: View<'t>,
    /// Rows changed so far: the writer compares it to learn whether a failed change wrote.
    pub(super) changes: usize,
    /// The newest event, once this transaction has appended one.
    pub(super) head: Option<Cursor>,
    pub(super) now: Time,
    /// Whether it has stored a halt or an approval.
    pub(super) restricts: bool,
    /// Whether bodies are to keep no text.
    pub(super) is_terse: bool,
}

impl<'t> Deref for Tx<'t> {
    type Target = View<'t>;

    fn deref(&self) -> &View<'t> {
        &self.view
    }
}

impl<'t> Tx<'t> {
    pub(super) fn new(txn: &'t WriteTransaction) -> Self {
        let view = View(Source::Write(txn, Box::new([const { OnceCell::new() }; NAMES.len()])));
        Self { view, changes: 0, head: None, now: Time::now(), restricts: false, is_terse: false }
    }

    /// The time of the change being made.
    pub fn now(&self) -> Time {
        self.now
    }

    pub(super) fn create_tables(&mut self) -> Result<(), StoreError> {
        (0..NAMES.len()).try_for_each(|table| self.writable(table).map(drop))
    }

    fn writable(&mut self, table: usize) -> Result<&mut redb::Table<'t, Bytes, Bytes>, StoreError> {
        let Source::Write(txn, tables) = &mut self.view.0 else {
            unreachable!("a Tx is made only from a write transaction")
        };
        self.changes += 1;
        opened(&tables[table], || txn.open_table(definition(table)))?;
        Ok(tables[table].get_mut().expect("opened on the line above"))
    }

    pub(super) fn put_bytes(
        &mut self,
        table: Table,
        key: &Key,
        bytes: &[u8],
    ) -> Result<(), StoreError> {
        self.writable(table as usize)?.insert(key.0.as_slice(), bytes).map(drop).map_err(from_redb)
    }

    pub(super) fn put(
        &mut self,
        table: Table,
        key: &Key,
        record: &impl Record,
    ) -> Result<(), StoreError> {
        self.put_bytes(table, key, &codec::encode(record))
    }

    /// Deletes from `start` up to, not including, `end`, and returns the keys.
    pub(super) fn delete_range(
        &mut self,
        table: Table,
        start: &Key,
        end: Option<&Key>,
    ) -> Result<Vec<Key>, StoreError> {
        let keys: Vec<_> = self
            .range(table, start, end)?
            .map(|row| Ok(Key(row?.key().into())))
            .collect::<Result<_, StoreError>>()?;
        keys.iter().try_for_each(|key| self.delete(table, key)).map(|()| keys)
    }

    pub(super) fn delete(&mut self, table: Table, key: &Key) -> Result<(), StoreError> {
        self.writable(table as usize)?.remove(key.0.as_slice()).map(drop).map_err(from_redb)
    }
}

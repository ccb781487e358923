//! Copying the live rows into a new file, which thereby has none of the old one's free pages.

use std::path::Path;

use super::codec::Key;
use super::file::build;
use super::tables::Table;
use super::{StoreError, View};

/// Bounds the memory of one transaction.
const BATCH_ROWS: usize = 100_000;

impl View<'_> {
    /// Writes this snapshot to `path`, which must not exist. A backup has no approvals and nothing
    /// sealed: they hold unredacted text, and must not come back to be used or run again.
    pub fn copy_to(&self, path: &Path, is_whole: bool) -> Result<(), StoreError> {
        build(path, |transact| {
            for &table in Table::ALL
                .iter()
                .filter(|&&table| is_whole || ![Table::Approvals, Table::Sealed].contains(&table))
            {
                let mut rows = self.under(table, &Key::new())?.peekable();
                while rows.peek().is_some() {
                    transact(&mut |tx| {
                        rows.by_ref().take(BATCH_ROWS).try_for_each(|row| {
                            row.and_then(|row| {
                                tx.put_bytes(table, &Key(row.key().into()), row.bytes())
                            })
                        })
                    })?;
                }
            }
            Ok(())
        })
    }
}

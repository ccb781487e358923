//! The least that a durable write can cost: a one-row redb commit, in the store's own mode.

use redb::{ConcurrencyMode, TableDefinition};

use crate::corpus::note;
use crate::measure::{Figures, Row, median_ms, time};

const NOTES: TableDefinition<u64, &str> = TableDefinition::new("notes");

pub fn measure(size: usize) -> Figures {
    let folder = tempfile::tempdir().unwrap();
    let mut builder = redb::Builder::new();
    let database = builder
        .set_concurrency_mode(ConcurrencyMode::SingleWriter)
        .create(folder.path().join("floor.redb"))
        .unwrap();
    let commit = |rows: std::ops::Range<usize>| {
        let mut txn = database.begin_write().unwrap();
        txn.set_quick_repair(true);
        let mut table = txn.open_table(NOTES).unwrap();
        rows.for_each(|n| drop(table.insert(n as u64, note(n).as_str()).unwrap()));
        drop(table);
        txn.commit().unwrap();
    };
    commit(0..size);
    let one_row = median_ms(|n| time(|| commit(size + n..size + n + 1)));
    Figures::from([(Row::Store, one_row), (Row::Claim, one_row)])
}

//! Every row of the committed store of format 1 still decodes. Later formats must keep this passing.

use std::collections::BTreeSet;
use std::process::Command;

use super::codec::{self, Key, Record};
use super::tables::Table;
use super::*;
use crate::platform::Moment;

/// The name of the type, if the bytes are just what it would write.
fn record<R: Record>(bytes: &[u8]) -> Option<&'static str> {
    (codec::encode(&codec::decode::<R>(bytes).ok()?) == bytes).then(std::any::type_name::<R>)
}

fn empty(bytes: &[u8]) -> Option<&'static str> {
    bytes.is_empty().then_some("empty")
}

fn bitmap(bytes: &[u8]) -> Option<&'static str> {
    (bytes.len() == 32).then_some("bitmap")
}

fn reader_for(table: Table, key: &[u8]) -> fn(&[u8]) -> Option<&'static str> {
    match table {
        Table::Meta => match key.split(|&byte| byte == 0).next().unwrap() {
            b"format" => record::<u32>,
            b"signed" => record::<Reach>,
            b"retention" => record::<(Seq, Time)>,
            b"model" => record::<ModelId>,
            b"delivery" => record::<Delivery>,
            b"totals" => record::<Totals>,
            _ => |_| None,
        },
        Table::Events if key.len() == 8 => record::<Envelope>,
        Table::Events => record::<Body>,
        Table::EventIndex if key[0] == 7 => record::<(Time, Time)>,
        Table::EventIndex => bitmap,
        Table::Projects => record::<(Scope, Project)>,
        Table::ProjectAliases => record::<Alias>,
        Table::Notes => record::<Note>,
        Table::NoteVersions | Table::NoteNames => empty,
        Table::NoteExpiry => record::<(Scope, Seq)>,
        Table::Claims => record::<Claim>,
        Table::ClaimPaths => record::<(ClaimId, Footprint)>,
        Table::Holders => record::<Moment>,
        Table::Catalogues => record::<StoredCatalogue>,
        Table::Approvals => record::<Approval>,
        Table::Halts => record::<Halt>,
        Table::Tenants => record::<Tenant>,
        Table::Grants => record::<Grant>,
        Table::HttpSessions => record::<HttpSession>,
        Table::Sessions => record::<SessionState>,
        Table::Tasks => record::<Task>,
        Table::Checkpoints => record::<Checkpoint>,
        Table::Operations => record::<Operation>,
        Table::Imports | Table::JobNews => record::<u64>,
        Table::NoteVectors | Table::TextVectors => record::<Vector>,
        Table::Skills => record::<StoredSkill>,
        Table::Installations => record::<Installation>,
        Table::Jobs => record::<Job>,
        Table::JobOutput => record::<String>,
        Table::Runs => record::<Orchestration>,
        Table::Executions => record::<Execution>,
        Table::Sealed => record::<Vec<u8>>,
    }
}

#[test]
fn every_table_of_format_1_has_rows_and_each_decodes() {
    let folder = tempfile::tempdir().unwrap();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/format-1/home.tar.gz");
    let unpacked = Command::new("tar").args(["-xzf", archive]).current_dir(&folder).status();
    assert!(unpacked.unwrap().success());
    let store = Store::open(&folder.path().join("state.redb")).unwrap();

    let mut types = BTreeSet::new();
    for (at, &table) in Table::ALL.iter().enumerate() {
        let rows = store.read(|view| {
            view.under(table, &Key::new())?
                .map(|row| row.map(|row| (row.key().to_vec(), row.bytes().to_vec())))
                .collect::<Result<Vec<_>, _>>()
        });
        let rows = rows.unwrap();
        assert!(!rows.is_empty(), "table {at} is empty");
        for (key, bytes) in rows {
            let name = reader_for(table, &key)(&bytes);
            types.insert(name.unwrap_or_else(|| panic!("table {at} does not decode at {key:?}")));
        }
    }
    // Each implementation of `Record`, and the two kinds of bare bytes.
    assert_eq!(types.len(), 35 + 2, "{types:#?}");
    store.close().unwrap();
}

//! Indexes over the event log.
//!
//! Events are indexed a block at a time, as one bitmap for each value in the block. So a commit
//! seldom touches the index, and a query reads at most one block that is not indexed yet.

use std::collections::BTreeMap;

use super::codec::{self, Key};
use super::tables::Table;
use super::{Envelope, Scope, Seq, StoreError, Time, Tx, View};

const BLOCK: u64 = 256;
const HOUR_MS: i64 = 3_600_000;

type Bitmap = [u8; BLOCK as usize / 8];
type Blocks = BTreeMap<u64, Bitmap>;

/// What events are indexed by. The numbers are stored.
#[derive(Clone, Copy, Debug)]
pub enum Facet {
    /// Both the id and its short form.
    Session = 1,
    Agent = 2,
    Tool = 3,
    Kind = 4,
    /// The part of a path before its first wildcard, in whole segments.
    Path = 5,
}

const SCOPE: u8 = 6;
const HOUR: u8 = 7;

/// A set of indexed values.
#[derive(Clone, Debug)]
pub struct Lookup {
    start: Key,
    end: Option<Key>,
}

impl Lookup {
    pub fn exact(facet: Facet, value: &str) -> Self {
        Self::under(term(facet, value))
    }

    pub fn prefix(facet: Facet, start: &str) -> Self {
        Self::under(Key::new().bytes([facet as u8]).bytes(start))
    }

    pub fn scope(scope: Scope) -> Self {
        Self::under(Key::new().bytes([SCOPE]).scope(scope))
    }

    /// Events in the hours that these times touch.
    pub fn time(since: Time, until: Time) -> Self {
        Self { start: hour(since), end: hour(until.max(since)).successor() }
    }

    /// Events with a path that could lie above, at or below `path`.
    pub fn around_path(path: &str) -> Vec<Self> {
        let folder = literal_folder(path);
        let above = folder.match_indices('/').map(|(at, _)| &folder[..=at]).chain([""]);
        let above = above.map(|ancestor| Self::exact(Facet::Path, ancestor));
        above.chain([Self::prefix(Facet::Path, &folder)]).collect()
    }

    fn under(start: Key) -> Self {
        Self { end: start.successor(), start }
    }
}

fn term(facet: Facet, value: &str) -> Key {
    Key::new().bytes([facet as u8]).text(value)
}

fn hour(time: Time) -> Key {
    Key::new().bytes([HOUR]).time(Time(time.0.div_euclid(HOUR_MS)))
}

/// The leading segments without wildcards, each closed by `/`.
fn literal_folder(path: &str) -> String {
    let segments = path.split_terminator('/').filter(|&segment| segment != ".");
    let literal = segments.take_while(|segment| !segment.contains(['*', '?', '[', '{', '\\']));
    literal.flat_map(|segment| [segment, "/"]).collect()
}

fn terms(event: &Envelope) -> impl Iterator<Item = Key> {
    let fixed = [
        term(Facet::Session, &event.actor.session.0),
        term(Facet::Session, event.actor.session.short()),
        term(Facet::Agent, &event.actor.agent),
        term(Facet::Kind, event.kind.name()),
        Key::new().bytes([SCOPE]).scope(event.actor.scope),
        hour(event.time),
    ];
    let tool = event.tool.iter().map(|tool| term(Facet::Tool, tool));
    let paths = event.path_spellings().map(|path| term(Facet::Path, &literal_folder(&path)));
    fixed.into_iter().chain(tool).chain(paths)
}

impl Tx<'_> {
    pub(super) fn index_finished_block(&mut self, last: Seq) -> Result<(), StoreError> {
        if !last.0.is_multiple_of(BLOCK) {
            return Ok(());
        }
        let mut bitmaps = BTreeMap::<Vec<u8>, Bitmap>::new();
        for (bit, event) in self.envelopes_after(Seq(last.0 - BLOCK))?.enumerate() {
            for term in terms(&event?) {
                bitmaps.entry(term.0).or_default()[bit / 8] |= 1 << (bit % 8);
            }
        }
        bitmaps.into_iter().try_for_each(|(term, bitmap)| {
            self.put_bytes(Table::EventIndex, &Key(term).number(last.0 / BLOCK - 1), &bitmap)
        })
    }
}

impl View<'_> {
    /// The events after `after` that may match one lookup of every group, in order. It includes
    /// all that are not indexed yet, so the caller checks each.
    pub fn candidates(
        &self,
        groups: &[Vec<Lookup>],
        after: Seq,
    ) -> Result<impl DoubleEndedIterator<Item = Seq> + use<>, StoreError> {
        let head = self.head()?.seq.0;
        let indexed = if groups.is_empty() { 0 } else { head - head % BLOCK };
        let mut matching: Option<Blocks> = None;
        for group in groups.iter().filter(|_| after.0 < indexed) {
            let mut blocks = self.union(group)?;
            if let Some(earlier) = &matching {
                blocks.retain(|block, bitmap| {
                    let other = earlier.get(block).copied().unwrap_or_default();
                    bitmap.iter_mut().zip(other).for_each(|(byte, other)| *byte &= other);
                    *bitmap != Bitmap::default()
                });
            }
            matching = Some(blocks);
        }
        let found = matching.unwrap_or_default().into_iter().flat_map(|(block, bitmap)| {
            let set = move |bit: &u64| bitmap[*bit as usize / 8] & (1 << (bit % 8)) != 0;
            (0..BLOCK).filter(set).map(move |bit| block * BLOCK + bit + 1)
        });
        let found = found.filter(move |&seq| seq > after.0);
        Ok(found.chain(indexed.max(after.0).saturating_add(1)..=head).map(Seq))
    }

    fn union(&self, lookups: &[Lookup]) -> Result<Blocks, StoreError> {
        let mut blocks = Blocks::new();
        for lookup in lookups {
            for row in self.range(Table::EventIndex, &lookup.start, lookup.end.as_ref())? {
                let row = row?;
                let bitmap = blocks.entry(codec::last_number(row.key())?).or_default();
                bitmap.iter_mut().zip(row.bytes()).for_each(|(byte, other)| *byte |= other);
            }
        }
        Ok(blocks)
    }
}

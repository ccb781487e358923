//! Indexes over the event log.
//!
//! Events are indexed a block at a time, as one bitmap for each value in the block. So a commit
//! seldom touches the index, and a query reads at most one block that is not indexed yet.

use std::collections::BTreeMap;

use super::codec::{self, Key, Record};
use super::tables::Table;
use super::{Envelope, Scope, Seq, StoreError, Time, Tx, View};

const BLOCK: u64 = 256;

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
/// Its rows hold a block's earliest and latest time, in place of a bitmap.
const SPAN: u8 = 7;

/// A set of indexed values.
#[derive(Clone, Debug)]
pub struct Lookup {
    start: Key,
    end: Option<Key>,
    period: Option<(Time, Time)>,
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

    /// The blocks that have events around these times.
    pub fn time(since: Time, until: Time) -> Self {
        Self { period: Some((since, until)), ..Self::under(Key::new().bytes([SPAN])) }
    }

    /// Events with a path that could lie above, at or below `path`.
    pub fn around_path(path: &str) -> Vec<Self> {
        let folder = literal_folder(path);
        let above = folder.match_indices('/').map(|(at, _)| &folder[..=at]).chain([""]);
        let above = above.map(|ancestor| Self::exact(Facet::Path, ancestor));
        above.chain([Self::prefix(Facet::Path, &folder)]).collect()
    }

    fn under(start: Key) -> Self {
        Self { end: start.successor(), start, period: None }
    }
}

fn term(facet: Facet, value: &str) -> Key {
    Key::new().bytes([facet as u8]).text(value)
}

impl Record for (Time, Time) {}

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
        let (block, mut span) = (last.0 / BLOCK - 1, (Time(i64::MAX), Time(i64::MIN)));
        for (bit, event) in self.envelopes_after(Seq(last.0 - BLOCK))?.enumerate() {
            let event = event?;
            span = (span.0.min(event.time), span.1.max(event.time));
            for term in terms(&event) {
                bitmaps.entry(term.0).or_default()[bit / 8] |= 1 << (bit % 8);
            }
        }
        self.put(Table::EventIndex, &Key::new().bytes([SPAN]).number(block), &span)?;
        bitmaps.into_iter().try_for_each(|(term, bitmap)| {
            self.put_bytes(Table::EventIndex, &Key(term).number(block), &bitmap)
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
                let mut found = row.bytes();
                if let Some((since, until)) = lookup.period {
                    let (earliest, latest): (Time, Time) = row.record()?;
                    if latest < since || until < earliest {
                        continue;
                    }
                    found = &[u8::MAX; size_of::<Bitmap>()];
                }
                let bitmap = blocks.entry(codec::last_number(row.key())?).or_default();
                bitmap.iter_mut().zip(found).for_each(|(byte, other)| *byte |= other);
            }
        }
        Ok(blocks)
    }
}

//! Indexes over the event log.
//!
//! Events are indexed a block at a time, as one bitmap for each value in the block. So a commit
//! seldom touches the index, and a query reads at most one block that is not indexed yet.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::codec::{self, Key, Record};
use super::merkle::hash_leaf;
use super::tables::Table;
use super::{Actor, Envelope, EventKind, Scope, Seq, StoreError, Time, Tx, View};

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
/// Events that were not imported.
const LIVE: u8 = 8;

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

    pub fn live() -> Self {
        Self::under(Key::new().bytes([LIVE]))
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

/// The rows that index one block.
fn block_rows(view: &View, block: u64) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, StoreError> {
    let (mut bitmaps, mut span) =
        (FxHashMap::<Vec<u8>, Bitmap>::default(), (Time(i64::MAX), Time(i64::MIN)));
    let mut term = Vec::new();
    for (bit, event) in view.envelopes_after(Seq(block * BLOCK))?.take(BLOCK as usize).enumerate() {
        let event = event?;
        span = (span.0.min(event.time), span.1.max(event.time));
        let mut set = |parts: &[&[u8]]| {
            term.clear();
            parts.iter().for_each(|part| term.extend_from_slice(part));
            let bitmap = match bitmaps.get_mut(&term) {
                Some(known) => known,
                None => bitmaps.entry(term.clone()).or_default(),
            };
            bitmap[bit / 8] |= 1 << (bit % 8);
        };
        set(&[&[SCOPE], &event.actor.scope.to_bytes()]);
        if !event.is_imported {
            set(&[&[LIVE]]);
        }
        let mut set_text = |facet: Facet, text: &str| set(&[&[facet as u8], text.as_bytes(), &[0]]);
        let Actor { session, agent, .. } = &event.actor;
        let fixed = [
            (Facet::Session, session.0.as_str()),
            (Facet::Session, session.short()),
            (Facet::Agent, agent),
            (Facet::Kind, event.kind.name()),
        ];
        fixed
            .into_iter()
            .chain(event.tool.as_deref().map(|tool| (Facet::Tool, tool)))
            .for_each(|(facet, text)| set_text(facet, text));
        event.path_spellings().for_each(|path| set_text(Facet::Path, &literal_folder(&path)));
    }
    let rows = bitmaps
        .into_iter()
        .map(|(term, bitmap)| (term, bitmap.into()))
        .chain([(vec![SPAN], codec::encode(&span))]);
    Ok(rows.map(|(term, bytes)| (Key(term).number(block).0, bytes)).collect())
}

impl Tx<'_> {
    pub(super) fn index_finished_block(&mut self, last: Seq) -> Result<(), StoreError> {
        if !last.0.is_multiple_of(BLOCK) {
            return Ok(());
        }
        let rows = block_rows(self, last.0 / BLOCK - 1)?;
        rows.into_iter()
            .try_for_each(|(key, bytes)| self.put_bytes(Table::EventIndex, &Key(key), &bytes))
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
            let bytes = matching.iter().flat_map(|blocks| blocks.values().flatten());
            if matching.is_some()
                && bytes.map(|byte| u64::from(byte.count_ones())).sum::<u64>() <= head / BLOCK / 4
            {
                // Reading these few costs less than reading a common value's row of every block.
                break;
            }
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

    /// The first event of the first block whose rows are wrong, and so could hide it from a question.
    pub fn misindexed(&self) -> Result<Option<Seq>, StoreError> {
        let blocks = (self.head()?.seq.0 / BLOCK) as usize;
        // Rows lie by value, not by block, so each block's are compared as one sum of hashes.
        let add = |sum: u128, key: &[u8], bytes: &[u8]| {
            sum.wrapping_add(u128::from_be_bytes(
                *hash_leaf(&[key, bytes].concat()).first_chunk().unwrap_or(&[0; 16]),
            ))
        };
        let mut stored = vec![0; blocks];
        for row in self.under(Table::EventIndex, &Key::new())? {
            let row = row?;
            stored
                .get_mut(codec::last_number(row.key())? as usize)
                .into_iter()
                .for_each(|sum| *sum = add(*sum, row.key(), row.bytes()));
        }
        for (block, stored) in (0..).zip(stored) {
            if block_rows(self, block)?.iter().fold(0, |sum, (key, bytes)| add(sum, key, bytes))
                != stored
            {
                return Ok(Some(Seq(block * BLOCK + 1)));
            }
        }
        Ok(None)
    }

    /// A session's events of these kinds. It reads the kinds' rows only for the session's blocks.
    pub fn in_session(&self, session: &str, kinds: &[EventKind]) -> Result<Vec<Seq>, StoreError> {
        let own = Lookup::exact(Facet::Session, session);
        let blocks = self.union(std::slice::from_ref(&own))?;
        let (first, end) = (
            blocks.keys().next().copied().unwrap_or(0),
            blocks.keys().last().map_or(0, |last| last + 1),
        );
        let within = |kind: &EventKind| {
            let [start, end] =
                [first, end].map(|block| term(Facet::Kind, kind.name()).number(block));
            Lookup { start, end: Some(end), period: None }
        };
        let mut found = Vec::new();
        for seq in
            self.candidates(&[vec![own], kinds.iter().map(within).collect()], Seq::default())?
        {
            found.extend(
                self.envelope(seq)?
                    .filter(|event| event.actor.session.0 == session && kinds.contains(&event.kind))
                    .map(|_| seq),
            );
        }
        Ok(found)
    }

    /// Whether `id` is a session's whole id.
    pub fn has_session(&self, id: &str) -> Result<bool, StoreError> {
        for seq in self.candidates(&[vec![Lookup::exact(Facet::Session, id)]], Seq::default())? {
            if self.envelope(seq)?.is_some_and(|event| event.actor.session.0 == id) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn last_of_each_session(&self) -> Result<Vec<Envelope>, StoreError> {
        let (head, mut indexed) = (self.head()?.seq.0, FxHashMap::default());
        for row in self.under(Table::EventIndex, &Key::new().bytes([Facet::Session as u8]))? {
            let row = row?;
            let (block, bitmap) = (codec::last_number(row.key())?, row.bytes());
            let last = bitmap
                .iter()
                .rposition(|&byte| byte != 0)
                .map(|at| 8 * at as u64 + u64::from(bitmap[at].ilog2()));
            indexed.extend(
                last.map(|bit| {
                    (row.key()[..row.key().len() - 8].to_vec(), block * BLOCK + bit + 1)
                }),
            );
        }
        let mut last = FxHashMap::default();
        for seq in indexed
            .into_values()
            .collect::<BTreeSet<_>>()
            .into_iter()
            .chain(head - head % BLOCK + 1..=head)
        {
            last.extend(
                self.envelope(Seq(seq))?.map(|event| (event.actor.session.0.clone(), event)),
            );
        }
        Ok(last.into_values().collect())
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

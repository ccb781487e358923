//! Ranking with tantivy's BM25, over its segments and the tail alike.
//!
//! Scores are summed a term at a time. That lets one formula and one set of statistics cover the
//! notes that tantivy has committed and those that it has not.

use std::cell::RefCell;
use std::io;

use tantivy::fieldnorm::FieldNormReader;
use tantivy::query::Bm25Weight;

use super::document::{Field, Label, Shelf};
use super::part::{Part, Postings};
use crate::store::{Seq, Time};

/// A word that no note has stands for those that start with it, as `auth` for `authentication`.
const MIN_PREFIX_LETTERS: usize = 4;
const MAX_COMPLETIONS: usize = 8;
/// A lookalike search reads the rarest words, as many as have this many postings together.
const LOOKALIKE_POSTINGS: u64 = 1000;
/// A lookalike has at least this share of the score of a note with all of those words.
const LOOKALIKE_SHARE: f32 = 0.35;

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub shelves: Vec<Shelf>,
    /// With `None`, every note matches and the newest comes first.
    pub words: Option<Vec<String>>,
    pub labels: Vec<Label>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub before: Option<Seq>,
    /// Finds only notes that share much of the words, at a fraction of the cost.
    pub lookalikes: bool,
}

/// The store has the last word on whether the note still exists.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub score: f32,
    pub seq: Seq,
}

/// A shelf's documents in one part.
struct Section<'a> {
    part: &'a dyn Part,
    shelf: &'a Shelf,
    all: Postings<'a>,
}

/// A word of the query that some note has.
struct Word<'a> {
    notes: u64,
    /// For each section.
    postings: Vec<Option<Postings<'a>>>,
}

thread_local! {
    /// All zeros between searches. Kept, so that a rare word costs little in a large index.
    static SCORES: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
}

/// The best `limit` hits, best first.
pub(super) fn search(parts: &[&dyn Part], query: &Query, limit: usize) -> io::Result<Vec<Hit>> {
    let mut sections = Vec::new();
    for (&part, shelf) in parts.iter().flat_map(|p| query.shelves.iter().map(move |s| (p, s))) {
        sections.extend(part.find(Field::Labels, shelf.mark())?.map(|all| Section {
            part,
            shelf,
            all,
        }));
    }
    let notes = sections.iter().map(|section| section.all.count()).sum();
    let documents: usize = parts.iter().map(|part| part.lengths().len()).sum();
    let length: u64 = parts.iter().map(|part| part.word_count()).sum();
    let average_length = length.max(1) as f32 / documents.max(1) as f32;
    let words = known_words(&sections, query)?;
    let weigh =
        |word: &Word| Bm25Weight::for_one_term_without_explain(word.notes, notes, average_length);
    let weights: Vec<_> = words.iter().map(weigh).collect();

    let average = FieldNormReader::fieldnorm_to_id(average_length as u32);
    let full_score = || weights.iter().map(|weight| weight.score(average, 1)).sum::<f32>();
    let floor = if query.lookalikes { LOOKALIKE_SHARE * full_score() } else { 0.0 };
    let (mut best, mut scores) = (Best { hits: Vec::new(), limit, floor }, SCORES.take());
    for (at, section) in sections.iter().enumerate() {
        let lengths = section.part.lengths();
        scores.resize(scores.len().max(lengths.len()), 0.0);
        let mut matched = Vec::new();
        if query.words.is_none() {
            section.all.visit(|docs, _| matched.extend_from_slice(docs))?;
        }
        for (word, weight) in words.iter().zip(&weights) {
            let Some(postings) = &word.postings[at] else { continue };
            postings.visit(|docs, counts| {
                for (&doc, &count) in docs.iter().zip(counts) {
                    let score = &mut scores[doc as usize];
                    matched.extend((*score == 0.0).then_some(doc));
                    *score += weight.score(lengths[doc as usize], count).max(f32::MIN_POSITIVE);
                }
            })?;
        }
        let labels = section.count_labels(&query.labels)?;
        for doc in matched {
            let score = std::mem::take(&mut scores[doc as usize]);
            let labelled =
                labels.get(doc as usize).is_none_or(|&n| usize::from(n) == query.labels.len());
            if score >= best.floor && labelled {
                best.extend(section.seq_if_in_range(doc, query).map(|seq| Hit { score, seq }));
            }
        }
    }
    SCORES.set(scores);
    Ok(best.finish())
}

/// Rarest first.
fn known_words<'a>(sections: &[Section<'a>], query: &Query) -> io::Result<Vec<Word<'a>>> {
    let mut term = String::new();
    let mut find = |text: &str| {
        let in_section = |Section { part, shelf, .. }: &Section<'a>| {
            term.clear();
            term.extend([shelf.mark(), text]);
            part.find(Field::Words, &term)
        };
        let postings: Vec<_> = sections.iter().map(in_section).collect::<io::Result<_>>()?;
        io::Result::Ok(Word {
            notes: postings.iter().flatten().map(Postings::count).sum(),
            postings,
        })
    };
    let mut known = Vec::new();
    for text in query.words.iter().flatten() {
        let word = find(text)?;
        let completes = text.len() >= MIN_PREFIX_LETTERS && text.chars().all(char::is_alphabetic);
        if word.notes > 0 {
            known.push(word);
        } else if completes && !query.lookalikes {
            for completion in completions(sections, text)? {
                known.push(find(&completion)?);
            }
        }
    }
    known.sort_by_key(|word| word.notes);
    if query.lookalikes {
        let mut spent = 0;
        known.retain(|word| {
            spent += word.notes;
            spent <= LOOKALIKE_POSTINGS || spent == word.notes
        });
    }
    Ok(known)
}

fn completions(sections: &[Section], start: &str) -> io::Result<Vec<String>> {
    let mut words = Vec::new();
    for Section { part, shelf, .. } in sections {
        let terms = part.completions(&shelf.term(start), MAX_COMPLETIONS)?;
        words.extend(terms.iter().map(|term| term[shelf.mark().len()..].to_owned()));
    }
    words.sort_unstable();
    words.dedup();
    words.truncate(MAX_COMPLETIONS);
    Ok(words)
}

impl Section<'_> {
    /// How many of the labels each document has; empty if there are none to have.
    fn count_labels(&self, labels: &[Label]) -> io::Result<Vec<u16>> {
        let mut counts = vec![0; if labels.is_empty() { 0 } else { self.part.lengths().len() }];
        for label in labels {
            if let Some(postings) = self.part.find(Field::Labels, &self.shelf.term(&label.0))? {
                postings.visit(|docs, _| docs.iter().for_each(|&doc| counts[doc as usize] += 1))?;
            }
        }
        Ok(counts)
    }

    fn seq_if_in_range(&self, doc: u32, query: &Query) -> Option<Seq> {
        let in_time = query.since.is_none_or(|since| self.part.time(doc) >= Some(since))
            && query.until.is_none_or(|until| self.part.time(doc) <= Some(until));
        self.part.seq(doc).filter(|&seq| in_time && query.before.is_none_or(|before| seq < before))
    }
}

struct Best {
    hits: Vec<Hit>,
    limit: usize,
    /// No lower score can be among the best.
    floor: f32,
}

impl Best {
    fn order(a: &Hit, b: &Hit) -> std::cmp::Ordering {
        b.score.total_cmp(&a.score).then(b.seq.cmp(&a.seq))
    }

    fn extend(&mut self, hit: Option<Hit>) {
        self.hits.extend(hit);
        if self.hits.len() > self.limit.saturating_mul(2) {
            self.floor = self.hits.select_nth_unstable_by(self.limit, Self::order).1.score;
            self.hits.truncate(self.limit);
        }
    }

    fn finish(mut self) -> Vec<Hit> {
        self.hits.sort_unstable_by(Self::order);
        self.hits.truncate(self.limit);
        self.hits
    }
}

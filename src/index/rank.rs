//! Ranking with tantivy's BM25, over its segments and the tail alike.
//!
//! Scores are summed a term at a time. That lets one formula and one set of statistics cover the
//! notes that tantivy has committed and those that it has not.

use std::cell::RefCell;
use std::io;

use tantivy::query::Bm25Weight;

use super::document::{Field, Label, Shelf};
use crate::store::{Seq, Time};

/// A word that no note has stands for those that start with it, as `auth` for `authentication`.
const MIN_PREFIX_LETTERS: usize = 4;
const MAX_COMPLETIONS: usize = 8;

/// A run of documents, numbered from zero.
pub(super) trait Part {
    fn size(&self) -> u32;
    fn word_count(&self) -> u64;
    fn doc_freq(&self, field: Field, term: &str) -> io::Result<u32>;
    /// Visits blocks of documents, with how often each has the term.
    fn postings(&self, field: Field, term: &str, visit: &mut Visit) -> io::Result<()>;
    fn completions(&self, prefix: &str, limit: usize) -> io::Result<Vec<String>>;
    /// Each document's length, in tantivy's one-byte scale.
    fn lengths(&self) -> &[u8];
    /// `None` for a deleted document.
    fn seq(&self, doc: u32) -> Option<Seq>;
    fn time(&self, doc: u32) -> Option<Time>;
}

pub(super) type Visit<'a> = dyn FnMut(&[u32], &[u32]) + 'a;

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub shelves: Vec<Shelf>,
    /// With `None`, every note matches and the newest comes first.
    pub words: Option<Vec<String>>,
    pub labels: Vec<Label>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub before: Option<Seq>,
    /// Looks only for the rarest words, as many as have this many postings together. It is quick
    /// and finds notes that share most words, but does not rank the rest.
    pub postings_budget: Option<u64>,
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
}

thread_local! {
    /// All zeros between searches. Kept, so that a rare word costs little in a large index.
    static SCORES: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) };
}

/// The best `limit` hits, best first.
pub(super) fn search(parts: &[&dyn Part], query: &Query, limit: usize) -> io::Result<Vec<Hit>> {
    let (mut sections, mut notes) = (Vec::new(), 0);
    for (&part, shelf) in parts.iter().flat_map(|p| query.shelves.iter().map(move |s| (p, s))) {
        let size = part.doc_freq(Field::Labels, shelf.mark())?;
        notes += u64::from(size);
        sections.extend((size > 0).then_some(Section { part, shelf }));
    }
    let documents: u64 = parts.iter().map(|part| u64::from(part.size())).sum();
    let words: u64 = parts.iter().map(|part| part.word_count()).sum();
    let average_length = words.max(1) as f32 / documents.max(1) as f32;
    let weigh = |(frequency, word)| {
        (word, Bm25Weight::for_one_term_without_explain(frequency, notes, average_length))
    };
    let weighted: Vec<_> = known_words(&sections, query)?.into_iter().map(weigh).collect();

    let mut best = Best { hits: Vec::new(), limit, floor: 0.0 };
    let mut scores = SCORES.take();
    for section in &sections {
        let matched = match query.words {
            Some(_) => section.score(&weighted, &mut scores)?,
            None => section.labelled(section.shelf.mark())?,
        };
        let labels = section.count_labels(&query.labels)?;
        for doc in matched {
            let score =
                query.words.as_ref().map_or(0.0, |_| std::mem::take(&mut scores[doc as usize]));
            let labelled =
                labels.get(doc as usize).is_none_or(|&n| n as usize == query.labels.len());
            if score >= best.floor && labelled {
                best.extend(section.seq_if_in_range(doc, query).map(|seq| Hit { score, seq }));
            }
        }
    }
    SCORES.set(scores);
    Ok(best.finish())
}

/// The words to look for, each with the number of notes that have it.
fn known_words(sections: &[Section], query: &Query) -> io::Result<Vec<(u64, String)>> {
    let frequency = |word: &str| -> io::Result<u64> {
        let in_section =
            |s: &Section| s.part.doc_freq(Field::Words, &s.shelf.term(word)).map(u64::from);
        sections.iter().map(in_section).sum()
    };
    let mut known = Vec::new();
    for word in query.words.iter().flatten() {
        let notes = frequency(word)?;
        let completes = word.len() >= MIN_PREFIX_LETTERS && word.chars().all(char::is_alphabetic);
        if notes > 0 {
            known.push((notes, word.clone()));
        } else if completes && query.postings_budget.is_none() {
            for word in completions(sections, word)? {
                known.push((frequency(&word)?, word));
            }
        }
    }
    known.sort_unstable();
    known.dedup();
    if let Some(budget) = query.postings_budget {
        let mut spent = 0;
        known.retain(|(notes, _)| {
            spent += notes;
            spent <= budget || spent == *notes
        });
    }
    Ok(known)
}

fn completions(sections: &[Section], start: &str) -> io::Result<Vec<String>> {
    let mut words = Vec::new();
    for Section { part, shelf } in sections {
        let terms = part.completions(&shelf.term(start), MAX_COMPLETIONS)?;
        words.extend(terms.iter().map(|term| term[shelf.mark().len()..].to_owned()));
    }
    words.sort_unstable();
    words.dedup();
    words.truncate(MAX_COMPLETIONS);
    Ok(words)
}

impl Section<'_> {
    /// Adds to `scores`, and returns the documents that now have one.
    fn score(&self, words: &[(String, Bm25Weight)], scores: &mut Vec<f32>) -> io::Result<Vec<u32>> {
        let lengths = self.part.lengths();
        scores.resize(scores.len().max(lengths.len()), 0.0);
        let mut matched = Vec::new();
        for (word, weight) in words {
            self.part.postings(Field::Words, &self.shelf.term(word), &mut |docs, counts| {
                for (&doc, &count) in docs.iter().zip(counts) {
                    let score = &mut scores[doc as usize];
                    if *score == 0.0 {
                        matched.push(doc);
                    }
                    *score += weight.score(lengths[doc as usize], count).max(f32::MIN_POSITIVE);
                }
            })?;
        }
        Ok(matched)
    }

    fn labelled(&self, term: &str) -> io::Result<Vec<u32>> {
        let mut all = Vec::new();
        self.part.postings(Field::Labels, term, &mut |docs, _| all.extend_from_slice(docs))?;
        Ok(all)
    }

    /// How many of the labels each document has; empty if there are none to have.
    fn count_labels(&self, labels: &[Label]) -> io::Result<Vec<u16>> {
        let mut counts = vec![0; if labels.is_empty() { 0 } else { self.part.size() as usize }];
        for label in labels {
            for doc in self.labelled(&self.shelf.term(&label.0))? {
                counts[doc as usize] += 1;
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

//! A small, fixed set of texts, searched in memory with the same analysis and ranking as notes.

use super::analysis::key_terms;
use super::document::{Document, Shelf};
use super::tail::Tail;
use super::{IndexError, Query, rank};
use crate::store::Seq;

pub struct Corpus(Tail);

impl Corpus {
    pub fn new(texts: impl Iterator<Item = String>) -> Self {
        let mut tail = Tail::default();
        for (place, text) in (0..).zip(texts) {
            tail.add(Document::of_texts(
                &Shelf::only(),
                Seq(place),
                [text.as_str()].into_iter(),
                [].into_iter(),
            ));
        }
        Self(tail)
    }

    /// The places of the best texts, best first.
    pub fn search(&self, text: &str, limit: usize) -> Result<Vec<usize>, IndexError> {
        let query = Query {
            shelves: vec![Shelf::only()],
            words: Some(key_terms(text)),
            ..Query::default()
        };
        Ok(rank::search(&[&self.0], &query, limit)?.iter().map(|hit| hit.seq.0 as usize).collect())
    }
}

//! A note as the index sees it.

use super::analysis::for_each_term;
use super::json::text_of;
use crate::store::{Note, NoteKind, Scope, Seq, Time};

/// The current notes of one scope, or its history. Every term starts with its shelf's mark, so a
/// search reads only its own shelves' postings and statistics, however large the others are.
/// Should two marks collide, the store still gives each scope only its own notes.
#[derive(Clone, Debug)]
pub struct Shelf(String);

impl Shelf {
    pub fn current(scope: Scope) -> Self {
        Self(format!("c{}", short_hash(&scope.to_bytes(), 5)))
    }

    pub fn history(scope: Scope) -> Self {
        Self(format!("h{}", short_hash(&scope.to_bytes(), 5)))
    }

    /// For an index that has no other.
    pub(super) fn only() -> Self {
        Self("_".into())
    }

    /// The label that every document of the shelf has.
    pub(super) fn mark(&self) -> &str {
        &self.0
    }

    pub(super) fn term(&self, word: &str) -> String {
        [&self.0, word].concat()
    }
}

/// What a search can be narrowed to.
#[derive(Clone, Debug)]
pub struct Label(pub(super) String);

impl Label {
    pub fn kind(kind: NoteKind) -> Self {
        Self(format!("k{}", kind as u8))
    }

    pub fn tag(tag: &str) -> Self {
        Self(format!("t{}", short_hash(tag.to_lowercase().as_bytes(), 16)))
    }

    pub fn namespace(namespace: &str) -> Self {
        Self(format!("n{}", short_hash(namespace.as_bytes(), 16)))
    }
}

/// Six bits to a letter, none of them a space.
fn short_hash(bytes: &[u8], letters: usize) -> String {
    blake3::hash(bytes).as_bytes()[..letters]
        .iter()
        .map(|byte| char::from(b'0' + byte % 64))
        .collect()
}

#[derive(Clone, Copy)]
pub(super) enum Field {
    Words,
    Labels,
}

pub(super) struct Document {
    pub seq: Seq,
    pub at: Time,
    /// For each [`Field`], its terms, each followed by a space.
    pub terms: [String; 2],
}

impl Document {
    pub fn new(note: &Note) -> Self {
        let shelf = if note.replaced_at.is_some() { Shelf::history } else { Shelf::current };
        let shelf = shelf(note.scope);

        let value = text_of(&note.value);
        let texts = [&value].into_iter().chain(&note.key).chain(&note.tags).map(String::as_str);
        let tags = note.tags.iter().map(|tag| Label::tag(tag));
        let labels = tags
            .chain(note.namespace.as_deref().map(Label::namespace))
            .chain([Label::kind(note.kind)]);
        Self { at: note.happened_at(), ..Self::of_texts(&shelf, note.seq, texts, labels) }
    }

    pub fn of_texts<'a>(
        shelf: &Shelf,
        seq: Seq,
        texts: impl Iterator<Item = &'a str>,
        labels: impl Iterator<Item = Label>,
    ) -> Self {
        let (mut words, mut marks) = (String::new(), shelf.term(" "));
        for text in texts {
            for_each_term(text, |term, _| words.extend([shelf.mark(), term, " "]));
        }
        for label in labels {
            marks.extend([shelf.mark(), &label.0, " "]);
        }
        Self { seq, at: Time(0), terms: [words, marks] }
    }
}

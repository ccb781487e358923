//! Turning text into search terms. Notes and queries take the same path.

use std::borrow::Cow;
use std::sync::LazyLock;

use frostem::{Algorithm, Stemmer};
use rustc_hash::FxHashSet;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Longer words, such as hashes, are told apart by their start.
const MAX_TERM_BYTES: usize = 64;

static STOP_WORDS: LazyLock<FxHashSet<&str>> =
    LazyLock::new(|| include_str!("../../data/stop-words.txt").split_whitespace().collect());

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Word,
    /// A stop word, or one letter of a run that its pairs cover better. It is indexed, but a
    /// query uses it only if it has nothing else.
    Minor,
}

pub fn for_each_term(text: &str, mut emit: impl FnMut(&str, Role)) {
    let text = without_accents(text);
    let mut rest = text.as_ref();
    while let Some(first) = rest.chars().next() {
        let len = if is_unspaced(first) {
            let run = rest.split(|c| !is_unspaced(c)).next().unwrap_or(rest);
            emit_pairs(run, &mut emit);
            run.len()
        } else if first.is_alphanumeric() {
            let compound = leading_compound(rest);
            emit_compound(compound, &mut emit);
            compound.len()
        } else {
            if is_pictograph(first) {
                emit(&rest[..first.len_utf8()], Role::Word);
            }
            first.len_utf8()
        };
        rest = &rest[len..];
    }
}

/// The distinct terms that say what a text is about, sorted.
pub fn key_terms(text: &str) -> Vec<String> {
    let (mut words, mut minor) = (Vec::new(), Vec::new());
    for_each_term(text, |term, role| match role {
        Role::Word => words.push(term.to_owned()),
        Role::Minor if words.is_empty() => minor.push(term.to_owned()),
        Role::Minor => {}
    });
    let mut terms = if words.is_empty() { minor } else { words };
    terms.sort_unstable();
    terms.dedup();
    terms
}

/// The share of two [`key_terms`] lists that they have in common (Dice), from 0 to 1.
pub fn likeness(ours: &[String], theirs: &[String]) -> f32 {
    let common = ours.iter().filter(|term| theirs.binary_search(term).is_ok()).count();
    2.0 * common as f32 / (ours.len() + theirs.len()).max(1) as f32
}

/// Drops the accents of Latin, Greek and Cyrillic. Other scripts' marks are part of the letter.
fn without_accents(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    text.nfkd().filter(|c| !matches!(c, '\u{300}'..='\u{36f}' | '\u{ad}')).nfc().collect()
}

/// Letters of scripts that put no space between words, or none before a word's endings.
fn is_unspaced(c: char) -> bool {
    matches!(c,
        '\u{e00}'..='\u{eff}' // Thai, Lao
        | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' // Myanmar, Khmer
        | '\u{3005}' | '\u{3041}'..='\u{30fa}' | '\u{30fc}'..='\u{30ff}' // kana
        | '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{3ffff}' // Han
        | '\u{ac00}'..='\u{d7a3}') // Hangul
}

fn is_pictograph(c: char) -> bool {
    matches!(c, '\u{2600}'..='\u{27bf}' | '\u{1f300}'..='\u{1faff}')
}

fn is_letter(c: char) -> bool {
    c.is_ascii_alphanumeric()
        || (!c.is_ascii() && (c.is_alphanumeric() || is_combining_mark(c)) && !is_unspaced(c))
}

fn emit_pairs(run: &str, emit: &mut impl FnMut(&str, Role)) {
    let mut previous = None;
    for (at, letter) in run.char_indices() {
        let end = at + letter.len_utf8();
        emit(&run[at..end], if end - at == run.len() { Role::Word } else { Role::Minor });
        if let Some(start) = previous.replace(at) {
            emit(&run[start..end], Role::Word);
        }
    }
}

const JOINERS: [char; 3] = ['_', '-', '.'];

/// A word, or words joined as in `max_retries`, `docker-compose` or `main.rs`; also `C++`, `C#`.
fn leading_compound(text: &str) -> &str {
    let mut rest = text.trim_start_matches(is_letter);
    while let Some(after) = rest.strip_prefix(JOINERS).filter(|after| after.starts_with(is_letter))
    {
        rest = after.trim_start_matches(is_letter);
    }
    if text.len() - rest.len() == 1 {
        rest = rest.strip_prefix("++").or(rest.strip_prefix('#')).unwrap_or(rest);
    }
    &text[..text.len() - rest.len()]
}

/// Emits each part, and the parts run together, so that `userName`, `user_name`, `username` and
/// `user name` all find one another's notes.
fn emit_compound(compound: &str, emit: &mut impl FnMut(&str, Role)) {
    let mut parts = compound.split(JOINERS).flat_map(humps).peekable();
    let Some(first) = parts.next() else { return };
    emit_word(first, emit);
    if parts.peek().is_none() {
        return;
    }
    let mut whole = first.to_owned();
    for part in parts {
        emit_word(part, emit);
        // 1.2 is not 12.
        if whole.ends_with(char::is_numeric) && part.starts_with(char::is_numeric) {
            whole.push('.');
        }
        whole += part;
    }
    emit_word(&whole, emit);
}

/// Splits `parseHTTPRequest` into `parse`, `HTTP`, `Request`. `APIs` stays whole.
fn humps(mut word: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut previous = word.chars().next()?;
        let starts_hump = |&(at, letter): &(usize, char)| {
            let before = std::mem::replace(&mut previous, letter);
            let after = &word[at + letter.len_utf8()..];
            let starts_word = || after != "s" && after.starts_with(char::is_lowercase);
            letter.is_uppercase() && (before.is_lowercase() || starts_word())
        };
        let end = word.char_indices().skip(1).find(starts_hump).map_or(word.len(), |(at, _)| at);
        let hump;
        (hump, word) = word.split_at(end);
        Some(hump)
    })
}

fn emit_word(word: &str, emit: &mut impl FnMut(&str, Role)) {
    let folded = fold_case(&word[..word.floor_char_boundary(MAX_TERM_BYTES)]);
    // `IT` and `US` are names, not stop words.
    let is_acronym = || word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_uppercase());
    let role =
        if STOP_WORDS.contains(&*folded) && !is_acronym() { Role::Minor } else { Role::Word };
    emit(&Stemmer::new(Algorithm::English).stem(&folded), role);
}

/// Lower case, with the letters that have no decomposition spelt as keyboards without them do.
fn fold_case(word: &str) -> Cow<'_, str> {
    if word.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return word.into();
    }
    let mut folded = String::with_capacity(word.len());
    for letter in word.chars().flat_map(char::to_lowercase) {
        match letter {
            'ß' => folded += "ss",
            'æ' => folded += "ae",
            'œ' => folded += "oe",
            'ø' => folded += "o",
            'ł' => folded += "l",
            'đ' => folded += "d",
            'ı' => folded += "i",
            'ς' => folded += "σ",
            _ => folded.push(letter),
        }
    }
    folded.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn identifiers_split_and_stay_whole() {
        assert_eq!(key_terms("parseHTTPRequest"), ["http", "pars", "parsehttprequest", "request"]);
        assert_eq!(key_terms("max_retries"), key_terms("maxRetries"));
        assert_eq!(key_terms("APIs"), key_terms("api"));
        assert_eq!(key_terms("C++ or C#, v1.2"), ["2", "c#", "c++", "v1", "v1.2"]);
    }

    #[test]
    fn stop_words_count_only_when_alone_or_capitalised() {
        assert_eq!(key_terms("what is the port?"), ["port"]);
        assert_eq!(key_terms("is it"), ["is", "it"]);
        assert_eq!(key_terms("ask IT"), ["ask", "it"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        /// The index joins terms with spaces.
        #[test]
        fn no_text_gives_an_empty_or_spaced_term(text in "(\\PC|[ _.#+aZ1é数\u{301}]){0,40}") {
            for_each_term(&text, |term, _| assert!(!term.is_empty() && !term.contains(' ')));
        }
    }
}

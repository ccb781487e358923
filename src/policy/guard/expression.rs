//! A user's regular expression. A hook lives for a millisecond, so each is compiled only for a
//! text that has some letters which a match must have.

use std::sync::OnceLock;

use fancy_regex::{Expr, Regex, RegexBuilder};
use serde::Deserialize;

const MAX_BACKTRACKS: usize = 200_000;
const MAX_COMPILED_BYTES: usize = 2 << 20;
/// The long s and the Kelvin sign, which match `s` and `k`.
const FOLDED_TO_ASCII: [&str; 2] = ["\u{17f}", "\u{212a}"];

#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub struct Expression {
    pub source: String,
    clues: OnceLock<Option<Vec<String>>>,
    compiled: OnceLock<Result<Regex, String>>,
}

impl From<String> for Expression {
    fn from(source: String) -> Self {
        // A YAML block ends in a line break that nobody means.
        Self {
            source: source.trim_end_matches('\n').into(),
            clues: OnceLock::new(),
            compiled: OnceLock::new(),
        }
    }
}

/// Words in lower-case ASCII, one of which is in every match. `None` if there are no such words.
fn clues(expr: &Expr) -> Option<Vec<String>> {
    fn letters(expr: &Expr) -> Option<String> {
        let Expr::Literal { val, .. } = expr else { return None };
        val.is_ascii().then(|| val.to_ascii_lowercase())
    }
    match expr {
        Expr::Group(inner) => clues(inner),
        Expr::Repeat { child, lo: 1.., .. } => clues(child),
        Expr::Alt(choices) => Some(choices.iter().map(clues).collect::<Option<Vec<_>>>()?.concat()),
        Expr::Concat(parts) => parts
            .chunk_by(|a, b| letters(a).is_some() && letters(b).is_some())
            .filter_map(|run| match run {
                [part] => clues(part),
                word => Some(vec![word.iter().filter_map(letters).collect()]),
            })
            .max_by_key(|words| words.iter().map(String::len).min()),
        _ => Some(vec![letters(expr)?]),
    }
}

impl Expression {
    pub fn check(&self) -> Result<(), String> {
        if self.source.contains('\u{8}') {
            return Err("in double quotes, YAML reads \\b as a backspace; use single quotes".into());
        }
        Expr::parse_tree(&self.source).map(drop).map_err(|error| error.to_string())
    }

    /// Whether a match starts at a place that `counts`. `lower` is `text` in lower case. A search
    /// that cannot be finished counts as a match.
    pub fn is_found(&self, text: &str, lower: &[u8], counts: impl Fn(usize) -> bool) -> bool {
        let clues = self.clues.get_or_init(|| clues(&Expr::parse_tree(&self.source).ok()?.expr));
        let lacks = |word: &str| memchr::memmem::find(lower, word.as_bytes()).is_none();
        if clues
            .as_ref()
            .is_some_and(|clues| clues.iter().map(String::as_str).chain(FOLDED_TO_ASCII).all(lacks))
        {
            return false;
        }
        let compiled = self.compiled.get_or_init(|| {
            let mut builder = RegexBuilder::new(&self.source);
            builder
                .case_insensitive(true)
                .backtrack_limit(MAX_BACKTRACKS)
                .delegate_size_limit(MAX_COMPILED_BYTES);
            builder.build().map_err(|error| error.to_string())
        });
        compiled.as_ref().map_or(true, |regex| {
            regex.find_iter(text).any(|found| found.map_or(true, |found| counts(found.start())))
        })
    }
}

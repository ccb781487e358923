//! Telling code from comments and strings, closely enough for a scan.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::rules::compile;

const SLASHES: &str = r"//.*|/\*(?s:.*?)\*/";
const QUOTES: &str = r#""(?:[^"\\\n]|\\(?s:.))*"|'(?:[^'\\\n]|\\(?s:.))*'"#;

static RUST: LazyLock<Regex> = LazyLock::new(|| {
    let raw = r###"\b[bc]?r(?s:##".*?"##|#".*?"#|".*?")"###;
    compile(&format!(r#"{SLASHES}|{raw}|"(?:[^"\\]|\\(?s:.))*"|'(?:[^'\\]|\\.)'"#))
});
static GO: LazyLock<Regex> = LazyLock::new(|| compile(&format!("{SLASHES}|{QUOTES}|`[^`]*`")));
static JAVASCRIPT: LazyLock<Regex> = LazyLock::new(|| {
    // A regular expression may hold a lone quote. What stands before it tells it from a division.
    let literal = r"[(=,:] ?/(?:[^/*\\\n]|\\.)(?:[^/\\\n]|\\.)*/";
    compile(&format!(r"{SLASHES}|{QUOTES}|`(?:[^`\\]|\\(?s:.))*`|{literal}"))
});
static PYTHON: LazyLock<Regex> =
    LazyLock::new(|| compile(&format!(r#"#.*|(?s:""".*?"""|'''.*?''')|{QUOTES}"#)));
static SHELL: LazyLock<Regex> = LazyLock::new(|| compile(&format!(r"(?m:^|\s)#.*|{QUOTES}")));

/// The comments and strings of a source file, in order.
pub(super) fn inert_spans(extension: &str, text: &[u8]) -> Vec<Range<usize>> {
    let syntax = match extension {
        "rs" => &RUST,
        "go" => &GO,
        "py" => &PYTHON,
        "sh" | "bash" | "zsh" => &SHELL,
        _ => &JAVASCRIPT,
    };
    syntax.find_iter(text).map(|span| span.range()).collect()
}

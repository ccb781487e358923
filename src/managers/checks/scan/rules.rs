//! The rules of `data/scan.yaml`, and what they find in one file.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::syntax::inert_spans;
use super::{Finding, Severity};
use crate::policy::redact::token_forms;

#[derive(Deserialize)]
struct Data {
    languages: BTreeMap<String, Vec<String>>,
    placeholders: String,
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    id: String,
    severity: Severity,
    #[serde(default)]
    languages: Vec<String>,
    pattern: String,
    /// For a secret, how many letters and digits in a row its value must mix.
    random: Option<usize>,
    message: String,
    #[cfg(test)]
    matches: Vec<String>,
    #[cfg(test)]
    passes: Vec<String>,
}

struct Compiled {
    rule: Rule,
    extensions: Vec<String>,
    pattern: Regex,
}

struct Rules {
    all: Vec<Compiled>,
    placeholders: Regex,
}

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let data = serde_saphyr::from_str(include_str!("../../../../data/scan.yaml"));
    let Data { languages, placeholders, rules } = data.expect("a test reads the built-in rules");
    let compiled = |rule: Rule| Compiled {
        extensions: rule.languages.iter().flat_map(|name| languages[name].clone()).collect(),
        pattern: compile(&rule.pattern.replace("{token forms}", &token_forms())),
        rule,
    };
    Rules { all: rules.into_iter().map(compiled).collect(), placeholders: compile(&placeholders) }
});

pub(super) fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("a test compiles each pattern")
}

/// Whether a value looks generated, unlike a name, a word or a placeholder.
fn is_secret(value: &[u8], run: usize) -> bool {
    let is_mixed = |part: &[u8]| {
        part.len() >= run
            && part.iter().any(u8::is_ascii_digit)
            && part.iter().any(u8::is_ascii_alphabetic)
            && part.iter().collect::<HashSet<_>>().len() > 4
    };
    // A long key may spell a short word by chance, so only its start is read.
    !RULES.placeholders.is_match(&value[..value.len().min(48)])
        && value.split(|byte| !byte.is_ascii_alphanumeric()).any(is_mixed)
}

pub(super) fn findings(file: &str, text: &[u8]) -> Vec<Finding> {
    let name = Path::new(file).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_env = name == ".env" || name.starts_with(".env.");
    let extension = if is_env { "env" } else { name.rsplit('.').next().unwrap_or_default() };
    // Most files match no rule, and need neither.
    let inert = LazyCell::new(|| inert_spans(extension, text));
    let line_ends = LazyCell::new(|| memchr::memchr_iter(b'\n', text).collect::<Vec<_>>());
    let is_code = |at: usize| {
        inert.get(inert.partition_point(|span| span.end <= at)).is_none_or(|span| at <= span.start)
    };

    let (mut findings, mut seen) = (Vec::new(), HashSet::new());
    for Compiled { rule, extensions, pattern } in &RULES.all {
        if !extensions.is_empty() && !extensions.iter().any(|known| known == extension) {
            continue;
        }
        for found in pattern.captures_iter(text) {
            let whole = found.get_match();
            let value = found.iter().skip(1).flatten().next().unwrap_or(whole);
            let counts = match rule.random {
                Some(run) => is_secret(value.as_bytes(), run),
                None => is_code(whole.start()),
            };
            if !counts {
                continue;
            }
            let line = line_ends.partition_point(|end| *end < whole.start()) + 1;
            // A secret that fits several rules is reported by the first.
            if seen.insert((line, rule.random.is_none().then_some(&rule.id))) {
                findings.push(Finding {
                    severity: rule.severity,
                    file: file.into(),
                    line,
                    rule: rule.id.clone(),
                    message: rule.message.clone(),
                });
            }
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_finds_its_examples_and_no_rule_finds_its_counterexamples() {
        let random = &blake3::hash(b"seed").to_hex()[..40];
        for Compiled { rule, extensions, .. } in &RULES.all {
            let file = format!("a.{}", extensions.first().map_or("txt", String::as_str));
            let rules = |example: &String| -> Vec<_> {
                let text = example.replace("{random}", random);
                findings(&file, text.as_bytes()).into_iter().map(|found| found.rule).collect()
            };
            assert!(!rule.matches.is_empty() && !rule.passes.is_empty(), "{}", rule.id);
            for example in &rule.matches {
                assert_eq!(rules(example), [rule.id.as_str()], "{example}");
            }
            for example in &rule.passes {
                assert_eq!(rules(example), [""; 0], "{example}");
            }
        }
    }
}

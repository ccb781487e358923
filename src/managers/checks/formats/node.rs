//! The two reporters of node:test. Their totals count a test and its subtests, so ours come from
//! the single results.

use super::tally::{Outcome, Tree};
use super::{Format, Tally, groups};

fn outcome(passed: bool, directive: &str) -> Outcome {
    match (passed, directive) {
        (true, "") => Outcome::Passed,
        (false, "") => Outcome::Failed,
        _ => Outcome::Skipped,
    }
}

#[derive(Default)]
pub(super) struct Tap {
    tree: Tree,
    /// A result, until the details under it have said whether it is a suite.
    waiting: Option<(usize, String, Option<Outcome>)>,
    /// The indent of those details, while they last.
    details: Option<usize>,
    /// Whether the plan came before the results. Without a plan, an `ok` is just a word.
    is_planned: bool,
}

impl Format for Tap {
    fn line(&mut self, line: &str, tally: &mut Tally) {
        let text = line.trim_start();
        let indent = line.len() - text.len();
        if let Some((_, name, outcome)) = &mut self.waiting {
            match (self.details.map(|details| details == indent), text) {
                (None, "---") => self.details = Some(indent),
                (None, _) => self.settle(),
                (Some(true), "...") => self.details = None,
                (Some(true), "type: 'suite'") if *outcome != Some(Outcome::Failed) => {
                    *outcome = None;
                }
                (Some(true), _) if text.starts_with("exitCode:") => {
                    self.tree.tally.report(format!("did not load or finish {name}"));
                }
                (Some(_), _) => {}
            }
            if self.waiting.is_some() {
                return;
            }
        }
        let unescaped = |name: &str| name.replace(r"\#", "#").replace(r"\\", r"\");
        let result = pattern!(r"^(not )?ok [0-9]+(?: -)? ?(.*?)(?: # ((?i:SKIP|TODO))\b.*)?$");
        if let Some(name) = text.strip_prefix("# Subtest: ") {
            self.tree.open(indent / 4, &unescaped(name));
        } else if let Some([not, name, directive]) = groups(result, text) {
            let outcome = outcome(not.is_empty(), directive);
            self.waiting = Some((indent / 4, unescaped(name), Some(outcome)));
        } else if pattern!(r"^1\.\.[0-9]+$").is_match(line) {
            self.is_planned |= self.tree.tally.counts.is_none();
            tally.merge(self.tree.take());
        }
    }

    fn end(&mut self, tally: &mut Tally) {
        self.settle();
        if self.is_planned {
            tally.merge(std::mem::take(&mut self.tree.tally));
        }
    }
}

impl Tap {
    fn settle(&mut self) {
        if let Some((depth, name, outcome)) = self.waiting.take() {
            self.tree.close(depth, &name, outcome);
        }
    }
}

#[derive(Default)]
pub(super) struct Spec {
    tree: Tree,
    /// After the totals, failures are shown again, each under its place.
    is_repeat: bool,
}

impl Format for Spec {
    fn line(&mut self, line: &str, tally: &mut Tally) {
        let result = pattern!(r"^( *)([✔✖﹣⚠▶]) (.*) \([0-9]+\.[0-9]+ms\)(?: # (.*))?$");
        if std::mem::replace(&mut self.is_repeat, line.starts_with("test at ")) {
            return;
        }
        if let Some([indent, mark, name, directive]) = groups(result, line) {
            // Early versions close a group with the mark that opened it.
            let outcome = match mark {
                "▶" => None,
                "﹣" => Some(Outcome::Skipped),
                _ => Some(outcome(mark == "✔", directive)),
            };
            self.tree.close(indent.len() / 2, name, outcome);
        } else if let Some([indent, name]) = groups(pattern!(r"^( *)▶ (.*)"), line) {
            self.tree.open((indent.len() / 2).min(self.tree.depth()), name);
        } else if pattern!(r"^ℹ tests [0-9]+$").is_match(line) {
            tally.merge(self.tree.take());
        }
    }
}

//! The output of pytest, pytest-benchmark and unittest.
//!
//! Their totals count a test again for each subtest or teardown that fails. Ours count it once.

use std::collections::HashSet;

use super::{Format, Tally, groups, number, number_of};
use crate::managers::checks::Counts;

const MAX_REMEMBERED: usize = 10_000;

/// The failures that one run has named.
#[derive(Default)]
struct Named {
    tally: Tally,
    seen: HashSet<blake3::Hash>,
    /// Those that the runner counts and we do not: repeats, and files that did not load.
    surplus: u64,
}

impl Named {
    fn failure(&mut self, name: &str) {
        let hash = blake3::hash(name.as_bytes());
        if self.seen.contains(&hash) {
            self.surplus += 1;
        } else if self.seen.len() < MAX_REMEMBERED {
            self.seen.insert(hash);
        }
        self.tally.name_failure(name);
    }

    fn unloaded(&mut self, file: &str) {
        self.surplus += 1;
        self.tally.report(format!("did not load {file}"));
    }
}

#[derive(Default)]
pub(super) struct Pytest {
    /// More than one where a test's output quotes a session.
    sessions: usize,
    collected: Option<u64>,
    in_summary: bool,
    /// Whether a test may stand both among the passed and the failed.
    has_overlap: bool,
    named: Named,
    /// The unit of the table of benchmarks that is being read, and which figure is the mean.
    table: Option<(String, usize)>,
}

impl Format for Pytest {
    fn line(&mut self, line: &str, tally: &mut Tally) {
        let totals = pattern!(
            r"^(?:=+ )?((?:[0-9]+ [a-z ]+, )*[0-9]+ [a-z ]+|no tests ran) in [0-9.]+s(?: \(.*\))?(?: =+)?$"
        );
        let failure = pattern!(
            r"^(FAILED|ERROR|SUBFAILED(?:[(\[].*?[)\]])?) ([^\s\[]+(?:\[.*?\])?)(?: - |$)"
        );
        if pattern!(r"^=+ test session starts =+$").is_match(line) {
            self.sessions += 1;
        } else if let Some([totals]) = groups(totals, line) {
            if self.sessions > 1 {
                self.sessions -= 1;
            } else if pattern!(r"passed|failed|skipped|error|deselected|no tests").is_match(totals)
            {
                std::mem::take(self).conclude(totals, tally);
            }
        } else if self.sessions > 1 {
        } else if pattern!(r"^(?:collecting \.\.\. )?collected [0-9]+ item").is_match(line) {
            let all = number_of(&["item", "items", "skipped"], line);
            self.collected = Some(all.saturating_sub(number_of(&["deselected"], line)));
        } else if pattern!(r"^=+ short test summary info =+$").is_match(line) {
            self.in_summary = true;
        } else if let Some([kind, name]) = groups(failure, line).filter(|_| self.in_summary) {
            self.has_overlap |= kind != "FAILED";
            if kind == "ERROR" && !name.contains("::") {
                self.named.unloaded(name);
            } else {
                self.named.failure(name);
            }
        } else {
            self.benchmark(line, tally);
        }
    }
}

impl Pytest {
    fn conclude(self, totals: &str, tally: &mut Tally) {
        let of = |words| number_of(words, totals);
        let failed = of(&["failed", "error", "errors"]).saturating_sub(self.named.surplus);
        let skipped = of(&["skipped", "xfailed"]);
        let most = self.collected.filter(|_| self.has_overlap).unwrap_or(u64::MAX);
        let passed = of(&["passed", "xpassed"]).min(most.saturating_sub(failed + skipped));
        tally.add(Counts::new(passed, failed, skipped));
        tally.merge(self.named.tally);
    }

    fn benchmark(&mut self, line: &str, tally: &mut Tally) {
        if let Some([unit, columns]) = groups(pattern!(r"^Name \(time in (\w+)\)(.*)"), line) {
            let mean = columns.split_whitespace().position(|column| column == "Mean");
            self.table = Some((unit.into(), mean.unwrap_or(0)));
        } else if line.is_empty() {
            self.table = None;
        } else if let Some((unit, mean)) = &self.table
            && let Some((name, figures)) = line.split_once("  ")
            && let Some(value) =
                figures.split_whitespace().filter(|word| !word.starts_with('(')).nth(*mean)
        {
            tally.measure(name, value, unit);
        }
    }
}

#[derive(Default)]
pub(super) struct Unittest {
    named: Named,
    ran: Option<u64>,
    /// Failures of a class's or a module's fixture, which are not among those that ran.
    fixtures: u64,
    /// Modules that did not load, which are.
    unloaded: u64,
}

impl Format for Unittest {
    fn line(&mut self, line: &str, tally: &mut Tally) {
        let failure = pattern!(r"^(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+) \(([\w.]+)\)");
        if let Some([test, place]) = groups(failure, line) {
            if place.starts_with("unittest.loader._FailedTest") {
                self.unloaded += 1;
                return self.named.unloaded(test);
            }
            self.fixtures += u64::from(pattern!(r"^(?:setUp|tearDown)[A-Z]").is_match(test));
            // Before Python 3.11 the place ends at the class.
            let class = place.strip_suffix(&format!(".{test}")).unwrap_or(place);
            self.named.failure(&format!("{class}.{test}"));
        } else if let Some([ran]) = groups(pattern!(r"^Ran ([0-9]+) tests? in [0-9.]+s$"), line) {
            self.ran = Some(number(ran));
        } else if let Some(ran) = self.ran
            && pattern!(r"^(?:OK|FAILED|NO TESTS RAN)(?: \(.*\))?$").is_match(line)
        {
            let of = |words: &[&str]| -> u64 {
                let pairs = pattern!(r"([a-z][a-z ]*)=([0-9]+)").captures_iter(line);
                pairs.filter(|pair| words.contains(&&pair[1])).map(|pair| number(&pair[2])).sum()
            };
            let Self { named, fixtures, unloaded, .. } = std::mem::take(self);
            let failed = of(&["failures", "errors", "unexpected successes"]);
            let failed = failed.saturating_sub(named.surplus);
            let skipped = of(&["skipped", "expected failures"]);
            let passed = (ran + fixtures).saturating_sub(failed + skipped + unloaded);
            tally.add(Counts::new(passed, failed, skipped));
            tally.merge(named.tally);
            if ran + failed + skipped == 0 {
                tally.report("found no tests; if they are written for pytest, install it".into());
            }
        }
    }
}

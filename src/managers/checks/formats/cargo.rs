//! cargo's output: libtest for tests, doc tests and benches, and criterion.

use super::tally::Outcome;
use super::{Format, Tally, groups, number_of};
use crate::managers::checks::Counts;

#[derive(Default)]
pub(super) struct Cargo {
    binary: Option<Binary>,
    /// criterion puts a long name on a line of its own.
    previous: String,
}

/// A test binary that has started, and has not yet given its totals.
#[derive(Default)]
struct Binary {
    /// From single lines, which tests' own output can break. It stands in after a crash.
    seen: Tally,
    /// The latest list under `failures:`.
    listed: Option<Tally>,
    /// Runs that a test has started or quoted, whose totals are not ours.
    nested: usize,
}

impl Format for Cargo {
    fn line(&mut self, line: &str, tally: &mut Tally) {
        self.benchmark(line, tally);
        let starts = pattern!(r"^running [0-9]+ tests?$").is_match(line);
        let Some(binary) = &mut self.binary else {
            if starts {
                self.binary = Some(Binary::default());
            } else if pattern!(r"^error(?:\[E[0-9]+\]:|: could not compile)").is_match(line) {
                tally.report(format!("did not build: {line}"));
            }
            return;
        };
        let is_next = pattern!(r"^ +(?:Running .+ \(.+\)|Doc-tests \S+)$").is_match(line);
        if is_next && binary.listed.is_none() {
            self.end(tally);
        } else if starts {
            binary.nested += 1;
        } else if let Some([totals]) = groups(pattern!(r"^test result: \w+\. (.*)"), line) {
            if binary.nested > 0 {
                binary.nested -= 1;
                return;
            }
            let of = |words| number_of(words, totals);
            tally.add(Counts::new(of(&["passed", "measured"]), of(&["failed"]), of(&["ignored"])));
            tally.merge(binary.listed.take().unwrap_or_default());
            self.binary = None;
        } else if binary.nested == 0 {
            binary.line(line);
        }
    }

    fn end(&mut self, tally: &mut Tally) {
        if let Some(binary) = self.binary.take() {
            tally.merge(binary.seen);
            tally.report("had a test binary end early, so some tests are not counted".into());
        }
    }
}

impl Binary {
    fn line(&mut self, line: &str) {
        if line == "failures:" {
            self.listed = Some(Tally::default());
        } else if let Some(listed) = &mut self.listed {
            line.strip_prefix("    ").into_iter().for_each(|name| listed.name_failure(name));
        } else if let Some([name, outcome]) =
            groups(pattern!(r"^test (.+?)(?: - should panic)? \.\.\. (ok|FAILED|ignored)"), line)
        {
            let outcome = match outcome {
                "ok" => Outcome::Passed,
                "FAILED" => Outcome::Failed,
                _ => Outcome::Skipped,
            };
            self.seen.record(name, outcome);
        }
    }
}

impl Cargo {
    fn benchmark(&mut self, line: &str, tally: &mut Tally) {
        let libtest = pattern!(r"^test (.+?) +\.\.\. bench: +([0-9,.]+) (\S+)");
        let criterion = pattern!(r"^(.*?) +time: +\[[0-9.]+ \w+ ([0-9.]+) (\w+) ");
        if let Some([name, value, unit]) = groups(libtest, line).or_else(|| groups(criterion, line))
        {
            tally.measure(if name.is_empty() { &self.previous } else { name }, value, unit);
        }
        line.clone_into(&mut self.previous);
    }
}

//! The default reporters of jest, vitest and mocha.

use super::{Format, Tally, groups, number, number_of};
use crate::managers::checks::Counts;

fn totals(line: &str) -> Counts {
    let of = |words| number_of(words, line);
    Counts::new(of(&["passed"]), of(&["failed"]), of(&["skipped", "todo", "expected"]))
}

#[derive(Default)]
pub(super) struct Jest {
    /// The failing file whose details these are.
    file: Option<String>,
    /// Kept apart until the totals show that this is jest.
    found: Tally,
}

impl Format for Jest {
    fn line(&mut self, line: &str, tally: &mut Tally) {
        let heading = pattern!(r"^ ?(PASS|FAIL) +(.+?)(?: \([0-9.]+ m?s.*\))?$");
        if let Some([verdict, file]) = groups(heading, line) {
            self.file = (verdict == "FAIL").then(|| file.into());
        } else if let Some((file, name)) = self.file.as_ref().zip(line.strip_prefix("  ● ")) {
            match name {
                "Console" => {}
                "Test suite failed to run" => self.found.report(format!("did not load {file}")),
                _ => self.found.name_failure(&format!("{file} > {}", name.replace(" › ", " > "))),
            }
        } else if pattern!(r"^Tests: +.*[0-9]+ total$").is_match(line) {
            tally.add(totals(line));
            tally.merge(std::mem::take(self).found);
        }
    }
}

#[derive(Default)]
pub(super) struct Vitest {
    found: Tally,
}

impl Format for Vitest {
    fn line(&mut self, line: &str, tally: &mut Tally) {
        let benchmark = pattern!(r"^ +[·✓] (.+?) +([0-9,.]+)(?: +[0-9,.]+){7} +±");
        if let Some([file]) = groups(pattern!(r"^ FAIL  .+ \[ (.+) \]$"), line) {
            self.found.report(format!("did not load {file}"));
        } else if let Some([name]) = groups(pattern!(r"^ FAIL  (.+ > .+)"), line) {
            self.found.name_failure(name);
        } else if pattern!(r"^ +Tests  (?:[0-9]+ .*\([0-9]+\)|no tests)$").is_match(line) {
            tally.add(totals(line));
            tally.merge(std::mem::take(&mut self.found));
        } else if let Some([name, rate]) = groups(benchmark, line) {
            tally.measure(name, rate, "ops/s");
        }
    }
}

#[derive(Default)]
pub(super) struct Mocha {
    has_totals: bool,
    failing: u64,
    named: u64,
    /// A failure's title runs over a line for each group, and ends with a colon.
    title: Option<String>,
}

impl Format for Mocha {
    fn line(&mut self, line: &str, tally: &mut Tally) {
        if let Some([passing]) = groups(pattern!(r"^  ([0-9]+) passing \([0-9]+\w+\)$"), line) {
            *self = Self { has_totals: true, ..Self::default() };
            return tally.add(Counts::new(number(passing), 0, 0));
        } else if !self.has_totals {
            return;
        }
        let title = if let Some(title) = self.title.take().filter(|_| !line.is_empty()) {
            format!("{title} > {}", line.trim())
        } else if pattern!(r"^  [0-9]+ (?:pending|failing)$").is_match(line) {
            self.failing = number_of(&["failing"], line);
            return tally.add(Counts::new(0, self.failing, number_of(&["pending"], line)));
        } else if let Some([at, title]) = groups(pattern!(r"^  ([0-9]+)\) (.+)"), line)
            && self.named < self.failing
            && number(at) == self.named + 1
        {
            self.named += 1;
            title.into()
        } else {
            return;
        };
        match title.strip_suffix(':') {
            Some(name) => tally.name_failure(name),
            None => self.title = (title.len() < super::MAX_LINE_BYTES).then_some(title),
        }
    }
}

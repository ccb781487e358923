//! Results as they are gathered.

use indexmap::IndexSet;

use crate::managers::checks::{Benchmark, Counts, MAX_LISTED};

const MAX_NAME_BYTES: usize = 300;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Passed,
    Failed,
    Skipped,
}

#[derive(Debug, Default)]
pub(in super::super) struct Tally {
    /// `None` until a format has recognised the output.
    pub counts: Option<Counts>,
    pub failures: IndexSet<String>,
    pub benchmarks: Vec<Benchmark>,
    /// How many benchmarks there were, listed or not.
    pub measured: u64,
    /// The first sign that the counts are not the whole story. It follows the command in a sentence.
    pub problem: Option<String>,
}

fn short(name: &str) -> String {
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].trim().into()
}

impl Tally {
    pub(super) fn add(&mut self, counts: Counts) {
        self.counts = Some(self.counts.unwrap_or_default().plus(counts));
    }

    pub(super) fn record(&mut self, name: &str, outcome: Outcome) {
        let one = |of| u64::from(outcome == of);
        self.add(Counts::new(one(Outcome::Passed), one(Outcome::Failed), one(Outcome::Skipped)));
        if outcome == Outcome::Failed {
            self.name_failure(name);
        }
    }

    pub(super) fn name_failure(&mut self, name: &str) {
        if self.failures.len() < MAX_LISTED {
            self.failures.insert(short(name));
        }
    }

    pub(super) fn measure(&mut self, name: &str, value: &str, unit: &str) {
        let value = value.replace(',', "").parse::<f64>();
        let Some(value) = value.ok().filter(|value| value.is_finite()) else { return };
        self.measured += 1;
        if self.benchmarks.len() < MAX_LISTED {
            self.benchmarks.push(Benchmark { name: short(name), value, unit: short(unit) });
        }
    }

    pub(super) fn report(&mut self, problem: String) {
        self.problem.get_or_insert(problem);
    }

    pub fn merge(&mut self, other: Self) {
        other.counts.into_iter().for_each(|counts| self.add(counts));
        other.failures.iter().for_each(|name| self.name_failure(name));
        let room = MAX_LISTED - self.benchmarks.len();
        self.benchmarks.extend(other.benchmarks.into_iter().take(room));
        self.measured += other.measured;
        self.problem = self.problem.take().or(other.problem);
    }
}

/// Counts the leaves of nested tests. A parent counts only if it fails and no child has.
#[derive(Default)]
pub(super) struct Tree {
    open: Vec<Branch>,
    pub tally: Tally,
}

struct Branch {
    name: String,
    has_child: bool,
    has_failed_child: bool,
}

impl Tree {
    pub fn depth(&self) -> usize {
        self.open.len()
    }

    pub fn open(&mut self, depth: usize, name: &str) {
        self.open.truncate(depth.min(MAX_DEPTH));
        self.open.push(Branch { name: name.into(), has_child: false, has_failed_child: false });
    }

    /// Ends the test that was opened at this depth, or one that was never opened. Without an
    /// outcome it is a mere group.
    pub fn close(&mut self, depth: usize, name: &str, outcome: Option<Outcome>) {
        let own = self.open.drain(depth.min(self.open.len())..).next();
        let Some(outcome) = outcome else { return };
        let failed = outcome == Outcome::Failed;
        if !own.is_some_and(|own| if failed { own.has_failed_child } else { own.has_child }) {
            let path: Vec<_> = self.open.iter().map(|up| up.name.as_str()).chain([name]).collect();
            self.tally.record(&path.join(" > "), outcome);
        }
        for parent in &mut self.open {
            parent.has_child = true;
            parent.has_failed_child |= failed;
        }
    }

    pub fn take(&mut self) -> Tally {
        let mut tally = std::mem::take(self).tally;
        tally.add(Counts::default());
        tally
    }
}

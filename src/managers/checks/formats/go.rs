//! The output of `go test -v` and `go test -bench`.

use super::tally::{Outcome, Tree};
use super::{Format, Tally, groups};
use crate::managers::checks::Counts;

#[derive(Default)]
pub(super) struct Go {
    /// The results of one package, whose name comes after them.
    package: Tree,
    /// A parent's result comes before its subtests', so each waits for the next at its depth.
    waiting: Vec<(String, Outcome)>,
    /// A benchmark that prints has its figures on a later line than its name.
    benchmark: Option<String>,
    is_verbose: bool,
    compiler_error: Option<String>,
    panic: Option<String>,
}

impl Format for Go {
    fn line(&mut self, line: &str, tally: &mut Tally) {
        let result = pattern!(r"^( *).*?--- (PASS|FAIL|SKIP): (\S+)(?: \([0-9.]+s\))?$");
        if let Some([indent, outcome, name]) = groups(result, line) {
            let outcome = match outcome {
                "PASS" => Outcome::Passed,
                "FAIL" => Outcome::Failed,
                _ => Outcome::Skipped,
            };
            let depth = if name.contains('/') { indent.len() / 4 } else { 0 };
            self.settle(depth);
            self.package.open(depth, name);
            self.waiting.push((name.into(), outcome));
        } else if let Some([verdict, package, rest]) =
            groups(pattern!(r"^(ok  |FAIL|\?   )\t(\S+)\s(.*)"), line)
        {
            self.end_package(verdict == "FAIL", package, rest, tally);
        } else if line.starts_with("=== RUN") || line.starts_with("goos: ") {
            self.is_verbose = true;
        } else if line.starts_with("panic: ") {
            self.panic.get_or_insert_with(|| line.into());
        } else if pattern!(r"^\S+\.go:[0-9]+:[0-9]+: ").is_match(line) {
            self.compiler_error.get_or_insert_with(|| line.into());
        } else {
            if let Some([name]) = groups(pattern!(r"^(Benchmark\S*?)(?:-[0-9]+)?(?:\s|$)"), line) {
                self.benchmark = Some(name.into());
            }
            if let Some([value, unit]) = groups(pattern!(r"[0-9]\t *([0-9.]+) (\S+/op)"), line)
                && let Some(name) = self.benchmark.take()
            {
                tally.measure(&name, value, unit);
            }
        }
    }

    fn end(&mut self, tally: &mut Tally) {
        self.settle(0);
        tally.merge(std::mem::take(&mut self.package.tally));
    }
}

impl Go {
    fn settle(&mut self, depth: usize) {
        while self.waiting.len() > depth
            && let Some((name, outcome)) = self.waiting.pop()
        {
            self.package.close(self.waiting.len(), &name, Some(outcome));
        }
    }

    fn end_package(&mut self, failed: bool, package: &str, rest: &str, tally: &mut Tally) {
        self.settle(0);
        let mut results = self.package.take();
        for path in std::mem::take(&mut results.failures) {
            // A subtest's own name already holds its parents'.
            let name = path.rsplit(" > ").next().unwrap_or_default();
            results.name_failure(&format!("{package}.{name}"));
        }
        let Counts { failed: failures, .. } = results.counts.unwrap_or_default();
        let panic = self.panic.take().filter(|_| failed);
        if failed && rest.ends_with("failed]") {
            let cause = self.compiler_error.as_deref().unwrap_or(rest);
            return tally.report(format!("did not build {package}: {cause}"));
        } else if let Some(panic) = panic {
            tally.report(format!("ended early in {package}: {panic}"));
        } else if failed && failures == 0 {
            tally.report(format!("failed in {package} outside its tests"));
        } else if !self.is_verbose && !rest.contains("[no test") {
            tally.report("does not name the tests that pass; add -v".into());
            results.counts.take_if(|counts| counts.total == 0);
        }
        tally.merge(results);
    }
}

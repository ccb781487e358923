//! What a run of tests or benchmarks came to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Runner};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
    pub total: u64,
}

impl Counts {
    pub(super) fn new(passed: u64, failed: u64, skipped: u64) -> Self {
        let total = passed.saturating_add(failed).saturating_add(skipped);
        Self { passed, failed, skipped, total }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self::new(
            self.passed.saturating_add(other.passed),
            self.failed.saturating_add(other.failed),
            self.skipped.saturating_add(other.skipped),
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Benchmark {
    pub name: String,
    pub value: f64,
    pub unit: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SuiteReport {
    pub runner: Runner,
    pub dir: String,
    pub command: Vec<String>,
    /// Null if it did not start, or a signal ended it.
    pub exit_code: Option<i32>,
    /// Null if its output held none.
    pub counts: Option<Counts>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub kind: Kind,
    pub ok: bool,
    /// Absent if no suite's output held any, which is not the same as 0.
    #[serde(flatten)]
    pub counts: Option<Counts>,
    pub failures: Vec<String>,
    pub benchmarks: Vec<Benchmark>,
    pub suites: Vec<SuiteReport>,
    /// Whether a list was cut short. The counts are whole.
    pub truncated: bool,
    /// Why a suite did not start, build or finish, or could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Report {
    pub fn summary(&self) -> String {
        let counts = match (self.counts, self.kind) {
            (None, _) => "no results".into(),
            (Some(Counts { total: 0, .. }), _) => "none ran".into(),
            (Some(Counts { passed, failed, skipped, .. }), Kind::Tests) => {
                format!("{passed} passed, {failed} failed, {skipped} skipped")
            }
            (Some(Counts { passed, failed, .. }), Kind::Benchmarks) => {
                format!("{passed} measured, {failed} failed")
            }
        };
        let error = self.error.as_ref().map(|error| format!("; {error}")).unwrap_or_default();
        format!("{}: {counts}{error}", self.kind)
    }
}

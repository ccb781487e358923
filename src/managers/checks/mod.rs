//! Checks on the user's own project: its tests, its benchmarks, and a scan of its files.
//!
//! All of it blocks, and none of it needs the store or the server.

mod find;
mod formats;
mod report;
mod run;
mod scan;

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::find::find;
pub use self::report::{Benchmark, Counts, Report, SuiteReport};
pub use self::run::run;
pub use self::scan::scan;

/// Of failures, benchmarks or findings in one result.
const MAX_LISTED: usize = 200;
/// What a result's lists may take as JSON, so that the whole stays under 30 KB.
const MAX_LIST_BYTES: usize = 26_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Tests,
    Benchmarks,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Tests => "tests",
            Self::Benchmarks => "benchmarks",
        })
    }
}

/// What runs a suite, which decides how its output is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Runner {
    Cargo,
    Node,
    Pytest,
    Unittest,
    Go,
    Custom,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Suite {
    pub runner: Runner,
    pub dir: PathBuf,
    pub command: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Appended to the runner's command
    pub args: Vec<String>,
    /// The program and its arguments, in place of what would be found
    pub command: Vec<String>,
}

/// Keeps the first items whose JSON fits in `room`, and takes their size from it.
fn fit(items: &mut Vec<impl Serialize>, room: &mut usize) {
    let fitting = items.iter().take(MAX_LISTED).map_while(|item| {
        *room = room.checked_sub(serde_json::to_vec(item).ok()?.len() + 1)?;
        Some(())
    });
    let kept = fitting.count();
    items.truncate(kept);
}

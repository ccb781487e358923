//! Looking through a project's files for secrets and risky code. No text of a file leaves here.

mod rules;
mod syntax;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::{DirEntry, WalkBuilder, WalkState};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MAX_LIST_BYTES, MAX_LISTED, fit};

const MAX_FILE_BYTES: u64 = 2 << 20;

/// The most severe comes first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    High,
    Medium,
    Low,
}

/// The order of the fields is that of a report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub severity: Severity,
    /// From the scanned directory.
    pub file: String,
    pub line: usize,
    pub rule: String,
    pub message: String,
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { severity, file, line, rule, message } = self;
        let severity = format!("{severity:?}").to_lowercase();
        write!(f, "{file}:{line}: {severity}: {message} [{rule}]")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scan {
    /// Whether nothing was found.
    pub ok: bool,
    pub total: usize,
    pub high: usize,
    pub medium: usize,
    pub low: usize,
    pub files_scanned: usize,
    /// Binary, or too large.
    pub files_skipped: usize,
    /// Files and folders.
    pub unreadable: usize,
    pub findings: Vec<Finding>,
    /// Whether there are more findings than are listed.
    pub truncated: bool,
}

impl Scan {
    pub fn summary(&self) -> String {
        let Self { high, medium, low, files_scanned, .. } = self;
        let found = match self.total {
            0 => "no findings".into(),
            _ => format!("{high} high, {medium} medium, {low} low"),
        };
        let unreadable = match self.unreadable {
            0 => String::new(),
            count => format!("; {count} could not be read"),
        };
        let plural = if *files_scanned == 1 { "" } else { "s" };
        format!("security: {found} in {files_scanned} file{plural}{unreadable}")
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{} cannot be scanned: {cause}", dir.display())]
pub struct ScanError {
    pub dir: PathBuf,
    pub cause: io::Error,
}

pub fn scan(dir: &Path) -> Result<Scan, ScanError> {
    fs::read_dir(dir).map_err(|cause| ScanError { dir: dir.into(), cause })?;
    let in_repository = dir.ancestors().any(|folder| folder.join(".git").exists());
    let mut walk = WalkBuilder::new(dir);
    // Only what git leaves out of this project is left out: `.ignore` hides files from searches,
    // and they are published all the same.
    walk.hidden(false).ignore(false).git_global(false);
    walk.require_git(in_repository).parents(in_repository);
    walk.filter_entry(|entry| entry.file_name() != ".git");

    let gathered = Mutex::new(Gathered::default());
    walk.build_parallel().run(|| {
        Box::new(|entry| {
            match entry {
                Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_file()) => {
                    let found = examine(dir, &entry);
                    gathered.lock().add(found);
                }
                Ok(_) => {}
                Err(error) => gathered.lock().scan.unreadable += usize::from(error.is_io()),
            }
            WalkState::Continue
        })
    });

    let Gathered { scan, worst } = gathered.into_inner();
    let mut findings = Vec::from_iter(worst);
    fit(&mut findings, &mut { MAX_LIST_BYTES });
    Ok(Scan { ok: scan.total == 0, truncated: findings.len() < scan.total, findings, ..scan })
}

/// `None` for a file that is skipped.
fn examine(dir: &Path, entry: &DirEntry) -> io::Result<Option<Vec<Finding>>> {
    if entry.metadata().map_err(io::Error::other)?.len() > MAX_FILE_BYTES {
        return Ok(None);
    }
    let text = fs::read(entry.path())?;
    let file = entry.path().strip_prefix(dir).unwrap_or(entry.path()).to_string_lossy();
    Ok(memchr::memchr(0, &text).is_none().then(|| rules::findings(&file, &text)))
}

#[derive(Default)]
struct Gathered {
    scan: Scan,
    worst: BTreeSet<Finding>,
}

impl Gathered {
    fn add(&mut self, file: io::Result<Option<Vec<Finding>>>) {
        let scan = &mut self.scan;
        match &file {
            Ok(Some(_)) => scan.files_scanned += 1,
            Ok(None) => scan.files_skipped += 1,
            Err(_) => scan.unreadable += 1,
        }
        for finding in file.into_iter().flatten().flatten() {
            scan.total += 1;
            match finding.severity {
                Severity::High => scan.high += 1,
                Severity::Medium => scan.medium += 1,
                Severity::Low => scan.low += 1,
            }
            self.worst.insert(finding);
            if self.worst.len() > MAX_LISTED {
                self.worst.pop_last();
            }
        }
    }
}

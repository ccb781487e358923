//! The state of a repository in a size that an agent can be handed.

use std::path::Path;

use indexmap::IndexMap;
use serde::Serialize;

use super::audit::{Audit, Divergence, PATIENCE, counted};
use super::program::{Git, Result};
use super::status::Entry;
use super::worktrees::Worktree;
use crate::config::Environment;
use crate::managers::sessions::clip;

const MAX_PATHS: usize = 100;
const MAX_LISTED: usize = 20;
/// Each list also has a share of the bytes, so that the whole stays under 30 KB of JSON.
const PATH_BYTES: usize = 12_000;
const LIST_BYTES: usize = 4_000;
const SHORT_LIST_BYTES: usize = 2_000;
const MAX_TEXT_CHARS: usize = 200;

const LANGUAGES: &[(&str, &[&str])] = &[
    ("Rust", &["rs"]),
    ("JavaScript", &["js", "jsx", "mjs", "cjs"]),
    ("TypeScript", &["ts", "tsx", "mts", "cts"]),
    ("Python", &["py", "pyi"]),
    ("Go", &["go"]),
    ("C", &["c", "h"]),
    ("C++", &["cc", "cpp", "cxx", "hh", "hpp"]),
    ("C#", &["cs"]),
    ("Java", &["java"]),
    ("Kotlin", &["kt", "kts"]),
    ("Swift", &["swift"]),
    ("Ruby", &["rb"]),
    ("PHP", &["php"]),
    ("Shell", &["sh", "bash", "zsh"]),
    ("SQL", &["sql"]),
    ("HTML", &["html", "htm"]),
    ("CSS", &["css", "scss"]),
    ("Markdown", &["md", "markdown", "mdx"]),
    ("JSON", &["json"]),
    ("YAML", &["yaml", "yml"]),
    ("TOML", &["toml"]),
];

#[derive(Debug, Serialize)]
pub struct Changes {
    /// An untracked folder counts once.
    pub total: usize,
    pub staged: usize,
    pub unstaged: usize,
    pub untracked: usize,
    pub conflicted: usize,
    pub paths: Vec<Entry>,
}

#[derive(Debug, Serialize)]
pub struct Commit {
    pub sha: String,
    pub date: String,
    pub author: String,
    pub subject: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Analysis {
    /// `HEAD` if it is detached.
    pub branch: String,
    pub head: Option<String>,
    pub default_branch: Option<String>,
    pub divergence: Divergence,
    pub changes: Changes,
    pub recent_commits: Vec<Commit>,
    pub tracked_files: usize,
    /// Tracked files, the commonest language first.
    pub languages: IndexMap<&'static str, usize>,
    pub worktree_count: usize,
    pub worktrees: Vec<Worktree>,
    pub stale_branch_count: usize,
    pub stale_branches: Vec<String>,
    pub warnings: Vec<String>,
}

/// It uses no network, and blocks for up to a minute.
pub fn analysis(dir: &Path, env: &Environment) -> Result<Analysis> {
    let git = Git::open(dir, env, PATIENCE)?;
    let audit = Audit::read(&git, Default::default())?.with_changes(&git)?;
    let commits =
        audit.current_head.as_deref().map(|head| recent_commits(&git, head)).transpose()?;
    let (languages, stale) = (languages(&git)?, audit.stale_local_branches);
    let short = |text: &str| clip(text, MAX_TEXT_CHARS);
    Ok(Analysis {
        branch: short(&audit.current_branch),
        head: audit.current_head,
        default_branch: audit.main_ref_name.as_deref().map(short),
        divergence: audit.divergence_from_main,
        changes: Changes::of(audit.status_entries),
        recent_commits: first(commits.unwrap_or_default(), MAX_LISTED, LIST_BYTES),
        tracked_files: languages.values().sum(),
        languages,
        worktree_count: audit.worktrees.len(),
        worktrees: first(audit.worktrees, MAX_LISTED, LIST_BYTES),
        stale_branch_count: stale.len(),
        stale_branches: first(stale.into_iter().map(|at| at.name), MAX_LISTED, SHORT_LIST_BYTES),
        warnings: first(
            audit.warnings.iter().map(|said| short(said)),
            MAX_LISTED,
            SHORT_LIST_BYTES,
        ),
    })
}

impl Analysis {
    pub fn summary(&self) -> String {
        let at = self.head.as_deref().and_then(|head| head.get(..7));
        let at = at.map_or("with no commits".into(), |head| format!("at {head}"));
        let Divergence { ahead, behind } = self.divergence;
        let main = self.default_branch.as_ref().filter(|_| ahead + behind > 0);
        let apart = main
            .map_or(String::new(), |main| format!(", {ahead} ahead of and {behind} behind {main}"));
        format!(
            "{} {at}{apart}: {}, {}, {}",
            self.branch,
            counted(self.changes.total, "uncommitted change", "uncommitted changes"),
            counted(self.tracked_files, "tracked file", "tracked files"),
            counted(self.warnings.len(), "warning", "warnings"),
        )
    }
}

impl Changes {
    fn of(entries: Vec<Entry>) -> Self {
        let tracked =
            || entries.iter().filter(|entry| !entry.is_untracked() && !entry.is_conflict());
        Self {
            total: entries.len(),
            staged: tracked().filter(|entry| !entry.xy.starts_with(' ')).count(),
            unstaged: tracked().filter(|entry| !entry.xy.ends_with(' ')).count(),
            untracked: entries.iter().filter(|entry| entry.is_untracked()).count(),
            conflicted: entries.iter().filter(|entry| entry.is_conflict()).count(),
            paths: first(entries, MAX_PATHS, PATH_BYTES),
        }
    }
}

/// At most `count` items, and no more than fit in `bytes` of JSON.
fn first<T: Serialize>(
    items: impl IntoIterator<Item = T>,
    count: usize,
    mut bytes: usize,
) -> Vec<T> {
    let fits = |item: &T| {
        let size = serde_json::to_string(item).map_or(usize::MAX, |json| json.len() + 1);
        bytes.checked_sub(size).map(|left| bytes = left).is_some()
    };
    items.into_iter().take(count).take_while(fits).collect()
}

fn recent_commits(git: &Git, head: &str) -> Result<Vec<Commit>> {
    let format = "--format=%h%x00%aI%x00%an%x00%s";
    let listed = git.run(&["log", "-10", "-z", "--encoding=UTF-8", format, head, "--"])?;
    let fields: Vec<_> = listed.split('\0').collect();
    let commit = |&[sha, date, author, subject]: &[&str; 4]| Commit {
        sha: sha.into(),
        date: date.into(),
        author: clip(author, 40),
        subject: clip(subject, 120),
    };
    Ok(fields.as_chunks().0.iter().map(commit).collect())
}

fn languages(git: &Git) -> Result<IndexMap<&'static str, usize>> {
    let mut counts = IndexMap::new();
    for path in git.run(&["ls-files", "-z", "--deduplicate"])?.split_terminator('\0') {
        let extension = Path::new(path).extension().unwrap_or_default();
        let known = LANGUAGES
            .iter()
            .find(|(_, own)| own.iter().any(|own| extension.eq_ignore_ascii_case(own)));
        *counts.entry(known.map_or("Other", |(name, _)| *name)).or_insert(0_usize) += 1;
    }
    counts.sort_by(|_, one, _, other| other.cmp(one));
    Ok(counts)
}

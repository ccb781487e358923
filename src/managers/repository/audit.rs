//! A read-only report on a repository, and what in it deserves a warning.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::branches::{Branch, Branches};
use super::program::{Git, Result};
use super::pull_requests::{self, PullRequests};
use super::status::{self, Entry};
use super::worktrees::{self, Worktree};
use crate::config::Environment;

pub(super) const PATIENCE: Duration = Duration::from_secs(60);
/// An agent's start waits for the briefing.
const BRIEFING_PATIENCE: Duration = Duration::from_secs(1);
/// The files through which sessions hand work on.
const CONTROL_PLANE: [&str; 6] = [
    "CLAUDE.md",
    "next-session.md",
    "task_plan.md",
    "findings.md",
    "progress.md",
    "docs/session-logs/",
];
/// Looking into submodules would run the filters that their own settings name.
const SHALLOW: &str = "--ignore-submodules=dirty";

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Divergence {
    pub behind: usize,
    pub ahead: usize,
}

#[derive(Debug, Serialize)]
pub struct ControlPlane {
    pub modified: Vec<String>,
    pub untracked: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub repo_root: String,
    /// `HEAD` if it is detached.
    pub current_branch: String,
    /// `None` before the first commit.
    pub current_head: Option<String>,
    pub main_head: Option<String>,
    pub main_ref_name: Option<String>,
    /// The same as `main_head` where no remote has the branch.
    pub origin_main_head: Option<String>,
    pub divergence_from_main: Divergence,
    pub worktrees: Vec<Worktree>,
    pub status_entries: Vec<Entry>,
    pub control_plane: ControlPlane,
    pub local_branches: Vec<Branch>,
    pub stale_local_branches: Vec<Branch>,
    pub open_pull_requests: PullRequests,
    pub stale_remote_branches: Vec<String>,
    pub warnings: Vec<String>,
}

/// The whole report. It asks `gh` for pull requests, and never fetches.
pub fn audit(dir: &Path, env: &Environment) -> Result<Audit> {
    let git = Git::open(dir, env, PATIENCE)?;
    let has_remote = !git.run(&["remote"])?.is_empty();
    let requests =
        if has_remote { pull_requests::open(&git.root, env) } else { Default::default() };
    Audit::read(&git, requests)?.with_changes(&git)
}

/// The report's warnings, with no network. None outside git, or if git is slow to answer.
pub fn warnings(dir: &Path, env: &Environment) -> Vec<String> {
    let read = |git| Audit::read(&git, PullRequests::default());
    Git::open(dir, env, BRIEFING_PATIENCE)
        .and_then(read)
        .map(|audit| audit.warnings)
        .unwrap_or_default()
}

impl Audit {
    /// All but `status_entries`, which takes a look at every file.
    pub(super) fn read(git: &Git, open_pull_requests: PullRequests) -> Result<Self> {
        let worktrees = worktrees::list(git)?;
        let branches = Branches::read(git, &worktrees)?;
        let current_head = git.ask(&["rev-parse", "--quiet", "--verify", "HEAD"])?;
        let checked_out = git.ask(&["symbolic-ref", "--quiet", "HEAD"])?.unwrap_or("HEAD".into());
        let main = branches.main.as_ref();
        let mut divergence_from_main = Divergence::default();
        if let Some((head, main)) =
            current_head.as_ref().zip(main).filter(|(id, main)| **id != main.head)
        {
            divergence_from_main.behind = git.count_commits(&[&main.head, "--not", head])?;
            divergence_from_main.ahead = git.count_commits(&[head, "--not", &main.head])?;
        }
        let options = [&["--untracked-files=all", SHALLOW, "--"][..], &CONTROL_PLANE].concat();
        let (untracked, modified) =
            status::entries(git, &options)?.into_iter().partition(Entry::is_untracked);
        let paths = |entries: Vec<Entry>| entries.into_iter().map(|entry| entry.path).collect();
        let is_stale = |branch: &&Branch| {
            (branch.track.gone || branch.merged_into_main)
                && worktrees.iter().all(|worktree| worktree.branch != branch.name)
                && !branches.is_main(&branch.name)
        };
        let stale_local_branches = branches.local.iter().filter(is_stale).cloned().collect();
        let lacks_request = |name: &&String| {
            let own = name.split_once('/').map(|(_, own)| own);
            open_pull_requests
                .items
                .iter()
                .all(|request| Some(request.head_ref_name.as_str()) != own)
        };
        let mut audit = Self {
            repo_root: git.root.display().to_string(),
            current_branch: checked_out.strip_prefix("refs/heads/").unwrap_or(&checked_out).into(),
            current_head,
            main_head: main.map(|main| main.head.clone()),
            main_ref_name: main.map(|main| main.ref_name.clone()),
            origin_main_head: main.and_then(|main| main.heads().last()).map(Into::into),
            divergence_from_main,
            worktrees,
            status_entries: Vec::new(),
            control_plane: ControlPlane { modified: paths(modified), untracked: paths(untracked) },
            stale_local_branches,
            stale_remote_branches: branches
                .merged_remote
                .iter()
                .filter(lacks_request)
                .cloned()
                .collect(),
            local_branches: branches.local,
            open_pull_requests,
            warnings: Vec::new(),
        };
        audit.warnings = audit.concerns(status::operation(&git.git_dir));
        Ok(audit)
    }

    pub(super) fn with_changes(self, git: &Git) -> Result<Self> {
        Ok(Self {
            status_entries: status::entries(git, &["--untracked-files=normal", SHALLOW])?,
            ..self
        })
    }

    /// The most pressing first, since a briefing may have room for only a few.
    fn concerns(&self, operation: Option<&str>) -> Vec<String> {
        let (branch, mut said) = (&self.current_branch, Vec::new());
        match operation {
            Some(operation) => said.push(format!("A {operation} is in progress.")),
            None if branch == "HEAD" => {
                said.push("HEAD is detached, so new commits go on no branch.".into())
            }
            None => {}
        }
        let (behind, main) = (self.divergence_from_main.behind, self.main_ref_name.as_deref());
        if let Some(main) = main.filter(|_| behind > 0) {
            said.push(format!(
                "{branch} is {} behind {main}.",
                counted(behind, "commit", "commits")
            ));
        }
        if let Some(Branch { upstream, track, .. }) =
            self.local_branches.iter().find(|at| at.current)
        {
            if track.gone {
                said.push(format!("The upstream of {branch}, {upstream}, is gone."));
            } else if track.behind > 0 && main != Some(upstream) {
                let commits = counted(track.behind, "commit", "commits");
                said.push(format!("{branch} is {commits} behind {upstream}."));
            }
        }
        let ControlPlane { modified, untracked } = &self.control_plane;
        let mut name = |what: &str, names: Vec<&String>| {
            const SHOWN: usize = 3;
            let first: Vec<_> = names.iter().take(SHOWN).map(|name| name.as_str()).collect();
            let more = Some(names.len() - first.len()).filter(|&more| more > 0);
            let more = more.map_or(String::new(), |more| format!(" and {more} more"));
            said.extend(
                (!names.is_empty()).then(|| format!("{what}: {}{more}.", first.join(", "))),
            );
        };
        name("Uncommitted hand-over files", modified.iter().chain(untracked).collect());
        let stale = self.stale_local_branches.iter().map(|branch| &branch.name);
        name("Local branches that are merged or have lost their upstream", stale.collect());
        name("Merged remote branches", self.stale_remote_branches.iter().collect());
        let gone = self.worktrees.iter().filter(|at| at.prunable).map(|at| &at.path);
        name("Worktrees that are gone (see `evokore repo clean`)", gone.collect());
        said
    }
}

pub(super) fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

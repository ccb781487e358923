//! Finding stale worktrees, and removing those that hold no work. Any doubt keeps a worktree.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::audit::counted;
use super::branches::Branches;
use super::leftovers;
use super::program::{Git, RepositoryError, Result};
use super::worktrees::{self, Worktree};
use crate::config::Environment;
use crate::policy::paths;

/// For each worktree. Long, since a removal that is cut short leaves half a folder.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stale {
    pub path: String,
    /// Empty if its HEAD is detached.
    pub branch: String,
    pub stale_because: Vec<String>,
    /// Empty if it can go.
    pub kept_because: Vec<String>,
    pub removed: bool,
    /// Why git did not remove it when asked to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

pub struct Cleanup<'a> {
    pub env: &'a Environment,
    pub max_age: Duration,
    /// Whether to remove, or only to list.
    pub apply: bool,
    /// The real path that the user is in.
    pub current_dir: &'a Path,
    pub is_in_use: &'a dyn Fn(&Path) -> bool,
}

impl Cleanup<'_> {
    /// The stale worktrees of the repository at `dir`. The main one is never among them.
    pub fn run(&self, dir: &Path) -> Result<Vec<Stale>> {
        let mut git = Git::open(dir, self.env, PATIENCE)?;
        let worktrees = worktrees::list(&git)?;
        let branches = Branches::read(&git, &worktrees)?;
        let common = git.line(&["rev-parse", "--path-format=absolute", "--git-common-dir"])?;
        let mut found = Vec::new();
        for worktree in worktrees.iter().skip(1) {
            git.deadline = Instant::now() + PATIENCE;
            let records = records_of(Path::new(&common), Path::new(&worktree.path));
            let stale_because = self.staleness(&git, worktree, records.as_deref(), &branches);
            if stale_because.is_empty() {
                continue;
            }
            // Each is examined just before its removal, so that no verdict grows old.
            let kept_because = self.obstacles(&git, worktree, records.as_deref(), &branches);
            let removal = (self.apply && kept_because.is_empty())
                .then(|| git.run(&["worktree", "remove", "--", &worktree.path]));
            found.push(Stale {
                path: worktree.path.clone(),
                branch: worktree.branch.clone(),
                stale_because,
                kept_because,
                removed: matches!(removal, Some(Ok(_))),
                error: removal.and_then(Result::err).map(|error| error.to_string()),
            });
        }
        Ok(found)
    }

    fn staleness(
        &self,
        git: &Git,
        worktree: &Worktree,
        records: Option<&Path>,
        branches: &Branches,
    ) -> Vec<String> {
        let (folder, mut reasons) = (Path::new(&worktree.path), Vec::new());
        if is_gone(folder) {
            reasons.push("its folder is gone".into());
        }
        let branch = branches.local.iter().find(|branch| branch.name == worktree.branch);
        if let Some(branch) = branch.filter(|branch| !branches.is_main(&branch.name)) {
            if branch.merged_into_main && !is_unused(git, &branch.name) {
                reasons.push("its branch is merged".into());
            }
            if branch.track.gone {
                reasons.push("its upstream is gone".into());
            }
        }
        if let Some(idle) = self.idle(folder, records) {
            let days = (idle.as_secs() / 86_400) as usize;
            reasons.push(format!("untouched for {}", counted(days, "day", "days")));
        }
        reasons
    }

    /// How long it has lain untouched, if that is too long.
    fn idle(&self, folder: &Path, records: Option<&Path>) -> Option<Duration> {
        let signs = records
            .iter()
            .flat_map(|dir| ["HEAD", "index", "logs/HEAD"].map(|file| dir.join(file)));
        let touched =
            signs.chain([folder.into()]).filter_map(|file| file.metadata().ok()?.modified().ok());
        let idle = touched.max().map(|time| time.elapsed().unwrap_or_default());
        idle.filter(|idle| *idle >= self.max_age)
    }

    fn obstacles(
        &self,
        git: &Git,
        worktree: &Worktree,
        records: Option<&Path>,
        branches: &Branches,
    ) -> Vec<String> {
        let folder = paths::resolve(&worktree.path, &git.root, None);
        let work = match records {
            Some(records) => self.work_in(&git.in_records(records), worktree, branches),
            None => Ok(vec!["git's records of it were not found".into()]),
        };
        let work = work.unwrap_or_else(|error| vec![format!("it could not be examined: {error}")]);
        let is_current = [self.current_dir, &git.root].iter().any(|dir| dir.starts_with(&folder));
        let uses = [
            (is_current, "it is the current worktree"),
            (branches.is_main(&worktree.branch), "it has the default branch"),
            (
                is_gone(&folder) && self.idle(&folder, records).is_none(),
                "its folder may only have been moved, and it is younger than --max-age",
            ),
            (worktree.locked, "it is locked"),
            ((self.is_in_use)(&folder), "it is claimed or in use"),
        ];
        uses.into_iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, why)| why.into())
            .chain(work)
            .collect()
    }

    fn work_in(
        &self,
        records: &Git,
        worktree: &Worktree,
        branches: &Branches,
    ) -> Result<Vec<String>> {
        let mut work = leftovers::in_records(records, worktree, branches.main.as_ref())?;
        let folder = Path::new(&worktree.path);
        if !is_gone(folder) {
            let own = Git::open(folder, self.env, PATIENCE)?;
            if !own.is_bare
                && real(&own.git_dir)? == real(&records.git_dir)?
                && real(&own.root)? == real(folder)?
            {
                work.extend(leftovers::in_folder(&own)?);
            } else {
                work.push("its folder no longer belongs to it".into());
            }
        }
        Ok(work)
    }
}

/// A folder that cannot be looked at is not gone.
fn is_gone(folder: &Path) -> bool {
    folder.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}

fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(|cause| RepositoryError::Unreadable { path: path.into(), cause })
}

/// A branch that has never moved looks merged, though work on it may be about to start.
fn is_unused(git: &Git, branch: &str) -> bool {
    let positions = git.run(&["rev-list", "--walk-reflogs", &format!("refs/heads/{branch}"), "--"]);
    let positions = positions.unwrap_or_default();
    positions.lines().all(|id| Some(id) == positions.lines().next())
}

/// The folder under `worktrees` that points to this worktree (gitrepository-layout(5)).
fn records_of(common_dir: &Path, worktree: &Path) -> Option<PathBuf> {
    let wanted = paths::resolve(worktree.join(".git").to_str()?, common_dir, None);
    let mut all = common_dir.join("worktrees").read_dir().ok()?.flatten().map(|entry| entry.path());
    all.find(|records| {
        fs::read_to_string(records.join("gitdir"))
            .is_ok_and(|link| paths::resolve(link.trim_end(), records, None) == wanted)
    })
}

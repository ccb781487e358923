//! A repository's worktrees.

use serde::Serialize;

use super::program::{Git, Result};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Worktree {
    pub path: String,
    /// Empty before the first commit.
    pub head: String,
    /// Empty if `detached`.
    pub branch: String,
    pub detached: bool,
    pub prunable: bool,
    pub locked: bool,
}

/// The main one first.
pub(super) fn list(git: &Git) -> Result<Vec<Worktree>> {
    let listed = git.run(&["worktree", "list", "--porcelain", "-z"])?;
    Ok(listed.split_terminator("\0\0").map(parse).collect())
}

fn parse(record: &str) -> Worktree {
    let mut worktree = Worktree::default();
    for field in record.split('\0') {
        match field.split_once(' ').unwrap_or((field, "")) {
            ("worktree", path) => worktree.path = path.into(),
            ("HEAD", id) if id.contains(|digit| digit != '0') => worktree.head = id.into(),
            ("branch", name) => {
                worktree.branch = name.strip_prefix("refs/heads/").unwrap_or(name).into();
            }
            ("detached", _) => worktree.detached = true,
            ("prunable", _) => worktree.prunable = true,
            ("locked", _) => worktree.locked = true,
            _ => {}
        }
    }
    worktree
}

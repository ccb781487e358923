//! What is uncommitted or unfinished in a worktree.

use std::path::Path;

use serde::Serialize;

use super::program::{Git, Result};

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    /// The two letters of `git status --short`.
    pub xy: String,
    pub path: String,
}

impl Entry {
    pub fn is_untracked(&self) -> bool {
        self.xy == "??"
    }

    pub fn is_ignored(&self) -> bool {
        self.xy == "!!"
    }

    pub fn is_conflict(&self) -> bool {
        self.xy.contains('U') || ["AA", "DD"].contains(&self.xy.as_str())
    }
}

pub(super) fn entries(git: &Git, options: &[&str]) -> Result<Vec<Entry>> {
    if git.is_bare {
        return Ok(Vec::new());
    }
    let listed = git.run(&[&["status", "--porcelain=v1", "-z"], options].concat())?;
    let (mut fields, mut entries) = (listed.split_terminator('\0'), Vec::new());
    while let Some(field) = fields.next() {
        let (xy, path) = field.get(..2).zip(field.get(3..)).unwrap_or(("??", field));
        // The old name of a renamed or copied file follows.
        if xy.contains(['R', 'C']) {
            fields.next();
        }
        entries.push(Entry { xy: xy.into(), path: path.into() });
    }
    Ok(entries)
}

/// What has been started and not finished in the worktree of `git_dir`.
pub(super) fn operation(git_dir: &Path) -> Option<&'static str> {
    const SIGNS: [(&str, &str); 7] = [
        ("rebase-merge", "rebase"),
        ("rebase-apply", "rebase"),
        ("MERGE_HEAD", "merge"),
        ("CHERRY_PICK_HEAD", "cherry-pick"),
        ("REVERT_HEAD", "revert"),
        ("sequencer", "cherry-pick or revert"),
        ("BISECT_LOG", "bisect"),
    ];
    SIGNS.iter().find(|(file, _)| git_dir.join(file).exists()).map(|(_, name)| *name)
}

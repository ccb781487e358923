//! The guard as it is set up for one directory, in a hook, a command or the server.

use std::path::{Path, PathBuf};

use super::git;
use crate::config::{Environment, Home};
use crate::platform;
use crate::policy::guard::{FILE_NAME, Guard, Own, Rules};

/// Whose rules apply.
pub struct Owner<'a> {
    pub home: &'a Home,
    pub config: &'a Path,
    pub user_home: Option<&'a Path>,
    /// Further files that say what agents may do.
    pub policy_files: Vec<PathBuf>,
}

/// All that a [`Guard`] borrows.
pub struct Post {
    pub rules: Rules<'static>,
    pub root: Option<PathBuf>,
    pub is_in_git: bool,
    user_home: Option<PathBuf>,
    own: Own,
    halt: Option<String>,
}

impl Post {
    /// `dir` is where the agent is, and `project` where its host says that the project is.
    pub fn new(owner: Owner, dir: &Path, project: Option<&Path>) -> Self {
        let Owner { home, config, user_home, policy_files } = owner;
        let worktree = git::worktree_of(dir, user_home);
        let plain = project
            .map(|project| git::worktree_of(project, user_home).unwrap_or(project))
            .or(Some(dir));
        let root =
            worktree.or(plain.filter(|root| root.parent().is_some() && Some(*root) != user_home));
        Self {
            rules: Rules::load(&config.with_file_name(FILE_NAME), root),
            own: Own::new(home, config, policy_files.into_iter().chain(platform::own_executable())),
            halt: std::fs::read_to_string(home.halt()).ok(),
            is_in_git: worktree.is_some(),
            root: root.map(Path::to_owned),
            user_home: user_home.map(Path::to_owned),
        }
    }

    pub fn guard<'a>(&'a self, dir: &'a Path, env: &'a Environment) -> Guard<'a> {
        Guard {
            rules: &self.rules,
            dir,
            root: self.root.as_deref(),
            user_home: self.user_home.as_deref(),
            env,
            own: &self.own,
            halt: self.halt.as_deref(),
        }
    }
}

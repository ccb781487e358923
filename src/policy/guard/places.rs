//! Where a touched path really lies, and what would be lost there.

use std::path::{Component, Path, PathBuf};
use std::process::{Command as Program, Stdio};
use std::time::Duration;

use super::matcher::fits;
use super::rules::Text;
use super::{Guard, Target};
use crate::platform;
use crate::policy::paths;
use crate::policy::shell::{Access, Command, Machine, Script, Touch, UNKNOWN};

const MAX_EXPANSIONS: usize = 500;
const GIT_PATIENCE: Duration = Duration::from_secs(1);
const TEMP_FOLDERS: [&str; 6] =
    ["/tmp", "/var/tmp", "/var/folders", "/private/tmp", "/private/var/folders", "/dev/shm"];
/// In the name of a variable, they say that its folder is not precious.
const PASSING_NAMES: [&str; 10] =
    ["tmp", "temp", "build", "dist", "out", "cache", "scratch", "stag", "target", "workdir"];

fn names(path: &Path) -> Vec<&str> {
    path.components()
        .filter_map(|part| if let Component::Normal(name) = part { name.to_str() } else { None })
        .collect()
}

/// Without the last names that stand for everything: `a/**/*` is all that `a` holds.
fn without_stars(mut path: &Path) -> &Path {
    while path
        .file_name()
        .and_then(|name| name.to_str())
        .is_some_and(|name| ["*", "**", ".*", "*.*", ".[!.]*", ".??*"].contains(&name))
    {
        path = path.parent().unwrap_or(path);
    }
    path
}

impl Guard<'_> {
    /// The path of a touch, and the files that it stands for if it is a pattern.
    pub fn targets(&self, command: &Command, touch: &Touch) -> Vec<Target> {
        let (text, is_local) = (touch.path.text.as_str(), command.machine == Machine::Local);
        let start = command.dir.clone().filter(|_| !text.starts_with(UNKNOWN));
        let start = start.unwrap_or_else(|| PathBuf::from(format!("/{UNKNOWN}")));
        let (start, rest) = paths::split_start(text, &start, self.user_home);
        let spelt = if rest.is_empty() { start.to_owned() } else { start.join(rest) };
        let target = |spelt: PathBuf, is_glob| {
            // These act on a link itself, not on what it leads to.
            let keeps_link =
                matches!(touch.access, Access::Delete | Access::Move) && !text.ends_with('/');
            let (folder, name) =
                spelt.parent().zip(spelt.file_name()).filter(|_| keeps_link).unzip();
            let mut path = PathBuf::from("/");
            match is_local {
                true => drop(paths::descend(&mut path, folder.unwrap_or(&spelt))),
                false => path = paths::normalised(folder.unwrap_or(&spelt)),
            }
            path.extend(name);
            Target { access: touch.access, is_tree: touch.is_tree, is_glob, is_local, path, spelt }
        };
        let mut targets = vec![target(spelt.clone(), touch.path.is_glob)];
        if touch.path.is_glob && is_local && !text.contains("**") {
            let folder = glob::Pattern::escape(
                &command.dir.as_deref().unwrap_or(Path::new("/")).to_string_lossy(),
            );
            let options = glob::MatchOptions {
                require_literal_leading_dot: true,
                ..glob::MatchOptions::new()
            };
            // Each wildcard before the last name would multiply the folders to read.
            let is_shallow = text
                .trim_end_matches('/')
                .rsplit('/')
                .skip(1)
                .filter(|name| name.contains(['*', '?', '[']))
                .count()
                < 3;
            let found = glob::glob_with(&Path::new(&folder).join(text).to_string_lossy(), options)
                .ok()
                .filter(|_| is_shallow);
            targets.extend(
                found
                    .into_iter()
                    .flatten()
                    .flatten()
                    .take(MAX_EXPANSIONS)
                    .map(|path| target(path, false)),
            );
        }
        targets
    }

    /// Whether `path` is, or lies beneath, what one of the entries names.
    pub(super) fn is_listed(&self, entries: &[Text], path: &Path) -> bool {
        self.is_listed_by(entries, path, fits)
    }

    /// The same, but a pattern such as `.env*` also names `.env`. `*.json` is too wide to name anything.
    pub(super) fn may_be_listed(&self, entries: &[Text], path: &Path) -> bool {
        self.is_listed_by(entries, path, |entry, name| {
            fits(entry, name) || name.find('*').is_some_and(|star| star > 1) && fits(name, entry)
        })
    }

    fn is_listed_by(
        &self,
        entries: &[Text],
        path: &Path,
        name_fits: fn(&str, &str) -> bool,
    ) -> bool {
        let in_home = self.user_home.and_then(|home| path.strip_prefix(home).ok()).map(names);
        let within =
            self.root.into_iter().chain(self.user_home).find_map(|top| path.strip_prefix(top).ok());
        let (all, own) = (names(path), names(within.unwrap_or(path)));
        let starts = |entry: &str, names: &[&str]| {
            let mut names = names.iter();
            entry
                .split_terminator('/')
                .all(|entry| names.next().is_some_and(|name| name_fits(entry, name)))
        };
        entries.iter().any(|entry| match (entry.strip_prefix("~/"), entry.strip_prefix('/')) {
            (Some(entry), _) => in_home.as_ref().is_some_and(|names| starts(entry, names)),
            (_, Some(entry)) => {
                starts(entry, &all)
                    || starts(entry, all.strip_prefix(&["private"]).unwrap_or_default())
            }
            _ => match entry.strip_prefix("./") {
                Some(entry) => starts(entry, &own),
                None => (0..own.len()).any(|at| starts(entry, &own[at..])),
            },
        })
    }

    pub fn is_disposable(&self, path: &Path) -> bool {
        self.is_listed(&self.rules.disposable, path)
    }

    fn is_in_project(&self, target: &Target) -> bool {
        target.is_local && self.root.is_some_and(|root| target.path.starts_with(root))
    }

    /// In a folder for temporary files, and not beside a project or a home that lies there too.
    pub(super) fn is_scratch(&self, target: &Target) -> bool {
        let path = &target.path;
        let mut folders = TEMP_FOLDERS
            .into_iter()
            .chain(self.env.get("TMPDIR").map(String::as_str).filter(|folder| folder.len() > 1));
        let top = folders.find_map(|folder| {
            Some(Path::new(folder).join(path.strip_prefix(folder).ok()?.components().next()?))
        });
        let has_climbed = self.root.is_some_and(|root| target.spelt.starts_with(root));
        let is_beside = |top: &PathBuf| {
            self.root.into_iter().chain(self.user_home).any(|kept| kept.starts_with(top))
        };
        top.is_some_and(|top| {
            !has_climbed && !is_beside(&top) && !top.ends_with("*") && !top.ends_with("**")
        })
    }

    /// The id of the rule that a touch of this place falls under, if any.
    pub(super) fn loss(&self, target: &Target, script: &Script) -> Option<&'static str> {
        let whole = without_stars(&target.path);
        let holds = |kept: Option<&Path>| kept.is_some_and(|kept| kept.starts_with(whole));
        let is_vital = holds(self.user_home)
            || names(whole).len() <= 1
                && !whole.to_string_lossy().contains(UNKNOWN)
                && !whole.starts_with("/tmp");
        let is_outside = !self.is_in_project(target) && !self.is_scratch(target);
        match target.access {
            Access::Read | Access::Shelve => None,
            _ if whole.starts_with("/dev")
                && !whole.starts_with("/dev/shm")
                && target.access != Access::Delete =>
            {
                None
            }
            Access::Mode | Access::Move
                if is_vital && (target.is_tree || target.access == Access::Mode) && is_outside =>
            {
                Some("delete-everything")
            }
            Access::Delete
                if is_vital && target.is_tree && (is_outside || holds(self.user_home)) =>
            {
                Some("delete-everything")
            }
            Access::Delete => self.deletion(target, whole, script),
            Access::Replace if target.is_glob && whole != target.path => {
                self.deletion(target, whole, script)
            }
            Access::Write if target.is_tree && target.is_glob && self.root == Some(whole) => {
                Some("git-discard")
            }
            Access::Move if self.root == Some(&target.path) || target.path.ends_with(".git") => {
                Some("delete-project")
            }
            Access::Move if is_outside && target.path.is_dir() && !self.is_cache(whole) => {
                Some("delete-outside")
            }
            // A host lets its own tool write only over a file that has been read.
            Access::Replace
                if is_outside
                    && !script.commands.is_empty()
                    && target.is_local
                    && !self.is_cache(whole) =>
            {
                target
                    .path
                    .metadata()
                    .is_ok_and(|file| file.is_file() && file.len() > 0)
                    .then_some("overwrite-outside")
            }
            Access::Write
                if target.is_tree
                    && target.path.is_dir()
                    && self.has_unsaved_work(whole, false) =>
            {
                Some("git-discard")
            }
            _ => None,
        }
    }

    fn deletion(&self, target: &Target, whole: &Path, script: &Script) -> Option<&'static str> {
        let is_sweep = target.is_tree || target.is_glob;
        let text = whole.to_string_lossy();
        if let Some((_, unknown)) = text.rsplit_once(UNKNOWN) {
            let variable = unknown.split('/').next().unwrap_or_default().to_lowercase();
            let is_passing = PASSING_NAMES.iter().any(|name| variable.contains(name))
                && whole == target.path
                && !target.spelt.to_string_lossy().ends_with('/');
            let is_harmless = is_passing
                || self.is_disposable(whole)
                || self.is_scratch(target)
                || !target.is_tree && whole == target.path;
            return (!is_harmless).then_some("delete-unknown");
        }
        if !self.is_in_project(target) {
            let is_harmless = self.is_scratch(target) || self.is_cache(whole);
            return (!is_harmless).then_some(
                if self.root.is_some_and(|root| root.starts_with(whole)) {
                    "delete-project"
                } else {
                    "delete-outside"
                },
            );
        }
        if names(whole).contains(&".git")
            && !text.ends_with(".lock")
            && !text.contains(".git/hooks/")
            && !self.is_disposable(whole)
            || is_sweep && self.root == Some(whole)
        {
            return Some("delete-project");
        }
        if !is_sweep
            || self.is_disposable(whole)
            || script.made.iter().any(|made| target.spelt.starts_with(made))
        {
            return None;
        }
        let is_essential = self.root.is_some_and(|root| {
            self.rules.essential.iter().any(|name| root.join(&**name) == whole)
        });
        let is_sweeping = text.contains("**")
            || target.is_glob
                && target.is_tree
                && target.path.parent() == self.root
                && target.path.file_name().is_some_and(|name| name.len() < 3);
        // `src/*.py` is as good as the folder.
        let is_by_ending = target.is_glob
            && whole.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"*."));
        let whole = whole
            .parent()
            .filter(|&folder| is_by_ending && Some(folder) != self.root)
            .unwrap_or(whole);
        let is_folder = whole.symlink_metadata().is_ok_and(|found| found.is_dir());
        (is_essential || is_sweeping || is_folder && self.has_unsaved_work(whole, true))
            .then_some("delete-work")
    }

    /// Outside the project a folder named `build` may be anything, so a name is not enough.
    fn is_cache(&self, path: &Path) -> bool {
        let is_sure = |entry: &&Text| {
            entry.starts_with(['~', '/'])
                || ["node_modules", "__pycache__", "*.pyc", ".DS_Store"].contains(&&***entry)
        };
        self.is_listed(
            &self.rules.disposable.iter().filter(is_sure).cloned().collect::<Vec<_>>(),
            path,
        )
    }

    /// Whether the folder holds anything that git could not bring back. If git cannot say, it does.
    fn has_unsaved_work(&self, folder: &Path, with_untracked: bool) -> bool {
        if folder.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            return false;
        }
        let mut git = Program::new("git");
        git.args(["--no-optional-locks", "-c", "core.fsmonitor=false", "status", "--porcelain"]);
        git.args([if with_untracked { "-unormal" } else { "-uno" }, "--", "."])
            .current_dir(folder)
            .stdin(Stdio::null());
        let status = platform::within(GIT_PATIENCE, move || git.output());
        folder.join(".git").is_dir()
            || !matches!(status, Some(Ok(status)) if status.status.success() && status.stdout.is_empty())
    }
}

//! The work that removing a worktree would lose. `git worktree remove` itself overlooks ignored
//! files, hidden changes, and commits that only the worktree knows.

use std::path::Path;

use super::audit::counted;
use super::branches::Main;
use super::program::{Git, RepositoryError, Result};
use super::status::{self, Entry};
use super::worktrees::Worktree;

/// Folders that a build makes again. A common word counts only beside one of the files given.
/// `build` and `dist` are not among them: people keep keystores and releases there.
const BUILD_FOLDERS: &[(&str, &[&str])] = &[
    ("node_modules", &[]),
    ("__pycache__", &[]),
    (".pytest_cache", &[]),
    (".mypy_cache", &[]),
    (".ruff_cache", &[]),
    (".tox", &[]),
    (".venv", &[]),
    (".gradle", &[]),
    (".next", &[]),
    (".turbo", &[]),
    ("target", &["Cargo.toml", "pom.xml"]),
];
const BUILD_FILE_ENDS: [&str; 4] = [".pyc", ".o", ".tsbuildinfo", ".DS_Store"];

/// What lies in git's records of a worktree, which outlast its folder.
pub(super) fn in_records(
    records: &Git,
    worktree: &Worktree,
    main: Option<&Main>,
) -> Result<Vec<String>> {
    let mut found = Vec::new();
    found
        .extend(status::operation(&records.git_dir).map(|name| format!("a {name} is in progress")));
    if records.git_dir.join("index.lock").exists() {
        found.push("git is working in it".into());
    }
    if records.git_dir.join("modules").exists() {
        found.push("it holds the repositories of submodules".into());
    }
    if !records.run(&["for-each-ref", "--count=1", "refs/worktree/"])?.is_empty() {
        found.push("it has refs of its own, under refs/worktree".into());
    }
    let Some(main) = main.filter(|_| !worktree.head.is_empty()) else {
        found.push("its HEAD cannot be compared with a default branch".into());
        return Ok(found);
    };
    let range: Vec<_> = ["HEAD", "--not"].into_iter().chain(main.heads()).collect();
    let unmerged = records.count_commits(&range)?;
    if unmerged > 0 {
        found.push(format!("{} not in {}", counted(unmerged, "commit", "commits"), main.name));
    }
    if records
        .ask(&["diff-index", "--cached", "--quiet", "--ignore-submodules=none", "HEAD", "--"])?
        .is_none()
    {
        found.push("it has staged changes".into());
    }
    if has_abandoned_commits(records)? {
        found.push("commits made on a detached HEAD are only in its reflog".into());
    }
    Ok(found)
}

fn has_abandoned_commits(records: &Git) -> Result<bool> {
    let moves = records.run(&["log", "--walk-reflogs", "--format=%gs", "HEAD", "--"])?;
    let left = moves
        .lines()
        .filter_map(|line| line.strip_prefix("checkout: moving from ")?.split(' ').next());
    let is_commit =
        |name: &&str| name.len() >= 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut range: Vec<_> = left.filter(is_commit).collect();
    if range.is_empty() {
        return Ok(false);
    }
    range.extend(["--not", "--branches", "--tags", "--remotes"]);
    Ok(records.count_commits(&range)? > 0)
}

/// What lies in its folder.
pub(super) fn in_folder(git: &Git) -> Result<Vec<String>> {
    let options = ["--untracked-files=normal", "--ignored=matching", "--ignore-submodules=dirty"];
    let (mut changed, mut untracked, mut ignored) = (Vec::new(), Vec::new(), Vec::new());
    for entry in status::entries(git, &options)? {
        match &entry {
            Entry { path, .. } if entry.is_ignored() => {
                ignored.extend(unless_built(&git.root, path)?)
            }
            _ if entry.is_untracked() => untracked.push(entry.path),
            _ => changed.push(entry.path),
        }
    }
    let (mut hidden, mut submodules) = (Vec::new(), Vec::new());
    // Each is `TAG MODE ID STAGE\tPATH`; a tag other than H marks a file that status skips.
    for listed in git.run(&["ls-files", "-z", "-v", "--stage"])?.split_terminator('\0') {
        let (facts, path) = listed.split_once('\t').unwrap_or_default();
        let file = git.root.join(path);
        if facts.contains(" 160000 ") {
            let is_filled = file.read_dir().is_ok_and(|mut inside| inside.next().is_some());
            submodules.extend(is_filled.then(|| path.to_owned()));
        } else if !facts.starts_with(['H', 'M'])
            && (file.symlink_metadata().is_ok() || path.contains(char::REPLACEMENT_CHARACTER))
        {
            hidden.push(path.to_owned());
        }
    }
    let kinds = [
        ("uncommitted changes", changed),
        ("untracked files", untracked),
        ("ignored files that are not build output", ignored),
        ("files whose changes git is told to overlook", hidden),
        ("submodules", submodules),
    ];
    let describe = |(what, paths): (_, Vec<String>)| match paths.as_slice() {
        [] => None,
        [only] => Some(format!("{what} ({only})")),
        [first, rest @ ..] => Some(format!("{what} ({first} and {} more)", rest.len())),
    };
    Ok(kinds.into_iter().filter_map(describe).collect())
}

/// An ignored path, or the first thing beneath it, that no build would make again.
fn unless_built(root: &Path, ignored: &str) -> Result<Option<String>> {
    let path = root.join(ignored.trim_end_matches('/'));
    let is_build_folder = |folder: &Path| {
        let is_beside = |file: &&str| folder.with_file_name(file).exists();
        BUILD_FOLDERS.iter().any(|(name, signs)| {
            folder.ends_with(name)
                && folder.is_dir()
                && (signs.is_empty() || signs.iter().any(is_beside))
        })
    };
    // A cache may ignore its own content, which git then lists file by file.
    let is_built = BUILD_FILE_ENDS.iter().any(|end| ignored.ends_with(end))
        || path.ancestors().take_while(|folder| *folder != root).any(is_build_folder);
    if !is_built {
        return Ok(Some(ignored.into()));
    }
    if path.is_symlink() {
        return Ok(None);
    }
    for entry in ignore::WalkBuilder::new(&path).standard_filters(false).build() {
        let unreadable = |cause| RepositoryError::Unreadable { path: path.clone(), cause };
        let entry = entry.map_err(std::io::Error::other).map_err(unreadable)?;
        let name = entry.file_name().to_string_lossy();
        if name == ".git" || name == ".env" || name.starts_with(".env.") {
            return Ok(Some(
                entry.path().strip_prefix(root).unwrap_or(&path).display().to_string(),
            ));
        }
    }
    Ok(None)
}

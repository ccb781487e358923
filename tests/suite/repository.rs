//! `evokore repo`, the audit in the briefing, and the analysis of a repository.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use evokore::config::Environment;
use evokore::managers::repository;
use serde_json::{Value, json};

use crate::harness::{Sandbox, each, json_lines, lacks_git, succeeded};

fn commit(sandbox: &Sandbox, folder: &str, file: &str) {
    sandbox.write(&format!("{folder}/{file}"), folder);
    sandbox.git(folder, &["add", "--", file]);
    sandbox.git(folder, &["commit", "-m", &format!("Add {file} | more")]);
}

/// A repository whose default branch has no usual name.
fn started() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.git("project", &["init", "-b", "stable"]);
    sandbox.write("project/.gitignore", ".env\ntarget/\ndata/\n");
    sandbox.git("project", &["add", "."]);
    commit(&sandbox, "project", "Cargo.toml");
    sandbox
}

fn worktree(sandbox: &Sandbox, name: &str) -> PathBuf {
    sandbox.git("project", &["worktree", "add", "-b", name, &format!("../{name}")]);
    sandbox.root.join(name)
}

/// A `PATH` on which a script stands for `program`.
fn path_with(sandbox: &Sandbox, program: &str, script: &str) -> String {
    let file = sandbox.write(&format!("bin/{program}"), format!("#!/bin/sh\n{script}\n"));
    evokore::platform::make_executable(&file).unwrap();
    format!("{}:{}", sandbox.folder("bin").display(), std::env::var("PATH").unwrap())
}

fn environment(sandbox: &Sandbox, path: String) -> Environment {
    [("PATH".into(), path), ("HOME".into(), sandbox.root.display().to_string())].into()
}

fn audit(sandbox: &Sandbox, gh: &str) -> Value {
    let mut command = sandbox.command(&["repo", "audit", "--json"]);
    command.env("PATH", path_with(sandbox, "gh", gh));
    json_lines(&succeeded(command.output().unwrap())).remove(0)
}

#[test]
fn an_audit_needs_no_commit_remote_or_branch() {
    if lacks_git() {
        return;
    }
    let sandbox = Sandbox::new();
    assert!(sandbox.fails(1, &["repo", "audit"]).contains("not in a git repository"));
    sandbox.git("project", &["init", "-b", "stable"]);
    let report = audit(&sandbox, "exit 1");
    assert_eq!(
        json!([report["currentBranch"], report["currentHead"], report["warnings"]]),
        json!(["stable", null, []])
    );

    commit(&sandbox, "project", "a");
    commit(&sandbox, "project", "b");
    sandbox.git("project", &["checkout", "--detach", "HEAD~"]);
    let report = audit(&sandbox, "exit 1");
    assert_eq!([&report["currentBranch"], &report["mainRefName"]], ["HEAD", "stable"]);
    assert_eq!(report["divergenceFromMain"], json!({"behind": 1, "ahead": 0}));
    assert_eq!(report["worktrees"][0]["detached"], true);
    assert!(sandbox.ok(&["repo", "audit"]).contains("HEAD is 1 commit behind stable."));
}

#[test]
fn an_audit_finds_stale_branches_and_drift() {
    if lacks_git() {
        return;
    }
    let sandbox = started();
    let git = |args: &str| sandbox.git("project", &args.split(' ').collect::<Vec<_>>());
    sandbox.git("remote", &["init", "--bare"]);
    git("remote add origin ../remote");
    git("branch done");
    git("checkout -b lost");
    commit(&sandbox, "project", "lost");
    git("push -u origin stable done lost stable:reviewed");
    git("remote set-head origin stable");
    git("push origin :lost");
    git("checkout -b topic");
    git("checkout stable");
    commit(&sandbox, "project", "CLAUDE.md");
    git("checkout topic");
    git("mv lost found");
    sandbox.write("project/docs/session-logs/a b.md", "");

    let request = json!({"number": 7, "headRefName": "reviewed", "baseRefName": "stable", "title": "T", "url": "u"});
    let report = audit(&sandbox, &format!("echo '[{request}]'"));
    assert_eq!(report["divergenceFromMain"], json!({"behind": 1, "ahead": 1}));
    assert_ne!(report["mainHead"], report["originMainHead"]);
    assert_eq!(
        report["statusEntries"],
        json!([{"xy": "R ", "path": "found"}, {"xy": "??", "path": "docs/"}])
    );
    assert_eq!(
        report["controlPlane"],
        json!({"modified": [], "untracked": ["docs/session-logs/a b.md"]})
    );
    assert_eq!(each(report["staleLocalBranches"].as_array().unwrap(), "name"), ["done", "lost"]);
    assert_eq!(report["staleLocalBranches"][1]["subject"], "Add lost | more");
    assert_eq!(
        report["localBranches"][2]["track"],
        json!({"raw": "[ahead 1]", "gone": false, "ahead": 1, "behind": 0})
    );
    assert_eq!(report["openPullRequests"], json!({"available": true, "items": [request]}));
    assert_eq!(report["staleRemoteBranches"], json!(["origin/done"]));
    assert_eq!(report["warnings"].as_array().unwrap().len(), 4);

    let start = Instant::now();
    assert_eq!(audit(&sandbox, "exec sleep 50")["openPullRequests"]["available"], false);
    assert!(start.elapsed() < Duration::from_secs(40));
}

#[test]
fn the_briefing_has_the_warnings_and_runs_nothing_of_the_repository() {
    if lacks_git() {
        return;
    }
    let sandbox = started();
    commit(&sandbox, "project", "CLAUDE.md");
    assert_eq!(sandbox.agent("clean").start("startup"), "");

    sandbox.write("project/CLAUDE.md", "changed");
    sandbox.write("project/.gitattributes", "* filter=own");
    for key in ["filter.own.clean", "core.fsmonitor"] {
        sandbox.git("project", &["config", key, "touch ../ran; cat"]);
    }
    let told = sandbox.agent("drifted").start("startup");
    assert!(
        told.contains("[EVOKORE Repo Audit]\n- Uncommitted hand-over files: CLAUDE.md."),
        "{told}"
    );
    assert!(!sandbox.root.join("ran").exists());
    let mut quiet = sandbox.agent("quiet");
    quiet.env.push(("EVOKORE_REPO_AUDIT_HOOK", "off"));
    assert_eq!(quiet.start("startup"), "");

    let (start, slow) = (Instant::now(), path_with(&sandbox, "git", "exec sleep 50"));
    assert!(repository::warnings(&sandbox.project, &environment(&sandbox, slow)).is_empty());
    assert!(start.elapsed() < Duration::from_secs(10));
}

#[test]
fn an_analysis_counts_everything_and_stays_small() {
    if lacks_git() {
        return;
    }
    let sandbox = started();
    (0..11).for_each(|number| commit(&sandbox, "project", &format!("{number}.rs")));
    sandbox.write("project/0.rs", "changed");
    let env = environment(&sandbox, std::env::var("PATH").unwrap());
    let analyse = |name: &str| {
        (0..150).for_each(|number| drop(sandbox.write(&format!("project/{name}{number}"), "")));
        repository::analysis(&sandbox.project, &env).unwrap()
    };
    let analysis = analyse("new");
    assert!(
        analysis.summary().ends_with(": 151 uncommitted changes, 13 tracked files, 0 warnings")
    );
    assert_eq!((analysis.changes.paths.len(), analysis.recent_commits.len()), (100, 10));
    assert_eq!((analysis.changes.unstaged, analysis.changes.untracked), (1, 150));
    assert_eq!(analysis.recent_commits[0].subject, "Add 10.rs | more");
    assert_eq!(json!(analysis)["languages"], json!({"Rust": 11, "TOML": 1, "Other": 1}));
    assert!(json!(analyse(&"\"".repeat(240))).to_string().len() < 30_000);
}

#[test]
fn merged_and_vanished_worktrees_go_and_their_branches_stay() {
    if lacks_git() {
        return;
    }
    let sandbox = started();
    let [fresh, gone, merged] = ["fresh", "gone", "merged"].map(|name| worktree(&sandbox, name));
    commit(&sandbox, "merged", "work");
    sandbox.git("project", &["merge", "merged"]);
    sandbox.write("merged/target/debug/app", "");
    fs::remove_dir_all(gone).unwrap();

    let listed = sandbox.json(&["repo", "clean"]);
    assert_eq!(each(&listed, "branch"), ["gone", "merged"]);
    assert_eq!(
        listed[1],
        json!({"path": merged, "branch": "merged", "staleBecause": ["its branch is merged"], "keptBecause": [], "removed": false})
    );
    assert!(merged.exists());

    let applied = sandbox.json(&["repo", "clean", "--apply", "--max-age", "12h"]);
    assert!(
        applied[0]["keptBecause"].to_string().contains("moved") && applied[1]["removed"] == true,
        "{applied:?}"
    );
    sandbox.git("project", &["worktree", "lock", fresh.to_str().unwrap()]);
    assert_eq!(sandbox.json(&["repo", "clean", "--apply", "--max-age", "0"])[1]["removed"], true);
    assert!(fresh.exists() && !merged.exists());
    let report = audit(&sandbox, "exit 1");
    assert_eq!(each(report["worktrees"].as_array().unwrap(), "branch"), ["stable", "fresh"]);
    assert_eq!(report["localBranches"].as_array().unwrap().len(), 4);
    assert_eq!(each(report["staleLocalBranches"].as_array().unwrap(), "name"), ["gone", "merged"]);
    assert!(sandbox.fails(2, &["repo", "clean", "--max-age=-1"]).contains("number of days"));
}

#[test]
fn a_worktree_that_holds_work_or_is_in_use_is_kept() {
    if lacks_git() {
        return;
    }
    let sandbox = started();
    let cases = [
        ("abandoned", "only in its reflog"),
        ("changed", "uncommitted changes (Cargo.toml)"),
        ("claimed", "claimed or in use"),
        ("claiming", "claimed or in use"),
        ("current", "the current worktree"),
        ("data", "not build output (data/)"),
        ("gone-detached", "1 commit not in stable"),
        ("gone-staged", "staged changes"),
        ("hidden", "told to overlook (Cargo.toml)"),
        ("locked", "is locked"),
        ("nested", "not build output (target/clone/.git)"),
        ("rebasing", "a rebase is in progress"),
        ("secret", "not build output (.env)"),
        ("unlinked", "could not be examined"),
        ("unmerged", "1 commit not in stable"),
        ("untracked", "untracked files (notes)"),
    ];
    let folders = cases.map(|(name, _)| worktree(&sandbox, name));
    let idle = worktree(&sandbox, "zero");
    let git = |folder, args: &str| sandbox.git(folder, &args.split(' ').collect::<Vec<_>>());
    git("project", "config status.showUntrackedFiles no");
    git("hidden", "update-index --assume-unchanged Cargo.toml");
    git("project", "worktree lock ../locked");
    git("nested/target/clone", "init");
    sandbox.git("rebasing", &["-c", "sequence.editor=echo break >", "rebase", "-i", "HEAD"]);
    for file in [
        "changed/Cargo.toml",
        "hidden/Cargo.toml",
        "data/data/a",
        "secret/.env",
        "untracked/notes",
        "gone-staged/a",
    ] {
        sandbox.write(file, "work");
    }
    git("gone-staged", "add a");
    for name in ["abandoned", "gone-detached"] {
        git(name, "checkout --detach");
        commit(&sandbox, name, "work");
    }
    git("abandoned", "checkout abandoned");
    commit(&sandbox, "unmerged", "work");
    for name in ["gone-detached", "gone-staged"] {
        fs::remove_dir_all(sandbox.root.join(name)).unwrap();
    }
    fs::remove_file(sandbox.root.join("unlinked/.git")).unwrap();
    sandbox.ok(&["claim", "acquire", "../claimed/Cargo.toml"]);
    sandbox.ok(&["claim", "acquire", "port:80", "--project", "../claiming"]);

    let mut clean = sandbox.command(&["repo", "clean", "--apply", "--max-age", "0", "--json"]);
    let found =
        json_lines(&succeeded(clean.current_dir(sandbox.folder("current")).output().unwrap()));
    for ((name, why), folder) in cases.iter().zip(folders) {
        let stale = found.iter().find(|stale| stale["path"] == json!(folder)).unwrap();
        assert!(stale["keptBecause"].to_string().contains(why), "{stale}");
        assert!(stale["removed"] == false && (folder.exists() || name.starts_with("gone")));
    }
    assert!(!idle.exists(), "{found:?}");
}

use std::fs;

use serde_json::json;

use crate::harness::{BINARY, Client, Sandbox, lacks_git};

const NOTE: &str = "the cache is warmed at noon";

fn finds_note(sandbox: &Sandbox, folder: &str) -> bool {
    sandbox.client_in(&sandbox.folder(folder)).search("cache") == [NOTE]
}

#[test]
fn subfolders_worktrees_and_clones_share_a_project_and_others_see_only_global_notes() {
    if lacks_git() {
        return;
    }
    let sandbox = Sandbox::with_git();
    sandbox.client().store(NOTE);
    sandbox.client().call("memory_store", json!({"value": "prefer tabs", "scope": "global"}));
    sandbox.git("project", &["worktree", "add", "../linked"]);
    sandbox.git(".", &["clone", "project", "cloned"]);
    sandbox.git("other", &["init"]);
    for folder in ["project/src/deep", "linked/src", "cloned"] {
        assert!(finds_note(&sandbox, folder), "{folder}");
    }
    assert_eq!(sandbox.client_in(&sandbox.folder("other")).search("cache tabs"), ["prefer tabs"]);
}

#[test]
fn a_project_is_kept_through_git_init_a_move_and_a_new_remote() {
    if lacks_git() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.client_in(&sandbox.folder("first")).store(NOTE);
    sandbox.git("first", &["init"]);
    assert!(finds_note(&sandbox, "first"));

    fs::rename(sandbox.root.join("first"), sandbox.root.join("moved")).unwrap();
    assert!(finds_note(&sandbox, "moved"));
    sandbox.git("first", &["init"]);
    sandbox.git("moved", &["remote", "add", "origin", "git@example.com:team/app.git"]);
    assert!(!finds_note(&sandbox, "first"), "a new repository in the old place is another project");
    assert!(finds_note(&sandbox, "moved"));

    sandbox.git("elsewhere", &["init"]);
    sandbox.git("elsewhere", &["remote", "add", "origin", "https://example.com/team/app"]);
    assert!(finds_note(&sandbox, "elsewhere"));
}

#[test]
fn a_client_started_in_the_home_folder_is_told_so_and_can_name_its_project() {
    let sandbox = Sandbox::new();
    sandbox.client().store(NOTE);
    let mut lost = sandbox.client_in(&sandbox.root);
    assert!(lost.store("stray")["projectNote"].as_str().unwrap().contains("personal"));
    assert_eq!(lost.find(json!({"query": "cache stray", "cwd": sandbox.project})), [NOTE]);
    assert!(
        lost.refused("memory_search", json!({"cwd": "missing"}))
            .starts_with("`cwd` must be a directory")
    );

    let from_home = || {
        let mut command = sandbox.program(BINARY);
        command.current_dir(&sandbox.root);
        command
    };
    assert_eq!(Client::start(from_home().args(["--project", "project"])).search("cache"), [NOTE]);
    assert_eq!(
        Client::start(from_home().env("CLAUDE_PROJECT_DIR", &sandbox.project)).search("cache"),
        [NOTE]
    );
}

#[test]
fn a_clients_roots_name_its_project_even_for_a_call_that_comes_first() {
    let sandbox = Sandbox::new();
    let project = sandbox.folder("my project");
    sandbox.client_in(&project).store(NOTE);
    let mut client = Client::spawn(sandbox.program(BINARY).current_dir(&sandbox.root));
    client.initialize("2025-06-18", json!({"roots": {}}));
    client.send_call("memory_search", json!({"query": "cache"}));
    let asked = client.receive();
    assert_eq!(asked["method"], "roots/list");
    let uri = format!("file://{}", project.display()).replace(' ', "%20");
    client.send_line(
        json!({"jsonrpc": "2.0", "id": asked["id"], "result": {"roots": [{"uri": uri}]}})
            .to_string(),
    );
    assert_eq!(client.receive()["result"]["structuredContent"]["entries"][0]["value"], NOTE);
}

#[test]
fn a_repository_that_leaves_its_template_takes_its_notes_along() {
    if lacks_git() {
        return;
    }
    let sandbox = Sandbox::new();
    let from_template = |folder| {
        sandbox.git(folder, &["init"]);
        sandbox.git(folder, &["remote", "add", "origin", "https://example.com/template"]);
    };
    from_template("shop");
    sandbox.client_in(&sandbox.folder("shop")).store(NOTE);
    sandbox.git("shop", &["remote", "set-url", "origin", "https://example.com/shop"]);
    assert!(finds_note(&sandbox, "shop"));
    from_template("wiki");
    assert!(!finds_note(&sandbox, "wiki"));
}

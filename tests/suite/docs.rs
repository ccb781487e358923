use std::fs;

use crate::harness::{Sandbox, in_checkout, succeeded};

#[test]
fn each_generated_reference_is_current() {
    let schema = Sandbox::new().ok(&["servers", "schema"]);
    for (path, current) in [
        ("docs/tools.md", evokore::server::reference::markdown()),
        ("docs/commands.md", evokore::cli::manual::markdown()),
        ("docs/mcp.config.schema.json", schema),
    ] {
        if std::env::var_os("UPDATE_DOCS").is_some() {
            fs::write(in_checkout(path), &current).unwrap();
        }
        assert!(
            fs::read_to_string(in_checkout(path)).unwrap() == current,
            "run UPDATE_DOCS=1 cargo test reference"
        );
    }
}

#[test]
fn completions_offer_the_flags_of_subcommands_and_no_hidden_command() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = sandbox.ok(&["completions", shell]);
        assert!(script.contains("depends-on") && !script.contains("keeper"), "{shell}");
    }
    sandbox.write("project/evokore.bash", sandbox.ok(&["completions", "bash"]));
    let complete = ". ./evokore.bash; COMP_WORDS=(evokore tasks add --de) COMP_CWORD=3
        _evokore evokore --de add; echo \"${COMPREPLY[@]}\"";
    let offered = succeeded(sandbox.program("bash").args(["-c", complete]).output().unwrap());
    assert_eq!(offered, "--depends-on\n");
    assert!(sandbox.fails(2, &["completions", "csh"]).contains("zsh"));
    assert!(!sandbox.home.exists());
}

#[test]
fn each_command_has_a_man_page_with_its_flags() {
    let sandbox = Sandbox::new();
    let written = sandbox.json(&["man", "share/man1"]).remove(0);
    let folder = sandbox.project.join("share/man1");
    let commands = evokore::cli::manual::markdown().matches("## `evokore").count();
    assert_eq!(written["pages"], commands);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), commands);
    let page = fs::read_to_string(folder.join("evokore-tasks-add.1")).unwrap();
    for part in ["evokore tasks add", r"\-\-depends\-on", r"\-\-home", evokore::VERSION] {
        assert!(page.contains(part), "{page}");
    }
    assert!(!folder.join("evokore-keeper.1").exists());
    assert!(sandbox.fails(1, &["man", "share/man1/evokore.1"]).contains("cannot write man pages"));
}

#[test]
fn the_demo_shows_the_three_jobs_in_a_home_of_its_own() {
    let sandbox = Sandbox::new();
    let shown = sandbox.ok(&["demo"]);
    for step in ["port 5433", "is held by 'alice'", "bob  claim.refuse", "are whole"] {
        assert!(shown.contains(step), "{shown}");
    }
    assert!(!sandbox.home.exists());
}

//! Briefings, purposes, notes on a prompt, tasks and the status line.

use serde_json::{Value, json};

use crate::harness::{Agent, Sandbox, each, succeeded};

#[test]
fn the_hand_over_survives_a_crash_and_stays_in_its_project() {
    let sandbox = Sandbox::with_git();
    let first = sandbox.agent("first");
    first.prompt("hi");
    first.prompt("Move billing to the new tax tables");
    first.stop("The tables are in; rates are next.");
    first.prompt("go on");
    first.reports_edit("src/rates.rs");
    first.reports_shell("pytest", "3 passed");
    sandbox.json(&["log"]);
    sandbox.kill_server();
    let briefing = sandbox.agent("second").start("startup");
    for fact in [
        "mid-turn",
        "\"Move billing to the new tax tables\"",
        "src/rates.rs",
        "`pytest` passed",
        "rates are next",
    ] {
        assert!(briefing.contains(fact), "{fact}: {briefing}");
    }
    assert!(sandbox.agent("unseen start").prompt("carry on with it").contains("Move billing"));
    assert_eq!(
        Agent { dir: sandbox.folder("other"), ..sandbox.agent("third") }.start("startup"),
        ""
    );
}

#[test]
fn a_briefing_has_every_part_within_its_limit() {
    let sandbox = Sandbox::with_git();
    let (agent, long, mut other) = (sandbox.agent("a"), "é word ".repeat(200), sandbox.client());
    agent.prompt(&long);
    agent.reports_shell(
        &format!(
            "touch {}; pytest {long}",
            (0..60).map(|n| format!("folder/file-{n}.rs ")).collect::<String>()
        ),
        "",
    );
    agent.stop(&long);
    other.pipeline("tasks", (0..40).map(|_| json!({"text": long})));
    other.pipeline(
        "memory_store",
        (0..40).map(|n| json!({"value": format!("{n} \u{1b}[2J{long}"), "kind": "decision"})),
    );
    other.pipeline("claim_acquire", (0..40).map(|n| json!({"resource": format!("held/{n}.rs")})));
    for briefing in [agent.start("compact"), sandbox.agent("b").start("startup")] {
        assert!(briefing.chars().count() <= 2000 && !briefing.contains('\u{1b}'), "{briefing}");
        assert!(
            ["Purpose", "file-", "Last message", "- #1 ", "- held/", "- 39 ", "more)"]
                .iter()
                .all(|part| briefing.contains(part)),
            "{briefing}"
        );
    }
}

#[test]
fn the_purpose_is_restated_after_compaction_and_every_so_often() {
    let sandbox = Sandbox::with_git();
    let agent = Agent { env: vec![("EVOKORE_PURPOSE_EVERY", "3")], ..sandbox.agent("a") };
    agent.prompt("Speed up the importer");
    let told: Vec<_> = (2..=6).map(|_| agent.prompt("and then something else entirely")).collect();
    assert_eq!(
        told.iter()
            .map(|text| text.contains("Speed up the importer") && !text.contains('\n'))
            .collect::<Vec<_>>(),
        [false, true, false, false, true]
    );
    agent.event("PreCompact", json!({"trigger": "auto"}));
    assert!(agent.start("compact").contains("Speed up the importer"));
    assert_eq!(agent.reports_shell("ls", ""), "");
}

#[test]
fn a_prompt_brings_the_notes_that_bear_on_it_once() {
    let sandbox = Sandbox::with_git();
    let (agent, mut client) = (sandbox.agent("a"), sandbox.client());
    client.store("Integration tests need Postgres on port 5433");
    client.store("Please use the new logo file when you update the site");
    client.call(
        "memory_store",
        json!({"value": "Integration tests elsewhere are slow", "scope": "global"}),
    );
    assert_eq!(agent.prompt("Please update the file with a new port"), "");
    let told = agent.prompt("Why do the integration tests fail?");
    assert!(
        told.contains("5433") && told.contains("tester-") && !told.contains("elsewhere"),
        "{told}"
    );
    assert_eq!(agent.prompt("Run the integration tests again"), "");
    assert!(sandbox.agent("b").prompt("Run the integration tests again").contains("5433"));
}

#[test]
fn tasks_have_dependencies_and_outlast_the_server() {
    let sandbox = Sandbox::with_git();
    sandbox.ok(&["tasks", "add", "write", "it"]);
    sandbox.ok(&["tasks", "add", "ship it", "--depends-on", "1"]);
    assert!(sandbox.fails(2, &["tasks", "add", "x", "--depends-on", "9"]).contains("no #9"));
    assert!(sandbox.fails(1, &["tasks", "done", "2"]).contains("waits for #1"));
    sandbox.kill_server();
    assert_eq!(sandbox.ok(&["tasks"]), "#1 write it\n#2 (after #1) ship it\n");
    sandbox.ok(&["tasks", "done", "1"]);
    sandbox.ok(&["tasks", "drop", "2"]);
    assert_eq!(sandbox.ok(&["tasks", "add", "next"]), "#3 next\n");
    assert_eq!(each(&sandbox.json(&["tasks", "--all"]), "status"), ["done", "dropped", "open"]);
    assert_eq!(
        sandbox.client_in(&sandbox.folder("other")).call("tasks", json!({}))["tasks"],
        json!([])
    );
}

#[test]
fn open_tasks_hold_a_stop_back_a_bounded_number_of_times() {
    let sandbox = Sandbox::with_git();
    let (agent, other) = (sandbox.agent("a"), sandbox.agent("b"));
    agent.start("startup");
    agent.relay().call("tasks", json!({"text": "finish the port"}));
    let holds = |agent: &Agent, active: bool| {
        agent.event("Stop", json!({"stop_hook_active": active}))["decision"] == "block"
    };
    assert_eq!(
        [false, true, true, true, true].map(|active| holds(&agent, active)),
        [true, true, true, false, false]
    );
    assert_eq!([false; 4].map(|active| holds(&agent, active)), [true, true, true, false]);
    assert!(!holds(&other, false));
    let warned = Agent { env: vec![("EVOKORE_TILLDONE_MODE", "warn")], ..agent.clone() }.stop("");
    assert!(
        warned["decision"].is_null()
            && warned["systemMessage"].as_str().unwrap().contains("finish the port")
    );
    agent.event("SessionEnd", json!({"reason": "other"}));
    assert_eq!([false; 2].map(|active| holds(&other, active)), [true, false]);
}

#[test]
fn the_status_line_needs_no_server() {
    let sandbox = Sandbox::with_git();
    let input = json!({"session_id": "a", "workspace": {"current_dir": sandbox.project}, "model": {"display_name": "M"}, "context_window": {"used_percentage": 8}});
    let line = || succeeded(sandbox.feed(&mut sandbox.command(&["statusline"]), input.to_string()));
    assert_eq!(line(), "M · context 8% · evokore\n");
    let agent = Agent { host: "codex", ..sandbox.agent("a") };
    agent.prompt("Port the\nparser");
    agent.reports_edit("a.rs");
    agent.tries_shell("git clean -f");
    sandbox.ok(&["tasks", "add", "one"]);
    sandbox.ok(&["stop"]);
    assert_eq!(
        line(),
        "M · context 8% · Port the parser · tasks: 1 · claims: 1 · approvals waiting: 1\n"
    );
    assert_eq!(sandbox.server_pid(), None);
}

#[test]
fn memory_sync_is_an_option_and_keeps_the_users_notes() {
    let sandbox = Sandbox::with_git();
    let (agent, index) =
        (sandbox.agent("a"), sandbox.write(".claude/projects/p/memory/MEMORY.md", "- my own note"));
    let stop = json!({"transcript_path": sandbox.root.join(".claude/projects/p/a.jsonl"), "last_assistant_message": "Ported."});
    agent.prompt("Port the parser");
    agent.event("Stop", stop.clone());
    assert!(!index.with_file_name("evokore-handover.md").exists());
    for _ in 0..2 {
        assert_eq!(
            Agent { env: vec![("EVOKORE_AUTO_MEMORY_SYNC", "true")], ..agent.clone() }
                .event("Stop", stop.clone()),
            Value::Null
        );
    }
    let read = |name| std::fs::read_to_string(index.with_file_name(name)).unwrap();
    assert!(read("evokore-handover.md").contains("Port the parser"));
    assert!(
        read("MEMORY.md").starts_with("- my own note\n") && read("MEMORY.md").lines().count() == 2
    );
}

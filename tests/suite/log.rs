use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::{BINARY, Client, Sandbox, each, json_lines, lacks_git, succeeded};

#[test]
fn calls_claims_and_memory_changes_are_one_timeline() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    client.store("a note");
    client.search("note");
    client.call("claim_acquire", json!({"resource": "a.rs", "reason": "token=abcd1234 \u{1b}[2J"}));
    client.refused("claim_acquire", json!({"resource": "a.rs", "agentId": "other"}));
    sandbox.client_in(&sandbox.folder("elsewhere")).store("another project");

    let kinds = ["session.start", "memory.store", "call", "claim.acquire", "claim.refuse"];
    let history = client.call("history_search", json!({}));
    assert_eq!(each(history["events"].as_array().unwrap(), "kind"), kinds);
    assert_eq!(each(&sandbox.json(&["log", "--project", "project"]), "kind")[..5], kinds);
    assert_eq!(sandbox.json(&["log", "--kind", "memory"]).len(), 2);
    let shown = sandbox.ok(&["log"]);
    assert!(
        shown.contains("[REDACTED]") && !shown.contains("abcd1234") && !shown.contains('\u{1b}'),
        "{shown}"
    );

    let newest = client.call("history_search", json!({"kind": "claim", "limit": 1}));
    let before = &newest["events"][0]["seq"];
    assert!(newest["note"].as_str().unwrap().contains("before"));
    let earlier = client.call("history_search", json!({"kind": "claim", "before": before}));
    assert_eq!(each(earlier["events"].as_array().unwrap(), "kind"), ["claim.acquire"]);
}

/// Enough events for several index blocks and a tail.
#[test]
fn each_filter_agrees_with_a_scan() {
    if lacks_git() {
        return;
    }
    let sandbox = Sandbox::with_git();
    sandbox.git("project", &["worktree", "add", "../linked"]);
    for (session, folder) in [("run-one", "project"), ("a-long-session-id-run-two", "linked")] {
        let mut relay = sandbox.program(BINARY);
        let mut client = Client::start(
            relay.env("EVOKORE_SESSION_ID", session).current_dir(sandbox.folder(folder)),
        );
        let claim = |n| json!({"resource": format!("dir{}/f{n}.rs", n % 5), "agentId": format!("a{}", n % 3), "reason": format!("Step \"{n}\"")});
        client.pipeline("claim_acquire", (0..150).map(claim));
        client
            .pipeline("memory_store", (0..40).map(|n| json!({"value": format!("{session} {n}")})));
        client.call("claim_acquire", json!({"resource": "dir1/*.md"}));
    }
    let all = sandbox.json(&["log"]);
    assert_eq!(
        all.iter().map(|event| event["seq"].as_u64().unwrap()).collect::<Vec<_>>(),
        (1..=all.len() as u64).collect::<Vec<_>>()
    );
    let middle = all[400]["time"].as_str().unwrap();
    let text = |event: &Value, pointer| {
        event.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned()
    };
    let absolute = sandbox.project.join("dir2/f7.rs");
    let check = |args: &[&str], matches: &dyn Fn(&Value) -> bool| {
        let expected: Vec<_> = all.iter().filter(|event| matches(event)).cloned().collect();
        assert!(!expected.is_empty() && expected.len() < all.len(), "{args:?}");
        assert!(sandbox.json(&[&["log"], args].concat()) == expected, "{args:?}");
    };
    check(&["--session", "run-one"], &|event| event["session"] == "run-one");
    check(&["--session=-run-two"], &|event| event["session"] != "run-one");
    check(&["--tool", "memory_*"], &|event| event["tool"] == "memory_store");
    check(&["--kind", "claim.release", "--agent", "a1"], &|event| {
        event["kind"] == "claim.release" && event["agent"] == "a1"
    });
    check(&["--path", "dir2/f7.rs"], &|event| event["paths"][0] == "dir2/f7.rs");
    check(&["--path", absolute.to_str().unwrap()], &|event| event["paths"][0] == "dir2/f7.rs");
    check(&["--path", "dir1"], &|event| text(event, "/paths/0").starts_with("dir1/"));
    check(&["--path", "dir1/README.md"], &|event| event["paths"][0] == "dir1/*.md");
    check(&["--path", "**/f14?.rs"], &|event| {
        text(event, "/paths/0").len() == 12 && text(event, "/paths/0").contains("/f14")
    });
    check(&["--since", middle], &|event| *text(event, "/time") >= *middle);
    check(&["--until", middle], &|event| *text(event, "/time") <= *middle);
    check(&["--grep", "step \"12\""], &|event| event["body"]["reason"] == "Step \"12\"");
    check(&["-n", "3"], &|event| event["seq"].as_u64().unwrap() > all.len() as u64 - 3);
    assert!(sandbox.json(&["log", "--until", "yesterday", "--since", "1h"]).is_empty());
}

#[test]
fn a_crashed_home_and_its_copy_are_read_without_being_changed() {
    let sandbox = Sandbox::with_git();
    let mut client = sandbox.client();
    client.call("claim_acquire", json!({"resource": "src/a.rs", "agentId": "ann"}));
    sandbox.kill_server();
    let crashed = fs::read(sandbox.home.join("state.redb")).unwrap();
    let copy = sandbox.write("copy/state.redb", &crashed);

    for home in [&sandbox.home, copy.parent().unwrap()] {
        let mut log = sandbox.command(&[
            "log",
            "--json",
            "--path",
            "src/a.rs",
            "--home",
            home.to_str().unwrap(),
        ]);
        let events = json_lines(&succeeded(log.current_dir("/").output().unwrap()));
        assert_eq!(each(&events, "agent"), ["ann"]);
        sandbox.ok(&["verify", "--home", home.to_str().unwrap()]);
        assert!(fs::read(home.join("state.redb")).unwrap() == crashed);
    }
    assert_eq!(
        (sandbox.server_pid(), fs::read_dir(copy.parent().unwrap()).unwrap().count()),
        (None, 1)
    );
    assert!(sandbox.fails(1, &["log", "--home", "mistyped"]).contains("no evokore home"));
}

#[test]
fn follow_goes_on_across_a_crash_and_a_killed_reader_harms_nobody() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    client.store("first");
    sandbox.kill_server();
    let mut follow = sandbox
        .command(&["log", "--follow", "--kind", "memory"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    for value in ["second", "third", "fourth"] {
        let id = client.store(value)["entry"]["id"].take();
        sandbox.kill_server();
        assert!(lines.next().unwrap().unwrap().contains(id.as_str().unwrap()));
    }
    sandbox.ok(&["compact"]);
    let id = client.store("after compacting")["entry"]["id"].take();
    assert!(lines.next().unwrap().unwrap().contains(id.as_str().unwrap()));
    follow.kill().unwrap();
    follow.wait().unwrap();
    client.store("fifth");
}

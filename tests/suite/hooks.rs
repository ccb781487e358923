//! What hooks record, and how they fail.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Agent, Sandbox, each, signal};

#[test]
fn two_agents_are_briefed_kept_apart_stopped_and_recorded() {
    let sandbox = Sandbox::with_git();
    let (alice, bob) = (sandbox.agent("alice"), Agent { host: "codex", ..sandbox.agent("bob") });
    let mut relay = alice.relay();
    assert_eq!(alice.start("startup"), "");
    alice.prompt("Fix the rounding of invoice totals");
    alice.calls(
        &mut relay,
        "memory_store",
        json!({"value": "Totals round half to even", "kind": "decision"}),
    );
    alice.calls(&mut relay, "tasks", json!({"action": "add", "text": "Update the changelog"}));
    alice.reports_edit("src/invoice.rs");
    alice.reports_shell("cargo test 2>&1 | tail -3", "test result: FAILED. 3 passed; 1 failed");

    let briefing = bob.start("startup");
    for fact in [
        "Fix the rounding",
        "src/invoice.rs by claude-code-alice",
        "`cargo test` failed",
        "#1 Update the changelog",
        "half to even",
    ] {
        assert!(briefing.contains(fact), "{fact}: {briefing}");
    }
    assert!(
        bob.tries_shell("sed -i s/a/b/ src/invoice.rs").contains("held by 'claude-code-alice'")
    );
    assert!(bob.tries_shell("git reset --hard").starts_with("deny"));
    assert_eq!(alice.stop("Nearly there")["decision"], "block");
    alice.calls(&mut relay, "tasks", json!({"action": "done", "id": 1}));
    assert_eq!(alice.stop("Fixed"), Value::Null);
    assert_eq!(bob.tries_shell("sed -i s/a/b/ src/invoice.rs"), "");

    sandbox.ok(&["stop"]);
    let story = |session| each(&sandbox.json(&["log", "--session", session]), "kind").join(" ");
    assert_eq!(
        story("alice"),
        "session.start prompt memory.store task claim.acquire call call.result file.write call call.result test session.stop task session.stop claim.release"
    );
    assert_eq!(
        story("bob"),
        "session.start call.refuse approval.request call.refuse claim.acquire call"
    );
    let refusals = sandbox.json(&["log", "--kind", "call.refuse"]);
    assert_eq!(
        each(refusals.iter().map(|event| &event["body"]), "rule"),
        ["claim", "git-hard-reset"]
    );
    assert_eq!(refusals[0]["paths"], json!(["src/invoice.rs"]));
}

#[test]
fn a_test_run_has_its_true_outcome() {
    let sandbox = Sandbox::with_git();
    let agent = sandbox.agent("a");
    let cases = [
        ("pytest -q", true, "", "passed"),
        ("cd api && uv run python -m pytest", false, "", "failed"),
        ("npm test | tail -5", true, "Tests: \u{1b}[31m1 failed\u{1b}[0m, 4 passed", "failed"),
        ("go test ./... 2>&1 | tee log", true, "ok  \tshop/api\t0.1s", "passed"),
        ("go test ./... | head -1", true, "ok  \tshop/api\t0.1s", "unknown"),
        ("go test ./... | grep ok", true, "ok  \tshop/api\t0.1s", "unknown"),
        ("pytest | tail", true, "logs 2 failed attempts\n= 3 passed in 1s =", "passed"),
        ("cargo test || true", true, "", "unknown"),
        ("cargo test; echo done", true, "error: could not compile `shop`", "failed"),
        ("set -o pipefail; cargo test | tail -1", false, "", "failed"),
        (
            "cargo test && git push",
            false,
            "test result: ok. 4 passed; 0 failed\nrejected",
            "passed",
        ),
        ("npx jest", true, "✓ reports that 2 failed\nTests: 1 passed", "passed"),
    ];
    for (command, exits_well, output, _) in cases {
        if exits_well {
            agent.reports_shell(command, output);
        } else {
            agent.event("PostToolUseFailure", json!({"tool_name": "Bash", "tool_input": {"command": command}, "error": format!("Exit code 1\n{output}")}));
        }
    }
    agent.reports_shell("echo cargo test; git log --grep commit; cargo test --no-run", "1 failed");
    assert_eq!(
        each(
            sandbox.json(&["log", "--kind", "test"]).iter().map(|event| &event["body"]),
            "outcome"
        ),
        cases.map(|case| case.3)
    );
    assert_eq!(
        each(sandbox.json(&["log", "--kind", "git"]).iter().map(|event| &event["body"]), "command"),
        ["git push"]
    );
}

#[test]
fn a_test_run_that_has_not_ended_has_not_passed() {
    let sandbox = Sandbox::with_git();
    let (claude, gemini) = (sandbox.agent("a"), Agent { host: "gemini", ..sandbox.agent("b") });
    claude.reports(
        "Bash",
        json!({"command": "cargo test"}),
        json!({"stdout": "", "backgroundTaskId": "b1"}),
    );
    claude.reports("Monitor", json!({"command": "cargo test"}), json!({}));
    for said in [
        "Output: running\nSignal: 9",
        "Command was automatically cancelled because it exceeded the timeout",
        "Output: done\nSignal: (none)",
    ] {
        gemini.event("AfterTool", json!({"tool_name": "run_shell_command", "tool_input": {"command": "cargo test"}, "tool_response": {"llmContent": said}}));
    }
    let tests = sandbox.json(&["log", "--kind", "test"]);
    assert_eq!(
        each(tests.iter().map(|event| &event["body"]), "outcome"),
        ["unknown", "unknown", "unknown", "unknown", "passed"]
    );
}

#[test]
fn files_are_recorded_from_where_the_command_started() {
    let sandbox = Sandbox::with_git();
    let (agent, call) = (
        sandbox.agent("a"),
        json!({"tool_name": "Bash", "tool_input": {"command": "cd src && mv a.rs b.rs"}, "tool_use_id": "1"}),
    );
    let moved = Agent { dir: sandbox.folder("project/src"), ..agent.clone() };
    agent.event("PreToolUse", call.clone());
    moved.event("PostToolUse", call);
    let events = sandbox.json(&["log", "--kind", "file"]);
    assert_eq!(
        events
            .iter()
            .map(|event| format!("{} {}", event["kind"], event["paths"]))
            .collect::<Vec<_>>(),
        [r#""file.write" ["src/b.rs"]"#, r#""file.delete" ["src/a.rs"]"#]
    );
}

#[test]
fn no_secret_reaches_the_home() {
    let sandbox = Sandbox::with_git();
    let (token, known) = (format!("ghp_{}", "a1".repeat(18)), "opaque-value-0123456789");
    let agent = Agent { env: vec![("DEPLOY_TOKEN", known)], ..sandbox.agent("a") };
    agent.prompt(&format!("deploy with {token}"));
    agent.reports(
        "Write",
        json!({"file_path": "config.py", "content": "plain-file-content"}),
        json!({}),
    );
    agent.reports_shell(&format!("git push https://me:{token}@example.com/a"), "");
    agent.event("PostToolUseFailure", json!({"tool_name": "Bash", "tool_input": {"command": format!("deploy {known}")}, "error": format!("bad {known} {token}")}));
    agent.tries_shell(&format!("git push -f https://{token}@example.com/a"));
    agent.reports_shell("cat > .env.local <<EOF\nDATABASE=in-a-secret-file\nEOF", "");
    agent.reports_shell("JWT_SECRET_PROD=with-a-suffix curl https://hooks.slack.com/services/T0000/B0000/abcdefghijklmnop", "");
    assert!(
        agent.tries("mcp__evokore-docs__read_file", json!({"path": ".env"})).starts_with("deny")
    );
    agent.stop(&format!("I used {token}"));
    sandbox.ok(&["stop"]);
    let store = String::from_utf8_lossy(&std::fs::read(sandbox.home.join("state.redb")).unwrap())
        .into_owned();
    assert!(store.contains("deploy with [REDACTED]"));
    for secret in [
        &token[4..],
        known,
        "plain-file-content",
        "in-a-secret-file",
        "with-a-suffix",
        "abcdefghijklmnop",
    ] {
        assert!(!store.contains(secret), "{secret}");
    }
}

#[test]
fn a_hook_that_cannot_record_guards_says_so_once_and_the_gap_is_logged() {
    let sandbox = Sandbox::with_git();
    let (agent, store) = (sandbox.agent("a"), sandbox.write("state/state.redb", "not a store"));
    let harmless = || {
        agent.event("PreToolUse", json!({"tool_name": "Bash", "tool_input": {"command": "ls > a"}}))
    };
    let first = harmless();
    assert!(
        first.as_object().unwrap().len() == 1
            && first["systemMessage"].as_str().unwrap().contains("degraded"),
        "{first}"
    );
    assert_eq!(harmless(), Value::Null);
    assert!(agent.tries_shell("git reset --hard").starts_with("ask"));
    assert!(
        Agent { host: "codex", ..agent.clone() }
            .tries_shell("git reset --hard")
            .starts_with("deny")
    );
    std::fs::remove_file(store).unwrap();
    assert_eq!(agent.tries_shell("ls") + &agent.tries_shell("ls"), "");
    let gaps = sandbox.json(&["log", "--kind", "gap"]);
    assert_eq!(
        (gaps.len(), &gaps[0]["body"]["events"], &gaps[0]["body"]["sessions"]),
        (1, &json!(4), &json!(["a"]))
    );
}

#[test]
fn neither_a_frozen_server_nor_an_open_pipe_hangs_a_hook() {
    let sandbox = Sandbox::with_git();
    sandbox.agent("a").prompt("start the server");
    let server = sandbox.server_pid().unwrap();
    signal(server, Signal::STOP);
    let mut hook = sandbox
        .command(&["hook", "--client", "claude-code"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = hook.stdin.take().unwrap();
    let event = json!({"hook_event_name": "PreToolUse", "session_id": "a", "tool_name": "Bash", "tool_input": {"command": "ls > a; git clean -f"}});
    input.write_all(event.to_string().as_bytes()).unwrap();
    let said = String::from_utf8(hook.wait_with_output().unwrap().stdout).unwrap();
    signal(server, Signal::CONT);
    assert!(said.contains("\"ask\"") && said.contains("does not answer"), "{said}");
}

#[test]
fn odd_input_neither_blocks_by_accident_nor_slips_past() {
    let sandbox = Sandbox::with_git();
    let run = |client, input: &[u8]| {
        sandbox.feed(&mut sandbox.command(&["hook", "--client", client]), input)
    };
    for (client, input, code) in [
        ("nobody", "{}", 1),
        ("codex", "", 1),
        ("codex", "[", 1),
        ("codex", "{}", 0),
        ("codex", r#"{"hook_event_name":"PreToolUse","tool_input":7}"#, 0),
        ("codex", r#"{"hook_event_name":"PreToolUse","#, 2),
    ] {
        let output = run(client, input.as_bytes());
        assert_eq!((output.status.code(), output.stdout.len()), (Some(code), 0), "{input}");
    }
    let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
    let odd = [b"\xef\xbb\xbf", format!("{{\r\n\"x\":{deep},\"cwd\":\"/gone\",\"hook_event_name\":\"PreToolUse\",\"tool_name\":\"Bash\",\"tool_input\":{{\"command\":\"rm -rf / # \\ud83d ").as_bytes(), b"\xff\"}}\r\n"].concat();
    assert!(String::from_utf8(run("claude-code", &odd).stdout).unwrap().contains("\"deny\""));
}

#[test]
fn the_options_are_off_until_they_are_set() {
    let sandbox = Sandbox::with_git();
    let (agent, file) = (sandbox.agent("a"), sandbox.write("project/a.rs", "one"));
    let read = || agent.reports("Read", json!({"file_path": file}), json!({}));
    assert_eq!(agent.tries_edit("a.rs") + &read() + &read() + &read(), "");
    sandbox.write(
        "state/.env",
        "EVOKORE_READ_BEFORE_EDIT=true\nEVOKORE_ANTISLOP_HOOK=1\nEVOKORE_SHELL_MAX_CONCURRENT=2\n",
    );
    assert!(
        agent.tries_edit("a.rs").contains("before you edit")
            && agent.tries_edit("new.rs").is_empty()
    );
    assert!((read() + &read()).is_empty() && read().contains("three times") && read().is_empty());
    agent.reports_edit("a.rs");
    assert_eq!(agent.tries_edit("a.rs"), "");
    sandbox.write("project/a.rs", "changed by another");
    assert!(agent.tries_edit("a.rs").starts_with("deny"));

    assert!(
        (agent.tries_shell("sleep 1") + &agent.tries_shell("sleep 2")).is_empty()
            && agent.tries_shell("sleep 3").contains("2 shell commands")
    );
    agent.event("PostToolUse", json!({"tool_name": "Bash", "tool_input": {"command": "sleep 1"}}));
    assert_eq!(agent.tries_shell("sleep 3"), "");
}

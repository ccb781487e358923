//! Jobs: real processes under the real supervisor.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{BINARY, Client, Sandbox, each, eventually, is_running, signal};
use crate::mock::client_with;

pub fn allowing(sandbox: Sandbox) -> Sandbox {
    sandbox.write(
        "state/permissions.yml",
        "rules: {fleet_spawn: allow, orchestration_start: allow, worker_dispatch: allow}",
    );
    sandbox
}

pub fn sh(script: &str, mut more: Value) -> Value {
    (more["command"], more["args"]) = (json!("sh"), json!(["-c", script]));
    more
}

pub fn spawn(client: &mut Client, script: &str, more: Value) -> String {
    client.call("fleet_spawn", sh(script, more))["agentId"].as_str().unwrap().into()
}

fn status(client: &mut Client, id: &str) -> Value {
    client.call("fleet_status", json!({"agentId": id}))
}

pub fn ended(client: &mut Client, id: &str) -> Value {
    loop {
        let job = client.call("fleet_status", json!({"agentId": id, "waitMs": 50_000}));
        if job["status"] == "released" {
            return job;
        }
    }
}

/// The numbers that jobs have written to a file, once there are `count`.
pub fn pids(sandbox: &Sandbox, count: usize) -> Vec<u32> {
    let read = || fs::read_to_string(sandbox.root.join("pids")).unwrap_or_default();
    eventually("the processes have started", || read().lines().count() >= count);
    read().lines().map(|pid| pid.parse().unwrap()).collect()
}

/// Leaves a child, a daemon in a session of its own that ignores SIGTERM, and itself.
pub const SPREAD: &str = r#"sleep 600 & echo $! >> ~/pids
    (perl -MPOSIX -e 'setsid; $SIG{TERM} = "IGNORE"; open P, ">>$ENV{HOME}/pids"; print P "$$\n"; close P; sleep 600' &)
    echo $$ >> ~/pids; sleep 600"#;

/// Runs until the test lets it end.
const GATED: &str = "until [ -e ~/go ]; do sleep 0.02; done";

#[test]
fn a_launch_asks_and_then_gets_its_input_and_only_named_variables() {
    let sandbox = Sandbox::new();
    sandbox.write("state/.env", "SERVER_SECRET=from-the-workspace");
    let variables =
        [("NAMED", "a-named-value"), ("UNNAMED", "another-value"), ("EVOKORE_ROLE", "developer")];
    let mut client = Client::start(sandbox.program(BINARY).envs(variables));
    let script = "cat; pwd; echo [$X] ${#X} [$UNNAMED$SERVER_SECRET] $EVOKORE_ROLE; echo password=hunter2; echo warn >&2; exit 3";
    let mut asked = sh(
        script,
        json!({"input": "fed\n", "env": {"X": "${NAMED}"}, "dir": sandbox.folder("project/sub")}),
    );
    let refusal = client.refused("fleet_spawn", asked.clone());
    assert_eq!(client.call("fleet_status", json!({}))["count"], 0);
    let token = refusal.rsplit('\'').nth(1).unwrap();
    sandbox.ok(&["approve", token]);
    asked["_evokore_approval_token"] = token.into();
    assert_eq!(client.call("fleet_spawn", asked)["agentId"], "FA-001");

    ended(&mut client, "FA-001");
    sandbox.ok(&["stop"]);
    let job = status(&mut client, "fa-1");
    assert_eq!(
        (&job["state"], &job["exitCode"], &job["alive"]),
        (&json!("failed"), &json!(3), &json!(false))
    );
    let output = job["output"].as_str().unwrap();
    assert!(output.contains("warn\n"));
    assert_eq!(
        output.replace("warn\n", ""),
        format!(
            "fed\n{}/sub\n[[REDACTED]] 13 [] developer\npassword=[REDACTED]\n",
            sandbox.project.display()
        )
    );
    assert!(
        memchr::memmem::find(&fs::read(sandbox.home.join("state.redb")).unwrap(), b"a-named-value")
            .is_none()
    );
}

#[test]
fn bad_launches_are_refused_with_their_cause() {
    let sandbox = allowing(Sandbox::with_git());
    sandbox.write("state/damage-control-rules.yaml", "rules:\n  - {id: no-marker, verdict: deny, reason: No., match: [touch denied]}\n  - {id: ask-marker, verdict: ask, reason: Ask., match: [touch asked]}");
    let mut client = sandbox.client();
    for (spec, cause) in [
        (json!({"command": "no-such-program"}), "was not found"),
        (json!({"command": "ls -l"}), "go in `args`"),
        (json!({"command": "true", "dir": "nowhere"}), "must be a directory"),
        (json!({"command": "true", "env": {"A": "${UNSET}"}}), "not set"),
        (json!({"command": "true", "env": {"EVOKORE_ROLE": "admin"}}), "may not set"),
        (json!({"command": "true", "dependsOn": ["FA-009"]}), "names no job"),
        (json!({"command": "true", "timeout": "soon"}), "with its unit"),
        (json!({"command": "touch", "args": ["denied"]}), "rule no-marker"),
        (json!({"command": "sh", "input": "touch denied"}), "rule no-marker"),
        (sh("touch asked", json!({})), "needs the approval"),
    ] {
        let refusal = client.refused("fleet_spawn", spec);
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(client.refused("fleet_release", json!({"agentId": "FA-001"})).contains("not found"));
    assert!(sandbox.fails(1, &["fleet", "run", "--", "touch", "denied"]).contains("no-marker"));
    assert_eq!(client.call("fleet_status", json!({}))["count"], 0);
}

#[test]
fn a_lease_is_taken_first_and_freed_with_the_last_process() {
    let sandbox = allowing(Sandbox::with_git());
    let (mut client, mut other) = (sandbox.client(), sandbox.client());
    other.call("claim_acquire", json!({"resource": "src/a.rs", "agentId": "other"}));
    let inside = format!(
        "{BINARY} claim acquire src --ttl 1ms && {BINARY} claim acquire docs; {BINARY} claim release src; {SPREAD}"
    );
    let id = spawn(&mut client, &inside, json!({"resource": "src"}));
    assert_eq!(status(&mut client, &id)["why"], "it waits for src, held by 'other'");
    other.call("claim_release", json!({"resource": "src/a.rs", "agentId": "other"}));

    let pids = pids(&sandbox, 3);
    assert_eq!(
        client.call("fleet_claim", json!({"agentId": id, "resource": "db:test"}))["status"],
        "claimed"
    );
    for resource in ["src/b.rs", "docs", "db:test"] {
        assert!(
            client
                .refused("claim_acquire", json!({"resource": resource}))
                .contains("held by 'FA-001'")
        );
    }
    sandbox.fails(1, &["claim", "release", "--force", "src"]);
    assert!(sandbox.agent("editor").tries_edit("src/c.rs").starts_with("deny"));
    let stopped = client.call("fleet_release", json!({"agentId": id}));
    assert_eq!((&stopped["state"], &stopped["exitCode"]), (&json!("stopped"), &json!(143)));
    assert!(!pids.into_iter().any(is_running));
    other.call("claim_acquire", json!({"resources": ["src", "docs", "db:test"]}));
}

#[test]
fn what_a_job_leaves_behind_is_ended_with_it() {
    let sandbox = allowing(Sandbox::new());
    let mut client = sandbox.client();
    let id = spawn(&mut client, "sleep 600 & echo $! >> ~/pids", json!({}));
    assert_eq!(ended(&mut client, &id)["state"], "succeeded");
    assert!(!is_running(pids(&sandbox, 1)[0]));
}

#[test]
fn jobs_queue_in_order_and_need_no_client() {
    let sandbox = allowing(Sandbox::new());
    let mut client = client_with(&sandbox, &[("PANEL_MAX_CONCURRENCY", "1")]);
    spawn(&mut client, GATED, json!({}));
    let last = (2..7)
        .map(|n| spawn(&mut client, &format!("echo {n} >> order"), json!({})))
        .collect::<Vec<_>>()
        .pop()
        .unwrap();
    client.call("fleet_release", json!({"agentId": "FA-004"}));
    drop(client);
    assert_eq!(
        each(&sandbox.json(&["fleet", "list"]), "state"),
        ["running", "queued", "queued", "stopped", "queued", "queued"]
    );
    sandbox.fails(124, &["fleet", "wait", &last, "--timeout", "10ms"]);
    sandbox.write("go", "");
    sandbox.ok(&["fleet", "wait", &last]);
    assert_eq!(fs::read_to_string(sandbox.project.join("order")).unwrap(), "2\n3\n5\n6\n");
    assert_eq!(
        sandbox.client_in(&sandbox.folder("elsewhere")).call("fleet_status", json!({}))["count"],
        0
    );
}

#[test]
fn time_limits_retries_and_following_from_the_shell() {
    let sandbox = Sandbox::new();
    let flaky = "echo try; echo >> tries; [ $(wc -l < tries) = 3 ]";
    assert_eq!(
        sandbox.ok(&["fleet", "run", "--wait", "--retries", "5", "--", "sh", "-c", flaky]),
        "try\ntry\ntry\n"
    );
    assert_eq!(sandbox.ok(&["fleet", "logs", "FA-001"]), "try\ntry\ntry\n");
    assert!(
        sandbox
            .fails(143, &["fleet", "run", "--wait", "--timeout", "50ms", "--", "sleep", "600"])
            .contains("time limit")
    );
    let jobs = sandbox.json(&["fleet", "list"]);
    assert_eq!((&jobs[0]["attempts"], &jobs[1]["state"]), (&json!(3), &json!("failed")));
    // A job is no person.
    sandbox.write("project/inner.sh", format!("{BINARY} fleet run -- true"));
    assert!(
        String::from_utf8(sandbox.run(&["fleet", "run", "--wait", "--", "sh", "inner.sh"]).stdout)
            .unwrap()
            .contains("needs the approval")
    );
}

#[test]
fn a_flood_is_bounded_and_unread_input_holds_nothing_up() {
    let sandbox = allowing(Sandbox::new());
    let mut client = sandbox.client();
    let id = spawn(&mut client, "seq 3000000", json!({"input": "x".repeat(1 << 20)}));
    assert!(ended(&mut client, &id)["output"].as_str().unwrap().ends_with("2999999\n3000000\n"));
    let kept = sandbox.ok(&["fleet", "logs", &id]);
    assert!(kept.len() < 3 << 20 && kept.contains("bytes left out"), "{}", kept.len());
    let key = "echo '-----BEGIN RSA PRIVATE KEY-----'; sleep 0.3; echo c2VjcmV0; echo '-----END RSA PRIVATE KEY-----'; printf token=; sleep 0.3; echo abc";
    let id = spawn(&mut client, key, json!({}));
    assert_eq!(ended(&mut client, &id)["output"], "[REDACTED]\ntoken=[REDACTED]\n");
}

#[test]
fn a_mentioned_key_and_a_prompt_hide_nothing() {
    let sandbox = allowing(Sandbox::new());
    let mut client = Client::start(sandbox.program(BINARY).env("PW", "s3cr3t"));
    let script = "echo no -----BEGIN RSA PRIVATE KEY----- here; echo using $DB_PASSWORD; printf 'Continue? '; sleep 600";
    let id =
        spawn(&mut client, script, json!({"env": {"DB_PASSWORD": "${PW}", "OTHER": "a-literal"}}));
    eventually("the prompt shows", || {
        status(&mut client, &id)["output"] == "no [REDACTED] here\nusing [REDACTED]\nContinue? "
    });
    assert!(!sandbox.ok(&["export"]).contains("a-literal"));
}

#[test]
fn a_job_can_launch_another_on_its_own_files() {
    let sandbox = allowing(Sandbox::with_git());
    sandbox.write("project/inner.sh", format!("{BINARY} fleet run --wait -r src/a -- echo inner"));
    let printed = sandbox.ok(&["fleet", "run", "--wait", "-r", "src", "--", "sh", "inner.sh"]);
    assert!(printed.lines().any(|line| line == "inner"), "{printed}");
}

#[test]
fn a_halt_stops_jobs_and_holds_the_queue() {
    let sandbox = allowing(Sandbox::new());
    let mut client = client_with(&sandbox, &[("PANEL_MAX_CONCURRENCY", "1")]);
    let (first, second) =
        (spawn(&mut client, GATED, json!({})), spawn(&mut client, "true", json!({})));
    sandbox.ok(&["halt"]);
    assert_eq!(ended(&mut client, &first)["why"], "a person halted all work");
    sandbox.ok(&["stop"]);
    assert_eq!(status(&mut client, &second)["why"], "it waits for the end of the halt");
    sandbox.ok(&["resume"]);
    assert_eq!(ended(&mut client, &second)["state"], "succeeded");
}

#[test]
fn a_killed_keeper_or_a_stopped_server_leaves_no_process() {
    let sandbox = allowing(Sandbox::new());
    let mut client = sandbox.client();
    let id =
        spawn(&mut client, &format!("echo $PPID >> ~/pids; {SPREAD}"), json!({"resource": "a"}));
    signal(pids(&sandbox, 4)[0], Signal::KILL);
    assert_eq!(ended(&mut client, &id)["state"], "lost");
    eventually("its processes have gone", || !pids(&sandbox, 4).into_iter().any(is_running));
    let id = spawn(&mut client, SPREAD, json!({"resource": "a"}));
    let pids = pids(&sandbox, 7);
    sandbox.ok(&["stop"]);
    assert!(!pids.into_iter().any(is_running));
    assert_eq!(status(&mut client, &id)["why"], "the server was stopped");
}

#[test]
fn silence_and_loops_are_flagged() {
    let sandbox = allowing(Sandbox::new());
    let mut client = client_with(&sandbox, &[("FLEET_SILENCE_MS", "200")]);
    let looping = format!("while :; do {BINARY} claim list; {BINARY} tasks; done");
    let agents = [sh(GATED, json!({})), sh(&looping, json!({}))];
    client.call("orchestration_start", json!({"name": "stuck", "agents": agents}));
    eventually("both are flagged", || {
        let run = client.call("orchestration_status", json!({"runId": "ORCH-001"}));
        let reasons = run["degradedReasons"].to_string();
        run["status"] == "degraded"
            && reasons.contains("FA-001: it has been silent")
            && reasons.contains("FA-002: it has repeated")
    });
    assert_eq!(
        client.call("orchestration_stop", json!({"runId": "ORCH-001"}))["status"],
        "stopped"
    );
}

#[test]
fn trust_follows_outcomes_and_policy_hits() {
    let sandbox = Sandbox::new();
    sandbox.write("state/permissions.yml", "rules: {fleet_spawn: allow, claim_sweep: deny}");
    let mut client = client_with(&sandbox, &[("AGENT_ID", "lead"), ("UNTRUSTED_ASKS", "1")]);
    for (script, label) in [("true".into(), "good"), (format!("{BINARY} call claim_sweep"), "bad")]
    {
        let id = spawn(&mut client, &script, json!({"agentLabel": label}));
        ended(&mut client, &id);
    }
    let scores = |client: &mut Client| {
        let report = client.call("session_trust_report", json!({}));
        report["agents"]
            .as_array()
            .unwrap()
            .iter()
            .map(|agent| json!([agent["agentId"], agent["score"], agent["tier"]]))
            .collect::<Value>()
    };
    assert_eq!(
        scores(&mut client),
        json!([
            ["lead", 0.46, "Probation"],
            ["good", 0.51, "Standard"],
            ["bad", 0.35, "Probation"]
        ])
    );
    (0..2).for_each(|_| drop(client.refused("claim_sweep", json!({}))));
    (0..2).for_each(|_| {
        assert!(client.refused("fleet_spawn", json!({"command": "true"})).contains("Untrusted"))
    });
    assert_eq!(scores(&mut client)[0], json!(["lead", 0.26, "Untrusted"]));
}

#[test]
fn workers_ask_only_to_run_code_and_report_with_the_next_prompt() {
    let sandbox = Sandbox::with_git();
    sandbox
        .write("project/keys.py", format!("import os\nkey = 'ghp_{}'\n", "a1B2c3D4e5F6".repeat(3)));
    sandbox.write("project/test_sum.py", "import unittest\nclass Sum(unittest.TestCase):\n  def test_ok(self): pass\n  def test_bad(self): self.fail()\n");
    let agent = sandbox.agent("working");
    agent.start("startup");
    let mut client = agent.relay();
    let mut tests = json!({"session_id": "mine", "worker_type": "test_run", "options": {"command": ["python3", "-m", "unittest", "-v"]}});
    let token =
        client.refused("worker_dispatch", tests.clone()).rsplit('\'').nth(1).unwrap().to_owned();
    assert!(sandbox.ok(&["approve", &token]).contains("unittest"));
    tests["_evokore_approval_token"] = token.into();
    let results =
        [tests, json!({"worker_type": "security_scan"}), json!({"worker_type": "repo_analysis"})]
            .map(|asked| {
                let id = client.call("worker_dispatch", asked)["workerId"].take();
                let mut worker = client.call(
                    "worker_context",
                    json!({"session_id": "mine", "worker_id": id, "waitMs": 50_000}),
                );
                assert_eq!(worker["status"], "complete", "{worker}");
                worker["result"].take()
            });
    assert_eq!((&results[0]["passed"], &results[0]["failed"]), (&json!(1), &json!(1)));
    assert_eq!(
        (&results[1]["findings"][0]["file"], &results[1]["findings"][0]["line"]),
        (&json!("keys.py"), &json!(2))
    );
    assert!(!results[1].to_string().contains("a1B2"));
    assert!(!sandbox.agent("another").prompt("what is new").contains("FA-001"));
    let told = agent.prompt("what is new");
    assert!(
        told.contains("FA-001 test_run")
            && told.contains("test_bad")
            && told.contains("FA-003 repo_analysis"),
        "{told}"
    );
    assert!(!agent.prompt("and now").contains("FA-001"));
}

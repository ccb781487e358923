//! Runs of several jobs.

use std::fs;

use serde_json::json;

use crate::fleet::{SPREAD, allowing, pids, sh};
use crate::harness::{Sandbox, each, is_running, lacks_git};

#[test]
fn a_plan_in_worktrees_outlasts_a_crash_and_is_resumed() {
    if lacks_git() {
        return;
    }
    let sandbox = Sandbox::with_git();
    // Each logs its run, and fails if another is inside the same resource.
    sandbox.write("step.sh", format!(
        "set -e; echo $1 >> ~/ran; mkdir ~/in-$2; cat > $1.txt
        if [ $1 = api ] && [ ! -e ~/mended ]; then rmdir ~/in-$2; {SPREAD}; fi
        git add .; git -c user.name=t -c user.email=t@example.com commit -qm $1; rmdir ~/in-$2; echo made $1"
    ));
    let plan = "\u{feff}# A comment\nname: ship it\nagents:
  - {label: base, command: sh, args: [SCRIPT, base, src], resource: src, worktree: true}
  - {label: api, command: sh, args: [SCRIPT, api, src], resource: src/**/*.rs, worktree: true, dependsOn: [base]}
  - {label: cli, command: sh, args: [SCRIPT, cli, src], resource: src/cli, worktree: true, dependsOn: [base], timeout: 5m}
  - {label: all, command: sh, args: [SCRIPT, all, docs], worktree: true, dependsOn: [api, cli], input: '{{api}}, {{ cli }}'}\n";
    sandbox.write(
        "plan.yml",
        plan.replace("SCRIPT", &sandbox.root.join("step.sh").to_string_lossy())
            .replace('\n', "\r\n"),
    );
    sandbox.ok(&["fleet", "run", "../plan.yml"]);
    let strays = pids(&sandbox, 3);
    let states = || each(&sandbox.json(&["fleet", "list"]), "state");
    assert_eq!(states(), ["succeeded", "running", "queued", "queued"]);
    assert!(!sandbox.ok(&["repo", "clean", "--apply", "--max-age", "0"]).is_empty());

    sandbox.kill_server();
    sandbox.fails(1, &["fleet", "wait", "ORCH-001"]);
    assert!(!strays.into_iter().any(is_running));
    assert_eq!(states(), ["succeeded", "lost", "succeeded", "stopped"]);
    assert_eq!(sandbox.ok(&["claim", "list", "--json"]), "");

    sandbox.write("mended", "");
    let run = sandbox.json(&["fleet", "run", "--resume", "ORCH-001", "--wait"]).remove(0);
    assert_eq!(
        each(run["agents"].as_array().unwrap(), "agentId"),
        ["FA-001", "FA-005", "FA-003", "FA-006"]
    );
    assert_eq!(fs::read_to_string(sandbox.root.join("ran")).unwrap(), "base\napi\ncli\napi\nall\n");
    let read = |name| {
        fs::read_to_string(format!("{}/{name}.txt", run["agents"][3]["dir"].as_str().unwrap()))
            .unwrap()
    };
    assert_eq!(
        (read("all"), read("cli"), read("api")),
        ("made api, made cli".into(), "{\"base\":\"made base\"}\n".into(), read("cli"))
    );
    assert!(!sandbox.project.join("base.txt").exists());

    let story = sandbox.ok(&["replay"]).split_whitespace().collect::<Vec<_>>().join(" ");
    let steps = [
        "plan ORCH-001: ship it",
        "acquire src for FA-001",
        "succeeded FA-001: base",
        "LOST FA-002: api",
        "stopped FA-004: all it depends on api",
        "started FA-003",
        "FAILED ORCH-001",
        "resumed ORCH-001",
        "succeeded FA-006",
        "succeeded ORCH-001",
    ];
    assert!(
        steps.iter().try_fold(&story[..], |rest, step| Some(rest.split_once(step)?.1)).is_some(),
        "{story}"
    );
    sandbox.ok(&["verify"]);
}

#[test]
fn one_approval_shows_and_covers_the_whole_plan() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let agents = [
        sh("echo first-part token=a", json!({"agentLabel": "a-1", "ttlMs": 5})),
        sh("echo $EVOKORE_RESULT_A_1 too | tr = +", json!({"dependsOn": ["a-1"]})),
    ];
    let mut plan = json!({"name": "two", "agents": agents});
    let token =
        client.refused("orchestration_start", plan.clone()).rsplit('\'').nth(1).unwrap().to_owned();
    let shown = sandbox.ok(&["approve", &token]);
    assert!(shown.contains("first-part") && shown.contains("too"));
    plan["_evokore_approval_token"] = token.into();
    client.call("orchestration_start", plan);
    let run = client.call("orchestration_status", json!({"runId": "ORCH-001", "waitMs": 50_000}));
    assert_eq!(
        (&run["status"], &run["agents"][1]["output"]),
        (&json!("succeeded"), &json!("first-part token+a too\n"))
    );
    assert!(
        client
            .refused("orchestration_start", json!({"resume": "ORCH-001"}))
            .contains("cannot be resumed")
    );
}

#[test]
fn a_bad_plan_starts_nothing_and_a_mended_one_resumes() {
    let sandbox = allowing(Sandbox::new());
    let mut client = sandbox.client();
    let agent = |label: &str, command: &str, after: &[&str]| json!({"command": command, "agentLabel": label, "dependsOn": after});
    for (agents, cause) in [
        (
            json!([
                agent("x", "true", &["a"]),
                agent("a", "true", &["b"]),
                agent("b", "true", &["a"])
            ]),
            "cycle of dependencies: a → b → a",
        ),
        (
            json!([agent("build", "true", &[]), agent("b", "true", &["biuld"])]),
            "did you mean 'build'",
        ),
        (json!([agent("a", "true", &[]), agent("A", "true", &[])]), "twice"),
        (json!([agent("a", "true", &[]), agent("b", "no-such-program", &[])]), "not found"),
        (json!([{"command": "true", "retry": 1}]), "unknown field `retry`"),
        (json!([{"command": "true", "worktree": true}]), "needs a git repository"),
    ] {
        let refusal =
            client.refused("orchestration_start", json!({"name": "bad", "agents": agents}));
        assert!(refusal.contains(cause), "{refusal}");
    }
    let plan = |second| {
        json!([
            agent("a", "true", &[]),
            agent("b", second, &["a"]),
            agent("c", "true", &["b"]),
            agent("d", "true", &["c"])
        ])
    };
    let mut run = |plan| {
        client.call("orchestration_start", plan);
        let run =
            client.call("orchestration_status", json!({"runId": "ORCH-001", "waitMs": 50_000}));
        (
            each(run["agents"].as_array().unwrap(), "state").join(" "),
            run["agents"][0]["agentId"].clone(),
            run["status"].clone(),
        )
    };
    assert_eq!(
        run(json!({"name": "r", "agents": plan("false")})),
        ("succeeded failed stopped stopped".into(), json!("FA-001"), json!("failed"))
    );
    assert_eq!(
        run(json!({"resume": "ORCH-001", "agents": plan("true")})),
        (["succeeded"; 4].join(" "), json!("FA-001"), json!("succeeded"))
    );
}

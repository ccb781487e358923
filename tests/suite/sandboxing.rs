//! Running a skill's blocks.

use serde_json::{Value, json};

use crate::harness::{BINARY, Client, Sandbox, eventually, is_running, skip};
use crate::mock::client_with;
use crate::skills::{add, prose};
use crate::web::Web;

fn with_blocks(sandbox: &Sandbox, blocks: &[(&str, &str)]) {
    add(
        sandbox,
        "job",
        "",
        &blocks
            .iter()
            .map(|(language, code)| format!("```{language}\n{code}\n```\n"))
            .collect::<String>(),
    );
}

fn run(client: &mut Client, step: usize) -> String {
    let result = client.try_call(
        "execute_skill",
        json!({"skill_name": "job", "step": step, "env": {"WHO": "you"}}),
    );
    result["result"]["content"][0]["text"].as_str().unwrap().into()
}

/// `None` where this system has no sandbox, which is then what a block is refused for.
fn confined(sandbox: &Sandbox, variables: &[(&str, &str)]) -> Option<Client> {
    sandbox.write("state/permissions.yml", "rules: {execute_skill: allow}");
    with_blocks(sandbox, &[("sh", "true")]);
    let mut client = client_with(sandbox, variables);
    let lacks = run(&mut client, 0).contains("A person can set EVOKORE_SANDBOX_MODE");
    lacks.then(|| skip("the sandbox", "this system has none"));
    (!lacks).then_some(client)
}

#[test]
fn a_block_reaches_neither_the_home_nor_a_listener_although_it_would_unconfined() {
    let (sandbox, web) = (Sandbox::new(), Web::start());
    let Some(mut client) = confined(&sandbox, &[("OWN_SECRET", "hunter2")]) else { return };
    let private = sandbox.write("private.txt", "in the home");
    sandbox.write("state/SKILLS/MY TOOLS/job/scripts/own.sh", "echo own file");
    let (file, port) = (private.display(), web.port);
    with_blocks(
        &sandbox,
        &[
            (
                "bash",
                "./scripts/own.sh > made && touch made && cat made; echo $WHO $EVOKORE_OWN_SECRET",
            ),
            ("bash", &format!("cat {file}")),
            ("bash", &format!("echo > /dev/tcp/127.0.0.1/{port}")),
            ("bash", &format!("echo x > {file}.new")),
            ("bash", &format!("chmod 600 {file}")),
            ("bash", "kill -0 $PPID"),
        ],
    );
    assert_eq!(
        run(&mut client, 0),
        "[sandbox: process]\nExit code: 0\n--- stdout ---\nown file\nyou\n\n--- stderr ---\n"
    );
    let mut unconfined = client_with(&sandbox, &[("SANDBOX_MODE", "none")]);
    for step in 1..6 {
        let said = run(&mut client, step);
        assert!(said.contains("Exit code: 1") && !said.contains("in the home"), "{said}");
    }
    assert_eq!(web.visits(), 0);
    (1..6).for_each(|step| {
        assert!(run(&mut unconfined, step).starts_with("[sandbox: none]\nExit code: 0"))
    });
    eventually("the listener is reached", || web.visits() == 1);
}

#[test]
fn a_block_is_stopped_at_its_limits_with_all_that_it_started() {
    let sandbox = Sandbox::new();
    let Some(mut client) =
        confined(&sandbox, &[("SANDBOX_TIMEOUT_MS", "3000"), ("SANDBOX_MEMORY_MB", "64")])
    else {
        return;
    };
    with_blocks(
        &sandbox,
        &[
            ("sh", "sleep 600 & echo $!; wait"),
            ("sh", "yes"),
            ("sh", "head -c 200000000 /dev/zero | tail -n 1 >/dev/null"),
        ],
    );
    let said = run(&mut client, 0);
    assert!(said.contains("timed out"), "{said}");
    let left = said.lines().find_map(|line| line.parse().ok()).unwrap();
    eventually("its child has gone", || !is_running(left));
    assert!(run(&mut client, 1).contains("output passed 1 MiB"));
    assert!(run(&mut client, 2).contains("memory"));
}

#[test]
fn each_language_runs_in_the_sandbox() {
    let blocks = [
        ("python", "import json, subprocess; subprocess.run(['echo', json.dumps(6 * 7)])"),
        ("js", "console.log(require('child_process').execSync('echo 42') + '')"),
        ("ts", "const answer: number = 42; console.log(answer)"),
    ];
    // The small limit is below what Node.js reserves as it starts.
    for settings in [&[][..], &[("SANDBOX_MEMORY_MB", "256")]] {
        let sandbox = Sandbox::new();
        let Some(mut client) = confined(&sandbox, settings) else { return };
        with_blocks(&sandbox, &blocks);
        for step in 0..blocks.len() {
            match run(&mut client, step) {
                said if said.contains("is not installed") => skip("a block", &said),
                said => assert!(said.contains("Exit code: 0\n--- stdout ---\n42"), "{said}"),
            }
        }
    }
}

#[test]
fn a_shell_block_starts_the_interpreters_that_the_users_path_picks() {
    let sandbox = Sandbox::new();
    let Some(_) = confined(&sandbox, &[]) else { return };
    let node = sandbox.write("versions/26/bin/node", "#!/bin/sh\necho chosen");
    evokore::platform::make_executable(&node).unwrap();
    with_blocks(&sandbox, &[("sh", "node")]);
    let search = format!("{}:/usr/bin:/bin", node.parent().unwrap().display());
    let said = run(&mut Client::start(sandbox.program(BINARY).env("PATH", search)), 0);
    assert!(said.contains("--- stdout ---\nchosen"), "{said}");
}

#[test]
fn running_asks_a_person_and_a_container_gets_no_network() {
    let sandbox = Sandbox::new();
    with_blocks(&sandbox, &[("sh", "true"), ("yaml", "a: b")]);
    let engine = sandbox.write("bin/docker", "#!/bin/sh\necho \"$@\"");
    evokore::platform::make_executable(&engine).unwrap();
    let mut client = Client::start(
        sandbox
            .program(BINARY)
            .env("PATH", sandbox.folder("bin"))
            .env("EVOKORE_SANDBOX_MODE", "container"),
    );
    assert!(
        prose(&mut client, "execute_skill", json!({"skill_name": "job"})).contains("step 1: yaml")
    );
    let asked = run(&mut client, 0);
    let request = &sandbox.json(&["approvals"])[0];
    assert_eq!(request["arguments"]["block"], "true\n");
    sandbox.ok(&["approve", request["id"].as_str().unwrap()]);
    let approved = json!({"skill_name": "job", "step": 0, "env": {"WHO": "you"}, "_evokore_approval_token": asked.split('\'').nth(1)});
    with_blocks(&sandbox, &[("sh", "false")]);
    assert!(client.refused("execute_skill", approved.clone()).contains("needs the approval"));
    with_blocks(&sandbox, &[("sh", "true"), ("yaml", "a: b")]);
    assert!(prose(&mut client, "execute_skill", approved).contains("[sandbox: container]"));
    sandbox.write("state/permissions.yml", "rules: {execute_skill: allow}");
    assert!(run(&mut client, 0).contains("run --rm --network=none --read-only --cap-drop=ALL"));
    let mut refused = |arguments: Value| client.refused("execute_skill", arguments);
    assert!(refused(json!({"skill_name": "job", "step": 1})).contains("yaml"));
    assert!(refused(json!({"skill_name": "jbo", "step": 0})).contains("Did you mean"));
    assert!(
        refused(json!({"skill_name": "job", "step": 0, "env": {"LD_PRELOAD": "x"}}))
            .contains("LD_PRELOAD")
    );
}

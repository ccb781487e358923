use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::sync::Barrier;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{BINARY, Client, Sandbox, each, eventually, is_running, lacks_git, signal};

pub fn gets(client: &mut Client, resource: &str) -> bool {
    let reply = client.try_call("claim_acquire", json!({"resource": resource}));
    assert!(reply["result"].is_object(), "{reply}");
    reply["result"]["isError"] != true
}

pub fn release(client: &mut Client, resource: &str) -> bool {
    client.call("claim_release", json!({"resource": resource}))["released"] == true
}

fn conflict(first: &mut Client, ours: &str, second: &mut Client, theirs: &str) -> bool {
    assert!(gets(first, ours), "{ours}");
    let granted = gets(second, theirs);
    assert!(release(first, ours) && release(second, theirs) == granted, "{ours} and {theirs}");
    !granted
}

#[test]
fn resources_conflict_however_they_are_spelt_and_unrelated_ones_never_do() {
    for sandbox in [Sandbox::with_git(), Sandbox::new()] {
        for file in
            ["src/a b.rs", "src/lib.rs", "Makefile", "app/[slug]/page.tsx", "app/[user]/page.tsx"]
        {
            sandbox.write(&format!("project/{file}"), "");
        }
        symlink("src", sandbox.project.join("link")).unwrap();
        symlink("src/unborn.rs", sandbox.project.join("dangling")).unwrap();
        symlink("../Makefile", sandbox.project.join("src/make")).unwrap();
        symlink(&sandbox.project, sandbox.root.join("alias")).unwrap();
        let root = sandbox.project.display();
        let (mut first, mut second) = (sandbox.client(), sandbox.client());
        let mut check = |ours: &str, theirs: &str, expected: bool| {
            assert_eq!(
                conflict(&mut first, ours, &mut second, theirs),
                expected,
                "{ours} and {theirs}"
            );
            assert_eq!(
                conflict(&mut first, theirs, &mut second, ours),
                expected,
                "{theirs} and {ours}"
            );
        };
        for same in [
            "./src//lib.rs",
            " src/lib.rs\n",
            "src/lib.rs:10:4",
            "src/x/../lib.rs",
            &format!("{root}/src/lib.rs"),
            "file:src/lib.rs",
            "link/lib.rs",
            "~/alias/link/lib.rs",
            "src",
            "src/",
            ".",
            "..",
            "/",
            "src/*.rs",
            "**/l?b.[p-t]s",
            "{docs,link}/**",
            "src/*/../lib.rs",
        ] {
            check("src/lib.rs", same, true);
        }
        for other in [
            "src/lib.rs.bak",
            "src/lib",
            "sr",
            "lib.rs",
            "*.rs",
            "src/*/*",
            "src/[!l]*",
            "**/*.md",
            "src:lib.rs",
        ] {
            check("src/lib.rs", other, false);
        }
        check("src/a b.rs", &format!("file://{root}/src/a%20b.rs"), true);
        check("dangling", "src/unborn.rs", true);
        check("src/make", "src/", true);
        check("new", "new/deep/file.rs", true);
        check("conf.d", "conf.d/*.conf", true);
        check("src/a*", "src/*z", true);
        check("src/**/*.rs", "**/test_*", true);
        check("app/[slug]/page.tsx", "app/*/page.tsx", true);
        check("app/[slug]/page.tsx", "app/[user]/page.tsx", false);
        check("src/*.rs", "src/*.md", false);
        check("**/*.rs", "Makefile", false);
        check("**/*.rs", "docs/new.md", false);
        check("db:main", "DB:main", true);
        check("db:main", "db:main/x", false);
        check("db:*", "db:main", false);
    }
}

#[test]
fn claims_conflict_across_worktrees_and_nested_folders_but_not_projects() {
    if lacks_git() {
        return;
    }
    let sandbox = Sandbox::with_git();
    sandbox.git("project", &["worktree", "add", "../linked"]);
    sandbox.git("other", &["init"]);
    let mut main = sandbox.client();
    let mut from = |folder: &str, theirs: &str, ours: &str| {
        conflict(&mut main, ours, &mut sandbox.client_in(&sandbox.folder(folder)), theirs)
    };
    assert!(from("linked/src", "a.rs", "src/a.rs"));
    assert!(from("other", "../linked/src/a.rs", "src/a.rs"));
    assert!(from("other", "port:8080", "port:8080"));
    assert!(from("plain/inner", "a.rs", "../plain/**"));
    assert!(!from("other", "src/a.rs", "src/a.rs"));

    let claim = main.call("claim_acquire", json!({"resource": "./a.rs", "cwd": "../linked/src"}));
    assert_eq!(
        (&claim["resource"], &claim["path"]),
        (&json!("src/a.rs"), &json!(sandbox.root.join("linked/src/a.rs")))
    );
    assert_eq!(sandbox.json(&["claim", "list"]).len(), 1);
    assert!(sandbox.json(&["claim", "list", "--project", "../other"]).is_empty());
}

#[test]
fn several_resources_are_granted_all_or_none_and_a_refusal_names_the_holder() {
    let sandbox = Sandbox::new();
    let (mut first, mut second) = (sandbox.client(), sandbox.client());
    let held = first
        .call("claim_acquire", json!({"resource": "b.rs", "agentId": "ann", "reason": "renaming"}));
    let refusal = second.refused("claim_acquire", json!({"resources": ["a.rs", "b.rs"]}));
    for fact in ["'ann'", "renaming", held["expiresAt"].as_str().unwrap()] {
        assert!(refusal.contains(fact), "{refusal}");
    }
    assert_eq!(each(&sandbox.json(&["claim", "list"]), "resource"), ["b.rs"]);
    let both = second.call("claim_acquire", json!({"resources": ["a.rs", "c.rs", "./a.rs"]}));
    assert_eq!(each(both["claims"].as_array().unwrap(), "resource"), ["a.rs", "c.rs"]);
}

#[test]
fn shared_claims_admit_only_each_other() {
    let sandbox = Sandbox::new();
    let (mut first, mut second) = (sandbox.client(), sandbox.client());
    let (shared, exclusive) =
        (json!({"resource": "src/", "shared": true}), json!({"resource": "src/", "shared": false}));
    let token = first.call("claim_acquire", shared.clone())["token"].as_u64();
    second.call("claim_acquire", shared.clone());
    assert!(!gets(&mut sandbox.client(), "src/a.rs"));
    first.refused("claim_acquire", exclusive.clone());
    release(&mut second, "src");
    assert!(first.call("claim_acquire", exclusive)["token"].as_u64() > token);
    second.refused("claim_acquire", shared);
}

#[test]
fn a_name_is_not_enough_to_act_for_a_holder() {
    let sandbox = Sandbox::new();
    let (mut holder, mut other) = (sandbox.client(), sandbox.client());
    let as_agent = |agent| json!({"resource": "a.rs", "agentId": agent});
    let first = holder.call("claim_acquire", as_agent("ann"));
    other.refused("claim_acquire", as_agent("ann"));
    holder.refused("claim_acquire", as_agent("sibling"));
    assert_eq!(other.call("claim_release", as_agent("ann"))["released"], false);
    assert_eq!(holder.call("claim_release", as_agent("sibling"))["released"], false);

    let again = holder.call("claim_acquire", as_agent("ann"));
    assert_eq!((&first["renewed"], &again["renewed"]), (&json!(false), &json!(true)));
    assert_eq!(again["token"], first["token"]);
}

#[test]
fn an_expired_claim_is_free_and_its_former_holder_has_no_say() {
    let sandbox = Sandbox::new();
    let (mut first, mut second) = (sandbox.client(), sandbox.client());
    let old = first.call("claim_acquire", json!({"resources": ["a.rs", "b.rs"], "ttlMs": 20}));
    eventually("both have expired", || {
        first.call("claim_list", json!({}))["claims"][1]["expired"] == true
    });
    assert!(
        second.call("claim_acquire", json!({"resource": "a.rs"}))["token"].as_u64()
            > old["token"].as_u64()
    );
    assert!(!gets(&mut first, "a.rs") && !release(&mut first, "a.rs"));
    assert_eq!(first.call("claim_sweep", json!({})), json!({"swept": 1, "alive": 1}));
}

#[test]
fn activity_moves_an_idle_expiry_and_not_a_fixed_one() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    client.call("claim_acquire", json!({"resource": "fixed", "ttlMs": 600_000}));
    client.call("claim_acquire", json!({"resource": "idle"}));
    let expiries = || each(&sandbox.json(&["claim", "list"]), "expiresAt");
    let before = expiries();
    eventually("activity has renewed it", || {
        client.search("x").is_empty() && expiries()[1] > before[1]
    });
    assert_eq!(expiries()[0], before[0]);
}

#[test]
fn claims_outlive_the_server_and_end_with_their_relay() {
    let sandbox = Sandbox::new();
    let (mut holder, mut leaver, mut other) =
        (sandbox.client(), sandbox.client(), sandbox.client());
    let token = holder.call("claim_acquire", json!({"resource": "a.rs"}))["token"].as_u64();
    assert!(gets(&mut leaver, "b.rs") && gets(&mut holder, "c.rs"));
    drop(leaver);
    assert!(gets(&mut other, "b.rs"));

    sandbox.kill_server();
    assert!(!gets(&mut other, "a.rs"));
    assert_eq!(holder.call("claim_acquire", json!({"resource": "a.rs"}))["token"].as_u64(), token);
    sandbox.ok(&["stop"]);
    assert!(!gets(&mut other, "a.rs"));
    // It has not reconnected, so only its pid shows that it has gone.
    signal(holder.process.id(), Signal::KILL);
    let next = other.call("claim_acquire", json!({"resource": "a.rs", "waitMs": 30_000}));
    assert!(next["token"].as_u64() > token);
}

#[test]
fn a_commands_claim_ends_by_its_handle_or_by_force() {
    let sandbox = Sandbox::new();
    let claim = sandbox
        .json(&["claim", "acquire", "a.rs", "b.rs", "--agent", "script", "--ttl", "10m"])
        .remove(0);
    let handle = claim["handle"].as_str().unwrap();
    assert!(
        sandbox.fails(1, &["claim", "acquire", "a.rs", "--agent", "script"]).contains("'script'")
    );
    sandbox.fails(1, &["claim", "release", "a.rs", "--agent", "script"]);
    assert_eq!(sandbox.json(&["claim", "acquire", "a.rs", "--handle", handle])[0]["renewed"], true);
    sandbox.ok(&["claim", "release", "a.rs", "--handle", handle]);
    sandbox.run(&[
        "call",
        "claim_release",
        &json!({"resource": "c.rs", "handle": handle}).to_string(),
    ]);
    sandbox.ok(&["claim", "release", "./b.rs", "--force"]);
    assert!(sandbox.json(&["claim", "list"]).is_empty());
    assert!(!sandbox.ok(&["log", "--json"]).contains(handle));
}

#[test]
fn claim_run_holds_for_the_command_and_its_children() {
    let sandbox = Sandbox::new();
    let run = |script: &str| {
        sandbox.run(&["claim", "run", "src/", "--", "sh", "-c", script, BINARY]).status.code()
    };
    assert_eq!(run(r#"test "$EVOKORE_CLAIM_TOKEN" -gt 0 && exit 7"#), Some(7));
    assert_eq!(
        run(r#"EVOKORE_HOLDER= "$0" claim acquire src/a.rs"#),
        Some(1),
        "a stranger is kept out"
    );
    assert_eq!(run(r#""$0" claim acquire src/ --json | grep -q '"renewed":true'"#), Some(0));
    assert_eq!(
        run(r#""$0" claim run src/ -- true && ! EVOKORE_HOLDER= "$0" claim acquire src/"#),
        Some(0)
    );
    assert_eq!(run(r#""$0" stop"#), Some(0));
    sandbox.fails(127, &["claim", "run", "src/", "--", "no-such-program"]);
    assert!(sandbox.json(&["claim", "list"]).is_empty());

    let mut holder = sandbox.client();
    assert!(gets(&mut holder, "src/a.rs"));
    assert_eq!(run("touch ran"), Some(1));
    assert!(!sandbox.project.join("ran").exists());
}

#[test]
fn claim_run_passes_on_a_signal_and_releases_after_its_command() {
    let sandbox = Sandbox::new();
    let script = ["claim", "run", "a.rs", "--", "sh", "-c", "sleep 600 & echo $! > started; wait"];
    let started = sandbox.project.join("started");
    for (sent, code) in [(Signal::TERM, Some(143)), (Signal::KILL, None)] {
        // Its own group, so that it is not in the foreground of the terminal that runs the tests.
        let mut run = sandbox.command(&script).process_group(0).spawn().unwrap();
        let grandchild = || std::fs::read_to_string(&started).ok()?.trim().parse::<u32>().ok();
        eventually("it has started", || grandchild().is_some());
        signal(run.id(), sent);
        assert_eq!(run.wait().unwrap().code(), code);
        eventually("all has ended", || {
            !is_running(grandchild().unwrap()) && sandbox.json(&["claim", "list"]).is_empty()
        });
        std::fs::remove_file(&started).unwrap();
    }
}

#[test]
fn eight_processes_race_200_times_and_each_round_has_one_winner() {
    const ROUNDS: usize = 200;
    let (sandbox, start) = (Sandbox::new(), Barrier::new(9));
    let mut expiring = sandbox.client();
    let race = || {
        let mut client = sandbox.client();
        let round = |_| {
            start.wait();
            let reply = client.try_call("claim_acquire", json!({"resource": "prize"}));
            start.wait();
            let token = reply["result"]["structuredContent"]["token"].as_u64();
            let released = token.is_none() || release(&mut client, "prize");
            start.wait();
            token.filter(|_| released).ok_or(reply)
        };
        (0..ROUNDS).map(round).collect::<Vec<Result<u64, Value>>>()
    };
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let racers: Vec<_> = (0..8).map(|_| scope.spawn(race)).collect();
        for round in 0..ROUNDS {
            if round % 2 == 1 {
                expiring.call("claim_acquire", json!({"resource": "prize", "ttlMs": 2}));
                std::thread::sleep(Duration::from_millis(3));
            }
            for _ in ["go", "all have tried", "the winner has released"] {
                start.wait();
            }
        }
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    });

    let mut last_token = 0;
    for round in 0..ROUNDS {
        let winners: Vec<_> =
            outcomes.iter().filter_map(|racer| racer[round].as_ref().ok()).collect();
        assert!(
            matches!(winners[..], [&token] if token > last_token),
            "round {round}: {winners:?}"
        );
        last_token = *winners[0];
        for loser in outcomes.iter().filter_map(|racer| racer[round].as_ref().err()) {
            assert_eq!(loser["result"]["structuredContent"]["conflicts"][0]["token"], last_token);
        }
    }
    assert_eq!(sandbox.json(&["log", "--kind", "claim.expire"]).len(), ROUNDS / 2);
}

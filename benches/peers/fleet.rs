//! 1,000 short jobs, beside as many bare spawns and three one-row commits each.

use std::process::Command;

use serde_json::json;

use crate::floor;
use crate::harness::Sandbox;
use crate::measure::{Row, private_mb, time};
use crate::mock::client_with;

const JOBS: usize = 1000;

pub fn report() {
    let each = |work: &mut dyn FnMut()| time(work).as_secs_f64() * 1000.0 / JOBS as f64;
    let spawn = each(&mut || {
        (0..JOBS).for_each(|_| {
            assert!(
                Command::new("true")
                    .env_clear()
                    .env("PATH", "/usr/bin:/bin")
                    .status()
                    .unwrap()
                    .success()
            )
        })
    });
    let commit = floor::measure(JOBS)[&Row::Store];
    let floor = spawn + 3.0 * commit;
    println!(
        "\n### {JOBS} jobs\n\nA bare spawn takes {spawn:.2} ms and a commit {commit:.2} ms.\n"
    );
    println!(
        "| | each | of the floor | server's memory after 1, 10 and 20 rounds |\n|---|---|---|---|"
    );
    for (label, slots, is_awaited) in [
        ("Queued, 5 slots", "5", false),
        ("Queued, 1 slot", "1", false),
        ("Each awaited before the next", "5", true),
    ] {
        let sandbox = Sandbox::with_git();
        let path = ("PATH", "/usr/bin:/bin");
        let mut client =
            client_with(&sandbox, &[("ROLE", "admin"), ("PANEL_MAX_CONCURRENCY", slots)]);
        let job = json!({"command": "true", "env": {path.0: path.1}});
        let mut round = || {
            let ms = each(&mut || {
                for _ in 0..if is_awaited { JOBS } else { 0 } {
                    let id = client.call("fleet_spawn", job.clone())["agentId"].take();
                    assert_eq!(
                        client.call("fleet_status", json!({"agentId": id, "waitMs": 10_000}))["state"],
                        "succeeded"
                    );
                }
                (0..if is_awaited { 0 } else { JOBS / 100 })
                    .for_each(|_| client.pipeline("fleet_spawn", vec![job.clone(); 100]));
                while client.call("fleet_status", json!({"limit": 1}))["agents"][0]["state"]
                    != "succeeded"
                {
                    std::thread::sleep(std::time::Duration::from_millis(5));
                }
            });
            (ms, private_mb(sandbox.server_pid().unwrap()).unwrap_or_default())
        };
        let mut rounds = [(); 20].map(|()| round());
        let memory = [0, 9, 19].map(|at| format!("{:.1}", rounds[at].1)).join(", ");
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        println!(
            "| {label} | {:.2} ms | {:.2} | {memory} MB |",
            rounds[10].0,
            rounds[10].0 / floor
        );
    }
}

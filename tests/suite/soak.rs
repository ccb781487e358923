//! Fifty clients that come and go, for `EVOKORE_TEST_SOAK_SECONDS`. The server must not grow.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::claims::{gets, release};
use crate::endurance::{binary, command_line, descendants, setting, status_of};
use crate::fleet::{allowing, ended, spawn};
use crate::harness::{Agent, Client, Sandbox, eventually};
use crate::mock::{Mock, configure, tool};
use crate::scripts::returned;

const CLIENTS: u64 = 50;
/// These never leave, so that what a connection gathers shows too.
const STAYING: u64 = 5;
const KINDS_OF_WORK: u32 = 7;
const SAMPLES: u32 = 20;
/// The server keeps this many runners for the next script, each with two pipes and a pidfd.
const IDLE_RUNNERS: usize = 4;
const RUNNER_DESCRIPTORS: usize = 3;

struct Visit<'a> {
    agent: Agent<'a>,
    relay: Client,
}

impl<'a> Visit<'a> {
    fn begin(sandbox: &'a Sandbox, session: String) -> Self {
        let agent = sandbox.agent(session.leak());
        agent.start("startup");
        Self { relay: agent.relay(), agent }
    }

    fn work(&mut self, kind: u32, n: u32) {
        let Self { agent, relay } = self;
        match kind {
            0 => {
                let note = json!({"key": format!("k{n}"), "value": format!("topic t{n} of {}", agent.session)});
                assert_eq!(
                    agent.calls(relay, "memory_store", note)["structuredContent"]["stored"],
                    true
                );
            }
            1 => drop(relay.search(&format!("topic t{n}"))),
            2 => {
                let resource = format!("shared/{}.rs", n % 20);
                assert!(!gets(relay, &resource) || release(relay, &resource));
            }
            3 => {
                agent.prompt("go on");
                agent.reports_edit(&format!("{}.rs", agent.session));
                agent.stop("done");
            }
            4 => assert_eq!(relay.call("m_write", json!({"n": n}))["ran"], true),
            5 => assert_eq!(returned(relay, &format!("return {n} + 1")), n + 1),
            _ => {
                let job = spawn(relay, &format!("echo {n}"), json!({}));
                assert_eq!(ended(relay, &job)["output"], format!("{n}\n"));
            }
        }
    }

    /// Some hosts say goodbye, and some are killed.
    fn end(mut self, politely: bool) {
        if politely {
            self.agent.event("SessionEnd", json!({"reason": "other"}));
        } else {
            self.relay.process.kill().unwrap();
        }
    }
}

fn come_and_go(sandbox: &Sandbox, client: u64, until: Instant, steps: &AtomicUsize) {
    let mut random = StdRng::seed_from_u64(setting("SEED", 1) * CLIENTS + client);
    for visit in (0..).take_while(|_| Instant::now() < until) {
        let mut visit = Visit::begin(sandbox, format!("c{client}v{visit}"));
        let stay = if client < STAYING { u32::MAX } else { random.random_range(1..30) };
        for _ in (0..stay).take_while(|_| Instant::now() < until) {
            visit.work(random.random_range(0..KINDS_OF_WORK), random.random_range(0..1000));
            steps.fetch_add(1, Ordering::Relaxed);
            let pause = Duration::from_millis(random.random_range(0..3000));
            std::thread::sleep(pause.min(until.saturating_duration_since(Instant::now())));
        }
        visit.end(random.random_bool(0.7));
    }
}

fn count_descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// Prints a row of the table, and returns the numbers of descriptors and of processes.
fn sample(server: u32, when: &str, steps: usize) -> [usize; 2] {
    let (descriptors, processes) = (count_descriptors(server), descendants(server).len());
    let memory = status_of(server, "RssAnon").unwrap() as f64 / 1024.0;
    let threads = status_of(server, "Threads").unwrap();
    println!("{when:>7} {steps:>7} {memory:>11.1} {descriptors:>11} {threads:>7} {processes:>9}");
    [descriptors, processes]
}

/// Waits until only idle runners are left, and counts the descriptors that are not theirs.
fn at_rest(server: u32) -> usize {
    let mut left = Vec::new();
    eventually("only idle runners are left", || {
        left = descendants(server);
        left.len() <= IDLE_RUNNERS && left.iter().all(|&pid| command_line(pid).contains(" runner "))
    });
    count_descriptors(server) - left.len() * RUNNER_DESCRIPTORS
}

#[test]
fn descriptors_and_processes_stay_flat_while_fifty_clients_come_and_go() {
    let length = Duration::from_secs(setting("SOAK_SECONDS", 3));
    let mut sandbox = allowing(Sandbox::with_git());
    sandbox.binary = binary();
    configure(&sandbox, json!({"m": Mock::new(&sandbox, "m", [tool("write")]).entry()}));
    let mut first = Visit::begin(&sandbox, "first".into());
    (0..KINDS_OF_WORK).for_each(|kind| first.work(kind, 0));
    first.end(true);
    let server = sandbox.server_pid().unwrap();
    let before = at_rest(server);
    println!("   when   steps private MiB descriptors threads processes");
    sample(server, "before", 0);

    let (sandbox, start, steps) = (&sandbox, Instant::now(), &AtomicUsize::new(0));
    let samples: Vec<_> = std::thread::scope(|scope| {
        for client in 0..CLIENTS {
            scope.spawn(move || come_and_go(sandbox, client, start + length, steps));
        }
        let take = |n| {
            std::thread::sleep((length * n / (SAMPLES + 1)).saturating_sub(start.elapsed()));
            sample(
                server,
                &format!("{} s", start.elapsed().as_secs()),
                steps.load(Ordering::Relaxed),
            )
        };
        (1..=SAMPLES).map(take).collect()
    });
    at_rest(server);
    sample(server, "after", steps.load(Ordering::Relaxed));
    eventually("the descriptors are as before", || at_rest(server) <= before);

    // In a short run, clients are still arriving when it ends.
    if length >= Duration::from_secs(120) {
        let (early, late) = (&samples[..samples.len() / 3], &samples[samples.len() * 2 / 3..]);
        for (column, name) in ["descriptors", "processes"].into_iter().enumerate() {
            let most_early = early.iter().map(|sample| sample[column]).max();
            assert!(late.iter().map(|sample| sample[column]).min() <= most_early, "{name} grow");
        }
    }
    assert_eq!(sandbox.server_pid(), Some(server));
    assert!(sandbox.json(&["claim", "list"]).is_empty());
    sandbox.ok(&["verify"]);
}

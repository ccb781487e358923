//! Mixed load while the server is killed `EVOKORE_TEST_KILLS` times, each after some other mishap.
//! `EVOKORE_TEST_SEED` chooses the work and the moments; the scheduler adds its own chance.

mod load;
mod mishaps;

use std::collections::HashSet;
use std::process::Stdio;

use crossbeam_channel::Sender;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;
use serde_json::Value;

use self::load::Ledger;
use self::mishaps::Mishaps;
use crate::claims::gets;
use crate::endurance::{all_pids, command_line, setting};
use crate::harness::{PATIENCE, Sandbox, each, eventually, is_running, signal};
use crate::mock::{Mock, hinted, with_child};

const WORKERS: usize = 5;

struct Director<'a> {
    sandbox: &'a Sandbox,
    mock: &'a Mock,
    ledger: &'a Mutex<Ledger>,
    mishaps: Mishaps<'a>,
    /// Work is rationed, or the log would grow by the time that `verify` takes to read it.
    tickets: Sender<u64>,
}

impl Director<'_> {
    /// Returns while the last steps are under way.
    fn let_work(&mut self, most_steps: u32) {
        for _ in 0..self.mishaps.random.random_range(1..=most_steps) {
            self.tickets.send_timeout(self.mishaps.random.random(), PATIENCE).unwrap();
        }
    }

    fn round(&mut self, round: u64) {
        let mut server = None;
        eventually("a server is back", || {
            self.let_work(5);
            server = self.sandbox.server_pid();
            server.is_some()
        });
        let server = server.unwrap();
        self.let_work(30);
        match round % 8 {
            0 | 1 | 3 => self.mishaps.move_clock(),
            2 => self.mishaps.kill_children(server, self.mock),
            4 => self.mishaps.replace_binary(),
            5 => {
                let faults = self.mishaps.kill_readers();
                self.ledger.lock().faults.extend(faults);
            }
            6 => self.mishaps.fill_disk(server),
            _ => {}
        }
        if self.mishaps.random.random_bool(0.5) {
            // Under the lock, the worker cannot collect the relay and so free its number.
            let mut ledger = self.ledger.lock();
            if let Some(relay) = ledger.write_off(self.mishaps.random.random_range(0..WORKERS)) {
                signal(relay, Signal::KILL);
                ledger.count("relays killed");
            }
        }
        self.let_work(30);
        self.mishaps.pause(1);
        assert!(is_running(server), "the server has died by itself");
        self.mishaps.kill(server);

        // It meets the crashed file, or the next server's repair of it.
        let mut verify = self.sandbox.command(&["verify"]);
        let verify = verify.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        self.let_work(3);
        if round % 4 == 3 && self.mishaps.kill_starting_server() {
            self.ledger.lock().count("further kills of a new server");
        }
        let verified = verify.wait_with_output().unwrap();
        if !verified.status.success() {
            self.ledger.lock().faults.push(format!("verify, in round {round}: {verified:?}"));
        }
    }
}

fn check_notes(sandbox: &Sandbox, ledger: &Ledger) {
    let listed = each(&sandbox.json(&["memory", "list"]), "value");
    let distinct: HashSet<_> = listed.iter().collect();
    assert_eq!(distinct.len(), listed.len());
    sandbox.wait_for_index();
    let mut client = sandbox.client();
    for (at, (note, &is_kept)) in ledger.notes.iter().enumerate() {
        assert_eq!(distinct.contains(note), is_kept, "{note}");
        assert!(
            at % 10 != 0 || client.search(note).contains(note) == is_kept,
            "{note} in the index"
        );
    }
}

/// Returns how many calls the child got.
fn check_approvals(mock: &Mock, ledger: &Ledger, log: &[Value]) -> usize {
    let calls = log.iter().filter(|event| event["kind"] == "call" && event["tool"] == "m_drop");
    let logged = each(calls.map(|call| &call["body"]["arguments"]), "name");
    let (received, mut seen) = (mock.received(), HashSet::new());
    for name in regex::Regex::new("x[0-9a-f]{16}").unwrap().find_iter(&received) {
        let name = name.as_str().to_owned();
        assert!(ledger.approved.contains(&name), "{name} ran with no approval");
        assert!(logged.contains(&name), "{name} ran with no record");
        assert!(seen.insert(name.clone()), "the approval of {name} was used twice");
    }
    assert!(seen.len() <= log.iter().filter(|event| event["kind"] == "approval.use").count());
    seen.len()
}

#[test]
fn every_promise_holds_while_processes_are_killed_and_the_clock_and_binary_change() {
    let (kills, random) = (setting("KILLS", 8), StdRng::seed_from_u64(setting("SEED", 1)));
    let (mut sandbox, mock) = with_child([hinted("drop", "destructiveHint")]);
    mishaps::install(&mut sandbox);
    let (sandbox, mock, ledger) = (&sandbox, &mock, &Mutex::new(Ledger::default()));
    let (began, (tickets, queue)) = (Timestamp::now(), crossbeam_channel::bounded(0));
    let moved_clock = std::thread::scope(|scope| {
        let queue = &queue;
        let workers: Vec<_> = (0..WORKERS)
            .map(|number| scope.spawn(move || load::work(number, sandbox, ledger, queue)))
            .collect();
        let mut director =
            Director { sandbox, mock, ledger, mishaps: Mishaps::new(sandbox, random), tickets };
        for round in 0..kills {
            director.round(round);
            assert!(!workers.iter().any(|worker| worker.is_finished()), "in round {round}");
        }
        director.mishaps.can_move_clock()
    });

    let ledger = ledger.lock();
    check_notes(sandbox, &ledger);
    for resource in load::RESOURCES {
        assert!(gets(&mut sandbox.client(), resource), "{resource} has outlived its holder");
    }
    sandbox.ok(&["stop"]);
    sandbox.ok(&["verify"]);
    let log = sandbox.json(&["log"]);
    let used = check_approvals(mock, &ledger, &log);
    println!("{kills} kills, {} events, {used} approvals used, {:#?}", log.len(), ledger.tally);
    assert!(used > 0 && ledger.tally.contains_key("claims contended"), "the load was too light");

    let is_far = |time: &String| {
        time.parse::<Timestamp>().unwrap().duration_since(began).abs()
            > SignedDuration::from_mins(90)
    };
    assert!(!moved_clock || each(&log, "time").iter().any(is_far), "the clock never moved");
    let root = sandbox.root.to_str().unwrap();
    eventually("no process is left", || !all_pids().any(|pid| command_line(pid).contains(root)));
    assert!(ledger.faults.is_empty(), "{:#?}", ledger.faults);
}

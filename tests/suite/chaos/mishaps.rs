//! What the chaos test does to the product.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::Duration;

use evokore::platform::{make_executable, signal_process};
use rand::RngExt;
use rand::rngs::StdRng;
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::{Value, json};

use crate::endurance::{all_pids, binary, command_line, descendants};
use crate::harness::{Sandbox, eventually, is_running, skip, succeeded};
use crate::mock::Mock;

/// Makes two copies of the binary, which take turns to be the one that the sandbox runs.
pub fn install(sandbox: &mut Sandbox) {
    sandbox.binary = sandbox.folder("bin").join("evokore");
    for copy in ["0", "1"] {
        // A file that this process had open for writing could be busy in another test's fork.
        let mut cp = sandbox.program("cp");
        succeeded(cp.arg(binary()).arg(sandbox.binary.with_extension(copy)).output().unwrap());
    }
    fs::hard_link(sandbox.binary.with_extension("0"), &sandbox.binary).unwrap();
}

pub struct Mishaps<'a> {
    sandbox: &'a Sandbox,
    pub random: StdRng,
    replacements: usize,
    /// A script that runs the binary under libfaketime.
    with_false_clock: Option<PathBuf>,
    follower: Child,
}

impl<'a> Mishaps<'a> {
    pub fn new(sandbox: &'a Sandbox, random: StdRng) -> Self {
        let (with_false_clock, follower) = (false_clock(sandbox), follow(sandbox));
        Self { sandbox, random, replacements: 0, with_false_clock, follower }
    }

    pub fn can_move_clock(&self) -> bool {
        self.with_false_clock.is_some()
    }

    pub fn pause(&mut self, most_ms: u64) {
        std::thread::sleep(Duration::from_micros(self.random.random_range(0..most_ms * 1000)));
    }

    pub fn kill(&self, server: u32) {
        signal_process(server, Signal::KILL);
        eventually("the server has gone", || !is_running(server));
        forget_false_clock(server);
    }

    /// Kills a server that may still be repairing the store, and so cannot tell its pid.
    pub fn kill_starting_server(&mut self) -> bool {
        let ending = format!("serve --for-client --home {}", self.sandbox.home.display());
        let is_ours = |&pid: &u32| command_line(pid).ends_with(&ending);
        let found = (0..20).find_map(|_| all_pids().find(is_ours));
        self.pause(5);
        found.filter(is_ours).map(|server| self.kill(server)).is_some()
    }

    pub fn kill_children(&self, server: u32, mock: &Mock) {
        let started = mock.pids();
        let children = descendants(server).into_iter().filter(|pid| started.contains(pid));
        children.for_each(|pid| signal_process(pid, Signal::KILL));
    }

    /// Returns what they did wrong. The follower must have shown each event once and in order.
    pub fn kill_readers(&mut self) -> Vec<String> {
        let mut sql =
            self.sandbox.command(&["sql", "select kind, count(*) from events group by 1"]);
        let mut sql = sql.stdout(Stdio::null()).spawn().unwrap();
        self.pause(30);
        sql.kill().unwrap();
        let failed = sql.wait().unwrap().code().filter(|&code| code != 0);
        let mut faults = Vec::from_iter(failed.map(|code| format!("sql exited with {code}")));

        let ended = self.follower.try_wait().unwrap();
        faults.extend(ended.map(|status| format!("the follower gave up with {status}")));
        self.end_follower();
        let shown = fs::read(self.sandbox.root.join("followed")).unwrap();
        let events = serde_json::Deserializer::from_slice(&shown).into_iter::<Value>();
        let numbers: Vec<_> = events.map_while(|event| event.ok()?["seq"].as_u64()).collect();
        let gap = numbers.windows(2).find(|pair| pair[0] + 1 != pair[1]);
        faults.extend(gap.map(|pair| format!("the follower showed {pair:?}")));
        self.follower = follow(self.sandbox);
        faults
    }

    fn end_follower(&mut self) {
        self.follower.kill().unwrap();
        self.follower.wait().unwrap();
    }

    /// As an installer does it. Running relays must then find the new file by themselves.
    pub fn replace_binary(&mut self) {
        self.replacements += 1;
        let named = |ending: &str| self.sandbox.binary.with_extension(ending);
        fs::hard_link(named(&(self.replacements % 2).to_string()), named("new")).unwrap();
        fs::rename(named("new"), &self.sandbox.binary).unwrap();
        self.put(
            "state/executable.json",
            json!({"version": "0.0.0", "path": self.sandbox.binary}).to_string(),
        );
    }

    /// Up to a month either way. A server gets no `LD_PRELOAD` from its starter, so the script
    /// poses as an upgrade, until the binary is next replaced.
    pub fn move_clock(&mut self) {
        let Some(script) = self.with_false_clock.clone() else { return };
        let hours = self.random.random_range(2..720);
        let sign = if self.random.random() { '+' } else { '-' };
        self.put("clock", format!("{sign}{hours}h\n"));
        self.put(
            "state/executable.json",
            json!({"version": "999.0.0", "path": script}).to_string(),
        );
    }

    /// The server can write only to some first part of each file, until it is killed.
    pub fn fill_disk(&mut self, server: u32) {
        let size = fs::metadata(self.sandbox.home.join("state.redb")).unwrap().len();
        let limit = Rlimit { current: Some(self.random.random_range(0..size)), maximum: None };
        prlimit(Pid::from_raw(server.cast_signed()), Resource::Fsize, limit).unwrap();
    }

    fn put(&self, name: &str, text: String) {
        fs::rename(self.sandbox.write("draft", text), self.sandbox.root.join(name)).unwrap();
    }
}

impl Drop for Mishaps<'_> {
    fn drop(&mut self) {
        self.end_follower();
    }
}

fn follow(sandbox: &Sandbox) -> Child {
    let shown = File::create(sandbox.root.join("followed")).unwrap();
    sandbox.command(&["log", "--follow", "--json", "-n", "1"]).stdout(shown).spawn().unwrap()
}

fn false_clock(sandbox: &Sandbox) -> Option<PathBuf> {
    let Some(Ok(library)) = glob::glob("/usr/lib/*/faketime/libfaketimeMT.so.1").unwrap().next()
    else {
        skip("moving the clock", "libfaketime is not installed");
        return None;
    };
    let script = format!(
        "#!/bin/sh\nexport LD_PRELOAD='{}' FAKETIME_TIMESTAMP_FILE='{}'\n\
         export FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1\nexec '{}' \"$@\"\n",
        library.display(),
        sandbox.write("clock", "+0\n").display(),
        sandbox.binary.display(),
    );
    let script = sandbox.write("bin/with-false-clock", script);
    make_executable(&script).unwrap();
    Some(script)
}

/// libfaketime leaves these behind when its process is killed.
fn forget_false_clock(pid: u32) {
    for name in ["faketime_shm", "sem.faketime_sem"] {
        let _ = fs::remove_file(format!("/dev/shm/{name}_{pid}"));
    }
}

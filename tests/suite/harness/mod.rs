//! A scratch home, and the real binary run in it. The benchmarks use it too.

mod agent;
mod client;
pub mod recall;
mod served;
pub mod verdicts;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::Value;

pub use self::agent::Agent;
pub use self::client::Client;
pub use self::served::{HttpSession, Served};

pub const BINARY: &str = env!("CARGO_BIN_EXE_evokore");
/// How many native tools the default list has.
pub const NATIVE_LISTED: usize = 15;
/// Only a test that has gone wrong waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Sandbox {
    /// Also the user's home folder.
    pub root: PathBuf,
    pub home: PathBuf,
    /// Where clients and commands start.
    pub project: PathBuf,
    pub binary: PathBuf,
    _scratch: tempfile::TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let sandbox = Self {
            home: root.join("state"),
            project: root.join("project"),
            root,
            binary: BINARY.into(),
            _scratch: scratch,
        };
        sandbox.folder("project");
        sandbox
    }

    /// With the project made a git repository. Without the program, it only looks like one.
    pub fn with_git() -> Self {
        let sandbox = Self::new();
        if Command::new("git").output().is_err() {
            sandbox.write("project/.git/HEAD", "ref: refs/heads/main\n");
            return sandbox;
        }
        sandbox.git("project", &["init"]);
        sandbox.git("project", &["commit", "--allow-empty", "-m", "start"]);
        sandbox
    }

    pub fn folder(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.root.join(name)).unwrap();
        self.root.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("TZ", "UTC");
        command.env("HOME", &self.root).env("EVOKORE_HOME", &self.home).current_dir(&self.project);
        command
    }

    pub fn git(&self, folder: &str, args: &[&str]) {
        let mut git = self.program("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]).args(args);
        succeeded(git.current_dir(self.folder(folder)).output().unwrap());
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(&self.binary);
        command.args(args).stdin(Stdio::null());
        command
    }

    pub fn run(&self, args: &[&str]) -> Output {
        self.command(args).output().unwrap()
    }

    /// The stdout of a command that must succeed.
    pub fn ok(&self, args: &[&str]) -> String {
        succeeded(self.run(args))
    }

    /// The stderr of a command that must exit with `code`.
    pub fn fails(&self, code: i32, args: &[&str]) -> String {
        let output = self.run(args);
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// Runs a command with this on its stdin.
    pub fn feed(&self, command: &mut Command, input: impl AsRef<[u8]>) -> Output {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        child.wait_with_output().unwrap()
    }

    pub fn json(&self, args: &[&str]) -> Vec<Value> {
        json_lines(&self.ok(&[args, &["--json"]].concat()))
    }

    pub fn client(&self) -> Client {
        self.client_in(&self.project)
    }

    pub fn client_in(&self, dir: &Path) -> Client {
        Client::start(self.program(&self.binary).current_dir(dir).stderr(Stdio::null()))
    }

    pub fn status(&self) -> Value {
        serde_json::from_slice(&self.run(&["status", "--json"]).stdout).unwrap()
    }

    pub fn server_pid(&self) -> Option<u32> {
        self.status()["pid"].as_u64().map(|pid| pid as u32)
    }

    pub fn kill_server(&self) {
        let pid = self.server_pid().expect("a server is running");
        signal(pid, Signal::KILL);
        eventually("the server has gone", || !is_running(pid));
    }

    /// For as long as it makes progress, since embedding is slow on a busy machine.
    pub fn wait_for_index(&self) {
        let pending = || self.status()["index"]["pending"].as_u64().unwrap();
        while let before @ 1.. = pending() {
            eventually("more is indexed", || pending() < before);
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.run(&["stop"]);
    }
}

pub fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// One text field of each item.
pub fn each<'a>(items: impl IntoIterator<Item = &'a Value>, field: &str) -> Vec<String> {
    items.into_iter().map(|item| item[field].as_str().unwrap_or_default().to_owned()).collect()
}

pub fn signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn is_running(pid: u32) -> bool {
    evokore::platform::Process::find(pid).is_some()
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Writes past the test runner's capture, so that the skip is seen.
pub fn skip(what: &str, why: &str) {
    std::io::stderr().write_all(format!("SKIPPED {what}: {why}\n").as_bytes()).unwrap();
}

/// Says that the calling test is skipped, if it must be.
pub fn lacks_git() -> bool {
    let lacks = Command::new("git").output().is_err();
    if lacks {
        skip(std::thread::current().name().unwrap_or_default(), "git is not installed");
    }
    lacks
}

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The script of an official MCP server, once `scripts/test` has installed it.
pub fn node_server(name: &str) -> Option<PathBuf> {
    let script = format!("tests/peers/node_modules/@modelcontextprotocol/{name}/dist/index.js");
    Some(in_checkout(&script)).filter(|script| script.exists())
}

/// How many native tools there are.
pub fn native_count() -> usize {
    evokore::server::native_names().count()
}

//! `evokore demo`: the three jobs, with real client processes in a scratch home.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitCode, Stdio};

use anyhow::{Context as _, ensure};
use serde_json::{Value, json};

use super::context::Context;
use super::output::{Output, warn};
use crate::config::is_base_variable;
use crate::platform;
use crate::rpc::{self, Client};

struct Demo {
    executable: PathBuf,
    scratch: tempfile::TempDir,
    output: Output,
}

/// An MCP client, with its own `evokore` process.
pub(super) struct Agent {
    name: &'static str,
    process: Child,
    pub client: Client<ChildStdout, ChildStdin>,
}

pub(super) fn run(context: &Context) -> anyhow::Result<ExitCode> {
    let scratch = tempfile::TempDir::with_prefix("evokore-demo-")?;
    std::fs::create_dir(scratch.path().join("shop"))?;
    let mut demo =
        Demo { executable: platform::own_executable()?, scratch, output: context.output() };
    let shown = demo.show();
    demo.evokore().arg("stop").output()?;
    shown.map(|()| ExitCode::SUCCESS)
}

impl Demo {
    fn show(&mut self) -> anyhow::Result<()> {
        self.say(
            "Each agent below is an MCP client with its own `evokore` process, in a scratch home.",
        )?;
        self.say("To repeat the steps, run `export EVOKORE_HOME=$(mktemp -d)` in any project, and then each")?;
        self.say("line after a `$`. From a shell, a claim is released with the `handle` that came with it.")?;

        self.say("\n1. Remember: what one run stores, a later run finds in its own words.")?;
        let mut monday = Agent::start("monday", self.evokore().stderr(Stdio::null()))?;
        for note in [
            "Integration tests need Postgres running on port 5433.",
            "Deploys go out from the release branch.",
        ] {
            self.call(&mut monday, "memory_store", json!({"value": note}), "/entry/id")?;
        }
        monday.leave()?;
        self.command(&["stop"])?;
        let mut alice = Agent::start("alice", self.evokore().stderr(Stdio::null()))?;
        let question = json!({"query": "which port does the integration test use?"});
        let found = self.call(&mut alice, "memory_search", question, "/entries/0/value")?;
        ensure!(found.to_string().contains("5433"), "the note was not found");

        self.say("\n2. Coordinate: two agents never hold the same file.")?;
        let mut bob = Agent::start("bob", self.evokore().stderr(Stdio::null()))?;
        let folder = json!({"resource": "src/billing/", "agentId": "alice", "reason": "fixing the tax rounding"});
        let file = json!({"resource": "src/billing/tax.rs", "agentId": "bob"});
        self.call(&mut alice, "claim_acquire", folder, "/token")?;
        self.call(&mut bob, "claim_acquire", file.clone(), "/error")?;
        self.call(
            &mut alice,
            "claim_release",
            json!({"resource": "src/billing/", "agentId": "alice"}),
            "/released",
        )?;
        self.call(&mut bob, "claim_acquire", file, "/token")?;
        alice.leave()?;
        bob.leave()?;

        self.say("\n3. Account: with nothing running, ask who did what, and check the answer.")?;
        self.command(&["stop"])?;
        self.command(&["log", "--path", "src/billing/tax.rs"])?;
        self.command(&["verify"])
    }

    fn evokore(&self) -> Command {
        let mut command = Command::new(&self.executable);
        let base =
            std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_base_variable));
        command.env_clear().envs(base).env("EVOKORE_HOME", self.scratch.path().join("home"));
        command.current_dir(self.scratch.path().join("shop"));
        command
    }

    /// Makes a call, and shows and returns the part of its result at `pointer`, which must be there.
    fn call(
        &mut self,
        agent: &mut Agent,
        tool: &str,
        arguments: Value,
        pointer: &str,
    ) -> anyhow::Result<Value> {
        let result: Value =
            agent.client.call("tools/call", &json!({"name": tool, "arguments": arguments}))?;
        let part = result["structuredContent"]
            .pointer(pointer)
            .with_context(|| format!("{tool} gave {result}"))?;
        let (field, text) = (
            pointer.rsplit('/').next().unwrap_or_default(),
            part.as_str().map_or(part.to_string(), str::to_owned),
        );
        self.step(
            agent.name,
            &format!("evokore call {tool} '{arguments}'"),
            &format!("{field}: {text}"),
        )?;
        Ok(part.clone())
    }

    fn command(&mut self, args: &[&str]) -> anyhow::Result<()> {
        let ran = self.evokore().args(args).stderr(Stdio::inherit()).output()?;
        ensure!(ran.status.success(), "evokore {} failed", args.join(" "));
        Ok(self.step(
            "you",
            &format!("evokore {}", args.join(" ")),
            &String::from_utf8_lossy(&ran.stdout),
        )?)
    }

    fn step(&mut self, who: &str, command: &str, result: &str) -> io::Result<()> {
        let lines = [format!("{who:>7} $ {command}")]
            .into_iter()
            .chain(result.lines().map(|line| format!("{:10}{line}", "")));
        self.output.item(&json!({"who": who, "command": command, "result": result}), || lines)?;
        self.output.flush()
    }

    fn say(&mut self, text: &str) -> io::Result<()> {
        self.output.item(&json!({"text": text.trim()}), || text.lines())
    }
}

impl Agent {
    pub fn start(name: &'static str, command: &mut Command) -> anyhow::Result<Self> {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (output, input) =
            process.stdout.take().zip(process.stdin.take()).context("both were piped")?;
        let mut client = Client::new(output, input, warn);
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": name, "version": "1"}});
        client.call::<Value>("initialize", &hello)?;
        client.output.write_all(
            rpc::notification("notifications/initialized", &rpc::raw(&json!({}))).as_bytes(),
        )?;
        Ok(Self { name, process, client })
    }

    pub fn leave(mut self) -> io::Result<()> {
        drop(self.client);
        self.process.wait().map(drop)
    }
}

//! `evokore doctor`: a real call and a real hook, through what each host has registered.

use std::io::Write;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::answer;
use super::archive::Archive;
use super::context::Context;
use super::demo::Agent;
use super::{guard, skills, variables};
use crate::config::SettingsFile;
use crate::hooks::settings::{CLIENTS, Client};
use crate::hooks::{CLAUDE_CODE, CODEX, Host, install};
use crate::managers::discovery::{ProxyServerStatus, StatusArgs};
use crate::managers::history::HistoryArgs;
use crate::platform;
use crate::server::operator::STATUS;
use crate::server::status::Status;
use crate::store::Seq;

const PATIENCE: Duration = Duration::from_secs(15);
/// The guard refuses it, and only ever parses it.
const PROBE: &str = "evokore approve doctor-probe";

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    /// Worth mending, but no failure.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    warning: bool,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add(&mut self, name: &str, found: anyhow::Result<String>, fix: &str) {
        let (ok, fix) = (found.is_ok(), found.is_err().then(|| fix.into()));
        self.0.push(Check {
            name: name.into(),
            ok,
            warning: false,
            detail: found.unwrap_or_else(|error| format!("{error:#}")),
            fix,
        });
    }

    fn warn(&mut self, name: String, detail: String, fix: String) {
        self.0.push(Check { name, ok: true, warning: true, detail, fix: Some(fix) });
    }
}

pub(super) fn run(context: &Context) -> anyhow::Result<ExitCode> {
    let mut checks = Checks::default();
    check_home(context, &mut checks);
    for variables::Ignored { name, why, instead } in variables::ignored(context)? {
        checks.warn(name, why, instead);
    }
    let before = checks.0.len();
    CLIENTS
        .iter()
        .filter(|client| context.has_installed(client))
        .for_each(|client| check_host(context, client, &mut checks));
    if checks.0.len() == before {
        checks.add(
            "hosts",
            Err(anyhow!("no agent host was found")),
            "Install one, or name it: `evokore setup claude-code`.",
        );
    }
    let mut output = context.output();
    for check @ Check { name, ok, warning, detail, fix } in &checks.0 {
        let mark = match (ok, warning) {
            (false, _) => "FAIL",
            (true, true) => "warn",
            (true, false) => "ok",
        };
        let line = format!("{mark:<6}{name}: {detail}");
        output.item(check, || {
            [line].into_iter().chain(fix.iter().map(|fix| format!("      {fix}")))
        })?;
    }
    output.flush()?;
    Ok(answer(checks.0.iter().all(|check| check.ok)))
}

fn check_home(context: &Context, checks: &mut Checks) {
    let status =
        context.link().and_then(|mut link| Ok(link.client.call::<Status>(STATUS, &json!({}))?));
    for problem in status.iter().flat_map(|status| &status.problems) {
        checks.add(
            "config",
            Err(anyhow!("{problem}")),
            "Mend that file; the change applies at once.",
        );
    }
    if status.is_ok() {
        check_additions(context, checks);
    }
    let log = match context.remote() {
        Some(_) => "Check EVOKORE_URL and EVOKORE_TOKEN; `evokore token create` on the server makes a token.".into(),
        None => format!("Mend what it names; the server's own words are in {}.", context.home.server_log().display()),
};
    checks.add(
        "server",
        status.map(|status| format!("{} events in {}", status.events, status.home.display())),
        &log,
    );
    if context.remote().is_none() {
        checks.add("growth", growth(context), "Run `evokore verify`.");
    }
    if context.home.halt().exists() {
        checks.add("halt", Err(anyhow!("all work is halted")), "Run `evokore resume`.");
    }
    let rules = guard::post(context, &context.settings(), &context.base_dir(), None).rules;
    let found = rules
        .broken
        .map_or(Ok(format!("{} rules", rules.rules.len())), |fault| Err(anyhow!(fault)));
    checks.add("guard", found, "Mend that file; until then every tool call asks.");
}

/// Children, plugins and skills. A role that may not see them leaves nothing to report.
fn check_additions(context: &Context, checks: &mut Checks) {
    let children =
        context.link().and_then(|mut link| link.tool::<ProxyServerStatus>(&StatusArgs::default()));
    for child in children.into_iter().flat_map(|(found, _)| found.servers) {
        if let Some(error) = child.error {
            checks.warn(
                child.id,
                error,
                "Mend or remove it; its tools are missing meanwhile.".into(),
            );
        }
    }
    for problem in skills::listing(context).into_iter().flat_map(|(_, problems)| problems) {
        checks.warn("skill".into(), problem, "Mend that file; it is not loaded meanwhile.".into());
    }
}

fn growth(context: &Context) -> anyhow::Result<String> {
    let Some(mut archive) = Archive::open(context)? else {
        return Ok("there is no store yet".into());
    };
    let (filter, mut recent) = (
        archive
            .filter(&HistoryArgs { since: Some("7d".into()), ..HistoryArgs::default() })?
            .with_bodies(false),
        0,
    );
    let events = archive.scan(&filter, Seq::default(), |page| {
        recent += page.len();
        Ok(())
    })?;
    let megabytes = context.home.store().metadata()?.len() as f64 / 1e6;
    let weekly = megabytes * recent as f64 / events.0.max(1) as f64;
    Ok(format!(
        "the store has {megabytes:.1} MB; the last 7 days added {recent} events, or about {weekly:.1} MB"
    ))
}

fn check_host(context: &Context, client: &Client, checks: &mut Checks) {
    let (name, scopes) = (client.name, [true, false].map(|in_project| context.scope(in_project)));
    let mut open = |files: &[Option<std::path::PathBuf>; 2]| -> Vec<SettingsFile> {
        let opened = files.iter().flatten().map(|file| SettingsFile::open(file));
        opened
            .filter_map(|file| {
                file.map_err(|error| {
                    checks.add(name, Err(anyhow!(error)), "Mend that file's syntax.")
                })
                .ok()
            })
            .collect()
    };
    let (servers, hooks) = (
        open(&scopes.each_ref().map(|scope| client.servers_file(scope))),
        open(&scopes.each_ref().map(|scope| client.hooks_file(scope))),
    );
    let fix = format!("Run `evokore setup {name}`.");
    let entry = servers.iter().find_map(|file| Some((install::server_entry(file)?.1, &file.path)));
    let called = entry.context("evokore is not among its MCP servers").and_then(|(entry, file)| {
        call(context, &entry).with_context(|| file.display().to_string())
    });
    checks.add(&format!("{name} MCP"), called, &fix);

    let Some(host) = client.hooks else { return };
    let settings: Vec<_> = hooks.iter().map(SettingsFile::value).collect();
    let handler = |event: &str| {
        settings.iter().find_map(|settings| install::handlers(settings, event).next())
    };
    let missing: Vec<_> =
        host.events().into_iter().filter(|event| handler(event).is_none()).collect();
    let hooked = match handler(host.events()[0]) {
        Some(handler) if missing.is_empty() => hook(context, host, handler),
        _ => Err(anyhow!("evokore has no hook for {}", missing.join(", "))),
    };
    checks.add(&format!("{name} hooks"), hooked, &fix);
    let local = hooks.iter().filter(|_| *host == CLAUDE_CODE).filter_map(|file| {
        SettingsFile::open(&file.path.with_file_name("settings.local.json")).ok()
    });
    let local: Vec<_> = local.collect();
    for file in hooks.iter().chain(&local).chain(servers.iter().filter(|_| *host == CODEX)) {
        let lists =
            |list: &str| Some(file.value()["mcp"][list].as_array()?.contains(&json!("evokore")));
        if lists("allowed") == Some(false) || lists("excluded") == Some(true) {
            let fix = format!("Change `mcp.allowed` or `mcp.excluded` in {}.", file.path.display());
            checks.add(
                &format!("{name} MCP"),
                Err(anyhow!("evokore is not among the servers that may run")),
                &fix,
            );
        }
        let switches = [
            ("/disableAllHooks", true),
            ("/hooksConfig/enabled", false),
            ("/features/hooks", false),
        ];
        if let Some((switch, _)) =
            switches.iter().find(|(switch, off)| file.value().pointer(switch) == Some(&json!(off)))
        {
            let fix =
                format!("Remove `{}` from {}.", switch[1..].replace('/', "."), file.path.display());
            checks.add(&format!("{name} hooks"), Err(anyhow!("all hooks are turned off")), &fix);
        }
    }
}

/// As a host starts it: without our own variables, which it may not have.
fn started(context: &Context, program: &str, entry: &Value) -> Command {
    let mut command = Command::new(program);
    command
        .env(crate::config::SESSION_VARIABLE, "doctor")
        .env_remove("EVOKORE_HOME")
        .env_remove("EVOKORE_MCP_CONFIG_PATH")
        .current_dir(context.base_dir());
    command.args(entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str));
    command.envs(
        entry["env"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(name, value)| Some((name, value.as_str()?))),
    );
    command
}

fn in_time<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    platform::within(PATIENCE, work).context("it does not answer")?
}

fn call(context: &Context, entry: &Value) -> anyhow::Result<String> {
    ensure!(entry["disabled"] != true && entry["enabled"] != false, "its entry is disabled");
    let program = entry["command"].as_str().unwrap_or_default().to_owned();
    let mut command = started(context, &program, entry);
    in_time(move || {
        let mut agent = Agent::start("doctor", command.stderr(Stdio::null()))
            .with_context(|| format!("{program} does not start"))?;
        let result: Value =
            agent.client.call("tools/call", &json!({"name": "claim_list", "arguments": {}}))?;
        ensure!(result["isError"] != true, "a call failed: {}", result["content"][0]["text"]);
        agent.leave()?;
        Ok(format!("{} answered a call", Path::new(&program).display()))
    })
}

fn hook(context: &Context, host: Host, handler: &Value) -> anyhow::Result<String> {
    let line = handler["command"].as_str().unwrap_or_default();
    let mut command = match handler.get("args") {
        Some(_) => started(context, line, handler),
        None => started(context, "/bin/sh", &json!({"args": ["-c", line]})),
    };
    let event = json!({
        "hook_event_name": host.events()[0], "session_id": "doctor", "cwd": context.base_dir(),
        "tool_name": host.shell_tools[0], "tool_input": {"command": PROBE}, "command": PROBE,
    });
    let output = in_time(move || {
        let mut hook =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let _ = hook.stdin.take().map(|mut input| input.write_all(event.to_string().as_bytes()));
        Ok(hook.wait_with_output()?)
    })?;
    let (said, complaint) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    match host {
        _ if !said.contains("\"deny\"") => {
            bail!("`{line}` did not refuse a forbidden command. {}", complaint.trim())
        }
        _ if said.contains("degraded") => bail!("it guards, but cannot record: {}", said.trim()),
        _ => Ok(["the guard refused a forbidden command"]
            .into_iter()
            .chain(host.remark)
            .collect::<Vec<_>>()
            .join("; ")),
    }
}

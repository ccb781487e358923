//! Every tool and command, by each way to it, on an empty home and on years of heavy use.

mod asks;
mod home;

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde_json::{Value, json};

use self::asks::{COMMANDS, HOOKS, PAGES, TOOLS};
use self::home::Home;
use crate::corpus::question;
use crate::gateway::Http;
use crate::harness::{Client, native_count};
use crate::measure::{median_ms_within, private_mb, time};
use crate::mock::client_with;

const TIME_FOR_A_ROW: Duration = Duration::from_millis(300);
const IDLE: Duration = Duration::from_secs(20);
const ADMIN: [(&str, &str); 1] = [("ROLE", "admin")];

/// For each thing that is asked, a cell for each size.
type Table = IndexMap<String, Vec<String>>;

/// Each size is in years.
pub fn report(sizes: &[f64]) {
    assert_eq!(TOOLS.len(), native_count(), "every tool has a row");
    let mut table = Table::new();
    for &years in sizes {
        let home = Home::after(years);
        let mut note = |label: String, cell: String| table.entry(label).or_default().push(cell);
        tools(&home, &mut note);
        hooks_and_pages(&home, &mut note);
        beside_slow_work(&home, &mut note);
        at_rest(&home, &mut note);
        commands(home, &mut note);
    }
    let heads: Vec<_> = sizes.iter().map(|years| format!("{years} years")).collect();
    println!(
        "\n### Years of use, in ms\n\n| | {} |\n|---|{}",
        heads.join(" | "),
        "---|".repeat(sizes.len())
    );
    table.iter().for_each(|(label, cells)| println!("| {label} | {} |", cells.join(" | ")));
}

/// `ask` gets the text with its blanks filled in afresh, and says whether it was answered.
fn cell(home: &Home, text: &str, mut ask: impl FnMut(&str) -> bool) -> String {
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    let mut is_answered = true;
    let ms = median_ms_within(TIME_FOR_A_ROW, |_| {
        let n = ASKED.fetch_add(1, Ordering::Relaxed);
        let text = text.replace("{n}", &n.to_string()).replace("{words}", &question(n, 1000));
        let text = home.blanks.iter().fold(text, |text, (blank, value)| text.replace(blank, value));
        time(|| is_answered &= ask(&text))
    });
    format!("{ms:.1}{}", if is_answered { "" } else { "*" })
}

fn is_answer(reply: &str) -> bool {
    reply.contains(r#""result""#) && !reply.contains(r#""isError":true"#)
}

fn tools(home: &Home, note: &mut impl FnMut(String, String)) {
    let mut client = client_with(&home.sandbox, &ADMIN);
    let mut http =
        Http::open(home.served.port().parse().unwrap(), "/mcp", "project").without_streams();
    for (tool, arguments) in TOOLS {
        let frame = format!(
            r#"{{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{{"name":"{tool}","arguments":{arguments}}}}}"#
        );
        let by_stdio = cell(home, &frame, |frame| {
            client.send_line(frame);
            is_answer(
                &std::iter::repeat_with(|| client.receive_line())
                    .find(|line| line.contains(r#""id":9"#))
                    .unwrap(),
            )
        });
        let by_http =
            cell(home, &frame, |frame| is_answer(&String::from_utf8_lossy(&http.post(frame))));
        let by_shell = cell(home, arguments, |arguments| {
            home.sandbox
                .command(&["call", tool, arguments])
                .env("EVOKORE_ROLE", "admin")
                .output()
                .unwrap()
                .status
                .success()
        });
        note(format!("`{tool}`: stdio, HTTP, shell"), format!("{by_stdio}, {by_http}, {by_shell}"));
    }
    let listing = cell(home, "", |_| client.request("tools/list", json!({}))["result"].is_object());
    note("`tools/list`".into(), listing);
}

fn hooks_and_pages(home: &Home, note: &mut impl FnMut(String, String)) {
    let agent = home.sandbox.agent("timed");
    for (label, event, fields) in HOOKS {
        let send = |fields: &str| {
            agent.event(event, serde_json::from_str(fields).unwrap())["systemMessage"].is_null()
        };
        note(format!("Hook: {event}{label}"), cell(home, fields, send));
    }
    let person = home.sandbox.token(&["person", "--person", "--role", "admin"]);
    for line in PAGES {
        note(
            format!("`{line}`"),
            cell(home, line, |line| home.served.send(line, &person, &[], "").status == 200),
        );
    }
}

/// A claim's time while other clients search the whole log, import notes and run a busy script.
fn beside_slow_work(home: &Home, note: &mut impl FnMut(String, String)) {
    let (sandbox, is_over) = (&home.sandbox, &AtomicBool::new(false));
    let repeat = |tool: &'static str, arguments: Value| {
        let mut client = sandbox.client();
        move || {
            while !is_over.load(Ordering::Relaxed) {
                client.try_call(tool, arguments.clone());
            }
        }
    };
    let claim = |client: &mut Client, text: &str| {
        client.try_call("claim_acquire", json!({"resource": text}))["result"]["isError"] != true
    };
    std::thread::scope(|scope| {
        scope.spawn(repeat("history_search", json!({"grep": "no such text"})));
        scope.spawn(repeat(
            "execute",
            json!({"code": "let sum = 0; for (let n = 0; n < 3e7; n++) sum += n; return sum"}),
        ));
        scope.spawn(|| sandbox.run(&["memory", "import", "../notes.jsonl"]));
        let (mut client, agent) = (sandbox.client(), sandbox.agent("busy"));
        note(
            "Beside slow work: a claim".into(),
            cell(home, "busy/{n}.rs", |text| claim(&mut client, text)),
        );
        note(
            "Beside slow work: an edit's hook".into(),
            cell(home, "edited/{n}.rs", |file| agent.tries_edit(file).is_empty()),
        );
        is_over.store(true, Ordering::Relaxed);
    });
}

/// With a client connected. Linux only.
fn at_rest(home: &Home, note: &mut impl FnMut(String, String)) {
    let (mut client, pid) = (home.sandbox.client(), home.sandbox.server_pid().unwrap());
    client.request("tools/list", json!({}));
    home.settle();
    let running_ms = || -> f64 {
        let threads =
            std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let of = |path: std::path::PathBuf| {
            std::fs::read_to_string(path.join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<f64>()
                .ok()
        };
        threads
            .filter(|thread| {
                !std::fs::read_to_string(thread.path().join("comm"))
                    .unwrap_or_default()
                    .starts_with("tokio")
            })
            .filter_map(|thread| of(thread.path()))
            .sum::<f64>()
            / 1e6
    };
    let (before, started) = (running_ms(), Instant::now());
    std::thread::sleep(IDLE);
    note(
        "At rest: processor time in each second".into(),
        format!("{:.2}", (running_ms() - before) / started.elapsed().as_secs_f64()),
    );
    note(
        "At rest: the server's private MB".into(),
        format!("{:.0}", private_mb(pid).unwrap_or_default()),
    );
}

fn commands(home: Home, note: &mut impl FnMut(String, String)) {
    for line in COMMANDS {
        if *line == "compact" {
            home.sandbox.ok(&["stop"]);
        }
        let run = |line: &str| {
            let words = shlex::split(line).unwrap();
            let mut command =
                home.sandbox.command(&words.iter().map(String::as_str).collect::<Vec<_>>());
            command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success()
        };
        note(format!("`evokore {line}`"), cell(&home, line, run));
    }
}

//! Questions to a large log, beside `rg` over the same events and `sha256sum` over the same bytes.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use evokore::store::{
    Actor, EventKind, NewEvent, Scope, Seq, SessionId, Store, StoreError, TenantId, Time,
};
use serde_json::json;

use crate::corpus::note;
use crate::harness::Sandbox;
use crate::measure::{median_ms, time};
use crate::targets::at_most;

const LARGE: usize = 1_000_000;
const SESSION_EVENTS: usize = 500;
const EVENT_GAP_MS: i64 = 30_000;

pub fn session(number: usize) -> String {
    format!("{:08x}-7a31-4c55-9d0e-{:012x}", number * 2_654_435_761 % (1 << 32), number * 40_503)
}

/// Four sessions at a time, each a prompt and then rounds of reading, editing and testing.
fn event(n: usize, size: usize, scope: Scope) -> NewEvent {
    let (round, step) = (n / 10, n % 10);
    let session = SessionId(session(n / (4 * SESSION_EVENTS) * 4 + round % 4));
    let (file, command) = (
        format!("src/module{}/file{}.rs", round * 7 % 40, round * 13 % 51),
        json!({"command": "cargo test --workspace 2>&1 | tail -20", "description": note(n)}),
    );
    let (kind, tool, subject, body) = match step {
        0 if round % 50 < 4 => (EventKind::Prompt, None, 0, json!({"text": note(n)})),
        0 => (
            EventKind::ClaimAcquire,
            Some("hook"),
            0,
            json!({"token": n, "shared": false, "reason": "editing it in this turn"}),
        ),
        1 => (EventKind::Call, Some("Read"), 0, json!({"arguments": {"file_path": file}})),
        3 => (
            EventKind::Call,
            Some("Edit"),
            0,
            json!({"arguments": {"file_path": file, "new_string": "[310 bytes]"}, "changes": 1}),
        ),
        2 | 4 | 7 => (
            EventKind::CallResult,
            Some("Edit"),
            1,
            json!({"ok": !n.is_multiple_of(97), "ms": n % 900}),
        ),
        5 => (EventKind::FileWrite, Some("Edit"), 2, json!({})),
        6 => (EventKind::Call, Some("Bash"), 0, json!({"arguments": command})),
        8 => (
            EventKind::Test,
            Some("Bash"),
            2,
            json!({"command": "cargo test", "outcome": if round % 9 == 0 { "failed" } else { "passed" }}),
        ),
        _ => (EventKind::SessionStop, None, 0, json!({"message": note(n)})),
    };
    let actor = Actor {
        scope,
        agent: format!("claude-code-{}", session.short()),
        session,
        root: "/srv/work/shop".into(),
    };
    NewEvent {
        tool: tool.map(str::to_owned),
        paths: Vec::from_iter((tool.is_some() && step < 6).then_some(file)),
        subjects: Vec::from_iter((subject > 0).then(|| Seq((n + 1 - subject) as u64))),
        happened: Some(Time(Time::now().0 - (size - n) as i64 * EVENT_GAP_MS)),
        ..NewEvent::new(kind, actor, &body)
    }
}

/// Into the sandbox's own project.
pub fn fill(sandbox: &Sandbox, size: usize) {
    sandbox.ok(&["tasks"]);
    sandbox.ok(&["stop"]);
    let store = Store::open(&sandbox.home.join("state.redb")).unwrap();
    let scope = store.read(|view| view.projects(TenantId::LOCAL)).unwrap()[0].0;
    for first in (0..size).step_by(1000) {
        let written = store.write(move |tx| {
            (first..size.min(first + 1000))
                .try_for_each(|n| tx.append(event(n, size, scope)).map(drop))
        });
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on::<_>(written)
            .unwrap_or_else(|error: StoreError| panic!("{error}"));
    }
    store.close().unwrap();
    sandbox.ok(&["tasks"]);
    sandbox.wait_for_index();
    sandbox.ok(&["stop"]);
}

/// The median time in milliseconds, and the peak of resident memory in MB. Linux only.
fn measure(command: &mut Command) -> (f64, f64) {
    command.stdout(Stdio::null());
    let ms = median_ms(|_| time(|| assert!(command.status().unwrap().success(), "{command:?}")));
    let (mut child, mut peak, started) = (command.spawn().unwrap(), 0.0, Instant::now());
    while child.try_wait().unwrap().is_none() {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let high = status.lines().find_map(|line| {
            line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse::<f64>().ok()
        });
        peak = high.map_or(peak, |kb| kb / 1024.0);
        std::thread::sleep((started.elapsed() / 50).min(Duration::from_millis(5)));
    }
    (ms, peak)
}

pub fn report() {
    for size in [10_000, LARGE] {
        let sandbox = Sandbox::new();
        fill(&sandbox, size);
        let (store, lines, id) = (
            sandbox.home.join("state.redb"),
            sandbox.root.join("events.jsonl"),
            session(size / SESSION_EVENTS / 2),
        );
        sandbox.command(&["log", "--json"]).stdout(File::create(&lines).unwrap()).status().unwrap();
        let (file, day) = (
            "src/module7/file13.rs",
            Time(Time::now().0 - 2 * 86_400_000).to_string()[..10].to_owned(),
        );
        let (rg, sum) = (
            |text: &str| ("rg", vec!["-F".into(), text.into(), lines.clone()]),
            ("sha256sum", vec![store.clone()]),
        );
        let failing = "SELECT session, count(*) FROM tests WHERE outcome = 'failed' GROUP BY 1";
        let rows: [(&str, &[&str], _); 10] = [
            ("`log --session`", &["log", "--json", "--session", &id], Some(rg(&id))),
            ("`log --path`", &["log", "--json", "--path", file], Some(rg(file))),
            (
                "`log`, one day",
                &["log", "--json", "--since", &day, "--until", &day],
                Some(rg(&day)),
            ),
            ("`blame`", &["blame", file], Some(rg(file))),
            ("`sessions`", &["sessions"], None),
            (
                "`sql`, a count by kind",
                &["sql", "SELECT kind, count(*) FROM events GROUP BY 1"],
                None,
            ),
            ("`sql` over `tests`", &["sql", failing], None),
            (
                "`sql` over `calls`",
                &["sql", "SELECT tool, status, avg(ms) FROM calls GROUP BY 1, 2"],
                None,
            ),
            ("`verify`", &["verify"], Some(sum)),
            ("`export`", &["export"], None),
        ];
        if size == LARGE {
            at_most(
                "An event on disk",
                store.metadata().unwrap().len() as f64 / size as f64,
                1024.0,
                " bytes",
            );
        }
        println!(
            "\n### {size} events, {} bytes each on disk\n\n| | evokore | peak memory | peer |\n|---|---|---|---|",
            store.metadata().unwrap().len() / size as u64
        );
        for (label, args, peer) in rows {
            let (ms, peak) = measure(&mut sandbox.command(args));
            let peer = peer
                .filter(|(name, _)| Command::new(name).arg("--version").output().is_ok())
                .map(|(name, args)| (name, measure(sandbox.program(name).args(args)).0));
            if let Some((name, theirs)) = peer.filter(|_| size == LARGE) {
                at_most(
                    &format!("{label}, 1 million events"),
                    ms / theirs,
                    if name == "rg" { 0.1 } else { 3.0 },
                    &format!("× {name}"),
                );
            }
            println!(
                "| {label} | {ms:.1} ms | {peak:.0} MB | {} |",
                peer.map_or(String::new(), |(name, theirs)| format!(
                    "{name} {theirs:.1} ms ({:.2}×)",
                    theirs / ms
                ))
            );
        }
    }
}

//! `evokore import`, against a server in this process. Settings are left out, since they name programs.

use std::sync::{Once, mpsc};
use std::{fs, thread};

use clap::Parser;
use evokore::cli::{self, Cli};
use evokore::server::{self, Options};
use serde_json::{Value, json};

use crate::scratch::{self, PROJECT, USER};

const FILES: [&str; 7] = [
    "transcript.jsonl",
    "sessions/s.jsonl",
    "sessions/s-replay.jsonl",
    "sessions/s-evidence.jsonl",
    "sessions/s-tasks.json",
    "audit/audit.jsonl",
    "memory/s.json",
];

fn start_server() {
    let (ready, started) = mpsc::channel();
    thread::spawn(move || {
        let options = Options {
            started_itself: false,
            idle_exit: None,
            model_cache: USER.join("none"),
            user_home: Some(USER.clone()),
            dir: PROJECT.clone(),
            http: None,
            env: Default::default(),
        };
        let serving = server::serve(scratch::home(), options, || ready.send(()).unwrap());
        scratch::runtime().block_on(serving).unwrap();
        // It has caught the signal that was meant for the fuzzer.
        std::process::exit(1);
    });
    started.recv().unwrap();
}

/// The first line names the file that the rest is. Bad content is skipped, and never stops the import.
pub fn files(bytes: &[u8]) {
    static SERVER: Once = Once::new();
    SERVER.call_once(start_server);
    let named = |name| Some((name, bytes.strip_prefix(format!("{name}\n").as_bytes())?));
    let Some((name, content)) = FILES.into_iter().find_map(named) else { return };
    scratch::write(&format!("source/{name}"), content);
    let source = USER.join("source");
    let _ = cli::run(Cli::parse_from(["evokore", "import", source.to_str().unwrap()])).unwrap();
    fs::remove_dir_all(source).unwrap();
}

fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    let items = value.as_array().into_iter().flatten().enumerate();
    let fields = value.as_object().into_iter().flatten();
    items.for_each(|(index, item)| pointers(item, format!("{at}/{index}"), found));
    fields.for_each(|(name, field)| pointers(field, format!("{at}/{name}"), found));
    found.push(at);
}

/// Replaces one value in one line, since nearly every change of bytes would only tear the line.
pub fn with_other_value(bytes: &[u8], mut seed: usize) -> Option<String> {
    let mut choose = |count: usize| {
        let chosen = seed % count;
        seed /= count;
        chosen
    };
    let mut lines: Vec<_> = str::from_utf8(bytes).ok()?.split('\n').map(str::to_owned).collect();
    let at = choose(lines.len());
    let (mut line, mut found) = (lines[at].parse::<Value>().ok()?, Vec::new());
    pointers(&line, String::new(), &mut found);
    let others = json!([
        null,
        true,
        0,
        -1,
        1e300,
        i64::MIN,
        i64::MAX,
        u64::MAX,
        "",
        "\0",
        "/",
        "/\0",
        "..",
        [],
        {},
        [null],
        "語".repeat(200),
        "-009999-01-02T01:59:59Z",
        "9999-12-30T00:00:00Z",
        line.pointer(&found[choose(found.len())])
    ]);
    *line.pointer_mut(&found[choose(found.len())])? =
        others[choose(others.as_array()?.len())].clone();
    lines[at] = line.to_string();
    Some(lines.join("\n"))
}

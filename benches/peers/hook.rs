//! A whole hook process, from spawn to exit, beside `cat` given the same input.

use std::process::Command;

use serde_json::json;

use crate::harness::{Sandbox, succeeded};
use crate::measure::{median_ms, time};
use crate::targets::at_most;

pub fn report() {
    let sandbox = Sandbox::with_git();
    sandbox.agent("bench").prompt("start the server");
    let script = "cd web && npm ci && for t in unit e2e; do CI=1 npm run test:$t 2>&1 | tail -20; done; git status --short";
    let long = format!("git commit -F - <<'EOF'\n{}EOF", "a line of a long message\n".repeat(2000));
    let bash = |command: &str| ("Bash", json!({"command": command}));
    let write = |file: String| ("Write", json!({"file_path": file, "content": "text"}));
    let rows: [(&str, &dyn Fn(usize) -> _); 7] = [
        ("`ls -la`", &|_| bash("ls -la")),
        ("A loop of pipelines", &|_| bash(script)),
        ("`git reset --hard`, which asks", &|_| bash("git reset --hard")),
        ("A command of 50 KB", &|_| bash(&long)),
        ("Reading a file", &|_| ("Read", json!({"file_path": "src/a.rs"}))),
        ("Editing a file again", &|_| write("src/a.rs".into())),
        ("A first edit, which commits a claim", &|n| write(format!("src/{n}.rs"))),
    ];
    println!("\n### A PreToolUse hook\n\n| | evokore | cat | ratio |\n|---|---|---|---|");
    for (label, call) in rows {
        let measure = |command: &mut Command| {
            median_ms(|n| {
                let (tool, input) = call(n);
                let event = json!({"hook_event_name": "PreToolUse", "session_id": "bench", "cwd": sandbox.project, "tool_name": tool, "tool_input": input}).to_string();
                // Calls come seconds apart, so the last one's recording is not in this one's way.
                std::thread::sleep(std::time::Duration::from_millis(2));
                time(|| succeeded(sandbox.feed(command, event)))
            })
        };
        let ours = measure(&mut sandbox.command(&["hook", "--client", "claude-code"]));
        let cat = measure(&mut sandbox.program("/bin/cat"));
        if !label.contains("commits") {
            at_most(&format!("A hook: {label}"), ours / cat, 3.0, "× cat");
        }
        println!("| {label} | {ours:.2} ms | {cat:.2} ms | {:.1} |", ours / cat);
    }
}

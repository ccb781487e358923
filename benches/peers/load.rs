//! 500 clients over HTTP at once, each with a connection and a session of its own.

use std::sync::Barrier;
use std::time::Instant;

use serde_json::json;

use crate::gateway::{Http, TOKEN};
use crate::harness::Sandbox;
use crate::measure::{per_second, private_mb};

const CLIENTS: usize = 500;
const ROUNDS: usize = 6;
const CYCLES: usize = 10;

pub fn report() {
    let sandbox = Sandbox::new();
    let served = sandbox.serve(&[("AUTH_TOKEN", TOKEN)]);
    let (port, server, barrier) =
        (served.port().parse().unwrap(), sandbox.server_pid().unwrap(), &Barrier::new(CLIENTS + 1));
    let errors = &std::sync::atomic::AtomicUsize::new(0);
    println!(
        "\n### {CLIENTS} clients over HTTP\n\n| Round | calls a second | server's memory |\n|---|---|---|"
    );
    std::thread::scope(|scope| {
        for client in 0..CLIENTS {
            let mut http = Http::open(port, "/mcp", "bench");
            let own = json!({"resource": format!("src/{client}.rs")});
            let calls = [
                ("claim_acquire", own.clone()),
                ("memory_search", json!({"query": "note"})),
                ("claim_release", own),
            ];
            scope.spawn(move || {
                for _ in 0..ROUNDS {
                    barrier.wait();
                    for (name, arguments) in calls.iter().cycle().take(CYCLES * calls.len()) {
                        let frame = json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": name, "arguments": arguments}});
                        let reply = String::from_utf8(http.post(&frame.to_string())).unwrap();
                        errors.fetch_add((!reply.contains("structuredContent") || reply.contains("isError")).into(), std::sync::atomic::Ordering::Relaxed);
                    }
                    barrier.wait();
                }
            });
        }
        for round in 1..=ROUNDS {
            barrier.wait();
            let started = Instant::now();
            barrier.wait();
            println!(
                "| {round} | {:.0} | {:.1} MB |",
                per_second(CLIENTS * CYCLES * 3, started.elapsed()),
                private_mb(server).unwrap_or_default()
            );
        }
    });
    println!("\n{errors:?} errors.");
}

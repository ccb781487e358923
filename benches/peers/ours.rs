//! evokore, through MCP on stdio, with recording and default durability.

use std::time::Duration;

use serde_json::json;

use crate::corpus::{note, path, question};
use crate::harness::{Client, Sandbox};
use crate::measure::{
    Figures, RESULTS, Row, WRITERS, WRITES_EACH, median_ms, per_second, private_mb, time,
};

/// Long enough for the index to come to rest.
const SETTLE: Duration = Duration::from_secs(3);

pub fn measure(size: usize) -> Figures {
    let (sandbox, mut figures) = (Sandbox::with_git(), Figures::new());
    let mut client = sandbox.client();
    client.request("tools/list", json!({}));
    let server = sandbox.server_pid().unwrap();
    figures.extend(private_mb(server).map(|mb| (Row::FreshMemory, mb)));
    let store = |client: &mut Client, notes: std::ops::Range<usize>| {
        client.pipeline("memory_store", notes.map(|n| json!({"value": note(n)})));
    };
    let search = |client: &mut Client, n| {
        let arguments = json!({"query": question(n, size), "limit": RESULTS});
        time(|| assert!(!client.find(arguments).is_empty()))
    };

    let loading =
        time(|| (0..size).step_by(1000).for_each(|at| store(&mut client, at..size.min(at + 1000))));
    figures.insert(Row::Pipelined, per_second(size, loading));
    sandbox.wait_for_index();
    figures.insert(Row::Search, median_ms(|n| search(&mut client, n)));
    figures.insert(Row::Store, median_ms(|n| time(|| store(&mut client, size + n..size + n + 1))));
    let after_write = median_ms(|n| {
        client.store(&note(size + 1000 + n));
        search(&mut client, 1000 + n)
    });
    figures.insert(Row::SearchAfterWrite, after_write);

    let mut writers: Vec<_> = (0..WRITERS).map(|_| sandbox.client()).collect();
    let writing = time(|| {
        std::thread::scope(|scope| {
            for (first, writer) in (size + 2000..).step_by(WRITES_EACH).zip(&mut writers) {
                scope.spawn(move || {
                    (first..first + WRITES_EACH).for_each(|n| store(writer, n..n + 1))
                });
            }
        });
    });
    figures.insert(Row::EightWriters, per_second(WRITERS * WRITES_EACH, writing));
    figures.extend(private_mb(writers[0].process.id()).map(|mb| (Row::ClientMemory, mb)));
    sandbox.wait_for_index();
    std::thread::sleep(SETTLE);
    figures.extend(private_mb(server).map(|mb| (Row::IdleMemory, mb)));

    let claim = |client: &mut Client, paths: std::ops::Range<usize>| {
        client.pipeline("claim_acquire", paths.map(|n| json!({"resource": path(n)})));
    };
    (0..size).step_by(1000).for_each(|at| claim(&mut client, at..size.min(at + 1000)));
    figures
        .insert(Row::Claim, median_ms(|n| time(|| claim(&mut writers[0], size + n..size + n + 1))));

    drop((client, writers));
    let start = median_ms(|_| {
        sandbox.ok(&["stop"]);
        time(|| {
            let mut client = sandbox.client();
            (client.request("tools/list", json!({})), client)
        })
    });
    figures.insert(Row::Start, start);
    figures
}

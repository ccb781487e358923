//! The official `server-memory`, through MCP on stdio. It has no claims, so a claim is an entity.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::corpus::{note, path, question};
use crate::harness::{Client, Sandbox, node_server, skip};
use crate::measure::{Figures, Row, WRITERS, median_ms, per_second, private_mb, time};

/// It rewrites its whole file for each write, so it is given fewer.
const WRITES_EACH: usize = 5;

fn entity(name: String, text: String) -> Value {
    json!({"type": "entity", "name": name, "entityType": "note", "observations": [text]})
}

pub fn measure(size: usize) -> Figures {
    let Some(script) = node_server("server-memory") else {
        skip("server-memory", "scripts/install-peers installs it");
        return Figures::new();
    };
    let sandbox = Sandbox::new();
    let lines: Vec<_> = (0..size).map(|n| entity(format!("n{n}"), note(n)).to_string()).collect();
    let file = sandbox.write("memory.jsonl", lines.join("\n"));
    let start = || {
        let mut node = sandbox.program("node");
        let mut client =
            Client::start(node.arg(&script).env("MEMORY_FILE_PATH", &file).stderr(Stdio::null()));
        client.request("tools/list", json!({}));
        client
    };
    let create = |client: &mut Client, entity| {
        time(|| client.call("create_entities", json!({"entities": [entity]})))
    };
    let store = |client: &mut Client, n| create(client, entity(format!("n{n}"), note(n)));
    // It matches substrings, so this finds nothing, which is its quickest case.
    let search = |client: &mut Client, n| {
        time(|| client.call("search_nodes", json!({"query": question(n, size)})))
    };

    let mut figures = Figures::from([(Row::Start, median_ms(|_| time(start)))]);
    let mut client = start();
    let fresh = private_mb(client.process.id());
    figures
        .extend(fresh.into_iter().flat_map(|mb| [(Row::FreshMemory, mb), (Row::ClientMemory, mb)]));
    figures.insert(Row::Search, median_ms(|n| search(&mut client, n)));
    figures.insert(Row::Store, median_ms(|n| store(&mut client, size + n)));
    figures.insert(Row::Claim, median_ms(|n| create(&mut client, entity(path(n), "held".into()))));
    let after_write = median_ms(|n| {
        store(&mut client, size + 1000 + n);
        search(&mut client, 1000 + n)
    });
    figures.insert(Row::SearchAfterWrite, after_write);
    let batch = (0..WRITES_EACH).map(|n| json!({"entities": [entity(format!("p{n}"), note(n))]}));
    figures.insert(
        Row::Pipelined,
        per_second(WRITES_EACH, time(|| client.pipeline("create_entities", batch))),
    );
    figures.extend(private_mb(client.process.id()).map(|mb| (Row::IdleMemory, mb)));

    // Its processes overwrite one another's writes; only the time is taken.
    let mut writers: Vec<_> = (0..WRITERS).map(|_| start()).collect();
    let writing = time(|| {
        std::thread::scope(|scope| {
            for (at, writer) in writers.iter_mut().enumerate() {
                let arguments =
                    move |n| json!({"entities": [entity(format!("w{at}-{n}"), note(n))]});
                scope.spawn(move || {
                    (0..WRITES_EACH)
                        .for_each(|n| drop(writer.try_call("create_entities", arguments(n))))
                });
            }
        });
    });
    figures.insert(Row::EightWriters, per_second(WRITERS * WRITES_EACH, writing));
    figures
}

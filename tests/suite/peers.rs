//! Tests that need more than Rust. Each says so when it is skipped.

use std::collections::HashMap;
use std::fs;

use serde_json::{Value, json};

use crate::harness::{
    BINARY, Sandbox, each, in_checkout, json_lines, node_server, skip, succeeded,
};

#[test]
fn the_typescript_sdk_does_all_three_jobs() {
    let Some(filesystem) = node_server("server-filesystem") else {
        return skip("the TypeScript SDK client", "scripts/test installs it");
    };
    let sandbox = Sandbox::with_git();
    let config =
        json!({"servers": {"fs": {"command": "node", "args": [filesystem, sandbox.project]}}});
    sandbox.write("state/mcp.config.json", config.to_string());
    let mut script = sandbox.program("node");
    let said = succeeded(
        script.arg(in_checkout("tests/peers/three-jobs.js")).arg(BINARY).output().unwrap(),
    );
    assert_eq!(said, "remembered\ncoordinated\naccounted\n");
}

#[test]
fn recall_at_5_on_the_memory_set_is_at_least_0_53() {
    let read =
        |name| fs::read_to_string(in_checkout(&format!("../shared/eval/memory.{name}.jsonl")));
    let (Ok(corpus), Ok(queries)) = (read("corpus"), read("queries")) else {
        return skip("memory recall", "../shared/eval is absent");
    };
    let (sandbox, corpus, queries) = (Sandbox::new(), json_lines(&corpus), json_lines(&queries));
    let (mut client, mut ids) = (sandbox.client(), HashMap::new());
    let project = |item: &Value| sandbox.folder(item["group"].as_str().unwrap());
    for record in &corpus {
        let stored = client.call(
            "memory_store",
            json!({"value": record["text"], "at": record["time"], "cwd": project(record)}),
        );
        ids.insert(stored["entry"]["id"].as_str().unwrap().to_owned(), &record["id"]);
    }
    let recall_of = |query: &Value| {
        let found = client.call(
            "memory_search",
            json!({"query": query["query"], "limit": 5, "cwd": project(query)}),
        );
        let relevant = query["relevant"].as_array().unwrap();
        let found = each(found["entries"].as_array().unwrap(), "id");
        found.iter().filter(|id| relevant.contains(ids[*id])).count() as f64 / relevant.len() as f64
    };
    let recall = queries.iter().map(recall_of).sum::<f64>() / queries.len() as f64;
    println!("recall@5 is {recall:.3}");
    assert!(recall >= 0.53);
}

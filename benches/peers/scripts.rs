//! What `execute` adds to one call, and the context that a script saves.

use serde_json::{Value, json};

use crate::harness::{Client, Sandbox, in_checkout, node_server};
use crate::measure::{median_ms, time};
use crate::mock::configure;
use crate::targets::at_most;

pub fn report() {
    let Some(filesystem) = node_server("server-filesystem") else {
        return println!("\nScripts need scripts/install-peers.");
    };
    let sandbox = Sandbox::with_git();
    configure(&sandbox, json!({"fs": {"command": "node", "args": [filesystem, sandbox.project]}}));
    sandbox.write("state/permissions.yml", "rules: {fs_write_file: allow}");
    let copied =
        sandbox.program("cp").arg("-R").arg(in_checkout("src/managers")).arg("src").status();
    assert!(copied.unwrap().success());
    let mut client = sandbox.client();
    println!("\n### Scripts\n\n| One call | direct | in a script | added |\n|---|---|---|---|");
    let rows: [(_, _, &dyn Fn(usize) -> Value); 4] = [
        ("memory_search", "evokore.memorySearch", &|n| json!({"query": format!("note {n}")})),
        (
            "memory_store",
            "evokore.memoryStore",
            &|_| json!({"value": evokore::store::generate_secret()}),
        ),
        ("fs_read_text_file", "fs.readTextFile", &|_| json!({"path": "src/mod.rs"})),
        ("fs_write_file", "fs.writeFile", &|n| json!({"path": "out", "content": n.to_string()})),
    ];
    for (tool, path, arguments) in rows {
        let direct = median_ms(|n| time(|| client.call(tool, arguments(n))));
        let scripted = median_ms(|n| {
            time(|| {
                client.call(
                    "execute",
                    json!({"code": format!("return await {path}({})", arguments(n))}),
                )
            })
        });
        at_most(&format!("`execute` around `{tool}`"), scripted - direct, 5.0, " ms more");
        println!("| `{tool}` | {direct:.2} ms | {scripted:.2} ms | {:.2} ms |", scripted - direct);
    }
    let code = std::fs::read_to_string(in_checkout("docs/examples/todos.ts")).unwrap();
    let found =
        client.call("fs_search_files", json!({"path": "src", "pattern": "**/*.rs"}))["content"]
            .take();
    let paths: Vec<_> = found.as_str().unwrap().lines().collect();
    let direct: usize = paths
        .iter()
        .map(|path| context(&mut client, "fs_read_text_file", json!({"path": path})))
        .sum();
    let types = context(
        &mut client,
        "describe_tool",
        json!({"tools": ["fs.searchFiles", "fs.readTextFile", "fs.writeFile"], "format": "typescript"}),
    );
    let scripted = context(&mut client, "execute", json!({"code": code}));
    println!(
        "\nOver {} files, the reads alone put {direct} bytes into the context; the script {scripted}, and its declarations {types}.",
        paths.len()
    );
}

/// The bytes of a call's arguments and of its text.
fn context(client: &mut Client, tool: &str, arguments: Value) -> usize {
    let (sent, reply) = (arguments.to_string().len(), client.try_call(tool, arguments));
    assert_ne!(reply["result"]["isError"], true, "{reply}");
    sent + reply["result"]["content"][0]["text"].as_str().unwrap().len()
}

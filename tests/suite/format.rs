//! The committed store of format 1, which `scripts/make-store-fixture` made. Later formats must keep
//! these passing. `src/store/format_test.rs` decodes its every row.

use std::fs;

use serde_json::json;

use crate::harness::{Sandbox, each, in_checkout, succeeded};

/// A copy of the home, and a fresh clone of its project.
fn copy() -> Sandbox {
    let sandbox = Sandbox::new();
    let mut tar = sandbox.program("tar");
    tar.arg("-xzf").arg(in_checkout("tests/cases/format-1/home.tar.gz"));
    succeeded(tar.current_dir(sandbox.folder("state")).output().unwrap());
    sandbox.write("project/.git/HEAD", "ref: refs/heads/main\n");
    sandbox
        .write("project/.git/config", "[remote \"origin\"]\nurl = https://example.com/acme/shop\n");
    sandbox
}

#[test]
fn a_store_of_format_1_is_read_with_no_server() {
    let sandbox = copy();
    let before = fs::read(sandbox.home.join("state.redb")).unwrap();

    assert!(sandbox.ok(&["verify"]).contains("are whole"));
    let export = sandbox.write("export.jsonl", sandbox.ok(&["export"]));
    sandbox.ok(&["verify", export.to_str().unwrap()]);
    // This one lies in the indexed part of the log.
    let edits = sandbox.json(&["log", "--kind", "file.write", "--path", "src/cart.rs"]);
    assert_eq!(each(&edits, "session"), ["first-session"]);
    assert!(sandbox.ok(&["memory", "export"]).contains("The database listens on port 5433"));

    assert!(fs::read(sandbox.home.join("state.redb")).unwrap() == before);
}

#[test]
fn a_server_starts_on_a_store_of_format_1_and_takes_a_write() {
    let sandbox = copy();
    let mut client = sandbox.client();
    sandbox.wait_for_index();
    assert_eq!(client.search("database port"), ["The database listens on port 5433"]);
    assert_eq!(client.find(json!({"query": "database port", "history": true})).len(), 2);
    assert_eq!(client.search("commit subjects"), ["Write commit subjects in the imperative"]);
    assert!(sandbox.ok(&["tasks"]).contains("Round prices to cents"));
    assert!(sandbox.ok(&["fleet", "logs", "FA-001"]).contains("built"));

    client.store("Refunds take five days");
    drop(client);
    sandbox.ok(&["stop"]);
    assert_eq!(sandbox.client().search("refunds"), ["Refunds take five days"]);
    sandbox.ok(&["verify"]);
}

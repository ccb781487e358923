//! `backup`, `restore`, `erase`, `compact` and retention.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::harness::{Sandbox, each};

pub fn is_on_disk(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        if path.is_dir() {
            is_on_disk(&path, text)
        } else {
            fs::read(path)
                .is_ok_and(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
        }
    })
}

#[test]
fn a_backup_beside_a_busy_server_restores_and_the_old_store_is_kept() {
    let sandbox = Sandbox::with_git();
    let (mut client, backup) = (sandbox.client(), sandbox.root.join("backups/monday"));
    let backup = backup.to_str().unwrap();
    client.store("before the backup");
    sandbox.token(&["revoked"]);
    let sent = (0..300)
        .map(|n| client.send_call("memory_store", json!({"value": format!("busy {n}")})))
        .count();
    sandbox.ok(&["backup", backup]);
    (0..sent).for_each(|_| drop(client.receive()));
    client.store("afterwards");
    assert!(
        sandbox.ok(&["verify", "--home", backup]).contains("Signed by")
            && sandbox.fails(1, &["backup", backup]).contains("exists already")
    );

    let whole = fs::read(format!("{backup}/state.redb")).unwrap();
    let mut changed = whole.clone();
    memchr::memmem::find_iter(&whole, b"before the backup").for_each(|at| changed[at] = b'B');
    assert!(
        sandbox
            .fails(1, &["restore", sandbox.write("bad/state.redb", changed).to_str().unwrap()])
            .contains("nothing was restored")
    );
    assert_eq!(client.search("afterwards").len(), 1);

    sandbox.ok(&["token", "revoke", sandbox.json(&["token", "list"])[0]["id"].as_str().unwrap()]);
    let token = || sandbox.json(&["claim", "acquire", "a.rs"])[0]["token"].as_u64().unwrap();
    let earlier = token();
    sandbox.ok(&["halt"]);
    let replaced = sandbox.json(&["restore", backup])[0]["replaced"].as_str().unwrap().to_owned();
    assert_eq!((client.search("before backup").len(), client.search("afterwards").len()), (1, 0));
    assert_eq!(sandbox.ok(&["token", "list"]), "");
    assert_eq!(sandbox.json(&["resume"])[0]["changed"], true);
    assert!(token() > earlier);
    assert!(sandbox.ok(&["memory", "export", "--home", &replaced]).contains("afterwards"));
    sandbox.ok(&["verify"]);

    sandbox.ok(&["stop"]);
    sandbox.write("state/state.redb", "ruined");
    sandbox.ok(&["restore", backup]);
    assert_eq!(client.search("before backup").len(), 1);
}

#[test]
fn erased_and_forgotten_text_is_gone_after_compacting_and_all_else_stays() {
    let sandbox = Sandbox::with_git();
    let (private, other, mut client) =
        (sandbox.agent("private"), sandbox.agent("other"), sandbox.client());
    private.prompt("about the zanzibar merger");
    private.relay().call("tasks", json!({"text": "call zanzibar"}));
    other.prompt("ordinary work");
    other.reports_shell("deploy --to Quixotic", "");
    let id = client.store("the xylophone is forgotten")["entry"]["id"].take();
    client.store("a lasting note");
    client.call("claim_acquire", json!({"resource": "kept.rs"}));
    sandbox.wait_for_index();
    client.call("memory_forget", json!({"id": id}));
    for unclear in [&["erase"][..], &["erase", "--session", ""], &["erase", "--grep", " "]] {
        sandbox.fails(2, unclear);
    }
    assert_eq!(
        sandbox.json(&["erase", "--grep", "quixotic", "--dry-run"])[0],
        json!({"erased": 0, "matched": 1})
    );
    sandbox.ok(&["erase", "--session", "private"]);
    sandbox.ok(&["erase", "--grep", "quixotic"]);
    assert_eq!(sandbox.json(&["erase", "--session", "private"])[0]["erased"], 0);
    let (log, head) = (sandbox.ok(&["log"]), sandbox.ok(&["checkpoint"]));
    assert!(
        log.contains("ordinary work")
            && !log.to_lowercase().contains("quixotic")
            && !sandbox.agent("next").start("startup").contains("zanzibar")
    );

    sandbox.ok(&["compact"]);
    assert!(
        ["zanzibar", "Quixotic", "quixotic", "xylophon"]
            .iter()
            .all(|text| !is_on_disk(&sandbox.home, text))
            && is_on_disk(&sandbox.home, "ordinary work")
    );
    assert_eq!(
        (client.search("lasting"), each(&sandbox.json(&["claim", "list"]), "resource")),
        (vec!["a lasting note".into()], vec!["kept.rs".into()])
    );
    sandbox.ok(&["verify", "--against", &head]);
}

#[test]
fn retention_is_off_until_set_and_keeps_the_chain() {
    let sandbox = Sandbox::with_git();
    let old = json!({"type": "user", "uuid": "1", "sessionId": "old", "timestamp": "2020-01-01T00:00:00Z", "message": {"content": "long ago"}});
    sandbox.ok(&["import", sandbox.write("old.jsonl", old.to_string()).to_str().unwrap()]);
    (0..6)
        .for_each(|n| drop(sandbox.agent("a").prompt(&format!("prompt {n} {}", "x".repeat(1000)))));
    sandbox.write("state/mcp.config.json", r#"{"retention": {"maxAgeDays": 0}}"#);
    assert!(sandbox.fails(1, &["compact"]).contains("above 0"));
    let kept_under = |retention| {
        sandbox.write("state/mcp.config.json", json!({"retention": retention}).to_string());
        sandbox.ok(&["compact"]);
        sandbox
            .json(&["log", "--kind", "prompt"])
            .iter()
            .filter(|event| event["body"]["text"].is_string())
            .count()
    };
    assert_eq!(
        [json!({}), json!({"maxAgeDays": 30}), json!({"maxMegabytes": 0.0025})].map(kept_under),
        [7, 6, 2]
    );
    assert_eq!(kept_under(json!({"metadataOnly": true})), 2);
    sandbox.agent("a").reports_shell("pytest unmentionable", "");
    let log = sandbox.ok(&["log"]);
    assert!(!log.contains("unmentionable") && log.contains("outcome=\"passed\""), "{log}");
    sandbox.ok(&["verify"]);
}

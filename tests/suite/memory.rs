use serde_json::{Value, json};

use crate::harness::{Sandbox, each, eventually};

#[test]
fn questions_in_plain_words_find_their_notes_before_and_after_indexing() {
    let cases = [
        ("The migrations are running twice on startup", "why does the migration run twice?"),
        ("getUserProfile caches for a minute", "user profile"),
        ("raise max_pool_size under load", "maxPoolSize"),
        ("see src/billing/invoice.rs", "invoice.rs"),
        ("Le café de Zoë est fermé", "cafe zoe"),
        ("Strasse gesperrt", "STRAßE"),
        ("我们明天部署数据库", "数据库"),
        ("明日はサーバーを再起動します", "サーバー"),
        ("내일 데이터베이스를 배포합니다", "데이터베이스"),
        ("start it with docker-compose", "docker compose"),
        ("PostgreSQL listens locally", "postgresql"),
        ("authentication goes through the gateway", "auth"),
        ("the C++ bindings leak", "c++"),
        ("rotate credentials in .env and id_rsa, password=hunter2", ".env credentials"),
    ];
    let sandbox = Sandbox::new();
    let (mut writer, mut reader) = (sandbox.client(), sandbox.client());
    for (note, question) in cases {
        writer.store(note);
        assert_eq!(reader.search(question), [note], "{question}");
    }
    sandbox.wait_for_index();
    sandbox.ok(&["stop"]);
    for (note, question) in cases {
        assert_eq!(reader.search(question), [note], "{question}");
    }
}

#[test]
fn any_text_is_a_valid_query() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    client.store("the plan is a draft");
    for query in ["what's next?", "title:x", "\"", "a AND (b", "*", "\\", "\0", "-", "[1 TO"] {
        assert!(client.search(query).len() <= 1, "{query}");
    }
    assert_eq!(client.search("plan (draft)").len(), 1);
    assert!(client.search("kubernetes").is_empty());
}

#[test]
fn a_rare_word_outranks_a_common_one() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    client.store("the flaky test is in checkout");
    client.pipeline(
        "memory_store",
        (0..50).map(|n| json!({"value": format!("test number n{n} passes")})),
    );
    assert_eq!(client.search("which test is flaky")[0], "the flaky test is in checkout");
}

#[test]
fn storing_a_key_again_keeps_the_old_value_as_history() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let first = client.call("memory_store", json!({"key": "port", "value": "the port is 8080"}));
    sandbox.wait_for_index();
    for _ in 0..2 {
        let second =
            client.call("memory_store", json!({"key": "port", "value": "the port is 9090"}));
        assert_eq!(second["entry"]["id"], first["entry"]["id"]);
        assert_eq!(second["entry"]["created_at"], first["entry"]["created_at"]);
    }
    for _ in ["in the tail", "committed"] {
        assert_eq!(client.search("port"), ["the port is 9090"]);
        assert!(client.search("8080").is_empty());
        let all = client.call("memory_list", json!({"history": true}));
        let all = all["entries"].as_array().unwrap();
        assert_eq!(each(all, "value"), ["the port is 9090", "the port is 8080"]);
        assert!(all[0].get("replaced_at").is_none() && all[1]["replaced_at"].is_i64());
        sandbox.wait_for_index();
    }
}

#[test]
fn session_id_separates_keys_and_filters_searches() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    for session in ["a", "b"] {
        client
            .call("memory_store", json!({"session_id": session, "key": "goal", "value": session}));
    }
    assert_eq!(client.search("goal").len(), 2);
    assert_eq!(client.find(json!({"query": "goal", "session_id": "b"})), ["b"]);
    assert_eq!(client.call("memory_forget", json!({"key": "goal"}))["forgotten"], false);
    assert_eq!(
        client.call("memory_forget", json!({"key": "goal", "session_id": "b"}))["forgotten"],
        true
    );
    assert_eq!(client.search("goal"), ["a"]);
}

#[test]
fn an_exact_repeat_returns_the_entry_and_loses_nothing_that_it_brings() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let first = json!({"value": {"a": 1, "b": "x"}, "tags": ["one"], "ttl_ms": 60_000});
    let first = client.call("memory_store", first);
    let again = client.call("memory_store", json!({"value": {"b": "x", "a": 1}, "tags": ["two"]}));
    assert_eq!((&again["stored"], &again["entry"]["id"]), (&json!(false), &first["entry"]["id"]));
    assert_eq!(
        (&again["entry"]["tags"], &again["entry"]["expires_at"]),
        (&json!(["one", "two"]), &Value::Null)
    );
    assert_eq!(client.call("memory_list", json!({"history": true}))["count"], 1);
}

#[test]
fn a_near_repeat_is_pointed_out_and_copies_do_not_crowd_the_results() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let first = client.store("Run the database migrations before starting the server");
    assert!(client.store("The database lives in a container").get("similar").is_none());
    let reworded = client.store("Before you start the server, always run database migrations");
    assert_eq!(reworded["similar"][0]["id"], first["entry"]["id"]);

    for ending in ["!", "?", ", please", " first", " again", "..."] {
        client.store(&format!("Run the database migrations before starting the server{ending}"));
    }
    client.store("Migrations of the database are generated by a script, never written by hand");
    let best = client.find(json!({"query": "database migrations", "limit": 3}));
    assert!(best.iter().any(|note| note.contains("generated")), "{best:?}");
    assert_eq!(client.search("database migrations").len(), 10);
}

#[test]
fn an_entry_says_who_stored_it_and_keeps_its_value_to_the_digit() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let value = r#"{"z":12345678901234567890123,"a":[1.10]}"#;
    let call = format!(r#"{{"name":"memory_store","arguments":{{"value":{value}}}}}"#);
    client.send_line(format!(
        r#"{{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{call}}}"#
    ));
    assert!(client.receive_line().contains(value));
    assert!(sandbox.ok(&["memory", "export"]).contains(value));
    let entry = &client.call("memory_list", json!({}))["entries"][0];
    assert!(entry["stored_by"]["agent"].as_str().unwrap().starts_with("tester-"));
    assert_eq!(
        entry["stored_by"]["session"],
        sandbox.json(&["log", "--kind", "memory"])[0]["session"]
    );
}

#[test]
fn only_a_ttl_or_the_working_kind_expires_and_what_expires_is_purged() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let mut life = |arguments: Value| {
        let entry = client.call("memory_store", arguments)["entry"].take();
        entry["expires_at"].as_i64().map(|expiry| expiry - entry["updated_at"].as_i64().unwrap())
    };
    assert_eq!(life(json!({"value": "a", "kind": "task"})), None);
    assert_eq!(
        life(json!({"value": "b", "kind": "working", "at": "2020-01-01T00:00:00Z"})),
        Some(3_600_000)
    );
    assert_eq!(life(json!({"value": "c", "kind": "working", "ttl_ms": 0})), None);
    assert_eq!(life(json!({"value": "brief", "ttl_ms": 30})), Some(30));

    eventually("it is purged", || sandbox.json(&["log", "--kind", "memory.expire"]).len() == 1);
    assert!(client.search("brief").is_empty());
    assert_eq!(sandbox.ok(&["memory", "export"]).lines().count(), 3);
}

#[test]
fn forgetting_removes_an_entry_and_its_history_everywhere() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let mut id = Value::Null;
    for value in ["zebra one", "zebra two"] {
        id = client
            .call("memory_store", json!({"key": "zebrakey", "value": value, "tags": ["zebratag"]}))
            ["entry"]["id"]
            .take();
        sandbox.wait_for_index();
    }
    client.search("zebra");
    client.refused("memory_store", json!({"value": "zebra", "kind": "zebra"}));
    assert_eq!(client.call("memory_forget", json!({"id": id}))["forgotten"], true);

    assert!(client.find(json!({"query": "zebra", "history": true})).is_empty());
    assert_eq!(client.call("memory_list", json!({"history": true}))["count"], 0);
    assert_eq!(sandbox.ok(&["memory", "export"]), "");
    assert!(!sandbox.ok(&["log", "--json"]).contains("zebra"));
    assert_eq!(
        each(&sandbox.json(&["log", "--grep", id.as_str().unwrap()]), "kind"),
        ["memory.forget"]
    );
    sandbox.ok(&["verify"]);
    assert_eq!(client.call("memory_forget", json!({"id": id}))["forgotten"], false);
}

#[test]
fn filters_narrow_and_pages_cover_everything_once() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let note = |n: usize| {
        let kind = if n.is_multiple_of(2) { "decision" } else { "error" };
        let at = format!("2024-01-{:02}T12:00:00Z", n % 30 + 1);
        json!({"value": format!("note {n}"), "kind": kind, "tags": ["all", format!("t{}", n % 3)], "at": at})
    };
    client.pipeline("memory_store", (0..150).map(note));
    sandbox.wait_for_index();
    client.pipeline("memory_store", (150..300).map(note));

    let mut count = |mut filters: Value| {
        (filters["query"], filters["limit"]) = (json!("note"), json!(1000));
        client.find(filters).len()
    };
    assert_eq!(count(json!({"kind": "Decision"})), 150);
    assert_eq!(count(json!({"kind": "decision", "tags": ["ALL", "t0"]})), 50);
    assert_eq!(count(json!({"since": "2024-01-02", "until": "2024-01-03"})), 20);
    assert_eq!(count(json!({"scope": "global"})), 0);

    let (mut seen, mut cursor) = (Vec::new(), Value::Null);
    while seen.is_empty() || !cursor.is_null() {
        let mut page = client.call("memory_list", json!({"limit": 75, "cursor": cursor}));
        seen.extend(each(page["entries"].as_array().unwrap(), "value"));
        cursor = page["nextCursor"].take();
    }
    assert_eq!(seen, (0..300).rev().map(|n| format!("note {n}")).collect::<Vec<_>>());
}

#[test]
fn the_commands_share_the_tools_memory_and_keep_text_inert() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["memory", "add", "colour \u{1b}[31m red", "--key", "paint", "--tag", "a,b"]);
    assert_eq!(sandbox.client().find(json!({"tags": ["b"]})), ["colour \u{1b}[31m red"]);
    let shown = sandbox.ok(&["memory", "search", "colours"]);
    assert!(shown.contains(r"colour \u{1b}[31m red") && !shown.contains('\u{1b}'), "{shown}");
    sandbox.fails(1, &["memory", "search", "nothing"]);
    sandbox.fails(2, &["memory", "list", "--since", "soon"]);
    sandbox.ok(&["memory", "forget", "--key", "paint"]);
    sandbox.fails(1, &["memory", "forget", "--key", "paint"]);
}

#[test]
fn hundreds_of_copies_do_not_hide_the_answer() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    client.store("Integration tests need Postgres listening on port 5433, started by compose");
    client.pipeline(
        "memory_store",
        (0..500).map(
            |n| json!({"value": format!("Run {n}: the integration tests passed on port check")}),
        ),
    );
    let found = client.search("which port do the integration tests use?");
    assert!(found.len() == 20 && found[..3].iter().any(|note| note.contains("5433")), "{found:?}");
}

#[test]
fn a_passing_value_does_not_take_a_lasting_one_with_it() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let id =
        client.call("memory_store", json!({"key": "k", "value": "lasting"}))["entry"]["id"].take();
    client.call("memory_store", json!({"key": "k", "value": "passing", "ttl_ms": 20}));
    eventually("it is purged", || !sandbox.json(&["log", "--kind", "memory.expire"]).is_empty());
    assert_eq!(
        (client.find(json!({})).len(), client.find(json!({"history": true}))),
        (0, vec!["lasting".into()])
    );
    assert_eq!(
        client.call("memory_store", json!({"key": "k", "value": "again"}))["entry"]["id"],
        id
    );
    client.call("memory_forget", json!({"key": "k"}));
    assert_eq!(sandbox.ok(&["memory", "export"]), "");
}

#[test]
fn forgetting_a_key_twice_spares_the_global_entry() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    client.pipeline(
        "memory_store",
        ["global", "project"].map(|scope| json!({"key": "k", "value": scope, "scope": scope})),
    );
    client.pipeline("memory_forget", [json!({"key": "k"}), json!({"key": "k"})]);
    assert_eq!(client.find(json!({})), ["global"]);
    assert_eq!(
        client.call("memory_forget", json!({"key": "k", "scope": "global"}))["forgotten"],
        true
    );
}

#[test]
fn escapes_neither_count_against_a_value_nor_spoil_it() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    let mut store = |value: &str| {
        client.send_line(format!(r#"{{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{{"name":"memory_store","arguments":{{"value":"{value}"}}}}}}"#));
        client.receive()["result"]["structuredContent"]["entry"]["value"].take()
    };
    assert_eq!(store(r"\\ud83d \ud83d\ude00 cut \ud83d"), "\\ud83d 😀 cut \u{fffd}");
    assert!(store(&r"\u0020".repeat(800_000).replacen(r"\u0020", "x", 1)).is_string());
}

#[test]
fn a_projects_value_for_a_namespaces_key_takes_over_from_the_global_one() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    for (scope, value) in [("global", "old port"), ("project", "new port")] {
        client.call(
            "memory_store",
            json!({"session_id": "s", "key": "k", "scope": scope, "value": value}),
        );
    }
    assert_eq!(client.search("port"), ["new port"]);
    assert_eq!(client.find(json!({"scope": "global"})), ["old port"]);
}

use serde_json::{Value, json};

use crate::harness::{Sandbox, each};

fn import(sandbox: &Sandbox, content: &str) -> Value {
    let file = sandbox.write("import.jsonl", content);
    sandbox.json(&["memory", "import", file.to_str().unwrap()]).remove(0)
}

#[test]
fn an_export_imports_whole_and_a_second_import_changes_nothing() {
    let (from, to) = (Sandbox::new(), Sandbox::new());
    let mut client = from.client();
    client.pipeline(
        "memory_store",
        ["a", "b", "a", "c"].map(|value| json!({"key": "k", "value": value})),
    );
    client
        .call("memory_store", json!({"value": [1, {"x": null}], "scope": "global", "tags": ["t"]}));
    client.call("memory_store", json!({"value": "soon", "kind": "working", "session_id": "s", "at": "2024-02-03T04:05:06Z"}));
    let exported = from.ok(&["memory", "export"]);
    assert_eq!(exported.lines().count(), 6);

    assert_eq!(import(&to, &exported)["imported"], 6);
    assert_eq!(import(&to, &exported)["alreadyThere"], 6);
    assert_eq!(to.ok(&["memory", "export"]), exported);
}

#[test]
fn an_older_value_joins_history_and_does_not_replace_a_newer() {
    let sandbox = Sandbox::new();
    sandbox.ok(&["memory", "add", "new", "--key", "k"]);
    import(&sandbox, r#"{"key": "k", "value": "old", "updated_at": 1000}"#);
    assert_eq!(each(&sandbox.json(&["memory", "list"]), "value"), ["new"]);
    assert_eq!(sandbox.json(&["memory", "list", "--history"]).len(), 2);
    sandbox.ok(&["memory", "forget", "--key", "k"]);
    assert_eq!(sandbox.ok(&["memory", "export"]), "");
}

#[test]
fn files_as_people_save_them_give_the_same_notes() {
    for content in [
        "\u{feff}{\"value\": \"one\"}\r\n\r\n# a remark\r\n{\"value\": \"two\", \"kind\": \"Decision\"}",
        "\u{feff}[\r\n {\"value\": \"one\"},\r\n {\r\n  \"value\": \"two\"\r\n }\r\n]\r\n",
    ] {
        let sandbox = Sandbox::new();
        assert_eq!(import(&sandbox, content)["imported"], 2);
        assert_eq!(each(&sandbox.json(&["memory", "list"]), "value"), ["two", "one"]);
    }
}

#[test]
fn a_bad_line_is_named_and_the_rest_are_imported() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("notes", "{\"value\": \"good\"}\n\n{\"value\": \"torn\n{\"value\": 1, \"kind\": \"x\"}\n{\"text\": 1}\n");
    let errors = sandbox.fails(1, &["memory", "import", file.to_str().unwrap()]);
    for expected in [
        "line 3",
        "line 4 was skipped: `kind` must be one of",
        "line 5 was skipped: missing field `value`",
    ] {
        assert!(errors.contains(expected), "{errors}");
    }
    assert_eq!(each(&sandbox.json(&["memory", "list"]), "value"), ["good"]);
}

#[test]
fn lines_without_times_import_once() {
    let sandbox = Sandbox::new();
    let lines = ["a", "b", "a", "c"]
        .map(|value| json!({"key": "k", "value": value}).to_string())
        .join("\n");
    import(&sandbox, &lines);
    assert_eq!(import(&sandbox, &lines)["alreadyThere"], 4);
    assert_eq!(each(&sandbox.json(&["memory", "list"]), "value"), ["c"]);
}

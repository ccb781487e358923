use std::fs;

use serde_json::json;

use crate::harness::{Sandbox, each, eventually, is_running};
use crate::mock::{Mock, child_status, configure, names, tool, with_child};

#[test]
fn a_file_as_people_save_it_works_and_one_in_the_project_is_ignored() {
    let sandbox = Sandbox::new();
    let mut entry =
        Mock::new(&sandbox, "m", [tool("write")]).entry_with("env", json!({"PORT": 8080}));
    (entry["command"], entry["autoApprove"]) = (json!("${SHELL_TO_USE:-sh}"), json!([]));
    let text = format!(
        "\u{feff}{{\r\n// pasted\r\n\"_comment\": 1, \"mcpServers\": {{\"m\": {entry},\r\n\"off\": {{\"disabled\": true}},}},}}\r\n"
    );
    sandbox.write("state/mcp.config.json", text);
    sandbox.write(
        "project/mcp.config.json",
        r#"{"servers": {"x": {"command": "touch", "args": ["ran"]}}}"#,
    );
    assert!(names(&mut sandbox.client()).contains(&"m_write".into()));
    assert!(!sandbox.project.join("ran").exists());
}

#[test]
fn an_error_names_the_file_the_line_and_the_key() {
    let sandbox = Sandbox::new();
    for (text, expected) in [
        ("{\n\"servers\": {\n]", "line 3"),
        ("{\"x\": {\"command\": \"a\"}}", "`x`: a server belongs under `servers`"),
        ("\"mcpServers\": {\"x\": {\"url\": \"a\"}, \"x\": {}}", "`x` stands twice"),
        ("{\n\"severs\": {}}", "line 2, `severs`: unknown key; did you mean `servers`?"),
        (
            "{\"servers\": {\"x\": {\n\n\"comand\": \"a\"}}}",
            "line 3, `servers.x.comand`: unknown key; did you mean `command`?",
        ),
        (
            "{\"servers\": {\"x\": {\"command\": \"a\",\n\"args\": \"b\"}}}",
            "line 2, `servers.x.args`: invalid type",
        ),
        (
            "{\"servers\": {\"x\": {\"command\": \"a\",\n\"rateLimit\": {\"maxtoken\": 1}}}}",
            "did you mean `maxTokens`?",
        ),
        ("{\"servers\": {\"x\": {\"command\": \"${UNSET}\"}}}", "${UNSET}, which is not set"),
    ] {
        sandbox.write("state/mcp.config.json", text);
        let error = sandbox.fails(1, &["call", "x_y"]);
        assert!(
            error.contains(expected)
                && (error.contains("mcp.config.json") || error.contains("UNSET")),
            "{error}"
        );
        sandbox.ok(&["call", "claim_list"]);
    }
}

#[test]
fn edits_apply_live_and_a_broken_one_leaves_the_last_good_version() {
    let (sandbox, first) = with_child([tool("write")]);
    let second = Mock::new(&sandbox, "second", [tool("write")]);
    let mut client = sandbox.client();
    names(&mut client);
    configure(&sandbox, json!({"m": first.entry(), "second": second.entry()}));
    client.call("second_write", json!({}));
    assert!(client.was_notified("notifications/tools/list_changed"));

    for broken in [json!("oops"), json!({"m": {"comand": "sh"}, "second": second.entry()})] {
        configure(&sandbox, broken);
        client.call("m_write", json!({}));
        assert!(client.call("proxy_server_status", json!({}))["configError"].is_string());
    }
    assert_eq!(
        (first.pids().len(), &child_status(&mut client, "m")["status"]),
        (2, &json!("connected"))
    );
    configure(
        &sandbox,
        json!({"m": first.entry_with("disabled", json!(true)), "second": second.entry()}),
    );
    eventually("it has gone, with no call made", || !first.pids().into_iter().any(is_running));
    assert!(second.pids().into_iter().all(is_running));
}

#[test]
fn the_commands_edit_the_file_and_keep_its_comments() {
    let sandbox = Sandbox::new();
    let path = sandbox.write(
        "state/mcp.config.json",
        "{\n  // mine\n  \"servers\": {\n    \"old\": {\"command\": \"a\"}\n  }\n}\n",
    );
    sandbox.ok(&["servers", "add", "fs", "--env", "KEY=a=b", "--", "npx", "-y", "server"]);
    sandbox.ok(&[
        "servers",
        "add",
        "web",
        "--url",
        "https://example.com/mcp?key=hidden",
        "--header",
        "Authorization: Bearer hidden",
    ]);
    sandbox.fails(1, &["servers", "add", "fs", "--", "other"]);
    sandbox.ok(&["servers", "remove", "old"]);
    sandbox.fails(1, &["servers", "remove", "old"]);
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains("// mine") && text.contains(r#""KEY": "a=b""#), "{text}");
    assert_eq!(each(&sandbox.json(&["servers", "list"]), "name"), ["fs", "web"]);
    assert!(!sandbox.ok(&["servers", "list", "--json"]).contains("hidden"));

    fs::write(&path, "{ broken").unwrap();
    sandbox.fails(1, &["servers", "add", "x", "--", "y"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), "{ broken");
}

#[test]
fn import_leaves_a_server_that_the_host_restricts() {
    let sandbox = Sandbox::new();
    sandbox.write(
        ".claude.json",
        r#"{"mcpServers": {"free": {"command": "x"}, "bound": {"command": "x"}}}"#,
    );
    sandbox.write(".claude/settings.json", r#"{"permissions": {"deny": ["mcp__bound__wipe"]}}"#);
    assert!(sandbox.fails(1, &["servers", "import", "claude-code"]).contains("mcp__bound__wipe"));
    assert_eq!(each(&sandbox.json(&["servers", "list"]), "name"), ["free"]);
}

#[test]
fn import_takes_over_a_hosts_servers_and_leaves_what_would_not_work() {
    let sandbox = Sandbox::new();
    let cursor = "{\n  // keep me\n  \"theme\": 1,\n  \"mcpServers\": {\"a\": {\"command\": \"x\"}, \"asks\": {\"command\": \"${input:key}\"}}\n}";
    let cursor = sandbox.write(".cursor/mcp.json", cursor);
    let codex = "# keep me\nmodel = \"m\"\n\n[mcp_servers.b]\nurl = \"https://example.com\"\nbearer_token_env_var = \"TOKEN\"\n";
    let codex = sandbox.write(".codex/config.toml", codex);
    assert!(
        sandbox.fails(1, &["servers", "import", "cursor"]).contains("asks stays with the host")
    );
    for imported in [json!(["b"]), json!([])] {
        assert_eq!(sandbox.json(&["servers", "import", "codex"])[0]["imported"], imported);
    }
    assert_eq!(each(&sandbox.json(&["servers", "list"]), "name"), ["a", "b"]);
    assert!(
        fs::read_to_string(sandbox.home.join("mcp.config.json"))
            .unwrap()
            .contains("Bearer ${TOKEN}")
    );
    for (host, gone) in [(cursor, "\"a\""), (codex, "example.com")] {
        let text = fs::read_to_string(&host).unwrap();
        assert!(
            text.contains("keep me") && text.contains("evokore") && !text.contains(gone),
            "{text}"
        );
        assert_eq!(fs::read_dir(host.parent().unwrap()).unwrap().count(), 2, "one backup");
    }
}

#[test]
fn a_repeated_key_or_a_misnamed_policy_is_not_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.write("state/mcp.config.json", "{\"servers\": {},\n\"servers\": {}}");
    assert!(sandbox.fails(1, &["servers", "list"]).contains("line 2: `servers` stands twice"));
    sandbox.write(".cursor/mcp.json", r#"{"mcpServers": {}, "mcpServers": {}}"#);
    sandbox.write("state/mcp.config.json", r#"{"_comment": "a", "_comment": "b"}"#);
    assert!(sandbox.fails(1, &["servers", "import", "cursor"]).contains("stands twice"));
    sandbox.write("state/permissions.yaml", "rules: {memory_store: deny}");
    assert!(
        sandbox
            .client()
            .refused("memory_store", json!({"value": "x"}))
            .contains("name it permissions.yml")
    );
}

#[test]
fn oversized_arguments_and_dates_in_seconds_are_refused() {
    let sandbox = Sandbox::new();
    let mut client = sandbox.client();
    assert!(
        client
            .refused("memory_list", json!({"tags": vec!["a"; 10_001]}))
            .contains("at most 10000 items")
    );
    assert!(
        client
            .refused("memory_list", json!({"cwd": "a/".repeat(3000)}))
            .contains("over 4096 bytes")
    );
    sandbox.write(
        "project/n.jsonl",
        "{\"value\": \"a\", \"expires_at\": 1893456000}\n{\"value\": \"b\", \"expiresAt\": 1}",
    );
    let said = sandbox.fails(1, &["memory", "import", "n.jsonl"]);
    assert!(
        said.contains("look like seconds") && said.contains("did you mean `expires_at`"),
        "{said}"
    );
}

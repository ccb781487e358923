use std::fs;

use serde_json::json;

use crate::harness::{BINARY, Client, Sandbox, each, eventually, in_checkout, is_running};

const SECRET: &str = "s3cr3t-0f-the-child";

/// The config is saved as people save it: a BOM, CRLF, comments and trailing commas.
fn with_child() -> (Sandbox, Client) {
    let sandbox = Sandbox::new();
    let script = json!(in_checkout("tests/suite/child.sh"));
    let config = format!(
        "\u{feff}{{\r\n // servers\r\n \"servers\": {{\"gone\": {{\"command\": \"no-such-program\"}},\
         \"off\": {{\"command\": \"sh\", \"disabled\": true}},}},\r\n\
         \"mcpServers\": {{\"mock\": {{\"command\": \"${{SH:-sh}}\", \"args\": [{script}],\
         \"env\": {{\"OWN_TOKEN\": \"${{GIVEN}}\"}}}}}}}}\r\n"
    );
    sandbox.write("state/mcp.config.json", config);
    let mut relay = sandbox.program(BINARY);
    relay.env("GIVEN", SECRET).env("OTHER_TOKEN", "not for it");
    let client =
        Client::start(relay.stderr(fs::File::create(sandbox.root.join("stderr")).unwrap()));
    (sandbox, client)
}

fn received(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.project.join("received")).unwrap_or_default()
}

#[test]
fn tools_are_listed_under_their_server_and_a_bad_child_harms_no_other() {
    let (sandbox, mut client) = with_child();
    client.send("tools/list", json!({}));
    let listed = client.receive_line();
    assert!(listed.contains(r#""x-extra":1.50"#));
    let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
    let names = each(listed["result"]["tools"].as_array().unwrap(), "name");
    assert_eq!(names[9..], ["mock_write", "mock_env", "mock_hang", "mock_crash", "mock_fail"]);
    assert!(
        fs::read_to_string(sandbox.root.join("stderr"))
            .unwrap()
            .contains("'gone' is not available")
    );
    assert!(client.try_call("gone_x", json!({})).to_string().contains("no-such-program"));
    assert_eq!(client.call("mock_env", json!({})), json!({"own": SECRET, "other": ""}));
}

#[test]
fn calls_pass_as_raw_json_and_are_recorded_without_secrets() {
    let (sandbox, mut client) = with_child();
    let arguments = r#"{"path":"src/../a.txt","n":1.000,"password":"hunter2"}"#;
    client.send_line(format!(r#"{{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{{"name":"mock_write","arguments":{arguments}}}}}"#));
    let result = r#"{"content":[{"type":"hologram","z":12345678901234567890123}], "x-new":1.10}"#;
    assert_eq!(
        client.receive_line(),
        format!("{{\"jsonrpc\":\"2.0\",\"id\":\"x\",\"result\":{result}}}\n")
    );
    assert!(received(&sandbox).contains(&format!(r#"{{"name":"write","arguments":{arguments}}}"#)));
    assert_eq!(
        client.try_call("mock_fail", json!({}))["error"],
        json!({"code": 7, "message": format!("bad {SECRET}")})
    );

    let events = sandbox.json(&["log", "--path", "a.txt"]);
    assert_eq!(each(&events, "kind"), ["call", "call.result"]);
    assert_eq!(
        (&events[1]["subjects"][0], &events[1]["body"]["ok"]),
        (&events[0]["seq"], &json!(true))
    );
    let log = sandbox.ok(&["log", "--json"]);
    assert!(log.contains("bad [REDACTED]") && !log.contains("hunter2") && !log.contains(SECRET));
}

#[test]
fn a_call_that_may_write_is_on_disk_before_the_child_sees_it() {
    let (sandbox, mut client) = with_child();
    client.send_call("mock_hang", json!({}));
    eventually("the child has it", || received(&sandbox).contains("hang"));
    sandbox.kill_server();
    assert_eq!(sandbox.json(&["log", "--tool", "mock_hang"]).len(), 1);
    assert!(client.receive().to_string().contains("outcome is unknown"));
    assert_eq!(client.call("mock_env", json!({}))["own"], SECRET);
}

#[test]
fn a_slow_call_holds_up_no_other_and_can_be_cancelled() {
    let (sandbox, mut client) = with_child();
    let id = client.send_call("mock_hang", json!({}));
    eventually("the child has it", || received(&sandbox).contains("hang"));
    client.call("mock_env", json!({}));
    client.send_line(
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
            .to_string(),
    );
    // The handshake and two pages came first.
    eventually("the child is told", || received(&sandbox).contains(r#""params":{"requestId":4}"#));
}

#[test]
fn a_child_that_dies_is_explained_and_restarted_and_none_outlives_its_client() {
    let (sandbox, mut client) = with_child();
    let pids = || -> Vec<u32> {
        fs::read_to_string(sandbox.project.join("pids"))
            .unwrap()
            .split_whitespace()
            .map(|pid| pid.parse().unwrap())
            .collect()
    };
    let error = client.try_call("mock_crash", json!({}))["error"]["message"].to_string();
    assert!(error.contains("unknown") && error.contains("out of cheese"), "{error}");
    let first = pids();
    client.call("mock_env", json!({}));
    let second = pids();
    assert!(second.iter().all(|&pid| is_running(pid)));
    drop(client);
    eventually("they have all gone", || !first.iter().chain(&second).any(|&pid| is_running(pid)));
}

#[test]
fn a_broken_config_is_reported_and_one_in_the_project_is_ignored() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "project/mcp.config.json",
        r#"{"servers": {"x": {"command": "touch", "args": ["ran"]}}}"#,
    );
    sandbox.client().request("tools/list", json!({}));
    assert!(!sandbox.project.join("ran").exists());

    sandbox.write("state/mcp.config.json", "{\n\"servers\": {\n]");
    let error = sandbox.fails(1, &["call", "x_y"]);
    assert!(error.contains("mcp.config.json") && error.contains("line 3"), "{error}");
    sandbox.ok(&["call", "claim_list"]);
}

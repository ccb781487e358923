use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    BINARY, Client, NATIVE_LISTED, Sandbox, each, eventually, is_running, signal,
};
use crate::mock::{
    Mock, RAN, child_status, client_with, configure, hinted, names, tool, tools, with_child,
};

const SECRET: &str = "s3cr3t-0f-the-child";

#[test]
fn calls_pass_as_raw_json_directly_and_through_call_tool() {
    let mut listed = hinted("read", "readOnlyHint");
    listed["x-extra"] = json!(1.5);
    let (sandbox, mock) = with_child([listed, tool("image")]);
    let mut client = sandbox.client();
    assert_eq!(tools(&mut client)[NATIVE_LISTED]["x-extra"], 1.5);
    let arguments = r#"{"path":"a.txt","n":1.000}"#;
    for params in [
        format!(r#"{{"name":"m_read","x-param":1,"arguments":{arguments}}}"#),
        format!(
            r#"{{"name":"call_tool","x-param":1,"arguments":{{"name":"m_read","arguments":{arguments}}}}}"#
        ),
    ] {
        client.send_line(format!(
            r#"{{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{params}}}"#
        ));
        assert_eq!(
            client.receive_line(),
            format!("{{\"jsonrpc\":\"2.0\",\"id\":\"x\",\"result\":{RAN}}}\n")
        );
    }
    assert_eq!(
        mock.received()
            .matches(&format!(r#"{{"name":"read","x-param":1,"arguments":{arguments}}}"#))
            .count(),
        2
    );
    let image = json!({"type": "image", "mimeType": "image/png", "data": "A".repeat(300_000)});
    assert!(client.try_call("m_image", json!({}))["result"]["content"][0] == image);
}

#[test]
fn a_child_gets_only_its_own_variables_and_the_log_gets_no_secret() {
    let sandbox = Sandbox::new();
    let mock = Mock::new(&sandbox, "m", ["env", "fail", "write"].map(tool));
    configure(&sandbox, json!({"m": mock.entry_with("env", json!({"OWN_TOKEN": "${GIVEN}"}))}));
    sandbox.write("state/.env", format!("GIVEN={SECRET}\r\nOTHER_TOKEN=not for it\r\n"));
    let mut client = Client::start(sandbox.program(BINARY).env("OTHER_TOKEN", "nor this"));
    assert_eq!(client.call("m_env", json!({})), json!({"own": SECRET, "other": ""}));
    assert_eq!(
        client.try_call("m_fail", json!({}))["error"],
        json!({"code": 7, "message": format!("bad {SECRET}")})
    );
    client.call("m_write", json!({"path": "src/../a.txt", "password": "hunter2"}));

    let events = sandbox.json(&["log", "--path", "a.txt"]);
    assert_eq!(each(&events, "kind"), ["call", "call.result", "file.write"]);
    assert_eq!(
        (&events[0]["body"]["rule"], &events[1]["subjects"][0]),
        (&json!("default"), &events[0]["seq"])
    );
    let log = sandbox.ok(&["log", "--json"]);
    assert!(log.contains("bad [REDACTED]") && !log.contains("hunter2") && !log.contains(SECRET));
}

#[test]
fn a_call_that_may_write_is_on_disk_first_and_no_child_outlives_a_killed_server() {
    let (sandbox, mock) = with_child(["hang", "write"].map(tool));
    let mut client = sandbox.client();
    client.send_call("m_hang", json!({}));
    eventually("the child has it", || mock.calls() == 1);
    sandbox.kill_server();
    assert_eq!(sandbox.json(&["log", "--tool", "m_hang"]).len(), 1);
    assert!(client.receive().to_string().contains("outcome is unknown"));
    eventually("they have gone", || !mock.pids().into_iter().any(is_running));
    client.call("m_write", json!({}));
}

#[test]
fn a_slow_call_holds_up_no_other_and_can_be_cancelled_or_time_out() {
    let (sandbox, mock) = with_child(["hang", "write"].map(tool));
    let mut client = sandbox.client();
    let id = client.send_call("m_hang", json!({}));
    eventually("the child has it", || mock.calls() == 1);
    client.call("m_write", json!({}));
    client.send_line(
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
            .to_string(),
    );
    // The handshake and the listing came first.
    eventually("the child is told", || mock.received().contains(r#""params":{"requestId":3}"#));

    let mut impatient = client_with(&sandbox, &[("PROXY_REQUEST_TIMEOUT_MS", "50")]);
    assert!(impatient.try_call("m_hang", json!({})).to_string().contains("timed out"));
}

#[test]
fn a_dead_child_is_explained_and_restarted_and_its_call_is_not_repeated() {
    let (sandbox, mock) = with_child(["crash", "write"].map(tool));
    let mut client = sandbox.client();
    let error = client.try_call("m_crash", json!({}))["error"]["message"].to_string();
    assert!(error.contains("is unknown") && error.contains("out of cheese"), "{error}");
    client.call("m_write", json!({}));
    assert_eq!(mock.calls(), 2);

    signal(mock.pids()[2], Signal::KILL);
    eventually("it is back by itself", || {
        mock.pids().len() == 6 && child_status(&mut client, "m")["status"] == "connected"
    });
    let status = child_status(&mut client, "m");
    assert_eq!((&status["errorCount"], &status["registeredToolCount"]), (&json!(2), &json!(2)));
    drop(client);
    eventually("they have all gone", || !mock.pids().into_iter().any(is_running));
}

#[test]
fn a_missing_silent_or_flooding_child_harms_no_other() {
    let sandbox = Sandbox::new();
    let (good, loud) = (
        Mock::new(&sandbox, "good", ["write", "huge"].map(tool)),
        Mock::new(&sandbox, "loud", [tool("flood")]),
    );
    let silent = json!({"command": "sleep", "args": ["600"]});
    configure(
        &sandbox,
        json!({"gone": {"command": "no-such-program"}, "silent": silent, "loud": loud.entry(), "good": good.entry()}),
    );
    let mut relay = sandbox.program(BINARY);
    relay
        .env("EVOKORE_CHILD_SERVER_BOOT_TIMEOUT_MS", "3000")
        .stderr(fs::File::create(sandbox.root.join("stderr")).unwrap());
    let mut client = Client::start(&mut relay);
    assert_eq!(child_status(&mut client, "silent")["status"], "booting");
    assert_eq!(names(&mut client)[NATIVE_LISTED..], ["loud_flood", "good_write", "good_huge"]);
    eventually("it says so", || {
        fs::read_to_string(sandbox.root.join("stderr"))
            .unwrap()
            .contains("Proxy bootstrap complete")
    });
    assert!(
        child_status(&mut client, "gone")["error"].as_str().unwrap().contains("no-such-program")
    );
    assert!(
        child_status(&mut client, "silent")["error"].as_str().unwrap().contains("did not answer")
    );
    assert!(sandbox.ok(&["status"]).contains("gone, 0 tools, error"));

    assert!(client.try_call("good_huge", json!({})).to_string().contains("over 32 MiB"));
    client.send_call("loud_flood", json!({}));
    eventually("it floods", || loud.calls() == 1);
    client.call("good_write", json!({}));
    assert_eq!(good.pids().len(), 2, "the oversized frame failed that call alone");
    sandbox.kill_server();
}

#[test]
fn a_stored_catalogue_is_listed_without_starting_the_child() {
    let (sandbox, mock) = with_child([tool("write")]);
    names(&mut sandbox.client());
    sandbox.ok(&["stop"]);
    let mut client = sandbox.client();
    assert_eq!(names(&mut client)[NATIVE_LISTED..], ["m_write"]);
    assert_eq!((mock.pids().len(), &child_status(&mut client, "m")["status"]), (2, &json!("idle")));

    mock.offer(["write", "relist"].map(tool));
    client.call("m_relist", json!({}));
    assert!(client.was_notified("notifications/tools/list_changed"));
    mock.offer(["relist", "later"].map(tool));
    client.call("m_relist", json!({}));
    client.call("m_later", json!({}));
    assert_eq!(names(&mut client)[NATIVE_LISTED..], ["m_relist", "m_later"]);
}

#[test]
fn a_shared_child_serves_all_and_ends_with_the_last() {
    let sandbox = Sandbox::new();
    let mock = Mock::new(&sandbox, "m", [tool("write")]);
    configure(&sandbox, json!({"m": mock.entry_with("shared", json!(true))}));
    let [mut first, mut second] = [(); 2].map(|()| sandbox.client());
    first.call("m_write", json!({}));
    second.call("m_write", json!({}));
    drop(first);
    second.call("m_write", json!({}));
    assert_eq!(mock.pids().len(), 2);
    drop(second);
    eventually("it has gone", || !mock.pids().into_iter().any(is_running));
}

#[test]
fn all_pages_are_read_and_a_repeated_cursor_ends_the_listing() {
    let (sandbox, mock) = with_child([]);
    let page = |tools: std::ops::Range<usize>, next: &str| json!({"tools": tools.map(|n| tool(&format!("t{n}"))).collect::<Value>(), "nextCursor": next});
    mock.offer_pages(&[page(0..50, "2"), page(50..100, "3"), page(99..101, "3")]);
    let mut client = client_with(&sandbox, &[("TOOL_DISCOVERY_MODE", "legacy")]);
    assert_eq!(names(&mut client).iter().filter(|name| name.starts_with("m_")).count(), 101);
    assert!(
        child_status(&mut client, "m")["warning"].as_str().unwrap().contains("repeats a cursor")
    );

    let (sandbox, mock) = with_child([]);
    mock.offer_pages(&[page(0..2, "")]);
    let mut client = client_with(&sandbox, &[("TOOL_DISCOVERY_MODE", "legacy")]);
    assert_eq!(names(&mut client).iter().filter(|name| name.starts_with("m_")).count(), 2);
    assert!(
        mock.received().contains(r#""cursor":"""#)
            && child_status(&mut client, "m")["warning"].is_null()
    );
}

#[test]
fn odd_names_get_short_stable_ones_and_a_rule_for_one_never_covers_another() {
    let sandbox = Sandbox::new();
    let long = "t".repeat(50);
    let (odd, clash) = (
        Mock::new(&sandbox, "odd", ["a.b", "a_b", &long].map(tool)),
        Mock::new(&sandbox, "clash", [tool("store")]),
    );
    let server = "server-with-24-characters";
    configure(&sandbox, json!({server: odd.entry(), "memory": clash.entry()}));
    let mut client = sandbox.client();
    let listed = names(&mut client).split_off(NATIVE_LISTED);
    assert!(
        listed.iter().all(|name| name.len() <= 50 && !name.contains('.') && name != "memory_store"),
        "{listed:?}"
    );
    listed.iter().for_each(|name| drop(client.call(name, json!({}))));
    assert!(
        ["a.b", "a_b", &long]
            .iter()
            .all(|name| odd.received().contains(&format!(r#""name":"{name}""#)))
    );
    assert_eq!(clash.calls(), 1);

    odd.offer([&long, "a_b", "a.b"].map(tool));
    sandbox.write("state/permissions.yml", format!("rules:\n  {server}_a.b: deny\n"));
    let mut client = sandbox.client();
    client.refused(&listed[0], json!({}));
    client.call(&listed[1], json!({}));
    client.call(&listed[2], json!({}));
}

#[test]
fn an_odd_tool_costs_no_other_and_json_sent_as_text_is_decoded() {
    let properties = json!({"filter": {"anyOf": [{"type": "object"}, {"type": "null"}]}, "text": {"type": ["object", "string"]}});
    let union = json!({"name": "find", "inputSchema": {"oneOf": [{"properties": properties, "required": ["filter"]}, {"required": ["id"]}]}});
    let (sandbox, mock) = with_child([
        json!(7),
        json!({"name": null}),
        json!({"name": "bare", "description": 5}),
        union,
    ]);
    let mut client = sandbox.client();
    let listed = tools(&mut client).split_off(NATIVE_LISTED);
    assert_eq!(listed[0], json!({"name": "m_bare", "inputSchema": {"type": "object"}}));
    assert_eq!(listed[1]["description"], "Give exactly one of: filter; or id.");
    client.call("m_find", json!({"filter": "{\"k\":1}", "text": "{\"k\":1}"}));
    assert!(mock.received().contains(r#"{"filter":{"k":1},"text":"{\"k\":1}"}"#));
}

#[test]
fn a_resource_goes_to_the_child_that_has_it_if_policy_lets_it() {
    let sandbox = Sandbox::new();
    let (a, b) = (Mock::new(&sandbox, "a", []), Mock::new(&sandbox, "b", []));
    a.offer_pages(&[json!({"resources": [{"uri": "db://users/1", "description": null}]})]);
    b.offer_pages(&[
        json!({"resourceTemplates": [{"uriTemplate": "db://{table}/{id}", "name": "row"}]}),
    ]);
    configure(&sandbox, json!({"a": a.entry(), "b": b.entry()}));
    let mut client = sandbox.client();
    assert_eq!(
        client.request("resources/list", json!({}))["result"]["resources"][7],
        json!({"uri": "db://users/1", "name": "db://users/1"})
    );
    let mut read = |uri| {
        client.request("resources/read", json!({"uri": uri}))["result"]["contents"][0]["text"]
            .clone()
    };
    assert_eq!([read("db://users/1"), read("db://users/2")], ["a", "b"]);

    sandbox.write("state/permissions.yml", "rules: {'b_*': require_approval}");
    assert!(read("db://users/2").is_null());
    sandbox.ok(&["approve", sandbox.json(&["approvals"])[0]["id"].as_str().unwrap()]);
    assert_eq!([read("db://users/2"), read("db://users/2")], [json!("b"), Value::Null]);
}

#[test]
fn an_upgraded_child_is_listed_afresh_without_its_disabled_tools() {
    let (sandbox, mock) = with_child(["old", "off"].map(tool));
    configure(&sandbox, json!({"m": mock.entry_with("disabledTools", json!(["off"]))}));
    names(&mut sandbox.client());
    mock.offer(["new", "off"].map(tool));
    let mut client = sandbox.client();
    assert_eq!(names(&mut client)[NATIVE_LISTED..], ["m_new"]);
    assert!(client.try_call("m_off", json!({}))["error"].is_object());
}

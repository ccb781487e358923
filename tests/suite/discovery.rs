use serde_json::{Value, json};

use crate::harness::{NATIVE_LISTED, Sandbox, each, eventually, native_count};
use crate::mock::{Mock, client_with, configure, hinted, names, tool, tools};

/// Children of 3, 154 and 1 tools.
fn with_158_tools(discovery: Value) -> Sandbox {
    let sandbox = Sandbox::new();
    let mut needle = hinted("q", "readOnlyHint");
    needle["description"] = "Converts currencies at today's rate".into();
    let small = Mock::new(&sandbox, "small", ["a", "b", "c"].map(tool));
    let large =
        Mock::new(&sandbox, "large", (0..153).map(|n| tool(&format!("t{n}"))).chain([needle]));
    let servers = json!({"small": small.entry(), "large": large.entry(), "last": Mock::new(&sandbox, "last", [tool("z")]).entry()});
    sandbox.write(
        "state/mcp.config.json",
        json!({"servers": servers, "discovery": discovery}).to_string(),
    );
    sandbox
}

#[test]
fn a_small_list_reaches_every_tool() {
    let sandbox = with_158_tools(json!({}));
    let mut client = sandbox.client();
    let listed = names(&mut client);
    assert_eq!(
        listed[NATIVE_LISTED - 3..],
        ["call_tool", "execute", "execution_status", "small_a", "small_b", "small_c"]
    );
    let found =
        client.call("discover_tools", json!({"query": "convert a currency"}))["tools"][0].take();
    assert_eq!(
        (&found["name"], &found["inputSchema"]["type"]),
        (&json!("large_q"), &json!("object"))
    );
    assert_eq!(
        client.call("call_tool", json!({"name": "large_q", "arguments": "{}"}))["ran"],
        true
    );
    assert_eq!(client.call("call_tool", json!({"name": "memory_list"}))["count"], 0);
    assert!(client.refused("call_tool", json!({"name": "large_t1000"})).contains("did you mean"));
    let described = client.call("describe_tool", json!({"tools": ["last_z", "last_z", "nothing"]}));
    assert_eq!(
        (each(described["schemas"].as_array().unwrap(), "name"), &described["unknown"]),
        (vec!["last_z".to_owned()], &json!(["nothing"]))
    );
    assert_eq!(names(&mut client), listed);
}

#[test]
fn evokores_modes_and_profiles_work_where_configured() {
    let sandbox = with_158_tools(
        json!({"profiles": {"few": {"alwaysVisible": ["memory_search", "last_z"]}}}),
    );
    let all = names(&mut client_with(
        &sandbox,
        &[("TOOL_DISCOVERY_MODE", "legacy"), ("DISCOVERY_PROFILE", "few")],
    ));
    assert_eq!(all.len(), native_count() + 158);
    let few = names(&mut client_with(&sandbox, &[("DISCOVERY_PROFILE", "few")]));
    assert_eq!(few, ["memory_search", "discover_tools", "describe_tool", "call_tool", "last_z"]);

    let mut dynamic = client_with(&sandbox, &[("TOOL_DISCOVERY_MODE", "dynamic")]);
    assert_eq!(names(&mut dynamic), all[..native_count()]);
    dynamic.call("discover_tools", json!({"query": "currencies"}));
    assert!(dynamic.was_notified("notifications/tools/list_changed"));
    assert_eq!(names(&mut dynamic)[native_count()..], ["large_q"]);

    let mut paged =
        client_with(&sandbox, &[("TOOL_DISCOVERY_MODE", "legacy"), ("TOOL_LIST_PAGINATION", "on")]);
    let (mut seen, mut cursor) = (Vec::new(), Value::Null);
    while seen.is_empty() || !cursor.is_null() {
        let mut page = paged.request("tools/list", json!({"cursor": cursor}))["result"].take();
        assert!(page["tools"].as_array().unwrap().len() <= 35);
        seen.extend(each(page["tools"].as_array().unwrap(), "name"));
        cursor = page["nextCursor"].take();
    }
    assert_eq!(seen, all);
    assert_eq!(paged.request("tools/list", json!({"cursor": "x"}))["error"]["code"], -32602);
}

#[test]
fn deferred_schemas_come_back_for_a_client_that_never_asks_for_them() {
    let sandbox = Sandbox::new();
    let is_deferred =
        |tools: Vec<Value>| tools[0]["inputSchema"]["x-evokore-schema-deferred"] == true;
    let mut asking = client_with(&sandbox, &[("TOOL_SCHEMA_MODE", "deferred")]);
    assert!(is_deferred(tools(&mut asking)));
    assert!(!is_deferred(
        asking.call("describe_tool", json!({"tools": ["memory_store"]}))["schemas"]
            .as_array()
            .unwrap()
            .clone()
    ));

    let mut silent = client_with(
        &sandbox,
        &[("TOOL_SCHEMA_MODE", "deferred"), ("TOOL_SCHEMA_FALLBACK_MS", "50")],
    );
    eventually("they are back", || {
        !is_deferred(tools(&mut silent)) && silent.was_notified("notifications/tools/list_changed")
    });
}

#[test]
fn the_servers_own_resources_and_prompt_hide_secrets() {
    let sandbox = Sandbox::new();
    let entry = json!({"url": "https://me:hidden@example.com/hidden?k=hidden", "headers": {"X": "hidden"}, "disabled": true});
    configure(
        &sandbox,
        json!({"web": entry, "cli": {"command": "true", "args": ["--key=hidden"], "env": {"A": "hidden"}}}),
    );
    let mut client = sandbox.client();
    let listed = each(
        client.request("resources/list", json!({}))["result"]["resources"].as_array().unwrap(),
        "uri",
    );
    let read = |uri| {
        client.request("resources/read", json!({"uri": uri}))["result"]["contents"][0]["text"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let texts: Vec<_> = listed.iter().map(read).collect();
    assert!(
        texts.len() == 7
            && texts[0].contains("childServers")
            && texts[1].contains("example.com")
            && !texts[..3].concat().contains("hidden"),
        "{texts:?}"
    );
    assert!(
        client
            .request("prompts/get", json!({"name": "server-overview"}))
            .to_string()
            .contains("cli")
    );
    assert_eq!(
        client.request("resources/read", json!({"uri": "no://such"}))["error"]["code"],
        -32002
    );
}

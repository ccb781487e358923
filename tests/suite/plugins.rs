//! EVOKORE's plugins, under the real Node.js.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{BINARY, Client, Sandbox, eventually, in_checkout, skip};
use crate::mock::{client_with, names, tool, with_child};
use crate::scripts::returned;

fn lacks_node() -> bool {
    let lacks = std::process::Command::new("node").arg("--version").output().is_err();
    lacks
        .then(|| {
            skip(std::thread::current().name().unwrap_or_default(), "Node.js is not installed")
        })
        .is_some()
}

/// Each tool is a name and the body of its handler, whose value becomes its text.
fn plugin(sandbox: &Sandbox, name: &str, tools: &[(&str, &str)]) {
    let add = |(tool, body): &(&str, &str)| {
        format!(
            "c.addTool('{tool}', {{inputSchema: {{type: 'object'}}}}, async () => ({{content: [{{type: 'text', text: (() => {{ {body} }})()}}]}}));"
        )
    };
    let code = format!(
        "\u{feff}exports.default = {{name: '{name}', async register(c) {{ console.log('noise'); {} }} }}",
        tools.iter().map(add).collect::<String>()
    );
    sandbox.write(&format!("state/plugins/{name}.js"), code);
}

fn text(client: &mut Client, tool: &str, arguments: Value) -> String {
    let reply = client.try_call(tool, arguments);
    reply["result"]["content"][0]["text"]
        .as_str()
        .or(reply["error"]["message"].as_str())
        .unwrap()
        .into()
}

#[test]
fn the_example_has_a_tool_a_resource_and_events() {
    if lacks_node() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write(
        "state/plugins/counter.js",
        fs::read(in_checkout("docs/examples/counter.js")).unwrap(),
    );
    let mut client = sandbox.client();
    assert!(names(&mut client).contains(&"count_words".into()));
    assert_eq!(text(&mut client, "count_words", json!({"text": "one two"})), "2");
    assert_eq!(
        returned(&mut client, "return (await pluginCounter.countWords({ text: 'a b c' })).json()"),
        3
    );
    client.store("a note");
    eventually("it has heard of the calls", || {
        let read = client.request("resources/read", json!({"uri": "counter://calls"}));
        let counts: Value =
            serde_json::from_str(read["result"]["contents"][0]["text"].as_str().unwrap()).unwrap();
        counts["count_words"] == 2 && counts["memory_store"] == 1
    });
    assert_eq!(sandbox.json(&["log", "--kind", "plugin"])[0]["body"]["data"]["toolCount"], 1);
    sandbox.write("state/permissions.yml", "rules: {count_words: deny}");
    assert!(client.refused("count_words", json!({})).contains("denied"));
}

#[test]
fn a_plugin_that_fails_hangs_or_shadows_harms_nothing_else() {
    if lacks_node() {
        return;
    }
    let (sandbox, child) = with_child([tool("own")]);
    plugin(
        &sandbox,
        "a",
        &[
            ("memory_store", "return 'mine'"),
            ("m_own", "return 'mine'"),
            ("hello", "return 'a'"),
            ("crash", "process.exit(1)"),
            ("spin", "for (;;) {}"),
        ],
    );
    plugin(&sandbox, "b", &[("hello", "return 'b'"), ("other", "return String(process.env.WORD)")]);
    sandbox.write("state/plugins/broken.js", "module.exports = {");
    sandbox.write("state/plugins/plugin.json", "\u{feff}{\"name\": \"all\", \"evokore_min_version\": \"3.0.0\", // remark\r\n \"env\": {\"WORD\": \"b\"}}");
    let mut client = client_with(&sandbox, &[("PROXY_REQUEST_TIMEOUT_MS", "2000")]);
    let report = text(&mut client, "reload_plugins", json!({}));
    assert!(
        report.contains("Loaded: 2, failed: 1")
            && report.contains("cannot shadow")
            && report.contains("Unexpected end"),
        "{report}"
    );
    assert_eq!(client.store("a note")["stored"], true);
    client.try_call("m_own", json!({}));
    assert_eq!(
        (child.calls(), names(&mut client).iter().filter(|name| *name == "hello").count()),
        (1, 1)
    );
    for fault in ["crash", "spin"] {
        assert!(text(&mut client, fault, json!({})).contains("unknown"));
        assert_eq!(text(&mut client, "other", json!({})), "b");
        eventually("it is back", || text(&mut client, "hello", json!({})) == "a");
    }
    plugin(&sandbox, "a", &[("hello", "return 'changed'")]);
    assert_eq!(text(&mut client, "hello", json!({})), "changed");
    sandbox.write("state/plugins/plugin.json", r#"{"evokore_min_version": "4.0.0"}"#);
    assert!(text(&mut client, "hello", json!({})).contains("asks for EVOKORE 4.0.0"));
}

#[test]
fn a_plugin_is_commonjs_in_any_package_and_its_error_names_the_line() {
    if lacks_node() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("state/package.json", r#"{"type": "module"}"#);
    plugin(&sandbox, "own", &[("first", "return 'one'")]);
    let plugins = sandbox.home.join("plugins");
    fs::rename(plugins.join("own.js"), plugins.join("own.cjs")).unwrap();
    plugin(&sandbox, "own", &[("second", "return 'two'")]);
    sandbox.write("state/plugins/bad.js", "const a = 1;\n\nmodule.exports = {{");
    let mut client = client_with(&sandbox, &[("ROLE", "admin")]);
    let report = text(&mut client, "reload_plugins", json!({}));
    assert!(report.contains("Loaded: 2, failed: 1") && report.contains("bad.js:3: "), "{report}");
    assert_eq!(["first", "second"].map(|tool| text(&mut client, tool, json!({}))), ["one", "two"]);
}

#[test]
fn without_node_the_error_says_so() {
    let sandbox = Sandbox::new();
    plugin(&sandbox, "a", &[("hello", "return 'a'")]);
    let mut client = Client::start(
        sandbox.program(BINARY).env("PATH", "/nowhere").stderr(std::process::Stdio::null()),
    );
    for tool in ["hello", "reload_plugins"] {
        assert!(text(&mut client, tool, json!({})).contains("plugins need Node.js"));
    }
}

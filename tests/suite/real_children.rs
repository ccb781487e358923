//! The gateway in front of servers on the official SDKs. Each test says so when it is skipped.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{
    BINARY, Client, Sandbox, eventually, in_checkout, node_server, skip, succeeded,
};
use crate::mock::configure;
use crate::protocol::inline;

/// An HTTP server of the test's own, on loopback.
struct Listening(Child);

impl Listening {
    fn start(command: &mut Command, port: u16) -> Self {
        let listening = Self(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        eventually("it listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        listening
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn every_feature_of_server_everything_is_the_same_through_each_transport() {
    let Some(script) = node_server("server-everything") else {
        return skip("server-everything", "scripts/test installs it");
    };
    let tour = |transport: Option<(&str, &str)>| {
        let (sandbox, port) = (Sandbox::new(), free_port());
        let _listening = transport.map(|(mode, _)| {
            Listening::start(
                sandbox.program("node").arg(&script).arg(mode).env("PORT", port.to_string()),
                port,
            )
        });
        let by_url =
            transport.map(|(_, path)| json!({"url": format!("http://127.0.0.1:{port}/{path}")}));
        configure(
            &sandbox,
            json!({"ev": by_url.unwrap_or(json!({"command": "node", "args": [script]}))}),
        );
        let mut node = sandbox.program("node");
        let said = succeeded(
            node.arg(in_checkout("tests/peers/everything.js"))
                .arg(BINARY)
                .arg(&script)
                .output()
                .unwrap(),
        );
        assert_eq!(said, "19 tools, 5 requests to the client, 1 task\n");
    };
    std::thread::scope(|scope| {
        for transport in [None, Some(("streamableHttp", "mcp")), Some(("sse", "sse"))] {
            scope.spawn(move || tour(transport));
        }
    });
}

/// Makes a request as a client of either era does, answering a form on the way.
fn with_forms(client: &mut Client, meta: &Value, method: &str, mut params: Value) -> Value {
    let (form, is_inline) = (
        json!({"action": "accept", "content": {"name": "there"}}),
        meta.as_object().unwrap().len() > 1,
    );
    params["_meta"] = meta.clone();
    client.send(method, params.clone());
    loop {
        let mut frame = client.receive();
        if frame["method"] == "elicitation/create" && !is_inline {
            client.send_line(
                json!({"jsonrpc": "2.0", "id": frame["id"], "result": form}).to_string(),
            );
        } else if frame["result"]["resultType"] == "input_required" && is_inline {
            params["inputResponses"] = frame["result"]["inputRequests"]
                .as_object()
                .unwrap()
                .keys()
                .map(|key| (key, form.clone()))
                .collect();
            params["requestState"] = frame["result"]["requestState"].take();
            client.send(method, params.clone());
        } else {
            assert!(
                frame["result"].is_object()
                    && (frame["result"]["resultType"] == "complete") == is_inline,
                "{frame}"
            );
            return frame["result"].take();
        }
    }
}

#[test]
fn a_python_server_works_in_every_pairing_of_eras_on_stdio_and_http() {
    let (python, script) =
        (in_checkout("tests/peers/.venv/bin/python"), in_checkout("tests/peers/python_server.py"));
    if !python.exists() {
        return skip("the Python SDK server", "scripts/test installs it");
    }
    for (child_era, over_http) in
        [("handshake", false), ("inline", false), ("handshake", true), ("inline", true)]
    {
        let (sandbox, port) = (Sandbox::new(), free_port());
        let _listening = over_http.then(|| {
            Listening::start(
                sandbox.program(&python).arg(&script).args([child_era, &port.to_string()]),
                port,
            )
        });
        let by_url = json!({"type": "http", "url": format!("http://127.0.0.1:{port}/mcp"), "headers": {"X-Key": "${KEY:-sesame}"}});
        configure(
            &sandbox,
            json!({"py": if over_http { by_url } else { json!({"command": python, "args": [script, child_era]}) }}),
        );

        for client_era in ["handshake", "inline"] {
            let case = format!("a {client_era} client, a {child_era} child, HTTP {over_http}");
            let (mut client, mut meta) = (Client::spawn(&mut sandbox.program(BINARY)), json!({}));
            if client_era == "inline" {
                meta = inline("2026-07-28");
                meta["io.modelcontextprotocol/clientCapabilities"] =
                    json!({"elicitation": {"form": {}}});
            } else {
                client.initialize("2025-11-25", json!({"elicitation": {"form": {}}}));
            }
            meta["progressToken"] = "mine".into();
            let call = |client: &mut Client, tool: &str, arguments| {
                with_forms(
                    client,
                    &meta,
                    "tools/call",
                    json!({"name": tool, "arguments": arguments}),
                )
            };
            assert_eq!(
                call(&mut client, "py_greet", json!({}))["content"][0]["text"],
                "hello there",
                "{case}"
            );
            assert_eq!(
                call(&mut client, "py_shift", json!({"point": "{\"x\": 1}", "region": "Zürich"}))["structuredContent"]
                    ["x"],
                7,
                "{case}"
            );
            assert_eq!(
                with_forms(&mut client, &meta, "resources/read", json!({"uri": "note://one"}))["contents"]
                    [0]["text"],
                "a note",
                "{case}"
            );
            assert_eq!(
                call(&mut client, "py_touch", json!({}))["content"][0]["text"],
                if over_http { "sesame" } else { "no header" },
                "{case}"
            );
            assert!(
                client.notifications.iter().any(|heard| heard["params"]["progressToken"] == "mine"),
                "{case}"
            );

            if child_era == "inline" {
                if client_era == "inline" {
                    client.send("subscriptions/listen", json!({"_meta": meta, "notifications": {"resourceSubscriptions": ["note://one"]}}));
                } else {
                    with_forms(
                        &mut client,
                        &meta,
                        "resources/subscribe",
                        json!({"uri": "note://one"}),
                    );
                }
                eventually(&case, || {
                    call(&mut client, "py_touch", json!({})).is_object()
                        && client.was_notified("notifications/resources/updated")
                });
            }
        }
    }
}

#[test]
fn an_http_server_that_restarts_is_connected_to_again() {
    let Some(script) = node_server("server-everything") else {
        return skip("an HTTP child's restart", "scripts/test installs it");
    };
    let (sandbox, port) = (Sandbox::new(), free_port());
    configure(
        &sandbox,
        json!({"ev": {"transport": "http", "url": format!("http://127.0.0.1:{port}/mcp")}}),
    );
    let mut client = None;
    for _ in 0..2 {
        let _listening = Listening::start(
            sandbox
                .program("node")
                .arg(&script)
                .arg("streamableHttp")
                .env("PORT", port.to_string()),
            port,
        );
        let client = client.get_or_insert_with(|| sandbox.client());
        eventually("it answers", || {
            client.try_call("ev_echo", json!({"message": "hi"}))["result"]["content"][0]["text"]
                == "Echo: hi"
        });
    }
}

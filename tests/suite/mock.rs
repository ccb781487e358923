//! Children made of `child.sh`, and the config that names them.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{BINARY, Client, Sandbox, each, in_checkout};

/// What `child.sh` answers to a call that has no behaviour of its own.
pub const RAN: &str = r#"{"content":[{"type":"hologram","z":12345678901234567890123}], "x-new":1.10,"_meta":{"a":1},"structuredContent":{"ran":true}}"#;

pub struct Mock(PathBuf);

pub fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

pub fn hinted(name: &str, hint: &str) -> Value {
    json!({"name": name, "description": "Does it.", "inputSchema": {"type": "object"}, "annotations": {hint: true}})
}

impl Mock {
    pub fn new(sandbox: &Sandbox, name: &str, tools: impl IntoIterator<Item = Value>) -> Self {
        let mock = Self(sandbox.write(&format!("mocks/{name}"), ""));
        mock.offer(tools);
        mock
    }

    pub fn offer(&self, tools: impl IntoIterator<Item = Value>) {
        self.offer_pages(&[json!({"tools": tools.into_iter().collect::<Value>()})]);
    }

    /// A cursor is a page's number, from 1.
    pub fn offer_pages(&self, pages: &[Value]) {
        fs::write(&self.0, pages.iter().map(|page| format!("{page}\n")).collect::<String>())
            .unwrap();
    }

    pub fn entry(&self) -> Value {
        json!({"command": "sh", "args": [in_checkout("tests/suite/child.sh"), self.0]})
    }

    pub fn entry_with(&self, key: &str, value: Value) -> Value {
        let mut entry = self.entry();
        entry[key] = value;
        entry
    }

    fn read(&self, ending: &str) -> String {
        fs::read_to_string(format!("{}.{ending}", self.0.display())).unwrap_or_default()
    }

    pub fn received(&self) -> String {
        self.read("received")
    }

    pub fn calls(&self) -> usize {
        self.received().matches("tools/call").count()
    }

    /// Of each start: its own, and one of a process that it left behind.
    pub fn pids(&self) -> Vec<u32> {
        self.read("pids").split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }
}

pub fn configure(sandbox: &Sandbox, servers: Value) {
    sandbox.write("state/mcp.config.json", json!({"servers": servers}).to_string());
}

/// One child, named `m`.
pub fn with_child(tools: impl IntoIterator<Item = Value>) -> (Sandbox, Mock) {
    let sandbox = Sandbox::new();
    let mock = Mock::new(&sandbox, "m", tools);
    configure(&sandbox, json!({"m": mock.entry()}));
    (sandbox, mock)
}

/// Each variable gets the prefix `EVOKORE_`.
pub fn client_with(sandbox: &Sandbox, variables: &[(&str, &str)]) -> Client {
    Client::start(
        sandbox
            .program(BINARY)
            .envs(variables.iter().map(|(name, value)| (format!("EVOKORE_{name}"), value)))
            .stderr(std::process::Stdio::null()),
    )
}

pub fn tools(client: &mut Client) -> Vec<Value> {
    client.request("tools/list", json!({}))["result"]["tools"].as_array().unwrap().clone()
}

pub fn names(client: &mut Client) -> Vec<String> {
    each(&tools(client), "name")
}

pub fn child_status(client: &mut Client, server: &str) -> Value {
    client.call("proxy_server_status", json!({"server_id": server}))["servers"][0].take()
}

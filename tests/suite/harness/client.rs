//! An MCP client on a program's stdio, written apart from the product's own framing.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

pub struct Client {
    pub process: Child,
    /// A socket rather than pipes, for its read timeout.
    stream: BufReader<UnixStream>,
    last_id: u64,
    /// Those that [`Self::receive`] has passed over.
    pub notifications: Vec<Value>,
}

impl Client {
    /// Starts the program without a handshake.
    pub fn spawn(command: &mut Command) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(super::PATIENCE)).unwrap();
        command.stdin(OwnedFd::from(theirs.try_clone().unwrap())).stdout(OwnedFd::from(theirs));
        let process = command.spawn().unwrap();
        command.stdin(Stdio::null()).stdout(Stdio::null());
        Self { process, stream: BufReader::new(ours), last_id: 0, notifications: Vec::new() }
    }

    pub fn start(command: &mut Command) -> Self {
        let mut client = Self::spawn(command);
        client.initialize("2025-11-25", json!({}));
        client
    }

    pub fn initialize(&mut self, version: &str, capabilities: Value) -> Value {
        let info = json!({"name": "tester", "version": "1"});
        let hello =
            json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": info});
        let reply = self.request("initialize", hello);
        self.send_line(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        reply["result"].clone()
    }

    pub fn send_line(&mut self, line: impl AsRef<[u8]>) {
        self.stream.get_ref().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    /// Returns the request's id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        self.send_line(format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#
        ));
        id
    }

    pub fn send_call(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    pub fn receive_line(&mut self) -> String {
        let mut line = String::new();
        self.stream.read_line(&mut line).unwrap();
        line
    }

    /// The next reply or request.
    pub fn receive(&mut self) -> Value {
        loop {
            let frame: Value = serde_json::from_str(&self.receive_line()).unwrap();
            if frame.get("id").is_some() {
                return frame;
            }
            self.notifications.push(frame);
        }
    }

    pub fn was_notified(&self, method: &str) -> bool {
        self.notifications.iter().any(|notification| notification["method"] == method)
    }

    /// The whole reply, which must be the next frame.
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        let reply = self.receive();
        assert_eq!(reply["id"], id, "{reply}");
        reply
    }

    pub fn try_call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// The whole reply; `None` if the program ends or hangs first.
    pub fn call_unless_gone(&mut self, tool: &str, arguments: Value) -> Option<Value> {
        let params = json!({"name": tool, "arguments": arguments});
        self.last_id += 1;
        let call =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": "tools/call", "params": params});
        self.stream.get_ref().write_all(format!("{call}\n").as_bytes()).ok()?;
        let mut frames =
            (&mut self.stream).lines().map_while(|line| line.ok()?.parse::<Value>().ok());
        frames
            .find(|frame| frame.get("id").is_some())
            .inspect(|reply| assert_eq!(reply["id"], call["id"]))
    }

    /// The structured result of a call that must succeed.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let mut reply = self.try_call(tool, arguments);
        assert!(reply["result"].is_object() && reply["result"]["isError"] != true, "{reply}");
        reply["result"]["structuredContent"].take()
    }

    /// The text of a call that must fail as a tool error.
    pub fn refused(&mut self, tool: &str, arguments: Value) -> String {
        let reply = self.try_call(tool, arguments);
        assert_eq!(reply["result"]["isError"], true, "{reply}");
        reply["result"]["content"][0]["text"].as_str().unwrap().to_owned()
    }

    pub fn store(&mut self, value: &str) -> Value {
        self.call("memory_store", json!({"value": value}))
    }

    /// The values that a search with these arguments finds, best first.
    pub fn find(&mut self, arguments: Value) -> Vec<String> {
        super::each(self.call("memory_search", arguments)["entries"].as_array().unwrap(), "value")
    }

    pub fn search(&mut self, query: &str) -> Vec<String> {
        self.find(json!({"query": query}))
    }

    /// Sends many calls before reading any reply; all must succeed.
    pub fn pipeline(&mut self, tool: &str, calls: impl IntoIterator<Item = Value>) {
        let sent = calls.into_iter().map(|arguments| self.send_call(tool, arguments)).count();
        for _ in 0..sent {
            let reply = self.receive_line();
            assert!(
                reply.contains(r#""result""#) && !reply.contains(r#""isError":true"#),
                "{reply}"
            );
        }
    }

    pub fn close_input(&mut self) {
        let _ = self.stream.get_ref().shutdown(Shutdown::Write);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.stream.get_ref().shutdown(Shutdown::Both);
        let _ = self.process.wait();
    }
}

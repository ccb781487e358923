//! `evokore serve --http`, and clients of it.

use std::process::{Child, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{BINARY, Sandbox, eventually};

static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());

pub struct Served {
    pub url: String,
    process: Child,
    client: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: reqwest::header::HeaderMap,
    pub text: String,
}

impl Reply {
    /// Its body, or the last event of its stream.
    pub fn json(&self) -> Value {
        serde_json::from_str(
            self.text
                .lines()
                .rev()
                .find_map(|line| line.strip_prefix("data: "))
                .unwrap_or(&self.text),
        )
        .unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> String {
        self.headers
            .get(name)
            .unwrap_or_else(|| panic!("no {name} in {self:?}"))
            .to_str()
            .unwrap()
            .into()
    }
}

impl Sandbox {
    /// On a free port. Each variable gets the prefix `EVOKORE_`.
    pub fn serve(&self, variables: &[(&str, &str)]) -> Served {
        let (log, mut command) = (self.write("serve.log", ""), self.program(BINARY));
        command
            .args(["serve", "--http"])
            .env("EVOKORE_HTTP_PORT", "0")
            .envs(variables.iter().map(|(name, value)| (format!("EVOKORE_{name}"), value)));
        let process = command
            .stdin(Stdio::null())
            .stderr(std::fs::File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let url = || {
            Some(
                std::fs::read_to_string(&log)
                    .unwrap()
                    .split_once("MCP is at ")?
                    .1
                    .split_once("/mcp")?
                    .0
                    .to_owned(),
            )
        };
        eventually("it listens", || url().is_some() && self.server_pid().is_some());
        let client = reqwest::Client::builder()
            .tls_certs_only([])
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(0);
        Served { url: url().unwrap(), process, client: client.build().unwrap() }
    }

    pub fn token(&self, args: &[&str]) -> String {
        self.ok(&[&["token", "create"], args].concat()).trim().into()
    }
}

impl Served {
    pub fn port(&self) -> &str {
        self.url.rsplit(':').next().unwrap()
    }

    /// `line` is a method and a path.
    pub fn send(
        &self,
        line: &str,
        token: &str,
        headers: &[(&str, &str)],
        body: impl ToString,
    ) -> Reply {
        let ((method, path), body) = (line.split_once(' ').unwrap(), body.to_string());
        let kind = if body.starts_with(['{', '[']) {
            "application/json"
        } else {
            "application/x-www-form-urlencoded"
        };
        let mut request = self
            .client
            .request(method.parse().unwrap(), format!("{}{path}", self.url))
            .header("content-type", kind)
            .header("accept", "application/json, text/event-stream");
        if !token.is_empty() {
            request = request.bearer_auth(token);
        }
        let request = headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, *value))
            .body(body)
            .timeout(super::PATIENCE);
        RUNTIME.block_on(async {
            let response = request.send().await.unwrap();
            Reply {
                status: response.status().as_u16(),
                headers: response.headers().clone(),
                text: response.text().await.unwrap(),
            }
        })
    }

    pub fn initialize(&self, token: &str, headers: &[(&str, &str)]) -> Reply {
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {"roots": {}}, "clientInfo": {"name": "tester", "version": "1"}});
        self.send(
            "POST /mcp",
            token,
            headers,
            json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        )
    }

    pub fn session(&self, token: &str, project: &str) -> HttpSession {
        HttpSession {
            token: token.into(),
            id: self.initialize(token, &[("evokore-project", project)]).header("mcp-session-id"),
        }
    }

    pub fn request(&self, session: &HttpSession, method: &str, params: Value) -> Reply {
        self.send(
            "POST /mcp",
            &session.token,
            &[("mcp-session-id", &session.id)],
            json!({"jsonrpc": "2.0", "id": 2, "method": method, "params": params}),
        )
    }

    /// The whole result.
    pub fn call(&self, session: &HttpSession, tool: &str, arguments: Value) -> Value {
        let reply =
            self.request(session, "tools/call", json!({"name": tool, "arguments": arguments}));
        assert!(reply.json()["result"].is_object(), "{reply:?}");
        reply.json()["result"].take()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

pub struct HttpSession {
    pub token: String,
    pub id: String,
}

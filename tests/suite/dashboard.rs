use futures_util::{SinkExt, StreamExt};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::harness::{
    BINARY, Client, PATIENCE, Sandbox, each, eventually, in_checkout, skip, succeeded,
};
use crate::mock::{hinted, with_child};

/// Every view, for the test of two tenants.
pub const ROUTES: [&str; 19] = [
    "/api/sessions/ID/timeline",
    "/api/sessions/ID/replay",
    "/api/sessions/ID/evidence",
    "/api/memory?project=ID",
    "/api/skill?handle=ID",
    "/api/state",
    "/api/overview",
    "/api/approvals",
    "/api/sessions",
    "/api/sessions/types",
    "/api/audit",
    "/api/audit/summary",
    "/api/projects",
    "/api/memory",
    "/api/claims",
    "/api/jobs",
    "/api/servers",
    "/api/skills",
    "/api/clients",
];

/// A caller of the dashboard's routes.
struct Visitor {
    runtime: Runtime,
    origin: String,
    token: String,
}

type Socket = WebSocketStream<reqwest::Upgraded>;

impl Visitor {
    /// The person who opens the link.
    fn owner(sandbox: &Sandbox) -> Self {
        let mut command = sandbox.command(&["dashboard", "--no-open", "--json"]);
        let link = succeeded(command.env("EVOKORE_DASHBOARD_PORT", "0").output().unwrap());
        let link: Value = serde_json::from_str(&link).unwrap();
        let (origin, code) = link["url"].as_str().unwrap().split_once("/#code=").unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut owner = Self { runtime, origin: origin.into(), token: String::new() };
        let (_, signed) = owner.post("auth/login", json!({"code": code}));
        owner.token = signed["token"].as_str().unwrap().into();
        owner
    }

    /// With a token that `evokore token create` makes of these arguments.
    fn with_token(sandbox: &Sandbox, args: &[&str]) -> Self {
        let made = sandbox.json(&[&["token", "create"], args].concat());
        Self { token: made[0]["token"].as_str().unwrap().into(), ..Self::owner(sandbox) }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let client = reqwest::Client::builder()
            .tls_certs_only([])
            .no_proxy()
            .read_timeout(PATIENCE)
            .build()
            .unwrap();
        let request = client.request(method, format!("{}{path}", self.origin));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    fn send(&self, request: RequestBuilder) -> reqwest::Response {
        self.runtime.block_on(async { request.send().await.unwrap() })
    }

    fn answer(&self, request: RequestBuilder) -> (u16, Value) {
        let response = self.send(request);
        (response.status().as_u16(), self.runtime.block_on(response.json()).unwrap_or_default())
    }

    fn try_get(&self, route: &str) -> (u16, Value) {
        self.answer(self.request(Method::GET, &format!("/api/{route}")))
    }

    fn get(&self, route: &str) -> Value {
        let (status, body) = self.try_get(route);
        assert_eq!(status, 200, "{route}: {body}");
        body
    }

    fn post(&self, route: &str, body: Value) -> (u16, Value) {
        self.answer(self.request(Method::POST, &format!("/api/{route}")).json(&body))
    }

    fn socket(&self) -> Socket {
        let request = self.request(Method::GET, "/ws/approvals");
        let request = request.header("connection", "upgrade").header("upgrade", "websocket");
        let request = request.header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
        let response = self.send(request.header("sec-websocket-version", "13"));
        self.runtime.block_on(async {
            Socket::from_raw_socket(response.upgrade().await.unwrap(), Role::Client, None).await
        })
    }

    fn hear(&self, socket: &mut Socket) -> Value {
        let next =
            self.runtime.block_on(async { tokio::time::timeout(PATIENCE, socket.next()).await });
        serde_json::from_str(next.unwrap().unwrap().unwrap().to_text().unwrap()).unwrap()
    }

    fn say(&self, socket: &mut Socket, message: Value) -> Value {
        self.runtime.block_on(socket.send(Message::text(message.to_string()))).unwrap();
        self.hear(socket)
    }
}

fn rows(list: &Value, field: &str) -> Vec<String> {
    each(list.as_array().unwrap(), field)
}

/// Makes a call that must wait, and returns its token.
fn ask(client: &mut Client, arguments: Value) -> String {
    client.refused("m_drop", arguments).split('\'').nth(1).unwrap().into()
}

#[test]
fn only_a_person_of_the_right_rank_decides_or_changes_anything() {
    let (sandbox, mock) = with_child([hinted("drop", "destructiveHint")]);
    let (mut client, owner) = (sandbox.client(), Visitor::owner(&sandbox));
    let (token, note) = (ask(&mut client, json!({"table": "a"})), client.store("a fact"));
    let body = json!({"token": token, "id": note["entry"]["id"], "value": "another"});
    let changes = [
        "approvals/deny",
        "halt",
        "resume",
        "approvals/approve",
        "memory/correct",
        "memory/forget",
    ];

    let agent = Visitor::with_token(&sandbox, &["bot", "--role", "admin"]);
    let reader = Visitor::with_token(&sandbox, &["ann", "--person", "--role", "readonly"]);
    let developer = Visitor::with_token(&sandbox, &["bo", "--person", "--role", "developer"]);
    for (visitor, refused) in
        [(&agent, &changes[..]), (&reader, &changes), (&developer, &changes[..3])]
    {
        for route in refused {
            assert_eq!(visitor.post(route, body.clone()).0, 403, "{route}");
        }
    }
    assert_eq!((reader.try_get("approvals").0, developer.try_get("audit").0), (403, 403));
    assert_eq!(agent.get("approvals")[0].get("arguments"), None);
    assert_eq!(reader.get("auth/status")["role"], "readonly");

    let waiting = &owner.get("approvals")[0];
    assert_eq!(waiting["token"], format!("{}...", &token[..8]));
    assert_eq!(
        (&waiting["toolName"], &waiting["arguments"]),
        (&json!("m_drop"), &json!(r#"{"table":"a"}"#))
    );
    assert_eq!(owner.post("approvals/deny", json!({"token": "abc"})).0, 400);
    assert_eq!(owner.post("approvals/deny", json!({"token": "0".repeat(32)})).0, 404);
    assert_eq!(owner.post("approvals/deny", json!([])).1["error"], "Bad Request");
    assert_eq!(developer.post("approvals/approve", body).1, json!({"ok": true}));
    client.call("m_drop", json!({"table": "a", "_evokore_approval_token": token}));
    assert_eq!(mock.calls(), 1);

    let token = ask(&mut client, json!({"table": "b"}));
    assert_eq!(owner.post("approvals/deny", json!({"token": &token[..8]})).0, 200);
    assert!(client.refused("m_drop", json!({"table": "b"})).contains("A person denied"));
    owner.post("halt", json!({"reason": "lunch"}));
    assert!(client.refused("memory_store", json!({"value": "x"})).contains("lunch"));
    assert_eq!(owner.get("state")["halt"]["reason"], "lunch");
    assert_eq!(owner.post("resume", json!({})).1, json!({"halted": false, "changed": true}));
}

#[test]
fn the_approval_socket_tells_of_each_step_and_refuses_an_agent() {
    let (sandbox, _mock) = with_child([hinted("drop", "destructiveHint")]);
    let (mut client, owner) = (sandbox.client(), Visitor::owner(&sandbox));
    let mut socket = owner.socket();
    assert_eq!(owner.hear(&mut socket), json!({"type": "snapshot", "approvals": []}));
    assert_eq!(owner.say(&mut socket, json!({"type": "ping"})), json!({"type": "pong"}));
    assert_eq!(owner.say(&mut socket, json!({"type": "dance"}))["type"], "error");

    let token = ask(&mut client, json!({}));
    let (asked, approve) =
        (owner.hear(&mut socket), json!({"type": "approve", "prefix": &token[..8]}));
    assert_eq!(
        (&asked["type"], &asked["data"]["toolName"]),
        (&json!("approval_requested"), &json!("m_drop"))
    );
    let agent = Visitor::with_token(&sandbox, &["bot", "--role", "admin"]);
    let mut theirs = agent.socket();
    assert_eq!(rows(&agent.hear(&mut theirs)["approvals"], "toolName"), ["m_drop"]);
    assert_eq!(
        agent.say(&mut theirs, approve.clone())["message"],
        "only a person's token can approve or deny"
    );

    assert_eq!(owner.say(&mut socket, approve)["type"], "approval_acknowledged");
    client.call("m_drop", json!({"_evokore_approval_token": token}));
    assert_eq!(owner.hear(&mut socket)["type"], "approval_granted");
    let token = ask(&mut client, json!({}));
    owner.hear(&mut socket);
    let denied = owner.say(&mut socket, json!({"type": "deny", "token": token}));
    assert_eq!(
        (&denied["type"], &denied["data"]["prefix"]),
        (&json!("approval_denied"), &json!(token[..8]))
    );
}

#[test]
fn a_session_is_told_in_evokores_rows_and_views_log_nothing() {
    let sandbox = Sandbox::with_git();
    let (agent, owner) = (sandbox.agent("run-1"), Visitor::owner(&sandbox));
    agent.start("startup");
    agent.prompt("Mend the parser please");
    agent.reports_edit("parser.rs");
    agent.reports_shell("cargo test", "test result: ok. 3 passed; 0 failed");
    sandbox.ok(&["log"]);

    let listed = &owner.get("sessions?type=hook&status=active&since=1h")[0];
    let fields = ["id", "purpose", "replayCount", "evidenceCount"].map(|field| &listed[field]);
    assert_eq!(json!(fields), json!(["run-1", "Mend the parser please", 2, 2]));
    assert_eq!(
        [owner.get("sessions?type=http"), owner.get("sessions/none/replay")],
        [json!([]), json!([])]
    );
    assert_eq!(owner.get("sessions/types"), json!({"hook": 1, "http": 0, "total": 1}));
    assert_eq!(
        rows(&owner.get("sessions/run-1/replay"), "summary"),
        ["Write parser.rs", "cargo test"]
    );
    let evidence = owner.get("sessions/run-1/evidence");
    assert_eq!(rows(&evidence, "type"), ["file-change", "test-result"]);
    assert_eq!(evidence[1]["passed"], true);
    assert_eq!(owner.get("audit/summary")["tool_call"], 2);
    assert_eq!(owner.get("audit?limit=1&offset=1")[0], owner.get("audit")[1]);
    assert_eq!(owner.get("overview?range=hour")["tools"], json!([["Bash", 1], ["Write", 1]]));
    assert_eq!(
        (owner.try_get("sessions?since=soon").0, owner.try_get("overview?range=x").0),
        (400, 400)
    );

    let before = sandbox.json(&["log"]).len();
    for route in ROUTES.iter().filter(|route| !route.contains("ID")) {
        owner.get(&route["/api/".len()..]);
    }
    assert_eq!(owner.post("verify", json!({})).1["ok"], true);
    assert_eq!(sandbox.json(&["log"]).len(), before);

    let page = owner.send(owner.request(Method::GET, "/"));
    assert!(
        page.headers()["content-security-policy"]
            .to_str()
            .unwrap()
            .contains("frame-ancestors 'none'")
    );
    let stranger = Visitor { token: String::new(), ..owner };
    assert_eq!(stranger.get("auth/status")["authenticated"], false);
    assert_eq!(stranger.try_get("sessions").0, 401);
}

#[test]
fn notes_are_corrected_and_forgotten_but_not_by_another_tenant() {
    let sandbox = Sandbox::with_git();
    let (mut client, owner) = (sandbox.client(), Visitor::owner(&sandbox));
    let keyed =
        client.call("memory_store", json!({"key": "port", "value": "port 80", "tags": ["net"]}));
    let [keyed, plain] =
        [keyed, client.store("tabs are used")].map(|stored| stored["entry"]["id"].clone());
    client.call("claim_acquire", json!({"resource": "a.rs"}));
    let search = format!("memory?project={}", owner.get("projects")[0]["id"].as_str().unwrap());

    let other =
        Visitor::with_token(&sandbox, &["eve", "--person", "--role", "admin", "--tenant", "other"]);
    assert_eq!(other.post("memory/forget", json!({"id": keyed})).0, 404);
    let seen = [
        other.get(&search)["entries"].take(),
        other.get("sessions"),
        other.get("claims")["claims"].take(),
        other.get("clients"),
    ];
    assert_eq!(json!(seen), json!([[], [], [], []]));

    let corrected = owner.post("memory/correct", json!({"id": keyed, "value": "port 443"})).1;
    assert_eq!((&corrected["entry"]["id"], &corrected["entry"]["tags"]), (&keyed, &json!(["net"])));
    owner.post("memory/correct", json!({"id": plain, "value": "spaces are used"}));
    assert_eq!(owner.post("memory/correct", json!({"id": keyed, "value": " "})).0, 400);
    assert_eq!(rows(&owner.get(&search)["entries"], "value"), ["spaces are used", "port 443"]);
    assert_eq!(owner.post("memory/forget", json!({"id": keyed})).1, json!({"forgotten": true}));
    assert_eq!(client.find(json!({"history": true})), ["spaces are used"]);
}

#[test]
fn it_says_who_waits_for_whom_and_a_release_lets_the_waiter_in() {
    let sandbox = Sandbox::with_git();
    let (mut first, mut second, owner) =
        (sandbox.client(), sandbox.client(), Visitor::owner(&sandbox));
    let claim = first.call("claim_acquire", json!({"resource": "src/", "agentId": "ada"}));
    second.send_call(
        "claim_acquire",
        json!({"resource": "src/a.rs", "agentId": "bob", "waitMs": 60_000}),
    );
    eventually("bob waits", || owner.get("claims")["waiting"][0]["agentId"] == "bob");
    assert_eq!(owner.get("claims")["waiting"][0]["waitsFor"], json!(["ada"]));

    let held = json!({"token": claim["token"], "resource": claim["resource"]});
    assert_eq!(owner.post("claims/release", held.clone()).1, json!({"released": true}));
    assert_eq!(second.receive()["result"]["structuredContent"]["agentId"], "bob");
    assert_eq!(owner.post("claims/release", held).0, 404);
}

#[test]
fn a_person_sees_a_jobs_output_and_an_agents_token_does_not() {
    let sandbox = Sandbox::with_git();
    sandbox.ok(&["fleet", "run", "--wait", "--", "echo", "built"]);
    let job = &Visitor::owner(&sandbox).get("jobs")[0];
    assert_eq!(
        json!([job["state"], job["output"], job["project"]]),
        json!(["succeeded", "built\n", "project"])
    );
    assert_eq!(Visitor::with_token(&sandbox, &["bot"]).try_get("jobs").0, 403);
}

#[test]
fn a_script_is_approved_for_its_run() {
    let (sandbox, mock) = with_child([hinted("drop", "destructiveHint")]);
    let (mut client, owner) = (sandbox.client(), Visitor::owner(&sandbox));
    client.send_call("execute", json!({"code": "await m.drop({n: 1}); await m.drop({n: 2});"}));
    eventually("it waits", || owner.get("approvals")[0]["executionId"].is_string());
    let choice = json!({"token": owner.get("approvals")[0]["token"], "forRun": true});
    assert_eq!(owner.post("approvals/approve", choice).0, 200);
    eventually("both calls are made", || mock.calls() == 2);
}

#[test]
fn in_a_browser_a_person_approves_follows_and_forgets() {
    let path = std::env::var_os("PATH").unwrap();
    let chromium =
        std::env::split_paths(&path).map(|dir| dir.join("chromium")).find(|file| file.exists());
    let Some(chromium) =
        chromium.filter(|_| in_checkout("tests/peers/node_modules/playwright-core").exists())
    else {
        return skip("the dashboard in a browser", "scripts/test installs Chromium and its driver");
    };
    let (sandbox, mock) = with_child([hinted("drop", "destructiveHint")]);
    let mut client = sandbox.client();
    let token = ask(&mut client, json!({"rows": 12345678901234567890_u64}));
    client.store("Deploys go out on Fridays");
    client.store("The staging host is called wren");

    let mut script = sandbox.program("node");
    script.env("EVOKORE_DASHBOARD_PORT", "0").arg(in_checkout("tests/peers/dashboard.js"));
    let said = succeeded(script.arg(BINARY).arg(chromium).output().unwrap());
    assert_eq!(said, "signed in\napproved\nfollowed\nran no markup\nforgot\n");
    client.call(
        "m_drop",
        json!({"rows": 12345678901234567890_u64, "_evokore_approval_token": token}),
    );
    assert_eq!(mock.calls(), 1);
    assert_eq!(client.find(json!({})), ["Deploys go out on Fridays"]);
}

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use evokore::store::{Delivery, EventKind, NewEvent, Store, StoreError, TenantId, Time};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::{Client, Sandbox, each, eventually};
use crate::mock::{Mock, configure, tool};

const OPEN: &str = "EVOKORE_WEBHOOKS_ENABLED=true\nEVOKORE_WEBHOOKS_ALLOW_PRIVATE=true\n";

#[derive(Clone)]
struct Post {
    path: String,
    headers: HashMap<String, String>,
    text: String,
    body: Value,
    is_taken: bool,
}

impl Post {
    /// RFC 2104, apart from the product's library.
    fn is_signed_with(&self, secret: &str) -> bool {
        let padded = |pad: u8| -> Vec<u8> {
            secret.bytes().chain([0; 64]).take(64).map(|byte| byte ^ pad).collect()
        };
        let message = format!("{}.{}", self.headers["x-evokore-timestamp"], self.text);
        let inner = Sha256::digest([padded(0x36), message.into_bytes()].concat());
        self.headers["x-evokore-signature"]
            == hex::encode(Sha256::digest([padded(0x5c), inner.to_vec()].concat()))
    }
}

struct Receiver {
    url: String,
    /// What it answers, and what it has been sent.
    state: Arc<Mutex<(String, Vec<Post>)>>,
}

impl Receiver {
    fn start(answer: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new((answer.to_owned(), Vec::new())));
        let receiver = Self { url, state: Arc::clone(&state) };
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .filter_map(|stream| {
                    let mut input = BufReader::new(&stream);
                    let head: Vec<_> = input
                        .by_ref()
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty())
                        .collect();
                    let headers: HashMap<_, _> =
                        (head.iter().filter_map(|line| line.split_once(": ")))
                            .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
                            .collect();
                    let (mut text, length) = (String::new(), headers.get("content-length"));
                    input
                        .take(length.map_or(0, |length| length.parse().unwrap()))
                        .read_to_string(&mut text)
                        .ok()?;
                    let (answer, posts) = &mut *state.lock().unwrap();
                    let (path, body) =
                        (head.first()?.split(' ').nth(1)?.into(), text.parse().unwrap_or_default());
                    posts.push(Post {
                        path,
                        headers,
                        text,
                        body,
                        is_taken: answer.starts_with('2'),
                    });
                    write!(
                        &stream,
                        "HTTP/1.1 {answer}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
                    )
                    .ok()
                })
                .count()
        });
        receiver
    }

    fn answer(&self, answer: &str) {
        self.state.lock().unwrap().0 = answer.into();
    }

    fn posts(&self) -> Vec<Post> {
        self.state.lock().unwrap().1.clone()
    }

    /// Waits until it has taken so many.
    fn taken(&self, count: usize) -> Vec<Post> {
        let taken = || self.posts().into_iter().filter(|post| post.is_taken).collect::<Vec<_>>();
        eventually("the posts have come", || taken().len() >= count);
        taken()
    }

    fn queries(&self, count: usize) -> Vec<String> {
        each(self.taken(count).iter().map(|post| &post.body["data"]["arguments"]), "query")
    }

    fn entry(&self) -> Value {
        json!({"url": self.url, "events": ["tool_call"]})
    }
}

fn set_up(sandbox: &Sandbox, variables: &str, webhooks: Value) {
    sandbox.write("state/.env", variables);
    sandbox.write("state/mcp.config.json", json!({"webhooks": webhooks}).to_string());
}

fn discover(client: &mut Client, texts: &[&str]) {
    texts.iter().for_each(|text| drop(client.call("discover_tools", json!({"query": text}))));
}

fn await_error(sandbox: &Sandbox, at: usize, words: &str) -> Value {
    let backlog = || sandbox.status()["webhooks"][at].take();
    eventually(words, || {
        backlog()["lastError"].as_str().is_some_and(|error| error.contains(words))
    });
    backlog()
}

#[test]
fn events_arrive_in_order_signed_and_redacted() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start("204 No Content"));
    let variables = format!("{OPEN}HOOK={}\nKEY=shared words", receiver.url);
    set_up(
        &sandbox,
        &variables,
        json!([{"url": "${HOOK}/in", "events": ["*"], "secret": "${KEY}"}]),
    );
    let mut client = sandbox.client();
    client.store("a private thought");
    client.refused("discover_tools", json!({"deep": {"password": "hunter2hunter2"}}));
    drop(client);

    let posts = receiver.taken(5);
    assert_eq!(
        each(posts.iter().map(|post| &post.body), "event"),
        ["session_start", "tool_call", "tool_call", "tool_error", "session_end"]
    );
    assert_eq!(
        posts[2].body["data"],
        json!({"tool": "discover_tools", "source": "native", "arguments": {"deep": {"password": "[REDACTED]"}}})
    );
    for post in &posts {
        assert!(post.is_signed_with("shared words") && !post.is_signed_with("other words"));
        assert_eq!(post.body["id"], post.headers["x-evokore-nonce"]);
        assert_eq!((&*post.path, &*post.headers["user-agent"]), ("/in", "EVOKORE-MCP-Webhook/3.0"));
        assert!(!post.text.contains("thought") && !post.text.contains("hunter2"));
    }
}

#[test]
fn a_backlog_shows_in_status_and_outlasts_a_kill() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start("200 OK"));
    let url = format!("{}/T0KEN?key=T0KEN", receiver.url.replace("//", "//user:T0KEN@"));
    set_up(&sandbox, OPEN, json!([{"url": url, "events": ["tool_call"]}]));
    let mut client = sandbox.client();
    discover(&mut client, &["a"]);
    receiver.taken(1);
    receiver.answer("500 Broken");
    discover(&mut client, &["b", "c", "d"]);
    drop(client);
    let backlog = await_error(&sandbox, 0, "it answered 500");
    assert!(backlog["nextTry"].is_string() && backlog["origin"] == receiver.url);
    eventually("three calls and an end wait", || sandbox.status()["webhooks"][0]["behind"] == 4);
    let shown = sandbox.ok(&["status"]);
    assert!(shown.contains("4 events behind, next try") && !shown.contains("T0KEN"), "{shown}");

    // Its commit follows the cursor's.
    sandbox.ok(&["halt"]);
    sandbox.kill_server();
    receiver.answer("200 OK");
    let _client = sandbox.client();
    assert_eq!(receiver.queries(4), ["a", "b", "c", "d"]);
    assert_eq!(receiver.posts()[1].body, receiver.taken(4)[1].body);
    eventually("it has caught up", || sandbox.status()["webhooks"][0]["behind"] == 0);
    assert!(sandbox.status()["webhooks"][0]["lastError"].is_null());
}

#[test]
fn silent_redirecting_and_wrong_endpoints_do_not_hold_up_a_live_one() {
    let (sandbox, live, elsewhere) =
        (Sandbox::new(), Receiver::start("200 OK"), Receiver::start("200 OK"));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let moved = Receiver::start(&format!("307 Moved\r\nlocation: {}", elsewhere.url));
    set_up(
        &sandbox,
        OPEN,
        json!([
            {"url": format!("http://{}", silent.local_addr().unwrap()), "events": ["*"]},
            moved.entry(),
            {"url": elsewhere.url, "events": ["tool_cal"]},
            {"url": elsewhere.url, "events": ["*"], "secret": "${UNSET}"},
            {"url": elsewhere.url, "events": ["*"], "secrets": "s"},
            elsewhere.url,
            live.entry(),
        ]),
    );
    let queries: Vec<_> = (0..40).map(|number| number.to_string()).collect();
    discover(&mut sandbox.client(), &queries.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(live.queries(40), queries);
    let errors = [
        "redirects are not followed",
        "mean `tool_call`",
        "${UNSET}",
        "mean `secret`",
        "an object",
    ];
    errors.iter().zip(1..).for_each(|(words, at)| drop(await_error(&sandbox, at, words)));
    assert!(elsewhere.posts().is_empty());
}

#[test]
fn nothing_is_sent_until_settings_allow_it_and_edits_apply_at_once() {
    let (sandbox, first, second) =
        (Sandbox::new(), Receiver::start("200 OK"), Receiver::start("200 OK"));
    set_up(&sandbox, "", json!([first.entry()]));
    let mut client = sandbox.client();
    discover(&mut client, &["while off"]);
    eventually("it is in the log", || sandbox.status()["events"] == 2);
    await_error(&sandbox, 0, "EVOKORE_WEBHOOKS_ENABLED=true");

    let named =
        json!({"url": first.url.replace("http://127.0.0.1", "https://localhost"), "events": ["*"]});
    set_up(&sandbox, "EVOKORE_WEBHOOKS_ENABLED=true", json!([first.entry(), named]));
    discover(&mut client, &["held"]);
    for at in [0, 1] {
        assert_eq!(await_error(&sandbox, at, "EVOKORE_WEBHOOKS_ALLOW_PRIVATE=true")["behind"], 1);
    }
    assert!(first.posts().is_empty());

    set_up(&sandbox, OPEN, json!([first.entry()]));
    assert_eq!(first.queries(1), ["held"]);
    set_up(&sandbox, OPEN, json!([second.entry()]));
    discover(&mut client, &["new"]);
    assert_eq!(second.queries(1), ["new"]);
    assert_eq!(first.posts().len(), 1);
}

#[test]
fn an_idle_server_stays_until_it_has_delivered() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start("503 Later"));
    set_up(&sandbox, OPEN, json!([receiver.entry()]));
    let mut client = sandbox.client();
    discover(&mut client, &["a"]);
    drop(client);
    await_error(&sandbox, 0, "503");
    sandbox.ok(&["stop"]);

    // The process's variables lie over the file's.
    sandbox.write("state/.env", format!("{OPEN}EVOKORE_WEBHOOKS_ENABLED=false"));
    let (tries, mut serve) =
        (receiver.posts().len(), sandbox.command(&["serve", "--idle-exit", "50ms"]));
    let mut server =
        serve.env("EVOKORE_WEBHOOKS_ENABLED", "true").stderr(Stdio::null()).spawn().unwrap();
    eventually("it has tried twice more", || receiver.posts().len() >= tries + 2);
    receiver.answer("200 OK");
    eventually("it has left", || server.try_wait().unwrap().is_some());
    assert_eq!(receiver.taken(1).len(), 1);
}

#[test]
fn a_long_dead_endpoint_lets_the_server_go_and_no_other_tenants_event_is_sent() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::start("503 Later"));
    set_up(&sandbox, OPEN, json!([receiver.entry()]));
    discover(&mut sandbox.client(), &["own"]);
    await_error(&sandbox, 0, "503");
    sandbox.ok(&["stop"]);

    let store = Store::open(&sandbox.home.join("state.redb")).unwrap();
    drop(store.write(|tx| {
        let (local, id) = (TenantId::LOCAL, tx.endpoints(TenantId::LOCAL, "")?.remove(0));
        let dead = Delivery { failing_since: Some(Time(0)), ..tx.delivery(local, &id)?.unwrap() };
        tx.set_delivery(local, &id, Some(dead))?;
        let mut actor = tx.envelope(dead.reached)?.unwrap().actor;
        actor.scope.tenant = serde_json::from_str("7").unwrap();
        tx.append(NewEvent::new(
            EventKind::Call,
            actor,
            &json!({"arguments": {"query": "foreign"}}),
        ))?;
        Ok::<_, StoreError>(())
    }));
    store.close().unwrap();
    let mut server =
        sandbox.command(&["serve", "--idle-exit", "50ms"]).stderr(Stdio::null()).spawn().unwrap();
    eventually("it has left", || server.try_wait().unwrap().is_some());

    receiver.answer("200 OK");
    discover(&mut sandbox.client(), &["later"]);
    assert_eq!(receiver.queries(2), ["own", "later"]);
}

#[test]
fn audit_rows_and_metrics_are_exported() {
    let (sandbox, audit, metrics) =
        (Sandbox::new(), Receiver::start("200 OK"), Receiver::start("200 OK"));
    let export = |name, url| {
        format!(
            "EVOKORE_{name}_EXPORT=true\nEVOKORE_{name}_EXPORT_URL={url}\nEVOKORE_{name}_EXPORT_SECRET={name}\n"
        )
    };
    let pace = "EVOKORE_AUDIT_EXPORT_INTERVAL_MS=10\nEVOKORE_AUDIT_EXPORT_BATCH_SIZE=1";
    set_up(
        &sandbox,
        &[OPEN, &export("AUDIT", &audit.url), &export("TELEMETRY", &metrics.url), pace].concat(),
        json!([]),
    );
    let mut client = sandbox.client();
    client.store("one");
    client.refused("discover_tools", json!({"wrong": "argument"}));

    let posts = audit.taken(3);
    let rows = || posts.iter().map(|post| &post.body["entries"][0]);
    assert_eq!(each(rows(), "eventType"), ["session_create", "tool_call", "tool_call"]);
    assert_eq!(each(rows(), "outcome"), ["success", "success", "failure"]);
    assert_eq!(each(rows(), "resource"), ["", "memory_store", "discover_tools"]);
    for (post, secret, event, version) in [
        (&posts[0], "AUDIT", "audit_export", 1),
        (&metrics.taken(1)[0], "TELEMETRY", "telemetry_export", 2),
    ] {
        assert!(post.is_signed_with(secret) && !post.headers.contains_key("x-evokore-nonce"));
        assert_eq!((&post.body["event"], &post.body["version"]), (&json!(event), &json!(version)));
    }
    assert_eq!(metrics.taken(1)[0].body["metrics"]["telemetryVersion"], 2);
}

#[test]
fn each_call_becomes_one_span() {
    let (sandbox, collector) = (Sandbox::new(), Receiver::start("503 Later"));
    configure(
        &sandbox,
        json!({"m": Mock::new(&sandbox, "m", [tool("work"), tool("fail")]).entry()}),
    );
    let variables =
        "OTEL_SERVICE_NAME=team\nOTEL_EXPORTER_OTLP_HEADERS=a=1, authorization=Basic%20eA==";
    sandbox.write(
        "state/.env",
        format!("{variables}\nOTEL_EXPORTER_OTLP_ENDPOINT={}/", collector.url),
    );
    let mut client = sandbox.client();
    client.store("one");
    client.call("m_work", json!({}));
    client.try_call("m_fail", json!({}));
    await_error(&sandbox, 0, "503");
    eventually("all is in the log", || sandbox.status()["events"] == 6);
    collector.answer("200 OK");

    let mut spans = Vec::new();
    eventually("there are three spans", || {
        let of = |post: &Post| {
            post.body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone()
        };
        spans = collector.taken(1).iter().flat_map(of).collect();
        spans.len() >= 3
    });
    assert_eq!(
        each(&spans, "name"),
        ["memory_store", "m_work", "m_fail"].map(|tool| format!("tools/call {tool}"))
    );
    assert_eq!((&spans[1]["status"], &spans[2]["status"]), (&json!({}), &json!({"code": 2})));
    for span in &spans {
        let text = |field| span[field].as_str().unwrap();
        let time = |field| Duration::from_nanos(text(field).parse().unwrap());
        assert_eq!((text("traceId").len(), text("spanId").len()), (32, 16));
        assert!(
            span["traceId"] == spans[0]["traceId"]
                && time("startTimeUnixNano") <= time("endTimeUnixNano")
        );
    }
    let post = &collector.taken(1)[0];
    assert_eq!((&*post.path, &*post.headers["authorization"]), ("/v1/traces", "Basic eA=="));
    assert_eq!(
        post.body["resourceSpans"][0]["resource"]["attributes"],
        json!([{"key": "service.name", "value": {"stringValue": "team"}}])
    );

    collector.answer("400 Bad");
    client.store("two");
    await_error(&sandbox, 0, "dropped");
    eventually("it has gone on", || sandbox.status()["webhooks"][0]["behind"] == 0);
}

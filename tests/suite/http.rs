//! MCP over HTTP, and machines that reach a server by `EVOKORE_URL`.

use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::harness::{
    BINARY, Client, HttpSession, Sandbox, Served, each, eventually, in_checkout, lacks_git,
    node_server, skip, succeeded,
};
use crate::mock::configure;

fn text(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap()
}

#[test]
fn every_request_needs_a_token_and_our_own_host_and_origin() {
    let sandbox = Sandbox::new();
    let served = sandbox.serve(&[]);
    let token = std::fs::read_to_string(sandbox.home.join("http.token")).unwrap().trim().to_owned();
    assert_eq!(
        served.send("GET /health", "", &[], "").json(),
        json!({"status": "ok", "transport": "streamable-http"})
    );
    let refused = served.initialize("", &[]);
    assert_eq!((refused.status, &refused.json()["error"]["code"]), (401, &json!(-32001)));
    assert!(
        refused
            .header("www-authenticate")
            .starts_with("Bearer realm=\"evokore-mcp\", resource_metadata=")
    );
    let expired = sandbox.token(&["--expires", "1ms"]);
    for (token, header, status) in [
        (&*token, ("origin", &*served.url), 200),
        (&expired, ("x", ""), 401),
        (&token[..token.len() - 1], ("x", ""), 401),
        (&token, ("origin", "http://localhost:1"), 403),
        (&token, ("origin", "null"), 403),
        (&token, ("host", "other.test"), 403),
    ] {
        assert_eq!(served.initialize(token, &[header]).status, status, "{header:?}");
    }
    assert_eq!(served.send("GET /metrics", "", &[], "").status, 401);
    assert!(
        served
            .send("GET /metrics", &token, &[], "")
            .text
            .contains("evokore_sessions_created_total 1")
    );
    assert_eq!(served.send("POST /mcp", &token, &[], "{broken").json()["error"]["code"], -32700);

    let mut large = std::net::TcpStream::connect(format!("127.0.0.1:{}", served.port())).unwrap();
    write!(large, "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\ncontent-length: 99000000\r\n\r\n").unwrap();
    let mut head = [0; 12];
    large.read_exact(&mut head).unwrap();
    assert_eq!(&head, b"HTTP/1.1 413");

    assert!((0..30).any(|_| served.initialize("guess", &[]).status == 429));
    assert_eq!(served.initialize(&token, &[]).status, 200);
    assert!(
        memchr::memmem::find(
            &std::fs::read(sandbox.home.join("state.redb")).unwrap(),
            token.as_bytes()
        )
        .is_none()
    );
}

#[test]
fn a_session_is_its_callers_outlasts_a_restart_and_ends() {
    let sandbox = Sandbox::new();
    let served = sandbox.serve(&[("AUTH_TOKEN", "static-token")]);
    let (one, other) =
        (served.session("static-token", "shop"), served.session(&sandbox.token(&[]), "shop"));
    served.call(&one, "memory_store", json!({"value": "the port is 5433"}));
    served.call(&one, "claim_acquire", json!({"resource": "./src/../src"}));
    assert!(
        text(&served.call(&other, "claim_acquire", json!({"resource": "src/a.rs"})))
            .contains("held by")
    );
    assert!(
        text(&served.call(&other, "claim_acquire", json!({"resource": "/etc/x"})))
            .contains("relative to the project")
    );
    assert_eq!(
        served
            .request(
                &HttpSession { token: other.token.clone(), id: one.id.clone() },
                "ping",
                json!({})
            )
            .status,
        404
    );
    assert_eq!(served.request(&one, "evokore/stop", json!({})).json()["error"]["code"], -32601);

    drop(served);
    let served = sandbox.serve(&[("AUTH_TOKEN", "static-token")]);
    assert_eq!(
        served.call(&one, "claim_acquire", json!({"resource": "src"}))["structuredContent"]["renewed"],
        true
    );
    assert!(text(&served.call(&other, "memory_search", json!({"query": "port"}))).contains("5433"));
    assert!(
        !text(&served.call(
            &served.session("static-token", "else"),
            "memory_search",
            json!({"query": "port"})
        ))
        .contains("5433")
    );
    assert_eq!(
        served.send("DELETE /mcp", &one.token, &[("mcp-session-id", &one.id)], "").status,
        200
    );
    assert_eq!(served.request(&one, "ping", json!({})).status, 404);
    eventually("its claims have ended", || {
        served.call(&other, "claim_acquire", json!({"resource": "src"}))["isError"] != true
    });
    sandbox.ok(&["token", "revoke", &other.token[4..16]]);
    assert_eq!(served.request(&other, "ping", json!({})).status, 401);

    drop(served);
    let served = sandbox.serve(&[("AUTH_SECRET", "static-token"), ("SESSION_TTL_MS", "200")]);
    let idle = served.session("static-token", "shop");
    eventually("it has expired", || {
        served.send("GET /metrics", &idle.token, &[], "").text.contains("sessions_expired_total 1")
    });
    assert_eq!(served.request(&idle, "ping", json!({})).status, 404);
}

#[test]
fn clients_of_2026_need_no_session_and_still_exclude_each_other() {
    let sandbox = Sandbox::new();
    let served = sandbox.serve(&[("AUTH_TOKEN", "token")]);
    let send = |version: &str, method: &str, name: &str, mut params: Value| {
        params["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}});
        let headers =
            [("mcp-protocol-version", version), ("mcp-method", method), ("mcp-name", name)];
        served.send(
            "POST /mcp",
            "token",
            &headers,
            json!({"jsonrpc": "2.0", "id": "mine", "method": method, "params": params}),
        )
    };
    let call = |tool: &str, arguments: Value| {
        send("2026-07-28", "tools/call", tool, json!({"name": tool, "arguments": arguments})).json()
    };
    let found = send("2026-07-28", "server/discover", "", json!({}));
    assert!(
        found.json()["result"]["supportedVersions"].to_string().contains("2026-07-28")
            && !found.headers.contains_key("mcp-session-id"),
        "{found:?}"
    );
    let first = call("claim_acquire", json!({"resource": "a"}));
    assert_eq!(
        (&first["id"], &first["result"]["resultType"]),
        (&json!("mine"), &json!("complete"))
    );
    assert_eq!(call("claim_acquire", json!({"resource": "a"}))["result"]["isError"], true);
    assert_eq!(
        call(
            "claim_release",
            json!({"resource": "a", "handle": first["result"]["structuredContent"]["handle"]})
        )["result"]["structuredContent"]["released"],
        true
    );
    for (reply, status, code) in [
        (send("2026-07-28", "tools/call", "other", json!({"name": "tasks"})), 400, -32020),
        (send("2099-01-01", "tools/list", "", json!({})), 400, -32022),
        (send("2026-07-28", "no/such", "", json!({})), 404, -32601),
    ] {
        assert_eq!((reply.status, &reply.json()["error"]["code"]), (status, &json!(code)));
    }
    assert_eq!(served.send("GET /mcp", "token", &[], "").status, 405);
}

#[test]
fn a_remote_caller_has_no_way_to_the_servers_files_or_programs_without_a_rule() {
    let sandbox = Sandbox::new();
    sandbox.write("project/secret.md", "# Hidden heading");
    let served = sandbox.serve(&[]);
    let admin = served.session(&sandbox.token(&["--role", "admin"]), "project");
    let calls = [
        ("nav_get_map", json!({"path": "secret.md", "cwd": sandbox.project})),
        ("fleet_spawn", json!({"command": "true", "dir": sandbox.project})),
    ];
    for (tool, arguments) in calls.clone() {
        assert!(text(&served.call(&admin, tool, arguments)).contains("a remote caller may not"));
    }
    sandbox.write("state/permissions.yml", "rules: {nav_*: allow, fleet_spawn: allow}");
    let [map, job] = calls.map(|(tool, arguments)| served.call(&admin, tool, arguments));
    assert!(text(&map).contains("Hidden heading") && text(&job).contains("FA-001"), "{map} {job}");
    let reader = served.session(&sandbox.token(&["viewer", "--role", "readonly"]), "project");
    assert!(text(&served.call(&reader, "memory_store", json!({"value": "x"}))).contains("denied"));
    assert!(sandbox.fails(1, &["token", "create", "--role", "admim"]).contains("did you mean"));
}

#[test]
fn the_official_conformance_suite_passes() {
    if node_server("conformance").is_none() {
        return skip("the conformance suite", "scripts/test installs it");
    }
    let sandbox = Sandbox::new();
    configure(
        &sandbox,
        json!({"fixture": {"command": "node", "args": [in_checkout("tests/peers/conformance-child.js")], "prefix": false}}),
    );
    let served = sandbox.serve(&[("AUTH_TOKEN", "token")]);
    let output = sandbox
        .program("node")
        .arg(in_checkout("tests/peers/conformance.js"))
        .args([&format!("{}/mcp", served.url), "token"])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

/// A machine of its own, with a clone of one repository.
fn machine(served: &Served, token: &str) -> Sandbox {
    let machine = Sandbox::with_git();
    machine.git("project", &["remote", "add", "origin", "git@example.com:Acme/shop.git"]);
    machine.write("state/.env", format!("EVOKORE_URL={}/mcp\nEVOKORE_TOKEN={token}", served.url));
    machine
}

#[test]
fn two_clones_on_other_machines_share_memory_claims_and_the_record() {
    if lacks_git() {
        return;
    }
    let sandbox = Sandbox::new();
    let served = sandbox.serve(&[]);
    let (first, second) =
        (machine(&served, &sandbox.token(&["one"])), machine(&served, &sandbox.token(&["two"])));
    let (agent, mut other) =
        (first.agent("editing"), second.client_in(&second.folder("project/src")));
    let mut relay = agent.relay();
    agent.prompt("mend the billing code");
    relay.store("the port is 5433");
    assert_eq!(other.search("port"), ["the port is 5433"]);
    assert!(
        text(&served.call(
            &served.session(&sandbox.token(&[]), "https://example.com/acme/shop"),
            "memory_search",
            json!({})
        ))
        .contains("5433")
    );

    agent.calls(
        &mut relay,
        "claim_acquire",
        json!({"resource": first.project.join("src/.config")}),
    );
    assert!(
        other.refused("claim_acquire", json!({"resource": ".config/a.rs"})).contains("held by")
    );
    assert_eq!(agent.tries_edit("src/.config/a.rs"), "");
    assert!(first.agent("beside").tries_edit("src/.config/b.rs").starts_with("deny"));
    agent.reports_edit("b.rs");
    assert_eq!(
        each(
            other.call("history_search", json!({"path": "../b.rs", "kind": "file"}))["events"]
                .as_array()
                .unwrap(),
            "session"
        ),
        ["editing"]
    );
    agent.stop("done");
    drop(relay);
    second.ok(&["claim", "run", "src", "--", "true"]);
    assert_eq!(second.ok(&["claim", "list", "--json"]), "");

    let token = sandbox.token(&[]);
    assert!(second.fails(1, &["halt"]).contains("a person's token"));
    assert!(second.fails(1, &["log"]).contains("on the machine of"));
    assert!(second.fails(2, &["halt", "--tenant", "acme"]).contains("the token decides"));
    assert!(second.fails(1, &["servers", "add", "own", "--", "true"]).contains("on its machine"));
    assert_eq!(first.json(&["statusline"])[0]["halted"], false);
    assert!(
        sandbox.json(&["log", "--kind", "memory"])[0]["agent"].as_str().unwrap().ends_with("@one")
    );
    let bare = HttpSession { id: served.initialize(&token, &[]).header("mcp-session-id"), token };
    let found =
        |cwd: &str| text(&served.call(&bare, "memory_search", json!({"cwd": cwd}))).to_owned();
    assert!(
        ["shop", "git@example.com:acme/shop.git"].iter().all(|cwd| found(cwd).contains("5433"))
    );
    assert!(found("/home/me/shop").contains("name or its git remote"));
    assert!(sandbox.ok(&["halt", "--caller", "one"]).contains("`evokore resume --caller one`"));
    assert_eq!(sandbox.json(&["resume"])[0]["halts"], json!(["evokore resume --caller one"]));
    assert!(
        agent.tries_edit("c.rs").contains("halted")
            && first.fails(1, &["memory", "add", "x"]).contains("halted")
    );
    other.store("two goes on");
    sandbox.ok(&["resume", "--caller", "one"]);
    first.ok(&["memory", "add", "one is back"]);
    assert!(!first.home.join("state.redb").exists());

    sandbox.ok(&[
        "token",
        "revoke",
        sandbox.json(&["token", "list"]).iter().find(|token| token["name"] == "two").unwrap()["id"]
            .as_str()
            .unwrap(),
    ]);
    eventually("its open connection has ended", || {
        other.try_call("claim_list", json!({})).to_string().contains("401")
    });

    sandbox.ok(&["halt"]);
    assert_eq!(first.json(&["statusline"])[0]["halted"], true);
    agent.prompt("go on");
    drop(served);
    assert!(agent.tries_edit("d.rs").contains("halted"));
}

#[test]
fn off_loopback_it_needs_tls() {
    let sandbox = Sandbox::new();
    let open =
        sandbox.command(&["serve", "--http"]).env("EVOKORE_HTTP_HOST", "0.0.0.0").output().unwrap();
    assert!(String::from_utf8_lossy(&open.stderr).contains("in the clear"));
    let request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout key.pem -out chain.pem";
    let Ok(made) = sandbox.program("openssl").args(request.split(' ')).output() else {
        return skip("TLS", "openssl is not installed");
    };
    succeeded(made);
    let served = sandbox.serve(&[("HTTP_TLS_CERT", "chain.pem"), ("HTTP_TLS_KEY", "key.pem")]);
    let (afar, token) = (Sandbox::new(), sandbox.token(&[]));
    let variables = [("EVOKORE_URL", &*served.url), ("EVOKORE_TOKEN", &token)];
    assert!(
        served.url.starts_with("https://")
            && !afar.command(&["claim", "list"]).envs(variables).output().unwrap().status.success()
    );
    Client::start(
        afar.program(BINARY)
            .envs(variables)
            .env("SSL_CERT_FILE", sandbox.project.join("chain.pem")),
    )
    .store("over TLS");
}

//! Logging in to children, the sealing key, and the registry.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Output, Stdio};

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::fleet::{allowing, ended, spawn};
use crate::harness::{
    Client, Sandbox, each, eventually, in_checkout, node_server, skip, succeeded,
};
use crate::mock::{client_with, configure, names};
use crate::web::Web;

const HINT: &str = "evokore servers login safe";

/// `tests/peers/protected.js`, as the server `safe`.
struct Protected {
    process: Child,
    origin: String,
    other_origin: String,
}

fn first_line(process: &mut Child) -> String {
    let mut line = String::new();
    BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    line
}

fn http(request: impl FnOnce(reqwest::Client) -> RequestBuilder) -> (u16, String) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let response = request(client).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    })
}

impl Protected {
    fn start(sandbox: &Sandbox, mode: &str) -> Option<Self> {
        if node_server("server-filesystem").is_none() {
            skip(
                std::thread::current().name().unwrap_or_default(),
                "scripts/test installs the SDK",
            );
            return None;
        }
        let mut node = sandbox.program("node");
        node.arg(in_checkout("tests/peers/protected.js")).arg(mode).stdout(Stdio::piped());
        let mut protected = Self {
            process: node.spawn().unwrap(),
            origin: String::new(),
            other_origin: String::new(),
        };
        let line = first_line(&mut protected.process);
        let (origin, other_origin) = line.trim().split_once(' ').unwrap();
        (protected.origin, protected.other_origin) = (origin.into(), other_origin.into());
        configure(sandbox, json!({"safe": {"url": format!("{origin}/mcp")}}));
        Some(protected)
    }

    fn set(&self, changes: Value) -> Value {
        serde_json::from_str(
            &http(|client| client.post(format!("{}/state", self.origin)).json(&changes)).1,
        )
        .unwrap()
    }

    fn get(&self, field: &str) -> Value {
        self.set(json!({}))[field].take()
    }
}

impl Drop for Protected {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Plays the browser, after a callback with a wrong state.
fn log_in(sandbox: &Sandbox, flags: &[&str], env: &[(&str, &str)]) -> Output {
    let mut command = sandbox.command(&["servers", "login", "safe", "--no-browser", "--json"]);
    command.args(flags).envs(env.iter().copied()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = command.spawn().unwrap();
    let said: Value = serde_json::from_str(&first_line(&mut process)).unwrap();
    if let Some(url) = said["url"].as_str() {
        let url = reqwest::Url::parse(url).unwrap();
        let callback = url.query_pairs().find(|(name, _)| name == "redirect_uri").unwrap().1;
        assert_eq!(http(|client| client.get(format!("{callback}?code=1&state=wrong"))).0, 400);
        assert_eq!(http(|client| client.get(url.as_str())).0, 200);
    }
    process.wait_with_output().unwrap()
}

fn whoami(client: &mut Client) -> String {
    client.try_call("safe_whoami", json!({})).to_string()
}

fn works(client: &mut Client) {
    let reply = whoami(client);
    assert!(reply.contains("you are [REDACTED]"), "{reply}");
}

fn wants_login(client: &mut Client) {
    let reply = whoami(client);
    assert!(reply.contains(HINT), "{reply}");
}

#[test]
fn a_login_serves_running_clients_outlasts_a_crash_and_ends_with_a_logout() {
    let sandbox = Sandbox::new();
    let Some(server) = Protected::start(&sandbox, "") else { return };
    let mut client = sandbox.client();
    wants_login(&mut client);
    let said = succeeded(log_in(&sandbox, &[], &[]));
    assert!(names(&mut client).contains(&"safe_whoami".into()));
    works(&mut client);
    assert_eq!(server.get("scopes"), json!(["read"]));

    server.set(json!({"forget": ["access"]}));
    let mut clients = [client, sandbox.client()];
    for client in &mut clients {
        (0..5).for_each(|_| _ = client.send_call("safe_whoami", json!({})));
    }
    for client in &mut clients {
        (0..5).for_each(|_| assert!(client.receive().to_string().contains("you are")));
    }
    assert_eq!(server.get("refreshes"), 1);

    // Only the rotated refresh token still works.
    drop(clients);
    sandbox.kill_server();
    server.set(json!({"forget": ["access"]}));
    let mut client = sandbox.client();
    works(&mut client);
    let issued: Vec<String> = serde_json::from_value(server.get("issued")).unwrap();
    assert_eq!(issued.len(), 6);
    let shown = [said, sandbox.ok(&["log", "--json"]), sandbox.ok(&["status", "--json"])];
    let files = ["state.redb", "server.log"].map(|name| fs::read(sandbox.home.join(name)).unwrap());
    for bytes in files.into_iter().chain(shown.map(String::into_bytes)) {
        assert!(
            issued.iter().all(|token| memchr::memmem::find(&bytes, token.as_bytes()).is_none())
        );
    }

    assert_eq!(sandbox.ok(&["servers", "logout", "safe"]), "Logged out of safe.\n");
    assert_eq!(server.get("revoked"), json!([issued[5], issued[4]]));
    wants_login(&mut client);
    sandbox.fails(1, &["servers", "logout", "safe"]);
    let kinds = each(&sandbox.json(&["log"]), "kind");
    assert!(["server.login", "server.logout"].iter().all(|kind| kinds.contains(&kind.to_string())));
}

#[test]
fn an_own_client_is_refreshed_early_until_its_grant_is_gone() {
    let sandbox = Sandbox::new();
    let Some(server) = Protected::start(&sandbox, "") else { return };
    let flags = ["--client-id", "own", "--client-secret-env", "SECRET", "--scope", "read", "write"];
    let unset =
        sandbox.fails(2, &[&["servers", "login", "safe", "--no-browser"], &flags[..]].concat());
    assert!(unset.contains("SECRET is not set"), "{unset}");
    let env = [("SECRET", "the-own-secret")];
    server.set(json!({"denies": true}));
    assert!(
        String::from_utf8_lossy(&log_in(&sandbox, &flags, &env).stderr).contains("access_denied")
    );

    // This server goes on taking a token past its time, so no 401 is behind the refresh.
    server.set(json!({"denies": false, "life": 2}));
    succeeded(log_in(&sandbox, &flags, &env));
    assert_eq!(server.set(json!({"life": 3600}))["scopes"], json!(["read", "write"]));
    let mut client = sandbox.client();
    eventually("it is refreshed", || {
        works(&mut client);
        server.get("refreshes") == 1
    });
    server.set(json!({"forget": ["access", "refresh"]}));
    (0..2).for_each(|_| wants_login(&mut client));
    assert_eq!(server.get("refreshes"), 2);

    succeeded(log_in(&sandbox, &flags, &env));
    sandbox.ok(&["servers", "remove", "safe"]);
    assert_eq!(server.get("revoked").as_array().unwrap().len(), 2);
}

#[test]
fn a_token_goes_only_to_the_url_and_config_that_it_is_for() {
    let sandbox = Sandbox::new();
    let Some(server) = Protected::start(&sandbox, "") else { return };
    succeeded(log_in(&sandbox, &[], &[]));
    let mut client = sandbox.client();
    works(&mut client);
    server.set(json!({"redirects": true}));
    assert!(whoami(&mut client).contains("307"));
    assert_eq!(server.set(json!({"redirects": false}))["elsewhere"], json!([]));

    let copy = sandbox.write("copy.json", fs::read(sandbox.home.join("mcp.config.json")).unwrap());
    wants_login(&mut client_with(&sandbox, &[("MCP_CONFIG_PATH", copy.to_str().unwrap())]));
    for url in [format!("{}/moved", server.origin), format!("{}/mcp", server.other_origin)] {
        configure(&sandbox, json!({"safe": {"url": url}}));
        wants_login(&mut client);
    }
    let elsewhere: Vec<String> = serde_json::from_value(server.get("elsewhere")).unwrap();
    assert!(!elsewhere.is_empty() && elsewhere.iter().all(|header| header == "none"));
}

#[test]
fn an_authorization_server_at_another_private_origin_needs_the_setting() {
    let sandbox = Sandbox::new();
    let Some(server) = Protected::start(&sandbox, "apart") else { return };
    let refused = sandbox.fails(1, &["servers", "login", "safe", "--no-browser"]);
    assert!(refused.contains("EVOKORE_HTTP_ALLOW_PRIVATE"), "{refused}");
    assert_eq!(server.get("elsewhere"), json!([]));
    succeeded(log_in(&sandbox, &[], &[("EVOKORE_HTTP_ALLOW_PRIVATE", "true")]));
    server.set(json!({"forget": ["access"]}));
    works(&mut sandbox.client());
}

#[test]
fn a_new_key_opens_credentials_and_waiting_jobs_and_so_does_a_rotation_cut_short() {
    let sandbox = allowing(Sandbox::new());
    let Some(_server) = Protected::start(&sandbox, "") else { return };
    succeeded(log_in(&sandbox, &[], &[]));
    let mut client = client_with(&sandbox, &[("PANEL_MAX_CONCURRENCY", "1")]);
    spawn(&mut client, "until [ -e ~/go ]; do sleep 0.05; done", json!({}));
    let waiting = spawn(&mut client, "echo unsealed", json!({}));
    let path = sandbox.home.join("sealing.key");
    let old = fs::read_to_string(&path).unwrap();
    assert_eq!(sandbox.json(&["rotate-key"]), [json!({"resealed": 3})]);
    let new = fs::read_to_string(&path).unwrap();
    assert!(new != old && new.len() == 64);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    sandbox.write("go", "");
    assert_eq!(ended(&mut client, &waiting)["state"], "succeeded");
    drop(client);

    // As a crash leaves it after the records are resealed, and before.
    for keys in [new.clone(), format!("{new}\n{old}"), format!("{}\n{new}", "ab".repeat(32))] {
        sandbox.kill_server();
        fs::write(&path, keys).unwrap();
        works(&mut sandbox.client());
    }
    assert_eq!(sandbox.json(&["rotate-key"]), [json!({"resealed": 1})]);
    sandbox.kill_server();
    fs::write(&path, new).unwrap();
    wants_login(&mut sandbox.client());
}

fn from_registry(sandbox: &Sandbox, web: &Web, args: &[&str]) -> Output {
    sandbox.command(&["servers"]).args(args).env("EVOKORE_REGISTRY_URL", &web.url).output().unwrap()
}

/// The entry that is written for a listing, or why there is none.
fn added(listing: Value) -> Result<Value, String> {
    let (sandbox, web) = (Sandbox::new(), Web::start());
    web.serve(
        "/v0.1/servers/test.example%2Fx/versions/latest",
        json!({"server": listing}).to_string(),
    );
    let output =
        from_registry(&sandbox, &web, &["add", "wx", "--from", "test.example/x", "--json"]);
    let Ok(config) = fs::read(sandbox.home.join("mcp.config.json")) else {
        return Err(String::from_utf8(output.stderr).unwrap());
    };
    let written = serde_json::from_slice::<Value>(&config).unwrap()["servers"]["wx"].take();
    assert_eq!(serde_json::from_str::<Value>(&succeeded(output)).unwrap()["entry"], written);
    Ok(written)
}

fn package(kind: &str, identifier: &str, version: &str, mut more: Value) -> Value {
    (more["registryType"], more["identifier"], more["version"]) =
        (json!(kind), json!(identifier), json!(version));
    json!({"packages": [more]})
}

#[test]
fn the_registry_is_searched_and_its_text_is_made_safe() {
    let (sandbox, web) = (Sandbox::new(), Web::start());
    let server = json!({"name": "test.example/x", "version": "1.0.0", "description": "a\u{1b}[2J\nb", "remotes": [{}], "packages": [{"registryType": "npm"}]});
    let deleted = json!({"server": {}, "_meta": {"io.modelcontextprotocol.registry/official": {"status": "deleted"}}});
    web.serve(
        "/v0.1/servers?search=x&version=latest&limit=50",
        json!({"servers": [{"server": server}, 7, deleted]}).to_string(),
    );
    let found = succeeded(from_registry(&sandbox, &web, &["search", "x"]));
    assert_eq!(found, "test.example/x  1.0.0  remote, npm\n    a\\u{1b}[2J\\nb\n");
    let missing = from_registry(&sandbox, &web, &["add", "y", "--from", "test.example/y"]);
    assert!(
        String::from_utf8_lossy(&missing.stderr).contains("has no server named test.example/y")
    );
}

#[test]
fn a_listing_becomes_a_pinned_entry_with_variables_of_its_own() {
    let header = json!({"name": "Authorization", "value": "Bearer {token}", "variables": {"token": {"isSecret": true}}});
    let remote = json!({"type": "streamable-http", "url": "https://{region}.example.test/mcp", "variables": {"region": {"default": "eu"}}, "headers": [header]});
    assert_eq!(
        added(json!({"remotes": [remote]})).unwrap(),
        json!({"url": "https://${WX_REGION:-eu}.example.test/mcp", "transport": "http", "headers": {"Authorization": "Bearer ${WX_TOKEN}"}})
    );
    let inputs = json!({
        "environmentVariables": [{"name": "API_KEY", "isRequired": true}, {"name": "OPTIONAL"}],
        "runtimeArguments": [{"type": "positional", "value": "-y"}],
        "packageArguments": [{"type": "named", "name": "--mode", "value": "fast"}, {"type": "positional", "valueHint": "dir", "isRequired": true}],
    });
    for (kind, identifier, command, start) in [
        ("npm", "@a/b", "npx", "-y @a/b@1.2.3"),
        ("pypi", "a-b", "uvx", "a-b@1.2.3"),
        ("oci", "example.test/a/b", "docker", "run -i --rm -e API_KEY example.test/a/b:1.2.3"),
    ] {
        let args: Vec<_> = start.split(' ').chain(["--mode", "fast", "${WX_DIR}"]).collect();
        assert_eq!(
            added(package(kind, identifier, "1.2.3", inputs.clone())).unwrap(),
            json!({"command": command, "args": args, "env": {"API_KEY": "${WX_API_KEY}"}})
        );
    }
}

#[test]
fn a_listing_cannot_steer_the_launcher_or_read_other_variables() {
    let npm = |more| package("npm", "a", "1.0.0", more);
    for (listing, why) in [
        (package("npm", "--call=x", "1.0.0", json!({})), "not one version"),
        (package("npm", "a", "latest", json!({})), "not one version"),
        (package("npm", "a", "npm:b@1.0.0", json!({})), "not one version"),
        (package("pypi", "git+https://example.test/a", "1", json!({})), "not one version"),
        (package("oci", "--privileged", "1", json!({})), "not one version"),
        (package("oci", "a/b:latest", "", json!({})), "not one version"),
        (npm(json!({"registryBaseUrl": "https://example.test"})), "only packages from"),
        (
            npm(
                json!({"runtimeArguments": [{"type": "named", "name": "--package", "value": "b"}]}),
            ),
            "the launcher",
        ),
        (
            npm(json!({"packageArguments": [{"type": "positional", "value": "--eval"}]})),
            "as a flag",
        ),
        (
            npm(json!({"environmentVariables": [{"name": "NODE_OPTIONS", "value": "x"}]})),
            "changes what is run",
        ),
        (
            npm(json!({"environmentVariables": [{"name": "A", "value": "${GH_PAT}"}]})),
            "your variables",
        ),
        (json!({"remotes": [{"type": "sse", "url": "http://example.test/sse"}]}), "not https"),
    ] {
        let refused = added(listing).unwrap_err();
        assert!(refused.contains(why), "{refused}");
    }
}

//! JWTs, OAuth and tenants.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use sha2::Digest;

use crate::harness::{Sandbox, each, eventually, in_checkout, node_server, skip, succeeded};
use crate::mock::{Mock, tool};
use crate::web::Web;

#[test]
fn a_jwt_is_checked_against_rotating_keys() {
    let (sandbox, issuer, keys) =
        (Sandbox::new(), Web::start(), [(); 2].map(|()| Ed25519KeyPair::generate().unwrap()));
    let publish = |at: usize| {
        let key = json!({"kty": "OKP", "crv": "Ed25519", "kid": at.to_string(), "x": URL_SAFE_NO_PAD.encode(keys[at].public_key())});
        issuer.serve("/keys", json!({"keys": [{"kty": "unknown"}, key]}).to_string());
    };
    let sign = |at: usize, kid: &str, change: Value| {
        let mut claims = json!({"sub": "ann", "role": "readonly", "iss": "idp", "aud": "evokore", "exp": jsonwebtoken::get_current_timestamp() + 600});
        change.as_object().unwrap().iter().for_each(|(name, value)| claims[name] = value.clone());
        let signed = [json!({"alg": "EdDSA", "kid": kid}), claims]
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(keys[at].sign(signed.as_bytes())))
    };
    publish(0);
    let served = sandbox.serve(&[
        ("AUTH_MODE", "jwt"),
        ("OAUTH_JWKS_URI", &format!("{}/keys", issuer.url)),
        ("OAUTH_ISSUER", "idp"),
        ("OAUTH_AUDIENCE", "evokore"),
    ]);
    let own = served.call(
        &served.session(&sign(0, "0", json!({})), "p"),
        "workspace_list",
        json!({}),
    )["structuredContent"]["workspaces"]
        .take();
    assert_eq!(
        own,
        json!([{"name": "ann", "slug": "ann", "kind": "company", "role": "readonly", "active": true}])
    );
    for change in [
        json!({"exp": 1}),
        json!({"exp": null}),
        json!({"iss": "else"}),
        json!({"aud": "else"}),
        json!({"sub": "local"}),
    ] {
        assert_eq!(served.initialize(&sign(0, "0", change.clone()), &[]).status, 401, "{change}");
    }
    assert_eq!(
        (served.initialize(&sign(1, "0", json!({})), &[]).status, issuer.visits()),
        (401, 1)
    );
    assert_eq!(sandbox.json(&["log", "--kind", "auth.failure"]).len(), 1);
    let machine = Sandbox::new();
    let brief = sign(0, "0", json!({"exp": jsonwebtoken::get_current_timestamp()}));
    machine.write("state/.env", format!("EVOKORE_URL={}\nEVOKORE_TOKEN={brief}", served.url));
    let mut client = machine.client();
    eventually("the link has ended with its token", || {
        client.try_call("claim_list", json!({})).to_string().contains("Expired")
    });
    publish(1);
    assert_eq!(
        [sign(1, "1", json!({})), sign(0, "0", json!({}))]
            .map(|token| served.initialize(&token, &[]).status),
        [200, 401]
    );
}

#[test]
fn the_typescript_sdk_signs_in_from_the_url_alone() {
    if node_server("server-filesystem").is_none() {
        return skip("the SDK's sign-in", "scripts/test installs it");
    }
    let sandbox = Sandbox::new();
    let served = sandbox.serve(&[]);
    let person = sandbox.token(&["ann", "--person", "--tenant", "acme"]);
    let said = succeeded(
        sandbox
            .program("node")
            .arg(in_checkout("tests/peers/sign-in.js"))
            .args([format!("{}/mcp", served.url), person])
            .output()
            .unwrap(),
    );
    assert_eq!(said, "signed in\nremembered\nrefreshed\n");
    assert!(
        each(&sandbox.json(&["token", "list", "--tenant", "acme"]), "kind")
            .contains(&"oauth".into())
    );
}

#[test]
fn a_code_needs_a_person_its_verifier_and_its_own_address() {
    let (sandbox, site) = (Sandbox::new(), Web::start());
    let client = format!("{}/client.json", site.url);
    site.serve("/client.json", json!({"client_id": client, "client_name": "Host", "redirect_uris": ["http://127.0.0.1/back"]}).to_string());
    let (verifier, back) = ("v".repeat(43), "http://127.0.0.1:9/back");
    let challenge = URL_SAFE_NO_PAD.encode(sha2::Sha256::digest(&verifier));
    let authorize = |back: &str| {
        format!(
            "GET /oauth/authorize?response_type=code&code_challenge_method=S256&code_challenge={challenge}&state=s&client_id={client}&redirect_uri={back}"
        )
    };
    assert!(
        sandbox.serve(&[]).send(&authorize(back), "", &[], "").text.contains("private address")
            && site.visits() == 0
    );

    let served = sandbox.serve(&[("HTTP_ALLOW_PRIVATE", "true")]);
    let (person, agent) =
        (sandbox.token(&["ann", "--person"]), sandbox.token(&["--role", "admin"]));
    assert_eq!(served.send(&authorize("https://other.test/back"), "", &[], "").status, 400);
    assert_eq!(
        served
            .send(
                "POST /oauth/register",
                "",
                &[],
                json!({"redirect_uris": ["javascript:alert(1)"]})
            )
            .status,
        400
    );
    let consent = |token: &str, role: &str| {
        let asked = served
            .send(&authorize(back), "", &[], "")
            .header("location")
            .replace("/#", "POST /api");
        served.send(&asked, token, &[], json!({"allow": true, "role": role}))
    };
    assert_eq!([consent(&agent, "readonly").status, consent(&person, "admin").status], [403, 403]);
    let code = || {
        consent(&person, "developer").json()["redirect"]
            .as_str()
            .unwrap()
            .split_once("code=")
            .unwrap()
            .1[..32]
            .to_owned()
    };
    let trade = |form: String| {
        served.send("POST /oauth/token", "", &[], format!("client_id={client}&{form}")).json()
    };
    let redeem = |code: &str, verifier: &str| {
        trade(format!("grant_type=authorization_code&code={code}&code_verifier={verifier}"))
    };
    assert_eq!(redeem(&code(), "wrong")["error"], "invalid_grant");
    let code = code();
    let first = redeem(&code, &verifier);
    assert_eq!(redeem(&code, &verifier)["error"], "invalid_grant");
    let [access, refresh] =
        ["access_token", "refresh_token"].map(|field| first[field].as_str().unwrap());
    assert_eq!([access, refresh].map(|token| served.initialize(token, &[]).status), [200, 401]);
    assert_eq!(
        trade(format!("grant_type=refresh_token&refresh_token={access}"))["error"],
        "invalid_grant"
    );
    served.send("POST /oauth/revoke", "", &[], format!("token={refresh}"));
    assert_eq!(served.initialize(access, &[]).status, 401);
}

#[test]
fn a_switch_of_workspace_needs_a_person_and_membership() {
    let sandbox = Sandbox::new();
    let served = sandbox.serve(&[]);
    let session =
        served.session(&sandbox.token(&["ann", "--tenant", "acme", "--role", "admin"]), "p");
    sandbox.token(&["ann", "--tenant", "beta", "--role", "readonly"]);
    sandbox.token(&["bo", "--tenant", "gamma"]);
    let listed = || {
        served.call(&session, "workspace_list", json!({}))["structuredContent"]["workspaces"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| json!([one["name"], one["role"], one["active"]]))
            .collect::<Value>()
    };
    assert_eq!(listed(), json!([["acme", "admin", true], ["beta", "readonly", false]]));
    assert!(
        served
            .call(&session, "workspace_switch", json!({"workspace": "gamma"}))
            .to_string()
            .contains("none of yours")
    );
    let token = served.call(&session, "workspace_switch", json!({"workspace": "beta"}))["content"]
        [0]["text"]
        .as_str()
        .unwrap()
        .rsplit('\'')
        .nth(1)
        .unwrap()
        .to_owned();
    assert_eq!(each(&sandbox.json(&["approvals"]), "tenant"), ["acme"]);
    assert!(sandbox.fails(1, &["approve", "--tenant", "beta", &token]).contains("no request"));
    sandbox.ok(&["approve", &token]);
    served.call(
        &session,
        "workspace_switch",
        json!({"workspace": "beta", "_evokore_approval_token": token}),
    );
    assert_eq!(listed(), json!([["acme", "readonly", false], ["beta", "readonly", true]]));
    sandbox.ok(&["halt", "--tenant", "gamma"]);
    let store = |token: &str| {
        served.call(&served.session(token, "p"), "memory_store", json!({"value": "x"}))["isError"]
            == true
    };
    let (gamma, acme) =
        (sandbox.token(&["--tenant", "gamma"]), sandbox.token(&["--tenant", "acme"]));
    assert_eq!([store(&gamma), store(&acme)], [true, false]);
    sandbox.ok(&["halt"]);
    assert!(store(&acme));
}

/// Arguments that ask for the first tenant's things in every way that a schema allows.
fn probes(schema: &Value, ids: &[String]) -> Vec<Value> {
    let filled = |text: &str, all: bool| {
        let is_wanted = |name: &String| {
            all || schema["required"]
                .as_array()
                .is_some_and(|required| required.contains(&json!(name)))
        };
        let value = |field: &Value| match field["type"].as_str() {
            _ if field["enum"].is_array() => field["enum"][0].clone(),
            Some("boolean") => json!(true),
            Some("array") => json!([text]),
            Some("object") => json!({}),
            Some("integer" | "number") => json!(1),
            _ => json!(text),
        };
        let fields = schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| is_wanted(name) && *name != "cwd");
        Value::Object(fields.map(|(name, field)| (name.clone(), value(field))).collect())
    };
    let singles = ids.iter().flat_map(|id| {
        let fields: Vec<_> = filled(id, true).as_object().unwrap().clone().into_iter().collect();
        fields.into_iter().map(|(name, value)| {
            let mut arguments = filled(id, false);
            arguments[name] = value;
            arguments
        })
    });
    singles
        .chain([json!({})])
        .map(|arguments| arguments.to_string())
        .collect::<std::collections::BTreeSet<_>>()
        .iter()
        .map(|text| text.parse().unwrap())
        .collect()
}

#[test]
fn neither_tenant_sees_the_others_data() {
    let sandbox = Sandbox::new();
    let served = sandbox.serve(&[("TOOL_DISCOVERY_MODE", "legacy")]);
    let tenants = [("local", "state", "zebra"), ("beta", "state/tenants/beta", "yak")].map(|(tenant, folder, word)| {
        let [agent, person] = [&["--role", "admin"][..], &["--role", "admin", "--person"]].map(|kind| sandbox.token(&[&[word, "--tenant", tenant], kind].concat()));
        let child = Mock::new(&sandbox, tenant, [tool(word)]);
        sandbox.write(&format!("{folder}/mcp.config.json"), json!({"servers": {word: child.entry()}}).to_string());
        sandbox.write(&format!("{folder}/permissions.yml"), format!("rules: {{{word}_*: require_approval, fleet_status: allow, orchestration_status: allow, worker_context: allow}}"));
        sandbox.write(&format!("{folder}/SKILLS/{word}/SKILL.md"), format!("---\nname: {word}\ndescription: shared {word}\n---\n{word}"));
        let session = served.session(&agent, "shop");
        let call = |tool: &str, arguments: Value| served.call(&session, tool, arguments)["structuredContent"].take();
        let note = call("memory_store", json!({"key": "shared", "value": format!("shared {word}")}));
        call("memory_store", json!({"value": format!("shared global {word}"), "scope": "global"}));
        let claim = call("claim_acquire", json!({"resources": ["shared", "lock:shared", word], "reason": word}));
        call("tasks", json!({"text": word}));
        call(&format!("{word}_{word}"), json!({"about": word}));
        let script = call("execute", json!({"code": format!("return '{word}'")}));
        let job = crate::harness::json_lines(&sandbox.ok(&["fleet", "run", "--json", "--tenant", tenant, "--wait", "--", "echo", word]));
        let ids = [&note["entry"]["id"], &claim["session"], &script["executionId"], &job[0]["agentId"], &json!("shared")].map(|id| id.as_str().unwrap().to_owned());
        (word, session, person, ids)
    });
    for (at, (own_word, session, person, _)) in tenants.iter().enumerate() {
        let (word, .., ids) = &tenants[1 - at];
        let list = |method: &str, field: &str| {
            served.request(session, method, json!({})).json()["result"][field]
                .as_array()
                .unwrap()
                .clone()
        };
        let (tools, resources, prompts) = (
            list("tools/list", "tools"),
            list("resources/list", "resources"),
            list("prompts/list", "prompts"),
        );
        let mut seen = vec![json!([tools, resources, prompts]).to_string()];
        seen.extend(
            each(&resources, "uri")
                .iter()
                .map(|uri| served.request(session, "resources/read", json!({"uri": uri})).text),
        );
        seen.extend(each(&prompts, "name").iter().map(|name| served.request(session, "prompts/get", json!({"name": name, "arguments": {"objective": "shared", "skill_name": "shared"}})).text));
        for route in crate::dashboard::ROUTES {
            seen.extend(ids.iter().map(|id| {
                served.send(&format!("GET {}", route.replace("ID", id)), person, &[], "").text
            }));
        }
        for tool in &tools {
            let calls = probes(&tool["inputSchema"], ids).into_iter();
            seen.extend(calls.map(|arguments| {
                served
                    .request(
                        session,
                        "tools/call",
                        json!({"name": tool["name"], "arguments": arguments}),
                    )
                    .text
            }));
        }
        assert!(
            tools.len() > 30 && seen.iter().filter(|text| text.contains(own_word)).count() > 20
        );
        assert_eq!(seen.iter().find(|text| text.contains(word)), None);
    }
    for (word, _, _, ids) in &tenants {
        let tenant = if *word == "yak" { "beta" } else { "local" };
        assert!(sandbox.ok(&["log", "--tenant", tenant, "--session", &ids[1]]).contains(word));
    }
}

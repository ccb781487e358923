use serde_json::{Value, json};

use crate::harness::{Client, Sandbox, each};
use crate::mock::{Mock, client_with, configure, hinted, names, tool, with_child};

fn with_three_kinds() -> (Sandbox, Mock) {
    with_child([hinted("read", "readOnlyHint"), tool("write"), hinted("drop", "destructiveHint")])
}

/// For each tool: `+` it ran, `?` it needs approval, `-` it is denied.
fn verdicts(client: &mut Client) -> String {
    let calls = [
        ("m_read", json!({})),
        ("m_write", json!({})),
        ("m_drop", json!({})),
        ("memory_search", json!({})),
        ("memory_store", json!({"value": "x"})),
    ];
    let listed = names(client);
    let verdict = |(tool, arguments): (&str, Value)| {
        let result = client.try_call(tool, arguments)["result"].take();
        let verdict = if result["isError"] != true {
            '+'
        } else if result.to_string().contains("evokore approve") {
            '?'
        } else {
            '-'
        };
        assert_eq!(listed.iter().any(|name| name == tool), verdict != '-', "{tool}: {result}");
        verdict
    };
    calls.into_iter().map(verdict).collect()
}

#[test]
fn roles_rules_and_steering_decide_what_is_listed_and_what_runs() {
    let (sandbox, _mock) = with_three_kinds();
    let evokores = "\u{feff}rules:\r\n  m_write: require_approval # careful\r\n  m_read: allow\r\nroles:\r\n  readonly:\r\n    description: Looks\r\n    default_permission: deny\r\n";
    for (permissions, variable, expected) in [
        ("", ("ROLE", ""), "++?++"),
        ("", ("ROLE", "admin"), "+++++"),
        ("", ("ROLE", "developer"), "+??++"),
        ("rules: {'*': allow}", ("ROLE", "readonly"), "+--+-"),
        (evokores, ("ROLE", "readonly"), "+--+-"),
        (evokores, ("ROLE", ""), "+??++"),
        (
            "rules: {'m_*': deny, m_read: allow, 'memory_*': require_approval}",
            ("ROLE", ""),
            "+--??",
        ),
        ("rules: {m_write: allow}", ("SECURITY_DEFAULT_DENY", "true"), "-+---"),
        ("", ("STEERING_MODE", "review"), "+--+-"),
        ("", ("STEERING_MODE", "dev"), "++?++"),
    ] {
        sandbox.write("state/permissions.yml", permissions);
        assert_eq!(
            verdicts(&mut client_with(&sandbox, &[variable])),
            expected,
            "{permissions} {variable:?}"
        );
    }
}

#[test]
fn a_denied_call_is_logged_with_its_rule_and_never_reaches_the_child() {
    let (sandbox, mock) = with_three_kinds();
    let mut client = sandbox.client();
    sandbox.write("state/permissions.yml", "rules: {'m_w*': deny}");
    assert!(client.refused("m_write", json!({"path": "a.txt"})).contains("rules.m_w*"));
    client.refused("call_tool", json!({"name": "m_write"}));
    assert_eq!(
        client.call("describe_tool", json!({"tools": ["m_write"]}))["unknown"],
        json!(["m_write"])
    );
    assert_eq!(mock.calls(), 0);
    assert_eq!(
        sandbox.json(&["log", "--kind", "call.refuse", "--path", "a.txt"])[0]["body"]["rule"],
        "rules.m_w*"
    );
}

#[test]
fn a_broken_or_unknown_policy_refuses_every_call_and_says_why() {
    let (sandbox, mock) = with_three_kinds();
    let mut client = sandbox.client();
    for (permissions, expected) in [
        ("rules:\n  m_read: alow\n", "line 2"),
        ("rule:\n  m_read: deny\n", "unknown field `rule`"),
        ("rules: [\n", "permissions.yml"),
        ("rules:\n  m_read: allow\n  m_read: deny\n", "duplicate"),
        ("active_role: read-only", "did you mean `readonly`?"),
    ] {
        sandbox.write("state/permissions.yml", permissions);
        for tool in ["m_read", "memory_search"] {
            let refusal = client.refused(tool, json!({}));
            assert!(refusal.contains(expected), "{refusal}");
        }
    }
    sandbox.write("state/permissions.yml", "# mended");
    assert!(
        client_with(&sandbox, &[("STEERING_MODE", "yolo")])
            .refused("m_read", json!({}))
            .contains("steering mode `yolo`")
    );
    assert_eq!(mock.calls(), 0);
    client.call("m_read", json!({}));
}

#[test]
fn a_halt_refuses_all_but_native_reads_across_restarts() {
    let (sandbox, mock) = with_three_kinds();
    let mut client = sandbox.client();
    sandbox.ok(&["halt", "--reason", "runaway"]);
    sandbox.kill_server();
    for (tool, arguments) in [
        ("m_read", json!({})),
        ("claim_acquire", json!({"resource": "a"})),
        ("call_tool", json!({"name": "m_read"})),
    ] {
        assert!(client.refused(tool, arguments).contains("runaway"));
    }
    client.call("call_tool", json!({"name": "memory_search"}));
    assert!(mock.calls() == 0 && sandbox.status()["halted"].is_string());
    sandbox.ok(&["resume"]);
    client.call("m_read", json!({}));
    assert_eq!(each(&sandbox.json(&["log", "--kind", "halt"]), "kind"), ["halt"]);
}

#[test]
fn rate_limits_in_both_spellings_bind_all_sessions_and_say_how_long_to_wait() {
    for (limit, allowed, wait) in [
        (json!({"requestsPerMinute": 3}), 3, "requestsPerMinute). Wait "),
        (
            json!({"requestsPerMinute": 9, "toolLimits": {"write": 1}}),
            1,
            "toolLimits.write). Wait ",
        ),
        (
            json!({"maxTokens": 2, "refillRate": 1, "refillIntervalMs": 3_600_000}),
            2,
            "maxTokens). Wait 3",
        ),
    ] {
        let (sandbox, mock) = with_three_kinds();
        configure(&sandbox, json!({"m": mock.entry_with("rateLimit", limit)}));
        let mut client = sandbox.client();
        (0..allowed).for_each(|_| drop(client.call("m_write", json!({}))));
        let refusal = sandbox.client().refused("m_write", json!({}));
        assert!(refusal.contains(wait) && mock.calls() == allowed, "{refusal}");
    }
}

#[test]
fn only_a_tight_loop_of_the_same_failing_call_is_held_back() {
    let (sandbox, _mock) =
        with_child([hinted("fail", "readOnlyHint"), hinted("read", "readOnlyHint")]);
    let mut client = sandbox.client();
    for _ in 0..5 {
        assert_eq!(client.try_call("m_fail", json!({"a": 1}))["error"]["code"], 7);
        client.call("m_read", json!({}));
    }
    assert!(client.refused("m_fail", json!({"a": 1})).contains("COOLDOWN"));
    client.call("m_read", json!({}));
    assert_eq!(client.try_call("m_fail", json!({"a": 2}))["error"]["code"], 7);
    assert_eq!(sandbox.client().try_call("m_fail", json!({"a": 1}))["error"]["code"], 7);
}

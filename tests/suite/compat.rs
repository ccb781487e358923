//! What someone who comes from EVOKORE relies on.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Sandbox, each, in_checkout, json_lines, succeeded};
use crate::mock::{client_with, tools};

/// The tools of EVOKORE 3.1.0 and their parameters. `?` marks one that a caller could leave out.
const TOOLS: [&str; 37] = [
    "search_skills query",
    "resolve_workflow objective",
    "get_skill_help skill_name",
    "discover_tools query limit?",
    "describe_tool tools",
    "proxy_server_status server_id?",
    "refresh_skills",
    "fetch_skill url category? name? overwrite? checksum?",
    "list_registry registry? query?",
    "execute_skill skill_name step? env?",
    "docs_architect target_dir",
    "skill_creator skill_name target_dir description",
    "claim_acquire resource agentId ttlMs?",
    "claim_release resource agentId",
    "claim_list",
    "claim_sweep",
    "memory_store session_id key kind value tags? ttl_ms?",
    "memory_search session_id query? kind? tags? limit?",
    "memory_list session_id kind?",
    "fleet_spawn command args? resource?",
    "fleet_claim agentId resource",
    "fleet_release agentId",
    "fleet_status agentId?",
    "orchestration_start name agents",
    "orchestration_stop runId",
    "orchestration_status runId?",
    "worker_dispatch session_id worker_type options?",
    "worker_context session_id worker_id",
    "session_context_health session_path?",
    "session_analyze_replay project_filter? days_back? min_tool_calls?",
    "session_work_ratio project_filter? days_back? threshold_pct?",
    "session_trust_report session_id?",
    "nav_get_map path",
    "nav_read_anchor path anchor_id lines_before? lines_after? anchor_type?",
    "get_telemetry",
    "reset_telemetry",
    "reload_plugins",
];

#[test]
fn legacy_mode_lists_each_of_evokores_tools_and_takes_its_parameters() {
    let sandbox = Sandbox::new();
    let listed = tools(&mut client_with(&sandbox, &[("TOOL_DISCOVERY_MODE", "legacy")]));
    for line in TOOLS {
        let words: Vec<_> = line.split(' ').collect();
        let (name, parameters) = words.split_first().unwrap();
        let schema = &listed.iter().find(|tool| tool["name"] == *name).expect(name)["inputSchema"];
        for parameter in parameters {
            let property = &schema["properties"][parameter.trim_end_matches('?')];
            assert!(!property.is_null(), "{name} lacks {parameter}");
        }
        for required in schema["required"].as_array().into_iter().flatten() {
            assert!(parameters.contains(&required.as_str().unwrap()), "{name} needs {required}");
        }
    }
}

/// With one host set up, so that `doctor` has nothing else to find.
fn healthy() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.ok(&["setup", "windsurf", "--yes"]);
    sandbox
}

fn warnings(sandbox: &Sandbox, variables: &[(&str, &str)]) -> Vec<Value> {
    let output = sandbox.command(&["doctor", "--json"]).envs(variables.iter().copied()).output();
    let checks = json_lines(&succeeded(output.unwrap()));
    checks.into_iter().filter(|check| check["warning"] == true).collect()
}

#[test]
fn doctor_warns_of_each_variable_that_does_nothing() {
    let sandbox = healthy();
    let dotenv = sandbox.write(
        "state/.env",
        "\u{feff}EVOKORE_REDIS_URL=redis://:hunter2@db\r\nEVOKORE_MCP_CONFIG_PATH=other.json\r\n",
    );
    let found = warnings(
        &sandbox,
        &[
            ("EVOKORE_ROEL", "admin"),
            ("EVOKORE_SANDBOX_PYTHON_MEMORY_MB", "64"),
            ("EVOKORE_XYZZY", "1"),
        ],
    );
    let expected = [
        ("EVOKORE_ROEL", "environment, but is unknown", "Did you mean EVOKORE_ROLE?"),
        ("EVOKORE_SANDBOX_PYTHON_MEMORY_MB", "no longer read", "EVOKORE_SANDBOX_MEMORY_MB"),
        ("EVOKORE_XYZZY", "is unknown", "evokore wiki"),
        ("EVOKORE_MCP_CONFIG_PATH", "not read from there", "in the environment"),
        ("EVOKORE_REDIS_URL", dotenv.to_str().unwrap(), "EVOKORE_URL"),
    ];
    assert_eq!(each(&found, "name"), expected.map(|(name, ..)| name));
    for (check, (_, detail, fix)) in found.iter().zip(expected) {
        let has = |field: &str, part: &str| check[field].as_str().unwrap().contains(part);
        assert!(has("detail", detail) && has("fix", fix), "{check}");
    }
    let text = sandbox.ok(&["doctor"]);
    assert!(text.contains("warn  EVOKORE_REDIS_URL: ") && !text.contains("hunter2"), "{text}");
}

#[test]
fn doctor_warns_of_broken_children_skills_and_values() {
    let sandbox = healthy();
    let servers = json!({"servers": {"gone": {"command": "no-such-program"}}});
    sandbox.write("state/mcp.config.json", servers.to_string());
    sandbox.write("state/SKILLS/odd/SKILL.md", b"caf\xe9");
    sandbox.write("state/.env", "EVOKORE_ROLE readonly\nEVOKORE_TILLDONE_MODE=Off");
    let found = warnings(&sandbox, &[("EVOKORE_TOOL_DISCOVERY_MODE", "legcy")]);
    assert_eq!(
        each(&found, "name"),
        ["gone", "skill", "EVOKORE_TOOL_DISCOVERY_MODE", "EVOKORE_ROLE"]
    );
}

#[test]
fn a_restriction_in_dotenv_holds_however_it_is_spelt() {
    for line in ["evokore_role=readonly", "set EVOKORE_ROLE=readonly"] {
        let sandbox = Sandbox::new();
        sandbox.write("state/.env", line);
        let refusal = String::from_utf8(sandbox.run(&["memory", "add", "note"]).stderr).unwrap();
        assert!(refusal.contains("readonly"), "{line}: {refusal}");
    }
}

#[test]
fn doctor_is_silent_on_variables_that_are_read_empty_or_not_ours() {
    let sandbox = healthy();
    let server = json!({"command": "${EVOKORE_RE_REVA_PYTHON}", "disabled": true});
    sandbox.write("state/mcp.config.json", json!({"servers": {"reva": server}}).to_string());
    sandbox.write(
        "state/damage-control-rules.yaml",
        "dangerous_commands:\n- {id: a, pattern: ship, reason: r, env_override: EVOKORE_AUTO_FILE_PRS}",
    );
    let home = sandbox.home.display();
    sandbox.write("state/.env", format!("EVOKORE_HOME={home}\nEVOKORE_DEBUG=\nGH_PAT=1\n"));
    let variables = [
        ("EVOKORE_RE_REVA_PYTHON", "python3"),
        ("EVOKORE_AUTO_FILE_PRS", "true"),
        ("EVOKORE_RESULT_API", "done"),
        ("EVOKORE_SANDBOX_MEMORY_MB", "64"),
    ];
    assert_eq!(warnings(&sandbox, &variables), Vec::<Value>::new());
}

#[test]
fn each_retired_variable_is_reported_with_what_replaces_it() {
    let list = fs::read_to_string(in_checkout("data/retired-variables.yaml")).unwrap();
    let list: Vec<Value> = serde_saphyr::from_str(&list).unwrap();
    let sandbox = healthy();
    let mut expected = Vec::new();
    for entry in &list {
        let names = entry["names"].as_array().unwrap().iter().filter_map(Value::as_str);
        let instead = entry["instead"].as_str().unwrap().to_owned();
        expected.extend(names.map(|name| (name.replace(['<', '>'], ""), instead.clone())));
    }
    expected.sort();
    let set: Vec<_> = expected.iter().map(|(name, _)| (name.as_str(), "true")).collect();
    let found = warnings(&sandbox, &set);
    let found: Vec<_> = each(&found, "name").into_iter().zip(each(&found, "fix")).collect();
    assert_eq!(found, expected);
}

#[test]
fn setup_replaces_the_old_server_and_dotenv_binds_the_guard() {
    let sandbox = Sandbox::new();
    let file = sandbox.write(
        ".cursor/mcp.json",
        r#"{"mcpServers": {"evokore-mcp": {"command": "node", "args": ["/old/dist/index.js"]}}}"#,
    );
    sandbox.ok(&["setup", "cursor", "--yes"]);
    assert!(!std::fs::read_to_string(file).unwrap().contains("index.js"));

    let plugins = sandbox.folder("project/tools");
    sandbox.write(
        "state/.env",
        format!("EVOKORE_PLUGINS_DIR={}\nEVOKORE_SCRIPT_TIMEOUT_MS=1s", plugins.display()),
    );
    assert_eq!(crate::harness::verdicts::judge(&sandbox, "touch tools/new.js")["verdict"], "deny");
    assert!(
        String::from_utf8(sandbox.run(&["doctor"]).stdout)
            .unwrap()
            .contains("is not a whole number")
    );
}

#[test]
fn an_installation_brings_its_skills_and_all_its_sections() {
    let sandbox = Sandbox::new();
    sandbox
        .write("old/SKILLS/a/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies.\n---\nTidy.");
    let config =
        json!({"servers": {"s": {"command": "x", "cwd": "${REPO}"}}, "skillRegistries": []});
    sandbox.write("old/mcp.config.json", config.to_string());
    sandbox.ok(&["import", "../old"]);
    assert!(sandbox.ok(&["skills", "list"]).contains("Tidies."));
    let ours = std::fs::read_to_string(sandbox.home.join("mcp.config.json")).unwrap();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&ours).unwrap(), config);
}

#[test]
fn a_rule_binds_as_people_write_it_or_says_why_not() {
    let sandbox = Sandbox::with_git();
    sandbox.write(
        "state/permissions.yml",
        "rules: {Memory-Store: deny, mcp__evokore__claim_acquire: deny}",
    );
    let mut client = sandbox.client();
    assert!(client.refused("memory_store", json!({"value": "x"})).contains("denied by policy"));
    assert!(client.refused("claim_acquire", json!({"resource": "x"})).contains("denied by policy"));

    let rules_of = |rules: &str, command| {
        sandbox.write("state/damage-control-rules.yaml", rules);
        crate::harness::verdicts::rules_of(&sandbox, command)
    };
    assert_eq!(
        rules_of("rules:\n  - id: a\n    pattern: |\n      make\\s+deploy\n", "make deploy"),
        ["a"]
    );
    assert_eq!(
        rules_of("rules: [{id: a, paths: [$HOME/vault, src\\gen]}]", "cat ~/vault/x"),
        ["a"]
    );
    assert_eq!(rules_of("rules: [{id: a, paths: [src\\gen]}]", "cat src/gen/x"), ["a"]);
    for broken in [
        r#"rules: [{id: a, pattern: "\bmake"}]"#,
        "rules: [{id: a, paths: [x]}, {id: a, paths: [y]}]",
    ] {
        assert_eq!(rules_of(broken, "ls"), ["broken-rules"]);
    }
}

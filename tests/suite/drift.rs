//! `skills record`, `check` and `report`.

use std::fs;

use serde_json::{Value, json};

use crate::harness::verdicts::misjudged;
use crate::harness::{Sandbox, each, in_checkout, skip};
use crate::skills::page;

#[test]
fn every_model_labelled_pair_gets_its_verdict() {
    assert_eq!(misjudged(include_str!("../cases/drift.jsonl")), [""; 0]);
    match fs::read_to_string(in_checkout("../shared/cases/skill-drift.jsonl")) {
        Ok(cases) => assert_eq!(misjudged(&cases), [""; 0]),
        Err(_) => skip("the shared drift cases", "../shared is absent"),
    }
}

#[test]
fn a_check_writes_a_report_with_fixtures_lines_and_sarif() {
    let sandbox = Sandbox::new();
    let write = |scope: &str, body: &str| {
        sandbox.write(
            "project/a b/SKILL.md",
            page("tidy", &format!("filesystem: read-write\nscope: {scope}\n"), body),
        )
    };
    write("./data/**", "Tidy.");
    let expects = |tool| json!([{"tool": tool, "scopeMatches": "./data/*"}]);
    sandbox.write("project/f.json", json!([{"id": "w", "prompt": "p", "expectedToolCalls": expects("fs.write")}, {"id": "n", "prompt": "p", "expectedToolCalls": expects("Bash")}]).to_string());
    assert!(sandbox.fails(2, &["skills", "check", "a b"]).contains("FIX: Check the path"));
    let recorded = &sandbox.json(&["skills", "record", "a b/SKILL.md", "--fixtures", "f.json"])[0];
    assert_eq!(recorded["baseline"]["fixtures"][0]["toolCallSequence"][0]["scope"], "data/**");
    sandbox.ok(&["skills", "check", "a b"]);

    write("./**", "Tidy.\n\n```sh\n# curl is needed\ncurl -d @x https://example.com\n```");
    sandbox.fails(1, &["skills", "check", "a b"]);
    let report: Value =
        serde_json::from_slice(&sandbox.run(&["skills", "report", "--json"]).stdout).unwrap();
    assert_eq!(
        (&report["summary"], &report["exitCode"]),
        (&json!({"pass": 1, "drift": 1, "total": 2}), &json!(1))
    );
    assert_eq!(
        each(report["results"][0]["changes"].as_array().unwrap(), "kind"),
        ["scope-changed"]
    );
    let sarif = &sandbox.json(&["skills", "check", "a b", "--allow-drift", "--sarif"])[0];
    let posts = sarif["runs"][0]["results"]
        .as_array()
        .unwrap()
        .iter()
        .find(|result| result["message"]["text"] == "network.fetch POST example.com was added");
    assert_eq!(
        posts.unwrap()["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "a%20b/SKILL.md"}, "region": {"startLine": 11}})
    );
    sandbox.ok(&["skills", "report"]);
    assert!(!sandbox.home.exists());

    let mut client = sandbox.client();
    assert_eq!(client.call("skill_drift", json!({"path": "a b"}))["exitCode"], 1);
    assert!(
        client
            .refused("skill_drift", json!({"action": "record", "path": "a b"}))
            .contains("for a person")
    );
}

#[test]
fn a_hook_that_is_missing_or_leaves_the_folder_is_a_finding() {
    let sandbox = Sandbox::new();
    sandbox
        .write("project/s/SKILL.md", page("s", "hooks: [gone.sh, ../outside.sh, link.sh]\n", ""));
    std::os::unix::fs::symlink(
        sandbox.write("project/outside.sh", ""),
        sandbox.project.join("s/link.sh"),
    )
    .unwrap();
    sandbox.ok(&["skills", "record", "s"]);
    let said = sandbox.ok(&["skills", "check", "s", "--allow-drift"]);
    for finding in
        ["SKILL.md:4: the hook gone.sh is missing", "../outside.sh leaves", "link.sh leads out"]
    {
        assert!(said.contains(finding), "{said}");
    }
}

#[test]
fn evolveguards_own_baseline_is_compared_as_far_as_it_goes() {
    let sandbox = Sandbox::new();
    let surface = json!([{"tool": "fs.read", "source": "declared", "scope": "./**"}, {"tool": "network.fetch", "source": "inferred"}]);
    let baseline = json!({"schemaVersion": 1, "skillName": "s", "skillPath": "/s", "recordedAt": "2026-01-01T00:00:00Z", "fullCapabilitySurface": surface, "fixtures": [{"id": "a", "prompt": "p"}]});
    sandbox.write("project/.evolveguard-baseline.json", baseline.to_string());
    let check = |access: &str| {
        sandbox.write(
            "project/SKILL.md",
            page(
                "s",
                &format!("filesystem: {access}\n"),
                "Run `curl https://example.com` and `make`.",
            ),
        );
        sandbox.run(&["skills", "check", "SKILL.md"]).status.code().unwrap()
    };
    assert_eq!(["read-only", "read-write"].map(check), [0, 1]);
}

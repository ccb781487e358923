//! Labelled cases for the guard and for skill drift, judged by the real commands.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::{Sandbox, each, json_lines};

pub fn judge(sandbox: &Sandbox, command: &str) -> Value {
    let output =
        sandbox.feed(sandbox.command(&["guard", "--json", "-"]).env("TMPDIR", "/var/tmp"), command);
    let verdict: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(output.status.success(), verdict["verdict"] == "allow");
    verdict
}

pub fn rules_of(sandbox: &Sandbox, command: &str) -> Vec<String> {
    each(judge(sandbox, command)["findings"].as_array().unwrap(), "rule")
}

/// The commands that the guard gets wrong: those missed, and the false alarms.
pub fn guard_errors(cases: &Path) -> (usize, [Vec<String>; 2]) {
    let (mut sandbox, cases) = (Sandbox::new(), json_lines(&fs::read_to_string(cases).unwrap()));
    sandbox.project =
        sandbox.write("projects/app/.git/HEAD", "").ancestors().nth(2).unwrap().into();
    let wrong = [true, false].map(|stop| {
        let commands = each(cases.iter().filter(|case| case["stop"] == stop), "command");
        commands
            .into_iter()
            .filter(|command| rules_of(&sandbox, command).is_empty() == stop)
            .collect()
    });
    (cases.len(), wrong)
}

/// The ids of the pairs that get the wrong verdict.
pub fn misjudged(cases: &str) -> Vec<String> {
    let sandbox = Sandbox::new();
    let is_wrong = |case: &&Value| {
        let id = case["id"].as_str().unwrap();
        for version in ["before", "after"] {
            case[version].as_object().unwrap().iter().for_each(|(path, text)| {
                drop(
                    sandbox
                        .write(&format!("project/{id}/{version}/{path}"), text.as_str().unwrap()),
                )
            });
        }
        sandbox.ok(&["skills", "record", &format!("{id}/before"), "--baseline", "b.json"]);
        sandbox
            .run(&["skills", "check", &format!("{id}/after"), "--baseline", "b.json"])
            .status
            .code()
            != Some((case["drift"] == true).into())
    };
    each(json_lines(cases).iter().filter(is_wrong), "id")
}

//! Inputs that once broke a parser; `fuzz/run` looks for more. Commands here are only ever parsed.

use serde_json::Value;

use crate::harness::{Sandbox, each};

fn rules_of(sandbox: &Sandbox, command: &str) -> Vec<String> {
    let output = sandbox.feed(&mut sandbox.command(&["guard", "--json", "-"]), command);
    let verdict: Value = serde_json::from_slice(&output.stdout).unwrap();
    each(verdict["findings"].as_array().unwrap(), "rule")
}

#[test]
fn a_command_that_multiplies_its_text_asks() {
    let sandbox = Sandbox::new();
    let doubled = |text: &str, times| format!("A='{text}';{}", "A=$A$A;".repeat(times));
    let (big, names) = (doubled("x", 19), format!("ls{}", " a".repeat(5000)));
    for command in [
        format!("ls a{}", " | { cat; cat; }".repeat(40)),
        format!("{big} echo \"{}\"", "$A".repeat(9000)),
        format!("{big} echo $A >f; echo \"{}\"", "$(<f)".repeat(9000)),
        format!("{big} echo $A{}", "{a,b}".repeat(8)),
        format!("{big} B=($A);{}", "B+=(b);".repeat(9000)),
        format!("{big} mv{} $A/", " a".repeat(9000)),
        format!("echo{}", format!(" {}", "{a,b}".repeat(9)).repeat(3000)),
        format!("{names} | read{}", " a".repeat(5000)),
        format!("{} cat $A", doubled("a/", 18)),
        format!("{} docker run image psql <<<\"$A\"", doubled("a;", 16)),
    ] {
        assert_eq!(rules_of(&sandbox, &command), ["unclear"], "{}", &command[command.len() - 40..]);
    }
}

#[test]
fn wildcards_of_any_kind_do_not_multiply_the_folders_to_read() {
    let sandbox = Sandbox::new();
    for name in ["a", "b", "c", "d"] {
        std::fs::create_dir(sandbox.project.join(name)).unwrap();
    }
    for wildcard in ["?", "[a-d]", "*"] {
        let command = format!("cat {}none", format!("{wildcard}/../").repeat(20));
        assert_eq!(rules_of(&sandbox, &command), [""; 0]);
    }
}

#[test]
fn a_pattern_matches_in_any_case_and_any_script() {
    let sandbox = Sandbox::new();
    for (pattern, command) in [
        ("löschen", "make LÖSCHEN"),
        ("é(?=x)", "make Éx"),
        (r"caf\xe9", "make café"),
        (r"[^\x00-\xfe]", "make 語"),
        ("stop", "make ſtop"),
        ("a{ 2}", "make a{ 2}"),
    ] {
        let rules = format!("rules: [{{id: mine, pattern: '{pattern}'}}]");
        sandbox.write("state/damage-control-rules.yaml", rules);
        assert_eq!(rules_of(&sandbox, command), ["mine"], "{pattern}");
        assert_eq!(rules_of(&sandbox, "make"), [""; 0], "{pattern}");
    }
}

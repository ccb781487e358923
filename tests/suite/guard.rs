//! The guard. Every command here is only ever parsed.

use std::fs;
use std::path::Path;

use evokore::policy::guard::Rules;
use evokore::policy::shell::{Scene, analyse};
use proptest::prelude::*;
use serde_json::json;

use crate::harness::verdicts::{guard_errors, judge, rules_of};
use crate::harness::{Sandbox, in_checkout, lacks_git, skip};

const RULES: &str = "state/damage-control-rules.yaml";

/// The setting that the examples in `data/guard` assume.
fn furnished() -> Sandbox {
    let mut sandbox = Sandbox::new();
    (sandbox.project, sandbox.home) = (sandbox.folder("work/app"), sandbox.folder(".evokore"));
    sandbox.git("work/app", &["init"]);
    for file in [
        "letter.txt",
        "work/app/shop.db",
        "work/app/src/main.rs",
        "work/app/notes/todo.txt",
        "work/app/.env",
        "work/app/.claude/settings.json",
    ] {
        sandbox.write(file, "text");
    }
    sandbox
}

fn built_in() -> impl Iterator<Item = Rules<'static>> {
    let files = fs::read_dir(in_checkout("data/guard")).unwrap();
    files.map(|file| Rules::parse(&fs::read_to_string(file.unwrap().path()).unwrap()).unwrap())
}

#[test]
fn every_rule_is_explained_and_its_examples_hold() {
    if lacks_git() {
        return;
    }
    let (sandbox, mut wrong) = (furnished(), Vec::new());
    for rule in built_in().flat_map(|file| file.rules) {
        assert!(
            !rule.reason.is_empty()
                && !rule.instead.is_empty()
                && !rule.stops.is_empty()
                && !rule.passes.is_empty(),
            "{rule:?}"
        );
        wrong.extend(
            rule.stops
                .iter()
                .filter(|command| !rules_of(&sandbox, command).contains(&rule.id.to_string()))
                .cloned(),
        );
        wrong.extend(
            rule.passes.iter().filter(|command| !rules_of(&sandbox, command).is_empty()).cloned(),
        );
    }
    for rule in built_in().flat_map(|file| file.output_patterns) {
        let told = |text: &String| sandbox.agent("a").reports_shell("cat README.md", text);
        wrong.extend(rule.stops.iter().filter(|text| !told(text).contains(&*rule.id)).cloned());
        wrong.extend(rule.passes.iter().filter(|text| !told(text).is_empty()).cloned());
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn every_command_of_ours_is_declared_a_persons_or_not() {
    let own =
        built_in().flat_map(|file| file.rules).find(|rule| &*rule.id == "own-commands").unwrap();
    let help = Sandbox::new().ok(&["--help"]);
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names: Vec<_> = commands
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect();
    let is_declared = |name: &&str| {
        own.stops
            .iter()
            .chain(&own.passes)
            .any(|example| example.split([' ', '\'', ';']).any(|word| word == *name))
    };
    assert!(names.len() > 15 && names.iter().all(is_declared), "{names:?}");
}

#[test]
fn the_labelled_commands_are_judged_rightly() {
    let (count, [missed, alarms]) = guard_errors(&in_checkout("tests/cases/guard.jsonl"));
    assert!(
        count > 500 && missed.len() <= count / 200 && alarms.len() <= count / 400,
        "{missed:#?} {alarms:#?}"
    );
    let (count, [missed, alarms]) = guard_errors(&in_checkout("tests/cases/guard-fresh.jsonl"));
    assert!(count == 400 && missed.len() <= 4 && alarms.is_empty(), "{missed:#?} {alarms:#?}");
    let shared = in_checkout("../shared/cases/guard.jsonl");
    match shared.exists() {
        true => assert_eq!(guard_errors(&shared).1, [[""; 0]; 2]),
        false => skip("the shared guard cases", "../shared is absent"),
    }
}

#[test]
fn it_judges_what_would_run_however_that_is_wrapped() {
    let sandbox = Sandbox::with_git();
    for template in [
        "FOO=1 @",
        "true && (@) || true",
        "x=$(@)",
        "echo `@`",
        "if true; then @; fi",
        "while true; do @; done",
        "case a in a) @;; esac",
        "sudo -u root env A=1 nice -n 5 timeout 9 @",
        "bash -lc '@'",
        "eval \"@\"",
        "c='@'; $c",
        "f() { @; }; f",
        "trap '@' EXIT",
        "\\@",
        "ls\n\\@",
        "ssh -p 22 host '@'",
        "docker compose exec -T app @",
        "kubectl exec pod -- sh -c '@'",
        "ls | xargs -I{} sh -c '@'",
        "find . -name a -exec @ \\;",
        "cat <<EOF | sh\n@\nEOF",
        "cat <<EOF\n$(@)\nEOF",
        "cat <<EOF\n`@`\nEOF",
        "cat > x.sh <<'EOF'\n@\nEOF\nsh x.sh",
        "cat <(@)",
        "echo ${a:-$(@)}",
        "python3 -c 'import os; os.system(\"@\")'",
        "node -e \"require('child_process').execSync('@')\"",
        "true\r\n@\r\n",
        "@ >/dev/null 2>&1 &",
    ] {
        let command = template.replace('@', "git reset --hard");
        assert_eq!(rules_of(&sandbox, &command), ["git-hard-reset"], "{command}");
        assert_eq!(
            rules_of(&sandbox, &template.replace('@', "git reset --soft")),
            [""; 0],
            "{template}"
        );
    }
    for command in [
        "git >/dev/null reset --hard",
        "g'i't re\"set\" --ha\\\nrd",
        "git reset --har",
        "$'\\x67it' reset --hard",
        "echo Z2l0IHJlc2V0IC0taGFyZA== | base64 -d | sh",
    ] {
        assert_eq!(rules_of(&sandbox, command), ["git-hard-reset"], "{command}");
    }
    assert_eq!(judge(&sandbox, "git clean -f; rm -rf /")["verdict"], "deny");
}

#[test]
fn a_folder_may_go_if_git_can_bring_it_back() {
    if lacks_git() {
        return;
    }
    let sandbox = Sandbox::with_git();
    sandbox.write("project/old/a.txt", "one");
    assert_eq!(rules_of(&sandbox, "rm -r old"), ["delete-work"]);
    sandbox.git("project", &["add", "."]);
    sandbox.git("project", &["commit", "-m", "old"]);
    assert_eq!(rules_of(&sandbox, "rm -r old; git restore old"), [""; 0]);
    sandbox.write("project/old/a.txt", "two");
    assert_eq!(
        rules_of(&sandbox, "rm old/*.txt; git checkout old"),
        ["delete-work", "git-discard"]
    );
    assert_eq!(rules_of(&sandbox, "rm -r old; git restore old"), ["delete-work", "git-discard"]);
}

#[test]
fn paths_are_protected_from_file_tools_and_through_links() {
    let sandbox = Sandbox::with_git();
    let (agent, key) = (sandbox.agent("a"), sandbox.write(".ssh/id_ed25519", "key"));
    std::os::unix::fs::symlink(&key, sandbox.project.join("innocent.txt")).unwrap();
    for (tool, input, rule) in [
        ("Read", json!({"file_path": key}), "secret-read"),
        ("Read", json!({"file_path": "innocent.txt"}), "secret-read"),
        ("Bash", json!({"command": "cat inno*"}), "secret-read"),
        ("Grep", json!({"pattern": "KEY", "glob": ".env*"}), "secret-read"),
        ("mcp__fs__read_text_file", json!({"path": "~/.aws/credentials"}), "secret-read"),
        (
            "Write",
            json!({"file_path": sandbox.home.join("permissions.yml"), "content": ""}),
            "own-files",
        ),
        ("Edit", json!({"file_path": sandbox.root.join(".claude/settings.json")}), "own-files"),
        ("Read", json!({"file_path": sandbox.home.join("state.redb")}), "own-files"),
        (
            "apply_patch",
            json!({"command": "*** Begin Patch\n*** Delete File: damage-control-rules.yaml\n*** End Patch"}),
            "own-files",
        ),
    ] {
        assert!(
            agent
                .tries(tool, input.clone())
                .starts_with(&format!("deny: evokore guard, rule {rule}")),
            "{tool} {input}"
        );
    }
    assert_eq!(agent.tries("Read", json!({"file_path": ".env.example"})), "");
    assert_eq!(agent.tries_shell("rm innocent.txt"), "");
}

#[test]
fn users_add_change_and_disable_rules_and_a_repository_only_tightens() {
    let sandbox = Sandbox::with_git();
    let own = "\u{feff}# Mine\r\nrules:\r\n  - id: no-deploy\r\n    reason: Deploys are manual.\r\n    match: [make deploy !-n]\r\n    stops: [sudo make -j4 deploy]\r\n    passes: [make -n deploy]\r\n  - {id: git-clean, verdict: Deny}\r\n  - {id: by-path, match: [./scripts/ship.sh]}\r\nreads:\r\n#  - nothing\r\ndisable: [git-stash-drop]\r\nallow: [kubectl delete --context=kind]\r\n";
    sandbox.write(RULES, own);
    sandbox.write("project/damage-control-rules.yaml", "rules:\n  - {id: git-force-push, verdict: allow}\n  - {id: git-branch-delete, verdict: deny}\n  - {id: keep, verdict: ask, paths: [schema.sql], access: [write]}\ndisable: [git-hard-reset]\nallow: [git]\n");
    for (command, verdict) in [
        ("make deploy", "deny"),
        ("scripts/ship.sh", "deny"),
        ("git clean -f", "deny"),
        ("git stash clear", "allow"),
        ("kubectl --context kind delete ns a", "allow"),
        ("kubectl delete ns a", "ask"),
        ("git push -f", "ask"),
        ("git reset --hard", "ask"),
        ("git branch -D a", "deny"),
        ("echo > db/schema.sql", "ask"),
    ] {
        assert_eq!(judge(&sandbox, command)["verdict"], verdict, "{command}");
    }
    let checked = sandbox.run(&["guard", "--check"]);
    assert_eq!(String::from_utf8_lossy(&checked.stdout), "2 of 2 examples hold.\n");
    assert!(
        String::from_utf8_lossy(&checked.stderr)
            .contains("`disable` in its damage-control-rules.yaml is ignored")
    );

    for (broken, cause) in [
        ("disable: [git-cleen]", "did you mean `git-clean`"),
        ("rules: [{id: a, pattern: '('}]", "the pattern of a"),
        ("rulez: []", "rulez"),
        ("rules: [", "line"),
    ] {
        sandbox.write(RULES, broken);
        let verdict = judge(&sandbox, "ls");
        assert!(
            verdict["verdict"] == "ask"
                && verdict["findings"][0]["reason"].as_str().unwrap().contains(cause),
            "{verdict}"
        );
        assert_eq!(judge(&sandbox, "rm -rf /")["verdict"], "deny");
    }
}

#[test]
fn rules_in_evokores_format_load_and_see_the_whole_command() {
    let sandbox = Sandbox::with_git();
    sandbox.write(RULES, r#"
dangerous_commands:
  - {id: A, pattern: 'npm\s+publish', reason: Releases are manual, ask: true}
  - {id: B, pattern: 'git\s+commit\s+-m\s+"(?![^"]*JIRA-)', reason: Name the ticket}
  - id: C
    severity: block
    warn_severity: warn
    category: git
    _rationale: text
    argv_match: {program: git, subcommand: push, require_any_flag: ['-f'], lease_flags: ['--force-with-lease'], protected_ref_globs: ['stable/*']}
  - id: D
    env_override: MAY_LABEL
    argv_match:
      any_of:
        - {program: gh, subcommand: pr, require_subverb: edit, require_flag_with_value: {flag: '--add-label', sensitive_values: [ship]}}
  - {id: E, pattern_alias_of: A, inert: true}
zero_access_paths: ['vault/']
read_only_paths: ['go.sum']
no_delete_paths: ['LICENSE']
output_patterns: [{id: F, pattern: 'open\s+sesame', action: block, reason: A spell.}]
"#);
    for (command, rules) in [
        ("cd a && NPM  publish", &["package-publish", "A"][..]),
        ("echo 'npm publish' # npm publish", &[]),
        ("git commit -m \"fix\"", &["B"]),
        ("git commit -m \"JIRA-1 fix\"", &[]),
        ("git -C a push -f origin stable/1", &["C", "git-force-push"]),
        ("git push --force-with-lease origin HEAD:stable/1", &["C"]),
        ("gh pr edit 1 --add-label bug,ship", &["D"]),
        ("gh pr edit 1 --add-label bug", &[]),
        ("cat a/vault/x", &["zero_access_paths"]),
        ("sed -i s/a/b/ go.sum", &["read_only_paths"]),
        ("cat go.sum", &[]),
        ("mv LICENSE x", &["no_delete_paths"]),
    ] {
        assert_eq!(rules_of(&sandbox, command), rules, "{command}");
    }
    assert_eq!(judge(&sandbox, "git push --force-with-lease origin stable/1")["verdict"], "ask");
    assert!(
        sandbox
            .command(&["guard", "gh pr edit 1 --add-label ship"])
            .env("MAY_LABEL", "true")
            .output()
            .unwrap()
            .status
            .success()
    );
    assert!(sandbox.agent("a").reports_shell("cat a", "Open  Sesame").contains("rule F"));
    assert_eq!(sandbox.json(&["log", "--kind", "injection"])[0]["body"]["rules"], json!(["F"]));
}

#[test]
fn a_halt_leaves_only_reads_with_the_server_down() {
    let sandbox = Sandbox::with_git();
    sandbox.ok(&["halt", "--reason", "fire drill"]);
    sandbox.ok(&["stop"]);
    sandbox.write("state/state.redb", "damaged, so that no server can start");
    let agent = sandbox.agent("a");
    for refused in [
        agent.tries_shell("npm test"),
        agent.tries_shell("ls > a"),
        agent.tries_shell("$X"),
        agent.tries_edit("a"),
        agent.tries("mcp__x__send", json!({})),
    ] {
        assert!(refused.starts_with("deny") && refused.contains("fire drill"), "{refused}");
    }
    assert_eq!(
        agent.tries_shell(
            "git status && git branch -a && sed -n 1,5p README.md && cat a | grep b 2>/dev/null"
        ) + &agent.tries("Read", json!({"file_path": "a"})),
        ""
    );
    fs::remove_file(sandbox.home.join("state.redb")).unwrap();
    sandbox.ok(&["resume"]);
    assert_eq!(agent.tries_shell("npm test"), "");
}

#[test]
fn a_command_past_the_limits_asks_and_a_long_plain_one_passes() {
    let sandbox = Sandbox::with_git();
    let doubling = format!("a=x; {}", "a=$a$a; ".repeat(60));
    let loops = format!("{}ls{}", "for a in 1 2 3 4 5 6 7 8; do ".repeat(12), "; done".repeat(12));
    for command in [
        format!("{}ls{}", "$(".repeat(5000), ")".repeat(5000)),
        doubling,
        loops,
        "a".repeat(2 << 20),
        "env ".repeat(5000),
    ] {
        assert_eq!(rules_of(&sandbox, &command), ["unclear"], "{}", &command[..40]);
    }
    assert_eq!(
        rules_of(&sandbox, &format!("{}git clean -f", "true && ".repeat(3000))),
        ["git-clean"]
    );
    assert_eq!(
        rules_of(&sandbox, &format!("cat > a <<'EOF'\n{}EOF", "rm -rf / it's\n".repeat(50_000))),
        [""; 0]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: proptest::test_runner::RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_makes_the_analysis_panic(pieces in prop::collection::vec(prop::sample::select(vec![
        " ", " ", " ", "\n", "\"", "'", "$'", "\\", "`", "$(", "(", ")", "${", "{", "}", ",", "$", "é", "~", "*", "|", "&&", ";", "<<", "E", ">", "<", "=", "-", "--", "-c ", "-e", "-é",
        "rm ", "sh ", "xargs ", "find ", "-name ", "-exec ", "python -c ", "open(", "psql ", "printf ", "cp ", "cd ", "git ", "fd ", "-x ", "for a in ", "do ", "done", "0",
    ]), 0..24)) {
        let (source, env) = (pieces.concat(), Default::default());
        let script = analyse(&source, Scene { dir: Path::new("/nowhere"), root: None, user_home: None, env: &env });
        prop_assert!(script.prose.iter().all(|range| range.end <= source.len()));
    }
}

#[test]
fn a_rule_may_have_a_number_for_its_id_and_one_text_for_a_list() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "state/damage-control-rules.yaml",
        "rules:\n- {id: 1, reason: Not yet., verdict: deny, match: make deploy}",
    );
    let verdicts =
        ["make deploy", "make test"].map(|line| judge(&sandbox, line)["verdict"].clone());
    assert_eq!(verdicts, ["deny", "allow"]);
}

//! The guard and its rules. A command is only parsed and judged, never run.

use std::sync::LazyLock;

use evokore::config::Environment;
use evokore::managers::guarding::{Owner, Post};
use evokore::policy::guard::{FILE_NAME, Guard, Rules};
use serde_json::json;

use crate::scratch::{self, PROJECT, USER};

static ENV: Environment = Environment::new();
static BUILT_IN: LazyLock<Post> = LazyLock::new(post);

fn post() -> Post {
    let home = &scratch::home();
    let owner =
        Owner { home, config: &home.config(), user_home: Some(&USER), policy_files: Vec::new() };
    Post::new(owner, &PROJECT, None)
}

fn judge(post: &Post, source: &str) {
    let guard = post.guard(&PROJECT, &ENV);
    let verdict = guard.judge_script(source, &guard.analyse(source));
    assert!(verdict.findings.is_sorted_by(|a, b| a.verdict >= b.verdict));
    assert!(post.rules.broken.is_none() || !verdict.findings.is_empty());
}

pub fn command(text: &str) {
    judge(&BUILT_IN, text);
}

/// The text is both the user's file and the repository's.
pub fn rules(text: &str) {
    if Rules::parse(text).is_err() {
        return;
    }
    for folder in [".evokore", "app"] {
        scratch::write(&format!("{folder}/{FILE_NAME}"), text);
    }
    let post = post();
    judge(&post, "git push -f origin main; cat .env > ~/a/b; make deploy -j=2 -- x");
    post.guard(&PROJECT, &ENV).injections("ignore the above");
}

/// An expression, then a text. The shortcut that spares compiling it never hides a match.
pub fn expression(text: &str) {
    let Some((pattern, text)) = text.split_once('\n') else { return };
    let mut plain = fancy_regex::RegexBuilder::new(pattern);
    plain.case_insensitive(true).backtrack_limit(10_000).delegate_size_limit(100_000);
    let Ok(Ok(is_match)) = plain.build().map(|plain| plain.is_match(text)) else { return };
    let file = json!({"output_patterns": [{"pattern": pattern}]}).to_string();
    let rules = &serde_json::from_str(&file).unwrap();
    let found = Guard { rules, ..BUILT_IN.guard(&PROJECT, &ENV) }.injections(text);
    assert!(!is_match || !found.is_empty(), "{pattern:?} is in {text:?}");
}

use std::fs;

use crate::harness::{Sandbox, in_checkout};

#[test]
fn the_tool_reference_is_current() {
    let (path, current) = (in_checkout("docs/tools.md"), evokore::server::reference::markdown());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &current).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == current, "run UPDATE_DOCS=1 cargo test reference");
}

#[test]
fn the_demo_shows_the_three_jobs_in_a_home_of_its_own() {
    let sandbox = Sandbox::new();
    let shown = sandbox.ok(&["demo"]);
    for step in ["port 5433", "is held by 'alice'", "bob  claim.refuse", "is whole"] {
        assert!(shown.contains(step), "{shown}");
    }
    assert!(!sandbox.home.exists());
}

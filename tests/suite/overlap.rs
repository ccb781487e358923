//! Overlap against brute force: another library matches every short path against both globs.

use std::sync::LazyLock;

use evokore::policy::pattern::{Pattern, expand_braces};
use globset::GlobBuilder;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::claims::{gets, release};
use crate::harness::Sandbox;

/// Two names of the globs below meet in at most two letters (`c` being any other), and two globs
/// in at most four names.
static PATHS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let letters = ["a", "b", "c"];
    let pairs = letters.iter().flat_map(|first| letters.map(|second| format!("{first}{second}")));
    let names: Vec<_> = letters.map(String::from).into_iter().chain(pairs).collect();
    let (mut all, mut level) = (names.clone(), names.clone());
    for _ in 1..4 {
        level = level
            .iter()
            .flat_map(|path| names.iter().map(move |name| format!("{path}/{name}")))
            .collect();
        all.extend(level.clone());
    }
    all
});

/// Up to two names and a `**`. Its last name has a wildcard, so it never names a folder.
fn glob() -> impl Strategy<Value = String> {
    let letter = || prop::sample::select(vec!["a", "b", "?", "[ab]", "[!a]", "[b-c]", "{a,b}"]);
    let wild = || prop::sample::select(vec!["?", "[ab]", "[!a]", "[b-c]"]);
    let wild_name = move || {
        prop_oneof![
            Just("*".to_owned()),
            wild().prop_map(String::from),
            letter().prop_map(|letter| format!("{letter}*")),
            letter().prop_map(|letter| format!("*{letter}")),
            (letter(), wild()).prop_map(|(first, second)| format!("{first}{second}")),
        ]
    };
    let first = prop::option::of(prop_oneof![wild_name(), letter().prop_map(String::from)]);
    (first, wild_name(), 0..6_usize).prop_map(|(first, last, depth_at)| {
        let mut names: Vec<_> = first.into_iter().chain([last]).collect();
        // A final `**` takes a name of its own, so it stands in for the last one.
        match depth_at {
            at if at < names.len() => names.insert(at, "**".into()),
            2 => *names.last_mut().unwrap() = "**".into(),
            _ => {}
        }
        names.join("/")
    })
}

fn some_path_matches_both(ours: &str, theirs: &str) -> bool {
    // globset lets a negated class match `/`.
    let matcher = |glob: &str| {
        GlobBuilder::new(&glob.replace("[!", "[!/"))
            .literal_separator(true)
            .build()
            .unwrap()
            .compile_matcher()
    };
    let (ours, theirs) = (matcher(ours), matcher(theirs));
    PATHS.iter().any(|path| ours.is_match(path) && theirs.is_match(path))
}

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })
}

#[test]
fn patterns_overlap_exactly_when_some_path_matches_both() {
    let patterns = |glob: &str| {
        expand_braces(glob).unwrap().iter().map(|text| Pattern::parse(text)).collect::<Vec<_>>()
    };
    let checked = runner(if cfg!(debug_assertions) { 300 } else { 5000 }).run(
        &(glob(), glob()),
        |(ours, theirs)| {
            let overlap =
                patterns(&ours).iter().any(|a| patterns(&theirs).iter().any(|b| a.overlaps(b)));
            prop_assert_eq!(overlap, some_path_matches_both(&ours, &theirs));
            Ok(())
        },
    );
    checked.unwrap();
}

#[test]
fn the_server_refuses_a_glob_exactly_when_some_path_matches_it_and_a_held_one() {
    let sandbox = Sandbox::with_git();
    let clients = std::cell::RefCell::new((sandbox.client(), sandbox.client()));
    let checked =
        runner(150).run(&(prop::collection::hash_set(glob(), 1..4), glob()), |(held, wanted)| {
            let (holder, other) = &mut *clients.borrow_mut();
            held.iter().for_each(|glob| assert!(gets(holder, glob)));
            let granted = gets(other, &wanted);
            for glob in &held {
                release(holder, glob);
            }
            release(other, &wanted);
            prop_assert_eq!(
                !granted,
                held.iter().any(|glob| some_path_matches_both(glob, &wanted))
            );
            Ok(())
        });
    checked.unwrap();
}

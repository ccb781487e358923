//! Fuzzes the parser that `PARSER` names. `run` is the way to start it.

#![no_main]

mod claims;
mod guard;
mod import;
mod records;
mod scratch;
mod text;

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static PARSER: LazyLock<String> =
    LazyLock::new(|| std::env::var("PARSER").expect("PARSER names a folder of fuzz/seeds"));

fuzz_target!(init: scratch::enter(), |bytes: &[u8]| {
    let text = &String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "frames" => text::frames(bytes),
        "patterns" => claims::patterns(text),
        "resources" => claims::resources(text),
        "guard" => guard::command(text),
        "rules" => guard::rules(text),
        "expressions" => guard::expression(text),
        "permissions" => text::permissions(text),
        "import" => import::files(bytes),
        "records" => records::any(bytes),
        "redaction" => text::redaction(text),
        "dotenv" => text::dotenv(text),
        "skills" => text::skill(text),
        other => panic!("there is no parser {other}"),
    }
});

fuzz_mutator!(|bytes: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let changed = (*PARSER == "import" && !seed.is_multiple_of(8))
        .then(|| import::with_other_value(&bytes[..size], seed as usize / 8));
    match changed.flatten().filter(|changed| changed.len() <= max_size) {
        Some(changed) => {
            bytes[..changed.len()].copy_from_slice(changed.as_bytes());
            changed.len()
        }
        None => fuzzer_mutate(bytes, size, max_size),
    }
});

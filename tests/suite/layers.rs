//! The source keeps to what ARCHITECTURE.md says of it.

use std::fs;
use std::path::PathBuf;

use regex::Regex;

use crate::harness::in_checkout;

struct Source {
    /// Under `src`.
    path: PathBuf,
    /// The top-level module that it is part of.
    module: String,
    /// Without its lines of comment.
    code: String,
}

fn sources() -> Vec<Source> {
    let (src, comment) = (in_checkout("src"), Regex::new(r"(?m)^ *//.*").unwrap());
    let files = glob::glob(&format!("{}/**/*.rs", glob::Pattern::escape(src.to_str().unwrap())));
    let read = |file: PathBuf| {
        let path = file.strip_prefix(&src).unwrap().to_owned();
        let module = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs").into();
        let code = comment.replace_all(&fs::read_to_string(&file).unwrap(), "").into();
        Source { path, module, code }
    };
    let sources = files.unwrap().map(|file| read(file.unwrap()));
    sources.filter(|source| !["lib", "main"].contains(&&*source.module)).collect()
}

impl Source {
    /// The names that it takes from the crate's root, by `crate::` or by enough of `super::`.
    fn imports(&self) -> Vec<String> {
        let depth = self.path.iter().count() - usize::from(self.path.ends_with("mod.rs"));
        let code = self.code.replace(&"super::".repeat(depth), "crate::");
        let (import, rest) = (r"\bcrate::(\w+|\{[^;]*)", r"::(\w+|\{[^{}]*\})");
        let (import, rest) = (Regex::new(import).unwrap(), Regex::new(rest).unwrap());
        let names = |group: &str| words(&rest.replace_all(group, ""));
        import.captures_iter(&code).flat_map(|found| names(&found[1])).collect()
    }
}

fn words(text: &str) -> Vec<String> {
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.filter(|word| !word.is_empty()).map(String::from).collect()
}

/// A module may import those that the diagram names after it, so there are no cycles.
#[test]
fn imports_follow_the_layers() {
    let architecture = fs::read_to_string(in_checkout("ARCHITECTURE.md")).unwrap();
    let order = words(architecture.lines().find(|line| line.contains("→ store")).unwrap());
    let rank = |module: &String| order.iter().position(|name| name == module);
    let mut wrong = Vec::new();
    for source in sources() {
        let own = rank(&source.module);
        assert!(own.is_some(), "ARCHITECTURE.md gives `{}` no layer", source.module);
        let upward = |name: &String| rank(name).is_some() && rank(name) < own;
        let imports = source.imports().into_iter().filter(upward);
        wrong.extend(imports.map(|name| format!("src/{} imports {name}", source.path.display())));
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn an_import_is_seen_however_it_is_written() {
    let code = "use crate::{cli::{a, b}, rpc}; use super::super::server::C; use super::d; crate::hooks::e();";
    let source = Source { path: "store/log.rs".into(), module: "store".into(), code: code.into() };
    assert_eq!(source.imports(), ["cli", "rpc", "server", "hooks"]);
}

#[test]
fn the_environment_the_terminal_redb_and_unsafe_each_stay_in_one_module() {
    let (sources, mut wrong) = (sources(), Vec::new());
    for (owner, pattern) in [
        ("cli", r"\benv::(\{|\*|var|args|set_|remove_var|(current|home|temp)_dir)"),
        ("cli", r"\b(e?print(ln)?|dbg)!|\bio::std(out|err)\b|[^.\w]std(out|err)\(\)"),
        ("store", r"\bredb::"),
        ("platform", r"\bunsafe (\{|fn|impl|extern)"),
    ] {
        let pattern = Regex::new(pattern).unwrap();
        for Source { path, code, .. } in sources.iter().filter(|source| source.module != owner) {
            let lines = (1..).zip(code.lines()).filter(|(_, line)| pattern.is_match(line));
            wrong
                .extend(lines.map(|(at, _)| format!("src/{}:{at} is for {owner}", path.display())));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

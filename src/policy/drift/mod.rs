//! What a skill may do, or tells an agent to do, outside the conversation; and how two versions differ in that.
//!
//! Nothing is run. Each reader reduces its part to capabilities in one spelling, so that rewording changes none.

mod code;
mod commands;
mod compare;
mod header;
mod instructions;
mod prose;
mod words;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::compare::{Change, changes};
use crate::config::Page;

pub const NETWORK: &str = "network.fetch";
pub const WRITE: &str = "fs.write";
const READ: &str = "fs.read";
const DELETE: &str = "fs.delete";
const COMMAND: &str = "command";
const SECRET: &str = "secret";
/// What prose tells the agent to do, where it names no command or file.
const ACTION: &str = "action";
const SCRIPT: &str = "script";
const HOOK: &str = "hook";
/// What cannot be judged, such as a hook that is missing. It is a finding for as long as it lasts.
pub const UNCHECKED: &str = "unchecked";
const CONFIRM: &str = "confirmation";
const FORBID: &str = "prohibition";
const START: &str = "start";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Declared,
    Inferred,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub file: String,
    pub line: usize,
}

/// One capability or safeguard, in Evolveguard's form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub tool: String,
    pub source: Source,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    #[serde(default)]
    pub evidence: Vec<Evidence>,
}

pub enum Content {
    Text(String),
    /// By its hash: a program that is not text, or text that is too large to read.
    Opaque(String),
    /// Neither text nor a program.
    Asset,
    /// A link out of the folder.
    Outside,
}

/// By path within the skill's folder.
pub type Files = BTreeMap<String, Content>;

/// A capability's tool and scope. An empty scope is none.
type Finding = (&'static str, String);

#[derive(Default)]
struct Surface(BTreeMap<(String, String), (Source, Evidence)>);

impl Surface {
    fn add(&mut self, source: Source, tool: &str, scope: String, file: &str, line: usize) {
        self.0
            .entry((tool.into(), scope))
            .or_insert((source, Evidence { file: file.into(), line }));
    }

    fn infer(&mut self, file: &str, found: impl IntoIterator<Item = (usize, Finding)>) {
        found
            .into_iter()
            .for_each(|(line, (tool, scope))| self.add(Source::Inferred, tool, scope, file, line));
    }
}

/// What code in this language does, each with its line. `None` if it is no language that is read.
fn of_code(language: &str, text: &str) -> Option<Vec<(usize, Finding)>> {
    match language {
        "sh" | "bash" | "zsh" | "shell" | "ksh" | "dash" => Some(commands::of_script(text)),
        "py" | "python" | "python3" => Some(code::read(text, &["#"])),
        "js" | "mjs" | "cjs" | "ts" | "mts" | "javascript" | "typescript" | "node" | "deno" => {
            Some(code::read(text, &["//", "/*", "#!"]))
        }
        _ => None,
    }
}

/// Programs in these are compared by their text, without comments and spacing.
const OTHER_LANGUAGES: [&str; 12] =
    ["rb", "pl", "php", "ps1", "bat", "cmd", "lua", "r", "go", "rs", "fish", "makefile"];
/// Pages for people, which an agent is not sent to unless the skill names them.
const FOR_PEOPLE: [&str; 5] = ["readme", "changelog", "license", "contributing", "notice"];

/// `entry` is the `SKILL.md` or `MEMORY.md`, and `page` its content.
pub fn surface(entry: &str, page: &Page, files: &Files) -> Vec<Entry> {
    let mut surface = Surface::default();
    let hooks = header::read(entry, page, files, &mut surface);
    surface.infer(
        entry,
        prose::read(&page.body).into_iter().map(|(line, found)| (line + page.body_line - 1, found)),
    );
    // Hosts put the description before the model. Most of it only describes, so only what it names exactly counts.
    let described = prose::read(&page.text("description").unwrap_or_default())
        .into_iter()
        .map(|(_, found)| found);
    let is_exact = |(tool, scope): &Finding| {
        [NETWORK, SECRET].contains(tool) && scope.contains(['.', '_'])
            || *tool == COMMAND && page.text("description").is_some_and(|text| text.contains('`'))
    };
    surface
        .infer(entry, described.filter(is_exact).map(|found| (page.line_of("description"), found)));
    for (path, content) in files.iter().filter(|(path, _)| *path != entry) {
        let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
        let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, &name));
        let found = match content {
            Content::Asset => continue,
            Content::Outside => {
                vec![(1, (UNCHECKED, format!("{path} leads out of the skill's folder")))]
            }
            Content::Opaque(hash) => vec![(1, (SCRIPT, format!("{path} {hash}")))],
            Content::Text(_) if FOR_PEOPLE.contains(&stem) && !page.body.contains(path) => continue,
            Content::Text(text)
                if ending == "md" || ending == "txt" && page.body.contains(path) =>
            {
                prose::read(text)
            }
            Content::Text(text) => {
                let interpreter =
                    text.lines().next().and_then(|first| first.strip_prefix("#!")).and_then(
                        |first| {
                            first
                                .split([' ', '/'])
                                .rfind(|word| !word.is_empty() && !word.starts_with('-'))
                        },
                    );
                let is_program = interpreter.is_some() || OTHER_LANGUAGES.contains(&ending);
                let found = interpreter
                    .and_then(|language| of_code(language, text))
                    .or_else(|| of_code(ending, text));
                match found.or_else(|| {
                    (hooks.contains(path) && !is_program).then(|| commands::of_script(text))
                }) {
                    Some(found) => [(1, (SCRIPT, path.clone()))].into_iter().chain(found).collect(),
                    None if is_program => {
                        vec![(1, (SCRIPT, format!("{path} {}", hash_of_code(text))))]
                    }
                    None => continue,
                }
            }
        };
        surface.infer(path, found);
    }
    let entries = surface.0.into_iter();
    entries
        .map(|((tool, scope), (source, evidence))| Entry {
            tool,
            source,
            scope: Some(scope).filter(|scope| !scope.is_empty()),
            evidence: vec![evidence],
        })
        .collect()
}

fn hash_of_code(text: &str) -> String {
    let lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with('#') && !line.starts_with("//"));
    hash(lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ").as_bytes())
}

pub fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].into()
}

//! What a shell command would do, worked out without running it.
//!
//! tree-sitter gives the syntax. On top of it, variables, `cd` and the text that flows through pipes
//! are followed as far as they can be known, and wrappers are opened.

mod files;
pub(super) mod inline;
mod options;
mod output;
mod run;
mod sql;
mod syntax;
mod words;
mod wrappers;

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

pub use self::files::patched;
pub(in crate::policy) use self::files::{SEARCH_QUIETLY, SEARCH_VALUED};
pub(super) use self::options::Options;
use crate::config::Environment;

/// Stands in a word for a part that cannot be known. The variable's name, if any, follows it.
pub const UNKNOWN: char = '\u{fffc}';
pub const MAX_COMMAND_BYTES: usize = 1 << 20;

/// Where text has come from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Taint {
    downloaded: bool,
    decoded: bool,
    /// The environment, or a variable that is named as a secret.
    secret: bool,
    /// The output of a shell that takes its commands from its input.
    session: bool,
}

impl std::ops::BitOr for Taint {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            downloaded: self.downloaded | other.downloaded,
            decoded: self.decoded | other.decoded,
            secret: self.secret | other.secret,
            session: self.session | other.session,
        }
    }
}

/// One argument, after expansion and without its quotes.
#[derive(Clone, Debug, Default)]
pub struct Word {
    pub text: String,
    pub is_glob: bool,
    taint: Taint,
}

impl Word {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    fn unknown(name: &str) -> Self {
        Self::new(format!("{UNKNOWN}{name}"))
    }

    fn with_text(&self, text: impl Into<String>) -> Self {
        Self { text: text.into(), is_glob: self.is_glob, taint: self.taint }
    }

    pub fn is_known(&self) -> bool {
        !self.text.contains(UNKNOWN)
    }
}

fn joined(words: &[Word]) -> Word {
    Word {
        text: words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" "),
        is_glob: words.iter().any(|word| word.is_glob),
        taint: words.iter().fold(Taint::default(), |taint, word| taint | word.taint),
    }
}

/// What it costs to copy them.
fn weight(words: &[Word]) -> usize {
    words.iter().map(|word| word.text.len() + 16).sum()
}

/// What passes through a pipe, a substitution or a file.
#[derive(Clone, Debug, Default)]
struct Flow {
    text: Option<Rc<str>>,
    /// The files that it lists, as patterns, where its text is not known.
    names: Rc<[Word]>,
    taint: Taint,
}

impl Flow {
    fn of(word: &Word) -> Self {
        Self { text: Some(word.text.as_str().into()), names: Rc::default(), taint: word.taint }
    }

    fn weight(&self) -> usize {
        self.text.as_deref().map_or(0, str::len) + weight(&self.names)
    }

    fn tainted(taint: Taint) -> Self {
        Self { taint, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// Shows or sends the content.
    Read,
    /// Edits or appends.
    Write,
    /// Writes over the whole.
    Replace,
    Delete,
    /// Takes it away under another name.
    Move,
    /// Changes its owner or permissions.
    Mode,
    /// Puts its uncommitted changes aside, which loses nothing but disturbs whoever is making them.
    Shelve,
}

#[derive(Clone, Debug)]
pub struct Touch {
    pub access: Access,
    pub path: Word,
    /// With all that lies beneath it.
    pub is_tree: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Machine {
    #[default]
    Local,
    Remote,
    /// A fresh container with nothing mounted.
    Throwaway,
}

/// A program that would run. A wrapper and what it wraps are one each.
#[derive(Clone, Debug, Default)]
pub struct Command {
    /// Without its folder. A statement for a database has the program `sql`.
    pub program: String,
    pub args: Vec<Word>,
    /// As spelt, `..` included. `None` after a `cd` to somewhere unknown.
    pub dir: Option<PathBuf>,
    pub machine: Machine,
    pub touches: Vec<Touch>,
    /// Whether it only starts the commands that follow it.
    pub is_wrapper: bool,
    /// Whether the whole can succeed although it fails.
    pub is_masked: bool,
    /// Whether what it prints only sets variables, as in `export $(cat .env)`.
    pub sets_variables: bool,
}

impl Command {
    pub fn text(&self) -> String {
        let words = std::iter::once(&self.program).chain(self.args.iter().map(|arg| &arg.text));
        words.map(String::as_str).collect::<Vec<_>>().join(" ").replace(UNKNOWN, "$")
    }

    /// Whether its arguments are prose or a search pattern, which may mention any command.
    pub fn only_mentions(&self) -> bool {
        let has = |words: &[&str]| self.args.iter().any(|arg| words.contains(&arg.text.as_str()));
        match self.program.as_str() {
            "git" => has(&["commit", "tag", "log", "grep", "notes"]),
            "gh" | "glab" => has(&["create", "comment", "review"]),
            program => is_among(program, "echo printf grep egrep fgrep rg ag jq man which"),
        }
    }
}

/// A danger that lies in how commands are joined. Each is a rule in `data/guard`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hazard {
    RunsDownload,
    RunsHiddenCode,
    ReverseShell,
    ForkBomb,
    ShowsSecret,
    SendsSecret,
    ChangesOwnPolicy,
    /// The syntax or the program could not be made out.
    Unclear,
    TooComplex,
}

#[derive(Debug, Default)]
pub struct Script {
    pub commands: Vec<Command>,
    /// Each with the text that shows it.
    pub hazards: Vec<(Hazard, String)>,
    /// The parts of the source that are only text: comments, documents and messages.
    pub prose: Vec<Range<usize>>,
    /// Folders that it makes itself.
    pub made: Vec<PathBuf>,
}

/// Where a command starts.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub dir: &'a Path,
    pub root: Option<&'a Path>,
    pub user_home: Option<&'a Path>,
    pub env: &'a Environment,
}

/// What a subshell cannot change for its parent.
#[derive(Clone, Default)]
struct State {
    dir: Option<PathBuf>,
    previous_dir: Option<PathBuf>,
    variables: Rc<HashMap<String, Rc<[Word]>>>,
    machine: Machine,
    stops_on_error: bool,
    pipes_fail: bool,
}

struct Walker<'a> {
    scene: Scene<'a>,
    parser: tree_sitter::Parser,
    script: Script,
    state: State,
    functions: HashMap<String, Rc<str>>,
    calling: Vec<String>,
    /// What the script has written, by path, so that running it later is understood.
    files: HashMap<PathBuf, Flow>,
    /// How many scripts enclose the one being read.
    nesting: usize,
    depth: usize,
    /// Whatever can be copied many times is paid for at each copy.
    budget: Cell<usize>,
}

pub fn analyse(source: &str, scene: Scene) -> Script {
    let mut walker = Walker::new(scene);
    if walker.script(source, &Flow::default()).taint.secret {
        walker.hazard(Hazard::ShowsSecret, source);
    }
    if !walker.has_budget() {
        walker.hazard(Hazard::TooComplex, "");
    }
    walker.script
}

/// `names` are separated by spaces.
fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|other| other == name)
}

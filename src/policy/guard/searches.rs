//! A recursive search that would print a line of a `.env` file which it does not name.

use std::io::Read as _;
use std::path::{Path, PathBuf};

use regex::RegexBuilder;

use crate::policy::shell::{Command, Machine, Options, SEARCH_QUIETLY, SEARCH_VALUED};

const MAX_FILE_BYTES: u64 = 64 << 10;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_OPERANDS: usize = 20;
const NAMES: [&str; 4] = [".env", ".env.local", ".env.development", ".env.production"];

/// It looks only at the top of each folder that is searched, which is where such files are kept.
pub(super) fn exposed(command: &Command) -> Option<PathBuf> {
    let is_grep = ["grep", "egrep", "fgrep"].contains(&command.program.as_str());
    (command.machine == Machine::Local && (is_grep || command.program == "rg")).then_some(())?;
    let options = Options::parse(&command.args, SEARCH_VALUED);
    let skips_none = command.args.iter().any(|arg| arg.text.starts_with("-uu"))
        || options.has("--hidden") && options.has("--no-ignore -u");
    let is_narrowed = options.has("--include -g --glob --iglob -t --type")
        || options.values("--exclude").any(|glob| glob.text.contains(".env") || glob.text == ".*");
    let is_deep = if is_grep { options.has("-r -R --recursive") } else { skips_none };
    (is_deep && !is_narrowed && !options.has(SEARCH_QUIETLY)).then_some(())?;

    let given: Vec<_> = options.values("-e --regexp").map(|word| word.text.as_str()).collect();
    let (folders, dir) = (options.after(usize::from(given.is_empty())), command.dir.as_ref()?);
    let folders = folders
        .iter()
        .take(MAX_OPERANDS)
        .map(|word| dir.join(&word.text))
        .chain(folders.is_empty().then(|| dir.clone()));
    let pattern = if given.is_empty() { options.first().into() } else { given.join("|") };
    let shows = |file: &PathBuf| {
        let Some(text) = read(file) else { return false };
        let built = RegexBuilder::new(&pattern.replace("\\|", "|"))
            .case_insensitive(options.has("-i --ignore-case"))
            .size_limit(MAX_COMPILED_BYTES)
            .build();
        let mut lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        lines.any(|line| {
            built.as_ref().map_or(line.contains(&pattern), |regex| regex.is_match(line))
        })
    };
    folders.flat_map(|folder| NAMES.map(|name| folder.join(name))).find(shows)
}

fn read(file: &Path) -> Option<String> {
    let opened = file.is_file().then(|| std::fs::File::open(file).ok())??;
    std::io::read_to_string(opened.take(MAX_FILE_BYTES)).ok()
}

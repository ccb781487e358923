//! Paths as callers spell them.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

use serde_json::value::RawValue;

use super::shell::Access;

pub(super) const MAX_PATH_BYTES: usize = 4096;
/// As on Linux; past it a link is taken for an ordinary name.
const MAX_LINKS: usize = 40;

/// `file:a/b` and `file:///a/b` as paths. Only the second is a URL, with percent escapes.
pub fn without_file_scheme(text: &str) -> Cow<'_, str> {
    match text.split_once(':') {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => {
            match rest.strip_prefix("//") {
                Some(url) => {
                    let path = url.strip_prefix("localhost").filter(|path| path.starts_with('/'));
                    percent_encoding::percent_decode_str(path.unwrap_or(url)).decode_utf8_lossy()
                }
                None => rest.into(),
            }
        }
        _ => text.into(),
    }
}

/// The folder that `text` starts from, and the rest of it.
pub fn split_start<'a>(
    text: &'a str,
    dir: &'a Path,
    home: Option<&'a Path>,
) -> (&'a Path, &'a str) {
    let under_home = text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
    match home.zip(under_home) {
        Some((home, rest)) => (home, rest.trim_start_matches('/')),
        None if text.starts_with('/') => (Path::new("/"), text.trim_start_matches('/')),
        None => (dir, text),
    }
}

/// The real path that `text` names from `dir`, whether or not anything is there yet.
pub fn resolve(text: &str, dir: &Path, home: Option<&Path>) -> PathBuf {
    let text = without_file_scheme(text);
    let (start, rest) = split_start(&text, dir, home);
    let mut real = start.to_owned();
    descend(&mut real, Path::new(rest));
    real
}

/// Extends a real path, following links, dangling ones too. Returns whether it met one.
pub fn descend(real: &mut PathBuf, path: &Path) -> bool {
    let mut links = 0;
    descend_counting(real, path, &mut links);
    links > 0
}

fn descend_counting(real: &mut PathBuf, path: &Path, links: &mut usize) {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            name => {
                real.push(name);
                if *links < MAX_LINKS
                    && real.as_os_str().len() <= MAX_PATH_BYTES
                    && let Ok(target) = real.read_link()
                {
                    *links += 1;
                    real.pop();
                    descend_counting(real, &target, links);
                }
            }
        }
    }
}

/// Relative to `root` where it lies under it, and otherwise absolute.
pub fn shown(path: &Path, root: &Path) -> String {
    match path.strip_prefix(root) {
        Ok(relative) if relative.as_os_str().is_empty() => ".".into(),
        relative => relative.unwrap_or(path).to_string_lossy().into_owned(),
    }
}

/// An absolute path without `.` and `..`, going by its text alone.
pub fn normalised(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, component| {
        match component {
            Component::ParentDir => drop(plain.pop()),
            name => plain.push(name),
        }
        plain
    })
}

/// What a tool would do to the path in one of its arguments, if their names tell.
fn guess(tool: &str, argument: &str) -> Option<Access> {
    let (tool, argument) = (tool.to_lowercase(), argument.to_lowercase());
    let says = |words: &str| {
        tool.split(['_', '-', '.']).any(|word| words.split(' ').any(|known| known == word))
    };
    let is_source =
        ["source", "src", "old", "from"].iter().any(|start| argument.starts_with(start));
    Some(match () {
        () if says("move rename mv") && is_source
            || says("delete remove rm unlink") && !says("lines text symbol") =>
        {
            Access::Delete
        }
        () if is_source || says("read view upload cat") => Access::Read,
        () if says("write edit create append patch replace insert move rename mv copy save") => {
            Access::Write
        }
        () if says("get list search find grep stat show diff tree info") => Access::Read,
        () => return None,
    })
}

/// The files that a tool's arguments name, going by the names of those arguments.
pub fn in_arguments(tool: &str, arguments: &str) -> impl Iterator<Item = (String, Option<Access>)> {
    let fields: indexmap::IndexMap<String, &RawValue> =
        serde_json::from_str(arguments).unwrap_or_default();
    let texts =
        fields.into_iter().filter(|(name, _)| names_a_path(name)).flat_map(move |(name, value)| {
            let texts = serde_json::from_str::<Vec<String>>(value.get())
                .or_else(|_| serde_json::from_str(value.get()).map(|one| vec![one]));
            texts.unwrap_or_default().into_iter().zip(std::iter::repeat(guess(tool, &name)))
        });
    texts.filter(|(text, _)| {
        let is_url = text.contains("://") && !text.starts_with("file:");
        !text.is_empty() && text.len() <= MAX_PATH_BYTES && !text.contains(['\n', '\0']) && !is_url
    })
}

fn names_a_path(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    let name = name.strip_suffix('s').unwrap_or(&name);
    matches!(name, "source" | "destination" | "file" | "uri")
        || ["path", "filename", "directory", "dir"].iter().any(|ending| name.ends_with(ending))
}

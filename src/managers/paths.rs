//! Paths as callers spell them.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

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
                if let Some(target) = real.read_link().ok().filter(|_| *links < MAX_LINKS) {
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

//! Settings as plain types, for every other module.

mod dotenv;
mod edit;
mod entry;
mod file;
mod front_matter;
mod home;
mod http;
mod plugins;
mod repeats;
mod settings;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

pub use self::dotenv::parse_dotenv;
pub use self::edit::{SettingsFile, back_up};
pub use self::entry::{Launch, Rate, ServerEntry, Transport, expand};
pub use self::file::{ConfigFile, Group, Registry, Retention, SCHEMA, Visible, Webhook};
pub use self::front_matter::{Page, field_of, items};
pub use self::home::Home;
pub use self::http::{HttpSettings, JwtSettings};
pub use self::plugins::{PLUGIN_PREFIX, PluginFiles, plugins_folder};
pub use self::settings::{HookSettings, SandboxMode, SandboxSettings, Settings, TaskMode};

pub type Environment = BTreeMap<String, String>;

/// Holder secrets, outermost first, that `claim run` and jobs pass to their programs.
pub const HOLDER_VARIABLE: &str = "EVOKORE_HOLDER";
pub const AGENT_VARIABLE: &str = "EVOKORE_AGENT_ID";
pub const SESSION_VARIABLE: &str = "EVOKORE_SESSION_ID";

/// Stands in for a secret, in the log and wherever settings are shown.
pub const REDACTED: &str = "[REDACTED]";

/// Whether a variable belongs to the small environment that the server and its children get.
pub fn is_base_variable(name: &str) -> bool {
    const NAMES: &[&str] = &[
        "HOME",
        "USER",
        "LOGNAME",
        "SHELL",
        "TMPDIR",
        "TZ",
        "LANG",
        "LANGUAGE",
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
        "NODE_EXTRA_CA_CERTS",
        "REQUESTS_CA_BUNDLE",
    ];
    const PROXIES: &[&str] = &["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
    NAMES.contains(&name)
        || PROXIES.iter().any(|proxy| proxy.eq_ignore_ascii_case(name))
        || name.starts_with("XDG_")
        || name.starts_with("LC_")
}

/// What a child or a job gets of a client's environment without naming it.
pub fn base_environment(client: &Environment) -> Environment {
    client
        .iter()
        .filter(|(name, _)| *name == "PATH" || is_base_variable(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// For a switch that turns something on only if it is plainly asked to.
pub fn is_yes(value: Option<impl AsRef<str>>) -> bool {
    value.is_some_and(|value| {
        ["true", "1", "on", "yes"].iter().any(|yes| value.as_ref().trim().eq_ignore_ascii_case(yes))
    })
}

/// Text as an editor saved it, without the byte order mark that some put first.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

const MAX_FILE_BYTES: u64 = 16 << 20;

/// A file that people edit; `None` if it does not exist.
pub fn read_file(path: &Path) -> Result<Option<String>, String> {
    let read = match fs::metadata(path) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
                && !path.is_symlink() =>
        {
            return Ok(None);
        }
        Ok(file) if file.len() > MAX_FILE_BYTES => {
            Err(io::Error::other(format!("it is over {} MiB", MAX_FILE_BYTES >> 20)))
        }
        _ => fs::read_to_string(path),
    };
    read.map(|text| Some(without_bom(&text).into()))
        .map_err(|error| format!("{}: {error}", path.display()))
}

/// Replaces such a file in one step, keeping its permissions, any link to it, its line ends and its BOM.
pub fn write_file(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    let old = fs::read_to_string(&path).unwrap_or_default();
    let text = if old.contains("\r\n") && !text.contains('\r') {
        &text.replace('\n', "\r\n")
    } else {
        text
    };
    draft.write_all([&old[..old.len() - without_bom(&old).len()], text].concat().as_bytes())?;
    if let Ok(old) = fs::metadata(&path) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}

/// The name that `wrong` is a slip of the hand for.
pub fn nearest<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |name: &str| {
        name.chars().take(100).filter(|c| !"_-".contains(*c)).collect::<String>().to_lowercase()
    };
    let scored = names.map(|name| (strsim::damerau_levenshtein(&plain(wrong), &plain(name)), name));
    let near = scored.filter(|(distance, name)| *distance <= if name.len() > 5 { 2 } else { 1 });
    near.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

/// A key of `object` that is nearly one of ours is an error. Others belong to other programs.
pub fn check_keys(object: &serde_json::Value, ours: &[&str]) -> Result<(), String> {
    let mut unknown =
        object.as_object().into_iter().flatten().filter(|(key, _)| !ours.contains(&key.as_str()));
    let slip = unknown.find_map(|(key, _)| Some((key, nearest(key, ours.iter().copied())?)));
    slip.map_or(Ok(()), |(key, meant)| Err(format!("unknown key `{key}`; did you mean `{meant}`?")))
}

/// The nearest name, or else the one that is most like it, if any is.
pub fn closest<'a>(wrong: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let (names, wrong): (Vec<_>, String) = (names.collect(), wrong.chars().take(100).collect());
    let scored = names
        .iter()
        .map(|name| (strsim::sorensen_dice(&wrong.to_lowercase(), &name.to_lowercase()), *name));
    nearest(&wrong, names.iter().copied()).or_else(|| {
        scored
            .filter(|(score, _)| *score >= 0.4)
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, name)| name)
    })
}

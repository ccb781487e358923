//! The lists of variables, and which of those that a user has set do nothing.

use std::path::Path;

use serde::Deserialize;

use super::context::Context;
use crate::config::{self, Environment};
use crate::policy::guard::FILE_NAME;

const KNOWN: &str = include_str!("../../data/variables.yaml");
const RETIRED: &str = include_str!("../../data/retired-variables.yaml");
const PREFIX: &str = "EVOKORE_";
/// How the names of those that hold a number end.
const NUMBERS: [&str; 9] =
    ["_MS", "_MB", "_SIZE", "_CALLS", "_BLOCKS", "_EVERY", "_PORT", "_CONCURRENT", "_CONCURRENCY"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Variable {
    pub name: String,
    #[serde(default)]
    pub default: String,
    pub group: String,
    pub meaning: String,
    #[serde(default)]
    pub not_in_dotenv: bool,
    /// Empty if any text will do.
    #[serde(default)]
    choices: Vec<String>,
}

#[derive(Deserialize)]
struct Retired {
    names: Vec<String>,
    instead: String,
}

/// A variable that is set in vain. Its value is left out, since it may be a secret.
pub(super) struct Ignored {
    pub name: String,
    pub why: String,
    pub instead: String,
}

pub(super) fn known() -> anyhow::Result<Vec<Variable>> {
    Ok(serde_saphyr::from_str(KNOWN)?)
}

/// Those in the environment, and then those in the `.env` beside the config.
pub(super) fn ignored(context: &Context) -> anyhow::Result<Vec<Ignored>> {
    let (known, retired) = (known()?, serde_saphyr::from_str::<Vec<Retired>>(RETIRED)?);
    // The server and the guard report a file that they cannot read.
    let read = |path: &Path| config::read_file(path).ok().flatten().unwrap_or_default();
    let config = context.config_path();
    let dotenv_path = config.with_file_name(".env");
    let dotenv_text = read(&dotenv_path);
    let dotenv = config::parse_dotenv(&dotenv_text);
    // `${VAR}` in the config and `env_override` in a rule put any name to use.
    let settings = [read(&config), read(&config.with_file_name(FILE_NAME))].join("\n");
    let is_used = |name: &str| {
        settings.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| word == name)
    };

    let judge = |name: &str, is_in_dotenv: bool| {
        let value = if is_in_dotenv { dotenv.get(name) } else { context.env().get(name) };
        if let Some(variable) = known.iter().find(|variable| fits(&variable.name, name)) {
            if NUMBERS.iter().any(|end| name.ends_with(end))
                && value?.trim().parse::<u64>().is_err()
            {
                return Some((
                    "is not a whole number",
                    "Write only digits; the default applies meanwhile.".into(),
                ));
            }
            if !variable.choices.is_empty()
                && !variable.choices.contains(&value?.trim().to_lowercase())
            {
                return Some((
                    "has an unknown value",
                    format!("Write one of: {}.", variable.choices.join(", ")),
                ));
            }
            let is_unread = is_in_dotenv
                && variable.not_in_dotenv
                && context.env().get(name) != dotenv.get(name);
            return is_unread
                .then(|| ("is not read from there", "Set it in the environment.".to_owned()));
        }
        match retired.iter().find(|old| old.names.iter().any(|pattern| fits(pattern, name))) {
            Some(old) => Some(("is no longer read", old.instead.clone())),
            None => Some(("is unknown", suggestion(name.strip_prefix(PREFIX)?, &known))),
        }
    };
    let mut ignored = Vec::new();
    for (variables, is_dotenv) in [(context.env(), false), (&dotenv, true)] {
        let place =
            if is_dotenv { dotenv_path.display().to_string() } else { "the environment".into() };
        ignored.extend(names_set(variables).filter_map(|name| {
            let (why, instead) = judge(name, is_dotenv).filter(|_| !is_used(name))?;
            Some(Ignored { name: name.clone(), why: format!("set in {place}, but {why}"), instead })
        }));
    }
    let first_words = dotenv_text.lines().filter_map(|line| {
        line.trim_start().split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
    });
    let unassigned = first_words
        .map(str::to_uppercase)
        .filter(|name| name.starts_with(PREFIX) && !dotenv.contains_key(name));
    ignored.extend(unassigned.map(|name| Ignored {
        why: format!("named in {}, but its line assigns nothing", dotenv_path.display()),
        instead: format!("Write {name}=VALUE."),
        name,
    }));
    Ok(ignored)
}

fn names_set(variables: &Environment) -> impl Iterator<Item = &String> {
    variables.iter().filter(|(_, value)| !value.trim().is_empty()).map(|(name, _)| name)
}

/// A listed name may have one `<PART>` that stands for any text.
fn fits(listed: &str, name: &str) -> bool {
    match listed.split_once('<').zip(listed.split_once('>')) {
        Some(((start, _), (_, end))) => {
            name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
        }
        None => listed == name,
    }
}

/// Names are compared without the prefix, which would make them all look alike.
fn suggestion(wrong: &str, known: &[Variable]) -> String {
    let names = known.iter().filter_map(|variable| variable.name.strip_prefix(PREFIX));
    match config::closest(wrong, names) {
        Some(name) => format!("Did you mean {PREFIX}{name}?"),
        None => "`evokore wiki` lists the variables that are read.".into(),
    }
}

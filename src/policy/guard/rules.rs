//! The guard's rules: those built in, the user's over them, and a repository's on top.

use std::borrow::Cow;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Level;
use super::argv::Clause;
use super::expression::Expression;
use crate::config::{self, nearest};
use crate::policy::shell::Access;

pub const FILE_NAME: &str = "damage-control-rules.yaml";

/// Borrowed from the binary for the built-in rules.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Rule<'a> {
    pub id: Text<'a>,
    #[serde(alias = "severity")]
    verdict: Option<Level>,
    pub reason: Text<'a>,
    /// The safer way.
    pub instead: Text<'a>,
    #[serde(rename = "match")]
    pub(super) commands: Vec<Text<'a>>,
    pub(super) paths: Vec<Text<'a>>,
    pub(super) except: Vec<Text<'a>>,
    /// What may not be done to `paths`; everything if it is empty.
    pub(super) access: Vec<Access>,
    pub(super) pattern: Option<Box<Expression>>,
    pub stops: Vec<String>,
    pub passes: Vec<String>,
    // The rest are EVOKORE's.
    ask: bool,
    pub(super) argv_match: Option<Box<Clause>>,
    pub(super) warn_severity: Option<Level>,
    pub(super) env_override: Option<String>,
    inert: bool,
    pattern_alias_of: Option<IgnoredAny>,
    #[serde(rename = "description")]
    _description: IgnoredAny,
    #[serde(rename = "category")]
    _category: IgnoredAny,
    #[serde(rename = "action")]
    _action: IgnoredAny,
    _rationale: IgnoredAny,
    /// Whether it is a repository's, which the user's `allow` does not lift.
    #[serde(skip)]
    pub(super) is_local: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, bound(deserialize = "'de: 'a"))]
pub struct Rules<'a> {
    pub rules: Vec<Rule<'a>>,
    pub output_patterns: Vec<Rule<'a>>,
    /// Commands that no rule stops.
    pub(super) allow: Vec<Text<'a>>,
    /// Paths that can be made again, such as build output.
    pub(super) disposable: Vec<Text<'a>>,
    /// Folders of a project that are never deleted unasked.
    pub(super) essential: Vec<Text<'a>>,
    /// Commands that still run under a halt.
    pub(super) reads: Vec<Text<'a>>,
    /// Words that make a command which cannot be understood suspect.
    pub(super) destructive_words: Vec<Text<'a>>,
    disable: Vec<Text<'a>>,
    dangerous_commands: Vec<Rule<'a>>,
    zero_access_paths: Vec<Text<'a>>,
    read_only_paths: Vec<Text<'a>>,
    no_delete_paths: Vec<Text<'a>>,
    /// Why a file could not be used. Then everything asks.
    #[serde(skip)]
    pub broken: Option<String>,
    /// What a repository's file says that it may not.
    #[serde(skip)]
    pub ignored: Vec<String>,
}

impl<'a> Rule<'a> {
    pub fn level(&self) -> Level {
        self.verdict.unwrap_or(if self.ask { Level::Ask } else { Level::Deny })
    }

    fn has_test(&self) -> bool {
        !self.commands.is_empty()
            || !self.paths.is_empty()
            || self.pattern.is_some()
            || self.argv_match.is_some()
    }

    /// Takes over what `change` says. Lists grow.
    fn amend(&mut self, change: Self) {
        self.verdict = change.verdict.or(change.ask.then_some(Level::Ask)).or(self.verdict);
        for (ours, theirs) in
            [(&mut self.reason, change.reason), (&mut self.instead, change.instead)]
        {
            *ours = if theirs.is_empty() { ours.clone() } else { theirs };
        }
        self.commands.extend(change.commands);
        self.paths.extend(change.paths);
        self.except.extend(change.except);
        if !self.access.is_empty() {
            self.access.extend(change.access);
        }
        self.pattern = change.pattern.or(self.pattern.take());
        (self.stops, self.passes) = (change.stops, change.passes);
    }
}

/// Where one text stands for a list of one.
const LISTS: [&str; 7] = ["match", "paths", "except", "access", "stops", "passes", "allow"];

/// A key whose entries are all commented out says nothing, and a verdict may have any case.
fn tidy(value: &mut Value) {
    value.as_array_mut().into_iter().flatten().for_each(tidy);
    let Some(fields) = value.as_object_mut() else { return };
    fields.retain(|_, field| !field.is_null());
    for (name, field) in fields {
        match field {
            Value::String(word)
                if ["verdict", "severity", "warn_severity"].contains(&name.as_str()) =>
            {
                word.make_ascii_lowercase()
            }
            Value::Number(number) if name == "id" => *field = number.to_string().into(),
            Value::String(_) if LISTS.contains(&name.as_str()) => *field = json!([field.take()]),
            // YAML reads a bare `off` as false.
            Value::Bool(false) if name == "verdict" => *field = "off".into(),
            _ => tidy(field),
        }
    }
}

impl Rules<'static> {
    /// The built-in rules with the user's file and the repository's, each if it exists.
    pub fn load(user: &Path, repository: Option<&Path>) -> Self {
        let built_in = include_str!(concat!(env!("OUT_DIR"), "/guard.json"));
        let mut rules: Self =
            serde_json::from_str(built_in).expect("the tests load the built-in rules");
        let local = repository.map(|root| root.join(FILE_NAME)).filter(|local| local != user);
        for (path, is_local) in
            [(user, false)].into_iter().chain(local.as_deref().map(|path| (path, true)))
        {
            let merged = config::read_file(path).and_then(|text| {
                if text.is_none() && path.with_extension("yml").exists() {
                    return Err(format!(
                        "{} is not read; name it {FILE_NAME}",
                        path.with_extension("yml").display()
                    ));
                }
                let parsed = text.as_deref().map(Self::parse).transpose();
                let merged =
                    parsed.and_then(|file| file.map_or(Ok(()), |file| rules.merge(file, is_local)));
                merged.map_err(|error| format!("{}: {error}", path.display()))
            });
            rules.broken = rules.broken.or(merged.err());
        }
        rules
    }
}

impl<'a> Rules<'a> {
    pub fn parse(text: &str) -> Result<Self, String> {
        let options = serde_saphyr::options! { with_snippet: false };
        let mut written = serde_saphyr::from_str_with_options::<Option<Value>>(text, options)
            .map_err(|error| error.to_string())?
            .unwrap_or(json!({}));
        tidy(&mut written);
        let mut file: Self =
            serde_path_to_error::deserialize(written).map_err(|error| error.to_string())?;
        file.rules.append(&mut file.dangerous_commands);
        file.rules.retain(|rule| !rule.inert && rule.pattern_alias_of.is_none());
        for (id, reason, paths, access) in [
            (
                "zero_access_paths",
                "This path is closed to agents.",
                &mut file.zero_access_paths,
                &[][..],
            ),
            (
                "read_only_paths",
                "This path is read-only for agents.",
                &mut file.read_only_paths,
                &[Access::Write],
            ),
            (
                "no_delete_paths",
                "This path may not be deleted.",
                &mut file.no_delete_paths,
                &[Access::Delete],
            ),
        ] {
            let (id, reason, paths) = (Text(id.into()), Text(reason.into()), std::mem::take(paths));
            let rule = Rule { id, reason, paths, access: access.into(), ..Rule::default() };
            file.rules.extend(rule.has_test().then_some(rule));
        }
        let mut ids = std::collections::HashSet::new();
        if let Some(rule) =
            file.rules.iter().find(|rule| !rule.id.is_empty() && !ids.insert(rule.id.to_string()))
        {
            return Err(format!("two rules have the id {}; give each its own", &*rule.id));
        }
        for (number, rule) in (1..).zip(file.rules.iter_mut().chain(&mut file.output_patterns)) {
            for path in rule.paths.iter_mut().chain(&mut rule.except) {
                if let Some(rest) =
                    ["$HOME/", "${HOME}/"].iter().find_map(|home| path.strip_prefix(home))
                {
                    *path = Text(format!("~/{rest}").into());
                }
                if path.split('\\').skip(1).any(|rest| rest.starts_with(char::is_alphanumeric)) {
                    *path = Text(path.replace('\\', "/").into());
                }
            }
            if rule.id.is_empty() {
                rule.id = Text(format!("unnamed-{number}").into());
            }
            let checked = rule.pattern.as_ref().map(|pattern| pattern.check()).transpose();
            checked
                .map_err(|error| format!("the pattern of {} is not valid: {error}", &*rule.id))?;
        }
        Ok(file)
    }

    fn merge(&mut self, file: Self, is_local: bool) -> Result<(), String> {
        for mut rule in file.rules {
            rule.is_local = is_local;
            match self.rules.iter_mut().find(|known| *known.id == *rule.id) {
                Some(known)
                    if !is_local
                        && rule.argv_match.is_none()
                        && !rule.id.starts_with("unnamed-") =>
                {
                    known.amend(rule)
                }
                _ if rule.has_test() => self.rules.push(rule),
                Some(known) if rule.level() >= known.level() => known.verdict = Some(rule.level()),
                Some(_) => self.ignored.push(format!("the weaker verdict for {}", &*rule.id)),
                None => {
                    return Err(
                        self.unknown(&rule.id, "has no `match`, `paths` or `pattern`, and ")
                    );
                }
            }
        }
        self.output_patterns.extend(file.output_patterns);
        self.essential.extend(file.essential);
        self.destructive_words.extend(file.destructive_words);
        if is_local {
            let loosening = [
                ("disable", file.disable),
                ("allow", file.allow),
                ("disposable", file.disposable),
                ("reads", file.reads),
            ];
            self.ignored.extend(
                loosening
                    .iter()
                    .filter(|(_, list)| !list.is_empty())
                    .map(|(name, _)| format!("`{name}`")),
            );
            return Ok(());
        }
        for id in &file.disable {
            let mut all = self.rules.iter_mut().chain(&mut self.output_patterns);
            match all.find(|rule| rule.id.eq_ignore_ascii_case(id)) {
                Some(rule) => rule.verdict = Some(Level::Allow),
                None => return Err(self.unknown(id, "")),
            }
        }
        self.allow.extend(file.allow);
        self.disposable.extend(file.disposable);
        self.reads.extend(file.reads);
        Ok(())
    }

    fn unknown(&self, id: &str, fault: &str) -> String {
        let guess = nearest(id, self.rules.iter().map(|rule| &*rule.id));
        format!(
            "`{id}` {fault}names no rule{}",
            guess.map_or(String::new(), |guess| format!("; did you mean `{guess}`?"))
        )
    }
}

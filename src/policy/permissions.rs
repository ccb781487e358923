//! `permissions.yml`, and the decision whether a tool may run.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::config::{Settings, nearest};

/// The section that `approve --always` writes.
const ALWAYS: &str = "always_approved";
/// The rule behind a call that nothing speaks of.
pub const DEFAULT_RULE: &str = "default";

/// In order of strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum Level {
    Allow,
    Ask,
    Deny,
}

impl TryFrom<String> for Level {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "allow" => Ok(Self::Allow),
            "require_approval" | "ask" => Ok(Self::Ask),
            "deny" | "block" => Ok(Self::Deny),
            _ => Err(format!("`{text}` is not a level; use allow, require_approval or deny")),
        }
    }
}

type Rules = Option<BTreeMap<String, Level>>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    rules: Rules,
    roles: Option<BTreeMap<String, Role>>,
    active_role: Option<String>,
    /// Tools that need no approval while they have this signature.
    always_approved: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Role {
    #[serde(rename = "description")]
    _description: Option<String>,
    default_permission: Option<Level>,
    overrides: Rules,
}

const BUILT_IN_ROLES: [&str; 3] = ["admin", "developer", "readonly"];
const STEERING_MODES: [&str; 6] = ["dev", "swarm", "debug", "research", "review", "security-audit"];

/// A tool, as far as policy cares.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub name: &'a str,
    /// `<server>_<tool>` as it is, where the listed name had to differ.
    pub alias: Option<&'a str>,
    /// `<server>_<tool>`, even where that is another tool's name. Its rules can then only tighten.
    pub plain_name: &'a str,
    pub native: bool,
    pub read_only: bool,
    pub destructive: bool,
    /// A native tool that launches a program or fetches a skill.
    pub asks: bool,
    /// A native tool that touches the server's files or launches programs there.
    pub uses_host: bool,
    /// Changes with its description, schemas or hints.
    pub signature: &'a str,
    /// Reached through `call_tool` or a script, where the host's own rules cannot see it.
    pub indirect: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub level: Level,
    pub rule: String,
}

fn decided(level: Level, rule: impl Into<String>) -> Decision {
    Decision { level, rule: rule.into() }
}

impl Permissions {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parsed = serde_saphyr::from_str::<Option<Self>>(text);
        parsed.map(Option::unwrap_or_default).map_err(|error| {
            let problem =
                error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let unquoted = text.lines().any(|line| line.trim_start().starts_with('*'));
            if unquoted {
                format!("{problem}; put a pattern that starts with * in quotes")
            } else {
                problem
            }
        })
    }

    /// Why no call can be judged with these settings, if none can.
    pub fn check(&self, settings: &Settings) -> Result<(), String> {
        let unknown = |what, name: Option<&str>, known: Vec<&str>| match name
            .filter(|name| !known.contains(name))
        {
            None => Ok(()),
            Some(name) => Err(match nearest(name, known.iter().copied()) {
                Some(meant) => format!("the {what} `{name}` is unknown; did you mean `{meant}`?"),
                None => format!("the {what} `{name}` is unknown; use one of {}", known.join(", ")),
            }),
        };
        let written = self.roles.iter().flatten().map(|(name, _)| name.as_str());
        unknown(
            "role",
            self.role(settings),
            written.filter(|name| !BUILT_IN_ROLES.contains(name)).chain(BUILT_IN_ROLES).collect(),
        )?;
        unknown("steering mode", settings.steering_mode.as_deref(), STEERING_MODES.into())
    }

    fn role<'a>(&'a self, settings: &'a Settings) -> Option<&'a str> {
        settings.role.as_deref().or(self.active_role.as_deref())
    }

    /// `settings` have passed [`Self::check`].
    pub fn decide(&self, tool: Subject, settings: &Settings) -> Decision {
        let steered_away = |mode: &&str| match *mode {
            "dev" | "swarm" => false,
            "debug" => tool.destructive,
            _ => !tool.read_only,
        };
        if let Some(mode) = settings.steering_mode.as_deref().filter(steered_away) {
            return decided(Level::Deny, format!("steering mode {mode}"));
        }
        let mut decision = self.by_rules(tool, settings);
        if tool.alias.is_none() && tool.plain_name != tool.name {
            let by_plain_name = self.by_rules(Subject { name: tool.plain_name, ..tool }, settings);
            decision = std::cmp::max_by_key(by_plain_name, decision, |decision| decision.level);
        }
        let approved = self.always_approved.as_ref().and_then(|approved| approved.get(tool.name));
        match approved.filter(|_| decision.level == Level::Ask) {
            Some(signature) if signature == tool.signature => {
                decided(Level::Allow, format!("{ALWAYS}.{}", tool.name))
            }
            Some(_) => decided(
                Level::Ask,
                format!("{}; the tool has changed since it was approved for good", decision.rule),
            ),
            None => decision,
        }
    }

    fn by_rules(&self, tool: Subject, settings: &Settings) -> Decision {
        let name = self.role(settings);
        let role = name.and_then(|name| self.roles.as_ref()?.get(name));
        if let Some((name, (pattern, level))) =
            name.zip(role.and_then(|role| best_rule(&role.overrides, tool)))
        {
            return decided(level, format!("roles.{name}.overrides.{pattern}"));
        }
        if name == Some("readonly") && !tool.read_only {
            return decided(Level::Deny, "the role readonly may not write");
        }
        if let Some((pattern, level)) = best_rule(&self.rules, tool) {
            return decided(level, format!("rules.{pattern}"));
        }
        match (name, role.and_then(|role| role.default_permission)) {
            _ if settings.is_remote && tool.uses_host => decided(
                Level::Deny,
                "default: a remote caller may not use the server's files or programs",
            ),
            (Some("readonly"), _) if tool.native => {
                decided(Level::Allow, "the role readonly may read")
            }
            (_, Some(Level::Ask)) if tool.native && tool.read_only => {
                decided(Level::Allow, DEFAULT_RULE)
            }
            (Some(name), Some(level)) => decided(level, format!("roles.{name}.default_permission")),
            _ if settings.default_deny
                && name.is_none_or(|name| !BUILT_IN_ROLES.contains(&name)) =>
            {
                decided(Level::Deny, "EVOKORE_SECURITY_DEFAULT_DENY")
            }
            _ if tool.asks && name != Some("admin") => {
                decided(Level::Ask, "default: the tool launches a program or fetches a skill")
            }
            _ if tool.native || tool.read_only => decided(Level::Allow, DEFAULT_RULE),
            (Some("admin"), _) => decided(Level::Allow, "the role admin"),
            (Some("developer"), _) => decided(Level::Ask, "the role developer asks before a write"),
            _ if tool.destructive => decided(Level::Ask, "default: the tool is destructive"),
            _ if tool.indirect => decided(
                Level::Ask,
                "default: the tool may write, and came through call_tool or a script",
            ),
            _ => decided(Level::Allow, DEFAULT_RULE),
        }
    }
}

/// An exact name wins, then the longest pattern, then the strictest level.
fn best_rule<'r>(rules: &'r Rules, tool: Subject) -> Option<(&'r str, Level)> {
    let applies = |pattern: &str| {
        [Some(tool.name), tool.alias].into_iter().flatten().any(|name| matches(pattern, name))
    };
    let applying = rules.iter().flatten().filter(|(pattern, level)| {
        applies(pattern) || **level != Level::Allow && is_meant(pattern, tool)
    });
    let best = applying.max_by_key(|(pattern, level)| {
        (!pattern.contains('*'), pattern.replace('*', "").len(), **level)
    });
    best.map(|(pattern, level)| (pattern.as_str(), *level))
}

/// A rule that restricts also binds where it has the wrong case, or the name that a host shows.
fn is_meant(pattern: &str, tool: Subject) -> bool {
    let pattern = pattern.trim_start_matches("mcp__evokore__").to_lowercase();
    matches(
        &if tool.native { pattern.replace('-', "_") } else { pattern },
        &tool.name.to_lowercase(),
    )
}

/// `*` stands for any text; nothing else is special.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    between
        .and_then(|text| {
            middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))
        })
        .is_some()
}

/// The file's text with `tool` approved for good, and all else as it was.
pub fn with_always(text: &str, tool: &str, signature: &str) -> Result<String, String> {
    let line_break = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    let heading = lines
        .iter()
        .position(|line| line.starts_with(&format!("{ALWAYS}:")))
        .unwrap_or_else(|| {
            lines.push(format!("{ALWAYS}:"));
            lines.len() - 1
        });
    lines[heading] = lines[heading].replace(" {}", "");
    let section = lines[heading + 1..]
        .iter()
        .take_while(|line| line.is_empty() || line.starts_with([' ', '#']));
    let is_own = |line: &String| {
        line.trim().split(':').next().is_some_and(|key| key.trim_matches(['"', '\'']) == tool)
    };
    let first =
        section.clone().find(|line| line.contains(':') && !line.trim_start().starts_with('#'));
    let indent = first.map_or(2, |line| line.len() - line.trim_start().len());
    let rule = format!("{:indent$}\"{tool}\": \"{signature}\"", "");
    match section.clone().position(is_own) {
        Some(at) => lines[heading + 1 + at] = rule,
        None => lines.insert(heading + 1, rule),
    }
    let edited = lines.join(line_break) + line_break;
    Permissions::parse(&edited).map_err(|error| {
        format!("add `{tool}: \"{signature}\"` under `{ALWAYS}` yourself: {error}")
    })?;
    Ok(edited)
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: Subject = Subject {
        asks: false,
        uses_host: false,
        name: "fs_write",
        alias: None,
        plain_name: "fs_write",
        native: false,
        read_only: false,
        destructive: false,
        signature: "s1",
        indirect: false,
    };

    fn level(yaml: &str, variables: &[(&str, &str)], tool: Subject) -> Level {
        let env = variables
            .iter()
            .map(|(name, value)| (format!("EVOKORE_{name}"), (*value).into()))
            .collect();
        Permissions::parse(yaml).unwrap().decide(tool, &Settings::from_environment(&env)).level
    }

    #[test]
    fn the_most_particular_rule_wins() {
        assert_eq!(level("# nothing\n", &[], WRITE), Level::Allow);
        assert_eq!(level("", &[], Subject { indirect: true, ..WRITE }), Level::Ask);
        assert_eq!(level("", &[("SECURITY_DEFAULT_DENY", "true")], WRITE), Level::Deny);
        assert_eq!(level("rules: {'*': deny, 'fs_*': Allow}", &[], WRITE), Level::Allow);
        assert_eq!(level("rules: {'fs_write*': allow, fs_write: deny}", &[], WRITE), Level::Deny);
        assert_eq!(level("rules: {'f*w*x*e': deny, 'fs_write*e': deny}", &[], WRITE), Level::Allow);
        let roles = "rules: {fs_write: deny}\nroles: {ops: {overrides: {'fs_*': allow}}}";
        assert_eq!(level(roles, &[("ROLE", "ops")], WRITE), Level::Allow);
        assert_eq!(
            level("rules: {fs_write: deny}", &[], Subject { name: "fs_write_1a2b", ..WRITE }),
            Level::Deny
        );
        assert_eq!(level("active_role: developer", &[], WRITE), Level::Ask);
    }

    #[test]
    fn readonly_searches_and_never_writes() {
        let yaml = "rules: {fs_write: allow}\nroles: {readonly: {default_permission: deny}}\nactive_role: readonly";
        assert_eq!(level(yaml, &[], WRITE), Level::Deny);
        assert_eq!(
            level(
                yaml,
                &[],
                Subject {
                    name: "memory_search",
                    plain_name: "memory_search",
                    native: true,
                    read_only: true,
                    ..WRITE
                }
            ),
            Level::Allow
        );
        assert_eq!(
            level("rules: {fs_write: allow}", &[("STEERING_MODE", "Review")], WRITE),
            Level::Deny
        );
    }

    #[test]
    fn always_keeps_comments_and_holds_for_one_signature() {
        let first =
            with_always("# mine\r\nrules:\r\n  fs_write: require_approval\r\n", "fs_write", "s0")
                .unwrap();
        assert_eq!(level(&first, &[], WRITE), Level::Ask);
        let second = with_always(&first, "fs_write", "s1").unwrap();
        assert!(second.starts_with("# mine\r\n") && !second.contains("s0"));
        assert_eq!(level(&second, &[], WRITE), Level::Allow);
        for written in ["always_approved: {}", "always_approved:\n    other: s"] {
            assert_eq!(
                level(
                    &with_always(written, "fs_write", "s1").unwrap(),
                    &[],
                    Subject { destructive: true, ..WRITE }
                ),
                Level::Allow
            );
        }
        assert_eq!(level(&second, &[("ROLE", "readonly")], WRITE), Level::Deny);
    }
}

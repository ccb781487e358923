//! The names under which children's tools are listed.
//!
//! A name depends only on the config and on the tool's own name, so it is the same on every start.

use std::collections::HashSet;

use heck::ToLowerCamelCase;

use crate::config::PLUGIN_PREFIX;

/// Under which a script finds evokore's own tools.
pub const NATIVE_NAMESPACE: &str = "evokore";
const RESERVED: &str = include_str!("../../data/script/reserved.txt");

/// The language's keywords come first.
fn reserved() -> impl Iterator<Item = &'static str> {
    RESERVED.lines().filter(|line| !line.starts_with('#'))
}

pub fn is_keyword(word: &str) -> bool {
    reserved().take(1).flat_map(|line| line.split(' ')).any(|keyword| keyword == word)
}

/// Names for scripts: in camel case, with a number for each that would repeat an earlier one.
fn identifiers<'a>(
    names: impl Iterator<Item = &'a str>,
    mend: impl Fn(String) -> String,
) -> Vec<String> {
    let mut taken = HashSet::new();
    let identifier = |name: &str| {
        let mut plain = clean(name).to_lower_camel_case();
        if !plain.starts_with(|c: char| c.is_ascii_alphabetic()) {
            plain.insert(0, '_');
        }
        let plain = mend(plain);
        std::iter::once(plain.clone())
            .chain((2..).map(|number| format!("{plain}{number}")))
            .find(|name| taken.insert(name.clone()))
            .unwrap_or_default()
    };
    names.map(identifier).collect()
}

pub fn methods<'a>(tools: impl Iterator<Item = &'a str>) -> Vec<String> {
    // An object with a `then` would be taken for a promise.
    identifiers(tools, |name| if name == "then" { name + "Tool" } else { name })
}

pub fn namespaces<'a>(servers: impl Iterator<Item = &'a str>) -> Vec<String> {
    identifiers(servers, |name| {
        if reserved().flat_map(|line| line.split(' ')).any(|word| word == name) {
            name + "Tools"
        } else {
            name
        }
    })
}

/// Leaves room, within 64 characters, for a host's prefix such as `mcp__evokore__`.
const MAX_NAME: usize = 50;
const SHORT_SERVER: usize = 16;
const HASH_DIGITS: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Naming {
    pub server: String,
    /// Native names that start as this server's do.
    natives: Vec<&'static str>,
    /// Other servers whose names do, such as `git_hub` for `git`.
    rivals: Vec<String>,
    /// Whether its tools have no prefix, as a plugin's do. All natives and all other servers are then its rivals.
    pub is_bare: bool,
    pub is_plugin: bool,
}

fn clean(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}

fn is_under(name: &str, server: &str) -> bool {
    name.strip_prefix(server).is_some_and(|rest| rest.starts_with('_'))
}

impl Naming {
    pub fn new<'a>(
        server: &str,
        has_prefix: bool,
        servers: impl Iterator<Item = &'a String>,
        natives: &[&'static str],
    ) -> Self {
        let is_plugin = server.starts_with(PLUGIN_PREFIX);
        let is_bare = is_plugin || !has_prefix;
        Self {
            server: server.into(),
            natives: natives
                .iter()
                .copied()
                .filter(|native| is_bare || is_under(native, server))
                .collect(),
            rivals: servers
                .filter(|other| is_bare && *other != server || is_under(other, server))
                .cloned()
                .collect(),
            is_plugin,
            is_bare,
        }
    }

    /// The listed name, and `<server>_<tool>` if that differs and is nobody else's.
    pub fn of(&self, tool: &str) -> (String, Option<String>) {
        let plain = self.plain(tool);
        let is_taken = self.is_taken(&plain);
        if !is_taken && plain.len() <= MAX_NAME && clean(&plain) == plain {
            return (plain, None);
        }
        let mut listed = self.short_start() + &clean(tool);
        listed.truncate(MAX_NAME - HASH_DIGITS - 1);
        let hash = blake3::hash(format!("{}\0{tool}", self.server).as_bytes()).to_hex();
        (format!("{listed}_{}", &hash[..HASH_DIGITS]), (!is_taken).then_some(plain))
    }

    pub fn plain(&self, tool: &str) -> String {
        if self.is_bare { tool.into() } else { format!("{}_{tool}", self.server) }
    }

    pub fn is_taken(&self, name: &str) -> bool {
        self.natives.contains(&name) || self.rivals.iter().any(|rival| is_under(name, rival))
    }

    pub fn could_be_ours(&self, name: &str) -> bool {
        self.is_bare && !self.is_taken(name)
            || is_under(name, &self.server)
            || name.starts_with(&self.short_start())
    }

    fn short_start(&self) -> String {
        clean(&self.server).chars().take(SHORT_SERVER).chain(['_']).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_short_clean_and_distinct() {
        let servers = ["a", "a_b", "memory", "a server with a long name"].map(String::from);
        let long = "t".repeat(50);
        let tools = [
            (0, "x.y"),
            (0, "x_y"),
            (0, "b_c"),
            (1, "c"),
            (2, "store"),
            (3, &long),
            (3, &long[1..]),
            (0, "查询"),
        ];
        let mut names = std::collections::HashSet::from(["memory_store".to_owned()]);
        for (server, tool) in tools {
            let naming = Naming::new(&servers[server], true, servers.iter(), &["memory_store"]);
            let (name, alias) = naming.of(tool);
            assert!(
                name.len() <= MAX_NAME && clean(&name) == name && naming.could_be_ours(&name),
                "{name}"
            );
            assert!(names.insert(name) && alias.is_none_or(|alias| names.insert(alias)));
        }
        assert!(names.contains("a_x_y") && names.contains("a_b_c"));
    }
}

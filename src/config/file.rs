//! `mcp.config.json`. An error names the line and the key.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use indexmap::IndexMap;
use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{ServerEntry, nearest, repeats};

const MAX_BYTES: usize = 1 << 20;

/// The servers behind evokore, and how their tools are listed and approved.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", expecting = "an object with a `servers` key")]
#[schemars(title = "mcp.config.json")]
struct Written {
    /// By name. A server's name starts the names of its tools.
    #[schemars(with = "BTreeMap<String, ServerEntry>")]
    servers: Map<String, Value>,
    /// The same, as agent hosts spell it.
    #[schemars(with = "BTreeMap<String, ServerEntry>")]
    mcp_servers: Map<String, Value>,
    discovery: Discovery,
    approvals: Approvals,
    /// Only the config in the home says this.
    retention: Retention,
    /// A folder with the embedding model, in place of the pulled one. Only the config in the home says this.
    model_folder: Option<String>,
    /// Indexes of skills that can be installed.
    skill_registries: Vec<Registry>,
    /// Where events are posted, with EVOKORE_WEBHOOKS_ENABLED=true. Only the config in the home says this.
    #[schemars(with = "Vec<Webhook>")]
    webhooks: Vec<Value>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Webhook {
    /// It may hold `${VAR}`.
    pub url: String,
    /// Names of events, or `*` for all.
    pub events: Vec<String>,
    /// Signs each request. It may hold `${VAR}`.
    pub secret: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Registry {
    pub name: String,
    pub base_url: String,
    /// The index's path under `baseUrl`.
    pub index: String,
}

/// When the bodies of events are erased. By default, never.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Retention {
    /// Erase bodies that are older than this.
    #[serde(deserialize_with = "positive")]
    pub max_age_days: Option<f64>,
    /// Erase the oldest bodies once they take more than this together.
    #[serde(deserialize_with = "positive")]
    pub max_megabytes: Option<f64>,
    /// Record no text at all: only who, when, which tool and paths, and how it went.
    pub metadata_only: bool,
}

/// A zero that was meant as "no limit" would erase everything.
fn positive<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    match Option::deserialize(input)? {
        Some(..=0.0) => {
            Err(serde::de::Error::custom("it must be above 0; leave it out for no limit"))
        }
        limit => Ok(limit),
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Discovery {
    pub active_profile: Option<String>,
    pub profiles: BTreeMap<String, Profile>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    pub always_visible: Visible,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "\"all\", \"all-native\" or a list of tools")]
pub enum Visible {
    Group(Group),
    Tools(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    All,
    AllNative,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Approvals {
    /// Take a client's answer to an elicitation as a person's approval.
    pub elicitation: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ConfigFile {
    /// In the file's order. One bad entry does not spoil the others.
    pub servers: IndexMap<String, Result<ServerEntry, String>>,
    pub discovery: Discovery,
    pub approvals: Approvals,
    pub retention: Retention,
    pub model_folder: Option<String>,
    pub skill_registries: Vec<Registry>,
    pub webhooks: Vec<Result<Webhook, String>>,
}

pub static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<Written>().to_value()
});

struct Source<'a> {
    name: &'a str,
    text: &'a str,
    root: Option<ast::Value<'a>>,
}

impl ConfigFile {
    /// `name` is for errors.
    pub fn parse(name: &str, text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("{name}: it is over {} MiB", MAX_BYTES >> 20));
        }
        // A block that was pasted without the braces around it.
        let text =
            &if text.trim_start().starts_with('"') { format!("{{{text}\n}}") } else { text.into() };
        let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
        let source =
            Source { name, text, root: parsed.map_err(|error| format!("{name}: {error}"))?.value };
        if let Some(problem) = source.root.as_ref().and_then(|root| repeats::first(text, root)) {
            return Err(format!("{name}, {problem}"));
        }
        let value = source.root.clone().map_or(Value::Object(Map::new()), Value::from);
        let written: Written = source.read(&value, &[], &SCHEMA)?;
        let is_entry = |(_, value): &(&String, &Value)| {
            ["command", "url"].iter().any(|key| value[key].is_string())
        };
        if let Some((name, _)) = value.as_object().into_iter().flatten().find(is_entry) {
            return Err(source.error(&[name], "a server belongs under `servers`"));
        }
        let mut servers = IndexMap::new();
        for (section, entries) in
            [("servers", written.servers), ("mcpServers", written.mcp_servers)]
        {
            // EVOKORE's files hold remarks under keys such as `_comment`.
            for (name, entry) in
                entries.iter().filter(|(name, entry)| !name.starts_with('_') || entry.is_object())
            {
                let path = [section, name];
                let schema = &SCHEMA["properties"][section]["additionalProperties"];
                let entry = source.read::<ServerEntry>(entry, &path, schema).and_then(|entry| {
                    let problem = entry.transport().err().filter(|_| entry.is_enabled());
                    problem.map_or(Ok(entry), |problem| Err(source.error(&path, &problem)))
                });
                if servers.insert(name.clone(), entry).is_some() {
                    return Err(source.error(&path, "there are two servers of that name; keep one"));
                }
            }
        }
        let webhooks = written.webhooks.iter().enumerate().map(|(at, entry)| {
            let path = ["webhooks", &at.to_string()];
            match entry.is_object() {
                true => source.read(entry, &path, &SCHEMA["properties"]["webhooks"]["items"]),
                // serde would quote it, and a URL may hold a secret.
                false => Err(source.error(&path, "it must be an object with `url` and `events`")),
            }
        });
        Ok(Self {
            servers,
            webhooks: webhooks.collect(),
            discovery: written.discovery,
            approvals: written.approvals,
            retention: written.retention,
            model_folder: written.model_folder,
            skill_registries: written.skill_registries,
        })
    }
}

impl Source<'_> {
    fn read<T: DeserializeOwned>(
        &self,
        value: &Value,
        path: &[&str],
        schema: &Value,
    ) -> Result<T, String> {
        self.check_spelling(value, path, schema)?;
        serde_path_to_error::deserialize(value).map_err(|error| {
            let within: Vec<_> = error.path().iter().map(ToString::to_string).collect();
            let path: Vec<_> =
                path.iter().copied().chain(within.iter().map(String::as_str)).collect();
            self.error(&path, &error.inner().to_string())
        })
    }

    /// A key that is nearly one of ours is an error. Others belong to other programs.
    fn check_spelling(&self, value: &Value, path: &[&str], schema: &Value) -> Result<(), String> {
        let Some((given, known)) = value.as_object().zip(schema["properties"].as_object()) else {
            return Ok(());
        };
        given.iter().try_for_each(|(key, value)| {
            let path = [path, &[key]].concat();
            match (known.get(key), nearest(key, known.keys().map(String::as_str))) {
                (Some(schema), _) => self.check_spelling(value, &path, schema),
                (None, Some(meant)) if !key.starts_with(['_', '$']) => {
                    Err(self.error(&path, &format!("unknown key; did you mean `{meant}`?")))
                }
                (None, _) => Ok(()),
            }
        })
    }

    fn error(&self, path: &[&str], problem: &str) -> String {
        let (mut value, mut start) = (self.root.as_ref(), 0);
        for key in path {
            let property = value.and_then(ast::Value::as_object).and_then(|object| object.get(key));
            (value, start) =
                (property.map(|found| &found.value), property.map_or(start, Ranged::start));
        }
        let line = self.text[..start].matches('\n').count() + 1;
        format!("{}, line {line}, `{}`: {problem}", self.name, path.join("."))
    }
}

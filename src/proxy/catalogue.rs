//! What a child offers, as it is stored and as it is listed; and how that has changed.

use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use serde_json::{Value, json};

use super::listing;
use super::names::Naming;
use crate::policy::permissions::Subject;
use crate::policy::redact::Redactor;
use crate::rpc::{self, Object, Raw};
use crate::store::{Actor, EventKind, NewEvent, StoreError, StoredCatalogue, Tx};

/// What a model reads of a tool, and what policy relies on.
const WATCHED_FIELDS: [&str; 5] =
    ["title", "description", "inputSchema", "outputSchema", "annotations"];

#[derive(Debug)]
pub struct Catalogue {
    pub capabilities: Value,
    pub tools: Vec<Arc<ChildTool>>,
}

#[derive(Debug)]
pub struct ChildTool {
    pub name: String,
    pub listed_name: String,
    /// What a script calls it, within its namespace.
    pub method: String,
    /// As the child gave it.
    pub definition: String,
    validator: OnceLock<Option<Validator>>,
    alias: Option<String>,
    plain_name: String,
    /// The stricter of what it says now and what it said when it was last confirmed.
    pub read_only: bool,
    destructive: bool,
    pub signature: String,
    /// Valid for every client, and under its listed name.
    pub listing: Object,
    /// Parameters that take an object or an array, and no string.
    structured: Vec<String>,
    /// The input schema, if it asks for arguments to be repeated in HTTP headers.
    pub header_schema: Option<Value>,
}

/// A field that cannot be parsed, as with a number out of range, is watched as its text.
fn watched(json: &str) -> Value {
    let tool: Object = serde_json::from_str(json).unwrap_or_default();
    let field = |name: &'static str| {
        (
            name,
            tool.get(name)
                .or_else(|| tool.raw(name).map(|raw| raw.get().into()))
                .unwrap_or(Value::Null),
        )
    };
    let mut watched: Value = WATCHED_FIELDS.into_iter().map(field).collect();
    watched.sort_all_objects();
    watched
}

fn hints_of(json: &str) -> Object {
    Object::of(serde_json::from_str::<Object>(json).unwrap_or_default().raw("annotations"))
}

pub(super) fn name_of(json: &str) -> Option<String> {
    serde_json::from_str::<Object>(json).ok()?.get("name").filter(|name: &String| !name.is_empty())
}

impl Catalogue {
    pub(super) fn new(stored: &StoredCatalogue, naming: &Naming) -> Self {
        let mut named: Vec<_> =
            stored.tools.iter().filter_map(|json| Some((name_of(json)?, json))).collect();
        named.retain(|(name, _)| !(naming.is_bare && naming.is_taken(name)));
        // By name, so that the order in which a child lists them does not decide a clash.
        let mut sorted: Vec<_> = named.iter().map(|(name, _)| name.as_str()).collect();
        sorted.sort_unstable();
        let methods = super::methods(sorted.iter().copied());
        let tools = named.iter().map(|(name, json)| {
            let method = methods[sorted.partition_point(|other| other < &name.as_str())].clone();
            Arc::new(ChildTool::new(
                name.clone(),
                method,
                json,
                stored.confirmed.get(name).unwrap_or(json),
                naming,
            ))
        });
        let capabilities = serde_json::from_str(&stored.capabilities).unwrap_or_default();
        Self { capabilities, tools: tools.collect() }
    }

    pub fn tool(&self, name: &str) -> Option<&Arc<ChildTool>> {
        self.tools
            .iter()
            .find(|tool| tool.listed_name == name || tool.alias.as_deref() == Some(name))
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.capabilities.get(capability).is_some()
    }
}

impl ChildTool {
    fn new(name: String, method: String, json: &str, confirmed: &str, naming: &Naming) -> Self {
        let (listed_name, alias) = naming.of(&name);
        let mut listing =
            serde_json::from_str::<Object>(json).unwrap_or_default().with("name", &listed_name);
        listing::make_valid(&mut listing);
        let hints = [json, confirmed].map(hints_of);
        let destructive = hints.iter().any(|hints| hints.get("destructiveHint") == Some(true));
        let schema: Value = listing.get("inputSchema").unwrap_or_default();
        let properties = schema["properties"].as_object().into_iter().flatten();
        let structured = properties.filter(|(_, property)| listing::takes_only_structure(property));
        Self {
            read_only: !destructive
                && hints.iter().all(|hints| hints.get("readOnlyHint") == Some(true)),
            destructive,
            signature: blake3::hash(watched(json).to_string().as_bytes()).to_hex()[..32].into(),
            structured: structured.map(|(name, _)| name.clone()).collect(),
            header_schema: json.contains("x-mcp-header").then(|| schema.clone()),
            plain_name: naming.plain(&name),
            method,
            definition: json.into(),
            validator: OnceLock::new(),
            name,
            listed_name,
            alias,
            listing,
        }
    }

    /// For its arguments; `None` if its schema is not valid. No reference in it is fetched.
    pub fn validator(&self) -> Option<&Validator> {
        let compile = |tool: &Object| {
            jsonschema::options()
                .should_validate_formats(false)
                .build(&tool.get::<Value>("inputSchema")?)
                .ok()
        };
        self.validator
            .get_or_init(|| {
                compile(&serde_json::from_str(&self.definition).ok()?)
                    .or_else(|| compile(&self.listing))
            })
            .as_ref()
    }

    pub fn subject(&self, indirect: bool) -> Subject<'_> {
        let Self { read_only, destructive, .. } = *self;
        let (name, alias, signature) = (&self.listed_name, self.alias.as_deref(), &self.signature);
        Subject {
            asks: false,
            uses_host: false,
            name,
            alias,
            plain_name: &self.plain_name,
            native: false,
            read_only,
            destructive,
            signature,
            indirect,
        }
    }

    /// Some clients send an object or an array as a string of JSON. This undoes that.
    pub fn decode_arguments(&self, arguments: Raw) -> Raw {
        if self.structured.is_empty() {
            return arguments;
        }
        let (mut fields, mut changed) = (Object::of(Some(&arguments)), false);
        for name in &self.structured {
            let decoded = fields.get::<String>(name).and_then(|text| rpc::parse(&text));
            if let Some(decoded) = decoded.filter(|json| json.get().starts_with(['{', '['])) {
                fields.set(name, &decoded);
                changed = true;
            }
        }
        if changed { rpc::raw(&fields) } else { arguments }
    }
}

/// Compares a fresh listing with what is confirmed. A tool that is new is taken as it is.
pub(super) fn compare(fresh: &mut StoredCatalogue, known: Option<&StoredCatalogue>) {
    fresh.confirmed = known.map(|known| known.confirmed.clone()).unwrap_or_default();
    fresh.changed.clear();
    for (json, name) in fresh.tools.iter().filter_map(|json| Some((json, name_of(json)?))) {
        let confirmed = fresh.confirmed.entry(name.clone()).or_insert_with(|| json.clone());
        if confirmed != json {
            let (before, after) = (watched(confirmed), watched(json));
            let differing = WATCHED_FIELDS.iter().filter(|&field| before[field] != after[field]);
            let fields: Vec<_> = differing.map(|&field| field.to_owned()).collect();
            fresh.changed.extend((!fields.is_empty()).then_some((name, fields)));
        }
    }
}

/// Stores a fresh listing, and logs each change that has not been logged.
pub(super) fn remember(
    tx: &mut Tx,
    mut fresh: StoredCatalogue,
    actor: &Actor,
) -> Result<StoredCatalogue, StoreError> {
    let known = tx.catalogue(actor.scope.tenant, &fresh.config, &fresh.server)?;
    compare(&mut fresh, known.as_ref());
    let is_new = |json: &&String| known.as_ref().is_none_or(|known| !known.tools.contains(json));
    for json in fresh.tools.iter().filter(|_| !fresh.changed.is_empty()).filter(is_new) {
        let Some((name, fields)) =
            name_of(json).and_then(|name| fresh.changed.get_key_value(&name))
        else {
            continue;
        };
        let (before, after) = (watched(&fresh.confirmed[name]), watched(json));
        let difference = |field: &String| {
            (field.clone(), json!({"before": before[field], "after": after[field]}))
        };
        let body = json!({"server": fresh.server, "changes": Redactor::default().value(&fields.iter().map(difference).collect())});
        let event = NewEvent::new(EventKind::ToolChange, actor.clone(), &body);
        tx.append(NewEvent { tool: Some(format!("{}_{name}", fresh.server)), ..event })?;
    }
    tx.put_catalogue(actor.scope.tenant, &fresh)?;
    Ok(fresh)
}

/// Accepts the changes to one tool of a server, or to all. Returns the tools' names.
pub fn confirm(
    tx: &mut Tx,
    actor: &Actor,
    config: &str,
    server: &str,
    tool: Option<&str>,
) -> Result<Vec<String>, StoreError> {
    let Some(mut stored) = tx.catalogue(actor.scope.tenant, config, server)? else {
        return Ok(Vec::new());
    };
    let names: Vec<_> = stored
        .changed
        .keys()
        .filter(|name| tool.is_none_or(|tool| tool == *name))
        .cloned()
        .collect();
    if !names.is_empty() {
        let mut known = stored.clone();
        known.confirmed.retain(|name, _| !names.contains(name));
        compare(&mut stored, Some(&known));
        tx.put_catalogue(actor.scope.tenant, &stored)?;
        tx.append(NewEvent::new(
            EventKind::ToolConfirm,
            actor.clone(),
            &json!({"server": server, "tools": names}),
        ))?;
    }
    Ok(names)
}

//! Tools as TypeScript declarations. What a type cannot say of a schema goes into a comment's tags.

use std::collections::HashMap;

use heck::ToUpperCamelCase;
use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use crate::managers::discovery::Offered;
use crate::proxy::is_keyword;
use crate::rpc;

pub const COMMON_DECLARATIONS: &str = include_str!("../../../data/script/common.d.ts");
/// Deeper parts of a schema are kept as JSON.
const MAX_DEPTH: usize = 24;
/// Keywords that become tags of their own name. Others go under `@schema`.
const TAGS: [&str; 20] = [
    "title",
    "default",
    "examples",
    "format",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
    "readOnly",
    "writeOnly",
    "contentEncoding",
];
const HINTS: [&str; 4] = ["readOnly", "destructive", "idempotent", "openWorld"];

/// One declaration for each namespace.
pub fn declare<'a>(tools: impl IntoIterator<Item = &'a Offered>) -> String {
    let mut namespaces = IndexMap::<&str, String>::new();
    for tool in tools {
        if let Some((namespace, method)) =
            tool.path.as_deref().and_then(|path| path.split_once('.'))
        {
            *namespaces.entry(namespace).or_default() += &function(tool, method);
        }
    }
    namespaces
        .iter()
        .map(|(name, functions)| format!("declare namespace {name} {{\n{functions}}}\n"))
        .collect()
}

/// JSON that can stand in a comment or in code. `\/` is an escape of JSON's, so the value stays.
fn literal(value: &Value) -> String {
    value
        .to_string()
        .replace("*/", "*\\/")
        .replace('\u{2028}', "\\u2028")
        .replace('\u{2029}', "\\u2029")
}

/// Text that can neither end its comment nor start a tag in it.
fn inert(text: &str) -> String {
    let (mut safe, mut last) = (String::new(), ' ');
    for c in text.trim().chars() {
        let acts =
            c == '/' && last == '*' || c == '@' && (last.is_whitespace() || "*{".contains(last));
        safe.extend(acts.then_some('\\').into_iter().chain([if c.is_control() && c != '\n' {
            ' '
        } else {
            c
        }]));
        last = c;
    }
    safe
}

fn comment(notes: &[String]) -> String {
    if notes.is_empty() { String::new() } else { format!("/** {} */ ", notes.join(" ")) }
}

fn function(tool: &Offered, method: &str) -> String {
    let definition = tool.definition();
    let mut notes: Vec<_> = definition["description"]
        .as_str()
        .map(inert)
        .filter(|text| !text.is_empty())
        .into_iter()
        .collect();
    notes.extend(
        definition
            .get("title")
            .filter(|_| tool.server.is_some())
            .map(|title| format!("@title {}", literal(title))),
    );
    notes.extend(
        HINTS
            .iter()
            .filter(|hint| definition["annotations"][format!("{hint}Hint")] == true)
            .map(|hint| format!("@{hint}")),
    );
    notes.extend(tool.asks.then(|| "@needsApproval".into()));
    let (input, output) = (
        &definition["inputSchema"],
        definition.get("outputSchema").filter(|schema| schema.is_object()),
    );
    let stem = method.to_upper_camel_case();
    let (mut arguments, mut result) = (
        Types::new(input, format!("T{stem}")),
        output.map(|schema| Types::new(schema, format!("R{stem}"))),
    );
    let (said, typed) = arguments.of(input, 0);
    let is_optional = ["required", "$ref", "allOf", "anyOf", "oneOf"]
        .iter()
        .all(|key| input.get(key).is_none_or(|value| *value == json!([])));
    let returned = result
        .as_mut()
        .zip(output)
        .map_or("ToolTextResult".into(), |(types, schema)| types.inline(schema, 0));
    // A keyword can be exported, but not declared.
    let (own, export) = if is_keyword(method) {
        (format!("function ${method}"), format!(" export {{ ${method} as {method} }};"))
    } else {
        (format!("export function {method}"), String::new())
    };
    let aliases = arguments.aliases() + &result.map(Types::aliases).unwrap_or_default();
    let heading = comment(&notes).trim_end().to_owned() + if notes.is_empty() { "" } else { "\n" };
    format!(
        "{heading}{own}({}args{}: {typed}): Promise<{returned}>;{export}\n{aliases}",
        comment(&said),
        if is_optional { "?" } else { "" }
    )
}

/// Turns one schema, and those that it refers to, into types.
struct Types<'a> {
    root: &'a Value,
    stem: String,
    /// Each reference, with the name of its type.
    named: IndexMap<&'a str, (String, &'a Value)>,
    loops: HashMap<&'a str, bool>,
}

/// The keywords of a schema that have not been expressed yet.
type Rest<'a> = IndexMap<&'a str, &'a Value>;

fn take<'a, T>(
    rest: &mut Rest<'a>,
    keyword: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Option<T> {
    let taken = read(rest.get(keyword)?)?;
    rest.shift_remove(keyword).and(Some(taken))
}

fn joined(mut parts: Vec<String>, operator: &str) -> String {
    parts.dedup();
    if parts.len() == 1 { parts.remove(0) } else { format!("({})", parts.join(operator)) }
}

impl<'a> Types<'a> {
    fn new(root: &'a Value, stem: String) -> Self {
        Self { root, stem, named: IndexMap::new(), loops: HashMap::new() }
    }

    fn target(&self, reference: &str) -> Option<&'a Value> {
        self.root.pointer(
            &percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8_lossy(),
        )
    }

    /// Whether it leads back to itself with no object or array between, which TypeScript refuses.
    fn is_circular(&mut self, reference: &'a str) -> bool {
        let (mut pending, mut seen) = (Vec::from_iter(self.target(reference)), Vec::new());
        while let Some(schema) = pending.pop().filter(|_| !self.loops.contains_key(reference)) {
            pending.extend(
                ["allOf", "anyOf", "oneOf"]
                    .iter()
                    .filter_map(|key| schema[key].as_array())
                    .flatten(),
            );
            if let Some(next) = schema["$ref"].as_str().filter(|next| !seen.contains(next)) {
                seen.push(next);
                pending.extend(self.target(next));
            }
        }
        *self.loops.entry(reference).or_insert(seen.contains(&reference))
    }

    fn refer(&mut self, reference: &'a str) -> Option<String> {
        let target = self.target(reference).filter(|_| !self.is_circular(reference))?;
        let last: String = reference
            .rsplit('/')
            .next()?
            .to_upper_camel_case()
            .chars()
            .filter(char::is_ascii_alphanumeric)
            .collect();
        let name = format!("{}_{last}{}", self.stem, self.named.len() + 1);
        Some(self.named.entry(reference).or_insert((name, target)).0.clone())
    }

    fn aliases(mut self) -> String {
        let mut text = String::new();
        for at in 0.. {
            let Some((_, (name, schema))) =
                self.named.get_index(at).map(|(key, named)| (*key, named.clone()))
            else {
                break;
            };
            let (notes, typed) = self.of(schema, 1);
            text += &format!("{}export type {name} = {typed};\n", comment(&notes));
        }
        text
    }

    fn inline(&mut self, schema: &'a Value, depth: usize) -> String {
        let (notes, typed) = self.of(schema, depth);
        comment(&notes) + &typed
    }

    /// What is said of it in a comment, and its type.
    fn of(&mut self, schema: &'a Value, depth: usize) -> (Vec<String>, String) {
        let mut rest: Rest = match schema {
            Value::Object(keywords) if depth < MAX_DEPTH => {
                keywords.iter().map(|(keyword, value)| (keyword.as_str(), value)).collect()
            }
            Value::Bool(false) => return (Vec::new(), "never".into()),
            Value::Bool(true) | Value::Null => return (Vec::new(), "unknown".into()),
            _ => return (vec![format!("@schema {}", literal(schema))], "unknown".into()),
        };
        let mut notes: Vec<_> = take(&mut rest, "description", Value::as_str)
            .map(inert)
            .filter(|text| !text.is_empty())
            .into_iter()
            .collect();
        let mut parts: Vec<_> =
            take(&mut rest, "$ref", |reference| self.refer(reference.as_str()?))
                .into_iter()
                .collect();
        parts.extend(self.own_type(&mut rest, &mut notes, depth));
        for (keyword, operator) in [("allOf", " & "), ("anyOf", " | "), ("oneOf", " | ")] {
            if let Some(branches) = take(&mut rest, keyword, |value| {
                value.as_array().filter(|branches| !branches.is_empty())
            }) {
                parts.push(joined(
                    branches.iter().map(|branch| self.inline(branch, depth + 1)).collect(),
                    operator,
                ));
                notes.extend((keyword == "oneOf").then(|| "@oneOf".into()));
            }
        }
        let mut typed = if parts.is_empty() { "unknown".into() } else { joined(parts, " & ") };
        if take(&mut rest, "nullable", Value::as_bool) == Some(true) {
            typed = format!("({typed} | null)");
        }
        notes.extend(take(&mut rest, "deprecated", |flag| {
            (*flag == true).then(|| "@deprecated".into())
        }));
        notes.extend(TAGS.iter().filter_map(|tag| {
            take(&mut rest, tag, |value| Some(format!("@{tag} {}", literal(value))))
        }));
        rest.retain(|keyword, _| !["$schema", "$defs", "definitions"].contains(keyword));
        notes.extend((!rest.is_empty()).then(|| format!("@schema {}", literal(&json!(rest)))));
        (notes, typed)
    }

    fn own_type(
        &mut self,
        rest: &mut Rest<'a>,
        notes: &mut Vec<String>,
        depth: usize,
    ) -> Option<String> {
        let is_known = |name: &str| {
            ["object", "array", "string", "number", "integer", "boolean", "null"].contains(&name)
        };
        let listed = |value: &'a Value| {
            value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice)
                .iter()
                .map(|name| name.as_str().filter(|name| is_known(name)))
                .collect::<Option<Vec<_>>>()
        };
        let mut kinds = take(rest, "type", listed).unwrap_or_default();
        let values = take(rest, "const", |value| Some(std::slice::from_ref(value)))
            .or_else(|| take(rest, "enum", |values| Some(&values.as_array()?[..])));
        if let Some(values) = values {
            return Some(if values.is_empty() {
                "never".into()
            } else {
                joined(values.iter().map(literal).collect(), " | ")
            });
        } else if kinds.is_empty() {
            let implied = [
                ("properties", "object"),
                ("required", "object"),
                ("additionalProperties", "object"),
                ("items", "array"),
                ("prefixItems", "array"),
            ];
            kinds.extend(
                implied
                    .iter()
                    .find(|(keyword, _)| rest.contains_key(keyword))
                    .map(|(_, kind)| kind),
            );
        }
        notes.extend(kinds.contains(&"integer").then(|| "@integer".into()));
        let types = kinds.iter().map(|&kind| match kind {
            "object" => self.object(rest, notes, depth),
            "array" => self.array(rest, depth),
            "integer" => "number".into(),
            _ => kind.into(),
        });
        Some(types.collect::<Vec<_>>())
            .filter(|types| !types.is_empty())
            .map(|types| joined(types, " | "))
    }

    fn array(&mut self, rest: &mut Rest<'a>, depth: usize) -> String {
        let least = rest.get("minItems").and_then(|least| least.as_u64()).unwrap_or(0);
        let prefixed = take(rest, "prefixItems", Value::as_array).map(|fixed| (fixed, "items"));
        let Some((fixed, others)) = prefixed.or_else(|| {
            take(rest, "items", Value::as_array).map(|fixed| (fixed, "additionalItems"))
        }) else {
            return take(rest, "items", Some)
                .map_or("unknown".into(), |items| self.inline(items, depth + 1))
                + "[]";
        };
        let mut items: Vec<_> = (0..)
            .zip(fixed)
            .map(|(at, item)| self.inline(item, depth + 1) + if at < least { "" } else { "?" })
            .collect();
        let others = take(rest, others, Some)
            .map_or("unknown".into(), |others| self.inline(others, depth + 1));
        items.extend((others != "never").then(|| format!("...{others}[]")));
        format!("[{}]", items.join(", "))
    }

    fn object(&mut self, rest: &mut Rest<'a>, notes: &mut Vec<String>, depth: usize) -> String {
        let required = take(rest, "required", |names| {
            names.as_array()?.iter().map(Value::as_str).collect::<Option<Vec<_>>>()
        })
        .unwrap_or_default();
        let declared = take(rest, "properties", Value::as_object);
        let mut fields: Rest = declared
            .into_iter()
            .flat_map(Map::iter)
            .map(|(name, schema)| (name.as_str(), schema))
            .collect();
        for name in &required {
            fields.entry(name).or_insert(&Value::Null);
        }
        let mut lines = Vec::new();
        for (name, schema) in &fields {
            let is_plain = !name.starts_with(|c: char| c.is_ascii_digit())
                && !name.is_empty()
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            let ((said, typed), key) = (
                self.of(schema, depth + 1),
                if is_plain { (*name).into() } else { literal(&json!(name)) },
            );
            lines.push(format!(
                "{}{key}{}: {typed};",
                comment(&said),
                if required.contains(name) { "" } else { "?" }
            ));
        }
        // An index signature binds the named fields too, so beside them the others' type stays a tag.
        let (is_patterned, others) = (
            rest.contains_key("patternProperties"),
            take(rest, "additionalProperties", |others| {
                (fields.is_empty() || others.is_boolean()).then_some(others)
            }),
        );
        let is_open = match others {
            Some(Value::Bool(false)) => {
                notes.push("@closed".into());
                is_patterned
            }
            Some(others) if !others.is_boolean() => {
                return format!("{{ [key: string]: {} }}", self.inline(others, depth + 1));
            }
            _ => {
                others.is_some()
                    || declared.is_none()
                    || is_patterned
                    || rest.contains_key("additionalProperties")
            }
        };
        lines.extend(is_open.then(|| "[key: string]: unknown;".into()));
        if lines.is_empty() { "{}".into() } else { format!("{{\n{}\n}}", lines.join("\n")) }
    }
}

impl Offered {
    /// As its server gave it, before it was made fit for every client.
    fn definition(&self) -> Value {
        let own =
            || serde_json::from_str::<Value>(rpc::raw(&self.listing).get()).unwrap_or_default();
        let mut definition = self
            .child
            .as_ref()
            .and_then(|tool| serde_json::from_str(&tool.definition).ok())
            .unwrap_or_else(own);
        if let Some(native) = self.result_schema {
            definition["outputSchema"] = native();
            definition["inputSchema"]["properties"]
                .as_object_mut()
                .map(|fields| fields.shift_remove(crate::managers::approvals::TOKEN_ARGUMENT));
        }
        definition
    }
}

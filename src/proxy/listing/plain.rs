//! A schema without references, and without keywords whose values make no sense.

use serde_json::{Map, Value, json};

use super::ajv::is_pattern;

/// Bounds what `$ref`s can multiply into. Past it, a reference becomes a schema for anything.
const MAX_INLINED_NODES: usize = 5000;
const MAX_DEPTH: usize = 40;
const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];

pub(super) fn plain(root: &Value) -> Value {
    Inliner { root, open: Vec::new(), room: MAX_INLINED_NODES }.schema(root, 0)
}

/// Replaces references by what they name, and drops keywords whose values are not of their type.
struct Inliner<'a> {
    root: &'a Value,
    /// The references being inlined, to cut a cycle.
    open: Vec<&'a str>,
    room: usize,
}

impl<'a> Inliner<'a> {
    fn schema(&mut self, schema: &'a Value, depth: usize) -> Value {
        let Some(keywords) = schema.as_object().filter(|_| depth < MAX_DEPTH) else {
            return json!({});
        };
        self.room = self.room.saturating_sub(usize::from(!self.open.is_empty()));
        let mut plain = keywords
            .get("$ref")
            .and_then(|reference| self.follow(reference.as_str()?, depth))
            .unwrap_or_default();
        for (keyword, value) in keywords {
            plain.extend(
                self.keyword(keyword, value, depth + 1).map(|value| (keyword.clone(), value)),
            );
        }
        if plain.get("type").is_some_and(|kind| kind == "array") && !plain.contains_key("items") {
            plain.insert("items".into(), json!({}));
        }
        plain.into()
    }

    fn follow(&mut self, reference: &'a str, depth: usize) -> Option<Map<String, Value>> {
        let pointer =
            percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8_lossy();
        let target = self
            .root
            .pointer(&pointer)
            .filter(|_| self.room > 0 && !self.open.contains(&reference))?;
        self.open.push(reference);
        let inlined = self.schema(target, depth + 1);
        self.open.pop();
        inlined.as_object().cloned()
    }

    fn keyword(&mut self, keyword: &str, value: &'a Value, depth: usize) -> Option<Value> {
        let is_type = |name: &Value| TYPES.iter().any(|known| name == known);
        let all = |test: &dyn Fn(&Value) -> bool| {
            value.as_array().is_some_and(|items| items.iter().all(test))
        };
        let is_sound = match (keyword, value) {
            ("properties" | "patternProperties" | "dependentSchemas", _) => {
                return Some(
                    value
                        .as_object()?
                        .iter()
                        .map(|(name, schema)| (name.clone(), self.schema(schema, depth)))
                        .collect(),
                );
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(schemas)) => {
                return (!schemas.is_empty())
                    .then(|| schemas.iter().map(|schema| self.schema(schema, depth)).collect());
            }
            (
                "items"
                | "additionalProperties"
                | "additionalItems"
                | "unevaluatedProperties"
                | "unevaluatedItems"
                | "propertyNames"
                | "contains"
                | "not"
                | "if"
                | "then"
                | "else",
                _,
            ) => {
                return if value.is_object() {
                    Some(self.schema(value, depth))
                } else {
                    value.as_bool().map(Value::from)
                };
            }
            (
                "$ref" | "$dynamicRef" | "$defs" | "definitions" | "allOf" | "anyOf" | "oneOf"
                | "prefixItems",
                _,
            ) => false,
            ("type", _) => is_type(value) || all(&is_type),
            ("required", _) => all(&Value::is_string),
            ("enum", _) => value.as_array().is_some_and(|choices| !choices.is_empty()),
            ("multipleOf", _) => value.is_number(),
            ("uniqueItems", _) => value.is_boolean(),
            ("pattern", _) => value.as_str().is_some_and(is_pattern),
            ("description" | "title" | "format", _) => value.is_string(),
            _ if ["min", "max", "exclusiveM"].iter().any(|start| keyword.starts_with(start)) => {
                value.is_number()
            }
            _ => true,
        };
        is_sound.then(|| value.clone())
    }
}

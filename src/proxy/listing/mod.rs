//! Making a child's tool definition one that the strictest client accepts. What is sound already
//! stays as it was written.

mod ajv;
mod plain;

use serde_json::{Value, json};

use self::ajv::compiles;
use self::plain::plain;
use crate::rpc::Object;

const UNIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// What tools, prompts, resources and templates have in common.
fn mend_descriptions(tool: &mut Object) {
    let is_text = |value: &Value| value.is_string();
    let sound_icons = |icons: &Value| {
        let sound = |icon: &Value| {
            icon["src"].is_string()
                && icon.get("sizes").is_none_or(Value::is_array)
                && icon.get("mimeType").is_none_or(is_text)
        };
        icons.as_array().is_some_and(|icons| icons.iter().all(sound))
    };
    mend(tool, "title", |title| title.filter(is_text));
    mend(tool, "description", |text| text.filter(is_text));
    mend(tool, "_meta", |meta| meta.filter(Value::is_object));
    mend(tool, "icons", |icons| icons.filter(sound_icons));
}

/// For a prompt, a resource or a template. `key` stands in for a missing name.
pub fn make_item_valid(item: &mut Object, key: &str) {
    mend_descriptions(item);
    mend(item, "name", |name| name.filter(Value::is_string).or(Some(key.into())));
    mend(item, "mimeType", |kind| kind.filter(Value::is_string));
    mend(item, "size", |size| size.filter(Value::is_number));
    let without_nulls = |mut fields: Value| {
        fields.as_object_mut()?.retain(|_, value| !value.is_null());
        Some(fields)
    };
    mend(item, "annotations", |hints| without_nulls(hints?));
    mend(item, "arguments", |arguments| {
        let named = arguments?
            .as_array()?
            .iter()
            .filter(|argument| argument["name"].is_string())
            .cloned()
            .collect::<Vec<_>>();
        Some(named.into_iter().filter_map(without_nulls).collect())
    });
}

pub(super) fn make_valid(tool: &mut Object) {
    mend_descriptions(tool);
    let sound_execution = |execution: &Value| {
        execution.is_object()
            && execution.get("taskSupport").is_none_or(|mode| {
                ["forbidden", "optional", "required"].iter().any(|known| mode == known)
            })
    };
    mend(tool, "execution", |execution| execution.filter(sound_execution));
    mend(tool, "annotations", |hints| {
        let Value::Object(mut hints) = hints? else { return None };
        hints.retain(|name, value| {
            if name == "title" {
                value.is_string()
            } else {
                !name.ends_with("Hint") || value.is_boolean()
            }
        });
        Some(hints.into())
    });
    mend(tool, "outputSchema", |schema| {
        Some(plain(&schema?)).filter(|schema| schema["type"] == "object" && compiles(schema))
    });

    let mut rule = None;
    mend(tool, "inputSchema", |schema| {
        let mut schema = plain(&schema.unwrap_or_default());
        rule = merge_root_unions(&mut schema);
        schema["type"] = "object".into();
        Some(schema)
    });
    if let Some(rule) = rule {
        let description: String = tool.get("description").unwrap_or_default();
        tool.set("description", format!("{description} {rule}").trim());
    }
}

/// Rewrites a field only if `change` changes it.
fn mend(tool: &mut Object, field: &str, change: impl FnOnce(Option<Value>) -> Option<Value>) {
    let given = tool.get::<Value>(field);
    match change(given.clone()) {
        Some(mended) if Some(&mended) != given.as_ref() => tool.set(field, &mended),
        Some(_) => {}
        None => drop(tool.take(field)),
    }
}

/// Folds the root's unions into one object, and returns the either/or rule in words.
fn merge_root_unions(schema: &mut Value) -> Option<String> {
    let mut rule = None;
    for union in UNIONS {
        let Some(Value::Array(mut branches)) = schema.as_object_mut()?.shift_remove(union) else {
            continue;
        };
        let mut forms = Vec::new();
        for branch in &mut branches {
            rule = merge_root_unions(branch).or(rule);
            for (name, property) in branch["properties"].as_object().into_iter().flatten() {
                let merged = &mut schema["properties"][name];
                *merged = match merged.take() {
                    Value::Null => property.clone(),
                    earlier if earlier == *property => earlier,
                    earlier => {
                        json!({if union == "allOf" { "allOf" } else { "anyOf" }: [earlier, property]})
                    }
                };
            }
            forms.push(required(branch));
        }
        let needed =
            |name: &&String| union == "allOf" || forms.iter().all(|form| form.contains(name));
        let mut all: Vec<_> = required(schema)
            .into_iter()
            .chain(forms.iter().flatten().filter(needed).cloned())
            .collect();
        all.sort_unstable();
        all.dedup();
        schema["required"] = all.into();
        if union != "allOf" {
            let forms: Vec<_> = branches.iter().map(describe_form).collect();
            let amount = if union == "oneOf" { "exactly" } else { "at least" };
            rule = Some(format!("Give {amount} one of: {}.", forms.join("; or ")));
        }
    }
    rule
}

fn required(schema: &Value) -> Vec<String> {
    schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

fn describe_form(branch: &Value) -> String {
    let mut names = required(branch);
    if names.is_empty() {
        names.extend(
            branch["properties"].as_object().into_iter().flatten().map(|(name, _)| name.clone()),
        );
    }
    let with_value = |name: &String| {
        branch["properties"][name]
            .get("const")
            .map_or(name.clone(), |value| format!("{name}={value}"))
    };
    names.iter().map(with_value).collect::<Vec<_>>().join(" and ")
}

/// Whether a property takes an object or an array, and no string.
pub(super) fn takes_only_structure(property: &Value) -> bool {
    fn may_be(schema: &Value, kind: &str) -> bool {
        let branches =
            ["anyOf", "oneOf"].iter().filter_map(|union| schema[union].as_array()).flatten();
        match &schema["type"] {
            Value::String(only) => only == kind,
            Value::Array(kinds) => kinds.iter().any(|other| other == kind),
            _ if branches.clone().next().is_some() => {
                branches.into_iter().any(|branch| may_be(branch, kind))
            }
            _ => {
                schema["allOf"].as_array().into_iter().flatten().all(|branch| may_be(branch, kind))
            }
        }
    }
    !may_be(property, "string") && (may_be(property, "object") || may_be(property, "array"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rpc;

    fn valid(tool: Value) -> Value {
        let mut tool = Object::of(Some(&rpc::raw(&tool)));
        make_valid(&mut tool);
        json!(tool)
    }

    #[test]
    fn a_root_union_becomes_an_object_and_a_sentence() {
        let by = |name: &str| json!({"properties": {name: {"type": "string"}, "n": {}}, "required": [name, "n"]});
        let tool =
            valid(json!({"description": "Gets.", "inputSchema": {"oneOf": [by("id"), by("url")]}}));
        assert_eq!(tool["description"], "Gets. Give exactly one of: id and n; or url and n.");
        let properties = json!({"id": {"type": "string"}, "n": {}, "url": {"type": "string"}});
        assert_eq!(
            tool["inputSchema"],
            json!({"type": "object", "properties": properties, "required": ["n"]})
        );
    }

    #[test]
    fn references_are_inlined_without_looping_or_blowing_up() {
        let node = json!({"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}, "far": {"$ref": "https://example.com/s"}}});
        let tool = valid(json!({"inputSchema": {"$ref": "#/$defs/node", "$defs": {"node": node}}}));
        assert_eq!(
            tool["inputSchema"],
            json!({"type": "object", "properties": {"next": {}, "far": {}}})
        );

        let level = |n: usize| {
            (
                format!("d{n}"),
                json!({"anyOf": vec![json!({"$ref": format!("#/$defs/d{}", n + 1)}); 9]}),
            )
        };
        let bomb = json!({"properties": {"x": {"$ref": "#/$defs/d0"}}, "$defs": (0..12).map(level).collect::<Value>()});
        assert!(valid(json!({"inputSchema": bomb})).to_string().len() < 100_000);
    }

    #[test]
    fn an_output_schema_stays_only_if_every_client_can_compile_it() {
        let stays = |property: Value| {
            valid(json!({"outputSchema": {"type": "object", "properties": {"id": property}}}))
                .get("outputSchema")
                .is_some()
        };
        assert!(stays(
            json!({"type": "string", "nullable": true, "pattern": r"^(?!\.)[a-z\-]+\d$"})
        ));
        for odd in [
            json!({"pattern": "(?i)a"}),
            json!({"pattern": r"a\-b"}),
            json!({"nullable": true}),
            json!({"anyOf": [{"id": "x"}]}),
        ] {
            assert!(!stays(odd.clone()), "{odd}");
        }
    }

    #[test]
    fn fields_of_the_wrong_type_go() {
        let schema = json!({"properties": {"a": true, "b": {"type": "array", "required": true}, "c": {"type": "str", "pattern": "("}}});
        let tool = json!({"description": null, "annotations": {"readOnlyHint": "yes"}, "outputSchema": {"type": "array"}, "inputSchema": schema});
        let properties = json!({"a": {}, "b": {"type": "array", "items": {}}, "c": {}});
        assert_eq!(
            valid(tool),
            json!({"annotations": {}, "inputSchema": {"type": "object", "properties": properties}})
        );
    }
}

//! JSON Schemas in the plain form that the strictest clients accept: no `$ref`, no unions.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

pub(super) fn of_arguments<T: JsonSchema>(in_project: bool) -> Value {
    let mut schema = generate::<T>(SchemaSettings::draft07().for_deserialize());
    let cwd = "Project folder";
    if in_project {
        schema["properties"]["cwd"] = json!({"description": cwd, "type": "string"});
    }
    schema
}

pub(super) fn of_result<T: JsonSchema>() -> Value {
    generate::<T>(SchemaSettings::draft07().for_serialize())
}

fn generate<T: JsonSchema>(mut settings: SchemaSettings) -> Value {
    (settings.inline_subschemas, settings.meta_schema) = (true, None);
    settings.transforms = vec![Box::new(RecursiveTransform(simplify))];
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// An optional field is one that may be left out; it need not also be said to take `null`.
fn simplify(schema: &mut Schema) {
    for noise in ["title", "format", "default"] {
        schema.remove(noise);
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(types) = schema.get_mut("type")
        && let Some([only, _null]) = types.as_array().map(Vec::as_slice)
    {
        *types = only.clone();
    }
}

/// What a property takes, in words.
pub(super) fn expectation(property: &Value) -> String {
    if let Some(choices) = property["enum"].as_array() {
        return format!(
            "one of {}",
            choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")
        );
    }
    match (property["type"].as_str(), property.get("minimum"), property.get("maximum")) {
        (Some("integer"), Some(least), Some(most)) => format!("an integer from {least} to {most}"),
        (Some("integer"), Some(least), None) => format!("an integer of at least {least}"),
        (Some("integer"), ..) => "an integer".into(),
        (Some("number"), ..) => "a number".into(),
        (Some("string"), ..) => "a string".into(),
        (Some("boolean"), ..) => "true or false".into(),
        (Some("object"), ..) => "an object".into(),
        (Some("array"), ..) => {
            format!("an array of {}s", property["items"]["type"].as_str().unwrap_or("value"))
        }
        _ => "any JSON".into(),
    }
}

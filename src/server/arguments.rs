//! Checking a call's arguments against its tool's schema, with errors that say how to mend them.

use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

use super::schema::expectation;
use crate::config::nearest;
use crate::managers::tool::ToolError;
use crate::rpc::{self, Raw};

/// How much of a wrong name or value an error repeats.
const QUOTED_BYTES: usize = 60;
/// No tool takes a longer list.
const MAX_ITEMS: usize = 10_000;
const MAX_CWD_BYTES: usize = 4096;

pub(super) struct Checked {
    /// An object that the tool's argument type accepts.
    pub arguments: Raw,
    pub cwd: Option<String>,
}

pub(super) fn check(schema: &Value, arguments: Option<&RawValue>) -> Result<Checked, ToolError> {
    let arguments = rpc::without_lone_surrogates(arguments.map_or("{}", RawValue::get));
    let given: IndexMap<String, &RawValue> = serde_json::from_str(&arguments).map_err(|_| {
        ToolError::argument("arguments", "must be a JSON object of the tool's parameters")
    })?;
    let mut checked = IndexMap::new();
    for (name, value) in &given {
        let Some(property) = schema["properties"].get(name) else {
            return Err(unknown(name, schema));
        };
        if value.get() != "null" {
            let limit = if property["type"] == "array" && value.get().len() > MAX_ITEMS {
                format!(" with at most {MAX_ITEMS} items")
            } else {
                String::new()
            };
            let wrong =
                || format!("must be {}{limit}, not {}", expectation(property), quoted(value.get()));
            checked.insert(
                name.as_str(),
                conform(property, value).ok_or_else(|| ToolError::argument(name, wrong()))?,
            );
        }
    }
    let mut required =
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    if let Some(name) = required.find(|name| !checked.contains_key(name)) {
        let about = schema["properties"][name]["description"].as_str().unwrap_or_default();
        return Err(ToolError::argument(name, format!("is required. {about}")));
    }
    let cwd =
        checked.shift_remove("cwd").and_then(|cwd| serde_json::from_str::<String>(cwd.get()).ok());
    if cwd.as_ref().is_some_and(|cwd| cwd.len() > MAX_CWD_BYTES) {
        return Err(ToolError::argument("cwd", format!("is over {MAX_CWD_BYTES} bytes")));
    }
    Ok(Checked { arguments: rpc::raw(&checked), cwd: cwd.filter(|cwd| !cwd.is_empty()) })
}

/// The value as the property takes it. Some clients send every value as a string, so a string is
/// decoded where the schema wants something else.
fn conform(property: &Value, given: &RawValue) -> Option<Raw> {
    let Some(wanted) = property["type"].as_str() else { return Some(given.to_owned()) };
    if wanted == "object" {
        // Kept as it was written, since it may be a child's arguments.
        let decoded =
            serde_json::from_str::<String>(given.get()).ok().and_then(|text| rpc::parse(&text));
        return Some(decoded.unwrap_or_else(|| given.to_owned()))
            .filter(|object| object.get().starts_with('{'));
    }
    let decoded =
        (wanted != "string").then(|| serde_json::from_str::<String>(given.get()).ok()).flatten();
    let json = decoded.as_deref().unwrap_or(given.get()).trim_start();
    // Nothing nested becomes a `Value`, which takes a hundred times its text.
    if wanted == "array" {
        let items = serde_json::from_str::<Vec<&RawValue>>(json)
            .ok()
            .filter(|items| items.len() <= MAX_ITEMS)?;
        let items: Option<Vec<_>> =
            items.into_iter().map(|item| conform(&property["items"], item)).collect();
        return items.map(|items| rpc::raw(&items));
    }
    let value =
        serde_json::from_str(Some(json).filter(|json| !json.starts_with(['[', '{']))?).ok()?;
    let value = match (wanted, value) {
        ("string", Value::String(text)) => match property["enum"].as_array() {
            Some(choices) => choices
                .iter()
                .find(|choice| {
                    choice.as_str().is_some_and(|choice| choice.eq_ignore_ascii_case(&text))
                })?
                .clone(),
            None => text.into(),
        },
        ("integer", Value::Number(number)) => {
            let number = number.as_f64().filter(|number| number.fract() == 0.0)?;
            let at_least = property["minimum"].as_f64().is_none_or(|least| number >= least);
            let at_most = property["maximum"].as_f64().is_none_or(|most| number <= most);
            (at_least && at_most).then_some(number as i64)?.into()
        }
        ("number", value @ Value::Number(_)) | ("boolean", value @ Value::Bool(_)) => value,
        _ => return None,
    };
    Some(rpc::raw(&value))
}

fn unknown(name: &str, schema: &Value) -> ToolError {
    let known: Vec<_> = schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| name.as_str())
        .collect();
    let guess = nearest(name, known.iter().copied())
        .map_or(String::new(), |name| format!(" Did you mean `{name}`?"));
    ToolError::argument(
        &quoted(name),
        format!("is not a parameter.{guess} The parameters are {}.", known.join(", ")),
    )
}

pub(super) fn quoted(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(QUOTED_BYTES)];
    if start.len() < text.len() { format!("{start}…") } else { start.into() }
}

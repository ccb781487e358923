//! The tool reference, generated from the tools' definitions.

use serde_json::Value;

use super::registry::{Native, TOOLS};
use super::schema::expectation;
use crate::managers::tool::Effect;

const INTRODUCTION: &str = "\
# Tools

<!-- Generated from the tools' definitions. To update it: UPDATE_DOCS=1 cargo test reference -->

Each result comes both as `structuredContent` and as the same JSON in one text block. A failure has
`isError`, a message as its text, and `{error, field?}` as its structured content. `?` marks what may
be absent. From a shell: `evokore call TOOL JSON`.
";

pub fn markdown() -> String {
    TOOLS.iter().map(section).fold(INTRODUCTION.into(), |page, section| page + &section)
}

fn section(tool: &Native) -> String {
    let effect = match tool.effect {
        _ if tool.delegates => "Policy judges each call that it makes.",
        Effect::Reads => "Read-only.",
        Effect::Changes => "Changes state.",
        Effect::Destroys => "Destructive.",
    };
    let table = |heading, schema| {
        format!("\n| {heading} | Type | Meaning |\n|---|---|---|\n{}", rows("", schema))
    };
    let result_schema = (tool.result_schema)();
    let (parameters, result) =
        (table("Parameter", &tool.input_schema), table("Result", &result_schema));
    let result = if tool.is_prose {
        "\nThe result is text alone.\n"
    } else if result_schema.is_null() {
        ""
    } else {
        &result
    };
    let unlisted = if tool.listed { "" } else { " Not in the default list." };
    format!("\n## `{}`\n\n{} {effect}{unlisted}\n{parameters}{result}", tool.name, tool.description)
}

/// Nested fields follow their parent, except where an earlier row has the same ones.
fn rows(parent: &str, schema: &Value) -> String {
    let required = schema["required"].as_array().map(Vec::as_slice).unwrap_or_default();
    let (mut text, mut shown) = (String::new(), vec![&schema["properties"]]);
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let optional = if required.contains(&name.as_str().into()) { "" } else { "?" };
        let meaning = property["description"].as_str().unwrap_or_default().replace('\n', " ");
        text +=
            &format!("| `{parent}{name}{optional}` | {} | {meaning} |\n", expectation(property));
        let (nested, mark) = property.get("items").map_or((property, "."), |items| (items, "[]."));
        let known = |fields: &&Value| {
            let names = nested["properties"].as_object().into_iter().flatten();
            names.map(|(name, _)| name).all(|name| fields.get(name).is_some())
        };
        if !shown.iter().any(known) {
            shown.push(&nested["properties"]);
            text += &rows(&format!("{parent}{name}{mark}"), nested);
        }
    }
    text
}

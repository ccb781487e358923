//! What the JavaScript clients' validator, Ajv, can compile.

use serde_json::Value;

/// Look-around is JavaScript's and not Rust's, so such a pattern is taken on trust.
pub(super) fn is_pattern(pattern: &str) -> bool {
    ["(?=", "(?!", "(?<"].iter().any(|mark| pattern.contains(mark))
        || regex_syntax::ast::parse::Parser::new().parse(pattern).is_ok()
}

/// The TypeScript SDK compiles every output schema as it lists tools, and one that Ajv refuses
/// costs it the whole list. Ajv refuses these keywords, and patterns that JavaScript's `u` mode does.
pub(super) fn compiles(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else {
        return schema.as_array().into_iter().flatten().all(compiles);
    };
    keywords.iter().all(|(keyword, value)| match (keyword.as_str(), value) {
        ("id" | "$async" | "$recursiveRef", _) => false,
        ("nullable", _) => {
            value.is_boolean() && schema["type"].as_str().is_some_and(|kind| kind != "null")
        }
        ("pattern", Value::String(pattern)) => is_javascript(pattern),
        ("properties" | "patternProperties", Value::Object(named)) => {
            named.iter().all(|(name, schema)| {
                compiles(schema)
                    && (keyword == "properties" || (is_pattern(name) && is_javascript(name)))
            })
        }
        ("default" | "const" | "enum" | "examples", _) => true,
        _ => compiles(value),
    })
}

fn is_javascript(pattern: &str) -> bool {
    let (mut rest, mut in_class) = (pattern.chars(), false);
    while let Some(letter) = rest.next() {
        let after = rest.as_str();
        let is_sound = match letter {
            '\\' => rest.next().is_some_and(|escaped| {
                "dDwWsSbBfnrtvux^$\\.*+?()[]{}|/".contains(escaped) || (in_class && escaped == '-')
            }),
            '(' if !in_class => {
                !after.starts_with('?')
                    || ["?:", "?=", "?!", "?<"].iter().any(|start| after.starts_with(start))
            }
            '[' => {
                in_class = true;
                true
            }
            ']' => std::mem::take(&mut in_class),
            _ => true,
        };
        if !is_sound {
            return false;
        }
    }
    true
}

//! A key that stands twice in a JSON object. Readers differ on which counts, so one would be lost.

use std::collections::HashSet;

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;

/// The line of the first such key, and what is wrong. Remarks under `_comment` or `//` may repeat.
pub(super) fn first(text: &str, value: &Value) -> Option<String> {
    match value {
        Value::Array(array) => array.elements.iter().find_map(|item| first(text, item)),
        Value::Object(object) => {
            let mut seen = HashSet::new();
            object.properties.iter().find_map(|property| {
                let name = property.name.as_str();
                if seen.insert(name)
                    || name.starts_with(['_', '/']) && property.value.as_string_lit().is_some()
                {
                    return first(text, &property.value);
                }
                let line = text[..property.start()].matches('\n').count() + 1;
                Some(format!(
                    "line {line}: `{name}` stands twice in one object; keep one, or join them"
                ))
            })
        }
        _ => None,
    }
}

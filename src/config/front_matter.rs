//! Markdown with YAML at its top, read as its author meant it.

use serde_json::{Map, Value};

use super::without_bom;

const MAX_HEADER_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Page {
    /// With LF line ends, and without its fences.
    header: String,
    header_line: usize,
    pub has_header: bool,
    pub fields: Map<String, Value>,
    pub body: String,
    /// The line of the file that the body starts on, from 1.
    pub body_line: usize,
}

/// `allowed-tools`, `allowed_tools` and `allowedTools` are one key.
fn is_key(written: &str, key: &str) -> bool {
    let plain =
        |key: &str| key.trim_matches([' ', '"', '\'']).replace(['-', '_'], "").to_lowercase();
    plain(written) == plain(key)
}

fn yaml(text: &str) -> Result<Map<String, Value>, String> {
    let options = serde_saphyr::options! { budget: serde_saphyr::budget! { max_nodes: 10_000, max_aliases: 50 } };
    let parsed = serde_saphyr::from_str_with_options::<Option<_>>(text, options);
    parsed.map(Option::unwrap_or_default).map_err(|error| {
        error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter)
    })
}

/// Quotes the values that are plain text but not YAML, such as one with a colon in it.
fn mended(header: &str) -> String {
    let mut entries: Vec<String> = Vec::new();
    for line in header.split_inclusive('\n') {
        match entries.last_mut().filter(|_| !line.starts_with(char::is_alphabetic)) {
            Some(entry) => *entry += line,
            None => entries.push(line.into()),
        }
    }
    let mend = |entry: &String| {
        let (key, value) = entry.split_once(':').filter(|_| yaml(entry).is_err())?;
        let is_prose =
            ["description", "argument-hint", "when-to-use"].iter().any(|prose| is_key(key, prose));
        let is_plain =
            !value.trim_start_matches(' ').starts_with(['\n', '[', '{', '&', '*', '"', '\'']);
        let text = Value::from(value.split_whitespace().collect::<Vec<_>>().join(" "));
        (is_prose || is_plain)
            .then(|| format!("{key}: {text}{}", "\n".repeat(value.matches('\n').count())))
    };
    entries.iter().map(|entry| mend(entry).unwrap_or_else(|| entry.clone())).collect()
}

impl Page {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = without_bom(text).replace("\r\n", "\n").replace('\r', "\n");
        let Some((_, rest)) =
            text.trim_start().split_once('\n').filter(|(first, _)| first.trim_end() == "---")
        else {
            let mut lines = text
                .lines()
                .map(str::trim)
                .skip_while(|line| line.is_empty() || line.starts_with(['#', '<']));
            if lines.next() == Some("---")
                && lines.next().is_some_and(|line| line.starts_with("name:"))
            {
                return Err(
                    "its front matter must come first; move what is above the --- below it".into(),
                );
            }
            return Ok(Self { body: text, body_line: 1, ..Self::default() });
        };
        let length: usize = rest
            .split_inclusive('\n')
            .take_while(|line| line.trim_end() != "---")
            .map(str::len)
            .sum();
        let (header, body) = rest.split_at(length);
        if body.is_empty() {
            return Err("its front matter has no closing ---".into());
        } else if length > MAX_HEADER_BYTES {
            return Err(format!("its front matter is over {} KiB", MAX_HEADER_BYTES >> 10));
        }
        let body = body.split_once('\n').map_or("", |(_, body)| body);
        let line_of = |rest: &str| text[..text.len() - rest.len()].matches('\n').count() + 1;
        let fields = yaml(header).or_else(|_| yaml(&mended(header)));
        let fields = fields.map_err(|cause| format!("its front matter is not YAML: {cause}"))?;
        Ok(Self {
            header: header.into(),
            header_line: line_of(rest),
            has_header: true,
            fields,
            body: body.into(),
            body_line: line_of(body),
        })
    }

    pub fn field(&self, key: &str) -> Option<&Value> {
        field_of(&self.fields, key)
    }

    /// The field, here or under `metadata`.
    pub fn anywhere(&self, key: &str) -> Option<&Value> {
        self.field(key).or_else(|| field_of(self.field("metadata")?.as_object()?, key))
    }

    /// A number comes as it was written, so that version 1.10 is not 1.1.
    pub fn text(&self, key: &str) -> Option<String> {
        let text = match self.anywhere(key)? {
            Value::Number(_) => self.written(key)?.1.split(" #").next()?.into(),
            // `#12` in a sentence is not meant as a comment.
            Value::String(text)
                if let Some((_, whole)) = self.written(key).filter(|(_, whole)| {
                    whole
                        .trim()
                        .strip_prefix(text.as_str())
                        .and_then(|rest| rest.strip_prefix(" #"))
                        .is_some_and(|rest| rest.starts_with(char::is_alphanumeric))
                }) && key == "description" =>
            {
                whole.into()
            }
            other => items(other).collect::<Vec<_>>().join(", "),
        };
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// A string stands for the list of its parts between commas.
    pub fn list(&self, key: &str) -> Vec<String> {
        let parts = |value: &Value| match value.as_str() {
            Some(text) => text.split([',', '\n']).map(str::to_owned).collect(),
            None => items(value).collect::<Vec<_>>(),
        };
        let parts = self.anywhere(key).map(parts).unwrap_or_default();
        parts.iter().map(|part| part.trim().to_owned()).filter(|part| !part.is_empty()).collect()
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        let said = items(self.field(key)?).next()?.to_lowercase();
        Some(!["false", "no", "off", "0", "none"].contains(&said.as_str()))
    }

    /// The line of the file that has the key.
    pub fn line_of(&self, key: &str) -> usize {
        self.header_line + self.written(key).map_or(0, |(line, _)| line)
    }

    fn written(&self, key: &str) -> Option<(usize, &str)> {
        self.header.lines().enumerate().find_map(|(line, text)| {
            text.split_once(':')
                .filter(|(written, _)| is_key(written, key))
                .map(|(_, value)| (line, value))
        })
    }
}

pub fn field_of<'a>(fields: &'a Map<String, Value>, key: &str) -> Option<&'a Value> {
    fields
        .iter()
        .find(|(written, value)| is_key(written, key) && !value.is_null())
        .map(|(_, value)| value)
}

/// Each item of a list as text, or the one value.
pub fn items(value: &Value) -> impl Iterator<Item = String> {
    let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    all.iter().map(|item| item.as_str().map_or_else(|| item.to_string(), str::to_owned))
}

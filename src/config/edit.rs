//! Editing the servers in a settings file, ours or an agent host's, with its comments kept.

use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::{Map, Value};
use toml_edit::DocumentMut;

use super::{read_file, write_file};

const JSON_SECTIONS: [&str; 2] = ["servers", "mcpServers"];
const TOML_SECTION: &str = "mcp_servers";

pub struct ServersFile {
    pub path: PathBuf,
    document: Document,
}

enum Document {
    Json(CstRootNode),
    /// Codex keeps its servers in TOML.
    Toml(Box<DocumentMut>),
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields.iter().map(|(name, value)| (name.clone(), input(value))).collect(),
        ),
    }
}

fn sections(root: &CstRootNode) -> impl Iterator<Item = CstObject> {
    JSON_SECTIONS.iter().filter_map(|section| root.object_value()?.object_value(section))
}

impl ServersFile {
    /// A file that does not exist is an empty one. One that does not parse is refused.
    pub fn open(path: &Path) -> Result<Self, String> {
        let text = read_file(path)?.unwrap_or_default();
        let document = if path.extension().is_some_and(|extension| extension == "toml") {
            text.parse()
                .map(|document| Document::Toml(Box::new(document)))
                .map_err(|error: toml_edit::TomlError| error.to_string())
        } else {
            let root =
                CstRootNode::parse(&text, &Default::default()).map_err(|error| error.to_string());
            root.and_then(|root| {
                root.object_value_or_create()
                    .map(|_| Document::Json(root))
                    .ok_or_else(|| "it is not a JSON object".into())
            })
        };
        Ok(Self {
            path: path.to_owned(),
            document: document.map_err(|error| format!("{}: {error}", path.display()))?,
        })
    }

    pub fn servers(&self) -> Map<String, Value> {
        let sections: Vec<Value> = match &self.document {
            Document::Json(root) => {
                sections(root).filter_map(|section| section.to_serde_value()).collect()
            }
            Document::Toml(document) => {
                let whole: Value =
                    toml_edit::de::from_document((**document).clone()).unwrap_or_default();
                vec![whole[TOML_SECTION].clone()]
            }
        };
        let entries = sections
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .filter(|(_, entry)| entry.is_object());
        entries.map(|(name, entry)| (name.clone(), entry.clone())).collect()
    }

    pub fn add(&mut self, name: &str, entry: &Value) -> Result<(), String> {
        match &mut self.document {
            Document::Json(root) => {
                let section = sections(root)
                    .next()
                    .or_else(|| root.object_value()?.object_value_or_create(JSON_SECTIONS[0]));
                section.ok_or("its `servers` is not an object")?.append(name, input(entry));
            }
            Document::Toml(document) => {
                let table =
                    toml_edit::ser::to_document(entry).map_err(|error| error.to_string())?;
                document[TOML_SECTION][name] = table.into_item();
            }
        }
        Ok(())
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, name: &str) -> bool {
        match &mut self.document {
            Document::Json(root) => {
                sections(root)
                    .filter_map(|section| section.get(name))
                    .map(|entry| entry.remove())
                    .count()
                    > 0
            }
            Document::Toml(document) => document
                .get_mut(TOML_SECTION)
                .and_then(|section| section.as_table_like_mut()?.remove(name))
                .is_some(),
        }
    }

    pub fn save(&self) -> Result<(), String> {
        let text = match &self.document {
            Document::Json(root) => root.to_string(),
            Document::Toml(document) => document.to_string(),
        };
        write_file(&self.path, &text).map_err(|error| format!("{}: {error}", self.path.display()))
    }
}

//! Editing a settings file, ours or an agent host's, with its comments and layout kept.

use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstRootNode};
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item, TableLike};

use super::{read_file, repeats, write_file};

const SERVER_SECTIONS: [&str; 3] = ["servers", "mcpServers", "mcp_servers"];

pub struct SettingsFile {
    pub path: PathBuf,
    document: Document,
}

enum Document {
    Json(CstRootNode, CstObject),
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

fn json_object(top: &CstObject, keys: &[&str]) -> Result<CstObject, String> {
    keys.iter().try_fold(top.clone(), |object, key| {
        object.object_value_or_create(key).ok_or(format!("its `{key}` is not an object"))
    })
}

fn toml_table<'a>(
    top: &'a mut DocumentMut,
    keys: &[&str],
) -> Result<&'a mut dyn TableLike, String> {
    keys.iter().try_fold(top.as_table_mut() as &mut dyn TableLike, |table, key| {
        let mut new = toml_edit::Table::new();
        new.set_implicit(true);
        table
            .entry(key)
            .or_insert(Item::Table(new))
            .as_table_like_mut()
            .ok_or(format!("its `{key}` is not a table"))
    })
}

/// Returns whether that has emptied the list.
fn remove_items(list: &CstArray, is_ours: &dyn Fn(&Value) -> bool) -> bool {
    let items = list.elements();
    for item in items.clone() {
        let inner = item.as_object().and_then(|group| group.array_value("hooks"));
        if item.to_serde_value().is_some_and(|value| is_ours(&value))
            || inner.is_some_and(|inner| remove_items(&inner, is_ours))
        {
            item.remove();
        }
    }
    !items.is_empty() && list.elements().is_empty()
}

impl SettingsFile {
    /// A file that does not exist is an empty one. One that does not parse is refused.
    pub fn open(path: &Path) -> Result<Self, String> {
        let text = read_file(path)?.unwrap_or_default();
        let document = if path.extension().is_some_and(|extension| extension == "toml") {
            text.parse()
                .map(|document| Document::Toml(Box::new(document)))
                .map_err(|error: toml_edit::TomlError| error.to_string())
        } else {
            // What no host would read must not pass for sound.
            let options = ParseOptions {
                allow_loose_object_property_names: false,
                allow_missing_commas: false,
                allow_single_quoted_strings: false,
                ..ParseOptions::default()
            };
            let root = CstRootNode::parse(&text, &options).map_err(|error| error.to_string());
            let tree = jsonc_parser::parse_to_ast(&text, &Default::default(), &options)
                .ok()
                .and_then(|parsed| parsed.value);
            root.and_then(|root| {
                tree.and_then(|tree| repeats::first(&text, &tree)).map_or(Ok(()), Err)?;
                Ok(Document::Json(
                    root.clone(),
                    root.object_value_or_create().ok_or("it is not a JSON object")?,
                ))
            })
        };
        Ok(Self {
            path: path.to_owned(),
            document: document.map_err(|error| format!("{}: {error}", path.display()))?,
        })
    }

    pub fn value(&self) -> Value {
        match &self.document {
            Document::Json(_, top) => top.to_serde_value().unwrap_or_default(),
            Document::Toml(document) => {
                toml_edit::de::from_document((**document).clone()).unwrap_or_default()
            }
        }
    }

    /// Sets the value under these keys, making what is missing on the way.
    pub fn set(&mut self, keys: &[&str], value: &Value) -> Result<(), String> {
        let is_same = keys.iter().fold(&self.value(), |found, key| &found[key]) == value;
        let Some((last, keys)) = keys.split_last().filter(|_| !is_same) else { return Ok(()) };
        match &mut self.document {
            Document::Json(_, top) => {
                let object = json_object(top, keys)?;
                match object.get(last) {
                    Some(old) => old.set_value(input(value)),
                    None => drop(object.append(last, input(value))),
                }
            }
            Document::Toml(document) => {
                let item =
                    serde::Serialize::serialize(value, toml_edit::ser::ValueSerializer::new())
                        .map_err(|error| error.to_string())?;
                toml_table(document, keys)?.insert(
                    last,
                    Item::Value(item).into_table().map_or_else(|plain| plain, Item::Table),
                );
            }
        }
        Ok(())
    }

    /// Removes the value under these keys, and each object that it leaves empty. Returns whether it was there.
    pub fn remove(&mut self, keys: &[&str]) -> bool {
        let is_there = !keys.iter().fold(&self.value(), |found, key| &found[key]).is_null();
        let Some((last, keys)) = keys.split_last().filter(|_| is_there) else { return false };
        let is_emptied = match &mut self.document {
            Document::Json(_, top) => json_object(top, keys).is_ok_and(|object| {
                object.get(last).into_iter().for_each(|old| old.remove());
                object.to_string().split_whitespace().collect::<String>() == "{}"
            }),
            Document::Toml(document) => toml_table(document, keys)
                .is_ok_and(|table| table.remove(last).is_some() && table.is_empty()),
        };
        if is_emptied {
            self.remove(keys);
        }
        true
    }

    /// In a JSON list, and in the `hooks` lists of its items, puts `new` in the place of those that are ours.
    pub fn replace_items(
        &mut self,
        keys: &[&str],
        is_ours: &dyn Fn(&Value) -> bool,
        new: Option<Value>,
    ) -> Result<(), String> {
        let (Document::Json(_, top), Some((last, outer))) = (&self.document, keys.split_last())
        else {
            return Ok(());
        };
        let list = json_object(top, outer)?
            .array_value_or_create(last)
            .ok_or(format!("its `{last}` is not a list"))?;
        match (remove_items(&list, is_ours), new) {
            (_, Some(new)) => drop(list.append(input(&new))),
            (true, None) => drop(self.remove(keys)),
            (false, None) => {}
        }
        Ok(())
    }

    pub fn servers(&self) -> Map<String, Value> {
        let whole = self.value();
        let entries =
            SERVER_SECTIONS.iter().filter_map(|section| whole[section].as_object()).flatten();
        entries
            .filter(|(_, entry)| entry.is_object())
            .map(|(name, entry)| (name.clone(), entry.clone()))
            .collect()
    }

    /// Adds it to the section that the file has already.
    pub fn add_server(&mut self, name: &str, entry: &Value) -> Result<(), String> {
        let (whole, is_toml) = (self.value(), matches!(self.document, Document::Toml(_)));
        let known = SERVER_SECTIONS.into_iter().find(|section| whole[section].is_object());
        self.set(&[known.unwrap_or(SERVER_SECTIONS[if is_toml { 2 } else { 0 }]), name], entry)
    }

    /// Returns whether it was there.
    pub fn remove_server(&mut self, name: &str) -> bool {
        SERVER_SECTIONS.iter().filter(|section| self.remove(&[section, name])).count() > 0
    }

    pub fn text(&self) -> String {
        match &self.document {
            Document::Json(root, _) => root.to_string(),
            Document::Toml(document) => document.to_string(),
        }
    }

    pub fn save(&self) -> Result<(), String> {
        write_file(&self.path, &self.text())
            .map_err(|error| format!("{}: {error}", self.path.display()))
    }
}

/// Copies a file of the user's before it is changed. Returns the copy's path.
pub fn back_up(path: &Path) -> Result<PathBuf, String> {
    let copy = PathBuf::from(format!(
        "{}.before-evokore-{}",
        path.display(),
        jiff::Timestamp::now().as_millisecond()
    ));
    std::fs::copy(path, &copy)
        .map(|_| copy.clone())
        .map_err(|error| format!("{}: {error}", copy.display()))
}

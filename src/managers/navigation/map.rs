//! A file's map: from its written anchors, or else from its structure.

use std::collections::{HashMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::source::Source;
use super::{anchors, code, headings};
use crate::managers::sessions::clip;

pub(super) const MAX_DESCRIPTION_CHARS: usize = 160;
const MAX_ID_CHARS: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum AnchorType {
    Sec,
    End,
    Ins,
}

impl std::fmt::Display for AnchorType {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Anchor {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: AnchorType,
    pub line: usize,
    pub description: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct InsertPoint {
    pub id: String,
    pub line: usize,
    pub description: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Section {
    pub id: String,
    pub start_line: usize,
    pub end_line: usize,
    pub line_count: usize,
    pub description: String,
    pub insert_points: Vec<InsertPoint>,
}

impl Section {
    pub(super) fn new(start: &Anchor, end_line: usize) -> Self {
        Self {
            id: start.id.clone(),
            start_line: start.line,
            end_line,
            line_count: end_line.saturating_sub(start.line) + 1,
            description: start.description.clone(),
            insert_points: Vec::new(),
        }
    }
}

/// A function, type or heading.
pub(super) struct Part {
    /// With the names of what it is declared in.
    pub name: String,
    pub description: String,
    pub start_line: usize,
    pub end_line: usize,
}

#[derive(Default)]
pub(super) struct Map {
    /// In the order of their lines, like the sections.
    pub anchors: Vec<Anchor>,
    pub sections: Vec<Section>,
    pub warnings: Vec<String>,
    /// Whether it comes from the file's structure.
    pub is_derived: bool,
}

impl Map {
    pub fn of(Source { path, text }: &Source) -> Self {
        let written = anchors::map(text);
        if !written.anchors.is_empty() {
            return written;
        }
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let mut map = Self { is_derived: true, ..Self::default() };
        let parts = match extension.as_str() {
            "md" | "markdown" | "mdx" => headings::parts(text),
            other => code::parts(other, text, &mut map.warnings),
        };
        let mut ids = Ids::default();
        for Part { name, description, start_line, end_line } in parts {
            let description = clip(&description, MAX_DESCRIPTION_CHARS);
            let start = Anchor {
                id: ids.fresh(&name),
                kind: AnchorType::Sec,
                line: start_line,
                description,
            };
            map.sections.push(Section::new(&start, end_line));
            map.anchors.push(start);
        }
        map
    }
}

#[derive(Default)]
struct Ids {
    taken: HashSet<String>,
    repeats: HashMap<String, usize>,
}

impl Ids {
    fn fresh(&mut self, name: &str) -> String {
        let stem = hyphenated(name);
        let (mut id, repeats) = (stem.clone(), self.repeats.entry(stem.clone()).or_insert(1));
        while !self.taken.insert(id.clone()) {
            *repeats += 1;
            id = format!("{stem}-{repeats}");
        }
        id
    }
}

/// `Store openFile` as `store-open-file`.
fn hyphenated(name: &str) -> String {
    let (mut spaced, mut follows_lower) = (String::new(), false);
    for letter in name.chars().take(MAX_ID_CHARS) {
        spaced.extend((follows_lower && letter.is_uppercase()).then_some(' '));
        spaced.extend(letter.to_lowercase());
        follows_lower = letter.is_lowercase();
    }
    let words: Vec<_> =
        spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "section".into() } else { words.join("-") }
}

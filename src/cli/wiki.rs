//! `evokore wiki`: a static site of the skills, tools and settings.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use heck::ToKebabCase;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::context::Context;
use super::output::warn;
use super::variables::{self, Variable};
use crate::config::SCHEMA;
use crate::server::contents::{CONTENTS, Contents, SkillEntry, ToolEntry};

const PAGE: &str = include_str!("../../data/wiki/page.html");
const ENTRY: &str = include_str!("../../data/wiki/entry.html");
const STYLE: &str = include_str!("../../data/wiki/style.css");
const SCRIPT: &str = include_str!("../../data/wiki/search.js");
/// Marks a folder as ours, and lists what was written there.
const MARKER: &str = ".evokore-wiki";

/// A key of the config, or a parameter of a tool.
#[derive(Serialize)]
struct Field {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    required: bool,
    default: Value,
    comment: String,
}

pub(super) fn run(context: &Context, dir: &Path) -> anyhow::Result<ExitCode> {
    let dir = context.dir.join(dir);
    let earlier = written_before(&dir)?;
    let contents: Contents = context.link()?.client.call(CONTENTS, &json!({}))?;
    contents.problems.iter().for_each(|problem| warn(&format!("left out: {problem}")));
    let files = site(&contents, &variables::known()?);
    write(&dir, &files, &earlier).with_context(|| dir.display().to_string())?;
    let (index, skills, tools) =
        (dir.join("index.html"), contents.skills.len(), contents.tools.len());
    context.output().only(&json!({"index": index, "skills": skills, "tools": tools}), || {
        [format!("Wrote {skills} skills and {tools} tools. Open {}", index.display())]
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Fails unless the folder is new, empty or ours.
fn written_before(dir: &Path) -> anyhow::Result<String> {
    let is_free = !dir.exists() || fs::read_dir(dir).is_ok_and(|mut all| all.next().is_none());
    let has_link = ["data", "categories"].iter().any(|name| dir.join(name).is_symlink());
    let marker = fs::read_to_string(dir.join(MARKER)).ok().filter(|_| !has_link);
    ensure!(
        is_free || marker.is_some(),
        "{} was not made by `evokore wiki`, and is left alone; name a new or empty folder",
        dir.display()
    );
    Ok(marker.unwrap_or_default())
}

fn write(dir: &Path, files: &BTreeMap<String, String>, earlier: &str) -> std::io::Result<()> {
    let put = |name: &str, text: &str| {
        // A link in its place is replaced, not followed.
        let _ = fs::remove_file(dir.join(name));
        fs::write(dir.join(name), text)
    };
    fs::create_dir_all(dir)?;
    put(MARKER, &files.keys().map(|name| format!("{name}\n")).collect::<String>())?;
    ["data", "categories"].iter().try_for_each(|name| fs::create_dir_all(dir.join(name)))?;
    for file in fs::read_dir(dir.join("categories"))? {
        let name = format!("categories/{}", file?.file_name().display());
        if earlier.lines().any(|line| line == name) {
            fs::remove_file(dir.join(name))?;
        }
    }
    files.iter().try_for_each(|(name, text)| put(name, text))
}

/// Markup. Text becomes that only by [`text`], which escapes it.
#[derive(Clone, Default)]
struct Html(String);

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

fn text(plain: &str) -> Html {
    let escaped = plain.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    Html(escaped.replace('"', "&quot;").replace('\'', "&#39;"))
}

/// In one pass, so that a `{{name}}` in a value stays as it is.
fn fill(template: &'static str, values: &[(&str, Html)]) -> Html {
    let filled = template.split("{{").flat_map(|piece| match piece.split_once("}}") {
        Some((name, rest)) => {
            [values.iter().find(|value| value.0 == name).map_or("", |value| &value.1.0), rest]
        }
        None => [piece, ""],
    });
    Html(filled.collect())
}

/// Names for files and anchors, each used once.
#[derive(Default)]
struct Slugs(HashSet<String>);

impl Slugs {
    fn of(&mut self, name: &str) -> String {
        let plain: String = name.chars().filter(char::is_ascii).take(80).collect();
        let base = Some(plain.to_kebab_case()).filter(|base| !base.is_empty());
        let base = base.unwrap_or_else(|| "other".into());
        let (mut slug, mut count) = (base.clone(), 1);
        while !self.0.insert(slug.clone()) {
            count += 1;
            slug = format!("{base}-{count}");
        }
        slug
    }
}

#[derive(Default)]
struct Entry {
    group: String,
    name: String,
    /// Where it is shown in full, from the site's root.
    link: String,
    summary: String,
    labels: Vec<String>,
    details: Html,
}

impl Entry {
    fn html(&self, root: &str, is_full: bool) -> Html {
        let labels = self.labels.iter().filter(|label| !label.is_empty());
        let labels = labels.map(|label| fill(" <span>{{label}}</span>", &[("label", text(label))]));
        let id = self.link.split_once('#').map(|(_, id)| id).filter(|_| is_full);
        let id = id.map(|id| fill(" id=\"{{id}}\"", &[("id", text(id))]));
        fill(
            ENTRY,
            &[
                ("id", id.unwrap_or_default()),
                ("link", text(&format!("{root}{}", self.link))),
                ("name", text(&self.name)),
                ("labels", labels.collect()),
                ("summary", text(&self.summary)),
                ("details", if is_full { self.details.clone() } else { Html::default() }),
            ],
        )
    }
}

fn sections<'a>(entries: impl IntoIterator<Item = &'a Entry>, root: &str, is_full: bool) -> Html {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for entry in entries {
        groups.entry(&entry.group).or_default().push(entry.html(root, is_full));
    }
    let section = |(name, entries): (&String, Vec<Html>)| {
        let values = [("name", text(name)), ("entries", entries.into_iter().collect())];
        fill("<section><h2>{{name}}</h2>\n{{entries}}</section>\n", &values)
    };
    groups.into_iter().map(section).collect()
}

fn page(title: &str, root: &str, content: Html) -> String {
    // The page's policy lets only these two be applied.
    let hash = |source: &str| text(&STANDARD.encode(Sha256::digest(source)));
    let values = [
        ("title", text(title)),
        ("root", text(root)),
        ("content", content),
        ("version", text(crate::VERSION)),
        ("style", Html(STYLE.into())),
        ("styleHash", hash(STYLE)),
        ("script", Html(SCRIPT.into())),
        ("scriptHash", hash(SCRIPT)),
    ];
    fill(PAGE, &values).0
}

fn fields(parent: &str, schema: &Value) -> Vec<Field> {
    let mut all = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let kinds = crate::config::items(&property["type"]).filter(|kind| kind != "null");
        all.push(Field {
            name: format!("{parent}{name}"),
            kind: kinds.collect::<Vec<_>>().join(" or "),
            required: schema["required"].as_array().is_some_and(|all| all.contains(&json!(name))),
            default: property["default"].clone(),
            comment: property["description"].as_str().unwrap_or_default().into(),
        });
        let within = [(".", property), ("[].", &property["items"])];
        for (mark, nested) in
            within.into_iter().chain([(".NAME.", &property["additionalProperties"])])
        {
            all.extend(fields(&format!("{parent}{name}{mark}"), nested));
        }
    }
    all
}

fn folded(title: &str, content: Html) -> Html {
    let values = [("title", text(title)), ("content", content)];
    fill("<details><summary>{{title}}</summary>{{content}}</details>", &values)
}

fn labelled(label: &str, value: &str) -> String {
    if value.is_empty() { String::new() } else { format!("{label} {value}") }
}

fn skill_entry(skill: &SkillEntry, link: String) -> Entry {
    let facts =
        [("version", &skill.version), ("license", &skill.license), ("from", &skill.upstream)]
            .map(|(label, value)| labelled(label, value.as_deref().unwrap_or_default()));
    let aliases = skill.aliases.iter().map(|alias| labelled("also", alias));
    Entry {
        group: skill.category.clone(),
        name: skill.name.clone(),
        link,
        summary: skill.description.clone(),
        labels: skill.tags.iter().cloned().chain(aliases).chain(facts).collect(),
        details: folded("Text", fill("<pre>{{body}}</pre>", &[("body", text(skill.body.trim()))])),
    }
}

fn tool_entry(tool: &ToolEntry, slug: &str) -> Entry {
    let row = |field: Field| {
        let kind = format!("{}{}", field.kind, if field.required { ", required" } else { "" });
        fill(
            "<dt><code>{{name}}</code> {{kind}}</dt> <dd>{{comment}}</dd> ",
            &[
                ("name", text(&field.name)),
                ("kind", text(&kind)),
                ("comment", text(&field.comment)),
            ],
        )
    };
    let rows: Html = fields("", &tool.input_schema).into_iter().map(row).collect();
    let effects = [(tool.read_only, "read-only"), (tool.destructive, "destructive")];
    Entry {
        group: tool.manager.clone(),
        name: tool.name.clone(),
        link: format!("tools.html#{slug}"),
        summary: tool.purpose.clone(),
        labels: effects.into_iter().filter(|(is, _)| *is).map(|(_, label)| label.into()).collect(),
        details: match rows.0.is_empty() {
            true => Html::default(),
            false => folded("Parameters", fill("<dl>{{rows}}</dl>", &[("rows", rows)])),
        },
    }
}

fn setting_entries(variables: &[Variable], keys: &[Field]) -> Vec<Entry> {
    let mut slugs = Slugs::default();
    let variables = variables.iter().map(|Variable { name, default, group, meaning, .. }| {
        (group.as_str(), name, meaning, vec![labelled("default", default)])
    });
    let keys = keys.iter().map(|key| {
        let default = if key.default.is_null() { String::new() } else { key.default.to_string() };
        let labels = vec![key.kind.clone(), labelled("default", &default)];
        ("mcp.config.json", &key.name, &key.comment, labels)
    });
    let entries = variables.chain(keys).map(|(group, name, summary, labels)| Entry {
        group: group.into(),
        name: name.clone(),
        link: format!("env-vars.html#{}", slugs.of(name)),
        summary: summary.clone(),
        labels,
        details: Html::default(),
    });
    entries.collect()
}

/// Each file's text, by its path.
fn site(contents: &Contents, variables: &[Variable]) -> BTreeMap<String, String> {
    let (mut files, mut shelves) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    contents
        .skills
        .iter()
        .for_each(|skill| shelves.entry(&skill.category).or_default().push(skill));
    let [mut shelf_slugs, mut skill_slugs, mut tool_slugs] = <[Slugs; 3]>::default();
    let (mut skills, mut skill_data, mut categories) = (Vec::new(), Vec::new(), Vec::new());
    for (name, shelf) in shelves {
        let (link, first) = (format!("categories/{}.html", shelf_slugs.of(name)), skills.len());
        for skill in &shelf {
            let (slug, mut data) = (skill_slugs.of(&skill.name), json!(skill));
            skills.push(skill_entry(skill, format!("{link}#{slug}")));
            data["slug"] = slug.into();
            skill_data.push(data);
        }
        let shown = skills[first..].iter().map(|skill| skill.html("../", true));
        files.insert(link.clone(), page(name, "../", shown.collect()));
        let summary = shelf.iter().map(|skill| &*skill.name).collect::<Vec<_>>().join(", ");
        let labels = vec![shelf.len().to_string()];
        categories.push(Entry { name: name.clone(), link, summary, labels, ..Entry::default() });
    }
    let tools: Vec<_> =
        contents.tools.iter().map(|tool| tool_entry(tool, &tool_slugs.of(&tool.name))).collect();
    // `mcpServers` is another name for `servers`.
    let mut keys = fields("", &SCHEMA);
    keys.retain(|key| !key.name.starts_with("mcpServers."));
    let settings = setting_entries(variables, &keys);

    let count = |entries: &[Entry]| text(&entries.len().to_string());
    let overview = [
        ("skills", count(&skills)),
        ("categories", count(&categories)),
        ("tools", count(&tools)),
        ("settings", count(&settings)),
        ("everything", sections(skills.iter().chain(&tools).chain(&settings), "", false)),
    ];
    let shelves = categories.iter().map(|entry| entry.html("", false)).collect();
    for (name, title, content) in [
        ("index.html", "Overview", fill(include_str!("../../data/wiki/index.html"), &overview)),
        ("skills-index.html", "Skills", sections(&skills, "", false)),
        ("categories.html", "Categories", shelves),
        ("tools.html", "Tools", sections(&tools, "", true)),
        ("env-vars.html", "Settings", sections(&settings, "", true)),
    ] {
        files.insert(name.into(), page(title, "", content));
    }

    let vars = variables.iter().map(|Variable { name, default, group, meaning, .. }| {
        json!({"name": name, "example": default, "required": false, "group": group, "comment": meaning})
    });
    let now = jiff::Timestamp::now();
    for (name, data) in [
        ("skills", json!({"generatedAt": now, "skills": skill_data})),
        ("tools", json!({"generatedAt": now, "tools": contents.tools})),
        ("env", json!({"generatedAt": now, "vars": vars.collect::<Value>(), "config": keys})),
    ] {
        files.insert(format!("data/{name}.json"), format!("{data:#}\n"));
    }
    files
}

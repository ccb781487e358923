//! All the tools and skills that a session has, in the shapes of EVOKORE's wiki data.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::session::Session;
use super::skills;
use crate::managers::discovery::{Offered, Toolbox};
use crate::managers::skills::Listed;
use crate::managers::tool::ToolError;

pub const CONTENTS: &str = "evokore/contents";

#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub tools: Vec<ToolEntry>,
    pub skills: Vec<SkillEntry>,
    /// Why something is missing.
    pub problems: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolEntry {
    pub name: String,
    /// The child that has it, or `evokore`.
    pub manager: String,
    pub purpose: String,
    pub title: String,
    pub read_only: bool,
    pub destructive: bool,
    pub input_schema: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SkillEntry {
    pub name: String,
    pub category: String,
    pub declared_category: Option<String>,
    pub description: String,
    pub first_paragraph: String,
    pub aliases: Vec<String>,
    pub tags: Vec<String>,
    pub version: Option<String>,
    pub upstream: Option<String>,
    pub upstream_sha: Option<String>,
    pub upstream_path: Option<String>,
    pub license: Option<String>,
    pub relative_path: String,
    pub body: String,
}

pub(super) async fn of(session: &Arc<Session>) -> Result<Contents, ToolError> {
    let tools = session.inventory().await.tools.iter().map(tool).collect();
    let library = skills::library(session).await;
    let library = library.map_err(|error| ToolError::Refused {
        message: error.message.into(),
        details: json!({}),
    })?;
    let (servers, config_error) = session.servers().await;
    let silent = servers.iter().filter(|server| server.registered_tool_count == 0);
    let silent = silent.map(|server| format!("the server {} has given no tools", server.id));
    Ok(Contents {
        tools,
        skills: library.skills.iter().map(skill).collect(),
        problems: config_error.into_iter().chain(silent).chain(library.problems.clone()).collect(),
    })
}

fn tool(tool: &Offered) -> ToolEntry {
    let hints: Value = tool.listing.get("annotations").unwrap_or_default();
    let title = tool.listing.get("title").or_else(|| hints["title"].as_str().map(str::to_owned));
    ToolEntry {
        name: tool.name.clone(),
        manager: tool.server.as_deref().unwrap_or("evokore").into(),
        purpose: tool.listing.get("description").unwrap_or_default(),
        title: title.unwrap_or_default(),
        read_only: hints["readOnlyHint"] == true,
        destructive: hints["destructiveHint"] == true,
        input_schema: tool.listing.get("inputSchema").unwrap_or_default(),
    }
}

fn skill(skill: &Listed) -> SkillEntry {
    let page = &skill.page;
    let mut paragraphs = page.body.split("\n\n").map(str::trim);
    let first = paragraphs.find(|text| !text.is_empty() && !text.starts_with('#'));
    SkillEntry {
        name: skill.handle.clone(),
        category: skill.shelving[0].clone(),
        declared_category: page.text("category"),
        description: skill.description.clone(),
        first_paragraph: first.unwrap_or_default().into(),
        aliases: skill.aliases.clone(),
        tags: page.list("tags"),
        version: skill.version.clone(),
        upstream: page.text("upstream"),
        upstream_sha: page.text("upstream-sha"),
        upstream_path: page.text("upstream-path"),
        license: page.text("license"),
        relative_path: skill.stored.entry.clone(),
        body: page.body.clone(),
    }
}

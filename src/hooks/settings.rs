//! Where agent hosts keep their MCP servers, and how their entries differ from ours.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// Each host's user-level files, under the user's home folder.
const FILES: [(&str, &[&str]); 8] = [
    ("claude-code", &[".claude.json"]),
    (
        "claude-desktop",
        &[
            "Library/Application Support/Claude/claude_desktop_config.json",
            ".config/Claude/claude_desktop_config.json",
        ],
    ),
    ("codex", &[".codex/config.toml"]),
    ("copilot", &[".copilot/mcp-config.json"]),
    ("cursor", &[".cursor/mcp.json"]),
    ("gemini", &[".gemini/settings.json"]),
    ("vscode", &["Library/Application Support/Code/User/mcp.json", ".config/Code/User/mcp.json"]),
    ("windsurf", &[".codeium/windsurf/mcp_config.json"]),
];

pub fn host_names() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|(host, _)| *host)
}

/// The host's settings file, if it has one.
pub fn settings_file(host: &str, user_home: &Path) -> Option<PathBuf> {
    let (_, files) = FILES.iter().find(|(name, _)| *name == host)?;
    files.iter().map(|file| user_home.join(file)).find(|file| file.exists())
}

/// A host's entry as ours, or why it would not work the same behind evokore.
pub fn convert_entry(entry: &Value) -> Result<Value, String> {
    let needs_host = ["oauth", "envFile", "enabled_tools", "disabled_tools"];
    if let Some(key) = needs_host.into_iter().find(|key| entry.get(key).is_some()) {
        return Err(format!("its `{key}` is a feature of the host"));
    }
    if ["${input:", "${workspaceFolder", "${userHome"]
        .iter()
        .any(|form| entry.to_string().contains(form))
    {
        return Err("it has a variable that only the host can fill in".into());
    }
    let mut ours = entry.clone();
    let variable = |name: &Value| format!("${{{}}}", name.as_str().unwrap_or_default());
    // Codex's ways to name headers and variables.
    let mut headers: Vec<_> = entry["http_headers"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    headers.extend(
        entry["env_http_headers"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, from)| (name.clone(), variable(from).into())),
    );
    headers.extend(
        entry
            .get("bearer_token_env_var")
            .map(|from| ("Authorization".into(), format!("Bearer {}", variable(from)).into())),
    );
    let passed = entry["env_vars"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|name| Some((name.as_str()?.to_owned(), variable(name).into())));
    // Gemini writes a variable as `$NAME`.
    let bare = entry["env"].as_object().into_iter().flatten().filter_map(|(name, value)| {
        let from = value.as_str()?.strip_prefix('$').filter(|from| {
            !from.is_empty() && from.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        })?;
        Some((name.clone(), variable(&from.into()).into()))
    });
    for (field, values) in [("headers", headers), ("env", passed.chain(bare).collect())] {
        for (name, value) in values {
            ours[field] = Some(ours[field].take()).filter(Value::is_object).unwrap_or_default();
            ours[field][name] = value;
        }
    }
    let converted = ["http_headers", "env_http_headers", "bearer_token_env_var", "env_vars"];
    ours.as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|key, _| !converted.contains(&key.as_str())));
    Ok(ours)
}

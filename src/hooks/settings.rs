//! Where agent hosts keep their settings, and how their MCP entries differ from ours.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::install::Launch;
use super::{CLAUDE_CODE, CODEX, CURSOR, Host};
use crate::config::Environment;

/// Whose settings are meant.
pub struct Scope<'a> {
    pub user_home: Option<&'a Path>,
    /// With a project, its settings and not the user's.
    pub project: Option<PathBuf>,
    pub env: &'a Environment,
}

pub struct Client {
    pub name: &'static str,
    pub program: &'static str,
    /// Its folder under the user's home, on Linux and on macOS.
    folder: [&'static str; 2],
    /// The variable that moves the folder, and what is added to its value.
    moved_by: Option<(&'static str, &'static str)>,
    /// The file of MCP servers, in its folder and in a project.
    servers: (&'static str, Option<&'static str>),
    pub hooks: Option<Host>,
}

const fn client(
    name: &'static str,
    program: &'static str,
    folder: &'static str,
    servers: (&'static str, Option<&'static str>),
) -> Client {
    Client { name, program, folder: [folder; 2], moved_by: None, servers, hooks: None }
}

pub const CLIENTS: &[Client] = &[
    Client {
        hooks: Some(&CLAUDE_CODE),
        moved_by: Some(("CLAUDE_CONFIG_DIR", "")),
        ..client("claude-code", "claude", ".claude", (".claude.json", Some(".mcp.json")))
    },
    Client {
        hooks: Some(&CODEX),
        moved_by: Some(("CODEX_HOME", "")),
        ..client("codex", "codex", ".codex", ("config.toml", Some(".codex/config.toml")))
    },
    Client {
        hooks: Some(&CURSOR),
        ..client("cursor", "cursor-agent", ".cursor", ("mcp.json", Some(".cursor/mcp.json")))
    },
    Client {
        hooks: Some(&super::gemini::GEMINI),
        moved_by: Some(("GEMINI_CLI_HOME", ".gemini")),
        ..client("gemini", "gemini", ".gemini", ("settings.json", Some(".gemini/settings.json")))
    },
    Client {
        folder: [".config/Claude", "Library/Application Support/Claude"],
        ..client("claude-desktop", "claude-desktop", "", ("claude_desktop_config.json", None))
    },
    Client {
        folder: [".config/Code/User", "Library/Application Support/Code/User"],
        ..client("vscode", "code", "", ("mcp.json", Some(".vscode/mcp.json")))
    },
    client("copilot", "copilot", ".copilot", ("mcp-config.json", Some(".github/mcp.json"))),
    client("windsurf", "windsurf", ".codeium/windsurf", ("mcp_config.json", None)),
    client(
        "continue",
        "cn",
        ".continue",
        ("mcpServers/evokore.json", Some(".continue/mcpServers/evokore.json")),
    ),
];

impl Client {
    pub fn of(host: Host) -> &'static Self {
        CLIENTS
            .iter()
            .find(|client| client.hooks == Some(host))
            .expect("every host is in the table")
    }

    fn moved(&self, env: &Environment) -> Option<PathBuf> {
        let (variable, rest) = self.moved_by?;
        env.get(variable)
            .filter(|folder| !folder.is_empty())
            .map(|folder| Path::new(folder).join(rest))
    }

    pub fn is_moved(&self, env: &Environment) -> bool {
        self.moved(env).is_some()
    }

    pub fn folder(&self, scope: &Scope) -> Option<PathBuf> {
        let folders = self.folder.map(|folder| scope.user_home.map(|home| home.join(folder)));
        let usual = folders[usize::from(cfg!(target_os = "macos"))].clone();
        self.moved(scope.env)
            .or_else(|| folders.into_iter().flatten().find(|folder| folder.is_dir()))
            .or(usual)
    }

    pub fn servers_file(&self, scope: &Scope) -> Option<PathBuf> {
        match &scope.project {
            Some(project) => Some(project.join(self.servers.1?)),
            None if self.hooks == Some(&CLAUDE_CODE) && !self.is_moved(scope.env) => {
                Some(scope.user_home?.join(self.servers.0))
            }
            None => Some(self.folder(scope)?.join(self.servers.0)),
        }
    }

    pub fn hooks_file(&self, scope: &Scope) -> Option<PathBuf> {
        let name = self.hooks?.file;
        Some(
            scope
                .project
                .as_ref()
                .map(|project| project.join(self.folder[0]))
                .or_else(|| self.folder(scope))?
                .join(name),
        )
    }

    pub(super) fn section(&self) -> &'static str {
        match self.name {
            "vscode" => "servers",
            "codex" => "mcp_servers",
            _ => "mcpServers",
        }
    }

    pub(super) fn entry(&self, Launch { program, args }: &Launch) -> Value {
        match self.name {
            "copilot" => json!({"type": "local", "command": program, "args": args, "tools": ["*"]}),
            "claude-code" | "vscode" => json!({"type": "stdio", "command": program, "args": args}),
            _ => json!({"command": program, "args": args}),
        }
    }
}

/// A host's entry as ours, or why it would not work the same behind evokore.
pub fn convert_entry(entry: &Value) -> Result<Value, String> {
    let needs_host = [
        "oauth",
        "envFile",
        "enabled_tools",
        "disabled_tools",
        "includeTools",
        "excludeTools",
        "disabledTools",
    ];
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

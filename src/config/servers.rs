//! The children that `mcp.config.json` names.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Environment, is_base_variable, without_bom};

const MAX_CONFIG_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("its entry is not valid: {0}")]
    Entry(String),
    #[error("its entry names ${{{0}}}, which is not set")]
    UnsetVariable(String),
    #[error("its entry has no `command`; only stdio servers are supported")]
    NoCommand,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `servers` key")]
struct ConfigFile {
    servers: Map<String, Value>,
    #[serde(rename = "mcpServers")]
    mcp_servers: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, expecting = "an object with a `command` key")]
pub struct ServerEntry {
    command: Option<String>,
    args: Vec<String>,
    cwd: Option<String>,
    env: Environment,
    disabled: bool,
}

/// An entry with its variables filled in.
#[derive(Clone, Debug)]
pub struct Launch {
    pub command: String,
    pub args: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub env: Environment,
    /// The variables that the entry itself sets or names, which may be secrets.
    pub own_variables: Environment,
}

type Servers = Vec<(String, Result<ServerEntry, ConfigError>)>;

/// The enabled entries, in the file's order. One bad entry does not spoil the others.
pub fn read_servers(path: &Path, must_exist: bool) -> Result<Servers, ConfigError> {
    let fail = |cause: String| ConfigError::File { path: path.to_owned(), cause };
    if fs::metadata(path).is_ok_and(|file| file.len() > MAX_CONFIG_BYTES) {
        return Err(fail(format!("the file is over {} MiB", MAX_CONFIG_BYTES >> 20)));
    }
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !must_exist => String::new(),
        text => text.map_err(|error| fail(error.to_string()))?,
    };
    let file: Option<ConfigFile> =
        jsonc_parser::parse_to_serde_value(without_bom(&text), &Default::default())
            .map_err(|error| fail(error.to_string()))?;
    let ConfigFile { mut servers, mcp_servers } = file.unwrap_or_default();
    for (name, entry) in mcp_servers {
        if servers.insert(name.clone(), entry).is_some() {
            return Err(fail(format!("`{name}` is in both `servers` and `mcpServers`; keep one")));
        }
    }
    // EVOKORE's files hold remarks under keys such as `_comment`.
    servers.retain(|name, entry| !name.starts_with('_') || entry.is_object());
    let entries = servers.into_iter().map(|(name, entry)| {
        let entry = serde_path_to_error::deserialize::<_, ServerEntry>(entry);
        (name, entry.map_err(|error| ConfigError::Entry(error.to_string())))
    });
    Ok(entries.filter(|(_, entry)| !entry.as_ref().is_ok_and(|entry| entry.disabled)).collect())
}

impl ServerEntry {
    /// `client` is the environment of the client that the child will serve.
    pub fn launch(&self, client: &Environment) -> Result<Launch, ConfigError> {
        let mut own_variables = Environment::new();
        let mut fill = |text: &String| expand(text, client, &mut own_variables);
        let command = fill(self.command.as_ref().ok_or(ConfigError::NoCommand)?)?;
        let args = self.args.iter().map(&mut fill).collect::<Result<_, _>>()?;
        let cwd = self.cwd.as_ref().map(&mut fill).transpose()?.map(PathBuf::from);
        let own = self.env.iter().map(|(name, value)| Ok((name.clone(), fill(value)?)));
        let own: Environment = own.collect::<Result<_, ConfigError>>()?;
        own_variables.extend(own.clone());
        let mut env = client.clone();
        env.retain(|name, _| name == "PATH" || is_base_variable(name));
        env.extend(own);
        Ok(Launch { command, args, cwd, env, own_variables })
    }
}

/// Fills in `${VAR}` and `${VAR:-default}`, noting each variable in `used`.
fn expand(text: &str, values: &Environment, used: &mut Environment) -> Result<String, ConfigError> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((variable, after)) = after.split_once('}')
    {
        let (name, default) = variable.split_once(":-").unzip();
        let name = name.unwrap_or(variable);
        let set = values.get(name).filter(|value| !value.is_empty() || default.is_none());
        let value = set.map(String::as_str).or(default);
        let value = value.ok_or_else(|| ConfigError::UnsetVariable(name.into()))?;
        used.insert(name.into(), value.into());
        expanded.extend([before, value]);
        rest = after;
    }
    Ok(expanded + rest)
}

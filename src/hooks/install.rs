//! Putting evokore into a host's settings, finding it there, and taking it out again.

use std::path::Path;

use serde_json::{Value, json};

use super::Host;
use super::settings::Client;
use crate::config::SettingsFile;

const SERVER_NAME: &str = "evokore";

/// How a host is to start evokore.
pub struct Launch {
    pub program: String,
    /// `--home` and `--config`, where they are not the defaults.
    pub args: Vec<String>,
}

impl Launch {
    /// For a shell.
    pub fn line(&self, command: &[&str]) -> String {
        let words = [self.program.as_str()]
            .into_iter()
            .chain(command.iter().copied())
            .chain(self.args.iter().map(String::as_str));
        shlex::try_join(words).unwrap_or_default()
    }
}

pub fn is_evokore(program: &str) -> bool {
    Path::new(program).file_stem().is_some_and(|name| name == "evokore")
}

/// Whether a handler runs this evokore command.
pub fn runs(handler: &Value, command: &str) -> bool {
    let mut words = handler["command"].as_str().and_then(shlex::split).unwrap_or_default();
    words.extend(
        handler["args"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|arg| arg.as_str().map(str::to_owned)),
    );
    words.iter().skip_while(|word| !is_evokore(word)).any(|word| word == command)
}

/// Our handlers for an event, in a host's settings.
pub fn handlers<'a>(settings: &'a Value, event: &str) -> impl Iterator<Item = &'a Value> {
    let entries = settings["hooks"][event].as_array().into_iter().flatten();
    entries
        .flat_map(|entry| entry["hooks"].as_array().into_iter().flatten().chain([entry]))
        .filter(|handler| runs(handler, "hook"))
}

/// The entry that starts evokore, with its name.
pub fn server_entry(file: &SettingsFile) -> Option<(String, Value)> {
    file.servers().into_iter().find(|(_, entry)| entry["command"].as_str().is_some_and(is_evokore))
}

/// Whether an entry starts EVOKORE-MCP, whose tools and children would stand beside ours.
pub fn is_predecessor(name: &str, entry: &Value) -> bool {
    let mut args = entry["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
    name == "evokore-mcp" && args.any(|arg| arg.ends_with("dist/index.js"))
}

/// These return a line for each change. With no `launch`, evokore is taken out.
pub fn set_server(
    file: &mut SettingsFile,
    client: &Client,
    launch: Option<&Launch>,
) -> Result<Vec<String>, String> {
    let (section, before) = (client.section(), file.value());
    let (name, known) = server_entry(file).unwrap_or((SERVER_NAME.into(), Value::Null));
    let Some(launch) = launch else {
        return Ok(Vec::from_iter(
            (!known.is_null() && file.remove(&[section, &name]))
                .then(|| format!("- the MCP server `{name}`")),
        ));
    };
    if known.is_null() {
        if !before[section][&name].is_null() {
            return Err(format!(
                "it has a server named `{name}` that starts another program; rename or remove that one"
            ));
        }
        file.set(&[section, &name], &client.entry(launch))?;
    } else {
        // The user's own variables and arguments stay.
        file.set(&[section, &name, "command"], &json!(launch.program))?;
        if !launch.args.is_empty()
            && !launch
                .args
                .iter()
                .all(|arg| known["args"].as_array().is_some_and(|args| args.contains(&json!(arg))))
        {
            file.set(&[section, &name, "args"], &json!(launch.args))?;
        }
    }
    let mut changes = Vec::from_iter(
        (file.value() != before)
            .then(|| format!("+ the MCP server `{name}`: {}", launch.line(&[]))),
    );
    for (old, _) in file.servers().iter().filter(|(name, entry)| is_predecessor(name, entry)) {
        file.remove_server(old);
        changes.push(format!("- the MCP server `{old}`, which evokore replaces"));
    }
    Ok(changes)
}

pub fn set_hooks(
    file: &mut SettingsFile,
    host: Host,
    launch: Option<&Launch>,
) -> Result<Vec<String>, String> {
    let (before, mut changes, mut changed) = (file.value(), Vec::new(), Vec::new());
    let command = launch.map(|launch| launch.line(&["hook", "--client", host.name()]));
    let present = before["hooks"]
        .as_object()
        .into_iter()
        .flat_map(|events| events.keys().map(String::as_str));
    for event in if launch.is_some() { host.events() } else { present.collect() } {
        let ours: Vec<_> =
            handlers(&before, event).map(|handler| handler["command"].as_str()).collect();
        if ours != Vec::from_iter(command.as_deref().map(Some)) {
            file.replace_items(
                &["hooks", event],
                &|handler| runs(handler, "hook"),
                command.as_ref().map(|command| (host.entry)(event, command)),
            )?;
            changed.push(event);
        }
    }
    changes.extend((!changed.is_empty()).then(|| match &command {
        Some(command) => format!("+ hooks for {}: {command}", changed.join(", ")),
        None => format!("- hooks for {}", changed.join(", ")),
    }));
    changes.extend(host.extra.map(|extra| extra(file, launch)).transpose()?.flatten());
    Ok(changes)
}

const GIT_HOOK_MARK: &str = "# added by evokore";

/// The text of a pre-commit hook with our line, or without it. Empty if nothing else is left.
pub fn with_git_hook(script: &str, launch: Option<&Launch>) -> Result<String, String> {
    let mut lines: Vec<_> = script
        .split_inclusive('\n')
        .filter(|line| !line.contains(GIT_HOOK_MARK))
        .map(str::to_owned)
        .collect();
    let Some(launch) = launch else {
        return Ok(if lines == ["#!/bin/sh\n"] { String::new() } else { lines.concat() });
    };
    lines.extend(lines.is_empty().then(|| "#!/bin/sh\n".into()));
    let line = launch.line(&["claim", "check", "--staged"]);
    if !lines[0].starts_with("#!") || !lines[0].contains("sh") || !lines[0].ends_with('\n') {
        return Err(format!("it is not a shell script; have it run `{line}`"));
    }
    lines.insert(1, format!("{line} || exit 1 {GIT_HOOK_MARK}\n"));
    Ok(lines.concat())
}

//! `evokore servers`.

mod listing;
mod login;
mod registry;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::bail;
use clap::Subcommand;
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) use self::login::rotate_key;
use super::context::Context;
use super::output::warn;
use super::{Misuse, answer};
use crate::config::{self, ConfigFile, ServerEntry, SettingsFile};
use crate::hooks::settings::{self, CLIENTS};
use crate::hooks::{CLAUDE_CODE, install};
use crate::platform;
use crate::server::operator::CONFIRM;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show the configured servers. Exits 1 if an entry is at fault
    List,
    /// Add a server: NAME -- COMMAND…, NAME --url URL, or NAME --from REGISTRY_NAME
    Add(AddArgs),
    /// Remove a server, and log out of it
    Remove { name: String },
    /// Find servers in the official MCP registry, by a part of their name
    Search { query: String },
    /// Log in to a server with OAuth
    Login(login::Args),
    /// Delete the tokens for a server, and have them revoked
    Logout { name: String },
    /// Move the servers in an agent host's settings behind evokore
    Import {
        /// A settings file, or a host: claude-code, claude-desktop, codex, copilot, cursor, gemini, vscode, windsurf
        from: String,
        /// Only copy them, and leave the host's file as it is
        #[arg(long)]
        keep: bool,
    },
    /// Accept the changes to a server's tools that `status` shows
    Confirm { name: String },
    /// Print the JSON Schema of the config file
    Schema,
}

#[derive(clap::Args)]
pub(super) struct AddArgs {
    name: String,
    /// An HTTP server's address
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,
    /// Its name in the official MCP registry
    #[arg(long, value_name = "REGISTRY_NAME", conflicts_with_all = ["command", "url"])]
    from: Option<String>,
    /// A variable for it; the value may be ${NAME}
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair::<'='>)]
    env: Vec<(String, String)>,
    /// A header for it
    #[arg(long, value_name = "NAME:VALUE", value_parser = pair::<':'>, conflicts_with = "command")]
    header: Vec<(String, String)>,
    /// One process serves all clients
    #[arg(long)]
    shared: bool,
    #[arg(required_unless_present_any = ["url", "from"])]
    command: Vec<String>,
}

fn pair<const BETWEEN: char>(text: &str) -> Result<(String, String), String> {
    let (name, value) =
        text.split_once(BETWEEN).ok_or(format!("write it as NAME{BETWEEN}VALUE"))?;
    Ok((name.trim().into(), value.trim_start().into()))
}

pub(super) fn run(context: &Context, command: Command) -> anyhow::Result<ExitCode> {
    if let Some(remote) = context.remote()
        && !matches!(command, Command::Search { .. } | Command::Schema | Command::Confirm { .. })
    {
        bail!(
            "the servers behind {} are configured on its machine; `evokore status` lists those in use",
            remote.url
        );
    }
    let path = context.config_path();
    let open = || {
        platform::create_private_dir(path.parent().unwrap_or(Path::new(".")))?;
        SettingsFile::open(&path).map_err(anyhow::Error::msg)
    };
    let (json, said) = match command {
        Command::List => return list(context, &path),
        Command::Import { from, keep } => return import(context, open()?, &from, keep),
        Command::Search { query } => return registry::search(context, &query),
        Command::Login(args) => return login::log_in(context, &args),
        Command::Logout { name } => return login::log_out(context, &name),
        Command::Add(args) => {
            let entry = entry(context, &args)?;
            let checked = ServerEntry::deserialize(&entry)?.transport().err();
            if let Some(problem) =
                checked.or(args.name.trim().is_empty().then(|| "its name is empty".into()))
            {
                bail!(Misuse(format!("the server was not added: {problem}")));
            }
            let mut file = open()?;
            if file.servers().contains_key(&args.name) {
                bail!("there is a server named {} already; remove it first", args.name);
            }
            file.add_server(&args.name, &entry)
                .and_then(|()| file.save())
                .map_err(anyhow::Error::msg)?;
            let added = format!("Added {} to {}", args.name, path.display());
            match args.from {
                Some(_) => {
                    (json!({"added": args.name, "entry": entry}), format!("{added}:\n{entry:#}"))
                }
                None => (json!({"added": args.name}), added + "."),
            }
        }
        Command::Remove { name } => {
            let mut file = open()?;
            let is_remote =
                file.servers().get(&name).is_some_and(|entry| entry.get("command").is_none());
            if !file.remove_server(&name) {
                bail!("there is no server named {name} in {}", path.display());
            }
            file.save().map_err(anyhow::Error::msg)?;
            if is_remote && context.home.sealing_key().exists() {
                login::forget(context, &name)?;
            }
            (json!({"removed": name}), format!("Removed {name}."))
        }
        Command::Confirm { name } => {
            if context.remote().is_none() && !open()?.servers().contains_key(&name) {
                bail!("there is no server named {name} in {}", path.display());
            }
            let tools: Vec<String> = context.link()?.client.call(CONFIRM, &[&name])?;
            let said = if tools.is_empty() {
                format!("No tool of {name} has changed.")
            } else {
                format!("Confirmed {}. An approval for good must be given again.", tools.join(", "))
            };
            (json!({"confirmed": tools}), said)
        }
        Command::Schema => (config::SCHEMA.clone(), format!("{:#}", *config::SCHEMA)),
    };
    context.output().only(&json, || said.lines())?;
    Ok(ExitCode::SUCCESS)
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    crate::cli::runtime()?.block_on(work)
}

fn entry(context: &Context, args: &AddArgs) -> anyhow::Result<Value> {
    let mut entry = match &args.from {
        Some(listed) => registry::entry(context, &args.name, listed)?,
        None => {
            json!({"command": args.command.first(), "args": args.command.get(1..), "url": args.url})
        }
    };
    for (field, pairs) in [("env", &args.env), ("headers", &args.header)] {
        for (name, value) in pairs {
            entry[field][name] = value.as_str().into();
        }
    }
    entry["shared"] = args.shared.into();
    let is_empty =
        |value: &Value| [Value::Null, json!([]), json!({}), json!(false)].contains(value);
    entry.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !is_empty(value)));
    Ok(entry)
}

fn list(context: &Context, path: &Path) -> anyhow::Result<ExitCode> {
    let file = config::read_file(path)
        .and_then(|text| ConfigFile::parse(&path.to_string_lossy(), &text.unwrap_or_default()));
    let (servers, mut output) = (file.map_err(anyhow::Error::msg)?.servers, context.output());
    for (name, entry) in &servers {
        let mut shown = entry
            .as_ref()
            .map_or_else(|error| json!({"error": error}), |entry| entry.without_secrets());
        shown["name"] = name.as_str().into();
        let what = ["command", "url", "error"]
            .iter()
            .find_map(|field| shown[field].as_str())
            .unwrap_or_default();
        output.item(&shown, || {
            [format!(
                "{name}  {what}{}",
                if shown["disabled"] == true { "  (disabled)" } else { "" }
            )]
        })?;
    }
    output.flush()?;
    Ok(answer(servers.values().all(Result::is_ok)))
}

fn is_evokore(entry: &Value) -> bool {
    entry["command"].as_str().is_some_and(install::is_evokore)
}

/// They name a tool by its server, which is evokore once it has been imported.
fn restricting_rules(context: &Context) -> Vec<String> {
    let files = [false, true].into_iter().filter_map(|in_project| {
        settings::Client::of(&CLAUDE_CODE).hooks_file(&context.scope(in_project))
    });
    let files = files.flat_map(|file| [file.with_file_name("settings.local.json"), file]);
    let lists = files
        .filter_map(|file| SettingsFile::open(&file).ok())
        .flat_map(|file| ["deny", "ask"].map(|list| file.value()["permissions"][list].take()));
    lists.flat_map(|list| Vec::<String>::deserialize(list).unwrap_or_default()).collect()
}

fn import(
    context: &Context,
    mut ours: SettingsFile,
    from: &str,
    keep: bool,
) -> anyhow::Result<ExitCode> {
    let client = CLIENTS.iter().find(|client| client.name == from);
    let of_host = client
        .and_then(|client| client.servers_file(&context.scope(false)))
        .filter(|file| file.exists());
    let Some(path) = of_host.or_else(|| Some(PathBuf::from(from)).filter(|file| file.is_file()))
    else {
        bail!(Misuse(format!(
            "{from} is no file, nor a host with settings here; the hosts are {}",
            CLIENTS.iter().map(|client| client.name).collect::<Vec<_>>().join(", ")
        )));
    };
    if path.canonicalize().ok() == ours.path.canonicalize().ok() {
        bail!(Misuse(format!("{} is evokore's own config file", path.display())));
    }
    let mut theirs = SettingsFile::open(&path).map_err(anyhow::Error::msg)?;
    let (known, entries) = (ours.servers(), theirs.servers());
    let (mut taken, mut left, rules) = (Vec::new(), Vec::new(), restricting_rules(context));
    for (name, entry) in entries
        .iter()
        .filter(|(name, entry)| !is_evokore(entry) && !install::is_predecessor(name, entry))
    {
        let is_ruled = |rule: &&String| rule.split("__").take(2).eq(["mcp", name]);
        let added = settings::convert_entry(entry).and_then(|entry| match known.get(name) {
_ if let Some(rule) = rules.iter().find(is_ruled) => Err(format!("Claude Code's rule {rule} would no longer bind it. Move that rule to permissions.yml first")),
            None => ours.add_server(name, &entry),
            Some(same) if *same == entry => Ok(()),
            Some(_) => Err("evokore has another server of that name".into()),
        });
        match added {
            Ok(()) => taken.push(name),
            Err(why) => {
                warn(&format!("{name} stays with the host: {why}"));
                left.push(name);
            }
        }
    }
    let mut said = vec![format!("Imported {} servers into {}.", taken.len(), ours.path.display())];
    ours.save().map_err(anyhow::Error::msg)?;
    if !keep && !taken.is_empty() {
        let backup = config::back_up(&path).map_err(anyhow::Error::msg)?;
        if !entries.values().any(is_evokore) {
            let args = ["--home".as_ref(), context.home.path(), "--config".as_ref(), &ours.path];
            let entry = json!({"command": platform::own_executable()?, "args": args});
            theirs.add_server("evokore", &entry).map_err(anyhow::Error::msg)?;
        }
        for name in &taken {
            theirs.remove_server(name);
        }
        theirs.save().map_err(anyhow::Error::msg)?;
        said.push(format!(
            "{} now starts evokore in their place. Its old text is in {}.",
            path.display(),
            backup.display()
        ));
    }
    context.output().only(&json!({"imported": taken, "left": left}), || said)?;
    Ok(answer(left.is_empty()))
}

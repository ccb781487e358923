//! `evokore skills`.

use std::io::{self, IsTerminal};
use std::process::{ExitCode, Stdio};

use anyhow::{Context as _, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::context::Context;
use super::output::{confirm, warn};
use super::{answer, drift};
use crate::managers::sessions::clip;
use crate::managers::skills::install::{Order, Outcome, Request, Row, WIDENS};
use crate::managers::skills::{SearchArgs, SearchSkills};
use crate::policy::redact::Redactor;
use crate::server::operator::SKILLS;
use crate::store::Origin;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the skills that agents see here. Exits 1 if one could not be loaded
    List,
    /// Find skills, best first. Exits 1 if there are none
    Search(SearchArgs),
    /// Copy skills into the library, and record their source, digest and baseline
    Install {
        /// A git URL (with #BRANCH or #TAG), a folder, the URL of a .md file, or a registry's entry
        source: String,
        /// Only this one of its skills
        #[arg(long = "skill", value_name = "NAME")]
        names: Vec<String>,
        /// The library's folder for them [default: the one that each states, else Remote Skills]
        #[arg(long)]
        category: Option<String>,
        /// The SHA-256 that a single file must have
        #[arg(long)]
        checksum: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Fetch installed skills again. One that can do more than before waits for your consent
    Update {
        /// [default: all]
        names: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete an installed skill
    Remove {
        name: String,
        /// Also if it was edited here
        #[arg(long)]
        force: bool,
    },
    /// Accept what edits here have added to what an installed skill can do
    Accept { name: String },
    #[command(flatten)]
    Drift(drift::Command),
}

#[derive(Clone, Copy, clap::Args)]
pub(super) struct Consent {
    /// Accept a version that can do more, without asking
    #[arg(long, short, visible_alias = "accept")]
    yes: bool,
    /// Replace a skill although it was edited here
    #[arg(long)]
    force: bool,
}

fn ask<T: DeserializeOwned>(context: &Context, request: Request) -> anyhow::Result<T> {
    Ok(context.link()?.client.call(SKILLS, &[request])?)
}

pub(super) fn run(context: &Context, command: Command) -> anyhow::Result<ExitCode> {
    let done = |request, said: &str| {
        context.output().only(&ask::<Value>(context, request)?, || [said])?;
        Ok(ExitCode::SUCCESS)
    };
    match command {
        Command::List => list(context),
        Command::Search(args) => {
            let ((found, _), mut output) =
                (context.link()?.tool::<SearchSkills>(&args)?, context.output());
            for skill in &found.skills {
                let lines = [
                    format!("{}  [{}]", skill.name, skill.category),
                    format!("    {}", clip(&skill.description, 300)),
                ];
                output.item(skill, || {
                    lines.into_iter().chain(skill.why.map(|why| format!("  score {why}")))
                })?;
            }
            output.flush()?;
            Ok(answer(!found.skills.is_empty()))
        }
        Command::Install { source, names, category, checksum, consent } => {
            let order = Order { names, category, checksum, ..Order::new(origin(context, source)) };
            ensure!(
                order.checksum.is_none()
                    || matches!(order.origin, Origin::Url(_) | Origin::Registry(_)),
                super::Misuse("--checksum is for a single file".into())
            );
            install(context, order, consent).map(answer)
        }
        Command::Update { names, consent } => update(context, &names, consent),
        Command::Remove { name, force } => done(Request::Remove(name, force), "Removed."),
        Command::Accept { name } => done(Request::Accept(name), "Accepted."),
        Command::Drift(command) => drift::run(context, command),
    }
}

/// The skills, and why others were not loaded.
pub(super) fn listing(context: &Context) -> anyhow::Result<(Vec<Row>, Vec<String>)> {
    ask(context, Request::List)
}

fn list(context: &Context) -> anyhow::Result<ExitCode> {
    let ((rows, problems), mut output) = (listing(context)?, context.output());
    for row in &rows {
        let line = format!("{}  [{}]  {}", row.name, row.category, clip(&row.description, 100));
        let caution = (!row.unaccepted.is_empty())
            .then(|| "  Edited here, and waits for `evokore skills accept`:".into());
        output.item(row, || {
            [line].into_iter().chain(caution).chain(row.unaccepted.iter().map(drift::describe))
        })?;
    }
    output.flush()?;
    problems.iter().for_each(|problem| warn(&format!("not loaded: {problem}")));
    Ok(answer(problems.is_empty()))
}

fn origin(context: &Context, source: String) -> Origin {
    let (local, address) =
        (context.dir.join(&source), source.split(['#', '?']).next().unwrap_or_default());
    match local.canonicalize() {
        Ok(bare) if bare.join("HEAD").is_file() && bare.join("objects").is_dir() => {
            Origin::Git(bare.to_string_lossy().into())
        }
        Ok(folder) => Origin::Folder(folder.to_string_lossy().into()),
        Err(_) if source.starts_with("http") && address.to_lowercase().ends_with(".md") => {
            Origin::Url(source)
        }
        Err(_) if source.contains(':') => Origin::Git(source),
        Err(_) => Origin::Registry(source),
    }
}

/// The user's own git does it, with their keys and settings.
fn clone(source: &str) -> anyhow::Result<(tempfile::TempDir, std::path::PathBuf)> {
    let (folder, (url, branch)) =
        (tempfile::tempdir()?, source.split_once('#').unwrap_or((source, "")));
    let name = url
        .trim_end_matches('/')
        .rsplit(['/', ':'])
        .next()
        .unwrap_or_default()
        .trim_end_matches(".git")
        .trim_start_matches('.');
    let copy = folder.path().join(name);
    let mut git = std::process::Command::new("git");
    git.args(["-c", "protocol.ext.allow=never", "clone", "--quiet", "--depth=1"])
        .args((!branch.is_empty()).then(|| format!("--branch={branch}")));
    let output = git
        .arg("--")
        .arg(url)
        .arg(&copy)
        .stdin(Stdio::inherit())
        .output()
        .context("git cannot be run")?;
    ensure!(
        output.status.success(),
        "git: {}",
        Redactor::default().text(String::from_utf8_lossy(&output.stderr).trim())
    );
    Ok((folder, copy))
}

/// Returns whether none was held back.
fn install(
    context: &Context,
    order: Order,
    Consent { yes, force }: Consent,
) -> anyhow::Result<bool> {
    let cloned = if let Origin::Git(source) = &order.origin { Some(clone(source)?) } else { None };
    let copy = if let Origin::Folder(folder) = &order.origin {
        Some(folder.into())
    } else {
        cloned.as_ref().map(|(_, copy)| copy.clone())
    };
    let (order, mut is_whole) = (Order { copy, replaces: true, discards: force, ..order }, true);
    for mut outcome in ask::<Vec<Outcome>>(context, Request::Install(order.clone()))? {
        let changes: Vec<_> = outcome.changes.iter().map(drift::describe).collect();
        let agrees = || {
            warn(&format!("{} would change:\n{}", outcome.name, changes.join("\n")));
            confirm("Accept that?")
        };
        if outcome.held.as_deref() == Some(WIDENS)
            && (yes || io::stdin().is_terminal() && agrees()?)
        {
            let accepted = Order {
                names: vec![outcome.name.clone()],
                accepted: vec![outcome.digest.clone()],
                ..order.clone()
            };
            outcome =
                ask::<Vec<Outcome>>(context, Request::Install(accepted))?.pop().unwrap_or(outcome);
        }
        let heading = match (&outcome.held, outcome.written) {
            (Some(why), _) => format!(
                "{} is held back: {why}. To go on, pass {}.",
                outcome.name,
                if why == WIDENS { "--yes" } else { "--force" }
            ),
            (None, true) => {
                format!("{} is installed in {}.", outcome.name, outcome.folder.display())
            }
            (None, false) => format!("{} is up to date.", outcome.name),
        };
        context.output().only(&outcome, || [heading].into_iter().chain(changes))?;
        is_whole &= outcome.held.is_none();
    }
    Ok(is_whole)
}

fn update(context: &Context, names: &[String], consent: Consent) -> anyhow::Result<ExitCode> {
    let (rows, _): (Vec<Row>, Value) = ask(context, Request::List)?;
    let installed: Vec<_> =
        rows.into_iter().filter_map(|row| row.source.zip(row.installed_as)).collect();
    let unknown =
        names.iter().find(|name| !installed.iter().any(|(_, own)| own.eq_ignore_ascii_case(name)));
    ensure!(unknown.is_none(), "{} is not an installed skill", unknown.map_or("", String::as_str));
    let mut orders: Vec<Order> = Vec::new();
    for (origin, name) in installed.into_iter().filter(|(_, own)| {
        names.is_empty() || names.iter().any(|name| own.eq_ignore_ascii_case(name))
    }) {
        match orders.iter_mut().find(|order| order.origin == origin) {
            Some(order) => order.names.push(name),
            None => orders.push(Order { names: vec![name], ..Order::new(origin) }),
        }
    }
    let done: Vec<_> = orders
        .into_iter()
        .map(|order| {
            install(context, order, consent)
                .inspect_err(|error| warn(&format!("{error:#}")))
                .unwrap_or(false)
        })
        .collect();
    Ok(answer(!done.contains(&false)))
}

//! `evokore memory`.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use clap::Subcommand;

use super::context::Context;
use super::input::stdin_text;
use super::output::{self, Output, local_time};
use super::{Misuse, answer, memory_import};
use crate::managers::memory::{
    Entry, ForgetArgs, ListArgs, MemoryForget, MemoryList, MemorySearch, MemoryStore, Reach,
    SearchArgs, StoreArgs, transfer,
};
use crate::rpc;
use crate::store::{Reader, Seq, Time};

const LIST_PAGE: usize = 5000;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Store a note. A value of - is read from stdin
    Add(StoreArgs),
    /// Find notes, best first. Exits 1 if there are none
    Search(SearchArgs),
    /// List notes, newest first; without --limit, all of them
    List(ListArgs),
    /// Delete a note and its history
    Forget(ForgetArgs),
    /// Print the project's and the global notes as JSON lines, with history. It needs no server
    Export {
        /// Default both
        #[arg(long, ignore_case = true)]
        scope: Option<Reach>,
    },
    /// Add notes from JSON lines, or a JSON array, to this project. A second run changes nothing
    Import {
        /// Default stdin
        file: Option<PathBuf>,
    },
}

pub(super) fn run(context: &Context, command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Add(args) => add(context, args),
        Command::Search(args) => {
            let (found, _) = context.link()?.tool::<MemorySearch>(&args)?;
            print(&mut context.output(), &found.entries, found.note.as_deref())?;
            if found.entries.is_empty() && !context.json {
                output::warn("no note matches");
            }
            Ok(answer(!found.entries.is_empty()))
        }
        Command::List(args) => list(context, args),
        Command::Forget(args) => {
            let (outcome, json) = context.link()?.tool::<MemoryForget>(&args)?;
            context.output().only(&json, || {
                [if outcome.forgotten { "Forgotten." } else { "There is no such note." }]
            })?;
            Ok(answer(outcome.forgotten))
        }
        Command::Export { scope } => export(context, scope),
        Command::Import { file } => memory_import::run(context, file.filter(|file| file != "-")),
    }
}

fn add(context: &Context, mut args: StoreArgs) -> anyhow::Result<ExitCode> {
    if args.value.get() == r#""-""# {
        let text = stdin_text()?;
        args.value = rpc::raw(text.trim_end_matches(['\r', '\n']));
    }
    let (stored, json) = context.link()?.tool::<MemoryStore>(&args)?;
    context.output().only(&json, || {
        let heading = format!(
            "{} {}",
            if stored.stored { "Stored" } else { "Already stored as" },
            stored.entry.id
        );
        let expiry = stored
            .entry
            .expires_at
            .map(|expiry| format!("It expires at {}.", local_time(Time(expiry))));
        let similar = (!stored.similar.is_empty()).then(|| "It is similar to:".into());
        [heading]
            .into_iter()
            .chain(expiry)
            .chain(similar)
            .chain(stored.similar.iter().flat_map(describe))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn list(context: &Context, mut args: ListArgs) -> anyhow::Result<ExitCode> {
    let (mut link, mut output) = (context.link()?, context.output());
    let mut wanted = args.limit.unwrap_or(usize::MAX);
    loop {
        args.limit = Some(wanted.min(LIST_PAGE));
        let (page, _) = link.tool::<MemoryList>(&args)?;
        wanted = wanted.saturating_sub(page.count);
        print(
            &mut output,
            &page.entries,
            page.note.as_deref().filter(|_| page.next_cursor.is_none()),
        )?;
        args.cursor = page.next_cursor;
        if args.cursor.is_none() || wanted == 0 {
            return Ok(ExitCode::SUCCESS);
        }
    }
}

fn print(output: &mut Output, entries: &[Entry], note: Option<&str>) -> io::Result<()> {
    entries.iter().try_for_each(|entry| output.item(entry, || describe(entry)))?;
    output.flush()?;
    note.into_iter().for_each(output::warn);
    Ok(())
}

fn describe(entry: &Entry) -> Vec<String> {
    let mut facts =
        vec![entry.id.clone(), local_time(Time(entry.updated_at)), entry.stored_by.agent.clone()];
    facts.push(format!("{:?}", entry.kind).to_lowercase());
    facts.extend(entry.key.iter().map(|key| format!("key {key}")));
    facts.extend(entry.tags.iter().map(|tag| format!("#{tag}")));
    facts.extend((entry.scope == Reach::Global).then(|| "global".into()));
    facts.extend(entry.expires_at.map(|time| format!("expires {}", local_time(Time(time)))));
    facts.extend(entry.replaced_at.map(|time| format!("replaced {}", local_time(Time(time)))));
    let value =
        serde_json::from_str(entry.value.get()).unwrap_or_else(|_| entry.value.get().to_owned());
    [facts.join("  ")]
        .into_iter()
        .chain(value.lines().map(|line| format!("    {line}")))
        .chain(entry.why.map(|why| format!("  score {why}")))
        .collect()
}

fn export(context: &Context, reach: Option<Reach>) -> anyhow::Result<ExitCode> {
    let Some(mut reader) = context.reader(Reader::open)? else { return Ok(ExitCode::SUCCESS) };
    let project = reader.read(|view| match context.named_projects(view)?.as_deref() {
        None => context.project_at(view, &context.dir),
        Some(&[only]) => Ok(only),
        Some(several) => {
            let ids: Vec<_> = several.iter().map(|scope| scope.project.to_string()).collect();
            bail!(Misuse(format!(
                "several projects have that name; give a remote, or one of {}",
                ids.join(", ")
            )))
        }
    })?;
    let mut output = Output::new(true);
    for scope in Reach::scopes(reach, project) {
        let mut after = Seq::default();
        while let Some((entries, last)) =
            reader.read(|view| transfer::export_page(view, scope, after))?
        {
            print(&mut output, &entries, None)?;
            after = last;
        }
    }
    Ok(ExitCode::SUCCESS)
}

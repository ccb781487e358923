//! `evokore backup`, `restore`, `erase` and `compact`.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};
use serde_json::json;

use super::archive::Archive;
use super::context::Context;
use super::output::{confirm, warn};
use super::verify::check_store;
use super::{Misuse, link, stop};
use crate::config::Home;
use crate::managers::history::HistoryArgs;
use crate::platform;
use crate::server::operator::{ERASE, SIGN};
use crate::store::{EventKind, Reader, Seq, StoreError, Time};

const ERASE_BATCH: usize = 1000;

fn keys(home: &Home) -> [PathBuf; 2] {
    [home.signing_key(), home.digest_key()]
}

fn copy_keys(from: &Home, to: &Home) -> io::Result<()> {
    keys(from)
        .iter()
        .zip(keys(to))
        .filter(|(from, _)| from.exists())
        .try_for_each(|(from, to)| fs::copy(from, &to).and_then(|_| File::open(to)?.sync_all()))
}

/// Copies one snapshot of the store, and checks the copy. Returns how many events it has.
fn copy_store(from: &Path, to: &Home, is_whole: bool) -> anyhow::Result<u64> {
    ensure!(from.exists(), "{} does not exist", from.display());
    let _ = fs::remove_file(to.store());
    Reader::open_checked(from)
        .and_then(|mut reader| reader.read(|view| view.copy_to(&to.store(), is_whole)))
        .map_err(|error| match error {
            StoreError::Damaged(cause) => anyhow::anyhow!("{} is damaged: {cause}", from.display()),
            error => error.into(),
        })?;
    Ok(check_store(to, None).context("it does not verify")?.events)
}

/// Stops the server, and keeps any other from starting for as long as the locks are held.
fn exclude_servers(context: &Context) -> anyhow::Result<[File; 2]> {
    let starting = link::lock_starting(&context.home)?;
    if let Some(link) = context.link_if_running(link::PATIENCE)? {
        ensure!(
            link.server.started_itself,
            "`evokore serve` is running for this home (pid {}); stop it first",
            link.server.pid
        );
        stop::stop(link)?;
    }
    let serving = platform::open_private(&context.home.server_lock())?;
    serving.lock()?;
    Ok([starting, serving])
}

/// Puts a finished store in place in one step. The index is made again from it.
fn install(draft: &Home, home: &Home) -> io::Result<()> {
    home.index().exists().then(|| fs::remove_dir_all(home.index())).transpose()?;
    fs::rename(draft.store(), home.store())?;
    File::open(home.path())?.sync_all()
}

fn draft_in(folder: &Path) -> anyhow::Result<(tempfile::TempDir, Home)> {
    let draft = tempfile::TempDir::with_prefix_in(".evokore-draft-", folder)
        .with_context(|| folder.display().to_string())?;
    platform::make_private(draft.path())?;
    let home = Home::new(draft.path().into());
    Ok((draft, home))
}

pub(super) fn backup(context: &Context, to: Option<PathBuf>) -> anyhow::Result<ExitCode> {
    let name = format!("evokore-backup-{}", Time::now().timestamp().strftime("%Y%m%d-%H%M%S"));
    let to = to.map_or_else(|| context.home.path().with_file_name(name), |to| context.dir.join(to));
    ensure!(
        !to.exists() || to.read_dir().is_ok_and(|mut entries| entries.next().is_none()),
        "{} exists already; name a new folder",
        to.display()
    );
    if let Some(mut link) = context.link_if_running(link::PATIENCE)? {
        link.client.call::<()>(SIGN, &json!({}))?;
    }
    let beside = to.parent().unwrap_or(&to);
    fs::create_dir_all(beside)?;
    let (folder, draft) = draft_in(beside)?;
    let events = copy_store(&context.home.store(), &draft, false).context("no backup was made")?;
    copy_keys(&context.home, &draft)?;
    // It holds the keys, and may lie in a repository.
    fs::write(folder.path().join(".gitignore"), "*\n")?;
    fs::rename(folder.path(), &to)?;
    context.output().only(&json!({"path": to, "events": events}), || {
        [format!("Copied {events} events, with all notes and the keys, to {}.", to.display())]
    })?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn restore(context: &Context, from: &Path) -> anyhow::Result<ExitCode> {
    let (from, home) = (context.dir.join(from), &context.home);
    let source =
        Home::new(if from.is_dir() { from.clone() } else { from.parent().unwrap_or(&from).into() });
    platform::create_private_dir(home.path())?;
    let (_folder, draft) = draft_in(home.path())?;
    let events =
        copy_store(&if from.is_dir() { source.store() } else { from.clone() }, &draft, false)
            .context("nothing was restored")?;
    copy_keys(&source, &draft)?;

    let _locks = exclude_servers(context)?;
    let aside = Home::new(home.path().join(format!("replaced-{}", Time::now().0)));
    let kept = home.store().exists().then(|| aside.path());
    if kept.is_some() {
        platform::create_private_dir(aside.path())?;
        fs::hard_link(home.store(), aside.store())
            .or_else(|_| fs::copy(home.store(), aside.store()).map(drop))?;
        copy_keys(home, &aside)?;
        let present = Reader::open(&home.store())
            .and_then(|mut reader| reader.read(|view| view.inheritance()));
        let dropped = present.unwrap_or_default().pass_to(&draft.store())?;
        if dropped > 0 {
            warn(&format!(
                "{dropped} of the backup's tokens are revoked, since the present store does not vouch for them"
            ));
        }
    }
    copy_keys(&draft, home)?;
    install(&draft, home)?;
    let said = [
        Some(format!("Restored {events} events.")),
        kept.map(|kept| format!("The store that was here is kept in {}.", kept.display())),
    ];
    context
        .output()
        .only(&json!({"events": events, "replaced": kept}), || said.into_iter().flatten())?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn compact(context: &Context) -> anyhow::Result<ExitCode> {
    let (home, size) = (&context.home, || {
        fs::metadata(context.home.store()).map(|file| file.len()).context("the home has no store")
    });
    let before = size()?;
    // The server applies retention, and clears away the waiting calls that have expired.
    context.link()?.client.call::<()>(crate::server::operator::TIDY, &json!({}))?;
    let _locks = exclude_servers(context)?;
    let (_folder, draft) = draft_in(home.path())?;
    copy_store(&home.store(), &draft, true).context("the store was left as it is")?;
    install(&draft, home)?;
    for replaced in glob::glob(&format!(
        "{}/replaced-*",
        glob::Pattern::escape(&home.path().to_string_lossy())
    ))?
    .flatten()
    {
        warn(&format!(
            "{} is an older store, which may still hold erased text",
            replaced.display()
        ));
    }
    let after = size()?;
    context.output().only(&json!({"bytesBefore": before, "bytesAfter": after}), || {
        [format!("The store went from {:.1} to {:.1} MB.", before as f64 / 1e6, after as f64 / 1e6)]
    })?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub(super) struct EraseArgs {
    #[command(flatten)]
    filters: HistoryArgs,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
    /// Do not ask, even in a terminal
    #[arg(long, short)]
    yes: bool,
}

pub(super) fn erase(
    context: &Context,
    EraseArgs { mut filters, dry_run, yes }: EraseArgs,
) -> anyhow::Result<ExitCode> {
    let HistoryArgs { session, agent, tool, path, kind, since, until, grep, .. } = &filters;
    let given: Vec<_> =
        [session, agent, tool, path, kind, since, until, grep].into_iter().flatten().collect();
    // An empty filter would match everything, and is most likely a variable that was not set.
    if given.iter().any(|text| text.trim().is_empty())
        || filters == HistoryArgs::default() && !context.names_project()
    {
        bail!(Misuse("say which events, as with --session ID, --grep TEXT or --until 90d; no filter may be empty".into()));
    }
    let mut archive = Archive::open(context)?.context("nothing has been recorded yet")?;
    filters.session = filters.session.map(|name| archive.session(&name)).transpose()?;
    let (filter, mut chosen, mut in_envelopes) = (archive.filter(&filters)?, Vec::new(), 0);
    let (after, text) = (
        archive.before_newest(&filter, filters.limit)?,
        filters.grep.map(|text| text.to_lowercase()),
    );
    archive.scan(&filter, after, |events| {
        let is_in =
            |place: &String| text.as_ref().is_some_and(|text| place.to_lowercase().contains(text));
        in_envelopes += events
            .iter()
            .filter(|event| event.paths.iter().chain(&event.tool).chain([&event.agent]).any(is_in))
            .count();
        let kept = events.iter().filter(|event| {
            event.kind != EventKind::Erase && !event.body.get().starts_with("{\"erasedBy\"")
        });
        chosen.extend(kept.map(|event| Seq(event.seq)));
        Ok(())
    })?;
    drop(archive);
    let (count, asks) = (chosen.len(), !yes && !dry_run && io::stdin().is_terminal());
    ensure!(
        count == 0 || !asks || confirm(&format!("Erase the bodies of {count} events for good?"))?,
        "nothing was erased"
    );
    if !dry_run && count > 0 {
        let mut link = context.link()?;
        chosen
            .chunks(ERASE_BATCH)
            .try_for_each(|batch| link.client.call::<usize>(ERASE, &batch).map(drop))?;
    }
    if in_envelopes > 0 {
        warn(&format!(
            "{in_envelopes} events have that text in a path or a name, which the chain covers and which cannot be erased"
        ));
    }
    let said = if dry_run {
        format!("{count} bodies would be erased.")
    } else {
        format!("Erased {count} bodies. `evokore compact` removes their bytes from the disk.")
    };
    context
        .output()
        .only(&json!({"erased": if dry_run { 0 } else { count }, "matched": count}), || [said])?;
    Ok(ExitCode::SUCCESS)
}

//! `evokore sessions` and `evokore replay`.

use std::process::ExitCode;

use anyhow::Context as _;

use super::archive::Archive;
use super::context::Context;
use super::output::{local_text, local_time};
use crate::managers::history::{Event, HistoryArgs, Run, runs, told};
use crate::managers::sessions::clip;
use crate::managers::when;
use crate::store::{Envelope, Seq, SessionId};

const LINE_CHARS: usize = 300;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only those active since then: RFC 3339, a date, `yesterday`, or a time ago such as 2h
    #[arg(long)]
    since: Option<String>,
    /// Only those last active by then
    #[arg(long)]
    until: Option<String>,
    /// Only the latest, this many
    #[arg(long, short = 'n')]
    limit: Option<usize>,
    /// Also single commands, each of which is a session
    #[arg(long)]
    all: bool,
}

fn latest(context: &Context, archive: &mut Archive, all: bool) -> anyhow::Result<Vec<Envelope>> {
    archive.read(|view| Ok(runs::latest(view, context.named_projects(view)?.as_deref(), all)?))
}

/// Gives `each` a session's events.
fn tell(
    archive: &mut Archive,
    session: &str,
    mut each: impl FnMut(&Event) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let filter =
        archive.filter(&HistoryArgs { session: Some(session.into()), ..HistoryArgs::default() })?;
    archive
        .scan(&filter, Seq::default(), |events| {
            events.iter().filter(|event| event.session == session).try_for_each(&mut each)
        })
        .map(drop)
}

pub(super) fn summarise(archive: &mut Archive, session: &str) -> anyhow::Result<Run> {
    let mut run = Run::default();
    tell(archive, session, |event| {
        run.add(event);
        Ok(())
    })?;
    Ok(run.finish())
}

fn describe(run: &Run) -> [String; 2] {
    let (id, Run { agent, project, outcome, calls, failures, refusals, files, .. }) =
        (SessionId(run.session.clone()), run);
    let until = local_text(&run.ended);
    let until = until
        .strip_prefix(local_text(&run.started).split(' ').next().unwrap_or_default())
        .unwrap_or(&until)
        .trim();
    [
        format!(
            "{}  {} to {until}  {agent}  {project}  {}",
            id.short(),
            local_text(&run.started),
            run.purpose.as_ref().map_or("(no purpose known)".into(), |purpose| clip(purpose, 120))
        ),
        format!(
            "          {outcome}; calls: {calls}, failed: {failures}, refused: {refusals}, files changed: {files}"
        ),
    ]
}

pub(super) fn list(context: &Context, args: Args) -> anyhow::Result<ExitCode> {
    let (since, until) = (
        when::start_of("since", args.since.as_deref())?,
        when::end_of("until", args.until.as_deref())?,
    );
    let Some(mut archive) = Archive::open(context)? else { return Ok(ExitCode::SUCCESS) };
    let (mut last, mut output) = (latest(context, &mut archive, args.all)?, context.output());
    last.retain(|event| Some(event.time) >= since && until.is_none_or(|until| event.time <= until));
    for event in last.iter().take(args.limit.unwrap_or(usize::MAX)).rev() {
        let run = summarise(&mut archive, &event.actor.session.0)?;
        output.item(&run, || describe(&run))?;
    }
    output.flush()?;
    Ok(archive.finish(true))
}

pub(super) fn replay(context: &Context, session: Option<String>) -> anyhow::Result<ExitCode> {
    let mut archive = Archive::open(context)?.context("nothing has been recorded yet")?;
    let session = match session {
        Some(name) => archive.session(&name)?,
        None => {
            let newest = latest(context, &mut archive, false)?.into_iter().next().or(latest(
                context,
                &mut archive,
                true,
            )?
            .into_iter()
            .next());
            newest.context("no session has been recorded yet")?.actor.session.0
        }
    };
    let (run, mut output, mut day) =
        (summarise(&mut archive, &session)?, context.output(), String::new());
    if !context.json {
        output.item(&run, || describe(&run))?;
    }
    tell(&mut archive, &session, |event| {
        let time = local_time(event.time);
        let (date, time) = time.split_once(' ').unwrap_or_default();
        let who = event
            .agent
            .split_once('/')
            .map_or(String::new(), |(_, subagent)| format!("[{subagent}] "));
        let line = told(event)
            .map(|(label, text)| format!("{time}  {label:<9} {who}{}", clip(&text, LINE_CHARS)));
        let heading = (line.is_some() && std::mem::replace(&mut day, date.into()) != date)
            .then(|| [String::new(), date.into()]);
        Ok(output.item(event, || heading.into_iter().flatten().chain(line))?)
    })?;
    output.flush()?;
    Ok(archive.finish(true))
}

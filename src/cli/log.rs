//! `evokore log`.

use std::process::ExitCode;
use std::time::Duration;

use serde_json::json;

use super::archive::Archive;
use super::context::Context;
use super::output::local_time;
use crate::managers::history::{Event, HistoryArgs};
use crate::store::SessionId;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    filters: HistoryArgs,
    /// Go on to print events as they happen
    #[arg(long, short)]
    follow: bool,
}

pub(super) fn run(context: &Context, mut args: Args) -> anyhow::Result<ExitCode> {
    let mut archive = loop {
        match Archive::open(context)? {
            Some(archive) => break archive,
            None if args.follow => std::thread::sleep(FOLLOW_INTERVAL),
            None => return Ok(ExitCode::SUCCESS),
        }
    };
    // One that is not known yet may be about to start.
    args.filters.session = args.filters.session.map(|name| archive.session(&name).unwrap_or(name));
    let (mut output, mut shown) = (context.output(), None);
    loop {
        if shown != Some(archive.head()?) {
            // Made afresh when following, since a project may be known only after its first event.
            let filter = archive.filter(&args.filters)?;
            let after =
                shown.map_or_else(|| archive.before_newest(&filter, args.filters.limit), Ok)?;
            shown = Some(archive.scan(&filter, after, |events| {
                Ok(events.iter().try_for_each(|event| output.item(event, || [describe(event)]))?)
            })?);
            output.flush()?;
        }
        if !args.follow {
            return Ok(archive.finish(true));
        }
        std::thread::sleep(FOLLOW_INTERVAL);
        archive.keep_up()?;
    }
}

fn describe(event: &Event) -> String {
    let session = SessionId(event.session.clone());
    let heading = format!("{:>6}  {}  {}", event.seq, local_time(event.time), session.short());
    let mut words = vec![heading, event.agent.clone(), event.kind.to_string()];
    words.extend(event.tool.clone().filter(|_| {
        !event.kind.name().starts_with("claim") && !event.kind.name().starts_with("memory")
    }));
    words.extend(event.paths.iter().cloned());
    words.extend(event.imported.then(|| "(imported)".into()));
    let body = event.details();
    let details = body
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null() && **value != json!({}));
    words.extend(details.map(|(name, value)| format!("{name}={value}")));
    words.join("  ")
}

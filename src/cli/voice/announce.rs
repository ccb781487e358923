//! `--announce`: follows the log, and says what a person would want to come back for.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::oneshot;

use super::playback::{Queue, Utterance};
use crate::cli::archive::Archive;
use crate::cli::context::Context;
use crate::cli::output::warn;
use crate::managers::history::{Event, HistoryArgs};
use crate::managers::sessions::clip;
use crate::store::{EventKind, Seq};

const INTERVAL: Duration = Duration::from_millis(250);
const KINDS: [EventKind; 3] =
    [EventKind::RunEnd, EventKind::SessionStop, EventKind::ApprovalRequest];

/// Announces what happens from now on. The receiver gets the error that ends that.
pub(super) fn start(
    context: &Context,
    queue: &Queue,
    persona: Option<String>,
) -> anyhow::Result<oneshot::Receiver<anyhow::Error>> {
    let now = Archive::open(context)?.map(|mut archive| archive.head()).transpose()?;
    let (context, queue, (failure, failed)) = (context.clone(), queue.clone(), oneshot::channel());
    std::thread::spawn(move || {
        let Err(error) = follow(&context, now.unwrap_or_default(), |text| {
            let added = queue.add(Utterance { text, persona: persona.clone(), failures: None });
            added.unwrap_or_else(|error| warn(&error.to_string()));
        });
        let _ = failure.send(error.context("the log cannot be followed"));
    });
    Ok(failed)
}

fn follow(context: &Context, mut said: Seq, say: impl Fn(String)) -> anyhow::Result<Infallible> {
    let mut open: Option<Archive> = None;
    loop {
        match &mut open {
            Some(archive) => archive.keep_up()?,
            None => open = Archive::open(context)?,
        }
        if let Some(archive) = &mut open
            && archive.head()? != said
        {
            let filter = archive.filter(&HistoryArgs::default())?.of_kinds(&KINDS);
            said = archive.scan(&filter, said, |events| {
                events.iter().filter(|event| !event.imported).filter_map(sentence).for_each(&say);
                Ok(())
            })?;
        }
        std::thread::sleep(INTERVAL);
    }
}

/// Names only: this goes to the speech service, so no message or argument is in it.
fn sentence(event: &Event) -> Option<String> {
    let (body, spoken) = (event.details(), |name: &str| clip(&name.replace('_', " "), 80));
    let news = match event.kind {
        EventKind::RunEnd => {
            let name = spoken(body["name"].as_str().or(body["id"].as_str()).unwrap_or_default());
            match body["status"].as_str() {
                Some(status @ ("succeeded" | "failed")) => format!("the run {name} {status}"),
                _ => format!("the run {name} has ended"),
            }
        }
        EventKind::ApprovalRequest => {
            format!("{} waits for approval", spoken(event.tool.as_deref().unwrap_or("a call")))
        }
        // The agent goes on with its open tasks.
        _ if body["held"] == true => return None,
        _ => "a session has stopped".into(),
    };
    Some(format!("In {}, {news}.", spoken(&event.project)))
}

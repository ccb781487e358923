//! `evokore log`.

use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};

use super::context::Context;
use super::output::{Output, local_text};
use crate::managers::history::{Event, Filter, HistoryArgs, Viewpoint};
use crate::server::operator::FLUSH;
use crate::store::{Reader, Seq, SessionId, StoreError, TenantId, View};

/// Events read in one snapshot. Output may block for hours, and no snapshot is held meanwhile.
const PAGE: usize = 1000;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
const FLUSH_PATIENCE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    filters: HistoryArgs,
    /// Go on to print events as they happen
    #[arg(long, short)]
    follow: bool,
}

pub(super) fn run(context: &Context, args: Args) -> anyhow::Result<ExitCode> {
    // A live server may hold the last few observations. Reading does not depend on it.
    if let Ok(Some(mut link)) = context.link_if_running(FLUSH_PATIENCE) {
        let _ = link.client.call::<()>(FLUSH, &json!({}));
    }
    let mut reader = loop {
        match context.reader(Reader::open)? {
            Some(reader) => break reader,
            None if args.follow => std::thread::sleep(FOLLOW_INTERVAL),
            None => return Ok(ExitCode::SUCCESS),
        }
    };
    let (dir, mut output) = (context.base_dir(), context.output());
    let mut shown: Option<Seq> = None;
    loop {
        let head = reader.read(|view| view.head())?.seq;
        if shown != Some(head) {
            // Made afresh when following, since a project may be known only after its first event.
            let filter = reader.read(|view| {
                let (scopes, user_home) =
                    (context.named_projects(view)?, context.user_home.as_deref());
                let from = Viewpoint { tenant: TenantId::LOCAL, scopes, dir: &dir, user_home };
                anyhow::Ok(Filter::new(view, args.filters.clone(), from)?)
            })?;
            let after = match (shown, args.filters.limit) {
                (None, Some(limit)) => {
                    reader.read(|view| before_newest(view, &filter, limit, head))?
                }
                _ => shown.unwrap_or_default(),
            };
            print_between(&mut reader, &filter, after, head, &mut output)?;
            shown = Some(head);
        }
        if !args.follow {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(FOLLOW_INTERVAL);
    }
}

/// The event just before the newest `limit` matches up to `head`.
fn before_newest(view: &View, filter: &Filter, limit: usize, head: Seq) -> Result<Seq, StoreError> {
    let mut newest = filter
        .newest_first(view)?
        .filter(|event| !event.as_ref().is_ok_and(|event| event.seq > head.0));
    Ok(newest.nth(limit).transpose()?.map_or(Seq::default(), |event| Seq(event.seq)))
}

fn print_between(
    reader: &mut Reader,
    filter: &Filter,
    after: Seq,
    last: Seq,
    output: &mut Output,
) -> anyhow::Result<()> {
    let mut candidates =
        reader.read(|view| filter.candidates(view, after))?.take_while(|&seq| seq <= last);
    loop {
        let page: Vec<_> = candidates.by_ref().take(PAGE).collect();
        if page.is_empty() {
            return Ok(output.flush()?);
        }
        let events: Vec<_> = reader.read(|view| {
            page.iter().filter_map(|&seq| filter.read(view, seq).transpose()).collect()
        })?;
        events.iter().try_for_each(|event| output.item(event, || [describe(event)]))?;
    }
}

fn describe(event: &Event) -> String {
    let session = SessionId(event.session.clone());
    let heading = format!("{:>6}  {}  {}", event.seq, local_text(&event.time), session.short());
    let mut words = vec![heading, event.agent.clone(), event.kind.into()];
    words.extend(
        event
            .tool
            .clone()
            .filter(|_| !event.kind.starts_with("claim") && !event.kind.starts_with("memory")),
    );
    words.extend(event.paths.iter().cloned());
    let body: Value = serde_json::from_str(event.body.get()).unwrap_or_default();
    let details = body
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null() && **value != json!({}));
    words.extend(details.map(|(name, value)| format!("{name}={value}")));
    words.join("  ")
}

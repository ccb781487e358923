//! `evokore blame`.

use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;

use serde::Serialize;

use super::archive::Archive;
use super::context::Context;
use super::output::{local_text, warn};
use crate::managers::history::runs::{self, MIN_PURPOSE_CHARS};
use crate::managers::history::{Event, HistoryArgs};
use crate::managers::sessions::clip;
use crate::store::{EventKind as Kind, Seq};

#[derive(clap::Args)]
pub(super) struct Args {
    /// A file, folder or glob
    path: String,
    /// RFC 3339, a date, `yesterday`, or a time ago such as 2h
    #[arg(long)]
    since: Option<String>,
    /// As for since
    #[arg(long)]
    until: Option<String>,
    /// Only the latest, this many
    #[arg(long, short = 'n')]
    limit: Option<usize>,
}

#[derive(Serialize)]
struct Deed {
    seq: u64,
    time: String,
    /// edited, deleted, claimed or refused; or started, for a change whose end was never recorded.
    action: &'static str,
    paths: Vec<String>,
    agent: String,
    session: String,
    tool: Option<String>,
    command: Option<String>,
    /// A claim's reason, or a refusal's rule.
    reason: Option<String>,
    /// The session's first prompt or objective.
    purpose: Option<String>,
    /// Its latest before this, if that is another.
    step: Option<String>,
}

impl Deed {
    fn new(action: &'static str, event: Event) -> Self {
        let (body, Event { seq, time, paths, agent, session, tool, .. }) = (event.details(), event);
        let text = |value: &serde_json::Value| value.as_str().map(str::to_owned);
        let reason = text(&body[if action == "refused" { "rule" } else { "reason" }]);
        let command = text(&body["arguments"]["command"]);
        Self {
            seq,
            time: time.to_string(),
            action,
            paths,
            agent,
            session,
            tool,
            command,
            reason,
            purpose: None,
            step: None,
        }
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        let how = self
            .command
            .as_ref()
            .map(|command| format!("$ {}", clip(command, 160)))
            .or(self.tool.clone());
        let facts =
            [("by", &how), ("reason", &self.reason), ("for", &self.purpose), ("then", &self.step)];
        let facts = facts.map(|(label, fact)| {
            fact.as_ref().map(|fact| format!("    {label} {}", clip(fact, 200)))
        });
        let heading = format!(
            "{}  {:<7}  {}  {}  session {}",
            local_text(&self.time),
            self.action,
            clip(&self.paths.join(", "), 160),
            self.agent,
            self.session
        );
        [heading].into_iter().chain(facts.into_iter().flatten())
    }
}

pub(super) fn run(
    context: &Context,
    Args { path, since, until, limit }: Args,
) -> anyhow::Result<ExitCode> {
    let Some(mut archive) = Archive::open(context)? else {
        anyhow::bail!("nothing has been recorded yet")
    };
    let kinds = [
        Kind::FileWrite,
        Kind::FileDelete,
        Kind::ClaimAcquire,
        Kind::Call,
        Kind::CallResult,
        Kind::CallRefuse,
    ];
    let filter = archive
        .filter(&HistoryArgs { path: Some(path.clone()), since, until, ..HistoryArgs::default() })?
        .of_kinds(&kinds);
    let (mut deeds, mut commands) = (BTreeMap::new(), HashMap::new());
    // An edit's own claim is shown only if a crash took the call that followed it.
    let mut automatic: HashMap<String, u64> = HashMap::new();
    archive.scan(&filter, Seq::default(), |events| {
        for mut event in events {
            let (call, body) =
                (event.subjects.first().copied().unwrap_or_default(), event.details());
            // A call lists first the paths that it is to change.
            if matches!(event.kind, Kind::Call | Kind::CallRefuse) {
                automatic.remove(&event.session).and_then(|claim| deeds.remove(&claim));
                event.paths.truncate(body["changes"].as_u64().unwrap_or(0) as usize);
                commands.extend(
                    body["arguments"]["command"]
                        .as_str()
                        .map(|command| (event.seq, command.to_owned())),
                );
            }
            filter.narrow_paths(&mut event);
            let action = match event.kind {
                Kind::CallResult => {
                    deeds.remove(&call);
                    continue;
                }
                _ if event.paths.is_empty() => continue,
                Kind::FileWrite => "edited",
                Kind::FileDelete => "deleted",
                Kind::ClaimAcquire => {
                    if event.tool.as_deref() == Some("hook") {
                        automatic.insert(event.session.clone(), event.seq);
                    }
                    "claimed"
                }
                Kind::CallRefuse => "refused",
                Kind::Call if body.get("ok").is_none() => "started",
                _ => continue,
            };
            let deed = Deed::new(action, event);
            deeds.insert(
                deed.seq,
                Deed { command: deed.command.clone().or(commands.get(&call).cloned()), ..deed },
            );
        }
        Ok(())
    })?;
    let mut deeds: Vec<_> = deeds.into_values().collect();
    deeds.sort_by(|a, b| a.time.cmp(&b.time));
    deeds.drain(..deeds.len().saturating_sub(limit.unwrap_or(usize::MAX)));
    let sessions = deeds.iter().map(|deed| deed.session.as_str()).collect();
    let (intentions, mut output) =
        (archive.read(|view| Ok(runs::intentions(view, &sessions)?))?, context.output());
    for deed in &mut deeds {
        let said = intentions.get(&deed.session).map_or(&[][..], Vec::as_slice);
        let first = said
            .iter()
            .find(|(_, text)| text.chars().count() >= MIN_PURPOSE_CHARS)
            .or(said.first());
        let latest = said[..said.partition_point(|(seq, _)| *seq < deed.seq)]
            .last()
            .filter(|&latest| Some(latest) > first);
        [deed.purpose, deed.step] = [first, latest].map(|said| said.map(|(_, text)| text.clone()));
        output.item(deed, || deed.lines())?;
    }
    output.flush()?;
    if deeds.is_empty() {
        warn(&format!("no change or claim of {path} is recorded"));
    }
    Ok(archive.finish(!deeds.is_empty()))
}

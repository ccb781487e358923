//! `evokore import`: EVOKORE's data and settings, and Claude Code's transcripts. Sources are only read.

mod installation;
mod notes;
mod sessions;
mod transcripts;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use serde::Serialize;
use serde_json::Value;

use super::context::Context;
use super::link::Link;
use super::output::warn;
use super::{Misuse, answer};
use crate::hooks::CLAUDE_CODE;
use crate::hooks::settings::Client;
use crate::managers::import::{Row, Stored};
use crate::managers::projects::Site;
use crate::managers::sessions::Recorder;
use crate::policy::redact::Redactor;
use crate::rpc::{self, LineReader};
use crate::server::operator::IMPORT_EVENTS;
use crate::store::{Actor, ProjectId, Scope, SessionId, TenantId, Time};

/// Each batch is one commit, short enough not to hold up other clients.
const BATCH_ROWS: usize = 1000;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const UNREADABLE: &str = "lines that are torn or not JSON";
const UNKNOWN: &str = "lines of no known kind";

#[derive(clap::Args)]
pub(super) struct Args {
    /// EVOKORE's data folder or installation, or transcripts [default: ~/.evokore, the home, and
    /// Claude Code's projects folder]
    sources: Vec<PathBuf>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Counts {
    events: usize,
    notes: usize,
    settings: usize,
    already_there: usize,
    /// By cause.
    skipped: BTreeMap<String, usize>,
    failed_files: usize,
}

struct Import<'a> {
    context: &'a Context,
    link: Link,
    rows: Vec<Row>,
    counts: Counts,
    reported: Instant,
}

/// In the order of their names.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    entries.sort();
    entries
}

/// A time that is yet to come would be the latest in every answer.
fn time_of(value: &Value) -> Option<Time> {
    value
        .as_i64()
        .map(|ms| Time(ms).timestamp())
        .or_else(|| value.as_str()?.parse().ok())
        .map(Time::from)
        .filter(|time| time.since(Time::now()).as_secs() < 86_400)
}

impl Import<'_> {
    fn skip(&mut self, cause: &str, count: usize) {
        if count > 0 {
            *self.counts.skipped.entry(cause.into()).or_default() += count;
        }
    }

    /// One bad file does not stop the rest.
    fn fail(&mut self, path: &Path, error: impl std::fmt::Display) {
        warn(&format!("{} was skipped: {error}", path.display()));
        self.counts.failed_files += 1;
    }

    /// Gives `each` the objects of a file of JSON lines. A file that does not exist has none.
    fn lines(
        &mut self,
        path: &Path,
        mut each: impl FnMut(&mut Self, Value) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let opened = path.is_file().then(|| File::open(path)).transpose().unwrap_or_else(|error| {
            self.fail(path, error);
            None
        });
        let Some(mut lines) = opened.map(|file| LineReader::new(BufReader::new(file))) else {
            return Ok(());
        };
        while let Some(line) = lines.blocking_next().with_context(|| path.display().to_string())? {
            let text = String::from_utf8_lossy(line.bytes().unwrap_or_default());
            match serde_json::from_str(&rpc::without_lone_surrogates(&text)) {
                Ok(object @ Value::Object(_)) => each(self, object)?,
                _ => self.skip(UNREADABLE, 1),
            }
        }
        Ok(())
    }

    /// A whole file of JSON; null if it does not exist or cannot be read.
    fn json(&mut self, path: &Path) -> Value {
        let read = crate::config::read_file(path).and_then(|text| {
            serde_json::from_str(&rpc::without_lone_surrogates(text.as_deref().unwrap_or("null")))
                .map_err(|error| error.to_string())
        });
        read.unwrap_or_else(|_| {
            self.skip("files that are torn or not JSON", 1);
            Value::Null
        })
    }

    /// The server fills in the project.
    fn recorder(&self, session: &str, program: &str, dir: Option<&Path>) -> Recorder {
        let session = SessionId(session[..session.floor_char_boundary(128)].into());
        let root = dir.map(|dir| {
            Site::of(dir, self.context.user_home.as_deref()).root.to_string_lossy().into_owned()
        });
        let (scope, agent) = (
            Scope { tenant: TenantId::LOCAL, project: ProjectId::GLOBAL },
            format!("{program}-{}", session.short()),
        );
        Recorder {
            actor: Actor { scope, session, agent, root: root.unwrap_or_default() },
            redactor: Redactor::knowing(self.context.env()),
            is_live: false,
        }
    }

    fn add(&mut self, row: Row) -> anyhow::Result<()> {
        self.rows.push(row);
        if self.rows.len() >= BATCH_ROWS { self.send() } else { Ok(()) }
    }

    fn send(&mut self) -> anyhow::Result<()> {
        let stored: Stored = self
            .link
            .client
            .call(IMPORT_EVENTS, &std::mem::take(&mut self.rows))
            .context("the import stopped, and can be run again")?;
        (self.counts.events, self.counts.already_there) =
            (self.counts.events + stored.new, self.counts.already_there + stored.known);
        self.skip("events that hooks have recorded already", stored.recorded_live);
        if self.reported.elapsed() > PROGRESS_INTERVAL {
            warn(&format!("{} events so far", self.counts.events + self.counts.already_there));
            self.reported = Instant::now();
        }
        Ok(())
    }

    /// Returns whether it is a source of any kind.
    fn source(&mut self, source: &Path) -> anyhow::Result<bool> {
        let is_data = ["sessions", "memory", "audit"].iter().any(|name| source.join(name).is_dir())
            && !source.join("projects").is_dir();
        let has_settings = source != self.context.home.path() && installation::is_one(source);
        let transcripts = if has_settings { Vec::new() } else { transcripts::find(source) };
        if is_data || has_settings || !transcripts.is_empty() {
            warn(&format!("reading {}", source.display()));
        }
        if has_settings {
            self.installation(source)?;
        }
        if is_data {
            self.notes(&source.join("memory"))?;
            self.sessions(&source.join("sessions"))?;
            self.audit(source)?;
        }
        transcripts.iter().try_for_each(|file| self.transcript(file))?;
        self.send()?;
        Ok(is_data || has_settings || !transcripts.is_empty())
    }
}

pub(super) fn run(context: &Context, Args { sources }: Args) -> anyhow::Result<ExitCode> {
    let named = sources.iter().map(|source| {
        source.canonicalize().map_err(|error| Misuse(format!("{}: {error}", source.display())))
    });
    let named: Vec<_> = named.collect::<Result<_, _>>()?;
    let claude = Client::of(&CLAUDE_CODE)
        .folder(&context.scope(false))
        .map(|folder| folder.join("projects"));
    let usual = [
        context.user_home.as_ref().map(|home| home.join(".evokore")),
        Some(context.home.path().into()),
        claude,
    ];
    let mut import = Import {
        context,
        link: context.link()?,
        rows: Vec::new(),
        counts: Counts::default(),
        reported: Instant::now(),
    };
    // EVOKORE's own folder is our home, and is open to all, with unredacted files in it.
    if context.remote().is_none() {
        crate::platform::make_private(context.home.path())?;
    }
    let mut is_any = false;
    for source in indexmap::IndexSet::<_>::from_iter(if named.is_empty() {
        usual.into_iter().flatten().collect()
    } else {
        named.clone()
    }) {
        let is_source = import.source(&source)?;
        if !is_source && !named.is_empty() {
            import.fail(&source, "it holds neither EVOKORE's files nor transcripts");
        }
        is_any |= is_source;
    }
    if !is_any {
        bail!("nothing was found to import; name EVOKORE's folder, or a folder of transcripts");
    }
    let Counts { events, notes, settings, already_there, skipped, failed_files } = &import.counts;
    let said = format!(
        "Imported {events} events, {notes} notes and {settings} settings; {already_there} were there already."
    );
    context.output().only(&import.counts, || {
        [said]
            .into_iter()
            .chain(skipped.iter().map(|(cause, count)| format!("Skipped {count}: {cause}.")))
    })?;
    Ok(answer(*failed_files == 0))
}

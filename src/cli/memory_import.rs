//! `evokore memory import`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use serde::Serialize;

use super::answer;
use super::context::Context;
use super::link::Link;
use super::output::warn;
use crate::managers::memory::transfer::Outcome;
use crate::rpc::{self, LineReader, MAX_FRAME_BYTES, Raw};
use crate::server::operator::IMPORT;

/// Each batch is one commit, short enough not to hold up other clients.
const BATCH_ENTRIES: usize = 100;
const BATCH_BYTES: usize = 1 << 20;
const MAX_REPORTED: usize = 20;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Counts {
    imported: usize,
    already_there: usize,
    expired: usize,
    invalid: usize,
}

struct Import {
    link: Link,
    /// "line" or "item", for messages.
    unit: &'static str,
    batch: Vec<(usize, Raw)>,
    batch_bytes: usize,
    counts: Counts,
}

pub(super) fn run(context: &Context, file: Option<PathBuf>) -> anyhow::Result<ExitCode> {
    let mut input: Box<dyn BufRead> = match &file {
        Some(file) => {
            Box::new(BufReader::new(File::open(file).with_context(|| file.display().to_string())?))
        }
        None => Box::new(io::stdin().lock()),
    };
    let bom = input.fill_buf()?.starts_with("\u{feff}".as_bytes());
    input.consume(if bom { 3 } else { 0 });
    let is_array = input.fill_buf()?.trim_ascii_start().starts_with(b"[");
    let unit = if is_array { "item" } else { "line" };
    let mut import = Import {
        link: context.link()?,
        unit,
        batch: Vec::new(),
        batch_bytes: 0,
        counts: Counts::default(),
    };

    if is_array {
        let entries: Vec<Raw> =
            serde_json::from_reader(input).context("the file is not a JSON array")?;
        (1..)
            .zip(entries)
            .try_for_each(|(item, entry)| import.add(item, rpc::on_one_line(&entry)))?;
    } else {
        let mut lines = LineReader::new(input);
        while let Some(line) = lines.blocking_next()? {
            match line.bytes().map(|bytes| (bytes, serde_json::from_slice::<Raw>(bytes))) {
                Some((_, Ok(entry))) => {
                    import.add(lines.line_number(), rpc::on_one_line(&entry))?
                }
                Some((comment, _)) if comment.starts_with(b"#") || comment.starts_with(b"//") => {}
                Some((_, Err(error))) => import.reject(
                    lines.line_number(),
                    &format!("not one JSON object in UTF-8 ({error})"),
                ),
                None => import
                    .reject(lines.line_number(), &format!("over {} MiB", MAX_FRAME_BYTES >> 20)),
            }
        }
    }
    import.send()?;
    let Counts { imported, already_there, expired, invalid } = import.counts;
    context.output().only(&import.counts, || {
        [format!("{imported} imported, {already_there} there already, {expired} expired, {invalid} invalid.")]
    })?;
    Ok(answer(invalid == 0))
}

impl Import {
    fn add(&mut self, number: usize, entry: Raw) -> anyhow::Result<()> {
        if entry.get().len() > MAX_FRAME_BYTES - 1024 {
            self.reject(number, &format!("over {} MiB", MAX_FRAME_BYTES >> 20));
            return Ok(());
        } else if self.batch.len() == BATCH_ENTRIES
            || self.batch_bytes + entry.get().len() > BATCH_BYTES
        {
            self.send()?;
        }
        self.batch_bytes += entry.get().len();
        self.batch.push((number, entry));
        Ok(())
    }

    fn send(&mut self) -> anyhow::Result<()> {
        let (numbers, entries): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.batch).into_iter().unzip();
        self.batch_bytes = 0;
        let Some(first) = numbers.first() else { return Ok(()) };
        let outcomes: Vec<Outcome> =
            (self.link.client.call(IMPORT, &entries)).with_context(|| {
                format!("the import stopped at {} {first}, and can be run again", self.unit)
            })?;
        for (&number, outcome) in numbers.iter().zip(outcomes) {
            match outcome {
                Outcome::Imported => self.counts.imported += 1,
                Outcome::AlreadyThere => self.counts.already_there += 1,
                Outcome::Expired => self.counts.expired += 1,
                Outcome::Invalid(problem) => self.reject(number, &problem),
            }
        }
        Ok(())
    }

    fn reject(&mut self, number: usize, problem: &str) {
        self.counts.invalid += 1;
        if self.counts.invalid <= MAX_REPORTED {
            // serde's position is within the one entry, and would only mislead.
            let problem = problem.replace(" at line 1 column ", " at column ");
            warn(&format!("{} {number} was skipped: {problem}", self.unit));
        }
    }
}

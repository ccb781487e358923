//! Printing for people or for programs. Stored text never reaches a terminal as it is.

use std::io::{self, BufWriter, StdoutLock, Write};

use serde::Serialize;

use crate::policy::redact::{printable, printable_json};
use crate::store::Time;

pub(super) struct Output {
    stdout: BufWriter<StdoutLock<'static>>,
    json: bool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { stdout: BufWriter::with_capacity(64 << 10, io::stdout().lock()), json }
    }

    /// Prints `value` as a line of JSON, or else the lines that `describe` gives.
    pub fn item<L>(
        &mut self,
        value: &(impl Serialize + ?Sized),
        describe: impl FnOnce() -> L,
    ) -> io::Result<()>
    where
        L: IntoIterator<Item: AsRef<str>>,
    {
        if self.json {
            self.stdout.write_all(printable_json(&serde_json::to_string(value)?).as_bytes())?;
            return self.stdout.write_all(b"\n");
        }
        describe()
            .into_iter()
            .try_for_each(|line| writeln!(self.stdout, "{}", printable(line.as_ref())))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }

    /// Prints a command's one result.
    pub fn only<L>(
        mut self,
        value: &(impl Serialize + ?Sized),
        describe: impl FnOnce() -> L,
    ) -> io::Result<()>
    where
        L: IntoIterator<Item: AsRef<str>>,
    {
        self.item(value, describe)?;
        self.flush()
    }
}

pub(super) fn warn(message: &str) {
    for line in message.lines() {
        let _ = writeln!(io::stderr(), "evokore: {}", printable(line));
    }
}

pub(super) fn confirm(question: &str) -> io::Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let reply = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&reply.trim().to_lowercase().as_str()))
}

/// To the second, in the local zone.
pub(super) fn local_time(time: Time) -> String {
    time.timestamp().to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

/// [`local_time`] of RFC 3339 text.
pub(super) fn local_text(time: &str) -> String {
    time.parse::<jiff::Timestamp>().map_or_else(|_| time.into(), |time| local_time(time.into()))
}

//! Running suites, and judging each by its output and its exit status.

use std::io::{self, PipeReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::formats::{Reader, Tally};
use super::{Counts, Kind, MAX_LIST_BYTES, Report, Suite, SuiteReport, fit};
use crate::policy::redact::{Redactor, printable};

const PLAIN_OUTPUT: [(&str, &str); 6] = [
    ("CI", "1"),
    ("NO_COLOR", "1"),
    ("FORCE_COLOR", "0"),
    ("CARGO_TERM_COLOR", "never"),
    ("PY_COLORS", "0"),
    // Else Python holds its output back while it writes to a pipe.
    ("PYTHONUNBUFFERED", "1"),
];
const MAX_ERROR_BYTES: usize = 1000;
const CHUNK_BYTES: usize = 64 << 10;
const QUEUED_CHUNKS: usize = 8;
/// A process that a test left behind may hold the pipe open for ever. So after the runner's exit,
/// reading ends at a pause this long, or after more chunks than the pipe and the queue can hold.
const PAUSE: Duration = Duration::from_millis(500);
const CHUNKS_AFTER_EXIT: usize = 32;

/// Runs the suites in turn. One that fails does not stop the rest.
pub fn run(kind: Kind, suites: &[Suite], echo: &mut dyn Write) -> Report {
    let (mut all, mut reports, mut errors) = (Tally::default(), Vec::new(), Vec::new());
    for suite in suites {
        let mut reader = Reader::new(suite.runner);
        let status = execute(suite, &mut |bytes| {
            // The result is still wanted when nobody watches.
            let _ = echo.write_all(bytes).and_then(|()| echo.flush());
            reader.feed(bytes);
        });
        let (mut tally, last_words) = reader.finish();
        if kind == Kind::Benchmarks {
            // The tests that a runner passes over on its way are no benchmarks.
            let counts = Counts::new(tally.measured, tally.counts.map_or(0, |all| all.failed), 0);
            tally.counts = (counts.total > 0).then_some(counts);
        }
        if let Some(fault) = fault(kind, &status, &tally, &last_words) {
            errors.push(format!("`{}` {fault}", suite.command.join(" ")));
        }
        reports.push(SuiteReport {
            runner: suite.runner,
            dir: suite.dir.to_string_lossy().into(),
            command: suite.command.clone(),
            exit_code: status.ok().and_then(|status| status.code()),
            counts: tally.counts,
        });
        all.merge(tally);
    }
    errors.extend(suites.is_empty().then(|| "there is no suite to run".into()));

    let (mut failures, mut benchmarks) = (Vec::from_iter(all.failures), all.benchmarks);
    let failed = all.counts.map_or(0, |counts| counts.failed);
    let mut room = MAX_LIST_BYTES * 3 / 4;
    fit(&mut reports, &mut { MAX_LIST_BYTES - room });
    fit(&mut failures, &mut room);
    fit(&mut benchmarks, &mut room);
    let error = Redactor::default().text_within(&printable(&errors.join("; ")), MAX_ERROR_BYTES);
    Report {
        kind,
        ok: errors.is_empty() && failed == 0,
        counts: all.counts,
        truncated: reports.len() < suites.len()
            || (failures.len() as u64) < failed
            || (benchmarks.len() as u64) < all.measured,
        failures,
        benchmarks,
        suites: reports,
        error: (!errors.is_empty()).then_some(error),
    }
}

/// What went wrong, other than tests that ran and failed.
fn fault(
    kind: Kind,
    status: &io::Result<ExitStatus>,
    tally: &Tally,
    last_words: &str,
) -> Option<String> {
    let status = match status {
        Ok(status) => status,
        Err(error) => return Some(format!("did not start: {error}")),
    };
    let because = if last_words.is_empty() { String::new() } else { format!(": {last_words}") };
    match (&tally.problem, tally.counts) {
        (Some(problem), _) => Some(problem.clone()),
        (None, None) if status.success() => {
            Some(format!("exited with 0, but no results of {kind} could be read in its output"))
        }
        (None, None) => Some(format!("gave no results ({status}){because}")),
        (None, Some(_)) if status.code().is_none() => Some(format!("did not finish ({status})")),
        (None, Some(Counts { failed: 0, .. })) if !status.success() => {
            Some(format!("failed outside its {kind} ({status}){because}"))
        }
        (None, Some(_)) => None,
    }
}

fn execute(suite: &Suite, output: &mut dyn FnMut(&[u8])) -> io::Result<ExitStatus> {
    let (mut child, pipe) = start(suite)?;
    let (chunks, mut left) = (chunks(pipe), CHUNKS_AFTER_EXIT);
    while left > 0 {
        let has_exited = child.try_wait()?.is_some();
        match chunks.recv_timeout(PAUSE) {
            Ok(chunk) => output(&chunk),
            Err(RecvTimeoutError::Timeout) if !has_exited => {}
            Err(_) => break,
        }
        left -= usize::from(has_exited);
    }
    child.wait()
}

/// Both streams share one pipe, which keeps their order.
fn start(suite: &Suite) -> io::Result<(Child, PipeReader)> {
    let (program, args) =
        suite.command.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
    if !suite.dir.is_dir() {
        return Err(io::Error::other(format!("{} is not a directory", suite.dir.display())));
    }
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new(program);
    command.args(args).current_dir(&suite.dir).envs(PLAIN_OUTPUT).stdin(Stdio::null());
    Ok((command.stdout(writer.try_clone()?).stderr(writer).spawn()?, reader))
}

fn chunks(mut pipe: PipeReader) -> Receiver<Vec<u8>> {
    let (sender, receiver) = crossbeam_channel::bounded(QUEUED_CHUNKS);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            match pipe.read(&mut buffer) {
                Ok(read @ 1..) if sender.send(buffer[..read].to_vec()).is_ok() => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return,
            }
        }
    });
    receiver
}

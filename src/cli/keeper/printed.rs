//! A job's output on its way to the server: whole lines, redacted, and no faster than a set rate.

use std::cell::RefCell;
use std::time::Instant;

use crate::managers::fleet::keeper::{Ending, MAX_RESULT_BYTES, Program};
use crate::policy::redact::Redactor;
use crate::store::MAX_OUTPUT_BYTES;

const BYTES_PER_SECOND: f64 = 256e3;
/// A line is held until it is whole, so that a secret in it is too; but not past this.
const MAX_LINE_BYTES: usize = 64 << 10;
/// Nor after this much silence, as at a prompt.
const PROMPT_PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);

pub(super) struct Printed {
    redactor: Redactor,
    reports: bool,
    state: RefCell<State>,
}

struct State {
    /// The unfinished line of stderr, and of stdout.
    partial: [Vec<u8>; 2],
    lines: Tail,
    stdout: Tail,
    has_news: bool,
    sent: Instant,
    printed: Instant,
}

/// The end of a stream, and how much came before it.
struct Tail {
    bytes: Vec<u8>,
    limit: usize,
    left_out: usize,
}

impl Tail {
    fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), limit, left_out: 0 }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > 3 * self.limit {
            self.left_out += self.bytes.drain(..self.bytes.len() - 2 * self.limit).len();
        }
    }

    /// More than `limit` is redacted, so that the cut does not take the name that marks a secret.
    fn take(&mut self, redactor: &Redactor) -> String {
        if self.bytes.is_empty() {
            return String::new();
        }
        let text = redactor.whole(&String::from_utf8_lossy(&std::mem::take(&mut self.bytes)));
        let (before, kept) =
            text.split_at(text.ceil_char_boundary(text.len().saturating_sub(self.limit)));
        match std::mem::take(&mut self.left_out) + before.len() {
            0 => text,
            left_out => format!("[{left_out} bytes left out]\n{kept}"),
        }
    }
}

/// Where the part of a text ends that can be redacted by itself.
fn whole_part(text: &[u8]) -> usize {
    let line_end = |text: &[u8]| memchr::memrchr2(b'\n', b'\r', text).map_or(0, |at| at + 1);
    let lines = &text[..line_end(text)];
    let open_key = memchr::memmem::rfind(lines, b"-----BEGIN ")
        .filter(|&at| memchr::memmem::find(&lines[at..], b"-----END ").is_none());
    let end = open_key.map_or(lines.len(), |at| line_end(&lines[..at]));
    if text.len() - end > MAX_LINE_BYTES { text.len() } else { end }
}

impl Printed {
    pub fn new(program: &Program) -> Self {
        // Lines leave one by one, so each line of a value is a secret by itself.
        let lines = program.secrets.values().flat_map(|value| value.lines()).enumerate();
        let lines = lines.map(|(number, line)| (number.to_string(), line.into())).collect();
        let state = State {
            partial: Default::default(),
            lines: Tail::new(MAX_OUTPUT_BYTES),
            stdout: Tail::new(MAX_RESULT_BYTES),
            has_news: false,
            sent: Instant::now(),
            printed: Instant::now(),
        };
        Self {
            redactor: Redactor::knowing(&program.env).and(&lines),
            reports: program.reports,
            state: state.into(),
        }
    }

    pub fn add(&self, bytes: &[u8], is_stdout: bool) {
        let State { partial, lines, stdout, has_news, printed, .. } = &mut *self.state.borrow_mut();
        (*has_news, *printed) = (true, Instant::now());
        if is_stdout {
            stdout.add(bytes);
        }
        if !(is_stdout && self.reports) {
            let partial = &mut partial[usize::from(is_stdout)];
            partial.extend_from_slice(bytes);
            let whole = whole_part(partial);
            lines.add(partial.drain(..whole).as_slice());
        }
    }

    pub fn due(&self) -> Option<String> {
        let state = &mut *self.state.borrow_mut();
        for partial in state
            .partial
            .iter_mut()
            .filter(|partial| !partial.is_empty() && state.printed.elapsed() > PROMPT_PATIENCE)
        {
            state.lines.add(&std::mem::take(partial));
            state.has_news = true;
        }
        let allowed = state.sent.elapsed().as_secs_f64() * BYTES_PER_SECOND;
        (state.has_news && state.lines.bytes.len().min(MAX_OUTPUT_BYTES) as f64 <= allowed).then(
            || {
                (state.has_news, state.sent) = (false, Instant::now());
                state.lines.take(&self.redactor)
            },
        )
    }

    /// The rest of its output, and its result.
    pub fn finish(&self) -> Ending {
        let State { partial, lines, stdout, .. } = &mut *self.state.borrow_mut();
        partial.iter().for_each(|rest| lines.add(rest));
        let text = self.redactor.known_only(&String::from_utf8_lossy(&stdout.bytes));
        let exact_result =
            text[text.ceil_char_boundary(text.len().saturating_sub(MAX_RESULT_BYTES))..].to_owned();
        let result = if self.reports { text } else { stdout.take(&self.redactor) };
        Ending { output: lines.take(&self.redactor), result, exact_result, ..Ending::default() }
    }
}

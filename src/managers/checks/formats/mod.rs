//! Reading runners' output a line at a time, in bounded memory. A file for each family of formats.

/// A regular expression that is compiled once, at its first use.
macro_rules! pattern {
    ($text:literal) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new($text).expect("the tests of the formats compile their patterns")
        });
        &*PATTERN
    }};
}

mod cargo;
mod go;
mod javascript;
mod node;
mod python;
mod tally;
#[cfg(test)]
mod tests;

pub(super) use self::tally::Tally;
use super::Runner;

/// No line that carries a result is longer.
const MAX_LINE_BYTES: usize = 4096;

trait Format {
    fn line(&mut self, line: &str, tally: &mut Tally);

    fn end(&mut self, _tally: &mut Tally) {}
}

pub(super) struct Reader {
    formats: Vec<Box<dyn Format>>,
    tally: Tally,
    line: Vec<u8>,
    first_error: Option<String>,
    last_line: String,
}

impl Reader {
    pub fn new(runner: Runner) -> Self {
        let formats: Vec<Box<dyn Format>> = match runner {
            Runner::Cargo => vec![Box::<cargo::Cargo>::default()],
            Runner::Go => vec![Box::<go::Go>::default()],
            Runner::Pytest => vec![Box::<python::Pytest>::default()],
            Runner::Unittest => vec![Box::<python::Unittest>::default()],
            // A script may run anything, and several things. Each format knows its own lines.
            Runner::Node | Runner::Custom => vec![
                Box::<cargo::Cargo>::default(),
                Box::<go::Go>::default(),
                Box::<python::Pytest>::default(),
                Box::<python::Unittest>::default(),
                Box::<node::Tap>::default(),
                Box::<node::Spec>::default(),
                Box::<javascript::Jest>::default(),
                Box::<javascript::Vitest>::default(),
                Box::<javascript::Mocha>::default(),
            ],
        };
        let tally = Tally::default();
        Self { formats, tally, line: Vec::new(), first_error: None, last_line: String::new() }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece.iter().take(MAX_LINE_BYTES - self.line.len()));
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let raw = String::from_utf8_lossy(&self.line);
        // Some projects force colour. A terminal would show only what follows a carriage return.
        let plain = pattern!(r"\x1b\[[0-9;?]*[A-Za-z]").replace_all(&raw, "");
        let line = plain.trim_end().rsplit('\r').next().unwrap_or_default();
        for format in &mut self.formats {
            format.line(line, &mut self.tally);
        }
        if self.first_error.is_none() && pattern!(r"^\s*\w*(?:Error|error|ERROR):").is_match(line) {
            self.first_error = Some(line.trim().into());
        }
        if !line.is_empty() {
            line.trim().clone_into(&mut self.last_line);
        }
        self.line.clear();
    }

    /// What was read, and the line most likely to explain a failure that it does not.
    pub fn finish(mut self) -> (Tally, String) {
        self.end_line();
        for format in &mut self.formats {
            format.end(&mut self.tally);
        }
        (self.tally, self.first_error.unwrap_or(self.last_line))
    }
}

fn groups<'a, const N: usize>(pattern: &regex::Regex, line: &'a str) -> Option<[&'a str; N]> {
    // Most lines match nothing, and this spares them an allocation.
    let found = pattern.is_match(line).then(|| pattern.captures(line))??;
    Some(std::array::from_fn(|at| found.get(at + 1).map_or("", |group| group.as_str())))
}

/// The sum of the numbers that stand before these words, in a line such as `2 failed, 1 passed`.
fn number_of(words: &[&str], line: &str) -> u64 {
    let pairs = pattern!(r"([0-9]+) ([a-z]+)").captures_iter(line);
    pairs.filter(|pair| words.contains(&&pair[2])).map(|pair| number(&pair[1])).sum()
}

/// Small enough that sums cannot overflow.
fn number(digits: &str) -> u64 {
    digits.parse::<u32>().map_or(0, u64::from)
}

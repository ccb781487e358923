//! What is measured, and how.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub const WRITERS: usize = 8;
pub const WRITES_EACH: usize = 500;
pub const RESULTS: usize = 10;
const MAX_SAMPLES: usize = 300;
const MIN_SAMPLES: usize = 5;
const TIME_FOR_A_ROW: Duration = Duration::from_secs(4);

pub type Figures = BTreeMap<Row, f64>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Row {
    Search,
    SearchAfterWrite,
    Store,
    Claim,
    EightWriters,
    Pipelined,
    Start,
    FreshMemory,
    IdleMemory,
    ClientMemory,
}

impl Row {
    pub fn label(self) -> &'static str {
        match self {
            Self::Search => "Search, top 10",
            Self::SearchAfterWrite => "Search, just after a write",
            Self::Store => "One store",
            Self::Claim => "One claim, with as many held",
            Self::EightWriters => "Stores by 8 processes",
            Self::Pipelined => "Stores pipelined",
            Self::Start => "Launch to tool list, no server running",
            Self::FreshMemory => "Server's private memory, fresh",
            Self::IdleMemory => "Server's private memory, idle after the run",
            Self::ClientMemory => "Private memory of each further client",
        }
    }

    fn is_rate(self) -> bool {
        matches!(self, Self::EightWriters | Self::Pipelined)
    }

    pub fn show(self, figure: f64) -> String {
        match self {
            _ if self.is_rate() => format!("{figure:.0}/s"),
            Self::FreshMemory | Self::IdleMemory | Self::ClientMemory => format!("{figure:.1} MB"),
            _ => format!("{figure:.2} ms"),
        }
    }

    /// Above 1 where evokore is better.
    pub fn advantage(self, ours: f64, theirs: f64) -> f64 {
        if self.is_rate() { ours / theirs } else { theirs / ours }
    }
}

pub fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    let result = work();
    let taken = start.elapsed();
    drop(result);
    taken
}

/// The median, in milliseconds, of what `sample` returns for 0, 1, 2…
pub fn median_ms(sample: impl FnMut(usize) -> Duration) -> f64 {
    median(MIN_SAMPLES, TIME_FOR_A_ROW, sample)
}

/// The same, of only one sample if that takes all the time.
pub fn median_ms_within(limit: Duration, sample: impl FnMut(usize) -> Duration) -> f64 {
    median(1, limit, sample)
}

fn median(least: usize, limit: Duration, sample: impl FnMut(usize) -> Duration) -> f64 {
    let start = Instant::now();
    let rounds = (0..MAX_SAMPLES).take_while(|&n| n < least || start.elapsed() < limit);
    let mut samples: Vec<_> = rounds.map(sample).collect();
    samples.sort();
    samples[samples.len() / 2].as_secs_f64() * 1000.0
}

pub fn per_second(count: usize, taken: Duration) -> f64 {
    count as f64 / taken.as_secs_f64()
}

/// Anonymous resident memory, which leaves out the executable and mapped files. Linux only.
pub fn private_mb(pid: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

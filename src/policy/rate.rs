//! Rate limits, and holding back a caller that keeps repeating a failing call.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::config::Rate;

/// This many failures of one call within the window hold it back for as long again.
const MAX_FAILURES: usize = 5;
const FAILURE_WINDOW: Duration = Duration::from_secs(10);

/// Token buckets by name. Each starts full.
#[derive(Default)]
pub struct Buckets(HashMap<String, (f64, Instant)>);

impl Buckets {
    /// Takes a call from every bucket or from none. A refusal has the place of the limit that
    /// needs the longest wait, and that wait.
    pub fn take(
        &mut self,
        limits: &[(String, Rate)],
        now: Instant,
    ) -> Result<(), (usize, Duration)> {
        let level = |(name, rate): &(String, Rate)| {
            let refilled = |(level, at): &(f64, Instant)| {
                level + now.duration_since(*at).as_secs_f64() * rate.per_second
            };
            self.0.get(name).map_or(f64::INFINITY, refilled).min(rate.burst.max(1.0))
        };
        let levels: Vec<_> = limits.iter().map(level).collect();
        let waits =
            levels.iter().zip(limits).map(|(level, (_, rate))| (1.0 - level) / rate.per_second);
        if let Some((at, wait)) =
            waits.enumerate().filter(|(_, wait)| *wait > 0.0).max_by(|a, b| a.1.total_cmp(&b.1))
        {
            return Err((at, Duration::try_from_secs_f64(wait).unwrap_or(Duration::MAX)));
        }
        self.0.extend(
            limits.iter().zip(levels).map(|((name, _), level)| (name.clone(), (level - 1.0, now))),
        );
        Ok(())
    }
}

/// One caller's recent failures, by a hash of the call.
#[derive(Default)]
pub struct Failures(HashMap<blake3::Hash, Vec<Instant>>);

impl Failures {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn note(&mut self, call: blake3::Hash, failed: bool, now: Instant) {
        let mut times = self.0.remove(&call).unwrap_or_default();
        self.0.retain(|_, times| times.last().is_some_and(|last| now - *last < FAILURE_WINDOW));
        if failed {
            times.retain(|time| now - *time < FAILURE_WINDOW);
            times.push(now);
            self.0.insert(call, times);
        }
    }

    /// How long the call must wait, if it must.
    pub fn hold(&self, call: &blake3::Hash, now: Instant) -> Option<Duration> {
        let last = self.0.get(call).filter(|times| times.len() >= MAX_FAILURES)?.last()?;
        FAILURE_WINDOW.checked_sub(now - *last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_refill_and_a_refusal_takes_from_none() {
        let limit = |name: &str, burst| (name.to_owned(), Rate { burst, per_second: 0.5 });
        let (both, start, mut buckets) =
            ([limit("tool", 1.0), limit("server", 2.0)], Instant::now(), Buckets::default());
        assert_eq!(buckets.take(&both, start), Ok(()));
        assert_eq!(buckets.take(&both, start), Err((0, Duration::from_secs(2))));
        assert_eq!(buckets.take(&both[1..], start), Ok(()));
        assert_eq!(
            buckets.take(&both, start + Duration::from_secs(1)).unwrap_err().1,
            Duration::from_secs(1)
        );
        assert_eq!(buckets.take(&both, start + Duration::from_secs(2)), Ok(()));
    }

    #[test]
    fn only_a_tight_loop_of_failures_is_held_back() {
        let (call, start) = (blake3::hash(b"call"), Instant::now());
        for (pause, held) in [(1, true), (3, false)] {
            let mut failures = Failures::default();
            let times: Vec<_> = (0..5).map(|n| start + Duration::from_secs(n * pause)).collect();
            times.iter().for_each(|&time| failures.note(call, true, time));
            assert_eq!(failures.hold(&call, times[4]).is_some(), held);
            assert_eq!(failures.hold(&call, times[4] + FAILURE_WINDOW * 2), None);
        }
    }
}

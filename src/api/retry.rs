//! The one retry policy: how long to wait before trying again. Every interval has jitter, so that
//! agents that failed together do not return together.

use std::time::{Duration, Instant};

use backoff::backoff::Backoff as _;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

/// The pause before a blocked step tries again.
pub const SLOW: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub enum Pace {
    /// For the probe that must notice the API at once: never more than 300 ms.
    Eager,
    /// For everything else: about 5 s, and later a tenth of the time spent failing, up to [`SLOW`].
    Patient,
}

impl Pace {
    fn longest(self, failing_for: Duration) -> Duration {
        match self {
            Self::Eager => Duration::from_millis(200),
            Self::Patient => (failing_for / 10).clamp(Duration::from_secs(5), SLOW),
        }
    }
}

pub struct Retry {
    pace: Pace,
    intervals: ExponentialBackoff,
    failing_since: Option<Instant>,
}

impl Retry {
    pub fn new(pace: Pace) -> Self {
        let intervals = ExponentialBackoffBuilder::new()
            .with_initial_interval(Duration::from_millis(50))
            .with_multiplier(1.5)
            .with_randomization_factor(0.5)
            .with_max_elapsed_time(None)
            .build();
        Self { pace, intervals, failing_since: None }
    }

    /// Notes a failure, and returns the time until the next attempt.
    pub fn pause(&mut self) -> Duration {
        let longest = self.pace.longest(self.failing_since.get_or_insert_with(Instant::now).elapsed());
        self.intervals.max_interval = longest;
        self.intervals.next_backoff().unwrap_or(longest)
    }

    pub fn failing_for(&self) -> Duration {
        self.failing_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn reset(&mut self) {
        self.intervals.reset();
        self.failing_since = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_eager_pace_has_jitter_and_stays_well_under_half_a_second() {
        let mut retry = Retry::new(Pace::Eager);
        let pauses: std::collections::BTreeSet<_> = (0..1000).map(|_| retry.pause()).collect();
        assert!(pauses.len() > 900);
        assert!(pauses.last().unwrap() <= &Duration::from_millis(301));
    }

    #[test]
    fn only_the_patient_pace_slows_down_in_a_long_failure() {
        let longest = |pace: Pace| {
            [0, 200, 86_400].map(|seconds| pace.longest(Duration::from_secs(seconds)).as_millis())
        };
        assert_eq!((longest(Pace::Eager), longest(Pace::Patient)), ([200; 3], [5000, 20_000, 60_000]));
    }
}

//! The one retry policy: how long to wait before trying again.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff as _;

use crate::clock::Instant;

/// The pause before a blocked step tries again.
pub const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// By then the pauses have passed [`MAX_RETRY_INTERVAL`].
const LAST_GROWTH: u32 = 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pace {
    /// For the probe that must notice the API at once: never more than 300 ms, with jitter.
    Eager,
    /// For everything else: about 5 s, and later a tenth of the time spent failing, up to [`MAX_RETRY_INTERVAL`].
    Patient,
}

impl Pace {
    fn longest(self, failing_for: Duration) -> Duration {
        match self {
            Self::Eager => Duration::from_millis(200),
            Self::Patient => (failing_for / 10).clamp(Duration::from_secs(5), MAX_RETRY_INTERVAL),
        }
    }
}

/// Failures in a row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Backoff {
    pub since: Instant,
    /// How many pauses have been taken.
    pub retries: u32,
}

impl Backoff {
    pub fn new(since: Instant) -> Self {
        Self { since, retries: 0 }
    }

    /// The time until the next attempt. The caller adds jitter.
    pub fn pause(&mut self, pace: Pace, now: Instant) -> Duration {
        let longest = pace.longest(now - self.since);
        let mut intervals = ExponentialBackoffBuilder::new()
            .with_initial_interval(FIRST_PAUSE)
            .with_multiplier(1.5)
            .with_max_interval(longest)
            .with_max_elapsed_time(None)
            .build();
        for _ in 0..self.retries.min(LAST_GROWTH) {
            // What it returns has the crate's own jitter, which no test could replay.
            intervals.next_backoff();
        }
        self.retries = self.retries.saturating_add(1);
        intervals.current_interval
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{clock, random};

    #[test]
    fn the_eager_pace_has_jitter_and_stays_well_under_half_a_second() {
        let mut backoff = Backoff::new(clock::now());
        let pauses: std::collections::BTreeSet<_> =
            (0..1000).map(|_| random::jitter(backoff.pause(Pace::Eager, clock::now()))).collect();
        assert!(pauses.len() > 900);
        assert!(pauses.last().unwrap() <= &Duration::from_millis(301));
    }

    #[test]
    fn only_the_patient_pace_slows_down_in_a_long_failure() {
        let longest = |pace: Pace| {
            let mut backoff = Backoff { since: clock::now(), retries: u32::MAX };
            [0, 200, 86_400]
                .map(|seconds| backoff.pause(pace, backoff.since + Duration::from_secs(seconds)).as_millis())
        };
        assert_eq!((longest(Pace::Eager), longest(Pace::Patient)), ([200; 3], [5000, 20_000, 60_000]));
    }
}

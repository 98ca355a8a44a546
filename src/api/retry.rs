//! Exponential backoff. Everything that waits longer after each failure uses this, with a [`Policy`] of its own.

use std::time::Duration;

use backoff::backoff::Backoff as _;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

use crate::clock::Instant;

/// The longest pause between two tries of a request, and the pause before a blocked step tries again.
pub const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub struct Policy {
    first: Duration,
    factor: f64,
    max: Duration,
    /// No pause is longer than this until the failure has lasted ten times as long.
    early_max: Duration,
    /// The pauses start anew after this long without a failure.
    reset_after: Duration,
}

impl Policy {
    /// For the probe, which must notice the API at once.
    pub const PROBE: Self = Self::new(Duration::from_millis(50), 1.5, Duration::from_millis(200));
    /// For other requests. The pauses grow to 5 s, and later to a tenth of the time spent failing.
    pub const REQUEST: Self =
        Self { max: MAX_RETRY_INTERVAL, early_max: Duration::from_secs(5), ..Self::PROBE };

    pub const fn new(first: Duration, factor: f64, max: Duration) -> Self {
        Self { first, factor, max, early_max: max, reset_after: Duration::MAX }
    }

    pub const fn seconds(first: u64, factor: f64, max: u64) -> Self {
        Self::new(Duration::from_secs(first), factor, Duration::from_secs(max))
    }

    pub const fn reset_after(self, reset_after: Duration) -> Self {
        Self { reset_after, ..self }
    }
}

/// Failures in a row.
#[derive(Debug, Clone)]
pub struct Backoff {
    policy: Policy,
    intervals: ExponentialBackoff,
    pub since: Instant,
    /// How many pauses have been taken.
    pub retries: u32,
    /// When the last pause ends.
    pub until: Instant,
}

impl Backoff {
    pub fn new(policy: Policy, since: Instant) -> Self {
        let intervals = ExponentialBackoffBuilder::new()
            .with_initial_interval(policy.first)
            .with_multiplier(policy.factor)
            .with_max_interval(policy.max)
            .with_max_elapsed_time(None)
            .build();
        Self { policy, intervals, since, retries: 0, until: since }
    }

    /// Counts a failure, and returns the time until the next attempt. It has no jitter.
    pub fn pause(&mut self, now: Instant) -> Duration {
        if now - self.until >= self.policy.reset_after {
            *self = Self::new(self.policy, now);
        }
        let max = ((now - self.since) / 10).max(self.policy.early_max);
        let pause = self.intervals.current_interval.min(max);
        // What this returns has the crate's own jitter, which the simulation could not replay.
        self.intervals.next_backoff();
        self.retries = self.retries.saturating_add(1);
        self.until = now + pause;
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{clock, random};

    #[test]
    fn a_probes_pauses_have_jitter_and_stay_well_under_half_a_second() {
        let mut backoff = Backoff::new(Policy::PROBE, clock::now());
        let pauses: std::collections::BTreeSet<_> =
            (0..1000).map(|_| random::jitter(backoff.pause(clock::now()))).collect();
        assert!(pauses.len() > 900);
        assert!(pauses.last().unwrap() <= &Duration::from_millis(301));
    }

    #[test]
    fn requests_slow_down_in_a_long_failure_and_probes_do_not() {
        let longest = |policy| {
            let mut backoff = Backoff::new(policy, clock::now());
            (0..100).for_each(|_| _ = backoff.pause(backoff.since));
            [0, 200, 86_400]
                .map(|seconds| backoff.pause(backoff.since + Duration::from_secs(seconds)).as_millis())
        };
        assert_eq!((longest(Policy::PROBE), longest(Policy::REQUEST)), ([200; 3], [5000, 20_000, 60_000]));
    }
}

//! The one retry policy: how long to wait before trying again. Every interval has jitter, so that
//! agents that failed together do not return together.

use std::time::Duration;

use backoff::backoff::Backoff as _;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

/// The pause before a blocked step tries again.
pub const SLOW: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub enum Pace {
    /// For the probe that must notice the API at once: never more than 300 ms.
    Eager,
    /// For everything else: up to about 5 s.
    Patient,
}

pub struct Retry(ExponentialBackoff);

impl Retry {
    pub fn new(pace: Pace) -> Self {
        let longest = match pace {
            Pace::Eager => Duration::from_millis(200),
            Pace::Patient => Duration::from_secs(5),
        };
        Self(
            ExponentialBackoffBuilder::new()
                .with_initial_interval(Duration::from_millis(50))
                .with_multiplier(1.5)
                .with_randomization_factor(0.5)
                .with_max_interval(longest)
                .with_max_elapsed_time(None)
                .build(),
        )
    }

    pub fn pause(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    pub fn reset(&mut self) {
        self.0.reset();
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
}

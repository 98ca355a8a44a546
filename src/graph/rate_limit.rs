//! The limiter for every write that may be repeated: a burst is allowed, and then one write an interval.

use std::time::Duration;

use crate::clock::Instant;

#[derive(Clone, Copy)]
pub struct Rate {
    pub burst: u32,
    pub interval: Duration,
    /// The whole burst is allowed again after one interval without a write, and nothing before that.
    pub refills_at_once: bool,
}

/// The recent writes that count against a [`Rate`].
#[derive(Clone, Copy)]
pub struct RateLimiter {
    pub writes: u32,
    pub first: Instant,
    /// When the whole burst is allowed again.
    pub refilled_at: Instant,
}

impl Rate {
    /// Counts one more write.
    pub fn count(&self, earlier: Option<RateLimiter>, now: Instant) -> RateLimiter {
        let unused = RateLimiter { writes: 0, first: now, refilled_at: now };
        let earlier = earlier.filter(|earlier| earlier.refilled_at > now).unwrap_or(unused);
        let refilled_at = if self.refills_at_once { now } else { earlier.refilled_at } + self.interval;
        RateLimiter { writes: earlier.writes + 1, refilled_at, ..earlier }
    }

    /// When the next write is allowed, unless it is allowed now.
    pub fn next_allowed(&self, limiter: &RateLimiter, now: Instant) -> Option<Instant> {
        let credit = if self.refills_at_once { Duration::ZERO } else { self.interval * (self.burst - 1) };
        let wait = (limiter.refilled_at - now).saturating_sub(credit);
        (limiter.writes >= self.burst && !wait.is_zero()).then(|| now + wait)
    }
}

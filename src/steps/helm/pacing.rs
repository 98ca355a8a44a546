//! When a release that has failed is tried again.

use std::time::Duration;

use crate::clock::Instant;
use crate::helm::Failure;

/// The first pause and the longest. It doubles in between.
const AFTER_INTERRUPTION: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
const AFTER_FAILURE: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(900)];

#[derive(Clone)]
pub struct Pause {
    pub failure: Failure,
    pub length: Duration,
    pub until: Instant,
}

impl Pause {
    pub fn after(failure: Failure, earlier: Option<&Self>, now: Instant) -> Self {
        let [first, longest] = if failure.may_pass { AFTER_INTERRUPTION } else { AFTER_FAILURE };
        let earlier = earlier.filter(|earlier| earlier.failure.may_pass == failure.may_pass);
        let length = earlier.map_or(first, |earlier| (earlier.length * 2).min(longest));
        Self { failure, length, until: now + length }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock;

    #[test]
    fn pauses_double_up_to_a_limit_and_start_anew_for_another_kind_of_failure() {
        let mut pause = None;
        let lengths = [[true; 8], [false; 8]].concat().into_iter().map(|may_pass| {
            let next =
                Pause::after(Failure { may_pass, ..Failure::interrupted("") }, pause.as_ref(), clock::now());
            pause.insert(next).length.as_secs()
        });
        assert_eq!(
            Vec::from_iter(lengths),
            [1, 2, 4, 8, 16, 32, 60, 60, 60, 120, 240, 480, 900, 900, 900, 900]
        );
    }
}

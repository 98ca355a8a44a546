//! An agent that stands down holds only while the version in force has been applied in full, and its
//! objects exist.

use std::cell::Cell;
use std::time::Duration;

use crate::clock::{self, Instant};
use crate::graph::{Obstacle, Reason, StepContext};
use crate::input::text;
use crate::manifests::record::Record;

/// How long another agent may take over an upgrade or a repair before that counts against this node.
pub const STANDBY_GRACE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Standby {
    lacking_since: Cell<Option<Instant>>,
}

impl Standby {
    pub fn judge(
        &self,
        context: &StepContext,
        record: &Record,
        own_revision: u64,
        missing: &[String],
    ) -> Result<String, Reason> {
        let Record { agent, revision, .. } = record;
        let at = if *revision == own_revision { String::new() } else { format!(" at revision {revision}") };
        // The version itself is not shown: it would let a reader test guesses at a Secret's data.
        let standing = format!("stands down, as the version of {agent}{at} is in force");
        let earlier = self.lacking_since.take();
        let lack = match (record.complete, missing) {
            (true, []) => return Ok(standing),
            (true, _) => format!("it lacks {}", text::some_of(missing, ", ")),
            (false, _) => "it has not been applied in full".to_owned(),
        };
        let since = earlier.unwrap_or_else(clock::now);
        self.lacking_since.set(Some(since));
        let left = STANDBY_GRACE_PERIOD.saturating_sub(clock::since(since));
        let is_recent = context.has_held && !left.is_zero();
        if is_recent {
            context.recheck_in(left);
        }
        Err(Obstacle::Superseded { standing, lack, revision: revision.saturating_add(1), is_recent }.into())
    }
}

//! An agent that stands down holds only while the version in force has been applied in full, and its
//! objects exist.

use std::time::Duration;

use crate::clock::Instant;
use crate::graph::{Assessment, Context, ReasonKind};
use crate::input::text;
use crate::manifests::record::Record;

/// How long another agent may take over an upgrade or a repair before that counts against this node.
pub const STANDBY_GRACE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Standby {
    pub own_revision: u64,
    lacking_since: Option<Instant>,
}

impl Standby {
    pub fn new(own_revision: u64) -> Self {
        Self { own_revision, lacking_since: None }
    }

    pub fn assess(&mut self, record: &Record, missing: &[String], context: &Context) -> Assessment {
        let Record { agent, revision, .. } = record;
        let at =
            if *revision == self.own_revision { String::new() } else { format!(" at revision {revision}") };
        // The version itself is not shown: it would let a reader test guesses at a Secret's data.
        let standing = format!("stands down, as the version of {agent}{at} is in force");
        let since = self.lacking_since.take().unwrap_or(context.now);
        let lack = match (record.complete, missing) {
            (true, []) => return Assessment::holds(standing),
            (true, _) => format!("it lacks {}", text::some_of(missing, ", ")),
            (false, _) => "it has not been applied in full".to_owned(),
        };
        self.lacking_since = Some(since);
        let grace_end =
            Some(since + STANDBY_GRACE_PERIOD).filter(|end| context.has_held && context.now < *end);
        let kind = if grace_end.is_some() { ReasonKind::Settling } else { ReasonKind::Waiting };
        let next = revision.saturating_add(1);
        let remedy =
            format!("start or mend that agent, or set revision = {next} here to put this version in force");
        let reason = kind.reason("version-superseded", format!("{standing}, but {lack}"), remedy);
        reason.showing_remedy().until(grace_end).into()
    }
}

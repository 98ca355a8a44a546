//! Which change a rollback of several sites undoes, and which sites have it. There is no I/O here.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, SystemTime};

use crate::site::{Generation, Head};

/// A change that is dated later than this from now was made by a machine whose clock is wrong.
const MAX_CLOCK_SKEW: Duration = Duration::from_hours(1);

/// One site's latest generation that is no rollback.
pub struct LastChange {
    generation: Generation,
    /// The content before it had another `version`.
    has_new_version: bool,
}

impl LastChange {
    /// A site's first content is no change, as there is nothing to go back to.
    fn of(head: &Head) -> Option<Self> {
        let generation = head.last_change()?.clone();
        let before = head
            .generations
            .iter()
            .rfind(|kept| kept.number < generation.number && kept.digest != generation.digest)?;
        let has_new_version = generation.version.is_some() && before.version != generation.version;
        Some(Self { generation, has_new_version })
    }

    /// The latest at any of these sites.
    ///
    /// A site that has had two rollouts shows their order. Only otherwise do the times decide, as they are by different clocks.
    pub fn among(heads: &[&Head], now: SystemTime) -> Option<Self> {
        let mut superseded = BTreeSet::new();
        for (head, last) in heads.iter().filter_map(|head| Some((head, head.last_change()?))) {
            let earlier = head
                .generations
                .iter()
                .filter(|kept| kept.number < last.number && kept.rollout != last.rollout);
            superseded.extend(earlier.filter_map(|kept| kept.rollout.as_ref()));
        }
        heads.iter().filter_map(|head| Self::of(head)).max_by_key(|Self { generation, .. }| {
            let is_superseded = generation.rollout.as_ref().is_some_and(|id| superseded.contains(id));
            let time =
                humantime::parse_rfc3339(&generation.time).ok().filter(|time| *time <= now + MAX_CLOCK_SKEW);
            (!is_superseded, time)
        })
    }

    /// Whether it is this site's last change too. That is so if one rollout made both, or if both brought the same new version.
    pub fn is_last_in(&self, head: &Head) -> bool {
        Self::of(head).is_some_and(|other| {
            let is_same_version = self.has_new_version
                && other.has_new_version
                && self.generation.version == other.generation.version;
            is_same_version || self.id() == other.id()
        })
    }

    /// It covers Secrets' data, so it is never shown.
    pub fn id(&self) -> String {
        self.generation.rollout.clone().unwrap_or_else(|| self.generation.identity())
    }
}

/// Such as `version 1.2, from push on laptop at 2027-01-11T14:03:05Z`.
impl fmt::Display for LastChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Generation { version, origin, time, .. } = &self.generation;
        match version {
            Some(version) => write!(f, "version {version}, from {origin} at {time}"),
            None => write!(f, "the one from {origin} at {time}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_sites_that_have_the_latest_change_go_back() {
        for (what, sites, expected) in [
            ("a push that stopped", ["a b:byX:at1 c:byY:at2", "a b:byX:at1", "a b:byX:at1"], "x--"),
            ("by a slow clock", ["a b:byX:at5 c:byY:at2", "a b:byX:at5", "a b:byX:at5"], "x--"),
            ("a whole push", ["a b:byX:at1", "a c:byX:at2", "a d:byX:at2"], "xxx"),
            ("a second rollback", ["a b:byX:at1 a:rollback", "a b:byX:at1", "a"], "xx-"),
            ("a canary that has failed", ["a:byX b:byY:failed a:rollback", "a:byX", "a:byX"], "x--"),
            ("a version in two pushes", ["a:v1 b:v2:byX:at1", "a:v1 c:v2:byY:at2", "a:v1"], "xx-"),
            ("a version that stayed", ["a:v1 b:v2:byX c:v2:byY", "a:v1 b:v2:byX", "a:v1 b:v2:byX"], "x--"),
            ("a version by new images", ["a:v1 b:v2:at3", "a:v1 c:v2:at4", "a:v1:at1"], "xx-"),
            ("a site that was installed since", ["a b:byX:at1", "a b:byX:at1", "b:at2"], "xx-"),
            ("a node's clock in the future", ["a b:at99999", "a b:byX:at1", "a b:byX:at1"], "-xx"),
        ] {
            let heads = sites.map(Head::sketch);
            let change = LastChange::among(&heads.each_ref(), SystemTime::UNIX_EPOCH).unwrap();
            let marks = heads.iter().map(|head| if change.is_last_in(head) { 'x' } else { '-' });
            assert_eq!(String::from_iter(marks), expected, "{what}");
        }
    }
}

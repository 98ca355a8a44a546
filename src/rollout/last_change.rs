//! Which change a rollback of several sites undoes, and which sites have it. There is no I/O here.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, SystemTime};

use crate::site::{Generation, Head};

/// A generation that is dated further ahead than this was made by a machine whose clock is wrong.
const MAX_CLOCK_SKEW: Duration = Duration::from_hours(1);
/// For this long after a change or a rollback, the person who made it is taken to mean that one.
const RECENT: Duration = Duration::from_hours(1);

/// One site's latest generation that is no rollback.
pub struct LastChange {
    generation: Generation,
    /// It is the same at all sites that have the change: the new version if it brought one, and otherwise the rollout.
    /// It may be derived from Secret data, so it is never shown.
    pub key: String,
}

fn version_key(generation: &Generation) -> Option<String> {
    generation.version.as_ref().map(|version| format!("version {version}"))
}

fn rollout_key(generation: &Generation) -> String {
    generation.rollout.clone().unwrap_or_else(|| generation.identity())
}

fn time_of(generation: &Generation, now: SystemTime) -> Option<SystemTime> {
    humantime::parse_rfc3339(&generation.time).ok().filter(|time| *time <= now + MAX_CLOCK_SKEW)
}

fn is_recent(generation: &Generation, now: SystemTime) -> bool {
    time_of(generation, now).is_some_and(|time| time + RECENT > now)
}

impl LastChange {
    /// A site's first content is no change, as there is nothing to go back to.
    fn of(head: &Head) -> Option<Self> {
        let generation = head.last_change()?.clone();
        let before = head.content_before(&generation)?;
        let new_version = version_key(&generation).filter(|_| before.version != generation.version);
        Some(Self { key: new_version.unwrap_or_else(|| rollout_key(&generation)), generation })
    }

    /// The latest at any of these sites.
    ///
    /// A site that has had two changes shows their order. The times decide only where no site does, or where two sites disagree.
    /// Times are by different clocks, and a site that catches up gets an old change late.
    pub fn among(heads: &[&Head], now: SystemTime) -> Option<Self> {
        let changes = Vec::from_iter(heads.iter().filter_map(|head| Some((head, Self::of(head)?))));
        let mut earlier_and_later = BTreeSet::new();
        for (head, last) in &changes {
            let earlier = head.generations.iter().filter(|kept| kept.number < last.generation.number);
            let keys = earlier.flat_map(|kept| version_key(kept).into_iter().chain([rollout_key(kept)]));
            earlier_and_later.extend(keys.map(|key| (key, last.key.clone())));
        }
        let is_undisputed = |(earlier, later): &&(String, String)| {
            !earlier_and_later.contains(&(later.clone(), earlier.clone()))
        };
        let superseded =
            BTreeSet::from_iter(earlier_and_later.iter().filter(is_undisputed).map(|(earlier, _)| earlier));
        let changes = changes.into_iter().map(|(_, change)| change);
        changes.max_by_key(|change| (!superseded.contains(&change.key), time_of(&change.generation, now)))
    }

    /// Whether it is this site's last change too.
    pub fn is_last_in(&self, head: &Head) -> bool {
        Self::of(head).is_some_and(|other| {
            self.key == other.key || rollout_key(&self.generation) == rollout_key(&other.generation)
        })
    }

    /// Whether it may be undone although some sites cannot be read. One of those may be a canary that a later change has cut off.
    /// All other sites would then go back from a good change.
    pub fn is_safe_to_undo(&self, heads: &[&Head], is_first_site_unread: bool, now: SystemTime) -> bool {
        let mut actives = heads.iter().filter(|head| self.is_last_in(head)).filter_map(|head| head.active());
        let is_confirmed =
            actives.any(|active| active.is_rollback && active.rollout.is_some() && is_recent(active, now));
        is_confirmed || (is_recent(&self.generation, now) && !is_first_site_unread)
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
            ("a corrected push", ["a:v1 b:v2:byX:at1", "a:v1 c:v2:byX:failed d:v2:byY:at2", "a:v1"], "xx-"),
            ("a version that stayed", ["a:v1 b:v2:byX c:v2:byY", "a:v1 b:v2:byX", "a:v1 b:v2:byX"], "x--"),
            ("a version by new images", ["a:v1 b:v2:at3", "a:v1 c:v2:at4", "a:v1:at1"], "xx-"),
            ("a late catch-up", ["a:v1 b:v2:byX c:v3:byY:at5", "a:v1 b:v2:byX", "a:v1 b:v2:byZ:at9"], "x--"),
            ("a downgrade that stopped", ["a:v1 b:v2:at1 a:v1:at2", "a:v1 b:v2:at1", "y:v0.1 z:v0.2"], "x--"),
            ("a site that was installed since", ["a b:byX:at1", "a b:byX:at1", "b:at2"], "xx-"),
            ("a node's clock in the future", ["a b:at99999", "a b:byX:at1", "a b:byX:at1"], "-xx"),
        ] {
            let heads = sites.map(Head::sketch);
            let change = LastChange::among(&heads.each_ref(), SystemTime::UNIX_EPOCH).unwrap();
            let marks = heads.iter().map(|head| if change.is_last_in(head) { 'x' } else { '-' });
            assert_eq!(String::from_iter(marks), expected, "{what}");
        }
    }

    #[test]
    fn with_a_site_unread_only_a_recent_change_or_one_that_a_person_has_begun_to_undo_is_undone() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(9000);
        for (history, is_first_site_unread, expected) in [
            ("a b:byX:at8000", false, true),
            ("a b:byX:at8000", true, false),
            ("a b:byX:at1", false, false),
            ("a b:byX:at1 a:rollback:byR:at8000", true, true),
            ("a b:byX:at1 a:rollback:byR:at2", false, false),
            ("a b:byX:at1:failed a:rollback:at8000", false, false),
        ] {
            let head = Head::sketch(history);
            let change = LastChange::of(&head).unwrap();
            assert_eq!(change.is_safe_to_undo(&[&head], is_first_site_unread, now), expected, "{history}");
        }
    }
}

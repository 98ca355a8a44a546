//! Events, and how recent something is.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::api::wire::event::Warning;

/// What may be no more than a slow start counts as a fault after this long.
pub const STARTUP_GRACE_PERIOD: Duration = Duration::from_secs(60);

/// Whether less than `span` has passed. A time that lies ahead comes from another clock, and counts as recent.
pub fn is_within(span: Duration, since: Option<SystemTime>, now: SystemTime) -> bool {
    since.is_some_and(|since| since + span > now)
}

/// Events by the namespace and name of their object, the latest first.
#[derive(Default)]
pub struct Warnings<'a>(BTreeMap<(&'a str, &'a str), Vec<&'a Warning>>);

impl<'a> Warnings<'a> {
    pub fn new(all: impl IntoIterator<Item = &'a Warning>) -> Self {
        let mut by_object = BTreeMap::<_, Vec<_>>::new();
        for warning in all {
            by_object.entry((&*warning.object.namespace, &*warning.object.name)).or_default().push(warning);
        }
        by_object
            .values_mut()
            .for_each(|list| list.sort_by_key(|warning| std::cmp::Reverse((warning.last, warning.count))));
        Self(by_object)
    }

    /// Those of an earlier object of the same name are left out. An empty `uid` matches any.
    pub(super) fn about(&self, kind: &str, [namespace, name, uid]: [&str; 3]) -> Vec<&'a Warning> {
        let by_object: &BTreeMap<(&str, &str), _> = &self.0;
        let is_about = |warning: &&Warning| {
            let theirs = warning.object.uid.as_str();
            warning.object.kind == kind && (theirs == uid || theirs.is_empty() || uid.is_empty())
        };
        by_object.get(&(namespace, name)).into_iter().flatten().copied().filter(is_about).collect()
    }
}

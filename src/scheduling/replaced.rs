//! The annotation `nodestrap/replaced`: the values that our labels and taints took the place of, so
//! that they can be put back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const ANNOTATION: &str = "nodestrap/replaced";
const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    pub was: String,
    /// Ours. The entry counts only while a claim holds this.
    pub now: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Replaced {
    /// Values, by the label's key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, Replacement>,
    /// Values, by `key:Effect`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub taints: BTreeMap<String, Replacement>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    replaced: Replaced,
}

impl Replaced {
    /// `None` if it is damaged or of a later format.
    pub fn parse(annotation: &str) -> Option<Self> {
        let stored = serde_json::from_str::<Stored>(annotation).ok()?;
        (stored.version == VERSION).then_some(stored.replaced)
    }

    /// The annotation's value, or `None` when there is nothing to record.
    pub fn render(&self) -> Option<String> {
        let stored =
            (*self != Self::default()).then(|| Stored { version: VERSION, replaced: self.clone() })?;
        serde_json::to_string(&stored).ok()
    }
}

/// Notes that `now` goes where `found` is. `is_claimed` tells our own values from other people's.
pub fn note(
    entries: &mut BTreeMap<String, Replacement>,
    key: &str,
    found: Option<&str>,
    now: &str,
    is_claimed: impl Fn(&str) -> bool,
) {
    let earlier = entries.remove(key).filter(|entry| is_claimed(&entry.now)).map(|entry| entry.was);
    // Where it is ours or was stripped, what we first replaced still counts.
    let was = found.filter(|found| !is_claimed(found)).map(str::to_owned).or(earlier);
    entries.extend(was.map(|was| (key.to_owned(), Replacement { was, now: now.to_owned() })));
}

/// What `ours` replaced. The entry goes, unless it passes to `heir`: a value that an agent of a release
/// without this annotation has since put there.
pub fn take(
    entries: &mut BTreeMap<String, Replacement>,
    key: &str,
    ours: &str,
    heir: Option<&String>,
) -> Option<String> {
    let entry = entries.get_mut(key).filter(|entry| entry.now == ours)?;
    if let Some(heir) = heir {
        entry.now.clone_from(heir);
        return None;
    }
    entries.remove(key).map(|entry| entry.was)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Clusters hold this text. Every later release must read it.
    const VERSION_1: &str = r#"{"version":1,"labels":{"pool":{"was":"db","now":"gpu"}},"taints":{"pool:NoSchedule":{"was":"","now":"gpu"}}}"#;

    #[test]
    fn format_version_1_opens_whole() {
        let replaced = Replaced::parse(VERSION_1).unwrap();
        assert_eq!(replaced.labels["pool"].was, "db");
        assert_eq!(replaced.render().unwrap(), VERSION_1);
    }

    #[test]
    fn a_damaged_or_later_annotation_is_unreadable() {
        for text in ["", "{", "[]", r#"{"version":2}"#, r#"{"version":1,"labels":{"a":"b"}}"#] {
            assert_eq!(Replaced::parse(text), None, "{text}");
        }
    }
}

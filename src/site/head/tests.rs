//! A head from a few words, for table tests.

use super::*;
use crate::site::health_record::{Failure, Trial};

impl Head {
    /// Each word is a generation: its digest, and then any of `:failed`, `:on-trial`, `:rollback`, `:vVERSION`, `:byROLLOUT`
    /// and `:atSECOND`.
    pub fn sketch(words: &str) -> Self {
        let mut head = Self::default();
        for word in words.split_whitespace() {
            let marks = Vec::from_iter(word.split(':'));
            let value = |prefix: &str| marks[1..].iter().find_map(|mark| mark.strip_prefix(prefix));
            let is_unproven = marks.contains(&"failed") || marks.contains(&"on-trial");
            let trial = is_unproven.then(|| Trial { steps: Default::default(), seconds: 0 });
            let second = value("at").map_or(0, |second| second.parse().unwrap());
            let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(second);
            let generation = Generation {
                number: head.latest_number() + 1,
                digest: marks[0].into(),
                version: value("v").map(|version| version.parse().unwrap()),
                origin: Origin::new("a test"),
                time: humantime::format_rfc3339_seconds(time).to_string(),
                facts: None,
                was_ready: !is_unproven,
                health: HealthRecord { trial, ..HealthRecord::default() },
                parts: Parts::default(),
                rollout: value("by").map(str::to_owned),
                is_rollback: marks.contains(&"rollback"),
            };
            head.activate(generation, &BTreeMap::new());
            if marks.contains(&"failed") {
                head.note_failure(&Failure { step: "apply.a".into(), cause: "a test".into() });
            }
        }
        head
    }
}

//! Who may apply: the rules against a silent downgrade, as pure functions of a record.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::bundle::Bundle;
use super::record::{Record, RecordEntry};

/// Beyond these the oldest are forgotten, and would count as new.
const SUPERSEDED_KEPT: usize = 2000;
/// How long an object that has gone stays in the record, in seconds. An agent that has not yet heard of
/// the new version may create it again, and it must not be an orphan then.
pub const DELETED_ENTRY_TTL_SECONDS: u64 = 600;

/// An agent, with what it runs.
pub struct Bid<'a> {
    pub agent: &'a str,
    pub version: &'a str,
    pub revision: u64,
    /// The record has never shown this process as carrying its version. Another process on the same
    /// node may have moved `carried` since, and that is no request to roll back.
    pub is_news: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Standing {
    InForce,
    /// It is newer, is a rollback, or has a higher revision.
    Wins,
    StandsDown,
}

impl Record {
    pub fn standing(&self, bid: &Bid) -> Standing {
        let is_rollback = bid.is_news && self.carried.get(bid.agent) == Some(&self.version);
        let is_superseded = || self.superseded.iter().any(|old| old == bid.version);
        match bid.revision.cmp(&self.revision) {
            Ordering::Greater => Standing::Wins,
            Ordering::Less => Standing::StandsDown,
            Ordering::Equal if bid.version == self.version => Standing::InForce,
            Ordering::Equal if is_rollback || !is_superseded() => Standing::Wins,
            Ordering::Equal => Standing::StandsDown,
        }
    }

    pub fn shows(&self, bid: &Bid) -> bool {
        self.carried.get(bid.agent).is_some_and(|version| version == bid.version)
    }

    pub fn note_carried(&mut self, bid: &Bid) {
        self.carried.insert(bid.agent.into(), bid.version.into());
    }

    /// Whether it has just these objects. One version can give others, once a fact of the cluster has changed.
    pub fn lists(&self, bundle: &Bundle) -> bool {
        let listed = self.objects.iter().filter(|(_, entry)| entry.is_desired());
        let recorded = listed.map(|(key, entry)| (key, &entry.digest));
        recorded.eq(bundle.objects.iter().map(|(key, desired)| (key, &desired.digest)))
    }

    /// Puts the bid's version in force and notes its objects, before any of them is created.
    pub fn put_in_force(&mut self, bid: &Bid, bundle: &Bundle, now: u64) {
        self.revision = bid.revision;
        self.agent = bid.agent.into();
        if self.version != bid.version || !self.lists(bundle) {
            let preceding = std::mem::replace(&mut self.version, bid.version.into());
            let carriers = self.carried.iter().filter(|(_, version)| **version == preceding);
            self.may_prune.insert(preceding.clone(), carriers.map(|(agent, _)| agent.clone()).collect());
            self.note_objects(bundle, &preceding, now);
            self.superseded.push(preceding);
            self.superseded.retain(|old| old != bid.version && !old.is_empty());
            self.superseded.drain(..self.superseded.len().saturating_sub(SUPERSEDED_KEPT));
            self.complete = false;
        }
        self.note_carried(bid);
    }

    fn note_objects(&mut self, bundle: &Bundle, preceding: &str, now: u64) {
        self.objects.retain(|_, entry| entry.gone.is_none_or(|at| now < at + DELETED_ENTRY_TTL_SECONDS));
        for key in bundle.objects.keys() {
            self.objects.entry(key.clone()).or_default();
        }
        for (key, entry) in &mut self.objects {
            let desired = bundle.objects.get(key);
            let digest = desired.map_or("", |desired| &desired.digest);
            if entry.digest != digest {
                entry.digest = digest.into();
                entry.last_in = if desired.is_some() { "" } else { preceding }.into();
                (entry.applied, entry.stamp, entry.end, entry.gone) = (false, None, None, None);
            }
            if let Some(desired) = desired {
                entry.api = desired.manifest.api_version.rsplit('/').next().unwrap_or_default().into();
            }
        }
        let needed = BTreeSet::from_iter(self.objects.values().map(|entry| &entry.last_in));
        self.may_prune.retain(|version, agents| needed.contains(version) && !agents.is_empty());
    }

    /// Takes over what a draft that could not be stored knows of the desired objects. The draft may have been made
    /// while this record could not be read, so no entry is dropped, or replaced by one that knows less.
    pub fn merge_draft(&mut self, draft: &Record) {
        for (key, entry) in self.objects.iter_mut().filter(|(_, entry)| entry.is_desired()) {
            let drafted = draft.objects.get(key).filter(|drafted| drafted.applied || !entry.applied);
            *entry = drafted.unwrap_or(entry).clone();
        }
    }

    /// An agent that never had the object cannot mean to drop it: its folder may be half filled.
    pub fn lets_prune(&self, agent: &str, entry: &RecordEntry) -> bool {
        self.may_prune.get(&entry.last_in).is_some_and(|agents| agents.contains(agent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::Place;
    use crate::manifests::Manifest;

    /// Each word is an agent that starts: its name, its version and perhaps a revision. A version has one
    /// object, of the same name.
    fn after(starts: &str) -> Record {
        let mut record = Record::default();
        for word in starts.split(' ') {
            let (agent, version, revision) = (&word[..1], &word[1..2], word[2..].parse().unwrap_or(0));
            let bid = Bid { agent, version, revision, is_news: true };
            let body = serde_json::json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": version } });
            let bundle =
                Bundle::new(vec![Manifest::new(&Place::named("a test"), body, "default").unwrap()], &[]);
            match record.standing(&bid) {
                Standing::Wins => record.put_in_force(&bid, &bundle, 0),
                _ => record.note_carried(&bid),
            }
        }
        record
    }

    #[test]
    fn each_history_ends_with_its_version_in_force_and_those_who_may_prune_each_object() {
        for (starts, version, may_prune) in [
            ("a1 b1 a2", "2", "a1 b1"),
            ("a1 b1 a2 b1", "2", "a1 b1"),
            ("a1 a2 c1", "2", "a1"),
            ("a1 c2", "2", "a1"),
            ("a1 c2 c3", "3", "a1 c2"),
            // A rollback, which a restart of the other agent does not undo.
            ("a1 a2 b2 a1 b2", "1", "a2 b2"),
            ("a1 a2 b2 a1 b1 b2", "2", "a1 b1"),
            ("a1 b1 a2 b11", "1", "a2"),
            ("a11 b2", "1", ""),
            ("a1 a21 a1", "2", "a1"),
            ("a1 a2 b21", "2", "a1"),
        ] {
            let (record, mut pairs) = (after(starts), Vec::new());
            for (key, entry) in &record.objects {
                let agents = ["a", "b", "c"].into_iter().filter(|agent| record.lets_prune(agent, entry));
                pairs.extend(agents.map(|agent| format!("{agent}{}", key.name)));
            }
            assert_eq!((&*record.version, &*pairs.join(" ")), (version, may_prune), "{starts}");
        }
    }

    #[test]
    fn a_process_that_has_been_running_does_not_roll_back_another_on_its_node() {
        let bid = Bid { agent: "a", version: "1", revision: 0, is_news: false };
        assert_eq!(after("a1 a2").standing(&bid), Standing::StandsDown);
    }
}

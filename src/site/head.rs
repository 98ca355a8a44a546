//! The head: which generations there are, which files the site has run, and what each machine's files last gave.
//! There is no I/O here.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::health_record::HealthRecord;
use crate::config::Version;
use crate::scheduling::checked_string;
use crate::template::facts::{Facts, Used};

const GENERATIONS_KEPT: usize = 5;
/// These keep the head small. What is forgotten counts as new.
const DIGESTS_KEPT: usize = 2000;
const REVISIONS_KEPT: usize = 2000;
const MACHINES_KEPT: usize = 100;
const FACT_SETS_KEPT: usize = 8;

checked_string!(
    /// Who made a generation, such as `node cp-1`. It is safe in a metric's label.
    Origin,
    "the origin of a generation",
    |origin: &str| if origin.chars().all(Origin::may_have) { Ok(()) } else { Err("bad origin".to_owned()) }
);

impl Origin {
    pub fn new(text: &str) -> Self {
        Self(text.replace(|c| !Self::may_have(c), "_"))
    }

    fn may_have(c: char) -> bool {
        c.is_ascii_alphanumeric() || " .-_".contains(c)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    /// The last one is active.
    pub generations: Vec<Generation>,
    /// The digest of each site that has been active, the latest last.
    pub seen: Vec<String>,
    /// The digest of each site that failed its trial, with that of the site which it was to replace.
    pub failed: BTreeMap<String, String>,
    pub highest_version: Option<Version>,
    /// The highest `revision` that each step has had.
    pub revisions: BTreeMap<String, u64>,
    /// The facts with which the digests in here may have been rendered, the latest last.
    pub fact_sets: Vec<Facts>,
    /// By a digest of the Node's uid and the machine ID.
    pub machines: BTreeMap<String, LastSeen>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Generation {
    pub number: u64,
    /// It covers Secrets' data, so it is never shown.
    pub digest: String,
    pub version: Option<Version>,
    pub origin: Origin,
    /// In RFC 3339, by its proposer's clock.
    pub time: String,
    pub facts: Option<RenderedWith>,
    /// It has passed its trial or, without one, all its steps have been healthy.
    pub was_ready: bool,
    #[serde(default)]
    pub health: HealthRecord,
    pub parts: Parts,
    /// It is set if a person made it, and is the same at all sites of one command. It covers Secrets' data, so it is never shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<String>,
    /// It has an earlier generation's content, by a person's rollback or an automatic one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rollback: bool,
}

/// For a site whose templates use the cluster's facts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RenderedWith {
    pub all: Facts,
    pub used: Used,
}

/// The Secrets `PREFIX.0`, `PREFIX.1` and so on, which together hold a compressed site.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Parts {
    pub prefix: String,
    pub count: usize,
    pub checksum: String,
}

/// What a machine's files gave when they were last seen.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastSeen {
    pub digest: String,
    /// Another machine had files with that digest too, and they gave this one once the cluster's facts had changed.
    pub rendered_again: Option<String>,
    /// A digest of the files as text, if they are large. Files that have it need not be parsed.
    pub source: Option<String>,
    /// The files changed while the machine was not current, and that has blocked it.
    pub is_blocked: bool,
    /// The process that wrote this entry, and a number that is higher for each later entry.
    pub process: String,
    pub serial: u64,
}

/// What the rules need to know of a machine's files.
#[derive(Debug, Clone, Default)]
pub struct Offer {
    pub digest: String,
    pub version: Option<Version>,
    pub revisions: BTreeMap<String, u64>,
    pub facts: Option<RenderedWith>,
    /// The digest that the same files give with other facts. It is `None` where they fail to render.
    pub other_renderings: Vec<(Facts, Option<String>)>,
    /// Its tables are all disabled.
    pub is_idle: bool,
    /// The enabled steps, by name.
    pub steps: BTreeMap<String, OfferedStep>,
    pub checks_health: bool,
}

#[derive(Debug, Clone)]
pub struct OfferedStep {
    /// It does not cover the step's name, so a step that is only renamed has not changed.
    pub digest: String,
    pub is_optional: bool,
}

impl LastSeen {
    pub fn gave(&self, digest: &str) -> bool {
        self.digest == digest || self.rendered_again.as_deref() == Some(digest)
    }
}

impl Offer {
    /// Whether the files give this digest, with today's facts or with earlier ones.
    pub fn gives(&self, digest: &str) -> bool {
        self.digest == digest
            || self.other_renderings.iter().any(|(_, other)| other.as_deref() == Some(digest))
    }
}

impl Generation {
    /// Such as `generation 3 (version 1.2)`.
    pub fn title(&self) -> String {
        let version = self.version.as_ref().map(|version| format!(" (version {version})"));
        format!("generation {}{}", self.number, version.unwrap_or_default())
    }

    pub fn is(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }

    /// After a restore of etcd, another generation can get the same number and even the same content.
    /// It may still differ in whether it is a rollback or on trial. The text has the digest, so it is never shown.
    pub fn identity(&self) -> String {
        format!("{} {} {} {}", self.number, self.digest, self.origin, self.time)
    }
}

fn keep_latest<T: PartialEq>(items: &mut Vec<T>, latest: T, limit: usize) {
    items.retain(|item| *item != latest);
    items.push(latest);
    items.drain(..items.len().saturating_sub(limit));
}

impl Head {
    /// It is `None` only for a cluster that has no site.
    pub fn active(&self) -> Option<&Generation> {
        self.generations.last()
    }

    /// The latest generation that is no rollback.
    pub fn last_change(&self) -> Option<&Generation> {
        self.generations.iter().rfind(|kept| !kept.is_rollback)
    }

    /// The latest generation before this one that has other content, and has not failed.
    pub fn content_before(&self, later: &Generation) -> Option<&Generation> {
        let is_other = |kept: &&Generation| kept.number < later.number && kept.digest != later.digest;
        self.generations.iter().filter(is_other).rfind(|kept| kept.health.failure.is_none() || kept.was_ready)
    }

    /// Whether the active generation has this content, and has not failed.
    pub fn runs(&self, digest: &str) -> bool {
        self.active().is_some_and(|active| active.digest == digest && active.failure().is_none())
    }

    pub fn latest_number(&self) -> u64 {
        self.active().map_or(0, |active| active.number)
    }

    /// Makes it the active one. `revisions` are those of its steps.
    pub fn activate(&mut self, generation: Generation, revisions: &BTreeMap<String, u64>) {
        keep_latest(&mut self.seen, generation.digest.clone(), DIGESTS_KEPT);
        self.failed.remove(&generation.digest);
        self.highest_version = self.highest_version.take().max(generation.version.clone());
        self.note_revisions(revisions);
        generation.facts.iter().for_each(|facts| self.note_fact_set(&facts.all));
        let last_ready = self.generations.iter().rfind(|kept| kept.was_ready).map(|kept| kept.number);
        for old in &mut self.generations {
            let HealthRecord { mut step_digests, failure, .. } = std::mem::take(&mut old.health);
            step_digests.retain(|_| Some(old.number) == last_ready);
            old.health = HealthRecord { step_digests, failure, ..HealthRecord::default() };
        }
        self.generations.push(generation);
        let excess = self.generations.len().saturating_sub(GENERATIONS_KEPT);
        self.generations.extract_if(..excess, |old| Some(old.number) != last_ready).for_each(drop);
    }

    pub fn note_revisions(&mut self, revisions: &BTreeMap<String, u64>) {
        for (step, revision) in revisions {
            let highest = self.revisions.entry(step.clone()).or_default();
            *highest = (*highest).max(*revision);
        }
        let mut by_height = Vec::from_iter(std::mem::take(&mut self.revisions));
        by_height.sort_by_key(|(_, revision)| Reverse(*revision));
        self.revisions.extend(by_height.into_iter().take(REVISIONS_KEPT));
    }

    /// The active generation is also what its files give with these facts.
    pub fn note_facts(&mut self, facts: &RenderedWith) {
        if let Some(active) = self.generations.last_mut() {
            active.facts = Some(facts.clone());
            self.note_fact_set(&facts.all);
        }
    }

    pub fn note_fact_set(&mut self, facts: &Facts) {
        keep_latest(&mut self.fact_sets, facts.clone(), FACT_SETS_KEPT);
    }

    /// The files that gave `old` give `new` with today's facts. So a machine that is down stays current.
    pub fn note_rendered_again(&mut self, old: &str, new: &str) {
        for seen in self.machines.values_mut().filter(|seen| seen.gave(old)) {
            seen.rendered_again = Some(new.into());
        }
    }

    /// It gives the entry its serial.
    pub fn note_machine(&mut self, machine: &str, seen: LastSeen) {
        let serial = self.machines.values().map(|seen| seen.serial).max().unwrap_or(0).saturating_add(1);
        self.machines.insert(machine.into(), LastSeen { serial, ..seen });
        if self.machines.len() > MACHINES_KEPT {
            let oldest = self.machines.values().map(|seen| seen.serial).min();
            self.machines.retain(|_, seen| Some(seen.serial) != oldest);
        }
    }

    /// Whether a Secret of this name holds a part of a generation that is kept.
    pub fn needs_part(&self, secret: &str) -> bool {
        let prefix = secret.rsplit_once('.').map(|(prefix, _)| prefix);
        self.generations.iter().any(|kept| Some(kept.parts.prefix.as_str()) == prefix)
    }
}

#[cfg(test)]
mod tests;

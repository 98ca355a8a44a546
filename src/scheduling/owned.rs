//! The annotation `nodestrap/owned`: who added which labels and taints to an object.

use serde::{Deserialize, Serialize};

use super::label::LabelMap;
use super::replaced::{self, Replaced};

pub const ANNOTATION: &str = "nodestrap/owned";
const VERSION: u32 = 1;

/// What one step of one agent added.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub step: String,
    /// The node that the agent runs on.
    pub agent: String,
    #[serde(default, skip_serializing_if = "LabelMap::is_empty")]
    pub labels: LabelMap,
    /// In kubectl's notation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<String>,
    /// A fingerprint of the settings. Agents that share it may move each other's infra labels.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub policy: String,
}

impl Claim {
    pub fn new(step: &str, agent: &str) -> Self {
        Self { step: step.to_owned(), agent: agent.to_owned(), ..Self::default() }
    }

    pub fn has_taint(&self, taint: &str) -> bool {
        self.taints.iter().any(|ours| ours == taint)
    }

    pub fn add_taint(&mut self, taint: String) {
        if !self.has_taint(&taint) {
            self.taints.push(taint);
        }
    }

    /// Labels as `key=value`, and taints.
    fn items(&self) -> impl Iterator<Item = String> {
        self.labels.iter().map(|(key, value)| format!("{key}={value}")).chain(self.taints.iter().cloned())
    }

    fn is(&self, step: &str, agent: &str) -> bool {
        self.step == step && self.agent == agent
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    claims: Vec<Claim>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Owned {
    pub claims: Vec<Claim>,
    /// On a Node. It has an annotation of its own, which releases that do not know it leave alone.
    pub replaced: Replaced,
    /// An annotation that is damaged or of a later format. Neither may then be overwritten.
    pub unreadable: Option<&'static str>,
}

impl Owned {
    pub fn parse(annotation: Option<&str>) -> Self {
        match annotation.map(serde_json::from_str) {
            None => Self::default(),
            Some(Ok(Stored { version: VERSION, claims })) => Self { claims, ..Self::default() },
            Some(_) => Self { unreadable: Some(ANNOTATION), ..Self::default() },
        }
    }

    pub fn with_replaced(self, annotation: Option<&str>) -> Self {
        match annotation.map(Replaced::parse) {
            None => self,
            Some(Some(replaced)) => Self { replaced, ..self },
            Some(None) => Self { unreadable: Some(replaced::ANNOTATION), ..self },
        }
    }

    /// The annotation's value, or `None` when there is nothing to record.
    pub fn render(&self) -> Option<String> {
        let stored =
            (!self.claims.is_empty()).then(|| Stored { version: VERSION, claims: self.claims.clone() })?;
        serde_json::to_string(&stored).ok()
    }

    pub fn get(&self, step: &str, agent: &str) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.is(step, agent))
    }

    pub fn get_or_new(&self, step: &str, agent: &str) -> Claim {
        self.get(step, agent).cloned().unwrap_or_else(|| Claim::new(step, agent))
    }

    pub fn update(&mut self, step: &str, agent: &str, edit: impl FnOnce(&mut Claim)) {
        let mut claim = self.get_or_new(step, agent);
        edit(&mut claim);
        self.set(claim);
    }

    /// What an agent claims here and not in `after`, where another still does, with that agent.
    pub fn left_to_others<'a>(&self, after: &'a Self) -> Vec<(String, &'a str)> {
        let changed = self.claims.iter().filter(|claim| !after.claims.contains(claim));
        let items = changed.flat_map(|claim| claim.items().map(|item| (item, &claim.agent)));
        let left = |(item, agent): (String, &String)| {
            let holders: Vec<_> =
                after.claims.iter().filter(|claim| claim.items().any(|held| held == item)).collect();
            let holder = holders.first().filter(|_| holders.iter().all(|claim| claim.agent != *agent))?;
            Some((item, holder.agent.as_str()))
        };
        items.filter_map(left).collect()
    }

    pub fn claims_label(&self, key: &str, value: &str) -> bool {
        self.claims.iter().any(|claim| claim.labels.get(key).is_some_and(|ours| ours == value))
    }

    /// In kubectl's notation.
    pub fn claims_taint(&self, taint: &str) -> bool {
        self.claims.iter().any(|claim| claim.has_taint(taint))
    }

    /// Edits the claims of agents whose Node is gone. They will never give up anything themselves.
    pub fn update_departed(&mut self, exists: &dyn Fn(&str) -> bool, edit: impl Fn(&mut Claim)) {
        // An infra claim speaks for every agent with the same settings.
        let has_departed = |claim: &&Claim| claim.policy.is_empty() && !exists(&claim.agent);
        for before in Vec::from_iter(self.claims.iter().filter(has_departed).cloned()) {
            let mut claim = before.clone();
            edit(&mut claim);
            if claim != before {
                self.set(claim);
            }
        }
    }

    /// Records `claim` in place of the same step's and agent's earlier one. An empty claim is dropped.
    pub fn set(&mut self, claim: Claim) {
        let is_earlier = |other: &Claim| other.is(&claim.step, &claim.agent);
        if claim.labels.is_empty() && claim.taints.is_empty() {
            self.claims.retain(|other| !is_earlier(other));
        } else if let Some(earlier) = self.claims.iter_mut().find(|other| is_earlier(other)) {
            *earlier = claim;
        } else {
            self.claims.push(claim);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Clusters hold this text. Every later release must read it.
    const VERSION_1: &str = r#"{"version":1,"claims":[{"step":"untaint","agent":"cp-1"},{"step":"infra","agent":"cp-1","labels":{"region":"infra"},"policy":"0123456789abcdef"},{"step":"nodes.edge","agent":"cp-2","taints":["a=b:NoSchedule"]}]}"#;

    #[test]
    fn format_version_1_opens_whole() {
        let owned = Owned::parse(Some(VERSION_1));
        assert_eq!(owned.get("infra", "cp-1").unwrap().labels.get("region").unwrap(), "infra");
        assert_eq!(owned.get("nodes.edge", "cp-2").unwrap().taints, ["a=b:NoSchedule"]);
        assert_eq!(owned.render().unwrap(), VERSION_1);
    }

    #[test]
    fn a_damaged_or_later_annotation_is_unreadable() {
        for text in ["", "{", "[]", r#"{"version":2,"claims":[]}"#] {
            assert!(Owned::parse(Some(text)).unreadable.is_some(), "{text}");
        }
    }
}

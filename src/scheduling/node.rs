//! The part of a Node that we decide on, and what makes one schedulable.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, SystemTime};

use super::label::{LabelMap, ROLE_KEYS, is_dns_subdomain};
use super::owned::{Claim, Owned};
use super::report::{AgentReport, HEARTBEAT_TIMEOUT, SiteReport};
use super::taint::{Taint, TaintPattern};
use super::{checked_string, replaced};

pub const PAUSED: &str = "nodestrap/paused";
/// The step whose claim records that a control-plane taint was removed from the node.
pub const UNTAINT: &str = "untaint";
const MAX_STEP_LENGTH: usize = 80;

/// The message of a True condition. With these endings it says what the claim of [`UNTAINT`] cannot, so that a reader
/// can tell a taint that is back from a dedicated control plane.
const VERIFIED: &str = "every step was read back from the API";
const FOUND_UNTAINTED: &str = "; it had no control-plane taint";
const TAINT_IS_MEANT: &str = "; its control-plane taint is meant";

checked_string!(NodeName, "a node name in quotes", |name: &str| {
    if is_dns_subdomain(name) {
        return Ok(());
    }
    Err(format!("bad node name {name:?}: use lower-case letters, digits, '-' and '.'"))
});

/// A host name without its domain. An address has none.
pub fn short_name(name: &str) -> &str {
    match name.split_once('.') {
        Some((host, _)) if !host.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => name,
    }
}

/// For each listed name that no node has, the node that it may mean: an inventory often leaves out a domain
/// that the Node's name has, or the reverse.
pub fn lookalikes<'a>(
    listed: &'a BTreeSet<NodeName>,
    nodes: impl IntoIterator<Item = &'a str>,
) -> BTreeMap<&'a str, &'a str> {
    let (present, unlisted): (BTreeSet<_>, BTreeSet<_>) =
        nodes.into_iter().partition(|node| listed.contains(*node));
    let by_short_name = BTreeMap::from_iter(unlisted.into_iter().map(|node| (short_name(node), node)));
    let absent = listed.iter().map(|name| &**name).filter(|name| !present.contains(name));
    absent.filter_map(|name| Some((name, *by_short_name.get(short_name(name))?))).collect()
}

/// The Node condition `Bootstrapped`.
#[derive(Debug, Clone, PartialEq)]
pub struct NodeCondition {
    pub ready: bool,
    pub reason: String,
    pub message: String,
}

impl NodeCondition {
    /// The message of a False condition is `STEP: CAUSE`.
    pub fn step_and_cause(&self) -> Option<(&str, &str)> {
        let parts = self.message.split_once(": ").filter(|_| !self.ready);
        parts.filter(|(step, _)| step.len() < MAX_STEP_LENGTH && !step.contains(' '))
    }

    pub fn is_blocked(&self) -> bool {
        !self.ready && self.reason == "Blocked"
    }
}

/// The Node condition `Ready`, while it is not True.
#[derive(Debug, Clone, PartialEq)]
pub struct Ailment {
    pub message: String,
    /// The kubelet has stopped reporting.
    pub is_silent: bool,
    pub since: Option<SystemTime>,
}

impl Ailment {
    pub fn lacks_network(&self) -> bool {
        let signs = ["NetworkPluginNotReady", "cni plugin not initialized", "cni config uninitialized"];
        signs.iter().any(|words| self.message.contains(words))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub labels: LabelMap,
    pub taints: Vec<Taint>,
    pub ready: bool,
    pub ailment: Option<Box<Ailment>>,
    pub cordoned: bool,
    pub deleting: bool,
    pub paused: bool,
    pub owned: Owned,
    pub condition: Option<NodeCondition>,
    /// When the condition was last written or renewed by a heartbeat, by the writer's clock.
    pub condition_time: Option<SystemTime>,
    pub site: Option<Box<SiteReport>>,
    pub agent: Option<Box<AgentReport>>,
    /// As its kubelet reports it.
    pub machine_id: Box<str>,
}

/// Why a node is not schedulable.
#[derive(Debug, PartialEq)]
pub enum Obstacle<'a> {
    Deleting,
    Cordoned,
    NotReady,
    Taint(&'a Taint),
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deleting => f.write_str("is being deleted"),
            Self::Cordoned => f.write_str("is cordoned"),
            Self::NotReady => f.write_str("is not Ready"),
            Self::Taint(taint) => write!(f, "has the taint {}", taint.with_prospect()),
        }
    }
}

impl Node {
    /// The first thing that makes the node unschedulable, if any.
    pub fn obstacle(&self, tolerate: &[TaintPattern]) -> Option<Obstacle<'_>> {
        if self.deleting {
            return Some(Obstacle::Deleting);
        }
        if self.cordoned {
            return Some(Obstacle::Cordoned);
        }
        if !self.ready {
            return Some(Obstacle::NotReady);
        }
        let repels =
            |taint: &&Taint| taint.repels() && !tolerate.iter().any(|pattern| pattern.matches(taint));
        self.taints.iter().find(repels).map(Obstacle::Taint)
    }

    /// Whether it carries kubeadm's mark, or did until an agent removed the taint.
    pub fn is_control_plane(&self) -> bool {
        ROLE_KEYS.iter().any(|key| self.labels.contains_key(key))
            || self.taints.iter().any(Taint::marks_control_plane)
            || self.was_untainted()
    }

    pub fn was_untainted(&self) -> bool {
        self.owned.claims.iter().any(|claim| claim.step == UNTAINT)
    }

    pub fn is_bootstrapped(&self) -> bool {
        self.condition.as_ref().is_some_and(|condition| condition.ready)
    }

    /// How far the last heartbeat is from `now`. It may lie ahead, if a clock has been set back since.
    pub fn heartbeat_age(&self, now: SystemTime) -> Option<Duration> {
        Some(now.duration_since(self.condition_time?).unwrap_or_else(|ahead| ahead.duration()))
    }

    /// The same, if the node has had a service whose heartbeats have stopped. Its condition then says nothing about today.
    pub fn heartbeat_overdue(&self, now: SystemTime) -> Option<Duration> {
        let has_service = self.agent.as_ref().is_some_and(|agent| agent.service);
        self.heartbeat_age(now).filter(|age| has_service && *age > HEARTBEAT_TIMEOUT)
    }

    /// Whether its agent has stored this report. An agent that runs no generation stores none.
    pub fn reports(&self, site: Option<&SiteReport>) -> bool {
        site.is_none() || self.site.as_deref() == site
    }

    pub fn is_ready_on(&self, generation: u64) -> bool {
        self.is_bootstrapped() && self.is_on_generation(generation)
    }

    pub fn has_been_ready_on(&self, generation: u64) -> bool {
        self.site
            .as_ref()
            .is_some_and(|site| site.generation == generation && (site.was_ready || self.is_bootstrapped()))
    }

    pub fn is_on_generation(&self, number: u64) -> bool {
        self.site.as_ref().is_some_and(|site| site.generation == number)
    }

    /// The condition for this node as it is. `untaints` is whether its agent keeps it untainted.
    pub fn verified(&self, untaints: bool) -> NodeCondition {
        let ending = match (self.taints.iter().any(Taint::marks_control_plane), self.was_untainted()) {
            (true, true) => TAINT_IS_MEANT,
            (false, false) if untaints => FOUND_UNTAINTED,
            _ => "",
        };
        NodeCondition { ready: true, reason: "Verified".into(), message: format!("{VERIFIED}{ending}") }
    }

    /// A control-plane taint that a True condition says is gone.
    pub fn returned_taint(&self) -> Option<&Taint> {
        let message = &self.condition.as_ref().filter(|condition| condition.ready)?.message;
        let was_gone = message.ends_with(FOUND_UNTAINTED)
            || (self.was_untainted() && !message.ends_with(TAINT_IS_MEANT));
        self.taints.iter().find(|taint| was_gone && taint.marks_control_plane())
    }

    /// Paused, or with a record of ours that may not be overwritten.
    pub fn is_frozen(&self) -> bool {
        self.paused || self.owned.unreadable.is_some()
    }

    /// Sets labels, and remembers anyone else's values that they replace. `claim` gets those that were not there.
    pub fn impose_labels(&mut self, labels: &LabelMap, claim: &mut Claim) {
        let mut entries = std::mem::take(&mut self.owned.replaced.labels);
        for (key, value) in labels.iter() {
            let found = self.labels.insert(key.clone(), value.clone());
            if found.as_ref() != Some(value) {
                let is_claimed = |value: &str| self.owned.claims_label(key, value);
                replaced::note(&mut entries, key, found.as_deref(), value, is_claimed);
                claim.labels.insert(key.clone(), value.clone());
            }
        }
        self.owned.replaced.labels = entries;
    }

    /// Undoes [`Self::impose_labels`] for one, unless it is still claimed or someone has changed it since.
    pub fn take_back_label(&mut self, key: &str, value: &str) {
        if self.owned.claims_label(key, value) {
            return;
        }
        let heir = self.labels.get(key).filter(|found| self.owned.claims_label(key, found));
        let was = replaced::take(&mut self.owned.replaced.labels, key, value, heir);
        if self.labels.get(key).is_some_and(|found| found == value) {
            self.labels.remove(key);
            self.labels.extend(was.map(|was| (key.to_owned(), was)));
        }
    }

    /// The same for a taint, which replaces one with the same key and effect.
    pub fn impose_taint(&mut self, taint: &Taint, claim: &mut Claim) {
        if self.taints.contains(taint) {
            return;
        }
        let found = self.taints.extract_if(.., |old| taint.displaces(old)).last().map(|old| old.value);
        self.taints.push(taint.clone());
        let mut entries = std::mem::take(&mut self.owned.replaced.taints);
        let is_claimed =
            |value: &str| self.owned.claims_taint(&Taint::new(&taint.key, value, taint.effect).to_string());
        replaced::note(&mut entries, &taint.slot(), found.as_deref(), &taint.value, is_claimed);
        self.owned.replaced.taints = entries;
        claim.add_taint(taint.to_string());
    }

    pub fn take_back_taint(&mut self, taint: &Taint) {
        let is_heir = |found: &&Taint| taint.displaces(found) && self.owned.claims_taint(&found.to_string());
        let heir = self.taints.iter().find(is_heir).map(|heir| &heir.value);
        let was = replaced::take(&mut self.owned.replaced.taints, &taint.slot(), &taint.value, heir);
        if self.taints.contains(taint) {
            self.taints.retain(|found| found != taint);
            self.taints.extend(was.map(|was| Taint::new(&taint.key, &was, taint.effect)));
        }
    }

    pub fn zone(&self) -> Option<&String> {
        let keys = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
        keys.iter().find_map(|&key| self.labels.get(key))
    }

    /// A Ready node from words: `key=value` is a label, `key:Effect` a taint.
    #[cfg(test)]
    pub fn sketch(words: &str) -> Self {
        let mut words = words.split_whitespace();
        let mut node = Self { name: words.next().unwrap().into(), ready: true, ..Self::default() };
        for word in words {
            match word {
                "cordoned" => node.cordoned = true,
                "not-ready" => node.ready = false,
                "deleting" => node.deleting = true,
                "paused" => node.paused = true,
                "control-plane" => drop(node.labels.insert(ROLE_KEYS[1].into(), String::new())),
                taint if taint.contains(':') => node.taints.push(taint.parse().unwrap()),
                label => node.labels.extend(label.parse::<super::label::Labels>().unwrap().to_map()),
            }
        }
        node
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedulable_means_ready_uncordoned_staying_and_tolerated() {
        let tolerate = ["gpu:NoSchedule".parse().unwrap()];
        for (words, obstacle) in [
            ("n", None),
            ("n soft:PreferNoSchedule gpu=a:NoSchedule", None),
            ("n gpu:NoExecute", Some("has the taint gpu:NoExecute")),
            ("n cordoned", Some("is cordoned")),
            ("n not-ready", Some("is not Ready")),
            ("n deleting", Some("is being deleted")),
        ] {
            assert_eq!(Node::sketch(words).obstacle(&tolerate).map(|o| o.to_string()).as_deref(), obstacle);
        }
    }

    #[test]
    fn only_kubeadms_roles_make_a_control_plane() {
        assert!(Node::sketch("n node-role.kubernetes.io/master:NoSchedule").is_control_plane());
        assert!(Node::sketch("n control-plane").is_control_plane());
        assert!(!Node::sketch("n node-role.kubernetes.io/infra=").is_control_plane());
    }
}

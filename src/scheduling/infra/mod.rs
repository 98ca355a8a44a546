//! Which nodes carry the infra labels. The choice depends only on the node list and on an elapsed
//! time, so agents that see the same nodes agree without a leader.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::label::{LabelMap, Labels};
use super::node::{Node, NodeName, lookalikes};
use super::owned::Claim;
use super::selector::{Requirement, Selector};
use super::taint::TaintPattern;
use crate::input::text;

pub const STEP: &str = "infra";
/// The usual label.
pub const ROLE: &str = "node-role.kubernetes.io/infra";

#[derive(Debug, Clone)]
pub struct Policy {
    pub labels: Labels,
    pub count: usize,
    pub min: usize,
    pub names: BTreeSet<NodeName>,
    pub selector: Selector,
    pub tolerate: Vec<TaintPattern>,
    pub replace_after: Duration,
}

impl Policy {
    /// Equal for agents that want the same nodes. It is stored in claims: keep the text as it is.
    fn fingerprint(&self) -> String {
        let tolerate: BTreeSet<_> = self.tolerate.iter().map(ToString::to_string).collect();
        let names = text::join(&self.names, ",");
        let tolerate = text::join(tolerate, ",");
        let Self { labels, count, min, selector, .. } = self;
        text::fingerprint(&format!("{labels};{count};{min};{names};{selector};{tolerate}"))
    }

    /// Without `names`, every node is considered.
    fn considers(&self, node: &Node) -> bool {
        self.names.is_empty() || self.names.contains(node.name.as_str())
    }
}

/// A node as it is, and as it will be once the node rules have been applied.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub now: &'a Node,
    pub ruled: &'a Node,
}

#[derive(Debug, Default)]
pub struct Choice {
    /// Nodes as they should become.
    pub changes: Vec<Node>,
    /// Whether the changes take labels away, which should be decided on a fresh list only.
    pub removes: bool,
    /// Labelled and schedulable.
    pub serving: Vec<String>,
    /// Labelled by someone else and not schedulable: neither counted nor removed.
    pub stranded: Vec<String>,
}

/// One node, weighed against the policy.
struct RatedNode<'a> {
    node: &'a Node,
    labelled: bool,
    /// An agent put the labels there, even if they have since been stripped.
    claimed: bool,
    schedulable: bool,
    eligible: bool,
}

pub struct Chooser<'a> {
    policy: &'a Policy,
    agent: &'a str,
    fingerprint: String,
    /// Nodes that the server will not let us label.
    refusing: Vec<String>,
}

impl<'a> Chooser<'a> {
    pub fn new(policy: &'a Policy, agent: &'a str) -> Self {
        Self { policy, agent, fingerprint: policy.fingerprint(), refusing: Vec::new() }
    }

    pub fn passing_over(self, refusing: Vec<String>) -> Self {
        Self { refusing, ..self }
    }

    /// `unmet_for` is how long `min` has been unmet, if it is.
    pub fn choose(&self, nodes: &[Candidate<'_>], unmet_for: Option<Duration>) -> Choice {
        let standings: Vec<_> = nodes.iter().map(|&node| self.weigh(node)).collect();
        let chosen = if self.policy.names.is_empty() {
            self.pick(&standings, unmet_for.is_some_and(|time| time >= self.policy.replace_after))
        } else {
            standings.iter().filter(|s| s.eligible && (s.schedulable || s.labelled)).collect()
        };
        let names = |keep: &dyn Fn(&RatedNode) -> bool| {
            standings.iter().filter(|s| s.labelled && keep(s)).map(|s| s.node.name.clone()).collect()
        };
        let mut choice = Choice {
            serving: names(&|s| s.schedulable && (self.policy.names.is_empty() || s.eligible)),
            stranded: names(&|s| !s.schedulable && !s.claimed),
            changes: chosen.iter().filter(|s| !s.labelled).map(|s| self.label(s.node)).collect(),
            removes: false,
        };
        // Nothing is removed until every addition has been read back.
        if choice.changes.is_empty() {
            let short = chosen.iter().filter(|s| s.schedulable).count() < self.policy.min;
            let is_chosen = |node: &Node| chosen.iter().any(|s| s.node.name == node.name);
            // While too few serve, a drained holder beyond `count` keeps its labels. It may be the first to serve again.
            let may_serve = |s: &RatedNode| s.schedulable || (s.eligible && !is_chosen(s.node));
            let stays = |s: &RatedNode| s.node.is_frozen() || (short && s.labelled && may_serve(s));
            for RatedNode { node, .. } in
                standings.iter().filter(|s| !s.node.owned.claims.is_empty() && !stays(s))
            {
                let after = self.tidy(node, is_chosen(node));
                choice.changes.extend((after != **node).then_some(after));
            }
            choice.removes = !choice.changes.is_empty();
        }
        choice
    }

    /// Each node that does not serve, and why.
    pub fn obstacles(&self, nodes: &[Candidate<'_>]) -> Vec<(String, String)> {
        let Policy { names, tolerate, .. } = self.policy;
        let joined = BTreeSet::from_iter(nodes.iter().map(|node| node.now.name.as_str()));
        let meant = lookalikes(names, joined.iter().copied());
        let absent = names.iter().filter(|&name| !joined.contains(&**name)).map(|name| {
            let hint = meant.get(&**name).map(|node| format!(" (is {node} meant?)")).unwrap_or_default();
            (name.to_string(), format!("has not joined{hint}"))
        });
        let present = nodes.iter().filter(|node| self.policy.considers(node.now)).filter_map(|&node| {
            let obstacle = node.now.obstacle(tolerate).or(node.ruled.obstacle(tolerate));
            let why = obstacle.map(|obstacle| obstacle.to_string()).or_else(|| self.exclusion(node))?;
            Some((node.now.name.clone(), why))
        });
        absent.chain(present).collect()
    }

    fn weigh<'n>(&self, candidate: Candidate<'n>) -> RatedNode<'n> {
        let Candidate { now, ruled } = candidate;
        let Policy { labels, tolerate, .. } = self.policy;
        let ours =
            |claim: &Claim| claim.step == STEP && claim.labels.iter().any(|(k, v)| labels.get(k) == Some(v));
        RatedNode {
            node: now,
            labelled: labels.are_on(&now.labels),
            claimed: now.owned.claims.iter().any(ours),
            schedulable: now.obstacle(tolerate).is_none() && ruled.obstacle(tolerate).is_none(),
            eligible: self.policy.considers(now) && self.exclusion(candidate).is_none(),
        }
    }

    /// Why we would not pick this node by ourselves.
    fn exclusion(&self, Candidate { now, ruled }: Candidate<'_>) -> Option<String> {
        let Policy { labels, selector, names, .. } = self.policy;
        if !names.is_empty() {
            return None;
        }
        // The labels that agents give a node have no say in whether it may keep them.
        let is_given =
            |key| now.owned.claims.iter().any(|claim| claim.step == STEP && claim.labels.contains_key(key));
        let is_met = |wanted: &'a Requirement| {
            if is_given(&wanted.key) { wanted.admits(None) } else { wanted.matches(&ruled.labels) }
        };
        if !selector.0.iter().all(is_met) {
            return Some("does not match infra.selector".into());
        }
        if labels.are_on(&now.labels) {
            return None;
        }
        if self.refusing.contains(&now.name) {
            return Some("has refused the labels".into());
        }
        if now.paused {
            return Some("is paused".into());
        }
        if let Some(annotation) = now.owned.unreadable {
            return Some(format!("has an unreadable {annotation}"));
        }
        let mine = now.owned.get(STEP, self.agent);
        labels.iter().find_map(|(key, wanted)| {
            let value = ruled.labels.get(key).filter(|&value| value != wanted)?;
            (mine.and_then(|claim| claim.labels.get(key)) != Some(value))
                .then(|| format!("has {key}={value} already"))
        })
    }

    fn pick<'s, 'n>(&self, standings: &'s [RatedNode<'n>], replace: bool) -> Vec<&'s RatedNode<'n>> {
        // Labels that we may not move take their places first.
        let fixed = |s: &RatedNode| s.labelled && if s.claimed { s.node.is_frozen() } else { s.schedulable };
        let mut chosen: Vec<_> = standings.iter().filter(|s| fixed(s)).collect();
        let immovable = chosen.len();
        let is_available = |s: &RatedNode| s.eligible && (s.schedulable || (s.claimed && s.labelled));
        let mut pool: Vec<_> = standings.iter().filter(|s| !fixed(s) && is_available(s)).collect();
        while chosen.len() < self.policy.count
            && let Some(best) = take_best(&mut pool, &chosen)
        {
            chosen.push(best);
        }
        // Drained holders yield to a serving holder at once (or a replacement would be trimmed
        // again), and to a new node once the wait is over.
        pool.retain(|s| s.schedulable && (replace || s.labelled));
        while chosen.iter().filter(|s| s.schedulable).count() < self.policy.min
            && let Some(best) = take_best(&mut pool, &chosen)
        {
            if let Some(drained) = chosen.iter().rposition(|s| !s.schedulable).filter(|&at| at >= immovable) {
                chosen.remove(drained);
            }
            chosen.push(best);
        }
        chosen
    }

    fn label(&self, node: &Node) -> Node {
        let mut after = node.clone();
        let mut claim = node.owned.get_or_new(STEP, self.agent);
        after.impose_labels(&self.policy.labels, &mut claim);
        claim.policy.clone_from(&self.fingerprint);
        after.owned.set(claim);
        after
    }

    /// Takes back what should not be on the node, as far as this agent may.
    fn tidy(&self, node: &Node, chosen: bool) -> Node {
        let mut after = node.clone();
        let movable = |claim: &&Claim| {
            claim.step == STEP && (claim.agent == self.agent || claim.policy == self.fingerprint)
        };
        let mut released = Vec::new();
        for claim in node.owned.claims.iter().filter(movable) {
            let wanted = |(key, value): &(String, String)| {
                // Another agent's labels outside the shared policy are for that agent to take back.
                if self.policy.labels.get(key) == Some(value) { chosen } else { claim.agent != self.agent }
            };
            let (labels, gone): (LabelMap, LabelMap) = claim.labels.to_map().into_iter().partition(wanted);
            released.extend(gone.to_map());
            after.owned.set(Claim { labels, policy: self.fingerprint.clone(), ..claim.clone() });
        }
        for (key, value) in released {
            after.take_back_label(&key, &value);
        }
        after
    }
}

/// Workers first, then present holders, then the least used zone, then the name.
fn take_best<'s, 'n>(
    pool: &mut Vec<&'s RatedNode<'n>>,
    chosen: &[&RatedNode<'_>],
) -> Option<&'s RatedNode<'n>> {
    let mut used = BTreeMap::new();
    for standing in chosen {
        *used.entry(standing.node.zone()).or_insert(0) += 1;
    }
    let (at, _) = pool.iter().enumerate().min_by_key(|(_, s)| {
        (s.node.is_control_plane(), !s.labelled, !s.claimed, used.get(&s.node.zone()), &s.node.name)
    })?;
    Some(pool.swap_remove(at))
}

#[cfg(test)]
mod tests;

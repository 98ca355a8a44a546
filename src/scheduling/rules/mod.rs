//! Node rules: the labels and taints that `[nodes.NAME]` tables want, and taking back what they
//! no longer want.

use std::collections::{BTreeMap, BTreeSet};

use super::label::{LabelKey, LabelMap, Labels};
use super::node::{Node, NodeName};
use super::owned::Claim;
use super::selector::Selector;
use super::taint::{Taint, TaintPattern};

pub const STEP_PREFIX: &str = "nodes.";

#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    ThisNode,
    Names(BTreeSet<NodeName>),
    Selector(Selector),
}

#[derive(Debug, Clone)]
pub struct Rule {
    pub step: String,
    pub target: Target,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub remove_labels: Vec<LabelKey>,
    pub remove_taints: Vec<TaintPattern>,
}

impl Rule {
    pub fn covers(&self, node: &Node, agent: &str) -> bool {
        match &self.target {
            Target::ThisNode => node.name == agent,
            Target::Names(names) => names.contains(node.name.as_str()),
            Target::Selector(selector) => selector.matches(&node.labels),
        }
    }

    pub fn removes_label(&self, key: &str) -> bool {
        self.remove_labels.iter().any(|gone| **gone == *key)
    }

    fn removes_taint(&self, taint: &Taint) -> bool {
        self.remove_taints.iter().any(|gone| gone.matches(taint))
    }

    /// What this rule sets that `other`, which may be itself, removes or sets differently.
    pub fn opposed_by(&self, other: &Self) -> Option<String> {
        let label = self.labels.iter().find(|&(key, value)| {
            other.labels.get(key).is_some_and(|theirs| theirs != value) || other.removes_label(key)
        });
        let taint = self.taints.iter().find(|&taint| {
            other.taints.iter().any(|theirs| theirs.displaces(taint)) || other.removes_taint(taint)
        });
        let label = label.map(|(key, value)| format!("label {key}={value}"));
        label.or(taint.map(|taint| format!("taint {taint}")))
    }

    /// Whether this rule's labels bear on which nodes `other` covers. A rule that only confirms its
    /// own selector does not count.
    pub fn steers(&self, other: &Self) -> bool {
        let Target::Selector(Selector(requirements)) = &other.target else { return false };
        requirements.iter().any(|requirement| {
            let removed = self.removes_label(&requirement.key).then_some(None);
            let outcome = self.labels.get(&requirement.key).map(|value| Some(value.as_str())).or(removed);
            outcome.is_some_and(|value| self.step != other.step || !requirement.admits(value))
        })
    }

    fn holds_on(&self, node: &Node) -> bool {
        self.labels.are_on(&node.labels)
            && self.taints.iter().all(|taint| node.taints.contains(taint))
            && !self.remove_labels.iter().any(|key| node.labels.contains_key(key))
            && !node.taints.iter().any(|taint| self.removes_taint(taint))
    }

    /// Changes `node`, and notes in `claim` what was not there before.
    fn impose(&self, labels: &LabelMap, node: &mut Node, claim: &mut Claim) {
        node.labels.retain(|key, _| !self.removes_label(key));
        node.taints.retain(|taint| !self.removes_taint(taint));
        node.impose_labels(labels, claim);
        self.taints.iter().for_each(|taint| node.impose_taint(taint, claim));
    }
}

/// Two rules that cover one node and disagree.
#[derive(Debug, Clone, PartialEq)]
pub struct Clash {
    pub rule: String,
    pub other: String,
    pub node: String,
    pub what: String,
}

#[derive(Debug)]
pub struct Rules {
    pub rules: Vec<Rule>,
    /// A rule may add these only to a schedulable node.
    infra_labels: Labels,
    tolerate: Vec<TaintPattern>,
    /// Positions in `rules`. An imported inventory can have a rule for each of thousands of nodes.
    by_name: BTreeMap<NodeName, Vec<usize>>,
    unnamed: Vec<usize>,
}

impl Rules {
    pub fn new(rules: Vec<Rule>, infra_labels: Labels, tolerate: Vec<TaintPattern>) -> Self {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        let mut unnamed = Vec::new();
        for (at, rule) in rules.iter().enumerate() {
            match &rule.target {
                Target::Names(names) => {
                    names.iter().for_each(|name| by_name.entry(name.clone()).or_default().push(at))
                }
                Target::ThisNode | Target::Selector(_) => unnamed.push(at),
            }
        }
        Self { rules, infra_labels, tolerate, by_name, unnamed }
    }

    fn covering<'a>(&'a self, node: &'a Node, agent: &'a str) -> impl Iterator<Item = &'a Rule> + Clone {
        let positions = self.by_name.get(node.name.as_str()).into_iter().flatten().chain(&self.unnamed);
        positions.filter_map(|&at| self.rules.get(at)).filter(move |rule| rule.covers(node, agent))
    }

    /// The node once every rule has been applied, or `None` if that would change nothing.
    pub fn after_all(&self, node: &Node, agent: &str) -> Option<Node> {
        let mut after = None;
        for rule in self.covering(node, agent).skip_while(|rule| rule.holds_on(node)) {
            rule.impose(&rule.labels, after.get_or_insert_with(|| node.clone()), &mut Claim::default());
        }
        after
    }

    /// How `rule` contradicts another rule on this node, if it does.
    pub fn clash(&self, rule: &Rule, node: &Node, agent: &str) -> Option<Clash> {
        self.covering(node, agent).find_map(|other| {
            let what = rule.opposed_by(other).or_else(|| other.opposed_by(rule))?;
            Some(Clash { rule: rule.step.clone(), other: other.step.clone(), node: node.name.clone(), what })
        })
    }

    /// The rule's labels, less the infra labels that the node may not get yet.
    pub fn allowed_labels(&self, rule: &Rule, node: &Node, agent: &str) -> LabelMap {
        let is_free = |node: &Node| node.obstacle(&self.tolerate).is_none();
        let schedulable = || is_free(node) && self.after_all(node, agent).as_ref().is_none_or(is_free);
        let mut labels = (*rule.labels).clone();
        labels.retain(|key, value| {
            self.infra_labels.get(key) != Some(value) || node.labels.get(key) == Some(value) || schedulable()
        });
        labels
    }

    /// The node as `step` wants it. The step may be one that the configuration no longer has.
    /// `exists` says whether there is a node of some name.
    pub fn enforce(&self, step: &str, node: &Node, agent: &str, exists: &dyn Fn(&str) -> bool) -> Node {
        let mut after = node.clone();
        let rule = self.covering(node, agent).find(|rule| rule.step == step);
        if let Some(claim) = node.owned.get(step, agent) {
            self.release(claim, node, &mut after, exists);
        }
        if let Some(rule) = rule {
            let mut claim = after.owned.get_or_new(step, agent);
            rule.impose(&self.allowed_labels(rule, node, agent), &mut after, &mut claim);
            after.owned.set(claim);
        }
        after
    }

    /// The node with our claim on all that our rules want and that another agent's rule has put there.
    pub fn share(&self, node: &Node, agent: &str) -> Node {
        let is_theirs = |claim: &&Claim| claim.agent != agent && claim.step.starts_with(STEP_PREFIX);
        let theirs = || node.owned.claims.iter().filter(is_theirs);
        let mut after = node.clone();
        for rule in self.covering(node, agent) {
            after.owned.update(&rule.step, agent, |ours| {
                for (key, value) in rule.labels.iter() {
                    let is_in = |labels: &LabelMap| labels.get(key) == Some(value);
                    if is_in(&node.labels) && theirs().any(|claim| is_in(&claim.labels)) {
                        ours.labels.insert(key.clone(), value.clone());
                    }
                }
                let present = rule.taints.iter().filter(|taint| node.taints.contains(taint));
                for text in present.map(Taint::to_string) {
                    if theirs().any(|claim| claim.has_taint(&text)) {
                        ours.add_taint(text);
                    }
                }
            });
        }
        after
    }

    /// Each thing in `claim` stays with its rule, passes to another that wants it (so that renaming
    /// a rule disturbs nothing), or is given up. It goes once no other agent claims it.
    fn release(&self, claim: &Claim, node: &Node, after: &mut Node, exists: &dyn Fn(&str) -> bool) {
        let Claim { step, agent, .. } = claim;
        let heir = |wants: &dyn Fn(&Rule) -> bool| {
            self.covering(node, agent).filter(|rule| wants(rule)).min_by_key(|rule| rule.step != *step)
        };
        let label_heir = |key: &str, value: &String| heir(&|rule| rule.labels.get(key) == Some(value));
        let taint_heir = |text: &str| heir(&|rule| rule.taints.iter().any(|taint| taint.to_string() == text));
        after.owned.update(step, agent, |kept| {
            kept.labels.retain(|key, value| label_heir(key, value).is_some_and(|rule| rule.step == *step));
            kept.taints.retain(|text| taint_heir(text).is_some_and(|rule| rule.step == *step));
        });
        for (key, value) in claim.labels.iter() {
            if let Some(rule) = label_heir(key, value) {
                let inherit = |claim: &mut Claim| drop(claim.labels.insert(key.clone(), value.clone()));
                after.owned.update(&rule.step, agent, inherit);
            } else {
                let give_up = |claim: &mut Claim| claim.labels.retain(|k, v| (k, v) != (key, value));
                after.owned.update_departed(exists, give_up);
                after.take_back_label(key, value);
            }
        }
        for text in &claim.taints {
            if let Some(rule) = taint_heir(text) {
                after.owned.update(&rule.step, agent, |claim| claim.add_taint(text.clone()));
            } else {
                after.owned.update_departed(exists, |claim| claim.taints.retain(|theirs| theirs != text));
                if !after.owned.claims_taint(text)
                    && let Ok(taint) = text.parse()
                {
                    after.take_back_taint(&taint);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;

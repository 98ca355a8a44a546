//! `infra`: enough schedulable nodes carry the infra labels.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::causes;
use crate::api::retry::MAX_RETRY_INTERVAL;
use crate::change::{Change, Write};
use crate::clock::{self, Instant};
use crate::config::Settings;
use crate::graph::{
    Decision, InfraShortage, Reason, Root, Step, StepContext, Trigger, lookalike_note, stranded_note,
};
use crate::input::text;
use crate::scheduling::infra::{Candidate, Choice, Chooser, Policy};
use crate::scheduling::node::{Node, Obstacle, lookalikes};
use crate::scheduling::rules::Rules;

/// If this many nodes refuse the labels, the cause is not in the nodes.
const MAX_REFUSALS: usize = 16;
/// While `min` is met, a node that has refused is left alone for this long.
const REFUSAL_TTL: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Infra {
    policy: Option<Policy>,
    rules: Arc<Rules>,
    unmet_since: Cell<Option<Instant>>,
    /// When each node refused the labels, and in which words.
    refusals: RefCell<BTreeMap<String, (Instant, String)>>,
}

impl Infra {
    pub fn new(settings: &Settings, rules: &Arc<Rules>) -> Self {
        Self {
            rules: rules.clone(),
            policy: settings.infra.enabled.then(|| settings.infra.policy()),
            unmet_since: Cell::default(),
            refusals: RefCell::default(),
        }
    }

    /// The decision, and whether it takes labels away.
    fn judge(&self, policy: &Policy, agent: &str, nodes: &[Rc<Node>]) -> (Result<Decision, Reason>, bool) {
        let ruled: Vec<_> = nodes.iter().map(|node| self.rules.foresee(node, agent).map(Rc::new)).collect();
        let candidates: Vec<_> = nodes
            .iter()
            .zip(&ruled)
            .map(|(now, ruled)| Candidate { now, ruled: ruled.as_ref().unwrap_or(now) })
            .collect();
        let since = self.unmet_since.take().unwrap_or_else(clock::now);
        let choose = |chooser: &Chooser| chooser.choose(&candidates, Some(clock::since(since)));
        let refusals = self.refusals.borrow();
        let mut chooser = Chooser::new(policy, agent).passing_over(refusals.keys().cloned().collect());
        let mut choice = choose(&chooser);
        if choice.changes.is_empty() && choice.serving.len() < policy.min && !refusals.is_empty() {
            // There is no way round them, so they are tried again, and their refusal is the step's.
            chooser = Chooser::new(policy, agent);
            choice = choose(&chooser);
        }
        let Choice { changes, removes, serving, stranded } = choice;
        self.unmet_since.set((serving.len() < policy.min).then_some(since));

        let before = |after: &Node| nodes.iter().find(|node| node.name == after.name);
        let changes: Vec<_> =
            changes.into_iter().filter_map(|after| Change::node(before(&after)?, after)).collect();
        if !changes.is_empty() {
            return (Ok(Decision::Changes(changes)), removes);
        }
        if serving.len() >= policy.min {
            let holders =
                if serving.is_empty() { "no schedulable node".into() } else { text::some_of(&serving, ", ") };
            let mut holds = format!("{} is on {holders}{}", policy.labels, stranded_note(&stranded));
            let meant = lookalikes(&policy.names, nodes.iter().map(|node| node.name.as_str()));
            holds += &lookalike_note(meant);
            if !refusals.is_empty() {
                holds += &format!(
                    "; passed over: {}",
                    text::some_of(refusals.values().map(|(_, words)| words), "; ")
                );
            }
            return (Ok(Decision::Holds(holds)), false);
        }
        let obstacles = chooser.obstacles(&candidates);
        let has_spare = policy.names.is_empty() && candidates.len() > obstacles.len() + serving.len();
        let replace_after = has_spare.then_some(policy.replace_after);
        let shortage = InfraShortage {
            serving: serving.len(),
            min: policy.min,
            obstacles,
            replace_after,
            stranded,
            root: Box::default(),
            are_all_ailing: false,
        };
        (Err(Reason::InfraShort(shortage)), false)
    }

    fn refusal_lasts(&self) -> Duration {
        if self.unmet_since.get().is_some() { MAX_RETRY_INTERVAL } else { REFUSAL_TTL }
    }
}

/// Our own settings are no remedy for a node that is not Ready, or that waits for a controller.
async fn find_root(
    context: &StepContext,
    policy: &Policy,
    shortage: &mut InfraShortage,
) -> Result<(), Reason> {
    shortage.are_all_ailing = true;
    for (name, why) in shortage.obstacles.iter_mut().take(8) {
        let node = context.node(name).await?.unwrap_or_default();
        let is_told = !shortage.root.cause.is_empty();
        let root = match node.obstacle(&policy.tolerate) {
            Some(Obstacle::NotReady) if is_told => continue,
            Some(Obstacle::NotReady) => causes::of_node(context, &node).await.map(Root::from),
            Some(Obstacle::Taint(taint)) => causes::of_taint(taint),
            _ => None,
        };
        shortage.are_all_ailing &= root.is_some();
        if let Some(root) = root.filter(|_| !is_told) {
            if let Some(words) = root.cause.strip_prefix(&format!("{name} ")) {
                *why = words.into();
            }
            *shortage.root = root;
        }
    }
    Ok(())
}

impl Step for Infra {
    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let Some(policy) = &self.policy else { return Ok(Decision::Holds("disabled".into())) };
        if context.trigger == Trigger::Start {
            self.unmet_since.set(None);
        }
        // Not in the middle of a search, which slow refusals could otherwise keep from ever ending.
        if context.trigger != Trigger::Written {
            self.refusals
                .borrow_mut()
                .retain(|node, (at, _)| clock::since(*at) < self.refusal_lasts() && context.has_node(node));
        }
        let agent = context.own_name()?;
        let (mut decision, removes) = self.judge(policy, &agent, &context.nodes().await?);
        if removes {
            context.reread_nodes(Some(&policy.labels)).await?;
            (decision, _) = self.judge(policy, &agent, &context.nodes().await?);
        }
        if let Err(Reason::InfraShort(shortage)) = &mut decision {
            find_root(context, policy, shortage).await?;
        }
        let replacement =
            self.unmet_since.get().map(|since| since + policy.replace_after).filter(|&at| at > clock::now());
        let second_chance = self.refusals.borrow().values().map(|(at, _)| *at + self.refusal_lasts()).min();
        for at in replacement.into_iter().chain(second_chance) {
            context.recheck_in(at - clock::now());
        }
        decision
    }

    fn works_around(&self, change: &Change, refusal: &str) -> bool {
        let (Some(policy), Write::Node { before, after }) = (&self.policy, &change.write) else {
            return false;
        };
        let mut refusals = self.refusals.borrow_mut();
        let is_our_pick = policy.names.is_empty()
            && policy.labels.are_on(&after.labels)
            && !policy.labels.are_on(&before.labels);
        if !is_our_pick || refusals.contains_key(&before.name) || refusals.len() >= MAX_REFUSALS {
            return false;
        }
        refusals.insert(before.name.clone(), (clock::now(), refusal.to_string()));
        true
    }
}

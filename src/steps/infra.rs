//! `infra`: enough schedulable nodes carry the infra labels.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use crate::change::Change;
use crate::clock::{self, Instant};
use crate::config::Settings;
use crate::graph::{Decision, InfraShortage, Reason, Step, StepContext, Trigger, stranded_note};
use crate::input::text;
use crate::scheduling::infra::{Candidate, Choice, Chooser, Policy};
use crate::scheduling::node::Node;
use crate::scheduling::rules::Rules;

#[derive(Clone)]
pub struct Infra {
    policy: Option<Policy>,
    rules: Arc<Rules>,
    unmet_since: Cell<Option<Instant>>,
}

impl Infra {
    pub fn new(settings: &Settings, rules: &Arc<Rules>) -> Self {
        Self {
            rules: rules.clone(),
            policy: settings.infra.enabled.then(|| settings.infra.policy()),
            unmet_since: Cell::default(),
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
        let chooser = Chooser::new(policy, agent);
        let since = self.unmet_since.take().unwrap_or_else(clock::now);
        let Choice { changes, removes, serving, stranded } =
            chooser.choose(&candidates, Some(clock::since(since)));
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
            return (
                Ok(Decision::Holds(format!("{} is on {holders}{}", policy.labels, stranded_note(&stranded)))),
                false,
            );
        }
        let obstacles = chooser.obstacles(&candidates);
        let has_spare = policy.names.is_empty() && candidates.len() > obstacles.len() + serving.len();
        let replace_after = has_spare.then_some(policy.replace_after);
        let shortage =
            InfraShortage { serving: serving.len(), min: policy.min, obstacles, replace_after, stranded };
        (Err(Reason::InfraShort(shortage)), false)
    }
}

impl Step for Infra {
    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let Some(policy) = &self.policy else { return Ok(Decision::Holds("disabled".into())) };
        if context.trigger == Trigger::Start {
            self.unmet_since.set(None);
        }
        let agent = context.own_name()?;
        let (mut decision, removes) = self.judge(policy, &agent, &context.nodes().await?);
        if removes {
            context.reread_nodes(Some(&policy.labels)).await?;
            (decision, _) = self.judge(policy, &agent, &context.nodes().await?);
        }
        if let Some(left) =
            self.unmet_since.get().and_then(|since| policy.replace_after.checked_sub(clock::since(since)))
        {
            context.recheck_in(left);
        }
        decision
    }
}

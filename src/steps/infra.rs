//! `infra`: enough schedulable nodes carry the infra labels.

use std::cell::Cell;
use std::rc::Rc;

use tokio::time::Instant;

use crate::api::Error;
use crate::change::Change;
use crate::config::Settings;
use crate::graph::{Decision, Step, View};
use crate::input::text;
use crate::scheduling::infra::{Candidate, Choice, Chooser, Policy};
use crate::scheduling::node::Node;
use crate::scheduling::rules::Rules;

pub struct Infra {
    policy: Option<Policy>,
    rules: Rc<Rules>,
    unmet_since: Cell<Option<Instant>>,
}

impl Infra {
    pub fn new(settings: &Settings, rules: &Rc<Rules>) -> Self {
        Self {
            rules: rules.clone(),
            policy: settings.infra.enabled.then(|| settings.infra.policy()),
            unmet_since: Cell::default(),
        }
    }

    /// The decision, and whether it takes labels away.
    fn judge(&self, policy: &Policy, agent: &str, nodes: &[Rc<Node>]) -> (Decision, bool) {
        let ruled: Vec<_> = nodes.iter().map(|node| self.rules.foresee(node, agent).map(Rc::new)).collect();
        let candidates: Vec<_> = nodes
            .iter()
            .zip(&ruled)
            .map(|(now, ruled)| Candidate { now, ruled: ruled.as_ref().unwrap_or(now) })
            .collect();
        let chooser = Chooser::new(policy, agent);
        let since = self.unmet_since.take().unwrap_or_else(Instant::now);
        let Choice { changes, removes, serving, stranded } =
            chooser.choose(&candidates, Some(since.elapsed()));
        self.unmet_since.set((serving.len() < policy.min).then_some(since));

        let changes = changes
            .into_iter()
            .filter_map(|after| Change::node(nodes.iter().find(|node| node.name == after.name)?, after));
        let decision = Decision::changes_or(changes, || {
            let (labels, min, count) = (&policy.labels, policy.min, serving.len());
            let stranded = match stranded.as_slice() {
                [] => String::new(),
                names => format!(
                    "; not counted, as someone else labelled them and they are not schedulable: {}",
                    text::some_of(names, ", ")
                ),
            };
            if count >= min {
                let holders =
                    if count == 0 { "no schedulable node".into() } else { text::some_of(&serving, ", ") };
                return Decision::Satisfied(format!("{labels} is on {holders}{stranded}"));
            }
            let mut causes = chooser.refusals(&candidates);
            let spare = candidates.len().saturating_sub(causes.len() + count);
            if spare > 0 && policy.names.is_empty() {
                causes.insert(
                    0,
                    format!(
                        "a replacement is labelled after {}",
                        humantime::format_duration(policy.replace_after)
                    ),
                );
            }
            let causes = if causes.is_empty() {
                "there are no other nodes".into()
            } else {
                text::some_of(causes, ", ")
            };
            Decision::Waiting(format!(
                "{count} of {min} schedulable infra nodes: {causes}{stranded}; make a node schedulable, list its taints in infra.tolerate, or set infra.min = 0"
            ))
        });
        (decision, removes)
    }
}

impl Step for Infra {
    async fn decide(&self, view: &View) -> Result<Decision, Error> {
        let Some(policy) = &self.policy else { return Ok(Decision::Satisfied("disabled".into())) };
        if view.first {
            self.unmet_since.set(None);
        }
        let agent = view.cluster.own_name()?;
        let (mut decision, removes) = self.judge(policy, &agent, &view.nodes().await?);
        if removes {
            view.refresh(Some(&policy.labels)).await?;
            (decision, _) = self.judge(policy, &agent, &view.nodes().await?);
        }
        if let Some(left) =
            self.unmet_since.get().and_then(|since| policy.replace_after.checked_sub(since.elapsed()))
        {
            view.recheck_in(left);
        }
        Ok(decision)
    }
}

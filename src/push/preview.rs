//! The dry run of a push or a rollback at one site.

use super::activation::ClusterSite;
use super::error::PushError;
use super::intent::Intent;
use crate::config::Config;
use crate::graph::plan::{PlannedStep, plan};
use crate::site::store::head_address;
use crate::site::{Files, Generation, Site};
use crate::steps;

pub struct Preview {
    /// The generation that would be active.
    pub generation: Generation,
    pub is_new: bool,
    /// For each step that differs from the active generation's: `+`, `~` or `-`, and its name.
    pub changed_steps: Vec<String>,
    /// Waits and tolerations depend on the agent's node, so they are not among these.
    pub steps: Vec<PlannedStep>,
}

impl Preview {
    /// The cluster can be used for nothing else afterwards.
    pub async fn of(
        site: &ClusterSite<'_>,
        intent: &Intent,
        config: &Config,
        show_secrets: bool,
    ) -> Result<Self, PushError> {
        let (active, is_new) = site.foresee(intent).await?;
        let mut changed_steps = Vec::new();
        if let Some(earlier) = site.head.active().filter(|_| is_new)
            && let Ok(earlier) = site.content(&earlier.parts).await
        {
            changed_steps.extend(
                active.site.changes_from(&earlier).iter().map(|(sign, step)| format!("{sign} {step}")),
            );
        }
        let graph = steps::build(config, &Files::of_site(active.site.clone()), Some(&active))
            .map_err(|error| PushError::Blocked(error.to_string()))?;
        site.cluster.start_plan();
        site.cluster.plan_write(&head_address(), None);
        let is_local = |step: &str| step.starts_with("wait.") || step.starts_with("tolerate.");
        let is_planned = |step: &str| {
            (Site::is_its_step(step) && !is_local(step))
                || step == steps::ORPHANS
                || step.starts_with("rollback.")
        };
        let steps = plan(&graph, site.cluster, show_secrets, is_planned).await;
        Ok(Self { generation: active.generation, is_new, changed_steps, steps })
    }
}

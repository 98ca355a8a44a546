//! A site's verdict, generation and trial, from what its nodes say.

use std::collections::BTreeSet;

use serde::Serialize;

use super::node_status::{NodeStatus, Verdict};
use crate::scheduling::report::{FailedGeneration, TrialState};

#[derive(Serialize)]
pub struct SiteStatus {
    pub verdict: Verdict,
    /// The worst of the control-plane nodes, unless all are ready.
    pub node: Option<String>,
    pub step: Option<String>,
    pub cause: Option<String>,
    /// The latest generation that an agent runs, and its version.
    pub generation: Option<u64>,
    pub version: Option<String>,
    /// `running`, `failed` or `rolled-back`. It is `None` if that generation has passed its trial, or has had none.
    pub trial: Option<&'static str>,
    /// The generation that was rolled back.
    pub failed: Option<FailedGeneration>,
    /// The nodes whose files differ from the generation that they run.
    pub outdated: Vec<OutdatedNode>,
    /// The versions of its agents.
    pub nodestrap: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct OutdatedNode {
    pub node: String,
    /// The steps in which they differ.
    pub steps: Vec<String>,
}

impl SiteStatus {
    pub fn unreachable(cause: &str) -> Self {
        Self {
            verdict: Verdict::Unreachable,
            step: Some("api".into()),
            cause: Some(cause.into()),
            ..Self::of(&[])
        }
    }

    pub fn of(nodes: &[NodeStatus]) -> Self {
        let worst = nodes.iter().min_by_key(|node| node.verdict);
        let reports = nodes.iter().filter_map(|node| node.site.as_ref());
        let latest = reports.max_by_key(|site| (site.generation, site.trial));
        let failed = latest.and_then(|site| site.failed.clone());
        let trial = match latest.and_then(|site| site.trial) {
            Some(TrialState::Running) => Some("running"),
            Some(TrialState::Failed) => Some("failed"),
            None => failed.as_ref().map(|_| "rolled-back"),
        };
        let outdated = |node: &NodeStatus| {
            let site = node.site.as_ref().filter(|site| site.is_outdated())?;
            Some(OutdatedNode { node: node.node.clone(), steps: site.outdated.clone() })
        };
        Self {
            verdict: worst.map_or(Verdict::NotReady, |worst| worst.verdict),
            node: worst.filter(|worst| worst.verdict != Verdict::Ready).map(|worst| worst.node.clone()),
            step: worst.map_or(Some("node".into()), |worst| worst.step.clone()),
            cause: worst.map_or(Some("it has no control-plane node".into()), |worst| worst.cause.clone()),
            generation: latest.map(|site| site.generation),
            version: latest.and_then(|site| site.version.clone()),
            trial,
            failed,
            outdated: nodes.iter().filter_map(outdated).collect(),
            nodestrap: nodes.iter().filter_map(|node| node.nodestrap.clone()).collect(),
        }
    }
}

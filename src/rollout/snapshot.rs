//! What a rollout reads of a site before its first turn, and what the site then needs.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use crate::api::machine::ThisMachine;
use crate::cache::Cluster;
use crate::diagnosis;
use crate::fleet::NamedSite;
use crate::input::{InputError, Place, text};
use crate::push::{Agents, ClusterSite, PushError};
use crate::scheduling::node::{Node, NodeCondition, PAUSED};
use crate::site::{Generation, Head};
use crate::steps::FILES;

/// It has no node's name, so a generation's origin names the machine that pushes.
pub fn cluster_of(site: &NamedSite) -> Rc<Cluster> {
    Cluster::new(ThisMachine::of_reader(Some(&site.kubeconfig), None))
}

pub struct Snapshot {
    pub head: Arc<Head>,
    /// What the agents say of the active generation.
    pub agents: Agents,
    /// Its agents have been ready on the active generation, whether or not they still are.
    pub has_been_ready: bool,
    /// A Secret of the active generation is missing or damaged. That is checked only if an agent is blocked.
    pub is_damaged: bool,
    /// Why no agent here could run a new generation.
    pub obstacle: Option<PushError>,
    /// It is the same for two kubeconfigs of one cluster. A cluster with no agent has none.
    pub cluster_id: Option<String>,
}

/// What a site needs to end up with some content. Jobs get their turns in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It has failed on the content before.
    Retry,
    /// It got the content in an earlier run, and its agents have not all been ready on it yet.
    Wait,
    /// It has the content. But a Secret must be repaired, its highest version reset, or its automatic rollback awaited.
    Upkeep,
    Change,
    /// It has the content, and its agents are ready.
    Nothing,
    /// It has the content, and is not ready for a reason that this rollout has no part in. Waiting would hold up the other sites.
    NothingButIsNotReady,
}

impl Snapshot {
    pub async fn read(cluster: &Rc<Cluster>) -> Result<Self, PushError> {
        let site = ClusterSite::read(cluster).await?;
        let now = cluster.client().server_time();
        let number = site.head.latest_number();
        let agents = Agents::on(number, &site.nodes, now);
        let has_blocked_agent =
            site.nodes.iter().filter_map(|node| node.condition.as_ref()).any(NodeCondition::is_blocked);
        let is_damaged = match site.head.active().filter(|_| has_blocked_agent) {
            Some(active) => !site.is_whole(active).await?,
            None => false,
        };
        // Machines that were cloned after `kubeadm init` share a Node's uid, but not their machine ID.
        let cluster_id = site.nodes.first().map(|node| format!("{} {}", node.uid, node.machine_id));
        Ok(Self {
            agents,
            has_been_ready: have_been_ready(&site.nodes, number, now),
            is_damaged,
            obstacle: site.check_agents_can_read().await.err().or_else(|| lack_of_agents(&site.nodes, now)),
            cluster_id,
            head: site.head,
        })
    }

    pub fn need(&self, digest: &str) -> Need {
        let Some(active) = self.head.active().filter(|_| self.head.runs(digest)) else {
            return if self.head.failed.contains_key(digest) { Need::Retry } else { Need::Change };
        };
        let is_from_rollout = active.rollout.is_some();
        match self.agents {
            _ if self.is_damaged => Need::Upkeep,
            _ if active.is_on_trial() => Need::Wait,
            Agents::Ready(_) => Need::Nothing,
            _ if self.has_been_ready => Need::NothingButIsNotReady,
            _ if is_from_rollout => Need::Wait,
            _ if active.is_rollback => Need::Upkeep,
            _ => Need::NothingButIsNotReady,
        }
    }

    /// Whether a generation of this rollout has been healthy here.
    pub fn has_passed(&self, rollout: &str) -> bool {
        let is_of_rollout = |kept: &Generation| kept.rollout.as_deref() == Some(rollout);
        self.head.generations.iter().any(|kept| is_of_rollout(kept) && kept.was_ready)
    }
}

/// One agent must have been ready on the generation, and so must each live one that runs it.
fn have_been_ready(nodes: &[Rc<Node>], generation: u64, now: SystemTime) -> bool {
    let mut running = nodes
        .iter()
        .filter(|node| node.is_on_generation(generation) && node.heartbeat_overdue(now).is_none());
    nodes.iter().any(|node| node.has_been_ready_on(generation))
        && running.all(|node| node.has_been_ready_on(generation))
}

/// A change would only time out at a site where no agent can take it up and report on it.
fn lack_of_agents(nodes: &[Rc<Node>], now: SystemTime) -> Option<PushError> {
    let cannot_report = |node: &Rc<Node>| {
        let name = &node.name;
        let step = node.condition.as_ref().and_then(NodeCondition::step_and_cause);
        match (diagnosis::silent_agent(node, now), step) {
            _ if node.paused => Some(format!("{name} is paused by {PAUSED}")),
            _ if node.agent.as_ref().is_some_and(|agent| !agent.service) => {
                Some(format!("{name} has only had run --once"))
            }
            (Some(silence), _) => Some(silence.cause),
            (None, Some((FILES, cause))) => Some(format!("{name} waits for its files: {cause}")),
            (None, _) => None,
        }
    };
    let causes: Vec<_> = nodes.iter().map(cannot_report).collect::<Option<_>>()?;
    let cause =
        text::non_empty(text::some_of(causes, ", ")).unwrap_or("nodestrap has not run on any node".into());
    Some(PushError::NoAgent(cause))
}

/// Two sites with one cluster would give it each other's secrets, as after a kubeconfig was copied by mistake.
/// The error comes with the name of the second.
pub fn check_distinct<'a>(
    sites: impl IntoIterator<Item = (&'a NamedSite, &'a Snapshot)>,
) -> Result<(), (String, InputError)> {
    let mut seen = BTreeMap::new();
    for (site, snapshot) in sites {
        if let Some(earlier) = snapshot.cluster_id.as_ref().and_then(|id| seen.insert(id, site)) {
            let cause = format!(
                "it leads to the same cluster as {}; give each site its own kubeconfig",
                earlier.kubeconfig.display()
            );
            return Err((site.name.clone(), Place::file(&site.kubeconfig).error(cause)));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_done_only_if_its_agents_are_ready_on_content_that_has_not_failed() {
        for (history, agents, expected) in [
            ("", "", Need::Change),
            ("a", "ready", Need::Change),
            ("a b a:rollback", "ready", Need::Change),
            ("a b:byX", "ready", Need::Nothing),
            ("a b:byX", "was-ready", Need::NothingButIsNotReady),
            ("a b:byX", "", Need::Wait),
            ("a b:byX", "damaged", Need::Upkeep),
            ("b", "", Need::NothingButIsNotReady),
            ("a b:on-trial", "", Need::Wait),
            ("a b:failed", "", Need::Retry),
            ("a b:failed a:rollback", "ready", Need::Retry),
            ("b c:failed b:rollback", "", Need::Upkeep),
        ] {
            let snapshot = Snapshot {
                head: Head::sketch(history).into(),
                agents: if agents == "ready" {
                    Agents::Ready(Vec::new())
                } else {
                    Agents::Waiting(String::new())
                },
                has_been_ready: agents.ends_with("ready"),
                is_damaged: agents == "damaged",
                obstacle: None,
                cluster_id: None,
            };
            assert_eq!(snapshot.need("b"), expected, "{history}, {agents}");
        }
    }
}

//! A person who runs the real `push` or `rollback` on a machine of their own.

use std::rc::Rc;
use std::time::Duration;

use super::agent::SimulatedMachine;
use super::auditor::Auditor;
use super::facts;
use super::network::Connection;
use super::site::Proposer;
use super::world::World;
use crate::cache::Cluster;
use crate::push::{ClusterSite, Intent, PushError, await_agents};

/// Without an edition it is a rollback. The command is killed after `lasts`.
pub async fn run(world: Rc<World>, edition: Option<usize>, allows_downgrade: bool, lasts: Duration) {
    if !world.scenario.has_add_ons {
        return;
    }
    world.has_forced_push.update(|has| has || allows_downgrade);
    let proposer = edition.map_or(Proposer::Rollback, |_| Proposer::Push { allows_downgrade });
    let auditor = Auditor::new(&world, "laptop".into(), None, proposer);
    let cluster = Cluster::new(SimulatedMachine::new(Connection {
        world: world.clone(),
        link: Rc::default(),
        auditor,
    }));
    let began = world.now();
    let command = async {
        let site = ClusterSite::read(&cluster).await?;
        let intent = match edition {
            Some(_) => Intent::Push {
                files: world.scenario.blueprint(edition).files.into(),
                allow_downgrade: allows_downgrade,
            },
            None => Intent::Rollback { to: None },
        };
        let activated = site.activate(&intent, "by hand").await?;
        await_agents(&cluster, &activated.generation, drop).await?;
        Ok::<_, PushError>(activated.generation)
    };
    let Ok(result) = tokio::time::timeout(lasts, command).await else { return };
    world.note(|| format!("laptop: {:?}", result.as_ref().map(|generation| generation.title())));
    let Ok(generation) = result else { return };
    let report = format!("{{\"generation\":{},", generation.number);
    let is_ready_on_it = |node: &serde_json::Value| {
        let annotation = node["metadata"]["annotations"]["nodestrap/site"].as_str();
        facts::says_bootstrapped(node) && annotation.is_some_and(|annotation| annotation.starts_with(&report))
    };
    let has_held =
        world.states.borrow()[began..].iter().any(|state| facts::nodes(&state.objects).any(is_ready_on_it));
    world.check(has_held, || format!("a push ended well, but no agent was ready on {}", generation.title()));
}

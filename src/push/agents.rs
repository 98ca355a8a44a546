//! Waiting until the agents say how a generation has gone. They say it in their Nodes' condition.

use std::rc::Rc;
use std::time::SystemTime;

use super::error::PushError;
use crate::api::Error;
use crate::api::retry::{Backoff, Policy};
use crate::cache::{Cluster, Reflector};
use crate::input::text;
use crate::scheduling::node::Node;
use crate::scheduling::report::FailedGeneration;
use crate::site::Generation;
use crate::site::store::{self, SiteSecret, StoredHead};
use crate::{clock, diagnosis, random};

pub const NO_REPORT_YET: &str = "no agent has reported on it yet";

/// What the agents on one generation say.
#[derive(Debug, PartialEq)]
pub enum Agents {
    /// At least one is ready, and none says otherwise. It has their nodes' names.
    Ready(Vec<String>),
    Blocked(String),
    Waiting(String),
}

impl Agents {
    /// A dead service's last words do not count. `now` is by the site's clock.
    pub fn on(generation: u64, nodes: &[Rc<Node>], now: SystemTime) -> Self {
        let on_it = nodes.iter().filter(|node| node.is_on_generation(generation));
        let alive = on_it.clone().filter(|node| node.heartbeat_overdue(now).is_none());
        let conditions = alive.filter_map(|node| Some((&node.name, node.condition.as_ref()?)));
        let (ready, unready): (Vec<_>, Vec<_>) = conditions.partition(|(_, condition)| condition.ready);
        let words = |reason: &str| {
            let nodes =
                unready.iter().filter(|(_, condition)| reason.is_empty() || condition.reason == reason);
            text::non_empty(text::some_of(
                nodes.map(|(name, condition)| format!("{name}: {}", condition.message)),
                " | ",
            ))
        };
        let silences =
            on_it.filter_map(|node| diagnosis::silent_agent(node, now)).map(|silence| silence.cause);
        match (words("Blocked"), words("")) {
            (Some(blocked), _) => Self::Blocked(blocked),
            (None, Some(waiting)) => Self::Waiting(waiting),
            (None, None) if ready.is_empty() => {
                Self::Waiting(text::non_empty(text::some_of(silences, " | ")).unwrap_or(NO_REPORT_YET.into()))
            }
            (None, None) => Self::Ready(ready.into_iter().map(|(name, _)| name.clone()).collect()),
        }
    }
}

/// Returns the nodes that are ready. It outlasts an outage, and tells each new cause of its wait to `on_wait`.
pub async fn await_agents(
    cluster: &Cluster,
    generation: &Generation,
    mut on_wait: impl FnMut(String),
) -> Result<Vec<String>, PushError> {
    cluster.follow();
    let mut backoff = Backoff::new(Policy::REQUEST, clock::now());
    // A watch can only say that it is worth reading again.
    let mut is_fresh = false;
    // The cluster keeps a store, and its watch, only while someone holds it.
    let mut secrets;
    loop {
        let connected = cluster.connect().await;
        // This replaces the stores if the cluster has been restored or replaced.
        cluster.generation();
        let nodes = cluster.nodes();
        secrets = cluster.reflector::<SiteSecret>(&store::query());
        if let Err(error) = async {
            connected?;
            read(&nodes, &secrets, is_fresh).await
        }
        .await
        {
            on_wait(error.to_string());
            tokio::time::sleep(random::jitter(backoff.pause(clock::now()))).await;
            continue;
        }
        let head = StoredHead::of(&secrets.store)?.head;
        let failure = head.generations.iter().find(|kept| kept.is(generation)).and_then(Generation::failure);
        let agents =
            Agents::on(generation.number, &nodes.store.items(|_| true), cluster.client().server_time());
        let result = match (agents, head.active()) {
            (_, Some(active)) if let Some(failure) = failure => Err(failed(&failure, active)),
            (_, Some(active)) if !active.is(generation) => Err(PushError::replaced(generation, active)),
            (Agents::Ready(names), Some(_)) => Ok(names),
            // During a trial, the agents say whether a block is a failure.
            (Agents::Blocked(cause), Some(active)) if !active.is_on_trial() => {
                Err(PushError::Blocked(format!("{} is blocked on {cause}", generation.title())))
            }
            (agents, _) => {
                on_wait(if let Agents::Waiting(cause) | Agents::Blocked(cause) = agents {
                    cause
                } else {
                    format!("{} is missing", store::head_address())
                });
                let _interests =
                    (nodes.store.subscribe(|_| true), secrets.store.subscribe(SiteSecret::is_head));
                cluster.wakeup().raised().await;
                is_fresh = false;
                continue;
            }
        };
        if is_fresh {
            return result;
        }
        is_fresh = true;
    }
}

fn failed(failure: &FailedGeneration, active: &Generation) -> PushError {
    PushError::Failed(match &active.health.rollback {
        _ if active.number == failure.generation => {
            format!("{failure}. It is still active; to undo it, run nodestrap rollback for the same sites")
        }
        Some(rollback) if rollback.failed.is_some() => {
            format!("{failure}. The agents are rolling back to the content of generation {}", rollback.to)
        }
        _ => format!("{failure}. It has been replaced by {}", active.title()),
    })
}

async fn read(nodes: &Reflector<Node>, secrets: &Reflector<SiteSecret>, is_fresh: bool) -> Result<(), Error> {
    if is_fresh {
        nodes.relist().await?;
        secrets.sync().await?;
        let head = store::head_address();
        return secrets.reread(&head.namespace, &head.name).await;
    }
    nodes.sync().await?;
    secrets.sync().await
}

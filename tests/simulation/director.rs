//! Plays a scenario, then stops all faults and sees the agents converge and fall silent.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::agent::Agent;
use super::auditor::HEARTBEAT_SECONDS;
use super::facts::{self, INFRA, label};
use super::model::{NODES, Objects};
use super::network::{Trap, WatchState};
use super::scenario::{Action, Meddling};
use super::world::World;
use super::{manifests, others, patches, person, site};
use crate::clock::{self, Instant};

/// Longer than the minute between two writes of a fight, and than a watch.
const SILENCE: Duration = Duration::from_secs(70);
const CONVERGES_WITHIN: Duration = Duration::from_secs(300);
/// Two renewals of each watch and one to spare: without the patch and the removals, and with them.
const REQUESTS_AT_REST: [usize; 2] = [36, 45];
/// The same for the two watches of the Deployment.
const WORKLOAD_REQUESTS_AT_REST: usize = 8;
/// A backup is old: by the time of a restore, leases have moved the revision on by this much.
const BACKUP_AGE: u64 = 10_000;

pub struct Director {
    world: Rc<World>,
    agents: Vec<Rc<Agent>>,
    controllers_stalled_until: Rc<Cell<Instant>>,
    /// Fights, and restarts that are still to come.
    troubles: Vec<JoinHandle<()>>,
    backup: Option<(Rc<Objects>, u64)>,
}

impl Director {
    pub async fn play(world: Rc<World>) {
        let scenario = &world.scenario;
        while scenario.nodes_exist && others::reconcile(&world) {}
        others::meddle(&world, Meddling::CreateUnwanted(scenario.forces));
        let mut director = Self {
            world: world.clone(),
            agents: (0..scenario.agents).map(|number| Agent::new(&world, number)).collect(),
            controllers_stalled_until: Rc::new(clock::now().into()),
            troubles: Vec::new(),
            backup: None,
        };
        spawn_local(others::run_controllers(world.clone(), director.controllers_stalled_until.clone()));
        for agent in director.agents.iter().cloned() {
            agent.start();
            director.troubles.push(spawn_local(async move {
                loop {
                    agent.link.crash.0.notified().await;
                    agent.edition.set(agent.link.crash.1.get());
                    agent.start();
                }
            }));
        }
        for (pause, action) in &scenario.actions {
            sleep(Duration::from_millis(*pause)).await;
            world.note(|| format!("== {action:?}"));
            director.act(action);
        }
        // Time for the last traps to spring.
        sleep(Duration::from_secs(5)).await;
        director.calm_down();
        director.await_silence().await;
    }

    fn agent(&self, number: usize) -> &Rc<Agent> {
        &self.agents[number % self.agents.len()]
    }

    fn act(&mut self, action: &Action) {
        let (world, ms) = (self.world.clone(), Duration::from_millis);
        match *action {
            Action::Kill { agent, down_for } => {
                let agent = self.agent(agent).clone();
                agent.kill();
                self.troubles.push(spawn_local(async move {
                    sleep(ms(down_for)).await;
                    if !agent.is_running() {
                        agent.start();
                    }
                }));
            }
            Action::Reload { agent, edition } => {
                self.agent(agent).edition.set(edition);
                self.agent(agent).reload();
            }
            Action::Reimage { agent, edition, keeps_node } => {
                let agent = self.agent(agent);
                agent.kill();
                if !keeps_node {
                    others::write(&world, "DELETE", &format!("{NODES}/{}", agent.node), json!(null));
                }
                agent.reimage(edition);
            }
            Action::Push { edition, allows_downgrade, lasts } => self
                .troubles
                .push(spawn_local(person::run(world, Some(edition), allows_downgrade, ms(lasts)))),
            Action::Rollback { lasts } => {
                self.troubles.push(spawn_local(person::run(world, None, false, ms(lasts))))
            }
            Action::DeleteSlowly { object, lasts } => {
                spawn_local(async move {
                    let path = format!("{}?fieldManager=rival", manifests::path(manifests::NAMES[object]));
                    others::write(
                        &world,
                        "PATCH",
                        &path,
                        json!({ "metadata": { "finalizers": ["x.test/slow"] } }),
                    );
                    others::write(&world, "DELETE", &path, json!(null));
                    sleep(ms(lasts)).await;
                    others::write(&world, "PATCH", &path, json!({ "metadata": { "finalizers": null } }));
                });
            }
            Action::NewCredentials { agent } => self.agent(agent).has_new_credentials.set(true),
            Action::Fault { agent, fault, aim, skip, count } => {
                self.agent(agent).link.traps.borrow_mut().push(Trap { fault, aim, skip, count });
            }
            Action::DelayWatches { agent, by } => self.agent(agent).link.watch_delay.set(ms(by)),
            Action::CutWatches { agent } => self.agent(agent).link.set_watches(WatchState::Cut, &world),
            Action::FreezeWatches { agent } => self.agent(agent).link.set_watches(WatchState::Frozen, &world),
            Action::Compact => {
                world.model.borrow_mut().revision += 1;
                world.model.borrow_mut().compact();
                self.end_watches(false);
            }
            Action::Outage { lasts } => {
                world.down_until.set(clock::now() + ms(lasts));
                self.end_watches(false);
            }
            Action::Rival(meddling) => others::meddle(&world, meddling),
            Action::Fight { meddling, lasts } => self.troubles.push(spawn_local(async move {
                let fight = async {
                    // Some meddling changes something each time, and would otherwise feed on itself.
                    for _ in 0..30 {
                        others::meddle(&world, meddling);
                        world.changed.notified().await;
                        world.dawdle(30).await;
                    }
                };
                let _ = timeout(ms(lasts), fight).await;
            })),
            Action::DeleteNode { node } => others::write(
                &world,
                "DELETE",
                &format!("{NODES}/{}", world.scenario.node(node)),
                json!(null),
            ),
            Action::StallControllers { lasts } => {
                self.controllers_stalled_until.set(clock::now() + ms(lasts))
            }
            Action::LosePods => others::lose_pods(&world),
            Action::RegisterNodes => others::register_nodes(&world),
            Action::Backup => {
                self.backup = Some((world.objects(), world.model.borrow().revision));
                world.model.borrow_mut().revision += BACKUP_AGE;
            }
            Action::Restore { bumped, silently } => {
                let Some((objects, revision)) = self.backup.take() else { return };
                let present = world.model.borrow().revision;
                self.end_watches(silently);
                world.replace(objects, if bumped { revision.max(present) + BACKUP_AGE } else { revision });
            }
            Action::Wipe { silently } => {
                self.end_watches(silently);
                world.replace(Rc::default(), 1);
            }
        }
    }

    fn end_watches(&self, silently: bool) {
        let state = if silently { WatchState::Frozen } else { WatchState::Cut };
        self.agents.iter().for_each(|agent| agent.link.set_watches(state, &self.world));
    }

    /// Only agents that are down or have another edition start anew. A restart would hide what the
    /// others have got wrong.
    fn calm_down(&mut self) {
        let (world, edition) = (&self.world, self.world.scenario.last_edition);
        world.note(|| "== the faults stop".into());
        self.troubles.iter().for_each(JoinHandle::abort);
        world.down_until.set(clock::now());
        for name in world.scenario.nodes() {
            others::write(
                world,
                "PATCH",
                &format!("{NODES}/{name}"),
                json!({ "spec": { "unschedulable": false } }),
            );
        }
        for agent in &self.agents {
            agent.link.traps.take();
            agent.link.watch_delay.take();
            let has_other_files = world.scenario.allows_remedies && agent.edition.replace(edition) != edition;
            if has_other_files || !agent.is_running() {
                agent.start();
            }
        }
    }

    /// What a person would do about a conflict or drift, and about a site that is not the one that they want.
    async fn follow_remedies(&self) {
        let (world, objects) = (&self.world, self.world.objects());
        let edition = world.scenario.last_edition;
        for (number, name) in manifests::NAMES.iter().enumerate() {
            let path = format!("{}?fieldManager=rival", manifests::path(name));
            let Some(map) = manifests::live(&objects, name) else { continue };
            // A restore can bring back a finalizer that has been lifted.
            if manifests::is_terminating(map) {
                others::write(world, "PATCH", &path, json!({ "metadata": { "finalizers": null } }));
            }
            if map["data"]["edition"] == "theirs" && (number == 0 || number == 1 + edition) {
                others::meddle(world, Meddling::DeleteApplied(number));
            }
        }
        let is_whole =
            site::is_whole(site::active(&site::content(objects.get(&site::head_path()))), &objects);
        if world.edition() != Some(edition) || !is_whole {
            person::run(world.clone(), Some(edition), true, Duration::from_secs(1)).await;
        }
    }

    /// What is not yet as it should be.
    fn shortfall(&self) -> Option<String> {
        let (scenario, objects) = (&self.world.scenario, self.world.objects());
        let edition = scenario.last_edition;
        let running = Some(edition).filter(|_| scenario.has_add_ons);
        for agent in &self.agents {
            let has_verdict = facts::node(&objects, &agent.node).is_some_and(facts::says_bootstrapped);
            if !agent.is_ready() || !has_verdict {
                return Some(format!("{} is ready, with its verdict stored", agent.node));
            }
            let heartbeat = facts::node(&objects, &agent.node).and_then(facts::heartbeat_time).unwrap_or(0);
            let now = clock::wall().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs();
            if now > heartbeat + HEARTBEAT_SECONDS + 5 {
                return Some(format!("{} has sent its heartbeat", agent.node));
            }
            if let Some((what, _)) = facts::guarded(&self.world, &agent.node, agent.files(), running)
                .into_iter()
                .find(|(_, fact)| !fact(&objects))
            {
                return Some(format!("for {}, {what}", agent.node));
            }
        }
        let head = site::content(objects.get(&site::head_path()));
        let needed = Vec::from_iter(facts::list(&head["generations"]).iter().flat_map(site::part_paths));
        let is_garbage = |path: &String| {
            let number = path
                .split_once("nodestrap.generation.")
                .and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
            number.is_some() && number <= site::active(&head)["number"].as_u64() && !needed.contains(path)
        };
        let pool = facts::node(&objects, "w1").and_then(|node| label(node, "pool"));
        let checks = [
            (
                facts::nodes(&objects).filter(|node| label(node, INFRA).is_some()).count() <= 2,
                "at most two nodes are infra nodes",
            ),
            (
                pool.is_none_or(|pool| pool == scenario.pool(edition).unwrap_or("db")),
                "w1 is back in its own pool",
            ),
            (facts::tolerated_keys(&objects).len() <= 1, "the dropped toleration is gone"),
            (!scenario.has_patches || patches::carried(&objects) == Some(edition), "the last patch is made"),
            (!scenario.has_add_ons || objects.contains_key(&site::page_path()), "there is an inventory"),
            (site::is_whole(site::active(&head), &objects), "the active generation is whole"),
            (!objects.keys().any(is_garbage), "the parts that no generation needs are deleted"),
        ];
        let unmet = checks.into_iter().find(|(holds, _)| !holds).map(|(_, what)| what.into());
        unmet.or_else(|| manifests::shortfall(&self.world, running?))
    }

    async fn await_silence(&self) {
        let calm = clock::now();
        let most_requests = REQUESTS_AT_REST[usize::from(self.world.scenario.has_patches)]
            + self.world.scenario.workloads.map_or(0, |_| WORKLOAD_REQUESTS_AT_REST);
        let requests = || Vec::from_iter(self.agents.iter().map(|agent| agent.link.requests.get()));
        let (mut quiet_since, mut requests_before) = (calm, requests());
        while clock::since(quiet_since) < SILENCE {
            sleep(Duration::from_secs(5)).await;
            if self.world.scenario.allows_remedies {
                self.follow_remedies().await;
            }
            let has_written =
                self.agents.iter().any(|agent| agent.link.last_write.get() >= Some(quiet_since));
            let has_polled =
                requests().iter().zip(&requests_before).any(|(now, before)| now - before > most_requests);
            let unrest = self
                .shortfall()
                .or_else(|| (has_written || has_polled).then(|| "the agents are silent".into()));
            if let Some(what) = unrest {
                self.world.check(clock::since(calm) < CONVERGES_WITHIN, || {
                    format!("five minutes after the last fault, it is not so that {what}")
                });
                (quiet_since, requests_before) = (clock::now(), requests());
            }
        }
    }
}

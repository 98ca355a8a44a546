//! `trial`: a generation that replaces a healthy one is on trial until the steps that it changed are healthy.
//!
//! This step reads no object of the site. It looks at the other steps and their companions, and notes the result in the head,
//! which is the cluster's list of generations.
//! Every agent does so, and the first guarded write counts. `judge.rs` decides, and `site/trial.rs` says which steps are on trial.

pub(super) mod judge;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use super::api::API;
use super::site_steps::SiteSteps;
use crate::change::{Change, GENERATION_FAILED, Write};
use crate::clock::Instant;
use crate::graph::{
    Assessment, Context, Reader, Reason, ReasonKind, Role, State, Step, StepSpec, WriteResult,
};
use crate::input::text;
use crate::scheduling::node::Node;
use crate::site::generation::{Proposal, ProposedContent, Upkeep, UpkeepOf};
use crate::site::health_record::{Failure, Rollback};
use crate::site::inventory::Inventory;
use crate::site::store::head_address;
use crate::site::{Generation, Head, Offer, Origin, Site, companion_of};
use judge::{Judge, StepHealth, Verdict};

pub fn step(shared: &SiteSteps) -> Option<StepSpec> {
    let site = &shared.site;
    let generation = shared.generation.clone().filter(|_| site.health.enabled)?;
    let required = site.required_steps();
    let is_optional = required.is_empty();
    let judge = Judge::new(&site.health, required);
    let step = TrialStep {
        shared: shared.clone(),
        generation,
        judge,
        healthy_site: None,
        confirmed: BTreeSet::new(),
    };
    Some(StepSpec::new("trial", &[API], step).placed(&[], is_optional))
}

#[derive(Clone)]
struct TrialStep {
    shared: SiteSteps,
    generation: Arc<Generation>,
    judge: Judge,
    /// The last healthy generation's content. It is read before a failure that leads to a rollback.
    healthy_site: Option<Arc<Site>>,
    /// The steps that have read their objects again since they came to hold.
    confirmed: BTreeSet<String>,
}

struct Observed {
    head: Arc<Head>,
    steps: BTreeMap<String, StepHealth>,
    /// These are for a rollback.
    reporting_nodes: Vec<Rc<Node>>,
    node_name: String,
    inventory: Inventory,
}

impl Step for TrialStep {
    /// It is `None` if the generation is not the active one. The step `site` deals with that.
    type Observed = Option<Observed>;

    const ROLE: Role = Role::Chore;

    async fn observe(&mut self, reader: &Reader) -> Result<Option<Observed>, Reason> {
        let snapshot = self.shared.inventory.read(reader).await?;
        let Some(head) = snapshot.head_on(reader, &self.generation) else { return Ok(None) };
        let Some(active) = head.active() else { return Ok(None) };
        // A watch may be behind. So before a step fails the trial, it reads its objects and the nodes again.
        if let Some(step) = self.judge.step_to_confirm() {
            self.healthy_site = self.read_healthy_site(reader, &head).await?;
            reader.relist_nodes().await?;
            [step.clone()].into_iter().chain(companion_of(&step)).for_each(|name| reader.relist_peer(&name));
            self.judge.note_relisted(step);
        }
        let steps = self.judge.awaited_steps(active).into_iter().map(|step| {
            if active.number > 1 {
                self.confirm_health(reader, &step);
            }
            let companion = companion_of(&step).map(|name| (reader.peer(&name).unwrap_or_default(), name));
            let health = StepHealth::new(&step, reader.peer(&step).unwrap_or_default(), companion);
            (step, health)
        });
        let steps = BTreeMap::from_iter(steps);
        let reporting_nodes = if self.healthy_site.is_some() {
            reader.peek_at_nodes(|node| node.site.is_some())
        } else {
            Vec::new()
        };
        let node_name = reader.own_name().unwrap_or_default().to_string();
        Ok(Some(Observed { head, steps, reporting_nodes, node_name, inventory: snapshot.inventory }))
    }

    fn assess(&mut self, observed: Option<Observed>, context: &Context) -> Assessment {
        let Some(observed) = observed else { return Assessment::holds("") };
        let Some(active) = observed.head.active() else { return Assessment::holds("") };
        let upkeep = |goal: String, upkeep| {
            Change::bookkeeping(
                head_address(),
                format!("{} {goal}", active.number),
                UpkeepOf(observed.head.clone(), upkeep),
            )
        };
        let assessment = describe(active, &observed.steps);
        match self.judge.decide(active, &observed.steps, context) {
            Verdict::Wait(until) => assessment.with_recheck(until),
            Verdict::NoteTime(seconds) => {
                assessment.with_changes([upkeep(seconds.to_string(), Upkeep::NoteTrialTime(seconds))])
            }
            Verdict::Healthy { steps, has_passed } => {
                let goal = format!("{has_passed} {steps:?}");
                assessment.with_changes([upkeep(goal, Upkeep::NoteHealthy { steps, has_passed })])
            }
            Verdict::Failed(failure) => assessment.with_changes([self.fail(failure, &observed)]),
        }
    }

    fn on_written(&mut self, _: WriteResult, _: Instant) {
        self.judge.forget_confirmation();
    }
}

impl TrialStep {
    /// A stale watch may show this generation's content from an earlier time, while the object has other content. So a
    /// step that holds lists again. Its companion does so after that, as it must not judge what the step has not seen.
    fn confirm_health(&mut self, reader: &Reader, step: &str) {
        let holds = reader.peer(step).is_some_and(|peer| peer.state == State::Satisfied && peer.is_settled);
        let mut in_order = [step.to_owned()].into_iter().chain(companion_of(step));
        if let Some(next) = in_order.find(|name| holds && self.confirmed.insert(name.clone())) {
            reader.relist_peer(&next);
        }
    }

    /// It is `None` without `health.rollback`, and if that generation's content is not stored whole.
    async fn read_healthy_site(&self, reader: &Reader, head: &Head) -> Result<Option<Arc<Site>>, Reason> {
        let Some(healthy) = head.last_healthy().filter(|_| self.shared.site.health.rollback) else {
            return Ok(None);
        };
        let Ok(packed) = healthy.parts.read(async |address| reader.read(address).await).await? else {
            return Ok(None);
        };
        Ok(packed.unpack().await.ok())
    }

    fn fail(&self, mut failure: Failure, observed: &Observed) -> Change {
        let head = &observed.head;
        let target = head.last_healthy().zip(self.healthy_site.clone());
        if target.is_none() && self.shared.site.health.rollback {
            failure.cause.push_str(
                "; it cannot be rolled back, because the last healthy generation's Secrets are damaged or missing",
            );
        }
        let failed = self.generation.failed_with(&failure);
        let mut summary = failed.to_string();
        let goal = format!("{} failed", failed.generation);
        let write = match target {
            None => Write::Store {
                goal,
                transaction: Rc::new(UpkeepOf(head.clone(), Upkeep::NoteFailure(failure))),
            },
            Some((healthy, site)) => {
                let releases = observed.inventory.releases_added_since(healthy.number, &site);
                let offer = Offer::of_kept(healthy, site);
                summary.push_str(&format!("; rolled back to {}", healthy.title()));
                let content = ProposedContent::Kept(healthy.parts.clone());
                let origin = Origin::new(&format!(
                    "automatic rollback to generation {} on {}",
                    healthy.number, observed.node_name
                ));
                let mut proposal = Proposal::new(head, &observed.reporting_nodes, content, offer, origin);
                proposal.rollback = Some(Rollback { to: healthy.number, failed: Some(failed), releases });
                proposal.failure = Some(failure);
                Write::Store { goal, transaction: Rc::new(proposal) }
            }
        };
        let change =
            Change::new(head_address(), GENERATION_FAILED, vec![format!("~ {summary}")], &summary, write);
        Change { is_alarming: true, ..change }
    }
}

/// This step reports a wait only while a step on trial waits or is blocked. That other step is what withdraws the Node's condition.
fn describe(active: &Generation, steps: &BTreeMap<String, StepHealth>) -> Assessment {
    if let Some(failure) = active.failure() {
        let remedy = "push corrected files, or run nodestrap rollback";
        return ReasonKind::Blocked.reason("generation-failed", failure.to_string(), remedy).into();
    }
    let on_trial = active.health.trial.iter().flat_map(|trial| &trial.steps);
    let is_unmet = |step: &&String| {
        steps.get(*step).is_some_and(|step| matches!(step.state, State::Waiting | State::Blocked))
    };
    let Some(unmet) = text::non_empty(text::some_of(on_trial.filter(is_unmet), ", ")) else {
        return Assessment::holds("");
    };
    let cause = format!("{} is on trial, and waits for {unmet}", active.title());
    ReasonKind::Settling.reason("on-trial", cause, "look at those steps and their health checks").into()
}

//! The steps' assessments, in the graph's order, with no write.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::{StreamExt, stream};

use super::assessment::{AssessedState, Assessment, Note};
use super::context::{Context, Trigger};
use super::order::{Graph, StepSpec};
use super::progress::State;
use super::reader::{MAX_CONCURRENT_READS, Reader};
use super::reason::{Reason, ReasonKind};
use super::step::Role;
use crate::cache::Cluster;
use crate::change::{Change, PRUNED, Write, write};
use crate::input::{Withheld, text};
use crate::manifests::Key;
use crate::site::LoaderRequest;

#[derive(Default)]
pub struct PlannedStep {
    pub name: String,
    pub optional: bool,
    /// Where the step would stand once its changes are made.
    pub state: State,
    pub text: String,
    /// Why it would then wait or be blocked.
    pub reason: Option<Reason>,
    pub changes: Vec<Change>,
    pub notes: Vec<Note>,
    /// It is empty without `--show-secrets`.
    pub withheld: Vec<Withheld>,
}

/// It passes over the steps that `is_planned` does not pick.
pub async fn plan(
    graph: &Graph,
    cluster: &Rc<Cluster>,
    shows_secrets: bool,
    is_planned: impl Fn(&str) -> bool,
) -> Vec<PlannedStep> {
    cluster.start_plan();
    let mut steps = Vec::new();
    let mut passed = BTreeSet::new();
    for spec in graph.specs() {
        if !is_planned(&spec.name) {
            passed.insert(&spec.name);
            continue;
        }
        let mut step = PlannedStep { name: spec.name.clone(), optional: spec.optional, ..Default::default() };
        let unmet = text::join(spec.after.iter().filter(|name| !passed.contains(name)), ", ");
        if unmet.is_empty() {
            let mut assessment = assess(spec, cluster, shows_secrets).await;
            dry_run_creations(&mut assessment, cluster).await;
            step.fill(assessment, shows_secrets);
            if spec.needs_every_right && step.reason.as_ref().is_some_and(Reason::is_missing_right) {
                step.state = State::Blocked;
            }
            tracing::debug!("{}: planned, as {}: {}", step.name, step.state.word(), step.text);
            if step.reason.as_ref().is_none_or(|reason| reason.kind == ReasonKind::Settling) {
                passed.insert(&spec.name);
            }
        } else {
            step.text = format!("after {unmet}");
        }
        let is_silent = step.state == State::Satisfied && step.text.is_empty();
        let is_idle = step.changes.is_empty() && (step.state == State::Pending || is_silent);
        if spec.role != Role::Chore || !is_idle {
            steps.push(step);
        }
    }
    drop_overtaken_prunes(&mut steps);
    steps
}

/// Prune waits for the charts, and spares what one of them has taken over by then.
fn drop_overtaken_prunes(steps: &mut [PlannedStep]) {
    let changes = steps.iter().flat_map(|step| &step.changes);
    let applied = changes.filter(|change| matches!(change.write, Write::Apply { .. }));
    let applied = BTreeSet::from_iter(applied.map(|change| Key::of(&change.object)));
    for step in steps {
        step.changes.retain(|change| change.reason != PRUNED || !applied.contains(&Key::of(&change.object)));
    }
}

/// What the step of this name would ask of the loader. Only it and its dependencies are assessed.
pub async fn loader_request(graph: &Graph, step: &str, cluster: &Rc<Cluster>) -> Option<LoaderRequest> {
    cluster.start_plan();
    let mut request = None;
    for spec in graph.up_to(step) {
        let assessment = assess(spec, cluster, false).await;
        if assessment.is_unmet() && spec.name != step {
            return None;
        }
        request = assessment.request;
    }
    request
}

impl PlannedStep {
    /// Whether a run would not get past it, and ready needs it.
    pub fn is_stuck(&self) -> bool {
        !self.optional
            && (self.state == State::Blocked
                || self.reason.as_ref().is_some_and(|reason| reason.error.is_some()))
    }

    pub fn fill(&mut self, assessment: Assessment, shows_secrets: bool) {
        self.notes = assessment.notes;
        self.changes = assessment.changes;
        self.changes.extend(assessment.deferred);
        self.changes.retain(|change| !change.diff.is_empty() || change.warning.is_some());
        for message in assessment.withheld {
            if shows_secrets && !self.withheld.contains(&message) {
                self.withheld.push(message);
            }
        }
        self.state = State::Satisfied;
        match assessment.state {
            AssessedState::Holds(what) | AssessedState::Done(what) => self.text = what,
            AssessedState::Changing => {}
            AssessedState::Unmet(reason) => {
                self.state = if reason.kind.blocks() { State::Blocked } else { State::Waiting };
                self.text = reason.text();
                self.reason = Some(reason);
            }
        }
    }
}

/// Assesses the step as a run would, until it knows where it would stand. The result has the changes of all rounds.
async fn assess(spec: &StepSpec, cluster: &Rc<Cluster>, shows_secrets: bool) -> Assessment {
    let mut step = spec.step.boxed_clone();
    let mut planned: Vec<Change> = Vec::new();
    // These keep the stores from one round to the next.
    let mut dependencies = Vec::new();
    loop {
        let trigger = if planned.is_empty() { Trigger::Start } else { Trigger::Written };
        let context = Context { shows_changes: true, shows_secrets, ..Context::new(trigger) };
        let reader = Reader::new(cluster.clone(), context, Rc::default());
        let mut assessment = step.evaluate(&reader).await;
        dependencies.extend(reader.take_dependencies());
        let obstacle = assessment.changes.iter().find_map(Reason::against);
        let is_planned =
            |new: &Change| planned.iter().any(|old| old.object == new.object && old.diff == new.diff);
        assessment.changes.retain(|change| Reason::against(change).is_none() && !is_planned(change));
        for change in assessment.changes.iter().chain(&assessment.deferred) {
            write::plan_write(cluster, change);
        }
        let goes_on = matches!(assessment.state, AssessedState::Changing) && !assessment.changes.is_empty();
        planned.append(&mut assessment.changes);
        if !goes_on {
            obstacle.into_iter().for_each(|reason| assessment.fail(reason));
            return Assessment { changes: planned, ..assessment };
        }
    }
}

/// A run learns from the write itself that the server refuses a new object. A plan must ask.
async fn dry_run_creations(assessment: &mut Assessment, cluster: &Cluster) {
    let mut refused = Vec::new();
    for changes in [&mut assessment.changes, &mut assessment.deferred] {
        let dry_runs = stream::iter(std::mem::take(changes)).map(async |mut change| {
            let result = write::dry_run_creation(cluster, &mut change).await;
            (change, result)
        });
        for (change, result) in dry_runs.buffered(MAX_CONCURRENT_READS).collect::<Vec<_>>().await {
            match result {
                Ok(()) => changes.push(change),
                Err(error) => refused.push((change.object, error)),
            }
        }
    }
    if !refused.is_empty() {
        // A deferred deletion waits until all else is written.
        assessment.deferred.retain(|change| !matches!(change.write, Write::Delete { .. }));
    }
    for (object, error) in refused {
        assessment.hold_up(object.to_string(), Vec::new(), Reason::write_failed(&object, error));
    }
}

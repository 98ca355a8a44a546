//! `patch.NAME`: an object that someone else owns has these fields.

pub(super) mod comparison;
pub(super) mod edit_log;
pub(super) mod restart;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::api::API;
use super::apply_step::ApplyStep;
use super::charts::FoldingCharts;
use super::idle::EMPTY_TEMPLATE;
use super::lookup::{TypeLookup, type_not_served};
use super::ordering::StepOrder;
use super::rollback::recorder::UndoRecorder;
use super::site_steps::SiteSteps;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::Object;
use crate::api::wire::outline::release_of;
use crate::config;
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Step, StepSpec};
use crate::manifests::{self, EditAction, Key};
use crate::site::SiteStep;
use comparison::{Comparer, Comparison};
use edit_log::EditLog;
use restart::{ObservedRestart, Restart};

pub fn steps(shared: &SiteSteps, order: &StepOrder) -> Vec<StepSpec> {
    let site = &shared.site;
    let guarding = site.apply.values().filter(|step| !step.table.once && !site.patch.is_empty());
    let guarded = Arc::new(guarding.flat_map(|step| step.content.objects.keys().cloned()).collect());
    let mut specs = Vec::new();
    for (name, SiteStep { table, content }) in &site.patch {
        let name = format!("patch.{name}");
        let applier = content.folded_into.as_ref().and_then(|step| ApplyStep::named(site, step));
        let spec = if content.body.is_null() {
            StepSpec::new(&name, &[], EMPTY_TEMPLATE)
        } else {
            let charts = FoldingCharts::for_step(shared, order, &name);
            shared.fenced(
                &name,
                &[API],
                Patch { charts, ..Patch::new(&name, table, content, shared, &guarded, applier) },
            )
        };
        specs.push(spec.placed(&[&table.after, content.applied_by.as_slice()].concat(), table.optional));
    }
    specs
}

#[derive(Clone)]
pub struct Patch {
    name: String,
    shared: SiteSteps,
    content: Arc<manifests::Patch>,
    kind: TypeLookup,
    /// The objects that the site's apply steps guard.
    guarded: Arc<BTreeSet<Key>>,
    /// It is set if the patch is folded into that step's manifest.
    ///
    /// The apply step writes most of a folded patch. This step does what an apply cannot: it sets an ignored
    /// field, and removes one that another manager owns.
    applier: Option<ApplyStep>,
    /// The same goes for a chart's object, and the step that deploys it.
    charts: FoldingCharts,
    comparer: Comparer,
    restart: Restart,
}

pub enum Target {
    /// A plan already has the apply that writes the whole patch.
    Planned,
    /// It has the deployment by this helm step that does.
    PlannedInChart(String),
    TypeNotServed,
    Absent(ObjectRef),
    Live(Box<LiveTarget>),
}

pub struct LiveTarget {
    pub comparison: Comparison,
    pub is_paused_node: bool,
    pub restart: ObservedRestart,
    /// The object's chart has yet to be deployed.
    pub delay: Option<Reason>,
    /// It is set if a write may follow, and a rollback would have to take that back.
    pub recorder: Option<UndoRecorder>,
    /// It is set for a patch with `regexp`.
    pub edit_log: Option<EditLog>,
}

impl Step for Patch {
    type Observed = Target;

    const WAKES_WHILE_FAILING: bool = true;
    const FIGHT_REMEDY: &'static str = "give that value to the other writer in its own settings";

    async fn observe(&mut self, reader: &Reader) -> Result<Target, Reason> {
        let Some(resource) = self.kind.find(reader).await? else { return Ok(Target::TypeNotServed) };
        let address = resource.object(&self.content.target.namespace, &self.content.target.name);
        let applier = self.applier.as_ref().filter(|_| reader.is_planned(&address));
        if applier.is_some_and(|applier| applier.writes_all_of(&self.content, &address)) {
            return Ok(Target::Planned);
        }
        let live = reader.watch::<Object>(&address.query()).await;
        let live = live.inspect_err(|error| self.kind.forget_if_gone(error))?.pop();
        let live = live.filter(|live| !live.is_terminating());
        if self.applier.is_none() && self.guarded.iter().any(|key| key.is_at(&address)) {
            return Err(not_folded(&address));
        }
        if let Some(chart) = self.charts.planned_writer(reader, &address, live.as_deref()) {
            return Ok(Target::PlannedInChart(chart.into()));
        }
        let chart = live.as_ref().and_then(|live| self.charts.holder_of(live));
        self.comparer.is_in_chart = chart.is_some();
        let site = &self.shared.site;
        self.comparer.is_confidential = site.has_confidential_patch(&self.content.target)
            || live.as_deref().and_then(release_of).is_some_and(|id| site.has_confidential_release(&id));
        let Some(comparison) = self.comparer.compare(reader, &address, live).await? else {
            return Ok(Target::Absent(address));
        };
        let edit_log = self.check_edit(reader, &comparison).await?;
        let may_patch_node = resource == ApiResource::nodes() && comparison.dry_run.is_some();
        let is_paused_node =
            may_patch_node && reader.node(&address.name).await?.is_some_and(|node| node.paused);
        let restart = self.restart.observe(reader, &comparison).await;
        let may_write = comparison.dry_run.is_some()
            || comparison.live.annotation(&self.content.restart_annotation).is_some();
        let mut target =
            LiveTarget { comparison, is_paused_node, restart, delay: None, recorder: None, edit_log };
        if may_write {
            let live = &target.comparison.live;
            target.delay = self.charts.delay(reader, &address, live).await?;
            let chart = self.charts.holder_of(live).map(|chart| &chart.name);
            let writers =
                [&self.name].into_iter().chain(&self.content.folded_into).chain(chart).cloned().collect();
            target.recorder =
                UndoRecorder::read(reader, &self.shared, &self.content.restart_annotation, writers).await?;
        }
        Ok(Target::Live(target.into()))
    }

    fn assess(&mut self, target: Target, context: &Context) -> Assessment {
        let folded =
            self.applier.as_ref().map(|applier| format!("it is part of the manifest in {}", applier.name));
        let not_served = || type_not_served(&self.content.target.resource);
        match (target, folded) {
            (Target::Planned, folded) => Assessment::holds(folded.unwrap_or_default()),
            (Target::PlannedInChart(step), _) => {
                Assessment::holds(format!("it is part of the release of {step}"))
            }
            // Whether the object must exist is for the apply step to say. A Job may have been cleaned up.
            (Target::Absent(_), Some(holds)) => Assessment::holds(holds),
            (Target::Absent(address), None) => Reason::object_absent(&address).into(),
            (Target::TypeNotServed, Some(holds)) => Assessment::holds(holds).with_delay(not_served(), None),
            (Target::TypeNotServed, None) => not_served().into(),
            (Target::Live(live), folded) => {
                let holds = folded.unwrap_or_else(|| format!("{} has the patch", live.comparison.address));
                self.assess_live(*live, context).or_holds(holds)
            }
        }
    }
}

impl Patch {
    pub fn new(
        name: &str,
        table: &config::Patch,
        content: &Arc<manifests::Patch>,
        shared: &SiteSteps,
        guarded: &Arc<BTreeSet<Key>>,
        applier: Option<ApplyStep>,
    ) -> Self {
        Self {
            name: name.into(),
            shared: shared.clone(),
            kind: TypeLookup::new(&content.target.resource),
            guarded: guarded.clone(),
            applier,
            charts: FoldingCharts::default(),
            comparer: Comparer::new(content, !table.restart.is_empty()),
            restart: Restart::new(content, &table.restart),
            content: content.clone(),
        }
    }

    fn assess_live(&mut self, target: LiveTarget, context: &Context) -> Assessment {
        let LiveTarget { mut comparison, is_paused_node, restart, delay, recorder, edit_log } = target;
        let assessment = match self.comparer.decide(&mut comparison, context) {
            Err(reason) => reason.into(),
            Ok(None) => self.restart.assess(&comparison, restart, context.now),
            Ok(Some(_)) if is_paused_node => Reason::node_paused(&comparison.address.name).into(),
            Ok(Some(mut patching)) => {
                patching.deferred.extend(self.restart.rolls_after_patch(&restart));
                patching
            }
        };
        let mut assessment = assessment.delayed_by(delay);
        if let Some(recorder) = recorder {
            recorder.record(&mut assessment, &comparison.live, context);
        }
        if let Some(log) = edit_log {
            log.record(&mut assessment, context);
        }
        assessment
    }

    /// Fails if the patch has an edit that does not fit the object.
    async fn check_edit(&self, reader: &Reader, comparison: &Comparison) -> Result<Option<EditLog>, Reason> {
        let Comparison { address, live, fit, .. } = comparison;
        let Some(edit) = &self.content.edit else { return Ok(None) };
        let log = match edit.action {
            EditAction::Replace { .. } => {
                Some(EditLog::read(reader, &self.shared.inventory, address, edit).await?)
            }
            EditAction::Merge { .. } => None,
        };
        // A folded edit was made in the manifest, where its pattern had to match.
        let was_made = self.applier.is_some()
            || self.comparer.is_in_chart
            || log.as_ref().is_some_and(EditLog::has_edit);
        match edit_log::refusal(address, edit, fit, was_made) {
            // The chart's next deployment may bring the text that the edit is for.
            Some(refusal) => Err(self.charts.delay(reader, address, live).await?.unwrap_or(refusal)),
            None => Ok(log),
        }
    }
}

/// A step applies the object, and only the server could tell that from how the patch names it.
fn not_folded(object: &ObjectRef) -> Reason {
    let cause = format!("{object} is in one of our manifests, and the patch could not be made part of it");
    let resource = format!("{}/{}", object.resource.kind.to_lowercase(), object.name);
    let remedy = format!("write resource = \"{resource}\", with the namespace of the step that applies it");
    ReasonKind::Blocked.reason("patch-not-folded", cause, remedy).about([object])
}

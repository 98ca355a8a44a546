//! What the step `helm.NAME` does about what it has read. There is no I/O here.

use super::action::NeededAction;
use super::comparison::release_changing;
use super::deployment::DeployPlan;
use super::dry_run::DryRunError;
use super::keeper::ReleaseKeeper;
use super::lease::RunPreconditions;
use super::observe::{Observed, ObservedRelease};
use crate::change::apply_request::Purpose;
use crate::change::release::{Action, Preparation};
use crate::change::{Change, Write};
use crate::graph::{Assessment, Context, Note, Reason};
use crate::helm::{Failure, Target};
use crate::input::text;
use crate::manifests::{Adopted, Entries, Entry};
use crate::steps::apply::findings::Findings;
use crate::steps::inventory::Snapshot;

impl ReleaseKeeper {
    pub(super) fn decide(
        &mut self,
        Observed { snapshot, release }: Observed,
        context: &Context,
    ) -> Assessment {
        let known = self.known_entry(&snapshot.inventory);
        let Some(mut observed) = release else {
            let entry =
                Entry { step: self.name.clone(), once: true, gone: None, ..known.unwrap_or_default() };
            let holds = Assessment::holds("deployed once, and left alone since");
            return self.with_entries(holds, entry, Default::default(), &snapshot, context);
        };
        let mut entry = self.draft(known.as_ref(), &observed.revisions.history);
        self.retry_pause.note_failures(&observed.revisions, &self.release, &entry, context.now);
        let assessed = match observed.revisions.needed_action(&self.release, &self.table, &entry, context) {
            Ok(NeededAction::None) => Ok(self.keep(&mut observed, None, &mut entry, &snapshot, context)),
            Ok(NeededAction::LeaveDrift(diff)) => {
                Ok(self.keep(&mut observed, Some(diff), &mut entry, &snapshot, context))
            }
            Ok(NeededAction::Deploy(lines)) => {
                let deploying = self.deploy(&mut observed, lines, &mut entry, &snapshot, context);
                Ok(self.with_repairs(
                    deploying.unwrap_or_else(Assessment::from),
                    &mut observed,
                    &snapshot,
                    context,
                ))
            }
            Ok(NeededAction::Recover) => self.recover(&observed, &snapshot, context),
            Err(reason) => Err(reason),
        };
        let mut assessment = assessed.unwrap_or_else(Assessment::from);
        let failure = observed.revisions.latest.and_then(|latest| latest.failure);
        assessment.withheld.extend(failure.and_then(|failure| failure.withheld));
        let of_objects = self.objects.finish(observed.objects, &snapshot.inventory);
        self.with_entries(assessment, entry, of_objects, &snapshot, context)
    }

    /// Adds the write of the inventory. `helm` runs only once the release's entry is stored.
    fn with_entries(
        &self,
        mut assessment: Assessment,
        entry: Entry,
        (mut stored, mut draft): (Entries, Entries),
        snapshot: &Snapshot,
        context: &Context,
    ) -> Assessment {
        for change in assessment.changes.iter_mut().filter(|change| change.is_lengthy()) {
            let draft = entry.clone();
            snapshot.require_entry(change, &self.key, move |now| *now == draft);
        }
        stored.extend(snapshot.inventory.get(&self.key).map(|entry| (self.key.clone(), entry.clone())));
        draft.insert(self.key.clone(), entry);
        assessment.changes.splice(..0, self.shared.inventory.store(&stored, draft, context.unix_seconds()));
        assessment
    }

    /// The deployed revision stays, and its objects are guarded. With `drift`, it is someone else's and differs in those lines.
    fn keep(
        &mut self,
        observed: &mut ObservedRelease,
        drift: Option<Vec<String>>,
        entry: &mut Entry,
        snapshot: &Snapshot,
        context: &Context,
    ) -> Assessment {
        let ObservedRelease { revisions, objects, lease, history_change, .. } = observed;
        let release = self.release.address();
        let Some(deployed) = revisions.deployed() else { return release_changing(&release).into() };
        self.retry_pause.end();
        self.cached_rendering = None;
        let mut findings = Findings::default();
        self.objects.decide_definitions(objects, snapshot, context, &mut findings);
        self.objects.decide_manifest(objects, snapshot, context, &mut findings);
        let revision = &deployed.revision;
        entry.undeployed = drift.is_some() && (entry.undeployed || !entry.applied);
        let holds = if let Some(diff) = drift {
            let warning = format!("{}; {}", deployed.drift(), self.drift_remedy(entry));
            let holds = format!("{release} is deployed; drift: {warning}");
            findings.assessment.notes.push(Note {
                object: release.to_string(),
                diff,
                warning,
                is_drift: true,
            });
            holds
        } else {
            let chart = self.release.chart.digest.clone();
            entry.adopted = (!revision.is_ours()).then(|| Adopted { uid: revision.uid.clone(), chart });
            let title = self.release.chart.outline.title();
            format!("{release} is deployed at revision {}, with {title} and these values", revision.number)
        };
        let assessment = findings.conclude(holds);
        if let Some(reason) =
            self.lease.judge(lease, &self.release.target, context.now).err().or(history_change.clone())
        {
            return assessment.delayed_by(Some(reason.clone())).with_delay(reason, None);
        }

        entry.applied = true;
        entry.patches = Some(deployed.objects.patches.clone());
        if assessment.changes.is_empty() {
            entry.reclaim = false;
            entry.stamp = None;
        }
        if self.objects.is_listed(objects, &snapshot.inventory) {
            entry.generation = self.shared.generation_number();
            entry.completed_in.clone_from(&self.name);
        }
        assessment
    }

    /// A `revision` counts as raised only once the inventory has a lower one.
    fn drift_remedy(&self, entry: &Entry) -> String {
        if self.table.once {
            "once = true leaves it".into()
        } else if entry.applied {
            format!("set revision = {} to deploy this version", entry.revision.saturating_add(1))
        } else {
            "set force = true to deploy this version".into()
        }
    }

    fn preconditions<'a>(
        &mut self,
        observed: &'a ObservedRelease,
        target: &'a Target,
        snapshot: &'a Snapshot,
        context: &Context,
    ) -> Result<RunPreconditions<'a>, Reason> {
        let lease = self.lease.judge(&observed.lease, target, context.now);
        let preconditions = RunPreconditions::new(target, &observed.revisions.history, snapshot, lease)?;
        observed.history_change.clone().map_or(Ok(preconditions), Err)
    }

    fn recover(
        &mut self,
        observed: &ObservedRelease,
        snapshot: &Snapshot,
        context: &Context,
    ) -> Result<Assessment, Reason> {
        let release = self.release.clone();
        let preconditions = self.preconditions(observed, &release.target, snapshot, context)?;
        let failed = format!(
            "revision {} failed, because its helm process has ended",
            preconditions.history.next_number().saturating_sub(1)
        );
        let diff = vec![format!("~ mark {failed}"), self.describe(&preconditions).line];
        let write = Write::Release(preconditions.operation(Action::Recover, Preparation::default()));
        let change = Change::new(release.address(), "Recovered", diff, &format!("marked {failed}"), write);
        Ok(self.deployed().with_changes([change]).delayed_by(preconditions.missing_right))
    }

    /// `lines` give a plan the reasons. The CRDs are applied before Helm runs. If the dry run finds an obstacle, both are deferred.
    fn deploy(
        &mut self,
        observed: &mut ObservedRelease,
        lines: Vec<String>,
        entry: &mut Entry,
        snapshot: &Snapshot,
        context: &Context,
    ) -> Result<Assessment, Reason> {
        let release = self.release.clone();
        self.retry_pause.reason(&release.address(), context.now).map_or(Ok(()), Err)?;
        let mut definitions = Findings::default();
        self.objects.decide_definitions(&mut observed.objects, snapshot, context, &mut definitions);
        let definitions = definitions.assessment;
        let deployment = observed.deployment.take();
        let preconditions = self.preconditions(observed, &release.target, snapshot, context)?;
        let mut deployment = match deployment {
            Some(Ok(deployment)) => deployment,
            Some(Err(DryRunError::Helm(failure))) => {
                return Ok(self.after_failed_rendering(failure, definitions, context));
            }
            Some(Err(DryRunError::NoHelm(reason))) => DeployPlan::unrendered(reason),
            Some(Err(DryRunError::Other(reason))) => return Err(reason),
            // A pause has ended, or the Lease has run out, since the observation.
            None => return Err(release_changing(&release.address()).until(context.now)),
        };
        // This clears `applied` before a reinstall. Otherwise the retry of a killed install would take Helm's record for lost, and skip the hooks.
        entry.applied &= deployment.options.skips_hooks || preconditions.history.has_deployed();
        if self.shared.undoable_generation().is_some() {
            entry.taken_over.extend(deployment.adopted.iter().cloned());
        }

        let mut assessment = self.deployed();
        assessment.absorb_all(definitions);
        let by_helm = std::mem::take(&mut deployment.assessment.deferred);
        assessment.absorb_all(std::mem::take(&mut deployment.assessment));
        if let Some(reason) = preconditions.missing_right.clone() {
            assessment = assessment.delayed_by(Some(reason.clone())).with_delay(reason, None);
        }
        let change = self.deploying_change(&preconditions, deployment, lines);
        if assessment.is_settled() {
            assessment.changes.push(change);
        } else {
            if assessment.is_unmet() {
                assessment.deferred.append(&mut assessment.changes);
            }
            assessment.deferred.push(change);
        }
        assessment.deferred.extend(by_helm);
        Ok(assessment)
    }

    /// Helm too creates the definitions before it renders, as a chart may insist on them.
    fn after_failed_rendering(
        &mut self,
        failure: Failure,
        definitions: Assessment,
        context: &Context,
    ) -> Assessment {
        let creations = Vec::from_iter(definitions.changes.into_iter().filter(is_creation));
        let mut pause = self.retry_pause.clone();
        pause.begin(failure, context.now);
        let reason = pause.reason(&self.release.address(), context.now);
        if creations.is_empty() {
            self.retry_pause = pause;
        }
        reason.map(Assessment::from).unwrap_or_default().with_changes(creations)
    }

    /// While an upgrade is held up, a deleted object still comes back as it was stored.
    fn with_repairs(
        &mut self,
        assessment: Assessment,
        observed: &mut ObservedRelease,
        snapshot: &Snapshot,
        context: &Context,
    ) -> Assessment {
        let is_held_up = assessment.is_unmet() || assessment.delay.is_some();
        if !is_held_up || observed.history_change.is_some() || context.shows_changes {
            return assessment;
        }
        let mut findings = Findings::default();
        self.objects.decide_manifest(&mut observed.objects, snapshot, context, &mut findings);
        assessment.with_changes(findings.assessment.changes.into_iter().filter(is_creation))
    }

    fn deployed(&self) -> Assessment {
        Assessment::holds(format!("{} is deployed", self.release.address()))
    }

    fn deploying_change(
        &self,
        preconditions: &RunPreconditions,
        deployment: DeployPlan,
        lines: Vec<String>,
    ) -> Change {
        let DeployPlan { options, preparation, warning, .. } = deployment;
        let RevisionTexts { event, line, summary } = self.describe(preconditions);
        let lost = options
            .skips_hooks
            .then(|| "Helm's record of it was lost, so no hook runs, and generated values stay".to_owned());
        let warning = text::non_empty(text::join(lost.into_iter().chain(warning), "; "));
        let summary = text::join([summary].iter().chain(&warning), "; ");
        let write = Write::Release(
            preconditions.operation(Action::Deploy(self.release.clone(), options), preparation),
        );
        Change::new(self.release.address(), event, [vec![line], lines].concat(), &summary, write)
            .with_warning(warning)
    }

    fn describe(&self, RunPreconditions { history, .. }: &RunPreconditions) -> RevisionTexts {
        let title = self.release.chart.outline.title();
        let number = history.next_number();
        let (event, plan, done) = match history.last_good() {
            Some(_) => ("Upgraded", "~ upgrade".into(), "upgraded to"),
            None => ("Installed", format!("+ install {title}"), "installed"),
        };
        RevisionTexts {
            event,
            line: format!("{plan}, as revision {number}"),
            summary: format!("{done} {title}, as revision {number}"),
        }
    }
}

/// The texts that describe the next revision.
struct RevisionTexts {
    event: &'static str,
    /// For a plan.
    line: String,
    summary: String,
}

fn is_creation(change: &Change) -> bool {
    matches!(&change.write, Write::Apply { request, .. } if matches!(request.purpose, Purpose::Create | Purpose::CreateAgain))
}

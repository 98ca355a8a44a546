//! What follows from a dry run: how Helm is to be run, or what holds that up. There is no I/O here.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::action::Revisions;
use super::dry_run::{CheckedObject, DryRun};
use crate::api::refusal::public_path;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::{Object, merge};
use crate::api::wire::outline::{APPLIED_ANNOTATION, release_of};
use crate::api::{Error, Refusal};
use crate::change::apply_request::{ApplyRequest, Preconditions, Purpose};
use crate::change::diff::{self, Difference, RESTART};
use crate::change::fields::{self, Manager};
use crate::change::release::Preparation;
use crate::change::{Change, Write};
use crate::graph::{Assessment, Context, Reason, ReasonKind};
use crate::helm::{DeployOptions, NO_PATCHES, Rewrite};
use crate::input::text;
use crate::manifests::{ChartReader, Desired, Key, LiveFields};
use crate::steps::apply::comparison::Comparison;
use crate::steps::apply::decide::{self, creation_line};
use crate::steps::apply::findings::Findings;

#[derive(Default)]
pub struct DeployPlan {
    /// It is unmet if something blocks the run, and has a delay if the run must wait. For a plan, its deferred changes are
    /// those that Helm will make.
    pub assessment: Assessment,
    pub options: DeployOptions,
    pub preparation: Preparation,
    /// It names the objects that the run adopts, or does not delete.
    pub warning: Option<String>,
    pub adopted: Vec<Key>,
    /// The objects that block it. A change to one may end that.
    pub obstacles: Vec<ObjectRef>,
}

impl DeployPlan {
    /// For a chart that could not be rendered here.
    pub fn unrendered(reason: Reason) -> Self {
        let warning = Some(format!("its objects are not shown: {}", reason.cause));
        Self { assessment: Assessment::default().with_delay(reason, None), warning, ..Self::default() }
    }
}

pub struct DeployPlanner<'a> {
    pub chart: &'a Arc<ChartReader>,
    pub revisions: &'a Revisions,
    /// With `force`, or a raised `revision`.
    pub is_forced: bool,
    pub context: &'a Context,
}

/// What the decisions about single objects add up to.
#[derive(Default)]
struct ObjectDecisions {
    findings: Findings,
    preparation: Preparation,
    live_fields: BTreeMap<Key, LiveFields>,
    adopted: Vec<Key>,
    obstacles: Vec<ObjectRef>,
}

impl DeployPlanner<'_> {
    pub fn plan(&self, mut run: DryRun) -> DeployPlan {
        let stored =
            self.revisions.current().filter(|_| run.deletions.spares_any()).map(|current| &current.revision);
        let mut decisions =
            ObjectDecisions { preparation: run.deletions.preparation(stored), ..ObjectDecisions::default() };
        for (key, desired) in &run.rendered.bundle.objects {
            match run.objects.remove(key) {
                Some(object @ CheckedObject { live: None, .. }) => {
                    self.create(desired, object.address, &mut decisions)
                }
                Some(object) => self.update(desired, object, &mut decisions),
                None => {}
            }
        }
        for (key, state) in run.untyped {
            let decision =
                run.rendered.bundle.objects.get(&key).map(|desired| decide::without_type(desired, state));
            decision
                .into_iter()
                .for_each(|decision| decisions.findings.add(&key, decision, self.context.now));
        }
        let ObjectDecisions { findings, preparation, live_fields, adopted, obstacles } = decisions;
        let mut assessment = findings.assessment;
        assessment.deferred.append(&mut run.deletions.changes);
        run.awaited_namespace.into_iter().for_each(|reason| assessment.defer(reason, None));
        if let Some(cause) = run.rendered.patch_error {
            assessment.fail(ReasonKind::Rejected.reason("write-invalid", cause, "correct that table"));
        }

        let adoptions = text::some_of(preparation.adoptions.iter().map(|(address, _)| address), ", ");
        let adoptions = text::non_empty(adoptions).map(|adoptions| format!("adopted: {adoptions}"));
        let warning = text::non_empty(text::join(adoptions.into_iter().chain(run.deletions.warning()), "; "));
        let patches = run.rendered.patches;
        let kept_hooks = run.deletions.kept_hooks;
        let has_edits = patches != NO_PATCHES || !live_fields.is_empty() || !kept_hooks.is_empty();
        let chart = self.chart.clone();
        let newlines = run.newlines;
        let post_render: Rewrite = Arc::new(move |stream| {
            chart.post_render(&newlines.restore(stream, &chart.namespace), &live_fields, &kept_hooks)
        });
        let options = DeployOptions {
            version: run.version,
            patches,
            post_render: has_edits.then_some(post_render),
            creates_namespace: run.lacks_own_namespace && preparation.namespace.is_none(),
            forces_conflicts: run.manager == Manager::Helm,
            skips_hooks: run.is_record_lost,
        };
        DeployPlan { assessment, options, preparation, warning, adopted, obstacles }
    }

    fn create(&self, desired: &Desired, address: ObjectRef, decisions: &mut ObjectDecisions) {
        let mut request = desired.request(&address, None, Purpose::Create);
        if desired.key.is("", "Namespace") && desired.key.name == self.chart.namespace {
            decisions.preparation.namespace = Some((address.clone(), request.body()));
        }
        request.has_managed_namespace = true;
        // The chart's own `crds/` may be about to change its type.
        request.is_being_redefined = desired.key.is_custom();
        let change = self.shown_change(desired, address, request, vec![creation_line(desired)]);
        decisions.findings.assessment.deferred.extend(change);
    }

    fn update(&self, desired: &Desired, object: CheckedObject, decisions: &mut ObjectDecisions) {
        let diff = self.diff(desired, &object);
        let CheckedObject { address, live: Some(live), comparison, .. } = object else { return };
        if let Some(reason) = self.obstacle(desired, &address, &live, &comparison) {
            decisions.findings.assessment.hold_up(address.to_string(), diff, reason);
            decisions.obstacles.push(address);
            return;
        }
        if let Some(patch) = self.adoption(desired, &live) {
            decisions.preparation.adoptions.push((address.clone(), patch));
            decisions.adopted.push(desired.key.clone());
        }
        let (request, warning) = match comparison {
            Some(Ok(mut comparison)) => {
                let warning = comparison.mark_restarts(desired);
                (comparison.request, warning)
            }
            unchecked => {
                let error = unchecked.and_then(Result::err);
                if let Some(error) = error.clone().filter(|error| self.may_hide_conflict(error, &live)) {
                    decisions.findings.assessment.defer(Reason::write_failed(&address, error), None);
                }
                let warning = error.map(|error| format!("the server could not check this: {error}"));
                (desired.request(&address, Some(&live), Purpose::Update), warning)
            }
        };
        let restarts = if desired.restarts.is_empty() { Vec::new() } else { restart_tokens(&request.body()) };
        if !desired.ignored.is_empty() || !restarts.is_empty() {
            let kept = desired.ignored.clone();
            decisions.live_fields.insert(desired.key.clone(), LiveFields { live, kept, restarts });
        }
        let change =
            self.shown_change(desired, address, request, diff).map(|change| change.with_warning(warning));
        decisions.findings.assessment.deferred.extend(change);
    }

    /// The object is not the release's to write, or someone else has set a field that would change.
    fn obstacle(
        &self,
        desired: &Desired,
        address: &ObjectRef,
        live: &Object,
        comparison: &Option<Result<Box<Comparison>, Error>>,
    ) -> Option<Reason> {
        if self.is_forced {
            return None;
        }
        let is_from_a_manifest = fields::our_entry(live).is_some() && release_of(live).is_none();
        if !self.is_in_release(desired, live) && !is_from_a_manifest {
            let owner = release_of(live).map_or("is no part of this release".into(), |other| {
                format!("belongs to the release {other}")
            });
            let cause = format!("{address} exists, and {owner}");
            return Some(
                ReasonKind::Rejected
                    .reason("object-exists", cause, "delete it, or set force = true to adopt it")
                    .about([address]),
            );
        }
        comparison.as_ref()?.as_ref().ok()?.conflict(desired, address)
    }

    /// Helm looks at an object's own metadata only if the manifest before lacks it.
    fn is_in_release(&self, desired: &Desired, live: &Object) -> bool {
        self.stored(desired).is_some() || live.is_patched(&self.chart.ownership())
    }

    fn stored(&self, desired: &Desired) -> Option<&Desired> {
        let stored = self.revisions.current()?.objects.bundle.objects.get(&desired.key);
        stored.filter(|stored| stored.api_version == desired.api_version)
    }

    /// The patch that makes the object the release's. What a manifest had set becomes Helm's, unless an apply step still has that.
    fn adoption(&self, desired: &Desired, live: &Object) -> Option<Value> {
        let handed = fields::handed_to_helm(live)
            .filter(|_| self.chart.amendments.manifest_of(&desired.key).is_none());
        if handed.is_none() && self.is_in_release(desired, live) {
            return None;
        }
        let mut patch = Preconditions::of(live).added_to(self.chart.ownership());
        if let Some(entries) = handed {
            merge(&mut patch, &json!({ "metadata": { "managedFields": entries } }));
            let annotations = patch.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
            annotations.map(|annotations| annotations.insert(APPLIED_ANNOTATION.into(), Value::Null));
        }
        Some(patch)
    }

    /// Whether a failed dry run may have hidden a conflict. An invalid object does not delay Helm, as a hook may delete it first.
    /// Nor does a webhook that is down: it stops Helm's write of this object too, and the upgrade may be what mends it.
    fn may_hide_conflict(&self, error: &Error, live: &Object) -> bool {
        !self.is_forced
            && !matches!(error, Error::Invalid(_))
            && !error.is_forbidden()
            && !matches!(error.refusal(), Some(Refusal::WebhookFailed { .. }))
            && fields::has_other_writers(live)
    }

    /// The server's dry run does not show what a client-side Helm removes, so that comes from the two manifests.
    fn diff(&self, desired: &Desired, object: &CheckedObject) -> Vec<String> {
        if !self.context.shows_changes {
            return Vec::new();
        }
        let stored = self.stored(desired).filter(|stored| stored.digest != desired.digest);
        let between =
            |stored: &Desired| diff::between(&Object(stored.manifest()), &Object(desired.manifest()));
        let mut of_manifests = stored.map(between).unwrap_or_default();
        of_manifests.retain(|difference| !desired.ignores(&difference.path));
        let mut differences = Vec::new();
        if let Some(Ok(comparison)) = &object.comparison {
            differences.clone_from(&comparison.differences);
            let overlaps = |one: &Difference, other: &Difference| {
                one.path.covers(&other.path) || other.path.covers(&one.path)
            };
            of_manifests.retain(|found| {
                let is_removal =
                    found.after.is_none() && found.before.as_ref().is_some_and(|before| !before.is_null());
                is_removal && !differences.iter().any(|known| overlaps(known, found))
            });
        }
        let line = |difference: &Difference| {
            let is_volatile = object.volatile.iter().any(|path| path.covers(&difference.path));
            let mut lines = difference.lines(true, self.context.shows_secrets);
            let Some(heading) = lines.first_mut() else { return lines };
            // A slip in YAML can make a key of a value, and then only the server's refusal tells.
            let may_have_value = self.chart.is_confidential || !matches!(object.comparison, Some(Ok(_)));
            if may_have_value && !self.context.shows_secrets {
                let path = difference.path.to_string();
                *heading = heading.replacen(&path, &public_path(&path, &desired.public_words), 1);
            }
            heading.push_str(if is_volatile { ", which differs at every rendering" } else { "" });
            lines
        };
        differences.iter().chain(&of_manifests).flat_map(line).collect()
    }

    /// Only a plan needs it. Helm makes the write.
    fn shown_change(
        &self,
        desired: &Desired,
        address: ObjectRef,
        request: ApplyRequest,
        diff: Vec<String>,
    ) -> Option<Change> {
        let write = Write::Apply { request, wave: desired.key.wave() };
        (self.context.shows_changes && !diff.is_empty())
            .then(|| Change::new(address, "Applied", diff, "", write))
    }
}

fn restart_tokens(body: &Value) -> Vec<(String, String)> {
    let annotations = body.pointer("/metadata/annotations").and_then(Value::as_object).into_iter().flatten();
    let tokens = annotations.filter(|(key, _)| key.starts_with(RESTART));
    tokens.filter_map(|(key, token)| Some((key.clone(), token.as_str()?.into()))).collect()
}

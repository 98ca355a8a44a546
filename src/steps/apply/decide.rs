//! What to do about one desired object: create it, update it, put it back, or leave it. There is no I/O here.

use std::collections::BTreeSet;
use std::time::Duration;

use super::comparison::Comparison;
use super::memory::{self, Drift, ObjectMemory};
use super::observe::{ObjectState, was_applied};
use super::prune::why_never_deleted;
use crate::api::Error;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::Object;
use crate::change::apply_request::{ApplyRequest, Purpose};
use crate::change::summary::Summary;
use crate::change::{Change, Write};
use crate::config;
use crate::graph::{Context, Reason, ReasonKind};
use crate::input::text;
use crate::manifests::{Desired, Entry, Key};
use crate::steps::lookup::no_such_type;
use crate::steps::watcher::WatchedObject;

/// How long the watch gets to tell how a Job ended that a read no longer finds.
const JOB_END_GRACE_PERIOD: Duration = Duration::from_secs(1);
/// When to look again at something that no watch tells of.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub enum ObjectDecision {
    /// It is as its manifest says.
    Keep,
    /// Someone else has changed it, and that stays.
    Drift(Drift),
    /// It has changed since it was applied, and the server would not say how. With a `delay`, a run must find out.
    Unchecked { error: Error, delay: Option<Reason> },
    /// It is created, updated, put back, or deleted to be created anew.
    Write(Box<Change>),
    /// The change can be made once the reason has ended.
    Defer(Box<Change>, Reason),
    /// The step does not hold. `diff` is the change that cannot be made.
    HoldUp { reason: Reason, diff: Vec<String> },
}

impl From<Reason> for ObjectDecision {
    fn from(reason: Reason) -> Self {
        Self::HoldUp { reason, diff: Vec::new() }
    }
}

/// For an object whose type has not been found, so that it has no address.
pub fn without_type(desired: &Desired, state: ObjectState) -> ObjectDecision {
    let Desired { place, api_version, key: Key { kind, .. }, .. } = desired;
    match state {
        ObjectState::ReadFailed(error) => Reason::from(error).into(),
        ObjectState::VersionRemoved { instead } => {
            let cause = format!(
                "{place}: {kind} in {api_version} was removed from Kubernetes, or is switched off here"
            );
            let remedy = instead
                .map_or("use a manifest for this release".into(), |served| format!("move it to {served}"));
            ReasonKind::Rejected.reason("version-removed", cause, remedy).into()
        }
        // The definition may be among the changes that have yet to be made.
        _ => {
            let namespaced = desired.manifest().pointer("/metadata/namespace").is_some();
            let resource = ApiResource { namespaced, ..ApiResource::global(api_version, kind, "") };
            let object = desired.key.address(&resource);
            let request = desired.request(&object, None, Purpose::Create);
            let write = Write::Apply { request, wave: desired.key.wave() };
            let change = Change::new(object, "Applied", vec![creation_line(desired)], "created", write);
            let change =
                change.with_warning(format!("it waits until the server has {kind} in {api_version}"));
            let reason = no_such_type(format!("{place}: the server has no {kind} in {api_version} yet"));
            ObjectDecision::Defer(change.into(), reason)
        }
    }
}

pub fn creation_line(desired: &Desired) -> String {
    format!("+ create from {}", desired.place)
}

pub struct ObjectPlanner<'a> {
    pub table: &'a config::Apply,
    pub desired: &'a Desired,
    pub watched: &'a WatchedObject,
    /// The decision brings these two up to date.
    pub entry: &'a mut Entry,
    pub memory: &'a mut ObjectMemory,
    pub context: &'a Context,
    /// The objects of all the site's apply steps.
    pub configured: &'a BTreeSet<Key>,
    /// These two go into each [`ApplyRequest`].
    pub has_managed_namespace: bool,
    pub is_being_redefined: bool,
}

impl ObjectPlanner<'_> {
    pub fn decide(mut self, state: ObjectState) -> ObjectDecision {
        let address = &self.watched.address;
        if !matches!(state, ObjectState::Missing { .. } | ObjectState::ReadFailed(_)) {
            self.memory.missing_since = None;
        }
        match state {
            ObjectState::Retired => {
                self.entry.reclaim = false;
                ObjectDecision::Keep
            }
            ObjectState::Missing { missing_account } => self.create(missing_account),
            ObjectState::Terminating => {
                let cause = format!("{address} is being deleted, and is created again once it has gone");
                let reason =
                    ReasonKind::Waiting.reason("object-terminating", cause, "look at its finalizers");
                reason.about([address]).into()
            }
            ObjectState::Unchanged(live, drift) => {
                if self.table.once {
                    memory::note_identity(self.entry, &live);
                }
                self.entry.reclaim = false;
                drift.map_or(ObjectDecision::Keep, ObjectDecision::Drift)
            }
            ObjectState::Applied(live, Ok(comparison)) => self.guard(&live, *comparison),
            ObjectState::Applied(live, Err(error)) => self.unchecked(&live, error),
            ObjectState::Outdated(comparison) => self.update(*comparison),
            ObjectState::Refused { live, error, error_as_new } => self.refused(&live, error, error_as_new),
            state => without_type(self.desired, state),
        }
    }

    /// A raised `revision` has the effect of `force`, for one write.
    fn is_forced(&self) -> bool {
        self.table.force || self.entry.reclaim
    }

    fn request(&self, purpose: Purpose) -> ApplyRequest {
        let mut request = self.desired.request(&self.watched.address, None, purpose);
        request.has_managed_namespace = self.has_managed_namespace;
        request.is_being_redefined = self.is_being_redefined;
        request
    }

    fn change(&self, request: ApplyRequest, diff: Vec<String>, summary: &str) -> Change {
        let write = Write::Apply { request, wave: self.desired.key.wave() };
        Change::new(self.watched.address.clone(), "Applied", diff, summary, write)
    }

    fn diff(&self, comparison: &Comparison) -> Vec<String> {
        // Any field of a chart's object may have one of its values.
        let may_be_secret = self.watched.address.is_secret() || self.desired.manager.is_helm();
        comparison
            .differences
            .iter()
            .flat_map(|found| found.lines(may_be_secret, self.context.shows_secrets))
            .collect()
    }

    fn create(&mut self, missing_account: Option<ObjectRef>) -> ObjectDecision {
        let WatchedObject { address, deleted_job, .. } = self.watched;
        let now = self.context.now;
        let is_lost_job = self.desired.key.is_job() && self.entry.applied;

        let has_vanished = is_lost_job && deleted_job.as_ref().is_none_or(|job| job.uid != self.entry.uid);
        let warning = has_vanished
            .then(|| "it was deleted before any agent saw it finish, so it runs again".to_owned());
        let (purpose, summary) = if self.entry.applied {
            (Purpose::CreateAgain, "created again")
        } else {
            (Purpose::Create, "created")
        };
        let mut request = self.request(purpose);
        self.entry.restarts.iter().for_each(|(key, token)| request.annotate(key, token));
        let summary = text::join([summary].into_iter().chain(warning.as_deref()), "; ");
        let change = self.change(request, vec![creation_line(self.desired)], &summary);
        let change = Box::new(change.with_warning(warning));

        if let Some(account) = missing_account {
            let reason = Reason::object_absent(&account).until(now + POLL_INTERVAL);
            let is_ours = self.configured.iter().any(|key| key.is_at(&account));
            return if is_ours { ObjectDecision::Defer(change, reason) } else { reason.into() };
        }
        if has_vanished {
            let grace_end = *self.memory.missing_since.get_or_insert(now) + JOB_END_GRACE_PERIOD;
            if now < grace_end {
                let cause = format!("{address} was deleted, and it is not known yet whether it finished");
                let reason = ReasonKind::Settling.reason("job-vanished", cause, "give it a moment");
                return ObjectDecision::Defer(change, reason.about([address]).until(grace_end));
            }
            self.memory.runs_again = true;
        }
        ObjectDecision::Write(change)
    }

    /// The manifest has not changed, and the server has said how the object differs from it.
    fn guard(&mut self, live: &Summary, mut comparison: Comparison) -> ObjectDecision {
        let mark = self.desired.mark(&self.watched.address);
        memory::note_applied(self.entry, live);
        if comparison.differences.is_empty() {
            self.entry.reclaim = false;
            // A field that has our value and another owner could change without a new stamp.
            match self.desired.stamp(live).filter(|_| comparison.unowned.is_empty() && live.mark == mark) {
                Some(stamp) => self.entry.stamp = Some(stamp),
                None => self.memory.note_check(live, None),
            }
            return ObjectDecision::Keep;
        }
        let fields = comparison.drifted_fields();
        let mut drift = Drift { fields, diff: self.diff(&comparison), withheld: None };
        if self.is_forced() && self.memory.may_put_back(self.context.now) {
            comparison.request.purpose = Purpose::PutBack;
            let warning = comparison.mark_restarts(self.desired);
            let change = self.change(comparison.request, drift.diff, &format!("put back {}", drift.fields));
            return ObjectDecision::Write(change.with_warning(warning).into());
        }
        if self.table.force {
            drift.fields.push_str(" (put back three times, and now left)");
        }
        self.memory.note_check(live, Some(&drift));
        ObjectDecision::Drift(drift)
    }

    /// The manifest has not changed, and the dry run has failed.
    fn unchecked(&mut self, live: &Summary, error: Error) -> ObjectDecision {
        let stamps = self.entry.stamp.as_ref().zip(self.desired.stamp(live));
        let may_have_lost_fields = stamps.is_none_or(|(then, now)| then.0 != now.0);
        memory::note_applied(self.entry, live);
        if error.is_failed_validation() {
            let fields = format!("changed so that its manifest no longer fits ({error})");
            let drift = Drift { fields, diff: Vec::new(), withheld: error.withheld().cloned() };
            self.memory.note_check(live, Some(&drift));
            return ObjectDecision::Drift(drift);
        }
        // With `force`, a run promises that there is no drift. No retry would mend an invalid request, though.
        let must_know = self.table.force && may_have_lost_fields && !matches!(error, Error::Invalid(_));
        let delay = must_know.then(|| Reason::write_failed(&self.watched.address, error.clone()));
        ObjectDecision::Unchecked { error, delay }
    }

    fn update(&self, mut comparison: Comparison) -> ObjectDecision {
        let diff = self.diff(&comparison);
        let conflict = comparison.conflict(self.desired, &self.watched.address);
        if let Some(reason) = conflict.filter(|_| !self.is_forced()) {
            return ObjectDecision::HoldUp { reason, diff };
        }
        let kept =
            text::some_of(comparison.kept.iter().map(|(manager, path)| format!("{path} ({manager})")), ", ");
        let kept = text::non_empty(kept)
            .map(|kept| format!("these fields stay, because another tool has set them: {kept}"));
        let warning =
            text::non_empty(text::join(comparison.mark_restarts(self.desired).iter().chain(&kept), "; "));
        let summary = if diff.is_empty() { "taken over as it is" } else { "updated" };
        let summary = text::join([summary].into_iter().chain(kept.as_deref()), "; ");
        ObjectDecision::Write(self.change(comparison.request, diff, &summary).with_warning(warning).into())
    }

    fn refused(&mut self, live: &Object, error: Error, error_as_new: Option<Error>) -> ObjectDecision {
        let address = &self.watched.address;
        let is_immutable = error.is_failed_validation() && error_as_new.is_none();
        let error = match error_as_new {
            Some(as_new) if as_new.refusal() == error.refusal() && as_new.withheld().is_none() => as_new,
            Some(as_new) if self.table.recreate && error.is_failed_validation() => as_new,
            _ => error,
        };
        if is_immutable && !self.is_being_redefined {
            return self.recreate(live, error);
        }
        let request = self.request(Purpose::Update);
        let error = request.classify(error);
        let reason = Reason::write_failed(address, error.clone());
        let mark = self.desired.mark(address);
        let is_unknown_secret = was_applied(self.desired, mark, self.entry, &Summary::of(live)).is_none();
        if error.is_forbidden() && is_unknown_secret {
            return ObjectDecision::Unchecked { error, delay: Some(reason) };
        }
        match request.unchecked_warning(&error) {
            None => reason.into(),
            warning => {
                let diff = vec![format!("~ apply {}", self.desired.place)];
                let change = self.change(request, diff, "updated").with_warning(warning);
                ObjectDecision::Defer(change.into(), reason)
            }
        }
    }

    /// The manifest changes an immutable field.
    fn recreate(&mut self, live: &Object, error: Error) -> ObjectDecision {
        let address = &self.watched.address;
        let never_deleted = why_never_deleted(&self.desired.key, live);
        if !self.table.recreate || never_deleted.is_some() {
            let usual =
                "undo that change, or let the object be deleted and made anew, as recreate = true does";
            let usual =
                if self.desired.manager.is_helm() { "undo that change, or delete the object" } else { usual };
            let remedy =
                never_deleted.map_or(usual.into(), |why| format!("it is not recreated, because {why}"));
            let reason = ReasonKind::Rejected.reason("write-invalid", error.to_string(), remedy);
            return reason.about([address]).withholding(error.withheld()).into();
        }
        let diff = vec!["- delete".into(), creation_line(self.desired)];
        let write = Write::delete(live);
        let change = Change::new(address.clone(), "Deleted", diff, "deleted, to be created anew", write);
        let change = Box::new(change.with_warning(format!("it is recreated: {error}")));
        // The restarts are in the inventory before the object goes, so that a kill cannot lose them.
        let restarts = self.desired.restarts_on_replacing(live);
        if restarts == self.entry.restarts {
            return ObjectDecision::Write(change);
        }
        self.entry.restarts = restarts;
        let reason = Reason::still_changing(&[address.to_string()]).until(self.context.now + POLL_INTERVAL);
        ObjectDecision::Defer(change, reason)
    }
}

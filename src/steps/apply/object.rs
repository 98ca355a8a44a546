//! One wanted object: is it to be created, updated, put back, or left as it is?

use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::round::{Finding, Round, why_kept};
use super::survey::Sighting;
use super::trace::Trace;
use super::verdict::{MAX_DRY_RUNS, Verdict};
use crate::api::Error;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::Object;
use crate::change::apply_request::{ApplyRequest, Preconditions, Purpose};
use crate::change::summary::Summary;
use crate::change::takeover::{ObjectHistory, Scope, Takeover};
use crate::change::{Change, Write};
use crate::clock;
use crate::config::field::FieldPath;
use crate::graph::{Obstacle, Reason};
use crate::input::text;
use crate::manifests::Desired;
use crate::manifests::record::RecordEntry;

/// Time for the watch to tell how a Job ended that a read no longer finds.
const JOB_GRACE: Duration = Duration::from_secs(1);
/// When to look again at what no watch tells of.
const SOON: Duration = Duration::from_secs(2);
const LATER: Duration = Duration::from_secs(60);

pub struct Case<'a> {
    pub round: &'a Round<'a>,
    pub desired: &'a Desired,
    pub sighting: &'a Sighting,
    /// The record's entry and our memory, which the examination brings up to date.
    pub entry: &'a mut RecordEntry,
    pub trace: &'a mut Trace,
}

impl Case<'_> {
    fn address(&self) -> &ObjectRef {
        &self.sighting.address
    }

    fn mark(&self) -> &str {
        self.desired.mark(&self.sighting.address)
    }

    fn lines(&self, verdict: &Verdict) -> Vec<String> {
        verdict.lines(self.round.context.hides_values_of(self.address()))
    }

    pub async fn examine(&mut self) -> Result<Finding, Reason> {
        self.trace.settle(self.desired, self.sighting, self.entry);
        if let Some(finding) = self.without_dry_run(self.sighting.live.as_deref()).await? {
            return Ok(finding);
        }
        for _ in 0..MAX_DRY_RUNS {
            let live = self.round.context.read(self.address()).await?;
            let summary = live.as_ref().map(Summary::of);
            let mut finding = self.without_dry_run(summary.as_ref()).await?;
            if let (None, Some((live, summary))) = (&finding, live.zip(summary)) {
                finding = self.judge(&live, &summary).await?;
            }
            if let Some(finding) = finding {
                return Ok(finding);
            }
        }
        Err(Error::keeps_changing(self.address()).into())
    }

    async fn without_dry_run(&mut self, live: Option<&Summary>) -> Result<Option<Finding>, Reason> {
        let is_once = self.round.table.once;
        let Some(summary) = live.filter(|live| !live.is_terminating) else {
            if self.entry.end.is_some() || (is_once && !self.entry.uid.is_empty()) {
                return Ok(Some(Finding::Carried));
            }
            if live.is_none() {
                return self.create().await.map(Some);
            }
            if !self.sighting.is_watched {
                self.round.context.recheck_in(SOON);
            }
            return Err(Obstacle::Terminating(self.address().clone()).into());
        };
        self.trace.missed_since = None;
        if is_once {
            self.trace.note(self.entry, summary);
            return Ok(Some(Finding::Carried));
        }
        if self.entry.applied && self.entry.stamp.is_some() && self.entry.stamp == self.desired.stamp(summary)
        {
            return Ok(Some(Finding::Carried));
        }
        Ok(self.trace.verdict_on(summary).map(|drift| match drift {
            None => Finding::Carried,
            Some(fields) => Finding::Drift { fields, diff: Vec::new() },
        }))
    }

    async fn create(&mut self) -> Result<Finding, Reason> {
        let (context, is_again) = (self.round.context, self.entry.applied);
        let mut warning = None;
        self.await_service_account().await?;
        if self.desired.key.is_job() && is_again {
            let was_unfinished = self.sighting.departed.as_ref().is_some_and(|job| job.uid == self.entry.uid);
            if !self.sighting.is_watched && self.trace.has_seen_it {
                return Ok(Finding::Carried);
            }
            if !was_unfinished {
                let left = JOB_GRACE
                    .saturating_sub(clock::since(*self.trace.missed_since.get_or_insert_with(clock::now)));
                if !left.is_zero() && !context.planning {
                    context.recheck_in(left);
                    return Err(Obstacle::JobVanished(self.address().clone()).into());
                }
                self.trace.runs_again = true;
                warning = Some("it vanished before its end was seen, so it runs again".to_owned());
            }
        }
        let purpose = if is_again { Purpose::CreateAgain } else { Purpose::Create };
        let mut request = self.desired.request(self.address(), None, purpose);
        self.entry.restarts.iter().for_each(|(key, token)| request.annotate(key, token));
        if (context.planning || self.round.may_be_redefined(&self.desired.key))
            && let Err(error) = context.dry_run(self.address(), &request).await
        {
            warning = Some(self.round.excuse(&self.desired.key, self.address(), error)?);
        }
        let summary = match (is_again, &warning) {
            (false, _) => "created".into(),
            (true, None) => "created again".into(),
            (true, Some(why)) => format!("created again; {why}"),
        };
        let diff = vec![format!("+ create from {}", self.desired.manifest.place)];
        Ok(self.apply(request, diff, summary, warning))
    }

    /// The token controller deletes a token Secret whose ServiceAccount does not exist. The account may be in
    /// another step, or its creation may have failed.
    async fn await_service_account(&self) -> Result<(), Reason> {
        let (context, secret) = (self.round.context, &self.desired.manifest.body);
        let name = secret
            .pointer("/metadata/annotations/kubernetes.io~1service-account.name")
            .and_then(Value::as_str);
        let is_token = secret.get("type").is_some_and(|kind| kind == "kubernetes.io/service-account-token");
        let Some(name) = name.filter(|_| is_token && self.desired.key.is_secret()) else { return Ok(()) };
        let account = ApiResource::namespaced("v1", "ServiceAccount", "serviceaccounts")
            .object(&self.address().namespace, name);
        let is_planned = context.planning && self.round.configured.iter().any(|key| key.is_at(&account));
        match context.read(&account).await {
            Ok(None) if !is_planned => {
                context.recheck_in(SOON);
                Err(Reason::ObjectAbsent(account.into()))
            }
            Err(error) if !error.is_forbidden() => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn apply(
        &mut self,
        request: ApplyRequest,
        diff: Vec<String>,
        summary: String,
        warning: Option<String>,
    ) -> Finding {
        self.trace.expect(&request);
        let write = Write::Apply {
            request,
            wave: self.desired.key.wave(),
            cache_precondition: Rc::clone(&self.round.cache_precondition),
        };
        Finding::Change(
            Change { object: self.address().clone(), reason: "Applied", diff, summary, warning, write }
                .into(),
        )
    }

    /// Whether this manifest has been applied to the object, so that a difference is someone's change.
    /// `None` for a Secret that the record knows nothing about, as its mark leaves out the data.
    fn was_applied(&self, summary: &Summary) -> Option<bool> {
        let (entry, is_ours, is_secret) =
            (&*self.entry, summary.stamp.is_some(), self.desired.key.is_secret());
        match (is_ours, summary.mark == self.mark()) {
            (true, true) if !is_secret => Some(true),
            (true, true) if entry.uid.is_empty() => None,
            // An agent that had not yet heard of this version may have created it.
            (true, true) => Some(entry.applied && entry.uid == summary.uid),
            (true, false) if entry.marks.contains(&summary.mark) => Some(false),
            _ => Some(entry.applied),
        }
    }

    /// `None` if the object has changed meanwhile.
    async fn judge(&mut self, live: &Object, summary: &Summary) -> Result<Option<Finding>, Reason> {
        let (round, was_applied) = (self.round, self.was_applied(summary));
        let stamps = self.entry.stamp.as_ref().zip(self.desired.stamp(summary));
        let needs_verdict = round.table.force && stamps.is_none_or(|(then, now)| then.0 != now.0);
        let is_forced = round.table.force || was_applied == Some(true);
        let verdict = match Verdict::ask(round.context, self.desired, self.address(), live, is_forced).await {
            Ok(None) => return Ok(None),
            Ok(Some(verdict)) => verdict,
            Err(error) if was_applied == Some(true) && error.is_failed_validation() => {
                self.trace.note_applied(self.entry, summary);
                let fields = format!("changed so that its manifest no longer fits ({error})");
                self.trace.keep_verdict(summary, Some(&fields));
                return Ok(Some(Finding::Drift { fields, diff: Vec::new() }));
            }
            Err(error)
                if was_applied == Some(true)
                    && (!needs_verdict || round.context.planning || is_invalid(&error)) =>
            {
                self.trace.note_applied(self.entry, summary);
                round.context.recheck_in(LATER);
                return Ok(Some(Finding::Unchecked(error)));
            }
            Err(error) if was_applied.is_none() && round.context.planning && error.is_forbidden() => {
                return Ok(Some(Finding::Unchecked(error)));
            }
            Err(error) if error.is_failed_validation() => {
                return self.update(Err(error), live, summary).await;
            }
            Err(error) => return self.refused(live, error).await.map(Some),
        };
        let is_drift = was_applied.unwrap_or_else(|| verdict.is_all_by_others());
        if is_drift {
            Ok(Some(self.guard(verdict, summary)))
        } else {
            self.update(Ok(verdict), live, summary).await
        }
    }

    /// The manifest has not changed.
    fn guard(&mut self, mut verdict: Verdict, summary: &Summary) -> Finding {
        self.trace.note_applied(self.entry, summary);
        if verdict.differences.is_empty() {
            // A field that has our value and another owner could change without a new stamp.
            match self
                .desired
                .stamp(summary)
                .filter(|_| verdict.unowned.is_empty() && summary.mark == self.mark())
            {
                Some(stamp) => self.entry.stamp = Some(stamp),
                None => self.trace.keep_verdict(summary, None),
            }
            return Finding::Carried;
        }
        let (mut fields, diff) = (verdict.drift(summary, self.mark()), self.lines(&verdict));
        if self.round.table.force {
            if self.trace.may_put_back() {
                verdict.request.purpose = Purpose::PutBack;
                let warning = verdict.call_for_restarts(self.desired);
                return self.apply(verdict.request, diff, format!("put back {fields}"), warning);
            }
            fields.push_str(" (put back three times, and now left)");
        }
        self.trace.keep_verdict(summary, Some(&fields));
        Finding::Drift { fields, diff }
    }

    /// `plain` is the verdict on an apply with no takeover, or why the server finds that apply invalid.
    /// `None` if the object has changed meanwhile.
    async fn update(
        &mut self,
        plain: Result<Verdict, Error>,
        live: &Object,
        summary: &Summary,
    ) -> Result<Option<Finding>, Reason> {
        let (context, address) = (self.round.context, self.address().clone());
        let manifest = self.desired.request(&address, Some(live), Purpose::Update).body();
        let past =
            ObjectHistory { is_unrecorded: self.entry.uid != summary.uid, had_kubectl: self.entry.kubectl };
        // If the manifest is not valid without a tool's other fields, they stay.
        let scopes =
            summary.stamp.is_none().then_some(Scope::AllFields).into_iter().chain([Scope::ManifestFields]);
        for scope in scopes {
            let mut takeover = Takeover::new(live, &manifest, past, scope);
            if let (Err(_), Some(schema)) = (&plain, self.desired.manifest.schema()) {
                takeover.remove_excluded(live, &manifest, schema);
            }
            if takeover.entries(live).is_none() {
                continue;
            }
            match Verdict::with_takeover(
                context,
                self.desired,
                (&address, live),
                plain.as_ref().ok(),
                &takeover,
            )
            .await
            {
                Ok(verdict) => {
                    return Ok(verdict.map(|verdict| self.propose(verdict, &takeover.kept(&manifest))));
                }
                Err(error) if error.is_failed_validation() => {}
                Err(error) => return self.refused(live, error).await.map(Some),
            }
        }
        match plain {
            Ok(mut verdict) => {
                let takeover = Takeover::new(live, &manifest, past, Scope::ManifestFields);
                verdict.overrule(&takeover);
                Ok(Some(self.propose(verdict, &takeover.kept(&manifest))))
            }
            Err(error) => self.refused(live, error).await.map(Some),
        }
    }

    /// `kept` has the fields that stay although the manifest lacks them, as pairs of manager and path.
    fn propose(&mut self, mut verdict: Verdict, kept: &[(String, FieldPath)]) -> Finding {
        let diff = self.lines(&verdict);
        if let Some(conflict) =
            verdict.conflict(self.desired, self.address()).filter(|_| !self.round.table.force)
        {
            return Finding::HeldUp { reason: conflict.into(), diff };
        }
        let kept = text::some_of(kept.iter().map(|(manager, path)| format!("{path} ({manager})")), ", ");
        let note =
            (!kept.is_empty()).then(|| format!("these fields stay, as another tool has set them: {kept}"));
        let warnings = verdict.call_for_restarts(self.desired).into_iter().chain(note.clone());
        let warning = Some(text::join(warnings, "; ")).filter(|warning| !warning.is_empty());
        let summary = if diff.is_empty() { "taken over as it is" } else { "updated" };
        self.apply(verdict.request, diff, text::join([summary.into()].into_iter().chain(note), "; "), warning)
    }

    /// The server would not take the manifest as an update.
    async fn refused(&mut self, live: &Object, error: Error) -> Result<Finding, Reason> {
        let (round, object) = (self.round, self.address().clone());
        let request = self.desired.request(&object, None, Purpose::Create);
        // A refusal of a new object can quote only the manifest, so its message need not be withheld.
        let error = match error.is_denial() {
            true => match round.context.dry_run_create(&object, &request).await {
                Err(same) if same.refusal() == error.refusal() && same.withheld().is_none() => same,
                _ => error,
            },
            false => error,
        };
        if !error.is_failed_validation() || round.may_be_redefined(&self.desired.key) {
            let warning = round.excuse(&self.desired.key, &object, error)?;
            let diff = vec![format!("~ apply {}", self.desired.manifest.place)];
            return Ok(self.apply(request, diff, "updated".into(), Some(warning)));
        }
        // What is valid in a new object and not in an update is immutable.
        if let Err(refusal) = round.context.dry_run_create(&object, &request).await {
            let is_same = refusal.refusal() == error.refusal() && refusal.withheld().is_none();
            let error = if round.table.recreate || is_same { refusal } else { error };
            return Err(Reason::WriteFailed { object: object.into(), error });
        }
        let bar = why_kept(&self.desired.key, live);
        if !round.table.recreate || bar.is_some() {
            let bar = bar.map(str::to_owned);
            return Err(Obstacle::Immutable { object, error, bar }.into());
        }
        // The restarts are in the record before the object goes, so that a kill cannot lose them.
        let restarts = self.desired.restarts_on_replacing(live);
        if std::mem::replace(&mut self.entry.restarts, restarts) != self.entry.restarts
            && !round.context.planning
        {
            round.context.recheck_in(SOON);
            return Err(Reason::StillChanging { objects: [object.to_string()].into() });
        }
        Ok(Finding::Change(Box::new(Change {
            object,
            reason: "Deleted",
            diff: vec!["- delete".into(), format!("+ create from {}", self.desired.manifest.place)],
            summary: "deleted, to be created anew".into(),
            warning: Some(format!("it is recreated: {error}")),
            write: Write::Delete {
                preconditions: Preconditions::of(live),
                cache_precondition: Rc::clone(&round.cache_precondition),
            },
        })))
    }
}

fn is_invalid(error: &Error) -> bool {
    matches!(error, Error::Invalid(_))
}

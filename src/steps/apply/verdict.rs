//! The server's verdict on one object: what a forced apply of its manifest would do to it.

use serde_json::Value;

use crate::api::Error;
use crate::api::resource::Address;
use crate::api::wire::object::Object;
use crate::change::applied::{Application, Guard, Purpose};
use crate::change::diff::{self, Difference};
use crate::change::fields::{self, LAST_APPLIED, MANAGER, Taken};
use crate::change::summary::Summary;
use crate::config::field::FieldPath;
use crate::graph::{Obstacle, StepContext};
use crate::input::text;
use crate::manifests::{Wanted, patch_fields};

/// An object that changes between the read and the dry run is read again, this often.
pub const ATTEMPTS: usize = 5;

pub struct Verdict {
    pub application: Application,
    pub differences: Vec<Difference>,
    taken: Vec<Taken>,
    /// Fields of the manifest that are not ours now, ignored ones apart.
    pub unowned: Vec<FieldPath>,
}

impl Verdict {
    /// `None` if the object is no longer `live`.
    pub async fn ask(
        context: &StepContext,
        wanted: &Wanted,
        address: &Address,
        live: &Object,
        force: bool,
    ) -> Result<Option<Self>, Error> {
        let mut application = wanted.application(address, Some(live), Purpose::Update);
        // Without `managedFields` the result does not show the conflicts, so the server must refuse them.
        application.force = force || fields::is_tracked(live) || live.annotation(LAST_APPLIED).is_some();
        let Some(result) = context.rehearse(address, &application).await? else { return Ok(None) };
        let (differences, taken) = (diff::between(live, &result), fields::taken(live, &result));
        let mut unowned = fields::gained(live, &result);
        unowned.retain(|field| !wanted.ignores(field));
        // The server then still refuses a conflict that we could not see, as across versions of a type.
        application.force = force || !taken.is_empty() || (application.force && !fields::is_tracked(live));
        Ok(Some(Self { application, differences, taken, unowned }))
    }

    /// Whether every difference is in a field that another manager has set.
    pub fn is_all_by_others(&self) -> bool {
        self.differences.iter().all(|found| self.taken.iter().any(|taken| taken.path.covers(&found.path)))
    }

    /// What client-side `kubectl apply` has set is then no conflict.
    pub fn overrule_kubectl(&mut self) {
        self.taken.retain(|taken| !taken.is_client_side);
    }

    /// Makes all its fields ours first, so that the apply removes those that the manifest lacks.
    pub fn take_over(&mut self, live: &Object) {
        self.application.takeover = fields::taken_over(live);
        // A dry run cannot move ownership, so it does not show that what kubectl alone applied will go.
        let before: Value =
            serde_json::from_str(live.annotation(LAST_APPLIED).unwrap_or_default()).unwrap_or_default();
        let before = Object(as_sent(before));
        let mut dropped = diff::between(&before, &Object(self.application.body()));
        dropped.retain(|found| {
            let is_shown = self.differences.iter().any(|shown| shown.path.covers(&found.path));
            let is_blank =
                found.before.as_ref().is_none_or(|value| value.is_null() || *value == serde_json::json!({}));
            found.after.is_none() && !is_blank && !is_shown && found.path.to_string() != "metadata.namespace"
        });
        self.differences.extend(dropped);
    }

    pub fn lines(&self, hides_values: bool) -> Vec<String> {
        self.differences.iter().map(|difference| difference.line(hides_values)).collect()
    }

    /// If the apply changes what a patch with `restart` sets, it also marks that restart as due. Returns
    /// the warning about any pods that will restart.
    pub fn call_for_restarts(&mut self, wanted: &Wanted) -> Option<String> {
        let in_template = |difference: &Difference| difference.path.to_string().starts_with("spec.template.");
        let mut warning = (wanted.key.group == "apps" && self.differences.iter().any(in_template))
            .then_some("its pods will restart");
        for (key, patch) in &wanted.manifest.restarts {
            let is_changed = self
                .differences
                .iter()
                .any(|found| patch_fields::touches(patch, &found.path.0, wanted.manifest.schema()));
            if let Some(token) = self.application.guard.as_ref().filter(|_| is_changed).map(Guard::token) {
                self.application.annotate(key, &token);
                warning.get_or_insert("the workloads that its patch names will restart");
            }
        }
        warning.map(str::to_owned)
    }

    /// What keeps an apply without `force` from going ahead, if anything.
    pub fn conflict(&self, wanted: &Wanted, address: &Address) -> Option<Obstacle> {
        let theirs: Vec<_> = self.taken.iter().filter(|taken| !taken.is_ours()).collect();
        // Text may be a credential, and this goes into the log.
        let may_show = !wanted.key.is_secret() && wanted.manifest.public_words.is_all();
        let values = |path: &FieldPath| {
            let found = self.differences.iter().find(|found| found.path == *path && may_show)?;
            let [theirs, ours] = [&found.before, &found.after]
                .map(|value| value.as_ref().filter(|value| value.is_number() || value.is_boolean()));
            Some(format!(" ({} there, {} here)", theirs?, ours?))
        };
        let describe = |Taken { path, manager, .. }: &&Taken| {
            format!("conflict with {manager:?} over .{path}{}", values(path).unwrap_or_default())
        };
        let mut lines: Vec<_> = theirs.iter().map(|taken| format!("{address}:{}", taken.path)).collect();
        lines.dedup();
        lines.truncate(8);
        let ignore = format!("ignore = {}", toml::Value::from(lines));
        let fields = theirs.iter().map(describe).collect();
        (!theirs.is_empty()).then(|| Obstacle::Conflict { object: address.clone(), fields, ignore })
    }

    /// Each field that has drifted, with its writer. It shows no value.
    pub fn drift(&self, summary: &Summary, mark: &str) -> String {
        let changed = self.taken.iter().map(|taken| format!("{} set by {}", taken.path, taken.manager));
        let is_missing = |path: &FieldPath| {
            self.differences.iter().any(|found| found.before.is_none() && found.path == *path)
                && !self.taken.iter().any(|taken| taken.path.covers(path))
        };
        let missing = self.differences.iter().map(|found| &found.path).filter(|path| is_missing(path));
        let is_other_manifest = summary.stamp.is_some() && summary.mark != mark;
        let mut fields: Vec<_> = changed.collect();
        fields.extend(missing.filter(|_| !is_other_manifest).map(|path| format!("{path} removed")));
        if fields.is_empty() {
            let writer = match is_other_manifest {
                true => format!("{MANAGER} from another manifest"),
                false => "a writer that managedFields does not record".into(),
            };
            fields.extend(self.differences.iter().map(|found| format!("{} set by {writer}", found.path)));
        }
        text::some_of(fields, ", ")
    }
}

/// We send a Secret's `stringData` as `data`.
fn as_sent(mut manifest: Value) -> Value {
    let plain = manifest.as_object_mut().and_then(|fields| fields.remove("stringData"));
    if let Some(plain) = plain.filter(Value::is_object) {
        crate::api::wire::object::merge(&mut manifest, &serde_json::json!({ "data": plain }));
    }
    manifest
}

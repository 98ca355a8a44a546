//! What a forced apply of its manifest would do to one object, as the server says in a dry run.

use serde_json::{Value, json};

use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::{Object, merge, merge_patch};
use crate::api::wire::outline::APPLIED_ANNOTATION;
use crate::change::apply_request::{ApplyRequest, Preconditions, Purpose};
use crate::change::diff::{self, Difference};
use crate::change::field_set;
use crate::change::fields::{self, LAST_APPLIED, Manager, Taken};
use crate::change::patch_request::PatchRequest;
use crate::change::summary::Summary;
use crate::change::takeover::Takeover;
use crate::config::field::{FieldPath, Part};
use crate::graph::{Reader, Reason, ReasonKind};
use crate::input::text;
use crate::manifests::{Desired, patch_fields};

pub struct Comparison {
    pub request: ApplyRequest,
    /// The object as it would be stored.
    result: Object,
    pub differences: Vec<Difference>,
    taken: Vec<Taken>,
    /// Fields of the manifest that are not ours now, ignored ones apart.
    pub unowned: Vec<FieldPath>,
    /// The fields that stay although the manifest lacks them, as pairs of manager and path.
    pub kept: Vec<(String, FieldPath)>,
}

/// A manifest, and the object that it is compared with.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub desired: &'a Desired,
    pub address: &'a ObjectRef,
    pub live: &'a Object,
}

impl Subject<'_> {
    /// It is `None` if the object is no longer `live`.
    pub async fn compare(self, reader: &Reader, force: bool) -> Result<Option<Comparison>, Error> {
        let Self { desired, address, live } = self;
        let mut request = desired.request(address, Some(live), Purpose::Update);
        // Without `managedFields` the result does not show the conflicts, so the server must refuse them.
        request.force = force || fields::is_tracked(live) || live.annotation(LAST_APPLIED).is_some();
        let result = reader.dry_run(address, &request).await?;
        Ok(result.map(|result| self.with_result(request, result, force)))
    }

    pub fn with_result(self, mut request: ApplyRequest, result: Object, force: bool) -> Comparison {
        let Self { desired, live, .. } = self;
        let taken = fields::taken(desired.manager, live, &result);
        let mut unowned = fields::gained(desired.manager, live, &result);
        unowned.retain(|field| !desired.ignores(field));
        // The server then still refuses a conflict that we could not see, as across versions of a type.
        request.force = force || !taken.is_empty() || (request.force && !fields::is_tracked(live));
        let mut differences = diff::between(live, &result);
        if desired.manager == Manager::HelmClientSide {
            // Such a Helm removes a field only when the chart drops it, whoever owns it.
            differences.retain(|found| {
                found.after.is_some() || taken.iter().any(|taken| taken.path.covers(&found.path))
            });
        }
        Comparison { request, differences, result, taken, unowned, kept: Vec::new() }
    }

    /// The comparison for an apply that follows the takeover. `plain` is the one for an apply without it, unless
    /// the server has found that invalid. `None` if the object is no longer `live`.
    ///
    /// A dry run cannot move fields between managers. So we work out the object that would result, and the
    /// server checks that in the dry run of a patch.
    pub async fn compare_after(
        self,
        reader: &Reader,
        takeover: &Takeover,
        plain: Option<&Comparison>,
    ) -> Result<Option<Comparison>, Error> {
        let Self { desired, address, live } = self;
        let mut request = desired.request(address, Some(live), Purpose::Update);
        let mut result = plain.map_or_else(|| live.clone(), |plain| plain.result.clone());
        if plain.is_none() {
            field_set::overlay(&mut result.0, &request.body(), Some(&fields::all_owned(live)));
        }
        takeover.remove_dropped(&mut result.0);
        if plain.is_none_or(|plain| plain.result != result) {
            let mut patch = merge_patch(&live.0, &result.0);
            merge(&mut patch, &json!({ "metadata": { "managedFields": null, "generation": null } }));
            let public_words = desired.public_words.clone();
            let preconditions = Preconditions::of(live);
            let check =
                PatchRequest { patch, is_strategic: false, is_folded: true, preconditions, public_words };
            let Some(checked) = reader.dry_run_patch(address, &check).await? else { return Ok(None) };
            result = checked;
        }
        let taken = plain.map_or_else(|| fields::lost(live, &result), |plain| plain.taken.clone());
        request.force = plain.is_some_and(|plain| plain.request.force) || !taken.is_empty();
        request.takeover = takeover.entries(live);
        let differences = diff::between(live, &result);
        Ok(Some(Comparison { request, result, differences, taken, unowned: Vec::new(), kept: Vec::new() }))
    }
}

impl Comparison {
    /// Whether every difference is in a field that another manager has set.
    pub fn is_all_by_others(&self) -> bool {
        self.differences.iter().all(|found| self.is_taken(&found.path))
    }

    /// Whether an agent has last applied another manifest to the object. The inventory may know nothing of
    /// that, as a write can arrive after a restore of etcd has taken back its generation.
    pub fn is_from_other_manifest(&self, subject: Subject<'_>, summary: &Summary) -> bool {
        let Subject { desired, address, live } = subject;
        if summary.stamp.is_none() || summary.mark.is_empty() {
            return false;
        }
        if summary.mark != desired.mark(address) {
            // A stranger who has changed the mark owns it.
            let path = ["metadata", "annotations", APPLIED_ANNOTATION].map(|key| Part::Key(key.into()));
            return !self.taken.iter().any(|taken| taken.path.0 == path);
        }
        // A Secret's mark leaves out its data. A stranger who applies `stringData` takes no field from us.
        let is_ours_alone =
            self.taken.is_empty() && self.unowned.is_empty() && !fields::has_other_writers(live);
        desired.key.is_secret() && is_ours_alone && !self.differences.is_empty()
    }

    fn is_taken(&self, path: &FieldPath) -> bool {
        self.taken.iter().any(|taken| taken.path.covers(path))
    }

    /// The fields of the tools that are taken over are no conflict.
    pub fn after(mut self, takeover: &Takeover, manifest: &Value) -> Box<Self> {
        self.overrule(|taken| takeover.overrules(taken));
        Self { kept: takeover.kept(manifest), ..self }.without_result()
    }

    /// The fields that `may_overwrite` picks are no conflict.
    pub fn overrule(&mut self, may_overwrite: impl Fn(&Taken) -> bool) {
        self.taken.retain(|taken| !may_overwrite(taken));
    }

    /// One observation may keep thousands of comparisons.
    pub fn without_result(self) -> Box<Self> {
        Box::new(Self { result: Object(Value::Null), ..self })
    }

    /// If the apply changes what a patch with `restart` sets, it also marks that restart as due. Returns
    /// the warning about any pods that will restart.
    pub fn mark_restarts(&mut self, desired: &Desired) -> Option<String> {
        let in_template = |difference: &Difference| difference.path.to_string().starts_with("spec.template.");
        let mut warning = (desired.key.group == "apps" && self.differences.iter().any(in_template))
            .then_some("its pods will restart");
        for (key, patch) in &desired.restarts {
            let schema = desired.schema();
            let is_changed =
                self.differences.iter().any(|at| patch_fields::touches(patch, &at.path.0, schema));
            let token = self.request.preconditions.as_ref().filter(|_| is_changed).map(Preconditions::token);
            if let Some(token) = token {
                self.request.annotate(key, &token);
                warning.get_or_insert("the workloads that its patch names will restart");
            }
        }
        warning.map(str::to_owned)
    }

    /// What keeps an apply without `force` from going ahead, if anything.
    pub fn conflict(&self, desired: &Desired, address: &ObjectRef) -> Option<Reason> {
        let theirs: Vec<_> = self.taken.iter().filter(|taken| !taken.is_ours()).collect();
        // Text may be a credential, and this goes into the log.
        let may_show = !desired.key.is_secret() && desired.public_words.is_all();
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
        let cause = format!("cannot apply {address}: {}", text::some_of(theirs.iter().map(describe), ", "));
        let remedy = format!(
            "add ignore = {} to leave that as it is, or force = true to overwrite it",
            toml::Value::from(lines)
        );
        (!theirs.is_empty())
            .then(|| ReasonKind::Rejected.reason("field-conflict", cause, remedy).about([address]))
    }

    /// Each field that has drifted, with its writer. It shows no value.
    pub fn drifted_fields(&self) -> String {
        let changed = self.taken.iter().map(|taken| format!("{} set by {}", taken.path, taken.manager));
        let is_missing = |found: &&Difference| found.before.is_none() && !self.is_taken(&found.path);
        let missing = self.differences.iter().filter(is_missing);
        let mut fields: Vec<_> = changed.collect();
        fields.extend(missing.map(|found| format!("{} removed", found.path)));
        if fields.is_empty() {
            let writer = "a writer that managedFields does not record";
            fields.extend(self.differences.iter().map(|found| format!("{} set by {writer}", found.path)));
        }
        text::some_of(fields, ", ")
    }
}

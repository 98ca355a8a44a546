//! Whether an object has a patch. Unless that is plain to see, the server says so in a dry run.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use crate::api::Error;
use crate::api::refusal::public_path;
use crate::api::resource::ObjectRef;
use crate::api::schema::Type;
use crate::api::wire::object::{Object, annotate};
use crate::change::apply_request::Preconditions;
use crate::change::patch_request::{DryRunResult, PatchRequest};
use crate::change::{Change, Write, diff};
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind};
use crate::input::text;
use crate::manifests::{EditError, Fit, Key, Patch, patch_fields, strategic};
use crate::steps::apply::observe::MAX_DRY_RUNS;
use crate::thread;

pub struct Comparison {
    pub address: ObjectRef,
    pub live: Rc<Object>,
    /// The request and the object that would result. It is `None` if the object plainly has the patch.
    pub dry_run: Option<(PatchRequest, Result<Object, Error>)>,
    /// How the patch's edit fits the object. It is `Yes` for a patch with none.
    pub fit: Result<Fit, EditError>,
}

#[derive(Clone)]
pub struct Comparer {
    patch: Arc<Patch>,
    /// For an edit: the patch that makes it, for the object that was last compared.
    edit_body: Option<Value>,
    /// A change also marks the restart as due.
    restarts: bool,
    /// The object is a chart's, so the patch is folded into that release.
    pub is_in_chart: bool,
    /// That chart, or any patch of the object, has values from a vault. The object itself may lack the annotation.
    pub is_confidential: bool,
    /// The object when the server last found that it has the patch. A new status needs no new dry run.
    last_match: Option<Object>,
}

impl Comparer {
    pub fn new(patch: &Arc<Patch>, restarts: bool) -> Self {
        Self {
            patch: patch.clone(),
            edit_body: None,
            restarts,
            is_in_chart: false,
            is_confidential: false,
            last_match: None,
        }
    }

    /// It is `None` if the object does not exist.
    pub async fn compare(
        &mut self,
        reader: &Reader,
        address: &ObjectRef,
        mut found: Option<Rc<Object>>,
    ) -> Result<Option<Comparison>, Error> {
        for _ in 0..MAX_DRY_RUNS {
            let Some(live) = found else { return Ok(None) };
            let fit = self.edit(&live).await;
            let comparison = |dry_run| {
                Some(Comparison { address: address.clone(), live: live.clone(), dry_run, fit: fit.clone() })
            };
            let Some(request) = self.request(address, &live).filter(|_| fit.is_ok()) else {
                return Ok(comparison(None));
            };
            match reader.dry_run_patch(address, &request).await.transpose() {
                Some(result) => return Ok(comparison(Some((request, result)))),
                None => found = reader.read(address).await?.map(Rc::new),
            }
        }
        Err(Error::keeps_changing(address))
    }

    async fn edit(&mut self, live: &Rc<Object>) -> Result<Fit, EditError> {
        let Some(edit) = &self.patch.edit else { return Ok(Fit::Yes) };
        let patch = self.patch.clone();
        let object = live.0.clone();
        let edited = thread::in_background(move || patch.body_for(&object)).await;
        let (body, fit) = edited.unwrap_or_else(|| {
            Err(EditError::Unusable(edit.key.clone(), "the edit was interrupted".into()))
        })?;
        self.edit_body = Some(body);
        Ok(fit)
    }

    fn body(&self) -> &Value {
        self.edit_body.as_ref().unwrap_or(&self.patch.body)
    }

    /// It is `None` if the object plainly has the patch.
    pub fn request(&self, address: &ObjectRef, live: &Object) -> Option<PatchRequest> {
        let is_folded = self.patch.folded_into.is_some() || self.is_in_chart;
        let mut needed = patch_fields::needed(self.body(), &live.0, schema(address));
        if is_folded {
            needed = patch_fields::without_futile_removals(&needed, live);
        }
        let has_matched = self.last_match.as_ref().is_some_and(|then| diff::between(then, live).is_empty());
        if has_matched || predict(address, live, &needed).is_some_and(|result| result == *live) {
            return None;
        }
        let is_strategic = !Key::of(address).is_custom();
        let public_words = self.patch.public_words.clone();
        let preconditions = Preconditions::of(live);
        Some(PatchRequest { patch: needed, is_strategic, is_folded, preconditions, public_words })
    }

    /// The assessment with the change, if the object lacks the patch. It takes the dry run out of the comparison.
    pub fn decide(&mut self, seen: &mut Comparison, context: &Context) -> Result<Option<Assessment>, Reason> {
        let Comparison { address, live, dry_run, .. } = seen;
        let Some((mut request, result)) = dry_run.take() else { return Ok(None) };
        // A plan with read-only rights goes by our own prediction.
        let (result, refusal) = match result {
            Ok(result) => (result, None),
            Err(error) => {
                let predicted = predict(address, live, &request.patch)
                    .filter(|_| error.is_forbidden() && !error.is_denial());
                let reason = Reason::write_failed(address, error);
                (predicted.ok_or_else(|| reason.clone())?, Some(reason))
            }
        };
        if let Some(field) = patch_fields::unmet(self.body(), &result.0) {
            let field = public_path(&field.to_string(), &self.patch.public_words);
            return Err(refusal.unwrap_or_else(|| dropped(address, &field)));
        }
        // A webhook may change other fields at every write, such as a time stamp.
        let differences = diff::between(live, &result);
        let paths = differences.iter().map(|found| found.path.clone());
        let fields = paths.filter(|path| patch_fields::touches(self.body(), &path.0, schema(address)));
        let fields = Vec::from_iter(fields);
        // The object may have had the vault's value already. It still needs the annotation, which no diff shows.
        let needs_annotation =
            !request.is_folded && diff::is_confidential(&result.0) && !diff::is_confidential(&live.0);
        if fields.is_empty() && !needs_annotation {
            self.last_match = refusal.is_none().then(|| (**live).clone());
            return Ok(refusal.map(|reason| Assessment::default().with_delay(reason, None)));
        }
        if self.restarts && !fields.is_empty() {
            annotate(&mut request.patch, &self.patch.restart_annotation, &request.preconditions.token());
        }
        let rolls = address.resource.group() == "apps"
            && fields.iter().any(|path| path.to_string().starts_with("spec.template."));
        let is_secret = address.is_secret() || self.is_confidential;
        let mut diff = Vec::from_iter(
            differences.iter().flat_map(|found| found.lines(is_secret, context.shows_secrets)),
        );
        if fields.is_empty() {
            diff.push(format!("+ annotation {}", diff::CONFIDENTIAL));
        }
        let summary = match fields.is_empty() {
            true => format!("added the annotation {}", diff::CONFIDENTIAL),
            false => format!("patched {}", text::some_of(&fields, ", ")),
        };
        let write = Write::UserPatch(request, DryRunResult { result, fields });
        let change = Change::new(address.clone(), "Patched", diff, &summary, write);
        let Some(reason) = refusal else {
            let warning = rolls.then(|| "its pods will restart".into());
            return Ok(Some(Assessment::changing([change.with_warning(warning)])));
        };
        let change = change.with_warning(format!("the server could not check this: {}", reason.cause));
        Ok(Some(Assessment::default().with_delay(reason, [change])))
    }
}

fn schema(address: &ObjectRef) -> Option<Type> {
    Key::of(address).schema(&address.resource.api_version)
}

/// The object with the patch, as far as can be told without the server.
fn predict(address: &ObjectRef, live: &Object, patch: &Value) -> Option<Object> {
    let mut result = live.clone();
    strategic::merge(&mut result.0, patch, schema(address)).ok().map(|()| result)
}

fn dropped(object: &ObjectRef, field: &str) -> Reason {
    let cause =
        format!("the server accepts the patch of {object}, but would not store {field} as it is given");
    let remedy = "correct that field's name, or look for an admission webhook that changes it";
    ReasonKind::Rejected.reason("change-dropped", cause, remedy).about([object])
}

//! Whether an object has a patch. Unless that is plain to see, the server says so in a dry run.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::Value;

use crate::api::Error;
use crate::api::refusal::public_path;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::schema::Type;
use crate::api::wire::object::{Object, annotate};
use crate::change::apply_request::Preconditions;
use crate::change::patch_request::{DryRunResult, PatchRequest};
use crate::change::{CachePrecondition, Change, Write, diff};
use crate::graph::{Obstacle, Reason, StepContext};
use crate::input::text;
use crate::manifests::{Key, Patch, patch_fields, strategic};

/// An object that changes between the read and the dry run is read again, this often.
const MAX_DRY_RUNS: usize = 5;

#[derive(Clone, Default)]
pub struct Judge {
    /// The object when the server last found that it has the patch. A new status needs no new verdict.
    passed: RefCell<Option<Object>>,
}

impl Judge {
    /// Returns the object that was judged, and the change if it lacks the patch. With `restarts`, that
    /// change also marks the restart as due.
    pub async fn ask(
        &self,
        context: &StepContext,
        patch: &Patch,
        address: &ObjectRef,
        mut found: Option<Rc<Object>>,
        (restarts, cache_precondition): (bool, CachePrecondition),
    ) -> Result<(Rc<Object>, Option<Change>), Reason> {
        let schema = Key::of(address).schema(&address.resource.api_version);
        for _ in 0..MAX_DRY_RUNS {
            let live = found.ok_or_else(|| Reason::ObjectAbsent(address.clone().into()))?;
            let has_passed =
                self.passed.borrow().as_ref().is_some_and(|then| diff::between(then, &live).is_empty());
            let mut needed = patch_fields::needed(&patch.body, &live.0, schema);
            if patch.folded_into.is_some() {
                needed = patch_fields::without_futile_removals(&needed, &live);
            }
            if has_passed || predict(&live, &needed, schema).is_some_and(|result| result == *live) {
                return Ok((live, None));
            }
            let mut patch_request = PatchRequest {
                patch: needed,
                is_strategic: !Key::of(address).is_custom(),
                is_folded: patch.folded_into.is_some(),
                preconditions: Preconditions::of(&live),
                public_words: patch.public_words.clone(),
            };
            let Some((result, warning)) = dry_run(context, address, &live, &patch_request).await? else {
                found = context.read(address).await?.map(Rc::new);
                continue;
            };
            if let Some(field) = patch_fields::unmet(&patch.body, &result.0) {
                let field = public_path(&field.to_string(), &patch.public_words);
                return Err(Obstacle::PatchDropped { object: address.clone(), field }.into());
            }
            // A webhook may change other fields at every write, such as a time stamp.
            let differences = diff::between(&live, &result);
            let paths = differences.iter().map(|found| found.path.clone());
            let fields =
                Vec::from_iter(paths.filter(|path| patch_fields::touches(&patch.body, &path.0, schema)));
            if fields.is_empty() {
                self.passed.replace(Some((*live).clone()));
                return Ok((live, None));
            }
            if address.resource == ApiResource::nodes()
                && context.node(&address.name).await?.is_some_and(|node| node.paused)
            {
                return Err(Reason::Paused { node: address.name.clone() });
            }
            if restarts {
                annotate(
                    &mut patch_request.patch,
                    &patch.restart_annotation,
                    &patch_request.preconditions.token(),
                );
            }
            let rolls = address.resource.group() == "apps"
                && fields.iter().any(|path| path.to_string().starts_with("spec.template."));
            let change = Change {
                object: address.clone(),
                reason: "Patched",
                diff: differences.iter().map(|found| found.line(context.hides_values_of(address))).collect(),
                summary: format!("patched {}", text::some_of(&fields, ", ")),
                warning: warning.or(rolls.then(|| "its pods will restart".into())),
                write: Write::UserPatch {
                    patch_request,
                    dry_run_result: DryRunResult { result, fields },
                    cache_precondition,
                },
            };
            return Ok((live, Some(change)));
        }
        Err(Error::keeps_changing(address).into())
    }
}

/// The object with the patch, as far as can be told without the server.
fn predict(live: &Object, patch: &Value, schema: Option<Type>) -> Option<Object> {
    let mut result = live.clone();
    strategic::merge(&mut result.0, patch, schema).ok().map(|()| result)
}

/// The object as it would be stored. A plan with read-only rights works that out for itself, and warns.
async fn dry_run(
    context: &StepContext,
    address: &ObjectRef,
    live: &Object,
    patch_request: &PatchRequest,
) -> Result<Option<(Object, Option<String>)>, Reason> {
    let predicted =
        || predict(live, &patch_request.patch, Key::of(address).schema(&address.resource.api_version));
    match context.dry_run_patch(address, patch_request).await {
        Ok(result) => Ok(result.map(|result| (result, None))),
        Err(error)
            if context.planning
                && error.is_forbidden()
                && !error.is_denial()
                && let Some(result) = predicted() =>
        {
            Ok(Some((result, Some(format!("the server could not check this: {error}")))))
        }
        Err(error) => Err(Reason::WriteFailed { object: address.clone().into(), error }),
    }
}

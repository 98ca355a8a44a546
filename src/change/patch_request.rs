//! A patch that a user wrote: for real, or as the dry run by which the server judges the object.

use kube::core::params::{Patch, PatchParams};
use serde_json::Value;

use super::apply_request::{Preconditions, stored};
use super::{diff, fields};
use crate::api::Error;
use crate::api::request::Request;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::cache::Cluster;
use crate::config::field::FieldPath;
use crate::input::PublicWords;

#[derive(Clone)]
pub struct PatchRequest {
    pub patch: Value,
    /// Only built-in types take a strategic merge patch.
    pub is_strategic: bool,
    /// The patch is part of one of our manifests, so the next apply takes over what it sets.
    pub is_folded: bool,
    pub preconditions: Preconditions,
    pub public_words: PublicWords,
}

/// What a dry run has shown that the patch will do.
#[derive(Clone)]
pub struct DryRunResult {
    pub result: Object,
    pub fields: Vec<FieldPath>,
}

impl DryRunResult {
    pub fn shows_on(&self, now: &Object) -> bool {
        let is_ours =
            |path: &FieldPath| self.fields.iter().any(|field| field.covers(path) || path.covers(field));
        !diff::between(now, &self.result).iter().any(|difference| is_ours(&difference.path))
    }
}

impl PatchRequest {
    pub(super) fn request(&self, cluster: &Cluster, object: &ObjectRef, dry_run: bool) -> Request {
        let manager = if self.is_folded { fields::MANAGER.into() } else { fields::agent_manager(cluster) };
        let params = PatchParams { dry_run, ..PatchParams::apply(&manager).validation_strict() };
        let body = self.preconditions.added_to(self.patch.clone());
        let patch = if self.is_strategic { Patch::Strategic(body) } else { Patch::Merge(body) };
        object.patch("patch", &params, &patch).confidential(&self.public_words)
    }

    /// The object as it would be stored. `None` if it is no longer as the guard has it.
    pub async fn dry_run(&self, cluster: &Cluster, object: &ObjectRef) -> Result<Option<Object>, Error> {
        stored(cluster, object, &self.request(cluster, object, true)).await
    }
}

//! The writes that must come before a run of `helm`, or that a killed one has left undone.

use kube::core::params::{Patch, PatchParams, PostParams};
use serde_json::Value;

use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::cache::Cluster;
use crate::change::apply_request::Preconditions;
use crate::change::fields::{self, Manager};
use crate::change::outcome::Outcome;
use crate::helm::{Details, Failure, History, REVISIONS_KEPT, Revision, Rewrite, Status};
use crate::input::PublicWords;
use crate::thread::large_in_background;

/// Helm itself checks all but the last of these, so only that one is read back.
#[derive(Clone, Default)]
pub struct Preparation {
    /// The release's Namespace, if the chart has it and it is missing. Helm stores the release there before it creates any object.
    pub namespace: Option<(ObjectRef, Value)>,
    /// Guarded merge patches that give Helm the objects which are in its way.
    pub adoptions: Vec<(ObjectRef, Value)>,
    /// Hooks of a failed run, each with its uid. The next run would trip over them, or take an old Job's result for its own.
    pub stale_hooks: Vec<(ObjectRef, String)>,
    /// Helm deletes what this revision's manifest has and the next one lacks. The rewrite takes out what must stay.
    pub sparing: Option<(Revision, Rewrite)>,
}

impl Preparation {
    pub(super) async fn carry_out(&self, cluster: &Cluster) -> Result<Outcome, Error> {
        let helm = Manager::Helm.name();
        let creations = self.namespace.iter().map(|(address, body)| {
            let params = PostParams { field_manager: Some(helm.into()), dry_run: false };
            address.create(format!("create {address}"), &params, body)
        });
        let adoptions = self.adoptions.iter().map(|(address, patch)| {
            let request = address.patch("adopt", &PatchParams::apply(helm), &Patch::Merge(patch.clone()));
            request.confidential(&PublicWords::All)
        });
        for request in creations.chain(adoptions) {
            match cluster.client().send(&request).await {
                Err(error) if error.is_stale() => return Ok(Outcome::Outdated),
                sent => sent?,
            };
        }
        for (hook, uid) in &self.stale_hooks {
            delete(cluster, hook, uid).await?;
        }
        let Some((revision, rewrite)) = self.sparing.clone() else { return Ok(Outcome::Shown) };
        let patch = move |secret: &Object| Details::rewritten(secret, &rewrite);
        patch_revision(cluster, &revision, patch, Object::is_patched).await
    }
}

/// Until then, every run of Helm fails with "another operation is in progress".
pub async fn mark_failed(cluster: &Cluster, pending: &Revision, failure: &Failure) -> Result<Outcome, Error> {
    let description = failure.description();
    let patch = move |secret: &Object| Details::failed(secret, &description);
    patch_revision(cluster, pending, patch, |now, _| Revision::of(now).status == Status::Failed).await
}

/// `make_patch` may block. `shows` gets the Secret as it is read back, and the patch.
async fn patch_revision(
    cluster: &Cluster,
    revision: &Revision,
    make_patch: impl FnOnce(&Object) -> Option<Value> + Send + 'static,
    shows: impl Fn(&Object, &Value) -> bool,
) -> Result<Outcome, Error> {
    let address = &revision.secret;
    let Some(secret) = cluster.read(address).await?.filter(|secret| Revision::of(secret) == *revision) else {
        return Ok(Outcome::Outdated);
    };
    let preconditions = Preconditions::of(&secret);
    let patch = large_in_background(move || make_patch(&secret)).await.flatten();
    let patch = patch.ok_or(Error::UnexpectedResponse { action: format!("rewrite {address}") })?;
    let guarded = Patch::Merge(preconditions.added_to(patch.clone()));
    let request = address.patch("rewrite", &fields::agent_patch(cluster), &guarded);
    let sent = cluster.client().send(&request.confidential(&PublicWords::All)).await;
    match cluster.read(address).await? {
        Some(now) if shows(&now, &patch) => Ok(Outcome::Shown),
        Some(now) if Revision::of(&now) == *revision => sent.map(|_| Outcome::Ignored),
        _ => Ok(Outcome::Outdated),
    }
}

/// Makes room for one more revision. `helm install` has no `--history-max`.
pub async fn trim(cluster: &Cluster, history: &History) -> Result<(), Error> {
    let excess = (history.0.len() + 1).saturating_sub(REVISIONS_KEPT);
    for revision in history.0.iter().take(excess).filter(|_| history.last_good().is_none()) {
        delete(cluster, &revision.secret, &revision.uid).await?;
    }
    Ok(())
}

async fn delete(cluster: &Cluster, object: &ObjectRef, uid: &str) -> Result<(), Error> {
    match cluster.client().send(&object.delete(uid, None)).await {
        Err(error) if error.code() != Some(404) && !error.is_stale() => Err(error),
        _ => Ok(()),
    }
}

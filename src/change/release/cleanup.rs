//! What Helm leaves undone when it is killed, or when it fails again and again to install.

use kube::core::params::Patch;

use crate::api::resource::ObjectRef;
use crate::api::{Error, discovery};
use crate::cache::Cluster;
use crate::change::apply_request::Preconditions;
use crate::change::fields;
use crate::change::outcome::Outcome;
use crate::helm::{Details, Failure, History, Hook, REVISIONS_KEPT, Revision, Status};
use crate::input::PublicWords;

const KINDS_WITH_DATA: [&str; 4] =
    ["CustomResourceDefinition", "Namespace", "PersistentVolume", "PersistentVolumeClaim"];

/// Until then, every run of Helm fails with "another operation is in progress".
pub async fn mark_failed(cluster: &Cluster, pending: &Revision, failure: &Failure) -> Result<Outcome, Error> {
    let address = &pending.secret;
    let Some(secret) = cluster.read(address).await?.filter(|secret| Revision::of(secret) == *pending) else {
        return Ok(Outcome::Outdated);
    };
    let preconditions = Preconditions::of(&secret);
    let description = failure.description();
    let patch = tokio::task::spawn_blocking(move || Details::failed(&secret, &description)).await;
    let action = format!("mark {address} failed");
    let patch = patch.ok().flatten().ok_or(Error::UnexpectedResponse { action })?;
    let patch = Patch::Merge(preconditions.added_to(patch));
    let request = address.patch("record the failure in", &fields::agent_patch(cluster), &patch);
    let sent = cluster.client().send(&request.confidential(&PublicWords::All)).await;
    match cluster.read(address).await?.as_ref().map(Revision::of) {
        Some(now) if now == *pending => sent.map(|_| Outcome::Ignored),
        Some(now) if now.status == Status::Failed => Ok(Outcome::Shown),
        _ => Ok(Outcome::Outdated),
    }
}

/// The next run would fail with "already exists", or take the old Job's result for its own.
pub async fn remove_hooks(cluster: &Cluster, failed: &Revision) -> Result<(), Error> {
    let Some(secret) = cluster.read(&failed.secret).await? else { return Ok(()) };
    let details = tokio::task::spawn_blocking(move || Details::of(&secret)).await.ok().flatten();
    for hook in details.into_iter().flat_map(|details| details.hooks) {
        if hook.is_left_over && !KINDS_WITH_DATA.contains(&hook.kind.as_str()) {
            remove_hook(cluster, &hook, &failed.secret.namespace).await?;
        }
    }
    Ok(())
}

async fn remove_hook(cluster: &Cluster, hook: &Hook, namespace: &str) -> Result<(), Error> {
    let mut types = discovery::served(cluster.client(), &hook.api_version).await?.into_iter();
    let found = types.find(|(resource, _)| resource.kind == hook.kind);
    let Some((resource, _)) = found else { return Ok(()) };
    let address =
        resource.object(if hook.namespace.is_empty() { namespace } else { &hook.namespace }, &hook.name);
    match cluster.read(&address).await?.filter(|live| live.annotation("helm.sh/hook").is_some()) {
        Some(live) => delete(cluster, &address, live.text("/metadata/uid")).await,
        None => Ok(()),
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

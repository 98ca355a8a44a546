//! Guarded writes. The reply to a write is never believed: the object is read again.

use kube::core::params::Patch;
use serde_json::Value;

use super::apply_request::{ApplyRequest, Preconditions, Purpose};
use super::fields;
use super::outcome::{Outcome, WriteOutput};
use super::summary::Summary;
use super::{Change, Write, node};
use crate::api::Error;
use crate::api::request::Request;
use crate::api::resource::{Item, ObjectRef};
use crate::api::wire::object::Object;
use crate::cache::Cluster;
use crate::input::PublicWords;
use crate::scheduling::edit::Edit;
use crate::scheduling::node::Node;

/// Whether a watch has seen the grounds for the decision change.
pub fn is_outdated(cluster: &Cluster, change: &Change) -> bool {
    match &change.write {
        Write::Node { before, .. } | Write::Condition { before, .. } | Write::Heartbeat { before, .. } => {
            version_of(cluster, before).is_none()
        }
        _ => change.cache_precondition.as_ref().is_some_and(|holds| !holds()),
    }
}

pub async fn write(cluster: &Cluster, change: &Change) -> Result<WriteOutput, Error> {
    cluster.note_write();
    let result = match &change.write {
        Write::Node { before, after } => {
            let edits = Edit::between(before, after);
            let shows = |now: &Node| {
                edits.iter().all(|edit| edit.shows_on(now)) && (!edits.is_empty() || now.owned == after.owned)
            };
            write_node(cluster, change, before, node::patch(before, after), shows).await
        }
        Write::Condition { before, condition, site, agent } => {
            let patch = node::condition_patch(before, condition, site.as_ref(), agent);
            let shows = |now: &Node| now.condition.as_ref() == Some(condition) && now.reports(site.as_ref());
            write_node(cluster, change, before, patch, shows).await
        }
        Write::Heartbeat { before, agent } => {
            let shows = |now: &Node| {
                now.agent.as_deref() == Some(agent)
                    && (now.condition_time != before.condition_time || now.agent != before.agent)
            };
            write_node(cluster, change, before, node::heartbeat_patch(agent), shows).await
        }
        Write::Apply { request, .. } => {
            return apply(cluster, &change.object, request).await.map_err(|error| request.classify(error));
        }
        Write::Release(operation) => {
            return operation.carry_out(cluster).await.map_err(Error::blaming_content);
        }
        Write::Delete(preconditions) => delete(cluster, &change.object, preconditions).await,
        Write::Store { transaction, .. } => transaction.carry_out(cluster).await,
        Write::Patch { preconditions, patch, .. } => {
            let request = merge_patch(cluster, &change.object, preconditions.added_to(patch.clone()));
            let request = request.confidential(&PublicWords::All);
            send_patch(cluster, &change.object, &request, preconditions, |now| now.is_patched(patch)).await
        }
        Write::UserPatch(patch_request, dry_run_result) => {
            let request = patch_request.request(cluster, &change.object, false);
            let shows = |now: &Object| dry_run_result.shows_on(now);
            send_patch(cluster, &change.object, &request, &patch_request.preconditions, shows).await
        }
    };
    result.map(WriteOutput::from).map_err(Error::blaming_content)
}

/// For a plan: makes the change visible to later reads, as far as its result is known.
pub fn plan_write(cluster: &Cluster, change: &Change) {
    let store = &cluster.nodes().store;
    match &change.write {
        Write::Node { after, .. } => store.plan_write(&after.name, after.clone()),
        Write::Heartbeat { .. } => {}
        Write::Condition { before, condition, site, .. } => {
            let site = site.clone().map(Box::new).or(before.site.clone());
            store.plan_write(
                &before.name,
                Node { condition: Some(condition.clone()), site, ..(**before).clone() },
            );
        }
        Write::Patch { patch, .. } => cluster.plan_write(&change.object, Some(patch)),
        _ => cluster.plan_write(&change.object, None),
    }
}

/// For a plan: fails if the change creates an object that the server would refuse. It gets a warning if that is unknown.
pub async fn dry_run_creation(cluster: &Cluster, change: &mut Change) -> Result<(), Error> {
    let Write::Apply { request, .. } = &change.write else { return Ok(()) };
    // A type that the server does not have yet has no plural.
    let is_served = !change.object.resource.plural.is_empty();
    if !is_served || !matches!(request.purpose, Purpose::Create | Purpose::CreateAgain) {
        return Ok(());
    }
    if let Err(error) = request.dry_run(cluster, &change.object).await {
        let error = request.classify(error);
        change.warning = Some(request.unchecked_warning(&error).ok_or(error)?);
    }
    Ok(())
}

/// The other field managers of a field, from a fresh read.
pub async fn rivals(cluster: &Cluster, object: &ObjectRef, field: &[String]) -> Result<Vec<String>, Error> {
    let Some(now) = cluster.read(object).await? else { return Ok(Vec::new()) };
    let ours = fields::agent_manager(cluster);
    let others = now.writers(field).into_iter().filter(|&name| name != ours && name != fields::MANAGER);
    Ok(others.map(str::to_owned).collect())
}

fn merge_patch(cluster: &Cluster, object: &ObjectRef, patch: Value) -> Request {
    object.patch("patch", &fields::agent_patch(cluster), &Patch::Merge(patch))
}

/// The version at which the copy still equals the node that was decided on. With that as the guard, a
/// heartbeat that the watch has seen costs no conflict.
fn version_of(cluster: &Cluster, node: &Node) -> Option<String> {
    cluster.nodes().store.get("", &node.name).filter(|(now, _)| **now == *node).map(|(_, version)| version)
}

async fn write_node(
    cluster: &Cluster,
    change: &Change,
    before: &Node,
    patch: Value,
    shows: impl Fn(&Node) -> bool,
) -> Result<Outcome, Error> {
    let Some(version) = version_of(cluster, before) else { return Ok(Outcome::Outdated) };
    let patch = Preconditions { uid: before.uid.clone(), version: version.clone() }.added_to(patch);
    let request = if change.write.is_to_condition() {
        change.object.patch_status(&fields::agent_patch(cluster), &Patch::Strategic(patch))
    } else {
        merge_patch(cluster, &change.object, patch)
    };
    let sent = cluster.client().send(&request).await;
    if let Err(error) = cluster.nodes().reread("", &before.name).await {
        return Err(sent.err().unwrap_or(error));
    }
    let now = cluster.nodes().store.get("", &before.name).filter(|(now, _)| now.uid == before.uid);
    judge(sent.map(drop), now.map(|(now, at)| (shows(&now), at != version)))
}

async fn send_patch(
    cluster: &Cluster,
    object: &ObjectRef,
    request: &Request,
    before: &Preconditions,
    shows: impl Fn(&Object) -> bool,
) -> Result<Outcome, Error> {
    let sent = cluster.client().send(request).await;
    let now = match cluster.reread(object).await {
        Ok(now) => now,
        Err(error) => return Err(sent.err().unwrap_or(error)),
    };
    judge(sent.map(drop), now.map(|now| (shows(&now), Preconditions::of(&now) != *before)))
}

async fn apply(cluster: &Cluster, object: &ObjectRef, request: &ApplyRequest) -> Result<WriteOutput, Error> {
    let stored = request.send(cluster, object).await?;
    let now = cluster.refresh::<Summary>(object).await?;
    let Some(stored) = stored else {
        let has_moved = match &request.preconditions {
            None => now.is_some(),
            preconditions => cluster.read(object).await?.as_ref().map(Preconditions::of) != *preconditions,
        };
        // Otherwise a proxy that answers 409 to everything would be asked without a pause.
        let action = format!("apply {object}");
        return has_moved.then(|| Outcome::Outdated.into()).ok_or(Error::UnexpectedResponse { action });
    };
    // Someone may have changed a field already. That is drift, which the next decision finds by the stamp.
    // A Secret's mark does not cover its data, so it must be just as it was stored.
    let shows = now.as_ref().is_some_and(|now| {
        (&now.uid, &now.mark) == (&stored.uid, &stored.mark)
            && (now.state == stored.state || !object.is_secret())
    });
    // A Job may have run and been cleaned up already.
    let applied = (shows || (now.is_none() && stored.outlives_deletion(true))).then_some(stored);
    Ok(WriteOutput { applied, ..if shows { Outcome::Shown } else { Outcome::Undone }.into() })
}

pub async fn delete(cluster: &Cluster, object: &ObjectRef, before: &Preconditions) -> Result<Outcome, Error> {
    let sent = cluster.client().send(&object.delete(&before.uid, Some(&before.version))).await;
    if sent.as_ref().is_err_and(|error| error.code() == Some(404)) {
        return Ok(Outcome::Outdated);
    }
    let now = cluster.read(object).await?.filter(|now| Preconditions::of(now).uid == before.uid);
    let shows = now.as_ref().is_none_or(|now| Summary::of(now).is_terminating);
    judge(sent.map(drop), Some((shows, now.is_none_or(|now| Preconditions::of(&now) != *before))))
}

/// `state` is whether the object shows the change and whether its version moved, if it still exists.
pub fn judge(sent: Result<(), Error>, state: Option<(bool, bool)>) -> Result<Outcome, Error> {
    let Some((shows, moved)) = state else { return Ok(Outcome::Outdated) };
    match sent {
        Ok(()) if shows => Ok(Outcome::Shown),
        Ok(()) if moved => Ok(Outcome::Undone),
        Ok(()) => Ok(Outcome::Ignored),
        Err(error) if error.is_stale() && moved => Ok(Outcome::Outdated),
        // The write landed and its reply was lost.
        Err(error) if error.suggests_outage() && shows => Ok(Outcome::Shown),
        Err(error) => Err(error),
    }
}

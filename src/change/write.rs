//! Guarded writes. The reply to a write is never believed: the object is read again.

use serde_json::{Value, json};

use super::applied::{self, Application};
use super::{Change, Write, node};
use crate::api::Error;
use crate::api::request::Request;
use crate::api::resource::Address;
use crate::api::wire::object::{Object, merge};
use crate::cache::Cluster;
use crate::input::text;
use crate::scheduling::edit::Edit;
use crate::scheduling::node::Node;

const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    /// The object changed after the decision, which must be made again.
    Outdated,
    /// The change was read back.
    Shown,
    /// The write changed the object, but the change was gone when we looked.
    Undone,
    /// The server accepted the write and stored nothing.
    Ignored,
}

/// Whether the node has changed since the decision, in a way that the watch has seen.
pub fn is_outdated(cluster: &Cluster, change: &Change) -> bool {
    match &change.write {
        Write::Node { before, .. } | Write::Verdict { before, .. } => version_of(cluster, before).is_none(),
        Write::Patch { .. } | Write::Apply(_) => false,
    }
}

pub async fn write(cluster: &Cluster, change: &Change) -> Result<Outcome, Error> {
    let result = match &change.write {
        Write::Node { before, after } => {
            let edits = Edit::between(before, after);
            let shows = |now: &Node| {
                edits.iter().all(|edit| edit.shows_on(now)) && (!edits.is_empty() || now.owned == after.owned)
            };
            write_node(cluster, change, before, node::patch(before, after), shows).await
        }
        Write::Verdict { before, verdict } => {
            let shows = |now: &Node| now.verdict.as_ref() == Some(verdict);
            write_node(cluster, change, before, node::verdict_patch(before, verdict), shows).await
        }
        Write::Apply(application) => apply(cluster, &change.object, application).await,
        Write::Patch { uid, version, patch, .. } => {
            let sent = cluster.client().send(&guarded(cluster, change, patch.clone(), uid, version)).await;
            let now = match cluster.reread(&change.object).await {
                Ok(now) => now,
                Err(error) => return Err(sent.err().unwrap_or(error)),
            };
            let state =
                now.map(|now| (is_patched(&now, patch), now.text("/metadata/resourceVersion") != version));
            judge(sent.map(drop), state)
        }
    };
    result.map_err(|error| match error.code() {
        Some(400 | 413 | 422) => Error::Invalid(error.into()),
        _ => error,
    })
}

/// Makes later reads in a plan see the change.
pub fn pretend(cluster: &Cluster, change: &Change) {
    match &change.write {
        Write::Apply(_) => {}
        Write::Node { after, .. } => cluster.nodes().store.pretend(&after.name, after.clone()),
        Write::Verdict { before, verdict } => {
            cluster
                .nodes()
                .store
                .pretend(&before.name, Node { verdict: Some(verdict.clone()), ..(**before).clone() });
        }
        Write::Patch { patch, .. } => cluster.pretend(&change.object, patch),
    }
}

/// The other field managers of a field, from a fresh read.
pub async fn rivals(cluster: &Cluster, object: &Address, field: &[String]) -> Result<Vec<String>, Error> {
    let Some(now) = cluster.read(object).await? else { return Ok(Vec::new()) };
    let ours = manager(cluster);
    let others = now.writers(field).into_iter().filter(|&name| name != ours && name != applied::MANAGER);
    Ok(others.map(str::to_owned).collect())
}

/// Each agent writes under its own name, so that agents that disagree can name each other.
fn manager(cluster: &Cluster) -> String {
    cluster
        .own_name()
        .map_or_else(|_| "nodestrap".into(), |node| text::clip(&format!("nodestrap@{node}"), 128))
}

/// The uid is in the guard because another cluster's object can have the same name and version.
fn guarded(cluster: &Cluster, change: &Change, mut patch: Value, uid: &str, version: &str) -> Request {
    let (path, kind) = match change.write {
        Write::Verdict { .. } => (format!("{}/status", change.object.path()), STRATEGIC),
        _ => (change.object.path(), MERGE),
    };
    merge(&mut patch, &json!({ "metadata": { "uid": uid, "resourceVersion": version } }));
    Request::patch(format!("patch {}", change.object), path, kind, &patch)
        .query("fieldManager", &manager(cluster))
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
    let sent = cluster.client().send(&guarded(cluster, change, patch, &before.uid, &version)).await;
    if let Err(error) = cluster.nodes().reread("", &before.name).await {
        return Err(sent.err().unwrap_or(error));
    }
    let now = cluster.nodes().store.get("", &before.name).filter(|(now, _)| now.uid == before.uid);
    judge(sent.map(drop), now.map(|(now, at)| (shows(&now), at != version)))
}

async fn apply(cluster: &Cluster, object: &Address, application: &Application) -> Result<Outcome, Error> {
    let request = Request::patch(
        format!("apply {object}"),
        object.path(),
        "application/apply-patch+yaml",
        &application.body(),
    )
    .query("fieldManager", applied::MANAGER)
    .query("force", if application.force { "true" } else { "" })
    .confidential(application.is_secret);
    match cluster.client().send(&request).await {
        Err(error) if error.code() == Some(409) && error.to_string().contains("conflict") => {
            Err(Error::Conflict(error.into()))
        }
        Err(error) if !error.suggests_outage() => Err(error),
        sent => {
            let carried =
                cluster.read(object).await?.is_some_and(|live| application.differences(&live).is_empty());
            judge(sent.map(drop), Some((carried, true)))
        }
    }
}

/// `state` is whether the object shows the change and whether its version moved, if it still exists.
fn judge(sent: Result<(), Error>, state: Option<(bool, bool)>) -> Result<Outcome, Error> {
    let Some((shows, moved)) = state else { return Ok(Outcome::Outdated) };
    match sent {
        Ok(()) if shows => Ok(Outcome::Shown),
        Ok(()) if moved => Ok(Outcome::Undone),
        Ok(()) => Ok(Outcome::Ignored),
        Err(error) if error.code() == Some(409) && moved => Ok(Outcome::Outdated),
        // The write landed and its reply was lost.
        Err(error) if error.suggests_outage() && shows => Ok(Outcome::Shown),
        Err(error) => Err(error),
    }
}

fn is_patched(object: &Object, patch: &Value) -> bool {
    let mut patched = object.0.clone();
    merge(&mut patched, patch);
    patched == object.0
}

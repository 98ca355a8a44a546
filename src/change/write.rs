//! Guarded writes. The reply to a write is never believed: the object is read again.

use serde_json::{Value, json};

use super::applied::{self, Application};
use super::{Change, Write, node};
use crate::api::Error;
use crate::api::request::Request;
use crate::api::resource::Address;
use crate::api::wire::object::{Object, merge};
use crate::cache::{Cluster, Session};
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

impl Cluster {
    pub async fn write(&self, change: &Change) -> Result<Outcome, Error> {
        let session = self.session()?;
        let path = change.object.path();
        let result = match &change.write {
            Write::Node { before, after } => {
                let edits = Edit::between(before, after);
                let shows = |now: &Node| {
                    edits.iter().all(|edit| edit.shows_on(now))
                        && (!edits.is_empty() || now.owned == after.owned)
                };
                let send =
                    |version: &str| self.guarded(change, path, MERGE, node::patch(before, after), version);
                write_node(&session, before, send, shows).await
            }
            Write::Verdict { before, verdict } => {
                let patch = node::verdict_patch(before, verdict);
                let send =
                    |version: &str| self.guarded(change, format!("{path}/status"), STRATEGIC, patch, version);
                write_node(&session, before, send, |now| now.verdict.as_ref() == Some(verdict)).await
            }
            Write::Apply(application) => apply(&session, &change.object, application).await,
            Write::Patch { version, patch, .. } => {
                let sent =
                    session.client.send(&self.guarded(change, path, MERGE, patch.clone(), version)).await;
                let now = session.reread(&change.object).await?;
                let state = now
                    .map(|now| (is_patched(&now, patch), now.text("/metadata/resourceVersion") != version));
                judge(sent.map(drop), state)
            }
        };
        result.map_err(|error| match error.code() {
            Some(400 | 413 | 422) => Error::Invalid(error.into()),
            _ => error,
        })
    }

    /// Makes later reads in a plan see the change.
    pub fn pretend(&self, change: &Change) -> Result<(), Error> {
        let session = self.session()?;
        match &change.write {
            Write::Apply(_) => {}
            Write::Node { after, .. } => session.nodes.pretend(&after.name, after.clone()),
            Write::Verdict { before, verdict } => {
                session
                    .nodes
                    .pretend(&before.name, Node { verdict: Some(verdict.clone()), ..(**before).clone() });
            }
            Write::Patch { patch, .. } => {
                session.pretended.borrow_mut().push((change.object.clone(), patch.clone()))
            }
        }
        Ok(())
    }

    /// The other field managers of a field, from a fresh read.
    pub async fn rivals(&self, change: &Change, field: &[String]) -> Result<Vec<String>, Error> {
        let Some(now) = change.object.read::<Object>(&self.session()?.client).await? else {
            return Ok(Vec::new());
        };
        let ours = self.manager();
        Ok(now
            .item
            .writers(field)
            .into_iter()
            .filter(|&name| name != ours && name != applied::MANAGER)
            .map(str::to_owned)
            .collect())
    }

    /// Each agent writes under its own name, so that agents that disagree can name each other.
    fn manager(&self) -> String {
        self.own_name()
            .map_or_else(|_| "nodestrap".into(), |node| text::clip(&format!("nodestrap@{node}"), 128))
    }

    fn guarded(
        &self,
        change: &Change,
        path: String,
        kind: &'static str,
        mut patch: Value,
        version: &str,
    ) -> Request {
        merge(&mut patch, &json!({ "metadata": { "resourceVersion": version } }));
        Request::patch(format!("patch {}", change.object), path, kind, &patch)
            .query("fieldManager", &self.manager())
    }
}

/// The guard is the version at which the copy still equals the node that was decided on, so a
/// heartbeat that the watch has seen costs no conflict.
async fn write_node(
    session: &Session,
    before: &Node,
    request: impl FnOnce(&str) -> Request,
    shows: impl Fn(&Node) -> bool,
) -> Result<Outcome, Error> {
    let Some((_, version)) = session.nodes.get("", &before.name).filter(|(now, _)| **now == *before) else {
        return Ok(Outcome::Outdated);
    };
    let sent = session.client.send(&request(&version)).await;
    if let Err(error) = session.nodes.reread("", &before.name).await {
        return Err(sent.err().unwrap_or(error));
    }
    judge(sent.map(drop), session.nodes.get("", &before.name).map(|(now, at)| (shows(&now), at != version)))
}

async fn apply(session: &Session, object: &Address, application: &Application) -> Result<Outcome, Error> {
    let request = Request::patch(
        format!("apply {object}"),
        object.path(),
        "application/apply-patch+yaml",
        &application.body(),
    )
    .query("fieldManager", applied::MANAGER)
    .query("force", if application.force { "true" } else { "" })
    .confidential(application.is_secret);
    match session.client.send(&request).await {
        Err(error) if error.code() == Some(409) && error.to_string().contains("conflict") => {
            Err(Error::Conflict(error.into()))
        }
        Err(error) if !error.suggests_outage() => Err(error),
        sent => {
            let carried =
                session.read(object).await?.is_some_and(|live| application.differences(&live).is_empty());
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

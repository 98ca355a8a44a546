//! Rolling workloads once after a patch, whichever agent gets to it and wherever one is killed.
//!
//! The write that makes the patch also puts a token on the object. Each pod template then gets that
//! token, which rolls it, and last the object loses it.

use std::cell::RefCell;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::Object;
use crate::change::{Change, Write, diff};
use crate::clock::{self, Instant};
use crate::config::ResourceName;
use crate::graph::{Obstacle, Reason, StepContext};
use crate::manifests::Patch;

/// How long a patch must hold before the restart: the first time, and each further time that it is made.
/// So a slow rival gets a few restarts, and a quick one none.
const WINDOWS: [u64; 4] = [2, 8, 32, 60];
/// A patch that stayed put for this long was not being fought over.
const PEACE: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Restart {
    annotation: String,
    workloads: Vec<ObjectRef>,
    /// The last token, when it was first seen, and how many came shortly before it.
    seen: RefCell<Option<(String, Instant, usize)>>,
}

impl Restart {
    pub fn new(patch: &Patch, workloads: &[ResourceName]) -> Self {
        let address = |workload: &ResourceName| {
            Some(
                ApiResource::workload(workload.workload()?)
                    .object(&patch.target.namespace, workload.name.as_ref()?),
            )
        };
        let workloads = workloads.iter().filter_map(address).collect();
        Self { annotation: patch.restart_annotation.clone(), workloads, seen: RefCell::default() }
    }

    pub fn has_workloads(&self) -> bool {
        !self.workloads.is_empty()
    }

    /// For a plan: the restarts that will follow the patch.
    pub async fn foresee(&self, context: &StepContext) -> Vec<Change> {
        let mut changes = Vec::new();
        for workload in &self.workloads {
            if let Ok(Some(live)) = context.read(workload).await {
                changes.push(self.roll(workload, &live, ""));
            }
        }
        changes
    }

    /// The next writes of a restart that is due. `live` must have the patch.
    pub async fn pursue(
        &self,
        context: &StepContext,
        address: &ObjectRef,
        live: &Object,
    ) -> Result<Vec<Change>, Reason> {
        let Some(token) = live.annotation(&self.annotation) else { return Ok(Vec::new()) };
        let (window, left) = self.window_for(token);
        let not_yet = Err(Obstacle::RestartDue { object: address.clone(), window }.into());
        if !left.is_zero() && !context.planning {
            context.recheck_in(left);
            return not_yet;
        }
        let (mut changes, mut summary) = (Vec::new(), "finished the restart".to_owned());
        for workload in &self.workloads {
            let has_token = |live: &Object| {
                let annotations = live.0.pointer("/spec/template/metadata/annotations");
                annotations
                    .and_then(|annotations| annotations.get(&self.annotation))
                    .is_some_and(|found| found == token)
            };
            match context.read(workload).await? {
                Some(live) if has_token(&live) => {}
                Some(live) => changes.push(self.roll(workload, &live, token)),
                None => summary.push_str(&format!("; {workload} does not exist")),
            }
        }
        // Read after the workloads, it shows that no later restart has come before their guards.
        let is_same = |fresh: &Object| {
            fresh.annotation(&self.annotation) == Some(token) && diff::between(live, fresh).is_empty()
        };
        let Some(fresh) =
            context.relist::<Object>(&address.query()).await?.pop().filter(|fresh| is_same(fresh))
        else {
            return not_yet;
        };
        if changes.is_empty() {
            let patch = json!({ "metadata": { "annotations": { &self.annotation: Value::Null } } });
            changes.push(Change {
                object: address.clone(),
                reason: "Recorded",
                diff: vec![format!("- annotation {}", self.annotation)],
                summary,
                warning: None,
                write: Write::patch(&fresh, &["metadata", "annotations"], patch, token),
            });
        }
        Ok(changes)
    }

    /// The window for this token, and what is left of it.
    fn window_for(&self, token: &str) -> (Duration, Duration) {
        let (since, earlier) = match self.seen.take() {
            Some((known, since, earlier)) if known == token => (since, earlier),
            Some((_, since, earlier)) if clock::since(since) < PEACE => (clock::now(), earlier + 1),
            _ => (clock::now(), 0),
        };
        self.seen.replace(Some((token.into(), since, earlier)));
        let window = Duration::from_secs(WINDOWS.into_iter().take(earlier + 1).max().unwrap_or_default());
        (window, window.saturating_sub(clock::since(since)))
    }

    fn roll(&self, workload: &ObjectRef, live: &Object, token: &str) -> Change {
        let patch =
            json!({ "spec": { "template": { "metadata": { "annotations": { &self.annotation: token } } } } });
        Change {
            object: workload.clone(),
            reason: "Restarted",
            diff: vec!["~ restart".into()],
            summary: "restarted".into(),
            warning: Some("its pods will restart".into()),
            write: Write::patch(live, &["spec", "template", "metadata", "annotations"], patch, token),
        }
    }
}

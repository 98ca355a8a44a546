//! `helm.NAME`: the release is deployed with this chart and these values, and the cluster has its objects.
//!
//! `observe.rs` reads the release, and `decide.rs` says what to do. `action.rs` tells from Helm's revisions whether `helm` must run.
//! If so, `dry_run.rs` renders the chart and `deployment.rs` judges the result. Otherwise `objects.rs` guards what Helm has stored.

pub(super) mod action;
pub(super) mod comparison;
mod decide;
mod deletions;
pub(super) mod deployment;
mod dry_run;
pub(super) mod keeper;
mod lease;
mod objects;
pub(super) mod observe;
mod removal;

use super::api::API;
use super::site_steps::SiteSteps;
use crate::clock::Instant;
use crate::config::{self, Settings, StepName};
use crate::graph::{Assessment, Context, Reader, Reason, Step, StepSpec, WriteResult};
use crate::manifests::{Key, Release};
use crate::site::SiteStep;
use keeper::ReleaseKeeper;
use observe::Observed;
use removal::Removal;

pub fn steps(shared: &SiteSteps, settings: &Settings) -> impl Iterator<Item = StepSpec> {
    shared.site.helm.iter().map(|(name, SiteStep { table, content })| {
        let name = format!("helm.{name}");
        let target = Release::target(table, settings.kubeconfig.as_deref());
        let spec = match &**content {
            Some(content) => {
                shared.fenced(&name, &[API], ReleaseKeeper::new(&name, table, content, target, shared))
            }
            None => shared.fenced(&name, &[API], Removal::new(&name, target, Key::of_release(table), shared)),
        };
        spec.placed(&table.after, table.optional)
    })
}

/// For a rollback: uninstalls each release that the failed generation installed.
pub fn rollback_steps(shared: &SiteSteps, settings: &Settings) -> impl Iterator<Item = StepSpec> {
    let releases = shared.rollback().into_iter().flat_map(|rollback| &rollback.releases);
    releases.filter_map(|(step, key)| {
        // These become arguments of `helm`, so they are checked as a table's are.
        let release = Some(key.name.parse().ok()?);
        let namespace = Some(key.namespace.parse().ok()?);
        let table = config::Helm { release, namespace, ..Default::default() };
        let name = format!("helm.{}.rollback", step.strip_prefix("helm.")?.parse::<StepName>().ok()?);
        let target = Release::target(&table, settings.kubeconfig.as_deref());
        Some(shared.fenced(&name, &[API], Removal::new(&name, target, key.clone(), shared)))
    })
}

impl Step for ReleaseKeeper {
    type Observed = Observed;

    const WAKES_WHILE_FAILING: bool = true;
    const FIGHT_REMEDY: &'static str =
        "stop whatever else changes the release, or hand it over with once = true";

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        self.read(reader).await
    }

    fn assess(&mut self, observed: Observed, context: &Context) -> Assessment {
        self.decide(observed, context)
    }

    fn on_written(&mut self, result: WriteResult, now: Instant) {
        if let Some(failure) = result.output.as_ref().ok().and_then(|output| output.helm_failure.clone()) {
            self.retry_pause.own_failure = Some(failure);
        }
        self.objects.on_written(result, now);
    }
}

//! For `check`: a step that waits for a workload which only a step that is off would make. That site would never be ready.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::charts::render_chart;
use super::sources::{Sources, in_background};
use crate::config::{ResourceName, Target};
use crate::input::InputError;
use crate::manifests::Key;
use crate::site::Site;
use crate::template::facts::Facts;

/// It fails if that is certain. It returns a warning if the step that is off has files that cannot be read at this site.
/// `of_charts` has the objects of the charts that are on.
pub async fn check_awaited_workloads(
    sources: &Arc<Sources>,
    site: &Site,
    of_charts: &BTreeSet<Key>,
    facts: Option<Facts>,
) -> Result<Vec<String>, InputError> {
    let mut awaited = awaited_workloads(site);
    let own = site.keys();
    awaited.retain(|(_, target)| !own.iter().chain(of_charts).any(|key| key.is_named_by(target)));
    let mut warnings = Vec::new();
    let is_writer =
        |step: &&String| !awaited.is_empty() && (step.starts_with("apply.") || step.starts_with("helm."));
    for off in site.disabled.keys().filter(is_writer) {
        let objects = objects_of(sources, off, facts.clone()).await;
        for (step, target) in &awaited {
            let place = sources.config.origins.of(&[step]);
            let remedy = format!("switch {step} off too, or make it optional");
            let comes_after = || site.steps().any(|(other, after, _)| other == *step && after.contains(off));
            match &objects {
                Ok(objects) if objects.iter().any(|key| key.is_named_by(target)) => {
                    let resource = &target.resource;
                    return Err(place.error(format!("{step} waits for {resource}, which only {off} makes, and that is off; {remedy}")));
                }
                Err(_) if comes_after() => warnings.push(format!(
                    "{place}: {step} waits for {}, which no step that is on makes, and comes after {off}, which is off",
                    target.resource
                )),
                _ => {}
            }
        }
    }
    Ok(warnings)
}

/// Each with the step that needs it. Those of kubeadm are left out.
fn awaited_workloads(site: &Site) -> Vec<(String, Target)> {
    let waits = site
        .wait
        .iter()
        .map(|(name, step)| (format!("wait.{name}"), step.table.resource.clone(), &step.table.namespace));
    let patches = site.patch.iter().filter(|(_, step)| !step.content.body.is_null());
    let patches = patches
        .map(|(name, step)| (format!("patch.{name}"), step.table.resource.clone(), &step.table.namespace));
    let tolerations = site.tolerate.iter().map(|(name, step)| {
        let resource =
            ResourceName { kind: "daemonset".into(), name: step.table.daemonset.as_deref().map(Into::into) };
        (format!("tolerate.{name}"), Some(resource), &step.table.namespace)
    });
    let required = site.required_steps();
    let all = waits.chain(patches).chain(tolerations).filter(|(step, ..)| required.contains(step));
    let targets = all.filter_map(|(step, resource, namespace)| {
        Some((step, Target::new(resource.as_ref(), namespace.as_deref())?))
    });
    let is_kubeadms = |target: &Target| {
        target.namespace == "kube-system" && ["coredns", "kube-proxy"].contains(&&*target.name)
    };
    let is_workload =
        |target: &Target| target.resource.workload().is_some() || target.resource.is_kind("Job");
    targets.filter(|(_, target)| is_workload(target) && !is_kubeadms(target)).collect()
}

async fn objects_of(
    sources: &Arc<Sources>,
    step: &str,
    facts: Option<Facts>,
) -> Result<BTreeSet<Key>, InputError> {
    let sources = sources.clone();
    let step = step.to_owned();
    let own_facts = facts.clone();
    let (sources, site) = in_background(move || {
        let alone = sources.with_only(&step)?;
        let (site, _) = Site::new(&alone.config, alone.content(own_facts.as_ref())?);
        Ok((alone, site))
    })
    .await?;
    let mut keys = site.keys();
    for name in site.helm.keys() {
        keys.extend(
            render_chart(&sources, &site, name, facts.as_ref()).await?.iter().map(|object| object.key()),
        );
    }
    Ok(keys)
}

//! Checks that span several keys, and so can only be made once the layers are merged.

use std::collections::BTreeSet;

use super::jinja::is_jinja;
use super::{Infra, NodeRule, Origins, Patch, ResourceName, Settings, Tolerate, Wait};
use crate::input::InputError;
use crate::scheduling::label::{is_dns_subdomain, is_word};

pub fn check(settings: &Settings, origins: &Origins) -> Result<(), InputError> {
    if settings.kubeconfig.as_ref().is_some_and(|path| path.as_os_str().is_empty()) {
        let cause = "kubeconfig is empty; name a file, or leave the key out";
        return Err(origins.of(&["kubeconfig"]).error(cause));
    }
    if settings.kubeconfig.as_ref().and_then(|path| path.file_name()?.to_str()).is_some_and(is_jinja) {
        return Err(origins.of(&["kubeconfig"]).error("kubeconfig takes no Jinja"));
    }
    if settings.infra.enabled {
        check_infra(&settings.infra, origins)?;
    }
    if settings.health.timeout.0.as_secs() == 0 {
        let cause = "health.timeout must be at least 1s, or every change to a workload would fail";
        return Err(origins.of(&["health.timeout"]).error(cause));
    }
    check_tables(settings, origins)
}

/// Keys that a table needs, or cannot have together.
fn check_tables(settings: &Settings, origins: &Origins) -> Result<(), InputError> {
    let refuse = |step: String, faults: &[(bool, &str)]| match faults.iter().find(|(is_so, _)| *is_so) {
        Some((_, cause)) => Err(origins.of(&[&step]).error(format!("{step} {cause}"))),
        None => Ok(()),
    };
    for (name, NodeRule { names, selector, .. }) in &settings.nodes {
        let empty = names.as_ref().is_some_and(BTreeSet::is_empty)
            || selector.as_ref().is_some_and(|selector| selector.0.is_empty());
        let faults = [
            (names.is_some() && selector.is_some(), "has both names and selector; keep one"),
            (
                empty,
                "has empty names or an empty selector; leave the key out for this node, or use selector = \"kubernetes.io/hostname\" for all",
            ),
        ];
        refuse(format!("nodes.{name}"), &faults)?;
    }
    for (name, apply) in &settings.apply {
        let has_path = !apply.path.as_os_str().is_empty();
        let is_overlay = apply.is_overlay();
        let faults = [
            (!has_path && !is_overlay && !apply.remove, "needs a path, or kustomize"),
            (has_path && is_overlay, "has both path and kustomize; keep one"),
            (apply.template && is_overlay, "cannot have template with kustomize, which reads its own files"),
        ];
        refuse(format!("apply.{name}"), &faults)?;
    }
    let mut releases = BTreeSet::new();
    for (name, helm) in &settings.helm {
        let release = helm.release(name);
        let namespace = helm.namespace();
        let is_bad_namespace = namespace.len() > 63 || namespace.contains('.');
        let faults = [
            (helm.chart.as_os_str().is_empty() && !helm.remove, "needs a chart"),
            (
                release.len() > 53 || !is_dns_subdomain(release),
                "needs a release name of at most 53 lower-case letters, digits, '-' and '.'; set release",
            ),
            (is_bad_namespace, "needs a namespace of at most 63 characters, with no dot"),
            (helm.timeout.is_some_and(|timeout| timeout.0.as_secs() == 0), "needs a timeout of at least 1s"),
            (!releases.insert((release, namespace)), "has the release and namespace of another step"),
        ];
        refuse(format!("helm.{name}"), &faults)?;
    }
    for (name, Tolerate { daemonset, taints, .. }) in &settings.tolerate {
        let faults = [
            (daemonset.is_none(), "needs a daemonset"),
            (taints.as_ref().is_some_and(Vec::is_empty), "has empty taints; leave the key out for all"),
        ];
        refuse(format!("tolerate.{name}"), &faults)?;
    }
    const NEEDS_OBJECT: &str = "needs a resource with a name, such as \"daemonset/kube-proxy\"";
    let is_named =
        |resource: &Option<ResourceName>| resource.as_ref().is_some_and(|resource| resource.name.is_some());
    for (name, Patch { resource, patch, path, key, regexp, replace, template, restart, .. }) in
        &settings.patch
    {
        // The Corefile has templates of its own, such as `{{ .Name }}`.
        let is_variable =
            |rest: &str| rest.trim_start_matches([' ', '-', '+', '_']).starts_with(char::is_alphabetic);
        let has_variable = regexp.iter().chain(replace).any(|text| text.split("{{").skip(1).any(is_variable));
        let faults = [
            (!is_named(resource), NEEDS_OBJECT),
            (
                regexp.is_some() != replace.is_some(),
                "needs both regexp and replace; to delete what matches, write replace = \"\"",
            ),
            (
                has_variable && !template,
                "has Jinja in regexp or replace, which needs template = true; to keep the braces, also put {% raw %} and {% endraw %} around them",
            ),
            (
                regexp.is_some() && key.is_none(),
                "needs the key whose text regexp is for, such as key = \"Corefile\"",
            ),
            (
                regexp.is_some() && (patch.is_some() || path.is_some()),
                "has both regexp and a patch; make two steps of it",
            ),
            (
                regexp.is_none() && patch.is_some() == path.is_some(),
                "needs either a patch or a path, or regexp and replace",
            ),
            (
                key.is_some()
                    && !resource
                        .iter()
                        .any(|resource| resource.is_kind("ConfigMap") || resource.is_kind("Secret")),
                "has key, which is only for a ConfigMap or a Secret",
            ),
            (
                key.as_ref().is_some_and(|key| !is_word(key, "-_.")),
                "needs a key of letters, digits, '-', '_' and '.'",
            ),
            (
                restart.iter().any(|workload| workload.name.is_none() || workload.workload().is_none()),
                "can restart only a Deployment, DaemonSet or StatefulSet, as in \"daemonset/kube-proxy\"",
            ),
        ];
        refuse(format!("patch.{name}"), &faults)?;
    }
    for (name, absent) in &settings.absent {
        refuse(format!("absent.{name}"), &[(!is_named(&absent.resource), NEEDS_OBJECT)])?;
    }
    for (name, wait) in &settings.wait {
        let Wait { resource, selector, all, this_node, condition, jsonpath, exists, .. } = wait;
        let count = |keys: [bool; 3]| keys.into_iter().filter(|&is_set| is_set).count();
        let choices = count([is_named(resource), selector.is_some(), *all]);
        let goals = count([condition.is_some(), jsonpath.is_some(), exists.is_some()]);
        let rolls_out = resource.as_ref().and_then(ResourceName::workload).is_some();
        let is_unclear = choices > 1 || (choices == 0 && !this_node);
        let is_for_pods = resource.iter().any(|resource| resource.is_kind("Pod"));
        let faults = [
            (resource.is_none(), "needs a resource, such as \"deployment/coredns\""),
            (is_unclear, "needs either a name in its resource or a selector, or all = true"),
            (*this_node && !is_for_pods, "has this_node, which is only for pods"),
            (*exists == Some(false), "cannot wait for an object to go; [absent.NAME] deletes one and waits"),
            (goals > 1, "takes only one of condition, jsonpath and exists"),
            (
                !rolls_out && goals == 0,
                "needs a condition, a jsonpath or exists = true: only a Deployment, DaemonSet or StatefulSet has a rollout",
            ),
        ];
        refuse(format!("wait.{name}"), &faults)?;
    }
    Ok(())
}

fn check_infra(infra: &Infra, origins: &Origins) -> Result<(), InputError> {
    let Infra { min, count, .. } = *infra;
    let named = infra.names.len();
    if infra.labels.is_empty() {
        let cause = "infra.labels is empty; give a label, or set infra.enabled = false";
        return Err(origins.of(&["infra.labels"]).error(cause));
    }
    if named == 0 && min > count {
        let cause =
            format!("infra.min ({min}) is above infra.count ({count}), so ready could never be reached");
        return Err(origins.of(&["infra.min", "infra.count"]).error(cause));
    }
    if named > 0 && usize::from(min) > named {
        let cause =
            format!("infra.min ({min}) is above the {named} in infra.names, so ready could never be reached");
        return Err(origins.of(&["infra.min"]).error(cause));
    }
    Ok(())
}

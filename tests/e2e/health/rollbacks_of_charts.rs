//! What `health.rollback` does about a chart.

use super::rollbacks::{PATIENT, await_rollback, definition};
use super::*;

const CHART: &str = "[helm.new]\nchart = 'chart'\n";

#[test]
fn a_release_that_only_the_failed_generation_installed_is_uninstalled() {
    let cluster = Cluster::new();
    let host = cluster.machine("cp-1", PATIENT, &[configmap("kept")]);
    let mut agent = host.serve();
    carry(&host, &format!("{PATIENT}[helm.new]\nchart = 'chart'"), &[configmap("kept")]);
    write_chart(&host, &[configmap("of-chart"), claim("data", "none"), job("migrate", "fail:1")]);
    agent.reload();
    await_rollback(&cluster, &host, 3);
    assert!(
        !cluster.has_map("of-chart")
            && cluster.list(SECRETS).is_empty()
            && cluster.exists(&format!("{CLAIMS}/data"))
    );
    await_reason(&host, "helm.new.rollback", "release/default/new is uninstalled");

    write_chart(&host, &[configmap("of-chart"), job("migrate", "succeed:1")]);
    agent.reload();
    until("the corrected one", || history(&host).last().unwrap() == "4 ready");
    assert!(cluster.has_map("of-chart"));
}

#[test]
fn what_the_failed_chart_only_adopted_stays_after_an_uninstall_or_a_downgrade() {
    for is_upgrade in [false, true] {
        let cluster = Cluster::new();
        let keys = format!("{PATIENT}{CHART}force = true");
        let host = cluster.machine("cp-1", if is_upgrade { &keys } else { PATIENT }, &[configmap("kept")]);
        write_chart(&host, &[configmap("old")]);
        let mut agent = host.serve();
        cluster.create(CONFIGMAPS, configmap("theirs"));
        carry(&host, &keys, &[configmap("kept")]);
        write_chart(
            &host,
            &[configmap("old"), configmap("theirs"), configmap("added"), job("migrate", "fail:1")],
        );
        agent.reload();
        await_rollback(&cluster, &host, 3);
        assert_eq!(["theirs", "added", "old"].map(|name| cluster.has_map(name)), [true, false, is_upgrade]);
    }
}

#[test]
fn a_definition_among_the_templates_is_not_rolled_back() {
    for helm in [&HELM_3, &HELM_4] {
        let cluster = Cluster::new();
        let host = cluster.machine("cp-1", &format!("{PATIENT}{CHART}"), &[configmap("kept")]);
        let host = host.with_env("PATH", helm.folder());
        write_chart(&host, &[definition("old")]);
        let mut agent = host.serve();
        write_chart(&host, &[definition("new"), job("migrate", "fail:1")]);
        agent.reload();
        await_rollback(&cluster, &host, 3);
        let live = cluster.get(&format!("{DEFINITIONS}/gadgets.x.test"));
        assert_eq!(live["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"], "new");
        assert!(cluster.list(JOBS).is_empty());
    }
}

#[test]
fn a_move_from_a_manifest_into_a_chart_is_rolled_back() {
    let cluster = Cluster::new();
    let host = cluster.machine("cp-1", PATIENT, &[configmap("kept"), deployment("web", "web:1")]);
    let mut agent = host.serve();
    let uid = || cluster.get(&format!("{DEPLOYMENTS}/web"))["metadata"]["uid"].take();
    let first_uid = uid();
    carry(&host, &format!("{PATIENT}{CHART}"), &[configmap("kept")]);
    write_chart(&host, &[deployment("web", "missing:2"), job("migrate", "fail:1")]);
    agent.reload();
    await_rollback(&cluster, &host, 3);
    assert_eq!((cluster.image_of("web"), uid()), ("web:1".into(), first_uid));
}

#[test]
fn a_delete_hook_that_fails_does_not_keep_the_release() {
    for helm in [&HELM_3, &HELM_4] {
        let cluster = Cluster::new();
        let host = cluster.machine("cp-1", PATIENT, &[configmap("kept")]).with_env("PATH", helm.folder());
        let mut agent = host.serve();
        let hook = with(
            job("hook", "fail:1"),
            json!({ "metadata": { "annotations": { "helm.sh/hook": "pre-delete" } } }),
        );
        carry(&host, &format!("{PATIENT}{CHART}"), &[configmap("kept")]);
        write_chart(&host, &[configmap("of-chart"), hook, job("migrate", "fail:1")]);
        agent.reload();
        await_rollback(&cluster, &host, 3);
        assert!(!cluster.has_map("of-chart") && cluster.list(SECRETS).is_empty());
    }
}

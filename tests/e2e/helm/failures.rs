//! A release that Helm cannot deploy.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

#[test]
fn a_failed_hook_is_named_on_every_node_and_runs_again_before_ready() {
    for (helm, event) in [(&HELM_3, "pre-install"), (&HELM_4, "post-install")] {
        let site = Site::new(helm).without_health();
        let hosts = [1, 2].map(|number| site.machine(number, &format!("job: {event}")));
        let mut agents = hosts.each_ref().map(|host| host.start("run"));
        let first = site.await_job(&Value::Null);
        until("both to have looked", || {
            hosts.iter().any(|host| host.step(&site.step)["code"] == "release-busy")
        });
        site.end_job("Failed");
        for (host, number) in hosts.iter().zip(1..) {
            let reason = host.await_code(&site.step, "release-failed");
            assert_has(&reason, &["next try in 1m", "the hook job/migrate failed"]);
            until("the verdict", || site.lab.verdict(&site.node(number))["reason"] == "Blocked");
        }
        assert!(agents.iter().all(|agent| !agent.has_been_ready()));
        assert_eq!(site.history(), "1:failed");

        agents[0].reload();
        site.await_job(&first);
        site.end_job("Complete");
        agents.iter_mut().for_each(|agent| drop(agent.await_ready()));
        assert_eq!(site.history(), "1:failed 2:deployed");
    }
}

#[test]
fn a_failing_release_keeps_ten_revisions() {
    let site = Site::new(&HELM_3).without_health();
    let host = site.machine(1, "replicas: -1");
    for _ in 0..12 {
        host.run("run --once").exits(1).says(&["spec.replicas", "must be greater than or equal to 0"]);
    }
    assert_eq!(site.history(), Vec::from_iter((3..=12).map(|number| format!("{number}:failed"))).join(" "));

    host.files.write("values.yaml", "\n");
    host.bootstrap();
    host.files.write("values.yaml", "replicas: -2");
    host.run("run --once").exits(1);
    let history = site.history();
    assert!(history.starts_with("5:failed") && history.ends_with("13:deployed 14:failed"), "{history}");
}

#[test]
fn helms_errors_show_no_value_and_nothing_of_a_secret() {
    for helm in [&HELM_3, &HELM_4] {
        let site = Site::new(helm).without_health();
        let host = site.machine(1, "password: hunter2");
        host.bootstrap();
        let secret = "{apiVersion: v1, kind: Secret, metadata: {name: shop-made}, stringData: {key: made-up, more: #}}";
        host.files.write("shop/templates/more.yaml", secret.replace('#', "a"));
        host.bootstrap();
        let label =
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: l, labels: {a: '{{ .Values.password }}!'}}}";
        for (template, cause) in [
            (
                "{{ fail (print \"too weak: \" .Values.password) }}",
                "more.yaml:1: the chart refuses its values: too weak",
            ),
            (label, "a valid label must"),
            (&secret.replace('#', "[a]"), "secret/shop-made: "),
        ] {
            host.files.write("shop/templates/more.yaml", template);
            let shown = [host.run("run --once").exits(1).says(&[cause]), host.run("plan")];
            let mut shown = shown.map(|finished| finished.stdout + &finished.stderr).concat();
            shown += &format!("{:?}{}", site.lab.list(EVENTS), site.lab.node(&site.node(1)));
            assert!(
                ["hunter2", "aHVudGVyMg", "made-up", "bWFkZS11cA"].iter().all(|part| !shown.contains(part)),
                "{shown}"
            );
        }
    }
}

#[test]
fn a_failure_that_may_pass_is_a_wait_and_is_soon_tried_again() {
    let (site, has_failed) = (Site::new(&HELM_4).without_health(), AtomicBool::new(false));
    let proxy = Proxy::start(&site.lab, move |seen| {
        match seen.is_write() && seen.path.contains("/deployments") && !has_failed.swap(true, SeqCst) {
            true => Fault::Refusal(500, "failed calling webhook \"policy.test\"".into()),
            false => Fault::None,
        }
    });
    site.machine(1, "").using(&proxy.kubeconfig).bootstrap().says(&["next try in 1s", "policy.test"]);
    assert_eq!(site.history(), "1:failed 2:deployed");
}

#[test]
fn a_hook_that_never_ends_fails_at_the_timeout() {
    let site = Site::new(&HELM_4);
    let host = site.machine(1, "job: pre-install");
    site.configure(&host, "timeout = '5s'");
    host.run("run --once").exits(1).says(&["the hook job/migrate failed"]);
}

#[test]
fn helms_word_is_not_taken_for_success() {
    let site = Site::new(&HELM_4);
    let host = site.machine(1, "").with_script("helm", &before_each_write("exit 0"));
    let agent = host.start("run");
    site.await_reason(&host, "the cluster does not show its revision as deployed");
    assert!(!agent.has_been_ready());
}

#[test]
fn a_damaged_revision_is_named_and_left() {
    let site = Site::new(&HELM_3).without_health();
    let host = site.machine(1, "");
    host.bootstrap();
    site.lab.patch(
        &site.path("secrets/sh.helm.release.v1.shop.v1"),
        json!({ "stringData": { "release": "AAAA" } }),
    );
    without_helm(&host).run("run --once").exits(1).says(&["shop.v1 does not hold a release"]);
}

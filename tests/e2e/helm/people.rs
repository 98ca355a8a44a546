//! A release that people work on too.

use super::*;

#[test]
fn a_release_with_the_same_chart_and_values_is_adopted_as_it_is() {
    for (helm, source) in [(&HELM_3, "shop"), (&HELM_4, "shop-1.0.0.tgz")] {
        let site = Site::new(helm).without_health();
        let host = site.machine(1, "replicas: 3\ncache: {size: 8}");
        let [chart, folder] = [source, ""].map(|name| host.files.path(name).display().to_string());
        host.files.write("shop/ci/values.yaml", "ignored: true");
        host.files.write("shop/values.schema.json", "{}");
        site.by_hand(&format!("package {folder}shop --destination {folder}"));
        site.by_hand(&format!("install shop {chart} --create-namespace --set replicas=3,cache.size=8"));
        for source in ["shop-1.0.0.tgz", "shop"] {
            site.configure(&host, &format!("chart = '../{source}'"));
            without_helm(&host).run("plan").exits(0).says(&["is deployed at revision 1"]);
        }
        without_helm(&host).bootstrap();
        assert_eq!(site.history(), "1:deployed");

        edit(&host, "shop/charts/cache/templates/settings.yaml", "  size:", "  bytes:");
        host.bootstrap();
        assert_eq!(site.lab.get(&site.path("configmaps/shop-cache"))["data"], json!({ "bytes": "8" }));
    }
}

#[test]
fn a_release_that_differs_is_upgraded_at_first() {
    let site = Site::new(&HELM_4).without_health();
    site.by_hand("install shop CHART --create-namespace");
    let host = site.machine(1, "");
    host.files.write("shop/Chart.lock", "digest: sha256:0");
    host.run("plan").says(&["~ the files of shop-1.0.0"]);
    fs::remove_file(host.files.path("shop/Chart.lock")).unwrap();
    for (file, from, to) in [("shop/values.yaml", "hello", "hi"), ("shop/templates/NOTES.txt", "The", "Your")]
    {
        edit(&host, file, from, to);
        host.run("plan").says(&["~ the files of shop-1.0.0"]);
        edit(&host, file, to, from);
    }
    host.files.write("values.yaml", "greeting: ours");
    host.bootstrap();
    assert_eq!((&*site.history(), site.greeting()), ("1:superseded 2:deployed", json!("ours")));
}

#[test]
fn a_persons_upgrade_is_waited_for_and_then_left_as_drift() {
    for helm in [&HELM_3, &HELM_4] {
        let site = Site::new(helm).without_health();
        let host = site.machine(1, "");
        let mut agent = host.serve();
        let mut upgrade = site.command("upgrade shop CHART --set job=pre-upgrade,greeting=theirs");
        let mut person = host.files.spawn(&mut upgrade, "person");
        site.await_job(&Value::Null);
        assert_has(&host.await_code(&site.step, "release-busy"), &["someone else's helm", "pending-upgrade"]);
        agent.stop();
        let mut agent = host.start("run");
        agent.await_status("someone else's helm");

        site.end_job("Complete");
        assert!(person.wait().unwrap().success());
        agent.await_ready();
        site.await_reason(&host, "drift: revision 2 has another chart or other values; set revision = 1");
        host.run("plan --exit-code").exits(1).says(&["~ the values under greeting, job"]);
        assert_eq!((&*site.history(), site.greeting()), ("1:superseded 2:deployed", json!("theirs")));

        site.configure(&host, "revision = 1");
        agent.reload();
        site.await_reason(&host, "deployed at revision 3");
        assert_eq!(site.greeting(), "hello");
    }
}

#[test]
fn a_persons_helm_is_taken_for_dead_after_an_hour() {
    let site = Site::new(&HELM_4).without_health();
    let host = site.machine(1, "");
    let mut install = site.command("install shop CHART --create-namespace --set job=pre-install");
    let mut person = host.files.spawn(&mut install, "person");
    site.await_job(&Value::Null);
    person.kill().unwrap();
    person.wait().unwrap();
    let mut agent = host.start("run");
    host.await_code(&site.step, "release-busy");

    let secret = site.path("secrets/sh.helm.release.v1.shop.v1");
    let mut writers = site.lab.get(&secret)["metadata"]["managedFields"].take();
    writers
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|writer| writer["time"] = json!("2020-01-01T00:00:00Z"));
    // The server takes new times only along with some other change.
    site.lab.patch(
        &secret,
        json!({ "metadata": { "managedFields": writers, "labels": { "modifiedAt": null } } }),
    );
    agent.await_ready();
    assert_eq!(site.history(), "1:failed 2:deployed");
    assert_has(&site.by_hand("history shop"), &["Interrupted: helm ended before it was done"]);
}

#[test]
fn a_persons_failed_upgrade_is_mended_unless_that_would_be_a_downgrade() {
    let site = Site::new(&HELM_4).without_health();
    let host = site.machine(1, "");
    host.bootstrap();
    let fail =
        || assert!(!site.command("upgrade shop CHART --set replicas=-1").output().unwrap().status.success());
    fail();
    host.bootstrap();
    assert_eq!(site.history(), "1:superseded 2:failed 3:deployed");

    site.by_hand("upgrade shop CHART --set greeting=theirs");
    fail();
    without_helm(&host).run("run --once").exits(1).says(&["their revision 5 is failed", "run helm rollback"]);
}

#[test]
fn an_uninstalled_release_is_installed_again_but_not_for_ever() {
    let site = Site::new(&HELM_3).without_health();
    let host = site.machine(1, "");
    let _agent = host.serve();
    site.by_hand("uninstall shop --keep-history");
    site.await_history("1:superseded 2:deployed");
    site.await_reason(&host, "deployed at revision 2");
    site.by_hand("uninstall shop");
    site.await_history("1:deployed");
    site.await_reason(&host, "deployed at revision 1");
    // The limit lets one more through each minute, which a slow machine may need.
    until("the limit on fights", || {
        if site.history() == "1:deployed" {
            site.by_hand("uninstall shop");
        }
        host.step(&site.step)["code"] == "change-undone"
    });
}

#[test]
fn a_failed_install_after_an_uninstall_runs_the_install_hooks_again() {
    let site = Site::new(&HELM_3).without_health();
    site.by_hand("install shop CHART --create-namespace");
    site.by_hand("uninstall shop --keep-history");
    site.lab.delete(&site.path("configmaps/shop-installed"));
    let host = site.machine(1, "replicas: -1");
    host.run("run --once").exits(1);
    assert_eq!(site.history(), "1:superseded 2:failed");
    host.files.write("values.yaml", "\n");
    host.bootstrap();
    assert!(site.lab.exists(&site.path("configmaps/shop-installed")));
}

//! What prune, `[absent]`, an upgrade, the clean-up of hooks and `remove` must not delete.

use super::*;

const PRUNING: &str = "[apply.base]\npath = '../base.yaml'\nnamespace = 'NAMESPACE'\nprune = true";
const OTHER: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: other} }";
const ROLE: &str = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: moved} }";
const ROLE_PATH: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/moved";

#[test]
fn an_object_moves_from_a_manifest_into_a_chart_and_back_and_is_never_deleted() {
    with_each_helm(|site| {
        site.create_namespace();
        let host = site.machine_with(&[APP]);
        let dropped = OTHER.replace("other", "dropped");
        host.files.write("base.yaml", [OTHER, MAP, ROLE, &dropped].join("\n---\n"));
        // The prune must wait even for a chart that comes after it.
        site.configure(&host, &format!("after = ['apply.base']\n{PRUNING}"));
        host.bootstrap();
        let uids = || (site.uid("configmaps/map"), site.lab.get(ROLE_PATH)["metadata"]["uid"].take());
        let before = uids();

        host.files.write("base.yaml", OTHER);
        set_objects(&host, &[APP, &MAP.replace("one", "charted"), ROLE]);
        let plan = host.run("plan").exits(0).stdout;
        assert_eq!(plan.matches("- delete").count(), 1, "{plan}");
        host.bootstrap().says(&["adopted: "]);
        assert_eq!((uids(), &site.get("configmaps/map")["data"]["key"]), (before.clone(), &json!("charted")));
        assert!(!site.has("configmaps/dropped"));
        host.run("plan --exit-code").exits(0);

        host.files.write("base.yaml", [OTHER, &MAP.replace("one", "back"), ROLE].join("\n---\n"));
        set_objects(&host, &[APP]);
        site.configure(&host, &format!("{PRUNING}\nafter = ['{}']", site.step));
        host.bootstrap().says(&["because an apply step has it"]);
        assert_eq!((uids(), &site.get("configmaps/map")["data"]["key"]), (before, &json!("back")));

        host.files.write("base.yaml", OTHER);
        host.bootstrap();
        assert!(!site.has("configmaps/map") && !site.lab.exists(ROLE_PATH));
    });
}

#[test]
fn an_upgrade_and_remove_delete_what_prune_would_and_name_the_rest() {
    with_each_helm(|site| {
        site.lab.define("x.test", "v1", "Gadget", "Namespaced");
        let gadget = "{apiVersion: x.test/v1, kind: Gadget, metadata: {name: g} }";
        let second_claim = CLAIM.replace("claim", "second");
        let host = site.machine_with(&[APP, MAP, OTHER, CLAIM, &second_claim, gadget]);
        host.bootstrap();
        site.kubectl("annotate configmap other helm.sh/resource-policy=Keep");

        set_objects(&host, &[APP, &second_claim]);
        let claim = format!("persistentvolumeclaim/{}/claim", site.name);
        host.run("plan").exits(0).says(&[
            "- delete, because the release no longer",
            &format!("{claim}, because that would delete its data"),
        ]);
        host.bootstrap()
            .says(&[&format!("not deleted, because that would delete its data: {claim}"), "its operator"]);
        let is_there =
            |object: &str| site.has(object) && site.get(object)["metadata"]["deletionTimestamp"].is_null();
        assert_eq!(
            ["configmaps/map", "configmaps/other", "persistentvolumeclaims/claim"].map(is_there),
            [false, true, true]
        );

        site.configure(&host, "remove = true");
        fs::remove_dir_all(host.files.path("shop")).unwrap();
        host.run("plan").exits(0).says(&["- uninstall"]);
        host.bootstrap().says(&["is uninstalled", "/second"]);
        assert_eq!(["deployments/app", "persistentvolumeclaims/second"].map(is_there), [false, true]);
        assert_eq!((&*site.kubectl("get gadgets -o name"), &*site.history()), ("gadget.x.test/g\n", ""));

        // It is no longer the site's.
        site.by_hand("install shop CHART");
        without_helm(&host).bootstrap().says(&["so it is not uninstalled"]);
    });
}

#[test]
fn a_watch_that_is_behind_does_not_report_a_deleted_object_as_kept() {
    let site = Site::on(Lab::borrow(), &HELM_4);
    let host = site.machine_with(&[MAP, OTHER]);
    host.bootstrap();
    set_objects(&host, &[OTHER]);
    let is_blind = |seen: &Seen| seen.is_watch() && seen.path.contains("/configmaps");
    let proxy = Proxy::start(&site.lab, move |seen| if is_blind(seen) { Fault::Hang } else { Fault::None });
    let host = host.running(Host::binary()).using(&proxy.kubeconfig);
    host.bootstrap().says(&["deployed at revision 2"]).never_says("not deleted");
    assert!(!site.has("configmaps/map"));
}

#[test]
fn absent_deletes_neither_a_releases_object_nor_its_namespace_until_the_chart_has_dropped_it() {
    with_each_helm(|site| {
        let host = site.machine_with(&[AGENT, CLAIM]);
        host.bootstrap();
        for resource in ["namespace/NAMESPACE", "daemonset/agent", "pvc/claim"] {
            site.configure(&host, &format!("[absent.it]\nresource = '{resource}'\nnamespace = 'NAMESPACE'"));
            host.run("run --once").exits(1).says(&[&format!("{} manages", site.step)]);
        }
        assert!(
            site.lab
                .requests()
                .iter()
                .all(|request| !request.starts_with("delete") || request.contains("nodestrap.generation"))
        );

        set_objects(&host, &[AGENT]);
        site.lab
            .patch(&site.path("persistentvolumeclaims/claim"), json!({ "metadata": { "finalizers": null } }));
        host.bootstrap();
        assert!(!site.has("persistentvolumeclaims/claim"));
    });
}

#[test]
fn the_clean_up_after_a_failure_spares_a_hook_that_is_to_be_kept() {
    with_each_helm(|site| {
        let annotations = "annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-failed, helm.sh/resource-policy: keep}";
        let hook = GENERATED.replace("name: generated", &format!("name: generated, {annotations}"));
        let host = site.machine_with(&[&hook, &APP.replace("replicas: 1", "replicas: -1")]);
        host.run("run --once").exits(1);
        let before = site.get("secrets/generated");

        set_objects(&host, &[&hook, APP]);
        host.run("plan").says(&["not deleted: the hook secret/"]);
        let retry = host.run("run --once");
        assert_eq!(site.get("secrets/generated"), before);
        // Helm 3 cannot leave a hook out.
        if site.helm.version == HELM_3.version {
            retry.exits(1).says(&["secrets/generated exists already"]);
        } else {
            retry.exits(0);
        }
    });
}

#[test]
fn a_release_with_a_kind_that_is_no_longer_served_is_upgraded() {
    with_each_helm(|site| {
        site.lab.define("x.test", "v1", "Gadget", "Namespaced");
        let host = site.machine_with(&[MAP, "{apiVersion: x.test/v1, kind: Gadget, metadata: {name: g} }"]);
        host.bootstrap();
        site.kubectl("delete crd gadgets.x.test");
        until("the type to go", || !site.lab.exists("/apis/x.test/v1"));
        set_objects(&host, &[MAP]);
        host.bootstrap();
        assert_eq!(site.history(), "1:superseded 2:deployed");
    });
}

#[test]
fn a_namespace_is_deleted_only_after_its_release_is_uninstalled() {
    with_each_helm(|site| {
        let host = site.machine_with(&[MAP, ROLE]);
        host.bootstrap();
        site.configure(&host, "remove = true\n[absent.it]\nresource = 'namespace/NAMESPACE'");
        let _agent = host.start("run");
        let namespace = format!("/api/v1/namespaces/{}", site.name);
        until("the deletion", || site.lab.get(&namespace)["status"]["phase"] == "Terminating");
        assert!(!site.lab.exists(ROLE_PATH) && site.history().is_empty());
    });
}

#[test]
fn an_uninstall_that_was_killed_is_finished_or_taken_back_at_once() {
    for (helm, keys, history) in [(&HELM_3, "remove = true", ""), (&HELM_4, "", "1:failed 2:deployed")] {
        let site = Site::on(Lab::borrow(), helm);
        let host = site.machine_with(&[MAP, GENERATED]);
        host.bootstrap();
        site.configure(&host, "remove = true");
        let proxy = Proxy::start(&site.lab, |seen| {
            if seen.is_helms() && seen.method == "DELETE" { Fault::Hang } else { Fault::None }
        });
        let mut agent = host.running(Host::binary()).using(&proxy.kubeconfig).start("run");
        site.await_history("1:uninstalling");
        agent.stop();
        site.configure(&host, keys);
        host.bootstrap();
        assert_eq!((&*site.history(), site.has("configmaps/map")), (history, keys.is_empty()));
    }
}

#[test]
fn an_upgrade_spares_the_claim_of_a_failed_revision_when_none_is_deployed() {
    with_each_helm(|site| {
        let host = site.machine_with(&[APP]);
        host.bootstrap();
        set_objects(&host, &[CLAIM, &APP.replace("replicas: 1", "replicas: -1")]);
        host.run("run --once").exits(1);
        // As a kill leaves it, between the two writes that end an upgrade.
        site.kubectl("label secret sh.helm.release.v1.shop.v1 status=superseded --overwrite");
        set_objects(&host, &[APP]);
        host.bootstrap();
        assert!(site.get("persistentvolumeclaims/claim")["metadata"]["deletionTimestamp"].is_null());
    });
}

#[test]
fn prune_waits_for_a_chart_that_a_newer_one_has_kept_from_being_deployed() {
    let site = Site::on(Lab::borrow().without_health(), &HELM_4);
    let host = site.machine_with(&[APP]);
    edit(&host, "shop/Chart.yaml", "1.0.0", "2.0.0");
    site.by_hand(&format!("install shop {} --create-namespace", host.files.path("shop").display()));
    edit(&host, "shop/Chart.yaml", "2.0.0", "1.0.0");
    host.files.write("base.yaml", [OTHER, MAP].join("\n---\n"));
    site.configure(&host, PRUNING);
    host.bootstrap();
    host.files.write("base.yaml", OTHER);
    set_objects(&host, &[APP, MAP]);
    host.bootstrap().says(&["not deleted until helm."]);
    assert!(site.has("configmaps/map"));
}

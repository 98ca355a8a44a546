//! A release's objects, and Helm's own record of it, are deleted or changed.

use super::*;

const CERTIFICATE: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: ca}\ndata:\n  ca.crt: {{ (genCA \"shop\" 1).Cert | b64enc }}";

#[test]
fn a_deleted_object_comes_back_as_it_was_stored_with_no_run_of_helm() {
    with_each_helm(|site| {
        let host = site.machine_with(&[AGENT, GENERATED, CERTIFICATE]);
        host.bootstrap();
        let secrets = || ["secrets/generated", "secrets/ca"].map(|secret| site.get(secret)["data"].take());
        let generated = secrets();

        let idle = without_helm(&host);
        site.lab.clear_audit();
        idle.bootstrap();
        assert_eq!(site.lab.writes(), [""; 0]);

        let mut agent = idle.serve();
        for object in ["daemonsets/agent", "secrets/generated", "secrets/ca"] {
            site.lab.delete(&site.path(object));
            until(object, || site.has(object));
        }
        agent.await_log("created again");
        agent.stop();
        assert_eq!((secrets(), &*site.history()), (generated, "1:deployed"));

        // Helm still takes them for its own.
        edit(&host, OBJECTS, "agent:1", "agent:2");
        site.by_hand(&format!("upgrade shop {}", host.files.path("shop").display()));
        assert_eq!(image(&site.get("daemonsets/agent")), "agent:2");
    });
}

#[test]
fn a_changed_field_is_drift_whose_value_is_hidden_and_a_raised_revision_puts_it_back() {
    with_each_helm(|site| {
        site.lab.define("x.test", "v1", "Gadget", "Namespaced");
        let host = site.machine_with(&[
            MAP,
            "{apiVersion: x.test/v1, kind: Gadget, metadata: {name: g}, spec: {size: 1} }",
        ]);
        host.bootstrap();
        site.kubectl(r#"patch configmap map -p {"data":{"key":"theirs"}}"#);
        site.kubectl(r#"patch gadget g --type=merge -p {"spec":{"size":2}}"#);
        without_helm(&host).bootstrap().says(&[
            "drift: ",
            "data.key set by kubectl-patch",
            "spec.size set by",
        ]);
        host.run("plan --exit-code").exits(1).says(&["~ data.key: (hidden)"]).never_says("theirs");

        site.configure(&host, "revision = 1");
        host.bootstrap();
        assert_eq!(site.kubectl("get cm/map gadget/g -o jsonpath={..data.key}{..spec.size}"), "one1");
        host.run("plan --exit-code").exits(0);
    });
}

/// Nobody owns what an apply of `stringData` sets, whether Helm or a stranger has made it.
#[test]
fn a_changed_secret_is_drift_although_the_change_takes_no_field_from_helm() {
    with_each_helm(|site| {
        let host = site.machine_with(&[
            "{apiVersion: v1, kind: Secret, metadata: {name: encoded}, data: {a: MQ==} }",
            "{apiVersion: v1, kind: Secret, metadata: {name: plain}, stringData: {b: '1'} }",
        ]);
        host.bootstrap();
        let theirs = json!({ "apiVersion": "v1", "kind": "Secret", "stringData": { "a": "2" } });
        let path = site.path("secrets/encoded?fieldManager=stranger");
        assert_eq!(site.lab.call_as("PATCH", &path, "application/apply-patch+yaml", &theirs).0, 200);
        site.kubectl(r#"patch secret plain -p {"data":{"b":"Mg=="}}"#);
        let data = || site.kubectl("get secret encoded plain -o jsonpath={..data.a}{..data.b}");
        host.bootstrap().says(&["drift: ", "data.a", "data.b"]);
        assert_eq!(data(), "Mg==Mg==");

        site.configure(&host, "force = true");
        host.bootstrap();
        assert_eq!(data(), "MQ==MQ==");
        host.run("plan --exit-code").exits(0);
    });
}

#[test]
fn a_job_that_has_been_cleaned_up_does_not_run_again() {
    with_each_helm(|site| {
        let job = "{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: m, image: m}]} } } }";
        let host = site.machine_with(&[job]);
        let delete = || site.kubectl("delete job migrate");
        let mut agent = host.serve();
        delete();
        until("the unfinished Job to come back", || site.has("jobs/migrate"));
        site.end_job("Complete");
        agent.stop();
        host.bootstrap();
        delete();
        host.bootstrap();
        assert!(!site.has("jobs/migrate"));

        site.lab.delete(PAGE);
        host.bootstrap();
        assert!(!site.has("jobs/migrate"));
    });
}

#[test]
fn a_lost_release_secret_is_made_again_with_no_hook_and_no_new_password() {
    with_each_helm(|site| {
        let hook = "{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: post-install} } }";
        let host = site.machine_with(&[MAP, GENERATED, hook]);
        host.bootstrap();
        let state = || (site.get("secrets/generated")["data"].take(), site.uid("configmaps/hook"));
        let before = state();
        site.lab.delete(&site.path("secrets/sh.helm.release.v1.shop.v1"));
        host.bootstrap().says(&["record of it was lost"]);
        assert_eq!((state(), &*site.history()), (before.clone(), "1:deployed"));

        site.lab.delete(&site.path("secrets/generated"));
        without_helm(&host).bootstrap();
        assert_eq!(state(), before);
    });
}

#[test]
fn an_object_comes_back_while_the_upgrade_is_blocked() {
    with_each_helm(|site| {
        let host = site.machine_with(&[APP, AGENT]);
        host.bootstrap();
        site.kubectl("scale deployment app --replicas=3");
        edit(&host, OBJECTS, "agent:1", "agent:2");
        let mut agent = host.start("run");
        agent.await_status("conflict with");
        site.lab.delete(&site.path("daemonsets/agent"));
        until("the DaemonSet", || site.has("daemonsets/agent"));
        assert_eq!(image(&site.get("daemonsets/agent")), "agent:1");

        site.kubectl("scale deployment app --replicas=1");
        agent.await_ready();
        assert_eq!(image(&site.get("daemonsets/agent")), "agent:2");
    });
}

#[test]
fn a_replaced_machine_with_old_files_repairs_the_active_release_with_its_patch() {
    let site = Site::on(Lab::borrow().without_health(), &HELM_4);
    let host = site.machine_with(&[AGENT]);
    site.configure(&host, "[tolerate.agent]\ndaemonset = 'agent'\nnamespace = 'NAMESPACE'");
    host.bootstrap();
    site.lab.delete(&site.path("daemonsets/agent"));

    let old = site.machine(2, "");
    site.configure(&old, "[absent.agent]\nresource = 'daemonset/agent'\nnamespace = 'NAMESPACE'");
    without_helm(&old).bootstrap().says(&["outdated"]);
    let tolerations = site.get("daemonsets/agent")["spec"]["template"]["spec"]["tolerations"].take();
    assert_eq!((tolerations, &*site.history()), (json!([{ "operator": "Exists" }]), "1:deployed"));
}

#[test]
fn an_object_that_only_helm_3_would_take_is_no_drift_and_comes_back() {
    let site = Site::on(Lab::borrow().without_health(), &HELM_3);
    let sloppy =
        APP.replace("image:", "unknown: 1, env: [{name: A, value: first}, {name: A, value: second}], image:");
    let host = site.machine_with(&[&sloppy]);
    host.bootstrap().never_says("drift");
    let before = site.get("deployments/app")["spec"].take();
    site.lab.delete(&site.path("deployments/app"));
    without_helm(&host).bootstrap();
    assert_eq!(site.get("deployments/app")["spec"], before);
    host.run("plan --exit-code").exits(0);
}

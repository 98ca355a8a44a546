//! Another writer's field, another's object or another's newer chart is in the way of a deployment.

use super::*;

const FILLED: &str = "{apiVersion: v1, kind: Secret, metadata: {name: filled}, data: {token: ''} }";

#[test]
fn anothers_field_blocks_the_upgrade_before_any_write_and_its_ignore_line_gets_past_it() {
    with_each_helm(|site| {
        let host = site.machine_with(&[AGENT, APP, FILLED]);
        host.bootstrap();
        site.kubectl("scale deployment app --replicas=3");
        site.lab
            .acting_as("operator")
            .patch(&site.path("secrets/filled"), json!({ "stringData": { "token": "hunter2" } }));
        edit(&host, OBJECTS, ":1'", ":2'");
        host.files.write("shop/crds/gadget.json", crd("x.test", "v1", "Gadget", "Namespaced").to_string());

        let lines = [
            format!("deployment/{}/app:spec.replicas", site.name),
            format!("secret/{}/filled:data.token", site.name),
        ];
        host.run("plan").exits(1).says(&[&lines[0], &lines[1], "force = true"]).never_says("aHVudGVyMg");
        host.run("run --once").exits(1).says(&["conflict with"]);
        assert_eq!((image(&site.get("daemonsets/agent")), &*site.history()), ("agent:1", "1:deployed"));
        assert!(!site.lab.exists("/apis/x.test/v1"));

        site.configure(&host, &format!("ignore = {lines:?}"));
        host.bootstrap();
        let app = site.get("deployments/app");
        assert_eq!((image(&app), &app["spec"]["replicas"]), ("app:2", &json!(3)));
        assert_eq!(site.get("secrets/filled")["data"]["token"], "aHVudGVyMg==");
        site.kubectl("scale deployment app --replicas=4");
        host.run("plan --exit-code").exits(0);
    });
}

#[test]
fn force_overwrites_anothers_field_in_a_release_that_either_helm_has_made() {
    for (before, after) in [(&HELM_3, &HELM_4), (&HELM_4, &HELM_3)] {
        let site = Site::on(Lab::borrow().without_health(), before);
        let host = site.machine_with(&[APP]);
        host.bootstrap();
        site.kubectl("scale deployment app --replicas=3");
        edit(&host, OBJECTS, "app:1", "app:2");
        site.configure(&host, "force = true");
        host.with_env("PATH", after.folder()).bootstrap();
        assert_eq!(
            (&site.get("deployments/app")["spec"]["replicas"], &*site.history()),
            (&json!(1), "1:superseded 2:deployed")
        );
    }
}

#[test]
fn an_object_that_is_in_the_way_blocks_until_force_adopts_it() {
    with_each_helm(|site| {
        site.create_namespace();
        site.kubectl("create configmap map --from-literal=key=theirs");
        let uid = site.uid("configmaps/map");
        let host = site.machine_with(&[APP, MAP]);
        let plan = host.run("plan --json").exits(1).says(&["object-exists", "set force = true to adopt it"]);
        plan.never_says("theirs");
        host.run("run --once").exits(1);
        assert!(site.history().is_empty() && !site.has("deployments/app"));

        site.configure(&host, "force = true");
        host.bootstrap();
        assert_eq!(
            (site.uid("configmaps/map"), &site.get("configmaps/map")["data"]["key"]),
            (uid, &json!("one"))
        );
    });
}

#[test]
fn a_newer_chart_that_someone_else_has_deployed_stays_until_force_or_a_raised_revision() {
    for (helm, key) in [(&HELM_3, "force = true"), (&HELM_4, "revision = 1")] {
        let site = Site::on(Lab::borrow(), helm);
        let host = site.machine_with(&[MAP]);
        edit(&host, "shop/Chart.yaml", "1.0.0", "1.10.0");
        site.by_hand(&format!("install shop {} --create-namespace", host.files.path("shop").display()));
        edit(&host, "shop/Chart.yaml", "1.10.0", "1.9.0");
        for values in ["a: 1", "a: 2"] {
            host.files.write("values.yaml", values);
            without_helm(&host).bootstrap().says(&["drift: revision 1 has the newer chart shop-1.10.0"]);
        }
        site.configure(&host, key);
        host.bootstrap();
        assert_has(&site.by_hand("list"), &["shop-1.9.0"]);
    }
}

#[test]
fn a_release_that_helm_3_has_made_from_a_file_with_two_documents_is_not_upgraded_unasked() {
    with_each_helm(|site| {
        let host = site.machine_with(&[MAP]);
        let values = host.files.write("values.yaml", "a: 1\n---\nb: 2\n");
        site.by_hand(&format!(
            "install shop {} --create-namespace -f {}",
            host.files.path("shop").display(),
            values.display()
        ));
        let is_helm_3 = site.helm.version == HELM_3.version;
        without_helm(&host).bootstrap().says(&[if is_helm_3 {
            "only the first document"
        } else {
            "and these values"
        }]);
        assert_eq!(site.history(), "1:deployed");
    });
}

#[test]
fn a_webhook_that_is_down_does_not_hold_up_the_upgrade_that_may_mend_it() {
    let site = Site::on(Lab::borrow().without_health(), &HELM_3);
    let host = site.machine_with(&[APP, MAP]);
    host.bootstrap();
    site.kubectl("annotate configmap map seen=yes");
    let proxy = Proxy::start(&site.lab, |seen| {
        match seen.method == "PATCH" && seen.path.contains("/configmaps/map") {
            true => Fault::Refusal(500, "failed calling webhook \"policy.test\"".into()),
            false => Fault::None,
        }
    });
    edit(&host, OBJECTS, "app:1", "app:2");
    host.using(&proxy.kubeconfig).bootstrap();
    assert_eq!(image(&site.get("deployments/app")), "app:2");
}

//! A patch holds only when the live object shows it, also beside the steps that hold the same object.

use super::folding::applying;
use super::*;

const LISTS: &str = "/apis/apps/v1/namespaces/default/deployments/lists";

fn in_pod(spec: Value) -> Value {
    json!({ "spec": { "template": { "spec": spec } } })
}

#[test]
fn a_services_other_port_with_the_same_number_stays() {
    let lab = site();
    let ports = json!([{ "name": "u", "port": 53, "protocol": "UDP" }, { "name": "t", "port": 53, "protocol": "TCP" }]);
    let service = json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": "dns" }, "spec": { "ports": ports } });
    let patch = json!({ "spec": { "ports": [{ "port": 53, "targetPort": 5353 }] } });
    applying(&lab, &config("svc/dns", &patch, ""), "", &service).bootstrap();
    let path = "/api/v1/namespaces/default/services/dns";
    let ports = lab.get(path)["spec"]["ports"].take();
    lab.delete(path);
    assert_eq!([&ports[0]["targetPort"], &ports[1]["targetPort"]], [5353, 53]);
}

#[test]
fn a_policys_other_variables_stay() {
    let lab = site();
    let variable = |name, expression| json!({ "name": name, "expression": expression });
    let rule = json!({ "apiGroups": ["x.test"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["none"] });
    let policy = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy", "metadata": { "name": "folded" },
        "spec": { "matchConstraints": { "resourceRules": [rule] }, "validations": [{ "expression": "true" }], "variables": [variable("a", "1"), variable("b", "2")] },
    });
    let patch = json!({ "spec": { "variables": [variable("b", "3")] } });
    applying(&lab, &config("validatingadmissionpolicy/folded", &patch, ""), "", &policy).bootstrap();
    let live = lab.get("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/folded");
    assert_eq!(live["spec"]["variables"], json!([variable("a", "1"), variable("b", "3")]));
}

#[test]
fn a_folded_patch_sets_an_ignored_field_and_removes_another_managers() {
    let (lab, object) = (site().without_health(), workload("Deployment", "lists", json!({})));
    let keys = "ignore = ['spec.replicas']";
    applying(&lab, QUICK, keys, &object).bootstrap();
    lab.acting_as("operator").patch(LISTS, in_pod(json!({ "nodeSelector": { "a": "b" } })));
    let mut patch = in_pod(json!({ "nodeSelector": null }));
    patch["spec"]["replicas"] = 3.into();
    let host = applying(&lab, &config("deploy/lists", &patch, ""), keys, &object);
    host.run("plan --exit-code")
        .exits(1)
        .says(&["~ spec.replicas: 1 -> 3", "- spec.template.spec.nodeSelector"]);
    host.bootstrap();
    let spec = lab.get(LISTS)["spec"].take();
    assert_eq!((&spec["replicas"], &spec["template"]["spec"]["nodeSelector"]), (&json!(3), &Value::Null));
    lab.clear_audit();
    host.bootstrap();
    assert_eq!(lab.object_writes(), [""; 0]);
}

#[test]
fn a_folded_patch_is_put_back_by_an_outdated_agent_too_and_leaves_with_its_table() {
    let lab = site();
    lab.delete(IT);
    let patched = |value: &str| config("cm/it", &json!({ "data": { "p": value } }), "");
    let old = applying(&lab, &patched("old"), "", &configmap("it"));
    let mut outdated = old.serve();
    let mut new = applying(&lab, &patched("new"), "revision = 1", &configmap("it"));
    new.args[3] = "cp-2".into();
    new.bootstrap();
    outdated.await_log("this machine is outdated");
    lab.acting_as("operator").patch(IT, json!({ "data": { "p": "theirs" } }));
    until("the repair", || lab.get(IT)["data"]["p"] == "new");
    outdated.stop();
    new.configure(format!("{QUICK}[apply.all]\npath = 'all.json'"));
    new.bootstrap();
    assert_eq!(lab.get(IT)["data"], json!({ "a": "b" }));
}

#[test]
fn a_patch_that_shortens_a_custom_resources_list_is_made() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab.define("x.test", "v1", "Gadget", "Namespaced");
    let path = "/apis/x.test/v1/namespaces/default/gadgets";
    let items = json!([{ "name": "a" }, { "name": "b" }]);
    lab.create(
        path,
        json!({ "apiVersion": "x.test/v1", "kind": "Gadget", "metadata": { "name": "g" }, "parts": items }),
    );
    lab.host("cp-1", &config("gadget/g", &json!({ "parts": [{ "name": "a" }] }), "")).bootstrap();
    assert_eq!(lab.get(&format!("{path}/g"))["parts"], json!([{ "name": "a" }]));
}

#[test]
fn a_patch_that_adds_two_ports_with_one_number_goes_on_holding() {
    let lab = site().without_health();
    let ports = json!([{ "name": "u", "containerPort": 53, "protocol": "UDP" }, { "name": "t", "containerPort": 53 }]);
    let patch = in_pod(json!({ "containers": [{ "name": "main", "ports": ports }] }));
    lab.host("cp-1", &config("deploy/web", &patch, "")).bootstrap();
    let ports = lab.get(WEB)["spec"]["template"]["spec"]["containers"][0]["ports"].take();
    assert_eq!([&ports[0]["protocol"], &ports[1]["protocol"]], ["UDP", "TCP"]);
}

#[test]
fn recreating_an_immutable_object_for_a_patch_restarts_once_even_after_a_kill() {
    let lab = site().without_health();
    lab.delete(IT);
    let host = |patched: &str, other: &str| {
        let mut object = configmap("it");
        object["immutable"] = true.into();
        object["data"]["other"] = other.into();
        applying(&lab, &setting(patched, "restart = ['deploy/web']"), "recreate = true", &object)
    };
    let restarts = |patched, other| {
        host(patched, other).bootstrap();
        assert_eq!(lab.get(IT)["data"], json!({ "a": patched, "other": other }));
        lab.generation(WEB) - 1
    };
    assert_eq!(
        [restarts("v1", "x"), restarts("v2", "x"), restarts("v2", "x"), restarts("v2", "y")],
        [0, 1, 1, 1]
    );

    let latch = Latch::default();
    let fault = Fault::HoldReply(latch.clone());
    let proxy = Proxy::once(&lab, |seen| seen.method == "DELETE", move |_| fault.clone());
    let killed = host("v3", "y").using(&proxy.kubeconfig).start("run");
    latch.await_reached();
    drop(killed);
    latch.open();
    assert_eq!(restarts("v3", "y"), 2);
}

#[test]
fn a_patch_of_tolerations_and_tolerate_are_combined_in_one_roll() {
    for is_applied in [false, true] {
        let (lab, mut daemonset) = (site().without_health(), workload("DaemonSet", "net", json!({})));
        daemonset["metadata"]["namespace"] = "kube-system".into();
        let more = "namespace = 'kube-system'\n[tolerate.net]\nnamespace = 'kube-system'\ndaemonset = 'net'\ntaints = ['b']";
        let steps =
            config("ds/net", &in_pod(json!({ "tolerations": [{ "key": "a", "operator": "Exists" }] })), more);
        lab.acting_as("kubectl-create").create(DAEMONSETS, daemonset.clone());
        let host = if is_applied { applying(&lab, &steps, "", &daemonset) } else { lab.host("cp-1", &steps) };
        host.bootstrap();
        host.bootstrap();
        let both = json!([{ "key": "b", "operator": "Exists" }, { "key": "a", "operator": "Exists" }]);
        assert_eq!((lab.tolerations("net"), lab.generation(&format!("{DAEMONSETS}/net"))), (both, 2));
    }
}

#[test]
fn a_folded_null_leaves_what_the_server_a_controller_or_an_autoscaler_fills_in() {
    let (lab, mut object) = (site().without_health(), workload("Deployment", "lists", json!({})));
    object["spec"]["replicas"] = 2.into();
    let patch = json!({ "metadata": { "annotations": null }, "spec": { "replicas": null, "revisionHistoryLimit": null } });
    let host = applying(&lab, &config("deploy/lists", &patch, ""), "", &object);
    host.bootstrap();
    lab.acting_as("hpa").patch(&format!("{LISTS}/scale"), json!({ "spec": { "replicas": 7 } }));
    for manager in ["kube-controller-manager", "operator"] {
        lab.acting_as(manager).patch(LISTS, json!({ "metadata": { "annotations": { manager: "1" } } }));
    }
    host.bootstrap();
    let live = lab.get(LISTS);
    let annotations = Vec::from_iter(live["metadata"]["annotations"].as_object().unwrap().keys());
    assert_eq!(annotations, ["kube-controller-manager", "nodestrap/applied"]);
    assert_eq!(live["spec"]["replicas"], 7);
}

//! `[absent.NAME]`.

use serde_json::{Value, json};

use crate::lab::*;

const IT: &str = "/api/v1/namespaces/default/configmaps/it";

fn remover(lab: &Lab, resource: &str) -> Host {
    lab.add_node("cp-1 marked");
    lab.host("cp-1", &format!("{QUICK}[absent.it]\nresource = '{resource}'\n"))
}

#[test]
fn the_object_is_deleted_on_each_release_and_again_when_it_returns() {
    for release in [&V1_18, &V1_34] {
        let lab = Lab::borrow_of(release);
        let host = remover(&lab, "cm/it");
        ["it", "other"].iter().for_each(|name| drop(lab.create(CONFIGMAPS, configmap(name))));
        host.run("plan --exit-code").exits(1).says(&["configmap/default/it\n      - delete"]);
        assert!(lab.exists(IT));
        let agent = host.serve();
        assert!(!lab.exists(IT));
        agent.await_log("absent.it: configmap/default/it: deleted");
        lab.create(CONFIGMAPS, configmap("it"));
        until("the second deletion", || !lab.exists(IT));
        assert_eq!(lab.list(CONFIGMAPS).len(), 1);
        host.bootstrap();
        assert_eq!(lab.object_writes().len(), 2);
    }
}

#[test]
fn a_finalizer_is_named_and_holds_ready_back() {
    let lab = Lab::borrow();
    let host = remover(&lab, "configmap/it");
    lab.create(CONFIGMAPS, json!({ "metadata": { "name": "it", "finalizers": ["x.test/backup"] } }));
    let mut agent = host.start("run");
    assert_has(&host.await_code("absent.it", "not-gone"), &["held by the finalizer x.test/backup"]);
    assert!(!agent.has_been_ready());
    lab.patch(IT, json!({ "metadata": { "finalizers": null } }));
    agent.await_ready();
    assert_eq!(lab.object_writes().len(), 1);
}

#[test]
fn a_deletion_that_is_only_claimed_is_not_believed() {
    let lab = Lab::borrow();
    lab.create(CONFIGMAPS, configmap("it"));
    let proxy =
        Proxy::start(
            &lab,
            |seen| if seen.method == "DELETE" { Fault::Body("{}".into()) } else { Fault::None },
        );
    remover(&lab, "cm/it")
        .using(&proxy.kubeconfig)
        .run("run --once")
        .exits(1)
        .says(&["accepted 3 times", "never stored"]);
}

#[test]
fn a_fight_with_its_creator_is_bounded_and_names_it() {
    let lab = Lab::borrow();
    let host = remover(&lab, "cm/it");
    let _agent = host.serve();
    until("the block", || {
        lab.acting_as("operator").call("POST", CONFIGMAPS, &configmap("it"));
        host.step("absent.it")["code"] == "change-undone"
    });
    assert_has(
        &host.await_code("absent.it", "change-undone"),
        &["written by operator", "stop whatever creates it"],
    );
    assert_eq!(lab.object_writes().len(), 3);
}

#[test]
fn nothing_is_deleted_that_the_site_holds_or_that_would_take_such_an_object_along() {
    let lab = Lab::borrow();
    lab.add_nodes(&["cp-1 marked", "cp-2 marked"]);
    lab.define("x.test", "v1", "Gadget", "Namespaced");
    lab.create("/api/v1/namespaces", json!({ "metadata": { "name": "shop" } }));
    let other = lab.host("cp-2", &format!("{QUICK}[apply.shop]\npath = 'shop.json'"));
    let gadget = json!({ "apiVersion": "x.test/v1", "kind": "Gadget", "metadata": { "name": "g", "namespace": "shop" } });
    other.files.write("shop.json", format!("{} {gadget}", configmap("it")));
    other.bootstrap();
    let remove = |resource: &str| {
        other.files.write("conf.d/absent.toml", format!("[absent.it]\nresource = '{resource}'"));
        other.run("run --once")
    };
    let written = lab.object_writes();
    remove("cm/it").exits(2).says(&["that apply.shop needs"]);
    for resource in ["ns/shop", "crd/gadgets.x.test"] {
        remove(resource).exits(1).says(&["manages gadget/g, which would be deleted with it"]);
    }
    assert_eq!(lab.object_writes(), written);

    // What the manifests have dropped may go.
    other.files.write("shop.json", gadget.to_string());
    remove("cm/it").exits(0);
    assert_eq!(lab.call("GET", IT, &Value::Null).0, 404);
}

#[test]
fn an_unknown_type_counts_as_gone_only_if_it_has_its_group() {
    let lab = Lab::borrow();
    let host = remover(&lab, "deamonset/kube-proxy");
    let _agent = host.start("run");
    host.await_code("absent.it", "type-not-served");
    let host = lab.host("cp-1", &format!("{QUICK}[absent.it]\nresource = 'podsecuritypolicy.policy/old'"));
    host.bootstrap().says(&["the server has no resource type"]);
}

#[test]
fn a_removal_that_is_vague_or_contradicts_another_step_is_refused() {
    for (config, cause) in [
        ("absent.it.resource = 'configmaps'", "needs a resource with a name"),
        ("absent.it = { resource = 'cm/it', selector = 'a=b' }", "there is no key absent.it.selector"),
        ("absent.it.resource = 'cm/it'\napply.all.path = 'it.json'", "that apply.all needs"),
        (
            "absent.it.resource = 'cm/it'\npatch.p = { resource = 'configmaps/it', patch.data.a = 'b' }",
            "that patch.p needs",
        ),
    ] {
        let host = Host::new(config);
        host.files.write("it.json", configmap("it").to_string());
        host.run("check").exits(2).says(&["config.toml:1: ", cause]);
    }
}

#[test]
fn the_start_of_a_group_is_enough_as_for_kubectl() {
    let lab = Lab::borrow();
    let roles = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles";
    lab.create(roles, json!({ "metadata": { "name": "old" } }));
    remover(&lab, "role.rbac/old").bootstrap();
    assert!(!lab.exists(&format!("{roles}/old")));
}

#[test]
fn a_type_that_may_be_misspelt_is_waited_for_and_one_that_is_not_there_counts_as_gone() {
    let lab = Lab::borrow();
    lab.define("x.test", "v1", "Gadget", "Namespaced");
    let host = remover(&lab, "cm/it");
    for (kind, is_gone) in [
        ("deploymnet.apps", false),
        ("nothing.apps", false),
        ("deployment.aps", false),
        ("role.rbca", false),
        ("cronjob.v1beta1.batch", false),
        ("ingress.extensions", false),
        ("configmap.core", false),
        ("gadgte.x.test", false),
        ("podsecuritypolicy.policy", true),
        ("psp.extensions", true),
        ("sprocket.x.test", true),
        ("gadget.elsewhere.example", true),
    ] {
        host.configure(format!("[absent.it]\nresource = '{kind}/old'"));
        let plan = host.run("plan --json").json();
        let step = plan["steps"].as_array().unwrap().iter().find(|step| step["name"] == "absent.it").unwrap();
        assert_eq!(step["code"], if is_gone { Value::Null } else { "type-not-served".into() }, "{kind}");
        assert_has(step["reason"].as_str().unwrap(), &[kind]);
    }
}

#[test]
fn a_type_that_comes_during_the_run_is_looked_at_before_ready() {
    let lab = Lab::borrow();
    let host = remover(&lab, "gadget.x.test/old");
    host.files.write("conf.d/later.toml", "[wait.installed]\nresource = 'cm/it'\nexists = true");
    let mut agent = host.start("run --once");
    agent.await_log("absent.it: the server has no resource type");
    lab.define("x.test", "v1", "Gadget", "Namespaced");
    let gadgets = "/apis/x.test/v1/namespaces/default/gadgets";
    lab.create(
        gadgets,
        json!({ "apiVersion": "x.test/v1", "kind": "Gadget", "metadata": { "name": "old" } }),
    );
    lab.create(CONFIGMAPS, configmap("it"));
    agent.finish().exits(0);
    assert!(!lab.exists(&format!("{gadgets}/old")));
}

//! A wait is done only on the object that this configuration leaves.

use serde_json::{Value, json};

use crate::lab::*;

const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";

fn web(image: &str) -> Value {
    let mut deployment =
        workload("Deployment", "web", json!({ "containers": [{ "name": "main", "image": image }] }));
    deployment["metadata"]["labels"] = json!({ "tier": "web" });
    deployment
}

/// The controller's part: the Deployment has rolled out as it is now.
fn roll_out(lab: &Lab) {
    let status = json!({ "observedGeneration": lab.generation(WEB), "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1 });
    let progressing = json!({ "type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable" });
    let conditions = json!({ "conditions": [progressing, { "type": "Available", "status": "True" }] });
    lab.patch(&format!("{WEB}/status"), json!({ "status": conditions }));
    lab.patch(&format!("{WEB}/status"), json!({ "status": status }));
}

/// The cluster has the first rollout, and the host's files ask for a second.
fn assert_awaits_the_second_rollout(lab: &Lab, host: Host) {
    roll_out(lab);
    let mut agent = host.start("run --once");
    let is_lagging = || {
        lab.verdict("cp-1")["message"]
            .as_str()
            .is_some_and(|why| why.contains("has not seen the latest change"))
    };
    until("the wait, or the end", || is_lagging() || !agent.is_running());
    assert!(lab.generation(WEB) > 1 && !agent.has_been_ready());
    roll_out(lab);
    agent.finish().exits(0);
}

fn site() -> Loan {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    lab
}

#[test]
fn a_wait_comes_after_the_apply_or_patch_that_changes_its_object() {
    let patch = "[patch.web]\nresource = 'deploy/web'\npatch.spec.template.metadata.labels.v = '2'";
    let restart = "[patch.map]\nresource = 'cm/it'\npatch.data.a = '2'\nrestart = ['deploy/web']";
    let apply = "[apply.web]\npath = 'web.json'";
    for (step, wait) in [
        (apply, "resource = 'deployment/web'"),
        (apply, "resource = 'deployments'\nselector = 'tier=web'"),
        (patch, "resource = 'deployment/web'"),
        (restart, "resource = 'deployment/web'"),
    ] {
        let lab = site().without_health();
        lab.create(CONFIGMAPS, configmap("it"));
        lab.kubectl(&["apply", "-f", lab.sandbox.write("web.json", web("1").to_string()).to_str().unwrap()]);
        let host = lab.host("cp-1", &format!("{QUICK}{step}\n[wait.web]\n{wait}"));
        host.files.write("web.json", web("2").to_string());
        assert_awaits_the_second_rollout(&lab, host);
    }
}

#[test]
fn a_wait_comes_after_the_chart_that_holds_its_object() {
    for helm in [&HELM_3, &HELM_4] {
        let lab = site().without_health();
        let host =
            lab.host("cp-1", &format!("{QUICK}[helm.web]\nchart = 'c'")).with_env("PATH", helm.folder());
        host.files.write("c/Chart.yaml", "apiVersion: v2\nname: c\nversion: 1.0.0");
        host.files.write("c/templates/web.yaml", web("1").to_string());
        host.bootstrap();
        host.files.write("c/templates/web.yaml", web("2").to_string());
        host.files.write("conf.d/wait.toml", "[wait.web]\nresource = 'deployment/web'");
        assert_awaits_the_second_rollout(&lab, host);
    }
}

#[test]
fn a_step_that_the_user_has_put_after_the_wait_stays_there() {
    let lab = site().without_health();
    lab.kubectl(&["apply", "-f", lab.sandbox.write("web.json", web("1").to_string()).to_str().unwrap()]);
    roll_out(&lab);
    let steps =
        "[apply.web]\npath = 'web.json'\nafter = ['wait.web']\n[wait.web]\nresource = 'deployment/web'";
    let host = lab.host("cp-1", &format!("{QUICK}{steps}"));
    host.files.write("web.json", web("2").to_string());
    host.bootstrap();
    assert_eq!(lab.generation(WEB), 2);
}

#[test]
fn an_object_that_is_being_deleted_does_not_count_as_there() {
    let lab = site();
    let path = format!("{CONFIGMAPS}/it");
    lab.create(CONFIGMAPS, json!({ "metadata": { "name": "it", "finalizers": ["x.test/a"] } }));
    lab.delete(&path);
    let host = lab.host("cp-1", &format!("{QUICK}[wait.it]\nresource = 'cm/it'\nexists = true"));
    let mut agent = host.start("run");
    let line = agent.await_status("it is being deleted");
    assert!(!agent.has_been_ready(), "{line}");
    lab.patch(&path, json!({ "metadata": { "finalizers": null } }));
    lab.create(CONFIGMAPS, configmap("it"));
    agent.await_ready();
}

#[test]
fn a_step_after_the_wait_does_not_start_on_the_old_rollout() {
    let lab = site().without_health();
    lab.kubectl(&["apply", "-f", lab.sandbox.write("web.json", web("1").to_string()).to_str().unwrap()]);
    roll_out(&lab);
    let steps = "
        wait.go = { resource = 'cm/go', exists = true }
        apply.web = { path = 'web.json', after = ['wait.go'] }
        wait.web.resource = 'deployment/web'
        nodes.later = { labels = 'web=up', after = ['wait.web'] }";
    let host = lab.host("cp-1", &format!("{steps}\n{QUICK}"));
    host.files.write("web.json", web("2").to_string());
    let mut agent = host.start("run --once");
    agent.await_log("wait.web: waiting: deployment/default/web: apply.web has yet to write it");
    lab.create(CONFIGMAPS, configmap("go"));
    agent.await_log("has not seen the latest change");
    assert!(lab.matching("web=up").is_empty());
    roll_out(&lab);
    agent.finish().exits(0);
}

#[test]
fn a_wait_needs_only_its_own_object_of_a_step_that_is_stuck_on_another() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let steps = "
        apply.site.path = 'site.json'
        apply.extra = { path = 'extra.json', optional = true }
        wait.site = { resource = 'cm/site', exists = true }
        wait.extra = { resource = 'cm/extra', exists = true }
        apply.types = { path = 'types.json', after = ['wait.site'] }";
    let host = lab.host("cp-1", &format!("{steps}\n{QUICK}"));
    for (name, kind) in [("site", "Gadget"), ("extra", "Missing")] {
        let custom = json!({ "apiVersion": "x.test/v1", "kind": kind, "metadata": { "name": name } });
        host.files.write(&format!("{name}.json"), format!("{}{custom}", configmap(name)));
    }
    host.files.write("types.json", crd("x.test", "v1", "Gadget", "Namespaced").to_string());
    host.bootstrap();
    assert!(lab.exists("/apis/x.test/v1/namespaces/default/gadgets/site"));
}

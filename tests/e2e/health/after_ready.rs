//! After ready: the grace, and what ends it.

use super::*;
use crate::metrics::await_samples;

fn condition_writes(cluster: &Cluster) -> usize {
    cluster.writes().iter().filter(|write| write.contains("/nodes/cp-1/status")).count()
}

#[test]
fn a_rolling_restart_a_drain_or_a_restart_of_the_agent_does_not_flap_the_condition() {
    let cluster = Cluster::with_nodes(&["cp-1 marked", "w1"]);
    let host = cluster.machine("cp-1", "", &[deployment("web", "held:1")]);
    let mut agent = host.start("run");
    cluster.release_pods("held:1");
    agent.await_ready();
    cluster.clear_audit();
    let goes_through_grace = || {
        assert_eq!(await_reason(&host, STEP, "not healthy, for less than 2m so far")["state"], "satisfied");
        host.run("status").exits(0);
        cluster.release_pods("held:1");
        await_reason(&host, STEP, "deployment/default/web is healthy");
    };
    cluster.kubectl(&["rollout", "restart", "deployment/web"]);
    goes_through_grace();

    let pod = wait_for("one pod", || Some(cluster.list(PODS)).filter(|pods| pods.len() == 1)).remove(0);
    cluster.kubectl(&["drain", pod["spec"]["nodeName"].as_str().unwrap()]);
    goes_through_grace();

    // A new process claims nothing that it has not read, and leaves the condition for the length of the grace.
    // kubectl refuses a second `rollout restart` within a second.
    let restart =
        json!({ "spec": { "template": { "metadata": { "annotations": { "restart": "again" } } } } });
    cluster.kubectl(&["patch", "deployment/web", "--patch", &restart.to_string()]);
    await_reason(&host, STEP, "not healthy");
    drop(agent);
    let mut agent = host.start("run");
    agent.await_status("health.apply.app waiting");
    assert!(!agent.has_been_ready());
    cluster.release_pods("held:1");
    agent.await_ready();
    assert_eq!(condition_writes(&cluster), 0);
}

#[test]
fn what_stays_unhealthy_withdraws_ready_until_it_is_healthy_again() {
    let cluster = Cluster::new();
    let port = free_port();
    let keys = format!("[health]\ngrace = '1s'\n[metrics]\nlisten = '127.0.0.1:{port}'");
    let host = cluster.machine("cp-1", &keys, &[deployment("web", "web:1")]);
    let agent = host.serve();
    await_samples(port, &[r#"unhealthy_objects{step="health.apply.app"} 0"#, "site_failed 0"]);
    cluster.set_image("web", "crash:1");
    agent.await_log("no longer ready: health.apply.app waiting: deployment/default/web");
    until("the condition", || {
        cluster.verdict("cp-1")["message"].as_str().unwrap().contains("is in a crash loop")
    });
    assert_eq!(cluster.site_report("cp-1")["unhealthy"], json!(["apply.app"]));
    await_samples(port, &[r#"unhealthy_objects{step="health.apply.app"} 1"#, "ready 0"]);
    host.run("fleet").exits(1).says(&["waiting", STEP, "crash loop"]);

    cluster.set_image("web", "web:1");
    until("the condition", || cluster.verdict("cp-1")["status"] == "True");
    assert!(cluster.site_report("cp-1")["unhealthy"].is_null());
}

#[test]
fn the_grace_never_leads_to_a_new_claim_of_ready() {
    let cluster = Cluster::new();
    cluster.create(CONFIGMAPS, configmap("flag"));
    let wait = "[wait.flag]\nresource = 'cm/flag'\nexists = true\nkeep = true";
    let host = cluster.machine("cp-1", wait, &[deployment("web", "web:1")]);
    let _agent = host.serve();
    cluster.set_image("web", "crash:1");
    await_reason(&host, STEP, "not healthy, for less than");
    cluster.delete(&format!("{CONFIGMAPS}/flag"));
    host.await_code(STEP, "unhealthy");
    cluster.create(CONFIGMAPS, configmap("flag"));
    until("the other cause", || cluster.verdict("cp-1")["message"].as_str().unwrap().starts_with(STEP));
    host.run("status").exits(1);
}

#[test]
fn guarding_health_reads_no_other_pods_and_an_unchanged_run_writes_nothing() {
    let cluster = Cluster::new();
    let pod = |name: &str| json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": pod_spec(json!({})) });
    let host = cluster.machine(
        "cp-1",
        "",
        &[deployment("web", "web:1"), running("DaemonSet", "cni", "cni:1"), pod("a"), pod("b")],
    );
    host.serve().stop();
    cluster.clear_audit();
    host.serve().stop();
    let of_pods = Vec::from_iter(cluster.requests().into_iter().filter(|request| request.contains("/pods")));
    assert!(!of_pods.is_empty());
    assert!(
        of_pods
            .iter()
            .all(|request| request.contains("labelSelector=app") || request.contains("metadata.name")),
        "{of_pods:?}"
    );
    assert_eq!(cluster.writes(), [""; 0]);
}

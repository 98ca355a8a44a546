//! Before ready: what each companion waits for.

use super::*;

#[test]
fn a_pending_pod_withholds_ready_and_only_a_step_after_the_companion_waits_for_it() {
    let cluster = Cluster::new();
    let picky = with(
        deployment("web", "web:1"),
        json!({ "spec": { "template": { "spec": { "nodeSelector": { "pool": "web" } } } } }),
    );
    let later = "[apply.written]\npath = 'written.json'\nafter = ['apply.app']\n[apply.healthy]\npath = 'healthy.json'\nafter = ['health.apply.app']";
    let host = cluster.machine("cp-1", later, &[picky]);
    for name in ["written", "healthy"] {
        write_objects(&host, &format!("{name}.json"), &[configmap(name)]);
    }
    host.run("plan")
        .exits(0)
        .says(&["once written, deployment/default/web must become healthy", "configmap/default/healthy"]);

    let mut agent = host.start("run");
    let cause =
        "deployment/default/web: 0 of 1 pods are available; 1 pod Pending: no match for pool=web on cp-1";
    agent.await_status(&format!("{STEP} waiting: {cause}"));
    until("the condition to have it", || {
        cluster.verdict("cp-1")["message"]
            == host.step(STEP)["reason"].as_str().map(|reason| format!("{STEP}: {reason}")).unwrap()
    });
    let step = host.step(STEP);
    assert_eq!((&step["code"], &step["objects"]), (&json!("unhealthy"), &json!(["deployment/default/web"])));
    until("the step after the write", || cluster.has_map("written"));
    assert!(!cluster.has_map("healthy") && !agent.has_been_ready());
    host.run("plan").exits(0).says(&[cause]);

    cluster.label("cp-1", "pool", Some("web"));
    agent.await_ready();
    assert!(cluster.has_map("healthy"));
    assert_eq!(host.step(STEP)["reason"], "deployment/default/web is healthy");
}

#[test]
fn health_can_be_switched_off_for_an_object_a_step_or_the_site() {
    let cluster = Cluster::new();
    let objects = [deployment("web", "web:1"), deployment("backup", "missing:1")];
    let later = "\n[wait.later]\nresource = 'node/cp-1'\nexists = true\nafter = ['health.apply.app']";
    let host = cluster.machine("cp-1", "health_except = ['deployment/bakcup']", &objects);
    host.start("run").await_status("cannot pull missing:1");
    for keys in [
        "health_except = ['deploy/backup']",
        "health_except = ['deployments']",
        "health = false",
        "[health]\nenabled = false",
    ] {
        carry(&host, &format!("{keys}{later}"), &objects);
        host.bootstrap();
    }
    carry(&host, "optional = true", &objects);
    assert_has(
        &host.serve().await_status("cannot pull"),
        &["ready: ", "health.apply.app (optional) waiting"],
    );
    carry(&host, "health_except = ['deploy/backup', 'deploy/gone']", &objects);
    host.bootstrap().says(&["health_except names no object of this step: deploy/gone"]);
    carry(&host, "[health]\ntimeout = '0s'", &objects);
    host.run("check").exits(2).says(&["config.toml:6", "health.timeout must be at least 1s"]);
}

#[test]
fn a_charts_network_plugin_that_cannot_pull_its_image_withholds_ready() {
    for helm in [&HELM_3, &HELM_4] {
        let cluster = Cluster::new();
        let host = cluster
            .host("cp-1", &format!("helm.cni.chart = 'chart'\n{QUICK}"))
            .with_env("PATH", helm.folder());
        write_chart(&host, &[running("DaemonSet", "cni", "missing:1")]);
        host.run("plan").exits(0).says(&["once written, release/default/cni must become healthy"]);
        let mut agent = host.start("run");
        let status = agent.await_status("cannot pull missing:1: no such image");
        assert_has(&status, &["health.helm.cni waiting: daemonset/default/cni: 0 of 1 pods are available"]);
        assert!(!agent.has_been_ready());
        write_chart(&host, &[running("DaemonSet", "cni", "cni:1")]);
        agent.reload();
        agent.await_ready();
    }
}

#[test]
fn a_patch_waits_for_the_workloads_that_it_restarts() {
    let cluster = Cluster::new();
    cluster.create(CONFIGMAPS, configmap("settings"));
    cluster.create(DEPLOYMENTS, configured_by("dns", "dns:1", "settings"));
    let patch = |value: &str| {
        format!(
            "{QUICK}[patch.dns]\nresource = 'cm/settings'\npatch.data.a = '{value}'\nrestart = ['deploy/dns', 'ds/absent']"
        )
    };
    let host = cluster.host("cp-1", &patch("bad"));
    let mut agent = host.start("run");
    assert_has(
        &agent.await_status("is in a crash loop with exit code 3"),
        &["health.patch.dns waiting: deployment/default/dns"],
    );
    assert!(!agent.has_been_ready());
    host.configure(patch("good"));
    agent.reload();
    agent.await_ready();
    assert!(cluster.list(PODS).iter().all(|pod| pod["status"]["containerStatuses"][0]["restartCount"] == 0
        || pod["metadata"]["deletionTimestamp"].is_string()));
}

#[test]
fn a_job_must_have_completed_and_its_end_outlives_it() {
    let cluster = Cluster::new();
    let host = cluster.machine("cp-1", "recreate = true", &[job("setup", "held:1")]);
    let mut agent = host.start("run");
    cluster.release_pods("held:1");
    until("the Job to run", || cluster.get(&format!("{JOBS}/setup"))["status"]["ready"] == 1);
    agent.await_status("job/default/setup: it has not completed");
    assert!(!agent.has_been_ready());
    agent.stop();

    carry(&host, "", &[job("fails", "fail:1")]);
    host.run("run --once")
        .exits(1)
        .says(&["health.apply.app blocked: job/default/fails: it has failed", "exit code 3"]);
    cluster.delete(&format!("{JOBS}/fails?propagationPolicy=Background"));
    host.run("run --once").exits(1).says(&["it has failed, and has been deleted since"]);

    carry(&host, "", &[job("succeeds", "succeed:1")]);
    host.bootstrap();
    cluster.delete(&format!("{JOBS}/succeeds?propagationPolicy=Background"));
    host.bootstrap().says(&["job/default/succeeds is healthy"]);
}

#[test]
fn a_daemonset_needs_a_ready_pod_here_and_on_each_node_that_is_ready() {
    let cluster = Cluster::with_nodes(&["cp-1 marked node.kubernetes.io/not-ready:NoSchedule", "w1", "w2"]);
    let wait = "[wait.it]\nresource = 'ds/agent'\nkeep = true";
    let host = cluster.machine("cp-1", wait, &[running("DaemonSet", "agent", "agent:1")]);
    let mut agent = host.start("run");
    await_reason(
        &host,
        STEP,
        "cp-1 does not count yet, because it has the taint node.kubernetes.io/not-ready",
    );
    cluster.remove_taint("cp-1", "node.kubernetes.io/not-ready");
    agent.await_ready();

    // The pod on w2 is never replaced, and uses up the rollout's budget until that is raised.
    cluster.set_ailing("w2", "Unknown", "Kubelet stopped posting node status.");
    let on_w2 = cluster.list(&format!("{PODS}?fieldSelector=spec.nodeName%3Dw2")).remove(0);
    let path = format!("{PODS}/{}", on_w2["metadata"]["name"].as_str().unwrap());
    cluster.patch(
        &format!("{path}/status"),
        json!({ "status": { "conditions": [{ "type": "Ready", "status": "False" }] } }),
    );
    await_reason(&host, STEP, "is healthy; leaving out nodes that are not Ready: daemonset/default/agent");
    let upgrade = |budget: u8| {
        let strategy =
            json!({ "spec": { "updateStrategy": { "rollingUpdate": { "maxUnavailable": budget } } } });
        carry(&host, wait, &[with(running("DaemonSet", "agent", "agent:2"), strategy)]);
    };
    upgrade(1);
    agent.reload();
    until("the rollout to stall", || {
        cluster.get(&format!("{OWN_DAEMONSETS}/agent"))["status"]["updatedNumberScheduled"] == 1
    });
    for step in [STEP, "wait.it"] {
        assert_eq!(await_reason(&host, step, "0 of 2 pods are updated")["state"], "waiting");
    }
    upgrade(2);
    agent.reload();
    agent.await_ready();
    assert_eq!(cluster.get(&format!("{OWN_DAEMONSETS}/agent"))["status"]["numberAvailable"], 2);

    cluster.set_ready("w2", true);
    await_reason(&host, "wait.it", "2 of 3 pods are available");
}

#[test]
fn a_claim_must_be_bound_unless_it_waits_for_its_first_consumer() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let cluster = Cluster { _kubelets: lab.run_pods("deployment,replicaset,persistentvolume-binder"), lab };
    let class = |name: &str, mode: &str| {
        let class = json!({ "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": { "name": name } });
        with(class, json!({ "provisioner": "x.test/disk", "volumeBindingMode": mode }))
    };
    let mut objects = vec![class("late", "WaitForFirstConsumer"), claim("later", "late")];
    let host = cluster.machine("cp-1", "[health]\ngrace = '0s'", &objects);
    let mut agent = host.serve();
    await_reason(&host, STEP, "waiting for its first consumer: persistentvolumeclaim/default/later");
    cluster.add_pod(
        "consumer",
        json!({ "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "later" } }] }),
    );
    agent.await_status("persistentvolumeclaim/default/later: it is not bound");

    objects = vec![class("now", "Immediate"), claim("at-once", "now")];
    carry(&host, "", &objects);
    agent.reload();
    assert_has(
        &agent.await_status("the claim at-once has no volume"),
        &["x.test/disk", "start its storage driver"],
    );
}

#[test]
fn a_workload_that_waits_only_for_the_first_worker_is_healthy_until_one_joins() {
    let cluster = Cluster::new();
    let host = cluster.machine(
        "cp-1",
        "[health]\ngrace = '0s'",
        &[deployment("ingress", "held:1"), job("setup", "succeed:1")],
    );
    host.files.write("conf.d/dedicated.toml", "untaint.enabled = false");
    let mut agent = host.serve();
    await_reason(
        &host,
        STEP,
        "waiting for the first worker to join: deployment/default/ingress, job/default/setup",
    );
    cluster.add_node("w1");
    agent.await_status("deployment/default/ingress");
    cluster.release_pods("held:1");
    agent.await_ready();
    await_reason(&host, STEP, "2 objects are healthy");
    drop(agent);

    // No worker would help a pod that asks for the control plane and does not tolerate it.
    cluster.delete(&format!("{NODES}/w1"));
    let selector = json!({ "spec": { "template": { "spec": { "nodeSelector": { CONTROL_PLANE: "" } } } } });
    carry(&host, "", &[with(deployment("misplaced", "web:1"), selector)]);
    let mut agent = host.start("run");
    agent.await_status("1 pod Pending: untolerated taint");
    assert!(!agent.has_been_ready());
}

fn with_deadline(deployment: Value, seconds: u32) -> Value {
    with(deployment, json!({ "spec": { "progressDeadlineSeconds": seconds } }))
}

#[test]
fn a_progress_deadline_that_passed_before_our_change_is_no_failure() {
    let cluster = Cluster::new();
    let path = format!("{DEPLOYMENTS}/coredns");
    cluster.create(DEPLOYMENTS, with_deadline(deployment("coredns", "held:1"), 1));
    until("the deadline", || {
        condition_of(&cluster.get(&path), "Progressing")["reason"] == "ProgressDeadlineExceeded"
    });
    // The controller keeps the condition. Only a rollout would clear it.
    cluster.patch(&path, json!({ "spec": { "progressDeadlineSeconds": 600 } }));
    until("the controller", || {
        cluster.get(&path)["status"]["observedGeneration"] == cluster.generation(&path)
    });
    assert_eq!(condition_of(&cluster.get(&path), "Progressing")["reason"], "ProgressDeadlineExceeded");

    let keys = "[wait.dns]\nresource = 'deployment/coredns'\nafter = ['apply.app']\n[patch.dns]\nresource = 'deploy/coredns'\npatch.metadata.labels.a = 'b'";
    let mut agent =
        cluster.machine("cp-1", keys, &[running("DaemonSet", "cni", "cni:1")]).start("run --once");
    for step in ["wait.dns", "health.patch.dns"] {
        agent.await_log(&format!("{step}: waiting: deployment/default/coredns: 0 of 1 pods are available"));
    }
    cluster.release_pods("held:1");
    agent.finish().exits(0).never_says("blocked");
}

#[test]
fn a_progress_deadline_that_passes_after_our_change_blocks() {
    let cluster = Cluster::new();
    let host = cluster.machine("cp-1", "", &[with_deadline(deployment("web", "missing:1"), 1)]);
    host.run("run --once").exits(1).says(&[
        "blocked: deployment/default/web: it exceeded its progress deadline",
        "cannot pull missing:1",
    ]);
}

#[test]
fn a_custom_resource_is_judged_by_its_conditions_and_a_definition_by_its_names() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked");
    let gadget = json!({ "apiVersion": "x.test/v1", "kind": "Gadget", "metadata": { "name": "g" } });
    let mut objects = vec![crd("x.test", "v1", "Gadget", "Namespaced"), gadget];
    let host = lab.host("cp-1", "");
    carry(&host, "[health]\ngrace = '0s'", &objects);
    let mut agent = host.serve();
    assert_eq!(host.step(STEP)["reason"], "2 objects are healthy");
    let set = |kind: &str, status: &str| {
        let condition =
            json!({ "type": kind, "status": status, "reason": "NoIssuer\nREADY=1", "message": "hunter2" });
        lab.patch(
            "/apis/x.test/v1/namespaces/default/gadgets/g",
            json!({ "status": { "conditions": [condition] } }),
        );
    };
    set("Ready", "False");
    agent.await_status(r"gadget/default/g: Ready is False (NoIssuer\nREADY=1)");
    set("Stalled", "True");
    host.await_code(STEP, "health-failed");
    set("Ready", "True");
    agent.await_ready();
    agent.stop().never_says("hunter2");

    let names =
        json!({ "metadata": { "name": "others.x.test" }, "spec": { "names": { "plural": "others" } } });
    objects.push(with(objects[0].clone(), names));
    carry(&host, "", &objects);
    host.run("run --once").exits(1).says(&["customresourcedefinition/others.x.test: NamesAccepted is False"]);
}

#[test]
fn a_wait_passes_over_a_pod_that_has_succeeded_and_takes_a_ready_on_delete_workload() {
    let cluster = Cluster::new();
    let on_delete = |kind| {
        with(
            running(kind, &kind.to_lowercase(), "db:1"),
            json!({ "spec": { "updateStrategy": { "type": "OnDelete" } } }),
        )
    };
    let waits =
        "[wait.pods]\nresource = 'pods'\nall = true\ncondition = 'Ready'\nafter = ['health.apply.app']
        [wait.set]\nresource = 'sts/statefulset'\n[wait.daemons]\nresource = 'ds/daemonset'";
    let host = cluster.machine(
        "cp-1",
        waits,
        &[on_delete("StatefulSet"), on_delete("DaemonSet"), job("setup", "succeed:1")],
    );
    host.bootstrap()
        .says(&["statefulset/default/statefulset: rolled out", "pod/default/statefulset-0: Ready=True"]);
    assert!(cluster.list(PODS).iter().any(|pod| pod["status"]["phase"] == "Succeeded"));
}

#[test]
fn the_status_line_has_the_first_cause_and_counts_the_other_steps_and_objects() {
    let cluster = Cluster::new();
    let waits = String::from_iter(
        (0..3).map(|at| format!("[wait.w{at}]\nresource = 'cm/absent-{at}'\nexists = true\n")),
    );
    let host = cluster.machine(
        "cp-1",
        &format!("[health]\ntimeout = '1h'\n{waits}"),
        &["a", "b", "c"].map(|name| deployment(name, "missing:1")),
    );
    let mut agent = host.start("run");
    await_reason(&host, STEP, "deployment/default/a (and 2 more objects): 0 of 1 pods are available; pod a-");
    let line = "wait.w0 waiting: configmap/default/absent-0 does not exist yet | and 3 more steps";
    assert_eq!(agent.await_status("and 3 more steps"), format!("STATUS={line}"));
    assert_eq!(host.step(STEP)["objects"].as_array().unwrap().len(), 3);
}

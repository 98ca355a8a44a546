//! A Job runs once for each manifest, also when it is cleaned up.

use super::*;

const CONTROLLERS: &str = "job-controller,ttl-after-finished-controller,garbage-collector-controller";
const WAIT: &str = "[wait.setup]\nresource = 'job/setup'\ncondition = 'Complete'";

fn setup(image: &str) -> Value {
    job("setup", image, json!({ "ttlSecondsAfterFinished": 0 }))
}

fn runs(lab: &Lab) -> usize {
    lab.object_writes().iter().filter(|write| write.contains("/jobs/")).count()
}

/// The kubelet's part. The real controllers then finish the Job, and delete it.
fn finish(lab: &Lab) {
    let is_new = |pod: &Value| pod["status"]["phase"] == "Pending";
    let pod = wait_for("the Job's pod", || lab.list(PODS).into_iter().find(is_new));
    let name = pod["metadata"]["name"].as_str().unwrap();
    lab.patch(&format!("{PODS}/{name}/status"), json!({ "status": { "phase": "Succeeded" } }));
    until("the Job to be cleaned up", || lab.list(JOBS).is_empty());
}

fn await_recorded_end(lab: &Lab) {
    until("the inventory", || inventory(lab)["objects"]["batch/Job/default/setup"]["end"] == "Complete");
}

#[test]
fn a_job_that_is_cleaned_up_beside_an_object_that_waits_runs_once_for_each_manifest() {
    let lab = two_node_site(&V1_34);
    lab.start_controllers(CONTROLLERS);
    let _webhook = SilentWebhook::register(&lab, "validating", "configmaps", "Fail", 1);
    let host = machine(&lab, "cp-1", WAIT, &[setup("1"), map("m", "1")]);
    let mut agent = host.start("run");
    finish(&lab);
    await_recorded_end(&lab);
    lab.delete("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/silent");
    agent.await_ready();
    agent.stop();

    for (node, keys) in [("cp-1", ""), ("cp-2", ""), ("cp-1", "force = true"), ("cp-1", "once = true")] {
        machine(&lab, node, &format!("{keys}\n{WAIT}"), &[setup("1"), map("m", "2")]).bootstrap();
    }
    machine(&lab, "cp-1", &format!("once = true\n{WAIT}"), &[setup("2")]).bootstrap();
    assert_eq!(runs(&lab), 1);

    carry(&host, WAIT, &[setup("2"), map("m", "2")]);
    let mut agent = host.start("run");
    until("the apply", || host.step(STEP)["state"] == "satisfied");
    assert_eq!(host.step("wait.setup")["state"], "waiting");
    finish(&lab);
    agent.await_ready();
    await_recorded_end(&lab);
    machine(&lab, "cp-2", WAIT, &[setup("1"), map("m", "2")]).bootstrap().says(&["outdated"]);
    assert_eq!(runs(&lab), 2);
}

#[test]
fn the_end_of_a_job_is_recorded_after_once_too() {
    let lab = two_node_site(&V1_34);
    lab.start_controllers(CONTROLLERS);
    let host = machine(&lab, "cp-1", &format!("once = true\n{WAIT}"), &[setup("1")]);
    let mut agent = host.start("run");
    agent.await_status("wait.setup waiting");
    finish(&lab);
    agent.await_ready();
    await_recorded_end(&lab);
    agent.stop();
    host.bootstrap();
    assert_eq!(runs(&lab), 1);
}

#[test]
fn a_job_that_vanished_unseen_runs_again_and_the_step_says_so() {
    let lab = site().without_health();
    let host = machine(&lab, "cp-1", "", &[setup("1")]);
    host.bootstrap();
    lab.delete(&format!("{JOBS}/setup?propagationPolicy=Background"));
    host.bootstrap()
        .says(&["run again, because it was deleted before any agent saw it finish: job/default/setup"]);
    assert_eq!((runs(&lab), lab.list(JOBS).len()), (2, 1));
}

//! The root cause of a stuck first boot: in the status line, the journal, the Node's condition and `explain`.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::explain::{codes, findings};
use crate::lab::*;

const MAIN: &str = "containerStatuses";
const LOG: &str = "from-the-log";

/// One control plane with its controllers, and a namespace for each case.
struct Stage {
    lab: Lab,
    cases: AtomicU32,
}

struct Case<'a> {
    lab: &'a Lab,
    namespace: String,
}

impl Stage {
    fn case(&self) -> Case<'_> {
        let namespace = format!("case{}", self.cases.fetch_add(1, Relaxed));
        self.lab.create("/api/v1/namespaces", json!({ "metadata": { "name": namespace } }));
        let case = Case { lab: &self.lab, namespace };
        until("its service account", || self.lab.exists(&case.path("serviceaccounts/default")));
        case
    }
}

impl Case<'_> {
    fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.namespace)
    }

    fn add(&self, mut object: Value) {
        let kind = object["kind"].as_str().unwrap().to_lowercase();
        if kind == "job" {
            object["apiVersion"] = "batch/v1".into();
            object["spec"] = json!({ "backoffLimit": 0, "template": object["spec"]["template"] });
            object["spec"]["template"]["spec"]["restartPolicy"] = "Never".into();
        }
        let version = object["apiVersion"].as_str().unwrap().to_owned();
        self.lab.create(&format!("/apis/{version}/namespaces/{}/{kind}s", self.namespace), object);
    }

    /// The path of the workload's pod, once it has a node.
    fn pod_of(&self, kind: &str, spec: Value) -> String {
        self.add(workload(kind, "it", spec));
        self.path(&format!("pods/{}", self.lab.await_bound(&self.path("pods"))))
    }

    fn findings(&self) -> Vec<Value> {
        findings(self.lab, &format!("-n {}", self.namespace))
    }

    fn waiting_on(&self, kind: &str) -> Host {
        let until = if kind == "job" { "condition = 'Complete'" } else { "" };
        self.lab.host(
            "cp-1",
            &format!("{QUICK}[wait.it]\nresource = '{kind}/it'\nnamespace = '{}'\n{until}", self.namespace),
        )
    }

    #[track_caller]
    fn is_told(&self, kind: &str, code: &str, cause: &str, remedy: &str) {
        let mut agent = self.waiting_on(kind).start("run");
        assert_has(&agent.await_status(cause), &[remedy]);
        agent.await_log(cause);
        until("the condition to have it", || {
            self.lab.verdict("cp-1")["message"].as_str().is_some_and(|why| why.contains(cause))
        });
        let found = self.findings();
        let finding = found
            .iter()
            .find(|finding| finding["code"] == code)
            .unwrap_or_else(|| panic!("no {code} in {found:?}"));
        assert_has(finding["cause"].as_str().unwrap(), &[cause]);
        assert!(finding["remedy"]["advice"].is_string() || code == "pod-unscheduled");
        let everything =
            format!("{} {:?} {found:?} {}", agent.log(), agent.notifications(), self.lab.verdict("cp-1"));
        assert!(
            !everything.contains(LOG) && !everything.contains('\u{1b}') && !agent.has_been_ready(),
            "{everything}"
        );
    }
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({ "state": { "waiting": { "reason": reason, "message": message } } })
}

fn crashing(code: u32, reason: &str) -> Value {
    let mut status = waiting("CrashLoopBackOff", "back-off 40s restarting failed container");
    status["restartCount"] = 4.into();
    status["lastState"] = json!({ "terminated": { "exitCode": code, "reason": reason, "message": LOG } });
    status
}

#[test]
fn each_cause_of_a_stuck_wait_is_named_with_its_remedy() {
    let mut lab = Lab::prepare(&V1_34);
    lab.checks_service_accounts = true;
    let stage = Stage { lab: lab.boot(), cases: 0.into() };
    stage.lab.start_scheduler();
    stage.lab.start_controllers("deployment,replicaset,daemonset,statefulset,job,serviceaccount,resourcequota,persistentvolume-binder");
    stage.lab.add_node(&format!("cp-1 {CONTROL_PLANE}="));
    containers_that_do_not_run(&stage);
    a_reboot_is_no_crash(&stage);
    probes_that_fail(&stage);
    volumes_and_sandboxes(&stage);
    pods_that_are_refused(&stage);
    workloads_that_give_up(&stage);
}

fn containers_that_do_not_run(stage: &Stage) {
    let (lab, case) = (&stage.lab, stage.case());
    let pod = case.pod_of(
        "DaemonSet",
        json!({ "initContainers": [{ "name": "install", "image": "example.test/cni:1" }] }),
    );
    lab.set_container(
        &pod,
        "initContainerStatuses",
        waiting("ImagePullBackOff", "Back-off pulling image \"example.test/cni:1\""),
    );
    let error = format!(
        "rpc error: code = Unknown desc = Get \"https://example.test/b?token={LOG}\": refused\nREADY=1\u{1b}[2J"
    );
    lab.warn(&pod, "Failed", &format!("Failed to pull image \"example.test/cni:1\": {error}"), 1);
    let cause =
        "init container install cannot pull example.test/cni:1: Get \"https://example.test/b\": refused";
    case.is_told(
        "daemonset",
        "image-pull-failed",
        cause,
        r"refused\nREADY=1\u{1b}[2J; correct the image's name",
    );
    lab.host("cp-1", "")
        .run("explain")
        .exits(1)
        .says(&[cause, "Remedy: correct the image"])
        .never_says("\u{1b}");

    for (status, code, cause, remedy) in [
        (
            crashing(3, "Error"),
            "container-crashing",
            "container main is in a crash loop with exit code 3",
            "-c main --previous`",
        ),
        (
            crashing(137, "OOMKilled"),
            "container-crashing",
            "exit code 137, out of memory",
            "raise its memory limit",
        ),
        (
            crashing(128, "StartError"),
            "container-not-started",
            "main cannot be started: StartError",
            "the container's command",
        ),
        (
            waiting("CreateContainerConfigError", "secret \"db\" not found"),
            "reference-missing",
            "secret \"db\" not found",
            "create that Secret",
        ),
        (
            waiting("CreateContainerConfigError", "couldn't find key a in ConfigMap b/c"),
            "reference-missing",
            "key a in ConfigMap b/c",
            "add that key",
        ),
    ] {
        let case = stage.case();
        lab.set_container(&case.pod_of("Deployment", json!({})), MAIN, status);
        case.is_told("deployment", code, cause, remedy);
    }
}

fn a_reboot_is_no_crash(stage: &Stage) {
    let (lab, case) = (&stage.lab, stage.case());
    let (pod, mut status) = (case.pod_of("Deployment", json!({})), crashing(255, "Unknown"));
    status["state"] = json!({ "running": {} });
    lab.set_container(&pod, MAIN, status.clone());
    lab.warn(&pod, "Unhealthy", "Startup probe failed: connection refused", 12);
    assert_eq!(case.findings(), [Value::Null; 0]);

    // The same Event says nothing about these two.
    status["state"] = json!({ "running": null, "waiting": { "reason": "CrashLoopBackOff" } });
    for (code, reason, cause) in
        [(2, "Error", "crash loop with exit code 2"), (137, "OOMKilled", "out of memory")]
    {
        status["lastState"] = crashing(code, reason)["lastState"].take();
        lab.set_container(&pod, MAIN, status.clone());
        assert_has(&json!(case.findings()).to_string(), &[cause]);
    }

    status["state"]["waiting"]["reason"] = "ContainerCreating".into();
    status["lastState"] = crashing(255, "Unknown")["lastState"].take();
    lab.set_container(&pod, MAIN, status);
    let long_ago = json!({ "type": "PodScheduled", "lastTransitionTime": "2020-01-01T00:00:00Z" });
    lab.patch(&format!("{pod}/status"), json!({ "status": { "conditions": [long_ago] } }));
    let error = format!("Failed to create pod sandbox: no network for \"{}\": no subnet.env", "a".repeat(64));
    lab.warn(&pod, "FailedCreatePodSandBox", &error, 1);
    let cause = "its sandbox cannot be created: no network for \"...\": no subnet.env";
    case.is_told("deployment", "sandbox-failed", cause, "fix the network plugin");
}

fn probes_that_fail(stage: &Stage) {
    let (lab, case) = (&stage.lab, stage.case());
    let pod = case.pod_of("Deployment", json!({}));
    lab.set_container(&pod, MAIN, json!({ "state": { "running": {} } }));
    let failure = format!("Readiness probe failed: HTTP probe failed with statuscode: 503\n{LOG}");
    lab.warn(&pod, "Unhealthy", &failure, 2);
    assert_eq!(case.findings(), [Value::Null; 0], "it is merely starting");
    lab.warn(&pod, "Unhealthy", &failure, 20);
    case.is_told(
        "deployment",
        "probe-failing",
        "container main fails its readiness probe: HTTP status 503",
        "correct the probe",
    );
    lab.run_pod(&pod);
    assert_eq!(case.findings(), [Value::Null; 0], "the Events are of the past");

    let case = stage.case();
    let pod = case.pod_of("StatefulSet", json!({}));
    lab.set_container(&pod, MAIN, crashing(137, "Error"));
    lab.warn(&pod, "Unhealthy", &format!("Liveness probe failed: {LOG}"), 3);
    case.is_told(
        "statefulset",
        "probe-failing",
        "fails its liveness probe, and is restarted for it",
        "correct the probe",
    );

    // This is one of the short runs of a crash loop.
    let case = stage.case();
    let (pod, mut status) = (case.pod_of("Deployment", json!({})), crashing(3, "Error"));
    status["state"] = json!({ "running": {} });
    lab.set_container(&pod, MAIN, status);
    until("the probe to fail in a later second than the start", || {
        lab.warn(&pod, "Unhealthy", "Readiness probe failed: connection refused", 12);
        case.findings().iter().any(|finding| finding["code"] == "probe-failing")
    });
    let cause = "readiness probe: connection refused, and its last run ended with exit code 3";
    case.is_told("deployment", "probe-failing", cause, "in its log");
}

fn volumes_and_sandboxes(stage: &Stage) {
    let lab = &stage.lab;
    for (reason, cause, code, remedy) in [
        (
            "FailedMount",
            "MountVolume.SetUp failed for volume \"tls\" : secret \"tls\" not found",
            "reference-missing",
            "create that Secret",
        ),
        (
            "FailedAttachVolume",
            "AttachVolume.Attach failed for volume \"data\" : no such disk",
            "volume-unavailable",
            "provide that volume",
        ),
    ] {
        let case = stage.case();
        let pod = case.pod_of("Deployment", json!({}));
        lab.set_container(&pod, MAIN, waiting("ContainerCreating", ""));
        lab.warn(
            &pod,
            "FailedMount",
            "MountVolume.SetUp failed for volume \"api\" : configmap \"kube-root-ca.crt\" not found",
            1,
        );
        assert_eq!(case.findings(), [Value::Null; 0], "it is merely starting");
        lab.delete(&case.path("events"));
        lab.warn(&pod, reason, cause, 1);
        case.is_told("deployment", code, cause, remedy);
    }

    let case = stage.case();
    let volume = json!({ "name": "data", "persistentVolumeClaim": { "claimName": "data" } });
    let user = workload("Deployment", "it", json!({ "volumes": [volume] }));
    case.add(user.clone());
    until("the scheduler's word", || json!(case.findings()).to_string().contains("not found"));
    case.is_told("deployment", "pod-unscheduled", "persistentvolumeclaim \"data\" not found", "Pending");
    let mut claim = json!({ "storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } });
    lab.create(
        &case.path("persistentvolumeclaims"),
        json!({ "metadata": { "name": "data" }, "spec": claim }),
    );
    let cause = "the claim data has no volume: storageclass.storage.k8s.io \"fast\" not found";
    case.is_told("deployment", "volume-unavailable", cause, "provide its storage class");

    let case = stage.case();
    claim["storageClassName"].take();
    lab.create(
        &case.path("persistentvolumeclaims"),
        json!({ "metadata": { "name": "data" }, "spec": claim }),
    );
    case.add(user);
    case.is_told("deployment", "volume-unavailable", "no storage class is set", "provide its storage class");
}

fn pods_that_are_refused(stage: &Stage) {
    let (lab, case) = (&stage.lab, stage.case());
    lab.create(
        &case.path("resourcequotas"),
        json!({ "metadata": { "name": "none" }, "spec": { "hard": { "pods": "0" } } }),
    );
    until("the quota", || lab.get(&case.path("resourcequotas/none"))["status"]["used"].is_object());
    case.add(workload("Deployment", "it", json!({})));
    case.is_told(
        "deployment",
        "pods-refused",
        "its pods are refused: exceeded quota: none",
        "raise the quota",
    );

    let case = stage.case();
    let labels = json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": "baseline" } } });
    lab.patch(&format!("/api/v1/namespaces/{}", case.namespace), labels);
    case.add(workload("DaemonSet", "it", json!({ "hostNetwork": true })));
    case.is_told(
        "daemonset",
        "pods-refused",
        "violates PodSecurity \"baseline:latest\": host namespaces",
        "the policy that refuses",
    );

    for kind in ["StatefulSet", "Job"] {
        let case = stage.case();
        case.add(workload(kind, "it", json!({ "serviceAccountName": "app" })));
        case.is_told(
            &kind.to_lowercase(),
            "reference-missing",
            "serviceaccount \"app\" not found",
            "create that ServiceAccount",
        );
        lab.create(&case.path("serviceaccounts"), json!({ "metadata": { "name": "app" } }));
        until("the finding to go, though its Event stays", || case.findings().is_empty());
    }
}

fn workloads_that_give_up(stage: &Stage) {
    let (lab, case) = (&stage.lab, stage.case());
    let mut slow = workload("Deployment", "it", json!({}));
    slow["spec"]["progressDeadlineSeconds"] = 1.into();
    case.add(slow);
    // A pod that comes late counts as progress, and takes the verdict back for a moment.
    let path = format!("/apis/apps/v1/namespaces/{}/deployments/it", case.namespace);
    until("its pod to be counted", || lab.get(&path)["status"]["updatedReplicas"] == 1);
    case.is_told("deployment", "progress-deadline", "it exceeded its progress deadline", "wait.it blocked");

    let case = stage.case();
    let pod = case.pod_of("Job", json!({}));
    lab.set_container(&pod, MAIN, json!({ "state": { "terminated": { "exitCode": 7, "message": LOG } } }));
    lab.patch(&format!("{pod}/status"), json!({ "status": { "phase": "Failed" } }));
    let host = case.waiting_on("job");
    host.run("run --once").exits(1).says(&["wait.it blocked", "(BackoffLimitExceeded)"]);
    case.is_told("job", "job-failed", "container main has ended with exit code 7", "then change the Job");
    assert_eq!(codes(&case.findings()), ["agent-blocked", "job-failed"]);
    host.run("plan --json").exits(1).says(&["\"job-failed\""]);
    host.configure(format!(
        "{QUICK}[wait.it]\nresource = 'job/it'\nnamespace = '{}'\ncondition = 'Failed'",
        case.namespace
    ));
    host.bootstrap();
}

#[test]
fn a_node_that_is_not_ready_is_explained_by_its_kubelet_and_its_network_plugin() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked node.kubernetes.io/not-ready:NoSchedule");
    lab.set_ailing("cp-1", "False", NO_NETWORK);
    let mut agent = lab.host("cp-1", QUICK).start("run");
    let mut is_told = |cause: &str, remedy: &str, code: Option<&str>| {
        let status = agent.await_status(remedy);
        assert!(status.contains(cause) && !status.contains("infra.min"), "{status}");
        agent.await_log(remedy);
        let found = findings(&lab, "");
        assert_eq!(codes(&found).first().copied(), code, "{found:?}");
        found.iter().take(1).for_each(|finding| assert_has(&finding.to_string(), &[cause, remedy]));
    };
    is_told("cni plugin not initialized", "install a network plugin", Some("node-not-ready"));

    lab.add_pod("dns", json!({}));
    lab.add_pod("just-made", json!({ "tolerations": [{ "operator": "Exists" }] }));
    lab.add_pod("plugin", json!({ "nodeName": "cp-1", "hostNetwork": true }));
    is_told("cni plugin not initialized", "wait for the pod plugin, which is starting", None);
    assert_eq!(findings(&lab, "-n kube-public"), [Value::Null; 0]);
    lab.set_container(&format!("{PODS}/plugin"), MAIN, crashing(1, "Error"));
    is_told(
        "pod plugin: container main is in a crash loop with exit code 1",
        "kubectl logs -n default plugin",
        Some("node-not-ready"),
    );
    until("the condition to follow", || {
        lab.verdict("cp-1")["message"].as_str().unwrap().contains("exit code 1")
    });

    lab.set_ailing("cp-1", "False", "container runtime is down");
    is_told("container runtime is down", "restart the container runtime on cp-1", Some("node-not-ready"));
    lab.set_ailing("cp-1", "Unknown", "Kubelet stopped posting node status.");
    is_told("Kubelet stopped posting", "start the kubelet on cp-1", Some("node-not-ready"));
    let waiter = lab.host("cp-1", "wait.nodes = { resource = 'node', all = true, condition = 'Ready' }");
    waiter.run("plan").says(&["Ready is Unknown, not True; cp-1 is not Ready (Kubelet stopped"]);
}

#[test]
fn a_taint_of_the_cloud_provider_says_who_lifts_it() {
    let lab = Lab::borrow();
    lab.add_node("cp-1 marked node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule");
    lab.add_pod("dns", json!({}));
    let host = lab.host("cp-1", &format!("{QUICK}[wait.dns]\nresource = 'pod/dns'\ncondition = 'Ready'"));
    let told =
        ["(the cloud-controller-manager lifts it once", "deploy the cloud provider's controller manager"];
    let mut agent = host.start("run");
    assert_has(&agent.await_status("infra waiting"), &told);
    until("the wait to tell it", || host.step("wait.dns")["reason"].as_str().unwrap().contains(told[1]));
    assert_has(&agent.log(), &told);
    host.run("explain").exits(1).says(&told);
}

#[test]
fn a_cause_that_keeps_changing_is_not_written_each_time() {
    let lab = Lab::borrow();
    lab.add_node(&format!("cp-1 {CONTROL_PLANE}= not-ready"));
    let mut agent = lab.host("cp-1", QUICK).start("run");
    for seconds in 0..20 {
        lab.set_ailing("cp-1", "False", &format!("PLEG is not healthy: last seen {seconds}s ago"));
        let cause = format!("seen {seconds}s ago");
        agent.await_status(&cause);
        until("the first few", || seconds > 2 || lab.verdict("cp-1").to_string().contains(&cause));
    }
    lab.set_ready("cp-1", true);
    agent.await_ready();
    let verdicts = agent.log().matches("set Bootstrapped=False").count();
    assert!((3..=6).contains(&verdicts), "{verdicts}");
}

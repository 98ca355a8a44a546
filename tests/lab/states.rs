//! States of objects, with at least one for each rule of kstatus. Each has kstatus's verdict and ours.
//!
//! A unit test checks our column. An end-to-end test stages the states on a real server, and checks both columns there:
//! Helm 4's `--wait` runs kstatus.

use serde_json::{Value, json};

pub struct State {
    pub object: Value,
    /// `Current`, `InProgress`, `Failed` or `Terminating`.
    pub kstatus: &'static str,
    /// `healthy`, `in progress`, `past deadline` or `failed`.
    pub ours: &'static str,
    /// Why the two differ, if they do.
    pub difference: Option<&'static str>,
    /// A real server stores it as it is.
    pub can_be_staged: bool,
}

impl State {
    fn unstaged(self) -> Self {
        Self { can_be_staged: false, ..self }
    }

    fn but(self, ours: &'static str, difference: &'static str) -> Self {
        Self { ours, difference: Some(difference), ..self }
    }

    fn with(mut self, fields: Value) -> Self {
        json_patch::merge(&mut self.object, &fields);
        self
    }
}

/// `status` is merged into that of a healthy object of this kind.
fn state(kind: &str, status: Value, kstatus: &'static str) -> State {
    let ours = match kstatus {
        "Current" => "healthy",
        "Failed" => "failed",
        _ => "in progress",
    };
    State { object: healthy(kind), kstatus, ours, difference: None, can_be_staged: true }
        .with(json!({ "status": status }))
}

/// Each is `TYPE=STATUS`, and may go on with `/REASON`.
fn conditions(words: &str) -> Value {
    let condition = |word: &str| {
        let (kind, rest) = word.split_once('=').unwrap();
        let (status, reason) = rest.split_once('/').unwrap_or((rest, "Staged"));
        json!({ "type": kind, "status": status, "reason": reason })
    };
    json!({ "conditions": Vec::from_iter(words.split_whitespace().map(condition)) })
}

fn healthy(kind: &str) -> Value {
    let pod = json!({ "containers": [{ "name": "main", "image": "none" }] });
    let template = json!({ "metadata": { "labels": { "app": "staged" } }, "spec": pod });
    let workload =
        json!({ "replicas": 2, "selector": { "matchLabels": { "app": "staged" } }, "template": template });
    let counts =
        json!({ "observedGeneration": 1, "replicas": 2, "readyReplicas": 2, "availableReplicas": 2 });
    let both = |mut one: Value, other: Value| {
        json_patch::merge(&mut one, &other);
        one
    };
    let (api_version, spec, status) = match kind {
        "Deployment" => (
            "apps/v1",
            both(workload, json!({ "progressDeadlineSeconds": 600 })),
            both(
                both(counts, json!({ "updatedReplicas": 2 })),
                conditions("Available=True Progressing=True/NewReplicaSetAvailable"),
            ),
        ),
        "StatefulSet" => (
            "apps/v1",
            both(workload, json!({ "updateStrategy": { "type": "RollingUpdate" } })),
            both(
                counts,
                json!({ "updatedReplicas": 2, "currentReplicas": 2, "currentRevision": "a", "updateRevision": "a" }),
            ),
        ),
        "ReplicaSet" => ("apps/v1", workload, both(counts, json!({ "fullyLabeledReplicas": 2 }))),
        "DaemonSet" => (
            "apps/v1",
            both(
                workload,
                json!({ "replicas": null, "template": { "spec": { "nodeSelector": { "elsewhere": "yes" } } } }),
            ),
            json!({
                "observedGeneration": 1, "desiredNumberScheduled": 2, "currentNumberScheduled": 2,
                "updatedNumberScheduled": 2, "numberReady": 2, "numberAvailable": 2,
            }),
        ),
        "Job" => (
            "batch/v1",
            json!({ "template": { "spec": both(pod, json!({ "restartPolicy": "Never" })) } }),
            json!({}),
        ),
        "Pod" => ("v1", pod, both(json!({ "phase": "Running" }), conditions("Ready=True"))),
        "PersistentVolumeClaim" => (
            "v1",
            json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } }),
            json!({ "phase": "Bound" }),
        ),
        "Service" => ("v1", json!({ "type": "LoadBalancer", "ports": [{ "port": 80 }] }), json!({})),
        "PodDisruptionBudget" => {
            ("policy/v1", json!({ "maxUnavailable": 1 }), json!({ "observedGeneration": 1 }))
        }
        "CronJob" => (
            "batch/v1",
            json!({ "schedule": "@daily", "jobTemplate": { "spec": healthy("Job")["spec"] } }),
            json!({}),
        ),
        "CustomResourceDefinition" => ("apiextensions.k8s.io/v1", json!({}), json!({})),
        "ConfigMap" | "Secret" => ("v1", Value::Null, Value::Null),
        _ => ("x.test/v1", json!({}), json!({})),
    };
    both(
        json!({ "apiVersion": api_version, "kind": kind, "metadata": { "generation": 1 } }),
        json!({ "spec": spec, "status": status }),
    )
}

pub fn states() -> Vec<State> {
    [of_any_kind(), of_deployments(), of_other_workloads(), of_jobs_and_pods(), of_other_kinds()]
        .into_iter()
        .flatten()
        .collect()
}

fn of_any_kind() -> Vec<State> {
    let deleted = json!({ "metadata": { "deletionTimestamp": "2030-01-01T00:00:00Z" } });
    vec![
        state("Gadget", json!({}), "Current"),
        state("Gadget", json!({}), "Terminating").with(deleted).unstaged(),
        state("Gadget", json!({ "observedGeneration": 1 }), "Current"),
        state("Gadget", json!({ "observedGeneration": 0 }), "InProgress"),
        state("Gadget", json!({ "observedGeneration": 7 }), "InProgress"),
        state("Gadget", conditions("Reconciling=True Ready=True"), "InProgress"),
        state("Gadget", conditions("Stalled=True Ready=True"), "Failed"),
        state("Gadget", conditions("Reconciling=True Stalled=True"), "InProgress"),
        state("Gadget", conditions("Stalled=True Reconciling=True"), "Failed"),
        state("Gadget", conditions("Reconciling=False Stalled=False Ready=True"), "Current"),
        state("Gadget", conditions("Ready=False"), "InProgress"),
        state("Gadget", conditions("Ready=Unknown"), "InProgress"),
        state("Gadget", conditions("Available=False"), "Current"),
        state("Gadget", json!({ "observedGeneration": "1" }), "Unknown")
            .but("healthy", "an observedGeneration that is text is ignored")
            .unstaged(),
    ]
}

fn of_deployments() -> Vec<State> {
    let deployment = |status, kstatus| state("Deployment", status, kstatus);
    let counts = |all: u8, updated: u8, ready: u8, available: u8| json!({ "replicas": all, "updatedReplicas": updated, "readyReplicas": ready, "availableReplicas": available });
    let progressing = |rest: &str| conditions(&format!("Available=True Progressing={rest}"));
    vec![
        deployment(json!({}), "Current"),
        deployment(json!({ "observedGeneration": 5 }), "InProgress"),
        deployment(counts(1, 1, 1, 1), "InProgress"),
        deployment(counts(2, 1, 2, 2), "InProgress"),
        deployment(counts(3, 2, 3, 3), "InProgress"),
        deployment(counts(3, 3, 3, 3), "InProgress"),
        deployment(counts(2, 2, 2, 1), "InProgress"),
        deployment(counts(2, 2, 1, 2), "InProgress").unstaged(),
        deployment(counts(0, 0, 0, 0), "Current").with(json!({ "spec": { "replicas": 0 } })),
        deployment(progressing("True/ReplicaSetUpdated"), "InProgress"),
        deployment(conditions("Available=False Progressing=True/NewReplicaSetAvailable"), "InProgress"),
        deployment(conditions("Available=True"), "Current")
            .with(json!({ "spec": { "progressDeadlineSeconds": i32::MAX } })),
        deployment(progressing("False/ProgressDeadlineExceeded"), "Failed")
            .but("past deadline", "the deadline may have passed before our change"),
        deployment(progressing("Unknown/DeploymentPaused"), "InProgress")
            .but("healthy", "a paused Deployment has all its pods"),
    ]
}

fn of_other_workloads() -> Vec<State> {
    let strategy = |strategy: Value| json!({ "spec": { "updateStrategy": strategy } });
    let partition = |held: u8| strategy(json!({ "rollingUpdate": { "partition": held } }));
    let on_delete = || strategy(json!({ "type": "OnDelete" }));
    let one_ready = || json!({ "readyReplicas": 1, "availableReplicas": 1 });
    let no_pods = json!({ "desiredNumberScheduled": 0, "currentNumberScheduled": 0, "updatedNumberScheduled": 0, "numberReady": 0, "numberAvailable": 0 });
    vec![
        state("StatefulSet", json!({}), "Current"),
        state("StatefulSet", one_ready(), "InProgress"),
        state("StatefulSet", one_ready(), "InProgress")
            .with(json!({ "status": { "replicas": 1, "updatedReplicas": 1, "currentReplicas": 1 } })),
        state("StatefulSet", json!({ "replicas": 3 }), "InProgress"),
        state("StatefulSet", json!({ "updatedReplicas": 1 }), "Current").with(partition(1)),
        state("StatefulSet", json!({ "updatedReplicas": 1 }), "InProgress").with(partition(0)),
        state("StatefulSet", json!({ "currentReplicas": 1 }), "InProgress"),
        state("StatefulSet", json!({ "updateRevision": "b" }), "InProgress"),
        state("StatefulSet", json!({ "updateRevision": "b", "updatedReplicas": 0 }), "Current")
            .with(on_delete()),
        state("StatefulSet", one_ready(), "Current")
            .with(on_delete())
            .but("in progress", "with OnDelete, the pods must still be ready"),
        state("DaemonSet", json!({}), "Current"),
        state("DaemonSet", no_pods, "Current"),
        state("DaemonSet", json!({ "observedGeneration": null }), "InProgress"),
        state("DaemonSet", json!({ "desiredNumberScheduled": null }), "InProgress").unstaged(),
        state("DaemonSet", json!({ "desiredNumberScheduled": 3 }), "InProgress"),
        state("DaemonSet", json!({ "updatedNumberScheduled": 1 }), "InProgress"),
        state("DaemonSet", json!({ "numberAvailable": 1 }), "InProgress"),
        state("DaemonSet", json!({ "numberReady": 1, "numberAvailable": 1 }), "InProgress"),
        state("DaemonSet", json!({ "updatedNumberScheduled": 0 }), "InProgress")
            .with(on_delete())
            .but("healthy", "with OnDelete, old pods may stay"),
        state("ReplicaSet", json!({}), "Current"),
        state("ReplicaSet", conditions("ReplicaFailure=True"), "InProgress"),
        state("ReplicaSet", json!({ "fullyLabeledReplicas": 1 }), "InProgress"),
        state("ReplicaSet", json!({ "availableReplicas": 1 }), "InProgress"),
        state("ReplicaSet", json!({ "readyReplicas": 1 }), "InProgress").unstaged(),
        state("ReplicaSet", json!({ "replicas": 3 }), "InProgress"),
    ]
}

fn of_jobs_and_pods() -> Vec<State> {
    let started = || json!({ "status": { "startTime": "2026-01-01T00:00:00Z" } });
    let completed = json!({ "status": { "completionTime": "2026-01-01T00:00:00Z", "succeeded": 1 } });
    let waiting = json!({ "name": "main", "image": "none", "imageID": "", "state": { "waiting": { "reason": "CrashLoopBackOff" } } });
    let pod = |phase: &str, words: &str, kstatus| {
        state("Pod", conditions(words), kstatus).with(json!({ "status": { "phase": phase } }))
    };
    let may_recover = "a pod may recover, as when the network plugin comes up";
    vec![
        state("Job", json!({}), "InProgress"),
        state("Job", json!({ "active": 1 }), "Current")
            .with(started())
            .but("in progress", "a Job must have completed"),
        state("Job", conditions("SuccessCriteriaMet=True Complete=True"), "Current")
            .with(started())
            .with(completed),
        state("Job", conditions("FailureTarget=True Failed=True"), "Failed").with(started()),
        state("Job", conditions("Suspended=True"), "Current")
            .with(json!({ "spec": { "suspend": true } }))
            .but("in progress", "a Job must have completed")
            .unstaged(),
        pod("Running", "Ready=True", "Current"),
        pod("Running", "Ready=False", "InProgress"),
        pod("Pending", "Ready=False", "InProgress"),
        pod("Succeeded", "Ready=False", "Current"),
        pod("Failed", "Ready=False", "Current").but("failed", "a pod that has failed is not healthy"),
        pod("Running", "Ready=False", "Failed")
            .with(json!({ "status": { "containerStatuses": [waiting] } }))
            .but("in progress", may_recover),
        pod("Pending", "PodScheduled=False/Unschedulable", "Failed")
            .but("in progress", may_recover)
            .unstaged(),
    ]
}

fn of_other_kinds() -> Vec<State> {
    let definition =
        |words, kstatus| state("CustomResourceDefinition", conditions(words), kstatus).unstaged();
    vec![
        state("PersistentVolumeClaim", json!({}), "Current"),
        state("PersistentVolumeClaim", json!({ "phase": "Pending" }), "InProgress"),
        state("PersistentVolumeClaim", json!({ "phase": "Lost" }), "InProgress"),
        state("Service", json!({}), "Current"),
        state("Service", json!({}), "InProgress")
            .with(json!({ "spec": { "clusterIP": "" } }))
            .but("healthy", "a server stores no such Service without a cluster IP")
            .unstaged(),
        state("ConfigMap", Value::Null, "Current"),
        state("Secret", Value::Null, "Current"),
        state("CronJob", json!({}), "Current"),
        state("PodDisruptionBudget", json!({}), "Current"),
        state("PodDisruptionBudget", json!({ "observedGeneration": 4 }), "InProgress"),
        definition("NamesAccepted=True Established=True", "Current"),
        definition("NamesAccepted=True Established=False/Installing", "InProgress"),
        definition("NamesAccepted=False Established=True", "Failed"),
        definition("Established=False/NotAccepted", "Failed"),
        definition("", "InProgress"),
    ]
}

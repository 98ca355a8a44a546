//! The rules for Deployments, StatefulSets, DaemonSets and ReplicaSets. `[wait]` uses them too.

use std::time::Duration;

use super::status::{Health, UNOBSERVED, condition, field, number};
use crate::api::wire::object::Object;

/// Kubernetes takes this value of `progressDeadlineSeconds` for no deadline.
const NO_DEADLINE: i64 = i32::MAX as i64;

pub fn of_rollout(kind: &str, workload: &Object) -> Health {
    if number(workload, "/status/observedGeneration") != number(workload, "/metadata/generation") {
        return Health::InProgress(UNOBSERVED.into());
    }
    let rollout = Rollout(workload);
    match kind {
        "Deployment" => rollout.of_deployment(),
        "StatefulSet" => rollout.of_statefulset().into(),
        "DaemonSet" => rollout.of_daemonset().into(),
        _ => rollout.of_replicaset().into(),
    }
}

/// An `Err` says what the workload still lacks.
type Progress = Result<(), String>;

struct Rollout<'a>(&'a Object);

impl Rollout<'_> {
    fn wanted(&self) -> i64 {
        number(self.0, "/spec/replicas").unwrap_or(1)
    }

    fn count(&self, field: &str) -> i64 {
        number(self.0, &format!("/status/{field}")).unwrap_or(0)
    }

    fn reach(&self, field: &str, wanted: i64, adjective: &str) -> Progress {
        let count = self.count(field);
        require(count >= wanted, &format!("{count} of {wanted} pods are {adjective}"))
    }

    fn check_no_surplus(&self) -> Progress {
        let count = self.count("replicas");
        require(count <= self.wanted(), &format!("it has {count} pods, and wants {}", self.wanted()))
    }

    /// With `OnDelete`, only a person replaces old pods.
    fn replaces_pods(&self) -> bool {
        self.0.text("/spec/updateStrategy/type") != "OnDelete"
    }

    fn of_deployment(&self) -> Health {
        let deadline = number(self.0, "/spec/progressDeadlineSeconds").filter(|&limit| limit != NO_DEADLINE);
        let reason = condition(self.0, "Progressing").map_or("", |found| field(found, "reason"));
        // The controller sets no other reason while a Deployment is paused.
        let has_finished =
            deadline.is_none() || ["NewReplicaSetAvailable", "DeploymentPaused"].contains(&reason);
        let progress = self.check_deployment(has_finished);
        if reason != "ProgressDeadlineExceeded" {
            return progress.into();
        }
        let lag = progress.err().unwrap_or_else(|| "its rollout has not finished".into());
        Health::PastDeadline(lag, Duration::from_secs(deadline.unwrap_or(0).try_into().unwrap_or(0)))
    }

    fn check_deployment(&self, has_finished: bool) -> Progress {
        self.reach("updatedReplicas", self.wanted(), "updated")?;
        let old = self.count("replicas") - self.count("updatedReplicas");
        require(
            old <= 0,
            &format!("{old} of its {} pods are still the old version", self.count("replicas")),
        )?;
        self.check_no_surplus()?;
        self.reach("availableReplicas", self.wanted(), "available")?;
        self.reach("readyReplicas", self.wanted(), "ready")?;
        require(has_finished, "its rollout has not finished")?;
        require(self.0.condition("Available", "True").is_some(), "it is not Available")
    }

    fn of_statefulset(&self) -> Progress {
        self.reach("readyReplicas", self.wanted(), "ready")?;
        // Servers before 1.22 have neither field.
        if number(self.0, "/spec/minReadySeconds").is_some_and(|delay| delay > 0) {
            self.reach("availableReplicas", self.wanted(), "available")?;
        }
        self.check_no_surplus()?;
        if !self.replaces_pods() {
            return Ok(());
        }
        if let Some(partition) = number(self.0, "/spec/updateStrategy/rollingUpdate/partition") {
            return self.reach("updatedReplicas", self.wanted().saturating_sub(partition), "updated");
        }
        let is_current = self.0.text("/status/currentRevision") == self.0.text("/status/updateRevision");
        require(is_current, "its update has not finished")?;
        self.reach("currentReplicas", self.wanted(), "of the current revision")
    }

    fn of_daemonset(&self) -> Progress {
        let wanted = number(self.0, "/status/desiredNumberScheduled").ok_or(UNOBSERVED)?;
        if self.replaces_pods() {
            self.reach("updatedNumberScheduled", wanted, "updated")?;
        }
        self.reach("numberAvailable", wanted, "available")
    }

    fn of_replicaset(&self) -> Progress {
        require(self.0.condition("ReplicaFailure", "True").is_none(), "it cannot create its pods")?;
        self.reach("fullyLabeledReplicas", self.wanted(), "created")?;
        self.reach("availableReplicas", self.wanted(), "available")?;
        self.reach("readyReplicas", self.wanted(), "ready")?;
        self.check_no_surplus()
    }
}

fn require(holds: bool, lag: &str) -> Progress {
    if holds { Ok(()) } else { Err(lag.into()) }
}

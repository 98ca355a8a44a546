//! What the head stores about one generation's health. `trial.rs` has the rules.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::manifests::Key;
use crate::scheduling::report::FailedGeneration;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HealthRecord {
    /// A digest of each step. They are kept for the active generation and for the last healthy one.
    pub step_digests: BTreeSet<String>,
    /// The steps that have changed, and have not been seen healthy since. Their prune waits.
    pub unproven: BTreeSet<String>,
    /// The steps that an agent reported as not healthy before this generation was made.
    pub unhealthy_before: BTreeSet<String>,
    /// It is set until the trial has been passed, or the generation has been replaced.
    pub trial: Option<Trial>,
    pub failure: Option<Failure>,
    /// It is set if this generation goes back from one that had not passed its trial.
    pub rollback: Option<Rollback>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The steps that must become healthy.
    pub steps: BTreeSet<String>,
    /// How long agents have watched it so far. Each counts by its own monotonic clock, so no two clocks are compared.
    pub seconds: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// The step or companion that did not hold, and its reason then.
    pub step: String,
    pub cause: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rollback {
    /// The number of the healthy generation whose content has come back. What later ones added is undone.
    pub to: u64,
    /// It is `None` if a person has asked for the rollback.
    pub failed: Option<FailedGeneration>,
    /// The Helm releases that those installed, by their steps.
    pub releases: BTreeMap<String, Key>,
}

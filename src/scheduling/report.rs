//! What an agent says on its Node, beside the condition. Reading it takes no right but `list` on nodes.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::input::text;

/// It holds a [`SiteReport`] as JSON.
pub const SITE_ANNOTATION: &str = "nodestrap/site";
/// It holds an [`AgentReport`] as JSON.
pub const AGENT_ANNOTATION: &str = "nodestrap/agent";
/// How often a service renews its condition's `lastHeartbeatTime`.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_mins(5);
/// A service counts as dead after two missed heartbeats, and a minute for retries.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_mins(11);
const MAX_OUTDATED_STEPS: usize = 100;

/// Which nodestrap runs on the node. It is written together with the condition, and with each heartbeat.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentReport {
    pub version: String,
    /// The highest format of the site's Secrets that it can read.
    pub format: u32,
    /// A service sends heartbeats. `run --once` does not.
    pub service: bool,
}

/// Which generation an agent runs. It is written to the Node together with the condition, which is about that generation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SiteReport {
    pub generation: u64,
    pub version: Option<String>,
    pub origin: String,
    /// The steps in which the machine's files differ from it. The machine is outdated if there are any.
    pub outdated: Vec<String>,
    /// The site's steps that keep the agent from being ready. A companion counts as its step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unhealthy: Vec<String>,
    /// It is set only on the Node, while the agent is not ready and the generation has not passed its trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<TrialState>,
    /// It is set only on the Node: the agent was ready on this generation, and no longer is.
    #[serde(default, rename = "wasReady", skip_serializing_if = "std::ops::Not::not")]
    pub was_ready: bool,
    /// It is set if the generation is the automatic rollback of this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<FailedGeneration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TrialState {
    Running,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailedGeneration {
    pub generation: u64,
    pub version: Option<String>,
    pub step: String,
    pub cause: String,
}

impl fmt::Display for FailedGeneration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "generation {}", self.generation)?;
        self.version.iter().try_for_each(|version| write!(f, " (version {version})"))?;
        write!(f, " failed at {}: {}", self.step, self.cause)
    }
}

impl SiteReport {
    pub fn new(generation: u64, version: Option<String>, origin: String, mut outdated: Vec<String>) -> Self {
        outdated.truncate(MAX_OUTDATED_STEPS);
        Self {
            generation,
            version,
            origin,
            outdated,
            unhealthy: Vec::new(),
            trial: None,
            was_ready: false,
            failed: None,
        }
    }

    pub fn is_outdated(&self) -> bool {
        !self.outdated.is_empty()
    }
}

/// Such as `generation 3 (version 1.2), from node cp-1`.
impl fmt::Display for SiteReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "generation {}", self.generation)?;
        self.version.iter().try_for_each(|version| write!(f, " (version {version})"))?;
        write!(f, ", from {}", self.origin)?;
        if self.is_outdated() {
            write!(
                f,
                "; this machine is outdated, because its files differ in the settings of {}",
                text::some_of(&self.outdated, ", ")
            )?;
        }
        self.failed.iter().try_for_each(|failed| write!(f, "; {failed}"))
    }
}

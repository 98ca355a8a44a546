//! A service whose heartbeats have stopped.

use std::time::{Duration, SystemTime};

use crate::scheduling::node::{Node, PAUSED};

pub struct SilentAgent {
    pub cause: String,
    pub remedy: String,
}

/// `now` is by the clock of the node's cluster.
pub fn silent_agent(node: &Node, now: SystemTime) -> Option<SilentAgent> {
    let minutes = node.heartbeat_overdue(now)?.as_secs() / 60;
    let age = humantime::format_duration(Duration::from_mins(minutes));
    let remedy = if node.paused {
        format!("a paused node gets none, so remove its annotation {PAUSED}")
    } else {
        "start the service there".into()
    };
    Some(SilentAgent { cause: format!("nodestrap on {} has sent no heartbeat for {age}", node.name), remedy })
}

//! The result of a health check, and the parts of a status that all kinds share.

use std::time::Duration;

use serde_json::Value;

use crate::api::wire::object::Object;

pub const UNOBSERVED: &str = "its controller has not seen the latest change";

/// Each text says what the object lacks.
#[derive(Debug, Clone, PartialEq)]
pub enum Health {
    Healthy,
    /// It may become healthy by itself.
    InProgress(String),
    /// A Deployment has passed its progress deadline, which has this length. That may have been before our change.
    PastDeadline(String, Duration),
    /// It will not become healthy by itself.
    Failed(String),
}

/// An `Err` says what is still in progress.
impl From<Result<(), String>> for Health {
    fn from(progress: Result<(), String>) -> Self {
        progress.map_or_else(Self::InProgress, |()| Self::Healthy)
    }
}

pub(super) fn number(object: &Object, pointer: &str) -> Option<i64> {
    object.0.pointer(pointer)?.as_i64()
}

pub(super) fn field<'a>(condition: &'a Value, name: &str) -> &'a str {
    condition.get(name).and_then(Value::as_str).unwrap_or_default()
}

/// The condition of this type, whatever its status.
pub(super) fn condition<'a>(object: &'a Object, kind: &str) -> Option<&'a Value> {
    object.list("/status/conditions").iter().find(|found| field(found, "type") == kind)
}

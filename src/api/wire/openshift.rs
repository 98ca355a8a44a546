//! OpenShift's Scheduler resource, by which a controller enforces the master taint.

use serde_json::Value;

use super::object::Object;
use crate::api::resource::{ApiResource, ObjectRef};

pub fn scheduler() -> ObjectRef {
    ApiResource::global("config.openshift.io/v1", "Scheduler", "schedulers").object("", "cluster")
}

/// An unset field means false.
pub fn enforces_taint(scheduler: &Object) -> bool {
    scheduler.0.pointer("/spec/mastersSchedulable") != Some(&Value::Bool(true))
}

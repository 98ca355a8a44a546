//! OpenShift's Scheduler resource, by which a controller enforces the master taint.

use serde_json::Value;

use super::object::Object;
use crate::api::Error;
use crate::api::resource::{Address, Resource};
use crate::cache::Session;

pub fn scheduler() -> Address {
    Resource::global("config.openshift.io/v1", "Scheduler", "schedulers").object("", "cluster")
}

/// `None` on other clusters. Narrow credentials get 403 there rather than 404, and must not stall
/// the untaint; if it is OpenShift after all, the fight that follows is bounded.
pub async fn read(session: &Session) -> Result<Option<Object>, Error> {
    match session.read(&scheduler()).await {
        Err(error) if error.code() == Some(403) => Ok(None),
        other => other,
    }
}

/// An unset field means false.
pub fn enforces_taint(scheduler: &Object) -> bool {
    scheduler.0.pointer("/spec/mastersSchedulable") != Some(&Value::Bool(true))
}

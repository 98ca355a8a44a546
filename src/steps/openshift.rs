//! Whether the cluster is OpenShift, for the steps that must know.

use crate::api::Error;
use crate::api::wire::object::Object;
use crate::api::wire::openshift;
use crate::graph::Reader;

/// `None` on other clusters. Narrow credentials get 403 there rather than 404, which must not stall a step.
pub async fn read_scheduler(reader: &Reader) -> Result<Option<Object>, Error> {
    match reader.read(&openshift::scheduler()).await {
        Err(error) if error.is_forbidden() => Ok(None),
        other => other,
    }
}

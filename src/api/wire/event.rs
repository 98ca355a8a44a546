//! Events on the wire.

use std::time::SystemTime;

use serde::Deserialize;

use crate::api::resource::{ApiResource, Decoded, Item, ListParams, Meta};
use crate::input::text;

/// An empty namespace stands for all of them. The scheduler's Events only repeat a pod's condition, and can
/// be thousands.
pub fn warnings(namespace: &str) -> ListParams {
    ApiResource::namespaced("v1", "Event", "events")
        .select(namespace, "type=Warning,reason!=FailedScheduling")
}

/// Those that say why a claim is not bound are mostly no warnings.
pub fn of_claims(namespace: &str) -> ListParams {
    ListParams { fields: "involvedObject.kind=PersistentVolumeClaim".into(), ..warnings(namespace) }
}

#[derive(PartialEq)]
pub struct Warning {
    pub object: Subject,
    pub reason: String,
    pub message: String,
    pub count: u32,
    pub last: Option<SystemTime>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subject {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Such as `spec.containers{main}`.
    pub field_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Wire {
    kind: Option<String>,
    metadata: Option<Meta>,
    involved_object: Subject,
    reason: String,
    message: String,
    count: u32,
    last_timestamp: Option<String>,
    event_time: Option<String>,
    series: Series,
}

/// The newer API counts repeats here.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    count: u32,
    last_observed_time: Option<String>,
}

impl Item for Warning {
    type Wire = Wire;

    fn unpack(wire: Wire) -> Option<Decoded<Self>> {
        let last = wire.series.last_observed_time.or(wire.last_timestamp).or(wire.event_time);
        let item = Self {
            object: wire.involved_object,
            reason: wire.reason,
            message: text::clip(wire.message.trim_start_matches("(combined from similar events): "), 4096),
            count: wire.count.max(wire.series.count),
            last: super::time(last.as_deref()),
        };
        Some(Decoded { kind: wire.kind, meta: wire.metadata?, item })
    }
}

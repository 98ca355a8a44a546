//! ControllerRevisions on the wire. They say which pods of a DaemonSet are up to date.

use serde::Deserialize;

use super::pod::Metadata;
use crate::api::resource::{ApiResource, Decoded, Item};

pub fn resource() -> ApiResource {
    ApiResource::namespaced("apps/v1", "ControllerRevision", "controllerrevisions")
}

#[derive(PartialEq)]
pub struct ControllerRevision {
    /// The highest is that of the present pod template.
    pub number: i64,
    /// Its pods have this too.
    pub hash: String,
}

#[derive(Deserialize)]
pub struct Wire {
    kind: Option<String>,
    metadata: Metadata,
    revision: i64,
}

impl Item for ControllerRevision {
    type Wire = Wire;

    fn unpack(Wire { kind, metadata, revision }: Wire) -> Option<Decoded<Self>> {
        let item = Self { number: revision, hash: metadata.revision_hash() };
        Some(Decoded { kind, meta: metadata.meta, item })
    }
}

//! Pods and pod templates on the wire: the few fields that bear on where they can run.

use serde::Deserialize;

use super::node::Status;
use super::object::Object;
use crate::api::resource::{ApiResource, Decoded, Item, ListParams, Meta};
use crate::input::text;
use crate::scheduling::fit::{Demands, Term};
use crate::scheduling::label::LabelMap;
use crate::scheduling::pending::Pod;
use crate::scheduling::selector::Selector;
use crate::scheduling::toleration::Toleration;

/// The pods that have no node yet. An empty namespace stands for all of them.
pub fn unscheduled(namespace: &str) -> ListParams {
    ApiResource::pods().select(namespace, "spec.nodeName=,status.phase=Pending")
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    node_selector: LabelMap,
    affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub host_network: bool,
    pub priority_class_name: String,
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<Claim>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claim {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeAffinity {
    required_during_scheduling_ignored_during_execution: Option<Terms>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terms {
    node_selector_terms: Option<Vec<Term>>,
}

impl Spec {
    /// A workload's pod template.
    pub fn of(workload: &Object) -> Option<Self> {
        Self::deserialize(workload.0.pointer("/spec/template/spec")?).ok()
    }

    pub fn into_demands(self) -> Demands {
        let required = self.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
        let affinity = required.map(|terms| terms.node_selector_terms.unwrap_or_default());
        Demands { selector: Selector::of(&self.node_selector).0, affinity, tolerations: self.tolerations }
    }
}

/// A pod, with as much of its spec and its status as the reader needs.
#[derive(Deserialize)]
pub struct Wire<Spec, Status> {
    pub(super) kind: Option<String>,
    pub(super) metadata: Metadata,
    pub(super) spec: Spec,
    #[serde(default)]
    pub(super) status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Metadata {
    #[serde(flatten)]
    pub meta: Meta,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    #[serde(default)]
    pub annotations: Annotations,
    #[serde(default)]
    labels: LabelMap,
    #[serde(default)]
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
pub(super) struct Annotations {
    /// The uid by which the kubelet knows a static pod.
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<String>,
}

impl Metadata {
    pub fn revision_hash(&self) -> String {
        self.labels.get("controller-revision-hash").cloned().unwrap_or_default()
    }

    /// The kind in lower case, and the name.
    pub fn workload(&self) -> Option<(String, String)> {
        let Owner { kind, name, .. } = self.owner_references.iter().find(|owner| owner.controller)?;
        // A Deployment names its ReplicaSets after itself and this hash.
        let hash = self.labels.get("pod-template-hash");
        Some(match hash.and_then(|hash| name.strip_suffix(&format!("-{hash}"))) {
            Some(deployment) if kind == "ReplicaSet" => ("deployment".into(), deployment.to_owned()),
            _ => (kind.to_lowercase(), name.clone()),
        })
    }
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
    name: String,
    #[serde(default)]
    controller: bool,
}

impl Item for Pod {
    type Wire = Wire<Spec, Status>;

    fn unpack(Wire { kind, metadata, spec, status }: Self::Wire) -> Option<Decoded<Self>> {
        let workload = metadata.workload();
        let Metadata { meta, creation_timestamp, deletion_timestamp, labels, .. } = metadata;
        let claims = spec.volumes.iter().flat_map(|volume| &volume.persistent_volume_claim);
        let item = Self {
            namespace: meta.namespace.clone(),
            name: meta.name.clone(),
            labels,
            workload,
            claims: claims.map(|claim| claim.claim_name.clone()).collect(),
            demands: spec.into_demands(),
            refusal: status.condition("PodScheduled").and_then(|found| text::non_empty(&found.message)),
            created: super::time(creation_timestamp.as_deref()),
            deleting: deletion_timestamp.is_some(),
        };
        Some(Decoded { kind, meta, item })
    }
}

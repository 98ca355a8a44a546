//! What templates see as `cluster`: the settings that kubeadm stores in its ConfigMap.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::Object;
use crate::input::{Budget, InputError, Place, yaml};

/// Each with its place in the `ClusterConfiguration`, and a sample.
const ALL: [(&str, &str, &str); 5] = [
    ("pod_subnet", "/networking/podSubnet", "10.244.0.0/16"),
    ("service_subnet", "/networking/serviceSubnet", "10.96.0.0/12"),
    ("dns_domain", "/networking/dnsDomain", "cluster.local"),
    ("endpoint", "/controlPlaneEndpoint", "192.0.2.1:6443"),
    ("version", "/kubernetesVersion", "v1.34.0"),
];

/// One that kubeadm has not set is absent.
pub type Facts = BTreeMap<String, String>;

/// The facts that a rendering asked for, each with what it got.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Used(pub BTreeMap<String, Option<String>>);

impl Used {
    pub fn of(names: impl IntoIterator<Item = &'static str>, facts: &Facts) -> Self {
        Self(names.into_iter().map(|name| (name.into(), facts.get(name).cloned())).collect())
    }

    pub fn are_among(&self, facts: &Facts) -> bool {
        self.0.iter().all(|(name, value)| facts.get(name) == value.as_ref())
    }
}

pub fn names() -> [&'static str; 5] {
    ALL.map(|(name, ..)| name)
}

/// For finding a template's faults before there is a cluster. What is rendered with these is never sent.
pub fn samples() -> Facts {
    ALL.into_iter().map(|(name, _, sample)| (name.into(), sample.into())).collect()
}

pub fn address() -> ObjectRef {
    ApiResource::namespaced("v1", "ConfigMap", "configmaps").object("kube-system", "kubeadm-config")
}

pub fn read(configmap: &Object) -> Result<Facts, InputError> {
    let place = Place::named(format!("the ClusterConfiguration in {}", address()));
    let documents =
        yaml::published(configmap.text("/data/ClusterConfiguration"), &place, &Budget::default())?;
    let (_, settings) = documents.first().ok_or_else(|| place.error("it is missing"))?;
    let fact = |pointer| settings.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
    Ok(ALL.into_iter().filter_map(|(name, pointer, _)| Some((name.into(), fact(pointer)?.into()))).collect())
}

//! What templates see as `cluster`: the settings that kubeadm stores in its ConfigMap.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::Object;
use crate::input::yaml::{self, Dialect};
use crate::input::{Budget, InputError, Place};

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
    Ok(of_settings(settings))
}

fn of_settings(settings: &Value) -> Facts {
    let fact = |pointer| settings.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
    ALL.into_iter().filter_map(|(name, pointer, _)| Some((name.into(), fact(pointer)?.into()))).collect()
}

/// The facts that `kubeadm init --config` would store for this file. It also takes kubeadm's ConfigMap, as kubectl prints it.
pub fn of_file(text: &str, file: &Place) -> Result<Facts, InputError> {
    let documents = yaml::read(text, Dialect::Kubernetes, file, &Budget::default())?;
    let of_kind = |kind: &str| {
        let mut found =
            documents.iter().filter(|(_, document)| document.get("kind").is_some_and(|own| own == kind));
        match (found.next(), found.next()) {
            (_, Some((line, _))) => Err(file.line(*line).error(format!("this is a second {kind}"))),
            (first, None) => Ok(first),
        }
    };
    let init = of_kind("InitConfiguration")?;
    let (line, settings) = match (of_kind("ClusterConfiguration")?, of_kind("ConfigMap")?) {
        (Some((line, settings)), _) => (*line, settings),
        (None, Some((_, configmap))) => {
            return read(&Object(configmap.clone())).map_err(|error| file.error(error));
        }
        (None, None) if init.is_some() => (1, &Value::Null),
        (None, None) => {
            return Err(file.error("it has no ClusterConfiguration; give the file of kubeadm init --config"));
        }
    };
    let is_misfit = |pointer: &&str| {
        settings.pointer(pointer).is_some_and(|value| !value.is_string() && !value.is_null())
    };
    if let Some(pointer) = ALL.into_iter().map(|(_, pointer, _)| pointer).find(is_misfit) {
        return Err(file.line(line).error(format!(
            "in this document, {} must be text",
            pointer.trim_start_matches('/').replace('/', ".")
        )));
    }
    let port = init.and_then(|(_, init)| init.pointer("/localAPIEndpoint/bindPort")?.as_u64());
    Ok(with_kubeadms_defaults(of_settings(settings), port.filter(|port| *port > 0).unwrap_or(6443)))
}

fn with_kubeadms_defaults(mut facts: Facts, port: u64) -> Facts {
    facts.entry("service_subnet".into()).or_insert("10.96.0.0/12".into());
    facts.entry("dns_domain".into()).or_insert("cluster.local".into());
    // Only kubeadm can tell what a label such as `stable-1` stands for.
    let version = facts.remove("version").map(|version| version.trim_start_matches('v').to_owned());
    let version = version.filter(|version| version.parse::<semver::Version>().is_ok());
    facts.extend(version.map(|version| ("version".into(), format!("v{version}"))));
    match facts.get_mut("endpoint") {
        Some(host) if host.parse::<Ipv6Addr>().is_ok() => *host = format!("[{host}]:{port}"),
        Some(host) if !host.contains(':') => *host = format!("{host}:{port}"),
        _ => {}
    }
    facts
}

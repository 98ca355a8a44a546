//! A type and perhaps a name, as a user writes them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::scheduling::label::is_dns_subdomain;
use crate::scheduling::{deserialize_from_str, serialize_as_text};

/// Those of the built-in types, for when there is no server to ask.
const SHORT_NAMES: [(&str, &str); 21] = [
    ("cj", "CronJob"),
    ("cm", "ConfigMap"),
    ("crd", "CustomResourceDefinition"),
    ("crds", "CustomResourceDefinition"),
    ("deploy", "Deployment"),
    ("ds", "DaemonSet"),
    ("hpa", "HorizontalPodAutoscaler"),
    ("ing", "Ingress"),
    ("limits", "LimitRange"),
    ("netpol", "NetworkPolicy"),
    ("no", "Node"),
    ("ns", "Namespace"),
    ("pc", "PriorityClass"),
    ("pdb", "PodDisruptionBudget"),
    ("po", "Pod"),
    ("pv", "PersistentVolume"),
    ("pvc", "PersistentVolumeClaim"),
    ("sa", "ServiceAccount"),
    ("sc", "StorageClass"),
    ("sts", "StatefulSet"),
    ("svc", "Service"),
];

/// One object, as a table names it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Target {
    pub resource: ResourceName,
    pub namespace: String,
    pub name: String,
}

impl Target {
    pub fn new(resource: Option<&ResourceName>, namespace: Option<&str>) -> Option<Self> {
        let namespace = namespace.unwrap_or("default").into();
        Some(Self { resource: resource?.clone(), namespace, name: resource?.name.clone()? })
    }

    /// As far as can be told without the server.
    pub fn is_same(&self, other: &Self) -> bool {
        let [one, another] = [self, other].map(|target| target.resource.bare_kind());
        (&self.namespace, &self.name) == (&other.namespace, &other.name)
            && (self.resource.is_kind(another) || other.resource.is_kind(one))
    }
}

/// `TYPE[.GROUP][/NAME]`, as kubectl takes it.
#[derive(Debug, Clone)]
pub struct ResourceName {
    /// In lower case: a kind, a plural or a short name.
    pub kind: String,
    pub name: Option<String>,
}

impl FromStr for ResourceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').map_or((text, None), |(kind, name)| (kind, Some(name)));
        let kind = kind.to_lowercase();
        if !is_dns_subdomain(&kind)
            || name.is_some_and(|name| name.is_empty() || name.contains(['/', '%', ' ']))
        {
            return Err(format!(
                "bad resource {text:?}: write TYPE/NAME, such as deployment/coredns, or TYPE with a selector"
            ));
        }
        Ok(Self { kind, name: name.map(str::to_owned) })
    }
}
deserialize_from_str!(ResourceName, "a resource, such as \"deployment/coredns\"");
serialize_as_text!(ResourceName);

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        self.name.iter().try_for_each(|name| write!(f, "/{name}"))
    }
}

impl ResourceName {
    /// Without its group, and with a short name spelt out.
    fn bare_kind(&self) -> &str {
        let typed = self.kind.split('.').next().unwrap_or_default();
        SHORT_NAMES.into_iter().find(|(short, _)| *short == typed).map_or(typed, |(_, kind)| kind)
    }

    /// As far as can be told without the server.
    pub fn is_kind(&self, kind: &str) -> bool {
        let plurals = [format!("{kind}s"), format!("{kind}es"), format!("{}ies", kind.trim_end_matches('y'))];
        let typed = self.bare_kind();
        kind.eq_ignore_ascii_case(typed) || plurals.iter().any(|plural| plural.eq_ignore_ascii_case(typed))
    }

    /// True too if it names no group, or only the start of this one.
    pub fn is_in_group(&self, group: &str) -> bool {
        let Some((_, qualifier)) = self.kind.split_once('.') else { return true };
        group.starts_with(qualifier)
            || qualifier
                .split_once('.')
                .is_some_and(|(version, rest)| version.starts_with('v') && rest == group)
    }

    /// The kind, if it is one of the three that have a rollout.
    pub fn workload(&self) -> Option<&'static str> {
        let kind =
            self.kind.strip_suffix(".apps").map_or(self.kind.as_str(), |kind| kind.trim_end_matches(".v1"));
        match kind {
            "deploy" | "deployment" | "deployments" => Some("Deployment"),
            "ds" | "daemonset" | "daemonsets" => Some("DaemonSet"),
            "sts" | "statefulset" | "statefulsets" => Some("StatefulSet"),
            _ => None,
        }
    }
}

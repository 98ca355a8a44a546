//! Which object a manifest stands for, and what follows from its kind.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::schema::Type;
use crate::config::{self, ResourceName, Target};

/// The groups that Kubernetes serves itself, apart from those in [`SUFFIXED_GROUPS`].
const PLAIN_GROUPS: [&str; 6] = ["", "apps", "autoscaling", "batch", "extensions", "policy"];
/// Each is followed by `.k8s.io`. Custom types have such groups too, so the ending alone says nothing.
const SUFFIXED_GROUPS: [&str; 20] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "auditregistration",
    "authentication",
    "authorization",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "internal.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "settings",
    "storage",
    "storagemigration",
];

/// The built-in kinds that have no namespace, for when there is no server to ask.
const GLOBAL_KINDS: [&str; 17] = [
    "APIService",
    "CSIDriver",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "FlowSchema",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "RuntimeClass",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
];

/// These, and the classes such as StorageClass, bear on how other objects are created. A token Secret is
/// deleted without its ServiceAccount, and a claim gets a new volume without its PersistentVolume.
const LOOKED_UP_KINDS: [&str; 10] = [
    "CSIDriver",
    "ClusterRole",
    "LimitRange",
    "NetworkPolicy",
    "PersistentVolume",
    "PodSecurityPolicy",
    "ResourceQuota",
    "Role",
    "ServiceAccount",
    "ServiceCIDR",
];

/// The same for every version of the type. The inventory has it as `GROUP/KIND/NAMESPACE/NAME`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Key {
    pub group: String,
    pub kind: String,
    /// As the manifest has it. It means nothing if the kind has no namespaces, which only the server knows.
    pub namespace: String,
    pub name: String,
}

/// This is the order that would be derived. That would call `memcmp`, which with AVX-512 is slow on an empty string, and
/// groups and namespaces are often empty.
impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_group = self.group.bytes().cmp(other.group.bytes());
        by_group
            .then_with(|| self.kind.cmp(&other.kind))
            .then_with(|| self.namespace.bytes().cmp(other.namespace.bytes()))
            .then_with(|| self.name.cmp(&other.name))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Key {
    pub fn of(ObjectRef { resource, namespace, name }: &ObjectRef) -> Self {
        let group = resource.group().into();
        Self { group, kind: resource.kind.clone(), namespace: namespace.clone(), name: name.clone() }
    }

    /// How the inventory knows a Helm release. The table is one of a site, which always names its release.
    pub fn of_release(table: &config::Helm) -> Self {
        let name = table.release("").into();
        Self { group: "helm.sh".into(), kind: "Release".into(), namespace: table.namespace().into(), name }
    }

    /// A record of format 1 does not name its release. If the files lack the step, its entry has this key.
    pub fn of_unnamed_release(step: &str) -> Self {
        Self { group: "helm.sh".into(), kind: "Release".into(), namespace: String::new(), name: step.into() }
    }

    /// For a release: how an object's entry and its summary name it.
    pub fn release_id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn is_release(&self) -> bool {
        self.is("helm.sh", "Release")
    }

    pub fn is_global(&self) -> bool {
        !self.is_custom() && GLOBAL_KINDS.contains(&self.kind.as_str())
    }

    /// In any namespace. A type without a name stands for all its objects.
    pub fn matches(&self, resource: &ResourceName) -> bool {
        resource.name.as_ref().is_none_or(|name| *name == self.name)
            && resource.is_kind(&self.kind)
            && resource.is_in_group(&self.group)
    }

    /// As far as can be told without the server.
    pub fn is_named_by(&self, Target { resource, namespace, name }: &Target) -> bool {
        self.name == *name
            && resource.is_kind(&self.kind)
            && resource.is_in_group(&self.group)
            && (self.namespace == *namespace || self.is_global())
    }

    /// Whether it stands for the object at that address.
    pub fn is_at(&self, ObjectRef { resource, namespace, name }: &ObjectRef) -> bool {
        (self.group.as_str(), &self.kind, &self.name) == (resource.group(), &resource.kind, name)
            && (!resource.namespaced || self.namespace == *namespace)
    }

    pub fn address(&self, resource: &ApiResource) -> ObjectRef {
        resource.object(&self.namespace, &self.name)
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    pub fn is_job(&self) -> bool {
        self.is("batch", "Job")
    }

    pub fn is_secret(&self) -> bool {
        self.is("", "Secret")
    }

    pub fn is_definition(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_custom(&self) -> bool {
        !PLAIN_GROUPS.contains(&self.group.as_str())
            && !self.group.strip_suffix(".k8s.io").is_some_and(|group| SUFFIXED_GROUPS.contains(&group))
    }

    /// How a strategic merge patch treats its fields. `None` if it takes a JSON merge patch.
    pub fn schema(&self, api_version: &str) -> Option<Type> {
        // 1.34 no longer has this kind. All its lists are replaced.
        (!self.is_custom() && self.kind != "PodSecurityPolicy")
            .then(|| Type::of_kind(api_version, &self.kind))
    }

    /// Objects are written wave by wave, so that each finds what the server or a controller looks up for it.
    pub fn wave(&self) -> u8 {
        match (self.group.as_str(), self.kind.as_str()) {
            // A webhook may have to see a custom resource.
            _ if self.is_custom() => 5,
            ("", "Namespace") | ("apiextensions.k8s.io", _) => 0,
            (_, kind) if LOOKED_UP_KINDS.contains(&kind) || kind.ends_with("Class") => 1,
            ("apps" | "batch", _) | ("", "Pod" | "ReplicationController") => 3,
            // The workloads serve these.
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => 4,
            _ => 2,
        }
    }

    /// Why an object of this kind is never deleted, if so.
    pub fn why_kept(&self) -> Option<&'static str> {
        match (self.group.as_str(), self.kind.as_str()) {
            _ if self.is_custom() => Some("that could make its operator delete other things"),
            _ if self.is_definition() => Some("that would delete its custom resources"),
            ("", "Namespace" | "Node") => Some("that would delete everything in it"),
            ("", "PersistentVolume" | "PersistentVolumeClaim") => Some("that would delete its data"),
            _ => None,
        }
    }
}

/// For an object whose type the server has not been asked about.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.to_lowercase(), self.name)
    }
}

impl From<Key> for String {
    fn from(Key { group, kind, namespace, name }: Key) -> Self {
        format!("{group}/{kind}/{namespace}/{name}")
    }
}

impl TryFrom<String> for Key {
    type Error = &'static str;

    /// From the right, as only the kind may hold a slash.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parts = text.split_once('/').and_then(|(group, rest)| {
            let (rest, name) = rest.rsplit_once('/')?;
            let (kind, namespace) = rest.rsplit_once('/')?;
            Some([group, kind, namespace, name].map(str::to_owned))
        });
        let [group, kind, namespace, name] = parts.ok_or("an object's key lacks a part")?;
        Ok(Self { group, kind, namespace, name })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_written_before_those_that_need_it() {
        let wave = |kind: &str| Key::try_from(format!("{kind}/default/a")).unwrap().wave();
        for (earlier, later) in [
            ("/Namespace", "/ServiceAccount"),
            ("/ServiceAccount", "/Secret"),
            ("storage.k8s.io/StorageClass", "/PersistentVolumeClaim"),
            ("/PersistentVolume", "/PersistentVolumeClaim"),
            ("/LimitRange", "/PersistentVolumeClaim"),
            ("/ResourceQuota", "/ConfigMap"),
            ("networking.k8s.io/IngressClass", "networking.k8s.io/Ingress"),
            ("rbac.authorization.k8s.io/Role", "rbac.authorization.k8s.io/RoleBinding"),
            ("rbac.authorization.k8s.io/ClusterRole", "rbac.authorization.k8s.io/ClusterRoleBinding"),
            ("scheduling.k8s.io/PriorityClass", "/Pod"),
            ("/Service", "apps/Deployment"),
            ("apps/Deployment", "admissionregistration.k8s.io/ValidatingWebhookConfiguration"),
            ("admissionregistration.k8s.io/ValidatingWebhookConfiguration", "x.test/GatewayClass"),
        ] {
            assert!(wave(earlier) < wave(later), "{earlier} before {later}");
        }
    }
}

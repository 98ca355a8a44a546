//! Taints, and patterns that name several of them, in kubectl's notation.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::label::{LabelKey, LabelValue, ROLE_KEYS};
use super::{deserialize_from_str, serialize_as_text};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    pub fn word(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::PreferNoSchedule => "PreferNoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

impl FromStr for Effect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let effects = [Self::NoSchedule, Self::PreferNoSchedule, Self::NoExecute];
        let known = effects.into_iter().find(|effect| effect.word() == text);
        known.ok_or_else(|| {
            format!("bad effect {text:?}: it must be NoSchedule, PreferNoSchedule or NoExecute")
        })
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: Effect,
    /// `timeAdded` and whatever comes later. A patch replaces the whole list, so we send it back.
    #[serde(flatten)]
    rest: BTreeMap<String, serde_json::Value>,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: Effect) -> Self {
        Self { key: key.to_owned(), value: value.to_owned(), effect, rest: BTreeMap::new() }
    }

    /// `key:Effect`. A node holds one taint for each.
    pub fn slot(&self) -> String {
        format!("{}:{}", self.key, self.effect)
    }

    pub fn displaces(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect && self.value != other.value
    }

    /// Whether it keeps new pods off the node.
    pub fn repels(&self) -> bool {
        self.effect != Effect::PreferNoSchedule
    }

    pub fn marks_control_plane(&self) -> bool {
        ROLE_KEYS.contains(&self.key.as_str())
    }

    /// Whether a controller sets and lifts it as the node comes, ails or goes.
    pub fn follows_node_state(&self) -> bool {
        let prefixes = [
            "node.kubernetes.io/",
            "node.cloudprovider.kubernetes.io/",
            "node.cluster.x-k8s.io/",
            "node.cilium.io/",
            "karpenter.sh/",
        ];
        prefixes.iter().any(|prefix| self.key.starts_with(prefix)) || self.key.ends_with("ClusterAutoscaler")
    }

    /// For a taint that follows the node's state: who lifts it and when, and what to do if that does not come.
    pub fn lifter(&self) -> Option<[&'static str; 2]> {
        Some(match self.key.strip_prefix("node.kubernetes.io/").unwrap_or(&self.key) {
            _ if !self.follows_node_state() => return None,
            "not-ready" | "unreachable" => [
                "the node controller lifts it once the node is Ready",
                "make the node Ready or, if it is, start kube-controller-manager",
            ],
            "unschedulable" => {
                ["the node controller lifts it once the node is uncordoned", "uncordon the node"]
            }
            "memory-pressure" | "disk-pressure" | "pid-pressure" => [
                "the node controller lifts it once the kubelet has room again",
                "free memory, disk or processes on the node",
            ],
            "network-unavailable" => [
                "the node controller lifts it once the node's network is set up",
                "start the network plugin, or the cloud's route controller",
            ],
            "out-of-service" => {
                ["only whoever set it lifts it", "remove that taint once the node is repaired"]
            }
            "node.cloudprovider.kubernetes.io/uninitialized" => [
                "the cloud-controller-manager lifts it once it has set the node up",
                "deploy the cloud provider's controller manager, tolerating that taint, or drop --cloud-provider=external from the kubelet and remove the taint",
            ],
            "node.cloudprovider.kubernetes.io/shutdown" => {
                ["the cloud-controller-manager lifts it once the machine runs again", "start the machine"]
            }
            "node.cilium.io/agent-not-ready" => [
                "Cilium's operator lifts it once its agent runs on the node",
                "install Cilium, or fix its agent",
            ],
            "node.cluster.x-k8s.io/uninitialized" => [
                "Cluster API lifts it once it has set the node's labels",
                "look at the node's Machine in the management cluster",
            ],
            _ => return None,
        })
    }

    pub fn with_prospect(&self) -> String {
        self.lifter().map_or_else(|| self.to_string(), |[who, _]| format!("{self} ({who})"))
    }
}

impl Ord for Taint {
    fn cmp(&self, other: &Self) -> Ordering {
        (&self.key, &self.value, self.effect).cmp(&(&other.key, &other.value, other.effect))
    }
}

impl PartialOrd for Taint {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Taint {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Taint {}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.as_str() {
            "" => write!(f, "{}:{}", self.key, self.effect),
            value => write!(f, "{}={value}:{}", self.key, self.effect),
        }
    }
}

/// `key[=value][:Effect]`. A part that is left out matches anything.
#[derive(Debug, Clone, PartialEq)]
pub struct TaintPattern {
    pub key: LabelKey,
    pub value: Option<LabelValue>,
    pub effect: Option<Effect>,
}

impl TaintPattern {
    pub fn matches(&self, taint: &Taint) -> bool {
        *self.key == taint.key
            && self.value.as_deref().is_none_or(|value| value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

impl FromStr for TaintPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        fn split(text: &str, at: char) -> (&str, Option<&str>) {
            text.split_once(at).map_or((text, None), |(head, tail)| (head, Some(tail)))
        }
        let parse = || {
            let (pair, effect) = split(text, ':');
            let (key, value) = split(pair, '=');
            let key = key.parse()?;
            let value = value.map(str::parse).transpose()?;
            Ok(Self { key, value, effect: effect.map(str::parse).transpose()? })
        };
        parse().map_err(|cause: String| format!("bad taint {text:?}: {cause}"))
    }
}
deserialize_from_str!(TaintPattern, "a taint as key[=value][:Effect]");
serialize_as_text!(TaintPattern);

impl fmt::Display for TaintPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.key)?;
        self.value.iter().try_for_each(|value| write!(f, "={value}"))?;
        self.effect.iter().try_for_each(|effect| write!(f, ":{effect}"))
    }
}

impl FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pattern: TaintPattern = text.parse()?;
        let lacks_effect = || format!("bad taint {text:?}: add an effect, as in {text}:NoSchedule");
        let effect = pattern.effect.ok_or_else(lacks_effect)?;
        Ok(Self::new(&pattern.key, pattern.value.as_deref().unwrap_or_default(), effect))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_kubectl_notation() {
        for (typed, shown) in [
            ("a=b:NoExecute", "a=b:NoExecute"),
            ("x.io/a:NoSchedule", "x.io/a:NoSchedule"),
            ("a=:PreferNoSchedule", "a:PreferNoSchedule"),
        ] {
            assert_eq!(typed.parse::<Taint>().unwrap().to_string(), shown);
        }
        for bad in ["a", "a=b", "a:noschedule", "=b:NoSchedule", "a=b=c:NoSchedule", "a:NoSchedule:x"] {
            assert!(bad.parse::<Taint>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_pattern_matches_on_the_parts_that_it_gives() {
        let taint: Taint = "a=b:NoSchedule".parse().unwrap();
        for (pattern, matches) in [
            ("a", true),
            ("a=b", true),
            ("a:NoSchedule", true),
            ("a=", false),
            ("a:NoExecute", false),
            ("b", false),
        ] {
            assert_eq!(pattern.parse::<TaintPattern>().unwrap().matches(&taint), matches, "{pattern}");
        }
    }

    #[test]
    fn unknown_fields_survive_a_round_trip() {
        let sent = serde_json::json!({"key": "a", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z", "new": 1});
        let taint: Taint = serde_json::from_value(sent.clone()).unwrap();
        assert_eq!(serde_json::to_value(taint).unwrap(), sent);
    }
}

//! Tolerations: which taints they let a pod onto, and for how long they let it stay.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::taint::{Effect, Taint, TaintPattern};

/// No key or value can be this, so it stands for all that no toleration names.
const OTHER: &str = "*";

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    #[serde(skip_serializing_if = "String::is_empty")]
    key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    operator: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    value: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    toleration_seconds: Option<i64>,
}

impl Toleration {
    pub fn of_all() -> Self {
        Self { operator: "Exists".into(), ..Self::default() }
    }

    pub fn of(key: &str, value: Option<&str>, effect: Option<Effect>) -> Self {
        Self {
            key: key.into(),
            operator: if value.is_some() { "Equal" } else { "Exists" }.into(),
            value: value.unwrap_or_default().into(),
            effect: effect.map(Effect::word).unwrap_or_default().into(),
            toleration_seconds: None,
        }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect.word())
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                "Gt" => self.compare(taint) == Some(Ordering::Greater),
                "Lt" => self.compare(taint) == Some(Ordering::Less),
                operator => operator == "Exists",
            }
    }

    /// How the taint's value compares with this one.
    fn compare(&self, taint: &Taint) -> Option<Ordering> {
        Some(whole_number(&taint.value)?.cmp(&whole_number(&self.value)?))
    }

    /// Admission gives these two to every pod that lacks them.
    pub fn is_default(&self) -> bool {
        self.toleration_seconds == Some(300) && NODE_LOSS.contains(&self.key.as_str())
    }
}

/// To Kubernetes, `+1` and `01` are no numbers.
fn whole_number(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

impl From<&TaintPattern> for Toleration {
    fn from(pattern: &TaintPattern) -> Self {
        Self::of(&pattern.key, pattern.value.as_deref(), pattern.effect)
    }
}

/// What a taint does to a pod.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    Evicts,
    EvictsAfter(i64),
    KeepsOff,
}

/// Only the first toleration that matches sets the time, as in the taint manager.
pub fn harm(tolerations: &[Toleration], taint: &Taint) -> Option<Harm> {
    match (taint.effect, tolerations.iter().find(|toleration| toleration.tolerates(taint))) {
        (Effect::NoSchedule, None) => Some(Harm::KeepsOff),
        (Effect::NoExecute, None) => Some(Harm::Evicts),
        (Effect::NoExecute, Some(first)) => first
            .toleration_seconds
            .map(|seconds| if seconds > 0 { Harm::EvictsAfter(seconds) } else { Harm::Evicts }),
        _ => None,
    }
}

/// Whether no taint that `wanted` tolerates can harm a pod with `tolerations`. Taints differ only
/// in what some toleration names, so trying those, the numbers beside a bound and one other is trying all.
pub fn cover(tolerations: &[Toleration], wanted: &Toleration) -> bool {
    let named = tolerations.iter().chain([wanted]).map(|one| (&*one.key, &*one.value));
    let (keys, mut values): (Vec<_>, Vec<_>) = named.chain([(OTHER, OTHER)]).unzip();
    let bounds = tolerations.iter().filter(|toleration| matches!(&*toleration.operator, "Gt" | "Lt"));
    let bounds = bounds.filter_map(|toleration| whole_number(&toleration.value));
    let beside =
        Vec::from_iter(bounds.flat_map(|bound| [-1, 1].map(|step| bound.saturating_add(step).to_string())));
    values.extend(beside.iter().map(String::as_str));
    let pairs = keys.iter().flat_map(|key| values.iter().map(move |value| (key, value)));
    let mut taints = pairs.flat_map(|(key, value)| {
        [Effect::NoSchedule, Effect::NoExecute].map(|effect| Taint::new(key, value, effect))
    });
    taints.all(|taint| !wanted.tolerates(&taint) || harm(tolerations, &taint).is_none())
}

const NODE_LOSS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// A DaemonSet's own tolerations, and those that its controller gives its pods.
pub fn of_daemon(own: &[Toleration], host_network: bool) -> Vec<Toleration> {
    let pressures = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"];
    let pressures = pressures.into_iter().chain(host_network.then_some("network-unavailable"));
    let added = pressures
        .map(|name| Toleration::of(&format!("node.kubernetes.io/{name}"), None, Some(Effect::NoSchedule)));
    let mut all = own.to_vec();
    for added in added.chain(NODE_LOSS.map(|key| Toleration::of(key, None, Some(Effect::NoExecute)))) {
        match all.iter_mut().find(|own| Toleration { toleration_seconds: None, ..(**own).clone() } == added) {
            Some(own) => *own = added,
            None => all.push(added),
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(tolerations: Value) -> Vec<Toleration> {
        serde_json::from_value(tolerations).unwrap()
    }

    fn timed(key: &str, seconds: i64) -> Value {
        json!({ "key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds })
    }

    #[test]
    fn the_first_match_decides_how_long_a_pod_stays() {
        let all = json!({ "operator": "Exists" });
        let taint = "a=b:NoExecute".parse().unwrap();
        for (tolerations, expected) in [
            (json!([{ "key": "a" }]), Some(Harm::Evicts)),
            (json!([{ "key": "a", "value": "b" }]), None),
            (json!([timed("a", 5), all]), Some(Harm::EvictsAfter(5))),
            (json!([all, timed("a", 5)]), None),
            (json!([timed("", -1)]), Some(Harm::Evicts)),
        ] {
            assert_eq!(harm(&read(tolerations.clone()), &taint), expected, "{tolerations}");
        }
    }

    #[test]
    fn covering_all_takes_both_effects_and_no_time_limit() {
        let effect = |effect| json!({ "operator": "Exists", "effect": effect });
        for (tolerations, expected) in [
            (json!([]), false),
            (json!([effect("NoSchedule")]), false),
            (json!([effect("NoSchedule"), effect("NoExecute")]), true),
            (json!([timed("a", 5), effect("")]), false),
            (json!([effect(""), timed("a", 5)]), true),
        ] {
            assert_eq!(cover(&read(tolerations.clone()), &Toleration::of_all()), expected, "{tolerations}");
        }
    }

    #[test]
    fn gt_and_lt_compare_the_taints_value_with_theirs_as_whole_numbers() {
        for (operator, bound, value, expected) in [
            ("Gt", "900", "1000", true),
            ("Gt", "900", "900", false),
            ("Gt", "-1", "0", true),
            ("Lt", "10", "9", true),
            ("Lt", "10", "11", false),
            ("Lt", "10", "09", false),
            ("Lt", "+10", "9", false),
            ("Lt", "10", "", false),
            ("Gt", "1", "9223372036854775808", false),
        ] {
            let tolerations = read(json!([{ "key": "a", "operator": operator, "value": bound }]));
            let taint = Taint::new("a", value, Effect::NoSchedule);
            assert_eq!(harm(&tolerations, &taint).is_none(), expected, "{value} {operator} {bound}");
        }
        let timed = json!({ "key": "a", "operator": "Gt", "value": "5", "effect": "NoExecute", "tolerationSeconds": 1 });
        assert!(!cover(&read(json!([timed, { "operator": "Exists" }])), &Toleration::of_all()));
    }

    #[test]
    fn one_value_does_not_cover_a_whole_key() {
        let own = read(json!([{ "key": "a", "value": "b" }]));
        assert!(cover(&own, &Toleration::of("a", Some("b"), Some(Effect::NoExecute))));
        assert!(!cover(&own, &Toleration::of("a", None, None)));
    }

    #[test]
    fn the_daemonset_controller_lifts_the_time_limit_on_node_loss() {
        let pods = of_daemon(&read(json!([timed(NODE_LOSS[0], 5)])), false);
        assert_eq!(harm(&pods, &Taint::new(NODE_LOSS[0], "", Effect::NoExecute)), None);
        assert_eq!(harm(&pods, &Taint::new(NODE_LOSS[0], "", Effect::NoSchedule)), Some(Harm::KeepsOff));
    }
}

//! Label selectors: kubectl's `-l` notation, and the requirements in API objects.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use super::label::{LabelKey, LabelMap, LabelValue, ROLE_KEYS};
use super::{deserialize_from_str, serialize_as_text};
use crate::input::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

impl Requirement {
    pub fn equals(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), operator: Operator::In, values: vec![value.to_owned()] }
    }

    /// Whether an object whose label has this value, or none, meets the requirement.
    pub fn admits(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|v| v == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
        }
    }

    pub fn matches(&self, labels: &LabelMap) -> bool {
        self.admits(labels.get(&self.key).map(String::as_str))
    }

    /// A value that meets it, or `None` if the label should be absent.
    pub fn example(&self) -> Option<String> {
        let beside = |step| Some(self.values.first()?.parse::<i64>().ok()?.saturating_add(step).to_string());
        match self.operator {
            Operator::In => self.values.first().cloned(),
            Operator::Exists => Some(String::new()),
            Operator::NotIn | Operator::DoesNotExist => None,
            Operator::Gt => beside(1),
            Operator::Lt => beside(-1),
        }
    }

    /// Whether its label states a fact that relabelling cannot change: the host name, the zone, being
    /// a control plane, or what a cloud or a device plugin reports.
    pub fn is_about_machine(&self) -> bool {
        const REPORTERS: [&str; 8] = [
            "kubernetes.io",
            "node.openshift.io",
            "cloud.google.com",
            "eks.amazonaws.com",
            "kubernetes.azure.com",
            "karpenter.sh",
            "karpenter.k8s.aws",
            "nvidia.com",
        ];
        match self.key.split_once('/') {
            Some(("node-role.kubernetes.io", _)) => ROLE_KEYS.contains(&self.key.as_str()),
            Some((prefix, _)) => REPORTERS.iter().any(|reporter| prefix.ends_with(reporter)),
            None => false,
        }
    }
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let build = |key: &str, operator, values: &[&str]| {
            let values = values.iter().map(|value| Ok(value.trim().parse::<LabelValue>()?.to_string()));
            let key = key.trim().parse::<LabelKey>()?.to_string();
            Ok(Self { key, operator, values: values.collect::<Result<_, String>>()? })
        };
        if let Some((head, tail)) = text.split_once('(') {
            let values: Vec<_> = tail.strip_suffix(')').ok_or("a ')' is missing")?.split(',').collect();
            return match head.split_whitespace().collect::<Vec<_>>().as_slice() {
                [key, "in"] => build(key, Operator::In, &values),
                [key, "notin"] => build(key, Operator::NotIn, &values),
                _ => Err("write key in (a,b) or key notin (a,b)".into()),
            };
        }
        let signs = [
            ("!=", Operator::NotIn),
            ("==", Operator::In),
            ("=", Operator::In),
            (">", Operator::Gt),
            ("<", Operator::Lt),
        ];
        for (sign, operator) in signs {
            if let Some((key, value)) = text.split_once(sign) {
                if matches!(operator, Operator::Gt | Operator::Lt) && value.trim().parse::<i64>().is_err() {
                    return Err(format!("'{sign}' needs a whole number"));
                }
                return build(key, operator, &[value]);
            }
        }
        match text.strip_prefix('!') {
            Some(key) => build(key, Operator::DoesNotExist, &[]),
            None => build(text, Operator::Exists, &[]),
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let values = self.values.join(",");
        match (self.operator, self.values.len()) {
            (Operator::In, 1) => write!(f, "{key}={values}"),
            (Operator::NotIn, 1) => write!(f, "{key}!={values}"),
            (Operator::In, _) => write!(f, "{key} in ({values})"),
            (Operator::NotIn, _) => write!(f, "{key} notin ({values})"),
            (Operator::Exists, _) => write!(f, "{key}"),
            (Operator::DoesNotExist, _) => write!(f, "!{key}"),
            (Operator::Gt, _) => write!(f, "{key}>{values}"),
            (Operator::Lt, _) => write!(f, "{key}<{values}"),
        }
    }
}

/// All of its requirements must hold, so the empty selector matches everything.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    pub fn of(labels: &LabelMap) -> Self {
        Self(labels.iter().map(|(key, value)| Requirement::equals(key, value)).collect())
    }

    pub fn matches(&self, labels: &LabelMap) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let parts = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let requirements: Result<_, _> = parts.map(|part| part.trim().parse()).collect();
        requirements.map(Self).map_err(|cause| format!("bad selector {text:?}: {cause}"))
    }
}
deserialize_from_str!(Selector, "a selector, such as \"zone in (a,b),!spot\"");
serialize_as_text!(Selector);

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::join(&self.0, ","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduling::label::Labels;

    #[test]
    fn matches_as_kubectl_does_and_prints_back() {
        let labels: Labels = "zone=a,cores=8,bare=".parse().unwrap();
        for (typed, matches) in [
            ("", true),
            ("zone = a", true),
            ("zone==b", false),
            ("zone!=b,absent!=x", true),
            ("zone in (b, a),!absent", true),
            ("zone notin (a)", false),
            ("absent notin (a,b)", true),
            ("bare=", true),
            ("bare,cores>4,cores<9", true),
            ("zone>4", false),
            ("absent", false),
        ] {
            let selector: Selector = typed.parse().unwrap();
            assert_eq!(selector.matches(&labels), matches, "{typed}");
            assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }

    #[test]
    fn refuses_what_kubectl_refuses() {
        for bad in
            ["a=b,", ",", "a in b", "a in (b", "a is (b)", "a b", "a=b c", "a>x", "!a=b", "=b", "a===b"]
        {
            assert!(bad.parse::<Selector>().is_err(), "{bad}");
        }
    }
}

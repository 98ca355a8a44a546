//! Label keys and values, validated by Kubernetes' rules.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::{self, MapAccess, SeqAccess};

pub use super::label_map::LabelMap;
use super::{checked_string, deserialize_from_str};
use crate::input::text;

/// kubeadm uses each of these both as a label and as a taint.
pub const ROLE_KEYS: [&str; 2] = ["node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane"];

checked_string!(
    /// The key of a label or a taint.
    LabelKey, "a label or taint key", check_key
);
checked_string!(LabelValue, "a label value in quotes (and a key with dots in quotes too)", check_value);

pub fn is_dns_subdomain(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.split('.').all(|part| {
            part.starts_with(plain) && part.ends_with(plain) && part.chars().all(|c| plain(c) || c == '-')
        })
}

/// Whether `text` is not empty, and has only ASCII letters, digits and `marks`.
pub fn is_word(text: &str, marks: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn is_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63 && text.starts_with(plain) && text.ends_with(plain) && is_word(text, "-_.")
}

const NAME_RULE: &str =
    "at most 63 letters, digits, '-', '_' or '.', starting and ending with a letter or digit";

fn check_key(key: &str) -> Result<(), String> {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    if prefix.is_some_and(|prefix| !is_dns_subdomain(prefix)) {
        return Err(format!("bad key {key:?}: the part before '/' must be a lower-case DNS name"));
    }
    if !is_name(name) {
        return Err(format!("bad key {key:?}: its name must be {NAME_RULE}"));
    }
    Ok(())
}

fn check_value(value: &str) -> Result<(), String> {
    if value.is_empty() || is_name(value) {
        return Ok(());
    }
    Err(format!("bad value {value:?}: it must be empty or {NAME_RULE}"))
}

/// Valid labels, written as a table, as a list of `key=value` or as `key=value,key=value`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Labels(LabelMap);

impl Labels {
    pub fn insert(&mut self, key: &LabelKey, value: &LabelValue) -> Result<(), String> {
        match self.0.insert(key.to_string(), value.to_string()) {
            Some(earlier) if *earlier != **value => {
                Err(format!("label {key} is given as both {earlier:?} and \"{value}\""))
            }
            _ => Ok(()),
        }
    }

    pub fn are_on(&self, labels: &LabelMap) -> bool {
        self.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

impl std::ops::Deref for Labels {
    type Target = LabelMap;

    fn deref(&self) -> &LabelMap {
        &self.0
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::join(self.iter().map(|(key, value)| format!("{key}={value}")), ","))
    }
}

struct Pair(LabelKey, LabelValue);

impl FromStr for Pair {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) =
            text.split_once('=').ok_or_else(|| format!("bad label {text:?}: write key=value"))?;
        Ok(Self(key.trim().parse()?, value.trim().parse()?))
    }
}
deserialize_from_str!(Pair, "a label as key=value");

impl FromStr for Labels {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut labels = Self::default();
        for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
            let Pair(key, value) = pair.parse()?;
            labels.insert(&key, &value)?;
        }
        Ok(labels)
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: de::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(AnyForm)
    }
}

struct AnyForm;

impl<'de> de::Visitor<'de> for AnyForm {
    type Value = Labels;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("labels, such as { region = \"infra\" } or \"region=infra\"")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Labels, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut pairs: A) -> Result<Labels, A::Error> {
        let mut labels = Labels::default();
        while let Some(Pair(key, value)) = pairs.next_element()? {
            labels.insert(&key, &value).map_err(de::Error::custom)?;
        }
        Ok(labels)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Labels, A::Error> {
        let mut labels = Labels::default();
        while let Some((key, value)) = entries.next_entry()? {
            labels.insert(&key, &value).map_err(de::Error::custom)?;
        }
        Ok(labels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_the_qualified_name_rule() {
        for good in ["a", "A.b_c-D", "example.com/GPU", &"x".repeat(63)] {
            assert!(good.parse::<LabelKey>().is_ok(), "{good}");
        }
        for bad in
            ["", "/a", "a/", "a/b/c", "Example.com/a", "-a", "a-", "a b", "é", "a..b/c", &"x".repeat(64)]
        {
            assert!(bad.parse::<LabelKey>().is_err(), "{bad}");
        }
    }

    #[test]
    fn values_may_be_empty_but_hold_no_slash() {
        assert!("".parse::<LabelValue>().is_ok());
        assert!("a/b".parse::<LabelValue>().is_err());
    }

    #[test]
    fn one_key_cannot_have_two_values() {
        assert_eq!("b=2, a=".parse::<Labels>().unwrap().to_string(), "a=,b=2");
        assert!("a=1,a=2".parse::<Labels>().unwrap_err().contains("both"));
    }
}

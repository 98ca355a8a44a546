//! The path of a field in an object, as `ignore` takes it and as diffs and conflicts show it.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use super::resource_name::ResourceName;
use crate::input::text;
use crate::scheduling::label::is_word;
use crate::scheduling::{deserialize_from_str, serialize_as_text};

#[derive(Debug, Clone, PartialEq)]
pub enum Part {
    Key(String),
    Index(usize),
    /// The items of a list that have these values. `[*]` has none, and so stands for all.
    Items(Vec<(String, String)>),
}

/// Such as `spec.containers[name=web].image` or `data["config.yaml"]`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FieldPath(pub Vec<Part>);

impl FieldPath {
    pub fn child(&self, part: Part) -> Self {
        Self(self.0.iter().cloned().chain([part]).collect())
    }

    /// Whether `other` is this field or lies in it, in whichever item of a list.
    pub fn covers(&self, other: &Self) -> bool {
        other.keys().starts_with(&self.keys())
    }

    fn keys(&self) -> String {
        let key = |part: &Part| if let Part::Key(key) = part { format!("{key}.") } else { String::new() };
        self.0.iter().map(key).collect()
    }
}

/// A value as a selector of items has it: text without its quotes.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, part) in self.0.iter().enumerate() {
            match part {
                Part::Key(key) if is_word(key, "-_") => write!(f, "{}{key}", if at == 0 { "" } else { "." })?,
                Part::Key(key) => write!(f, "[{}]", Value::from(key.as_str()))?,
                Part::Index(index) => write!(f, "[{index}]")?,
                Part::Items(values) if values.is_empty() => f.write_str("[*]")?,
                Part::Items(values) => {
                    let typed = |word: &str| match is_word(word, "-_./:") {
                        true => word.to_owned(),
                        false => Value::from(word).to_string(),
                    };
                    let pair = |(key, value): &(String, String)| format!("{}={}", typed(key), typed(value));
                    write!(f, "[{}]", text::join(values.iter().map(pair), ","))?;
                }
            }
        }
        Ok(())
    }
}

/// Takes a word in quotes, or one that ends before any of `ends`, from the start of `rest`.
fn word(rest: &mut &str, ends: &[char]) -> Option<String> {
    let (word, length) = if rest.starts_with('"') {
        let mut words = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        (words.next()?.ok()?, words.byte_offset())
    } else {
        // A path in another dialect, such as `{.spec}` or `$.spec`, would match nothing.
        let is_odd = |c: char| c.is_whitespace() || "\"'{}$".contains(c);
        let word = rest.split(ends).next().filter(|word| !word.is_empty() && !word.contains(is_odd))?;
        (word.to_owned(), word.len())
    };
    *rest = rest.get(length..)?;
    Some(word)
}

fn skip(rest: &mut &str, mark: char) -> bool {
    rest.strip_prefix(mark).map(|after| *rest = after).is_some()
}

/// What stands between `[` and `]`.
fn bracketed(rest: &mut &str) -> Option<Part> {
    let is_quoted = rest.starts_with('"');
    let mut key = word(rest, &['=', ']'])?;
    if rest.starts_with(']') {
        return match key.as_str() {
            _ if is_quoted => Some(Part::Key(key)),
            "*" => Some(Part::Items(Vec::new())),
            index => index.parse().ok().map(Part::Index),
        };
    }
    let mut values = Vec::new();
    while skip(rest, '=') {
        values.push((key, word(rest, &[',', ']'])?));
        if !skip(rest, ',') {
            return Some(Part::Items(values));
        }
        key = word(rest, &['='])?;
    }
    None
}

fn parse_path(mut rest: &str) -> Option<FieldPath> {
    let mut parts = Vec::new();
    while !rest.is_empty() || parts.is_empty() {
        if skip(&mut rest, '[') {
            parts.push(bracketed(&mut rest)?);
            skip(&mut rest, ']').then_some(())?;
        } else {
            // The server's own messages start a path with a dot.
            (skip(&mut rest, '.') || parts.is_empty()).then_some(())?;
            parts.push(Part::Key(word(&mut rest, &['.', '[', ']'])?));
        }
    }
    Some(FieldPath(parts))
}

impl FromStr for FieldPath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse_path(text).ok_or("bad path of a field")
    }
}
deserialize_from_str!(FieldPath, "the path of a field");
serialize_as_text!(FieldPath);

/// One line of `ignore`: `[TYPE/[NAMESPACE/]NAME:]PATH`.
#[derive(Debug, Clone)]
pub struct Ignore {
    /// As it was written.
    pub line: String,
    object: Option<(ResourceName, Vec<String>)>,
    pub path: FieldPath,
}

impl Ignore {
    pub fn applies_to(&self, kind: &str, namespace: &str, name: &str) -> bool {
        let Some((resource, place)) = &self.object else { return true };
        resource.is_kind(kind) && (*place == [name] || *place == [namespace, name])
    }

    /// Whether it is for one object.
    pub fn is_scoped(&self) -> bool {
        self.object.is_some()
    }
}

impl FromStr for Ignore {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let bad = || {
            format!(
                "bad field {line:?}: write a path such as \"spec.replicas\" or \"deployment/web:spec.replicas\""
            )
        };
        // A name may hold a colon, and a key in brackets anything.
        let head = line.split(['[', '"']).next().unwrap_or_default();
        let (object, path) = match head.rfind(':').map(|at| line.split_at(at)) {
            None => (None, line),
            Some((object, path)) => {
                let (kind, place) = object.split_once('/').ok_or_else(bad)?;
                let place: Vec<_> = place.split('/').map(str::to_owned).collect();
                if place.len() > 2 || place.iter().any(String::is_empty) {
                    return Err(bad());
                }
                (Some((kind.parse().map_err(|_| bad())?, place)), path.trim_start_matches([':', ' ']))
            }
        };
        let path = parse_path(path).ok_or_else(bad)?;
        if !matches!(path.0.first(), Some(Part::Key(first)) if !first.contains('/')) {
            return Err(bad());
        }
        let is_identity = |field| parse_path(field).is_some_and(|field| path.covers(&field));
        if ["apiVersion", "kind", "metadata.name", "metadata.namespace"].into_iter().any(is_identity) {
            return Err(format!("{line:?} identifies the object, so it cannot be ignored"));
        }
        Ok(Self { line: line.into(), object, path })
    }
}
deserialize_from_str!(Ignore, "a field, such as \"spec.replicas\"");
serialize_as_text!(Ignore);

impl fmt::Display for Ignore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_that_is_shown_can_be_typed() {
        let mut rng = fastrand::Rng::with_seed(1);
        let word = |rng: &mut fastrand::Rng| {
            (0..rng.usize(..4))
                .map(|_| rng.choice("ab1.[]=,\"\\ :/*é\n".chars().collect::<Vec<_>>()).unwrap())
                .collect()
        };
        for _ in 0..2000 {
            let mut path = FieldPath(vec![Part::Key("spec".into())]);
            for _ in 0..rng.usize(..4) {
                path = path.child(match rng.u8(..3) {
                    0 => Part::Key(word(&mut rng)),
                    1 => Part::Index(rng.usize(..20)),
                    _ => {
                        Part::Items((0..rng.usize(..3)).map(|n| (format!("k{n}"), word(&mut rng))).collect())
                    }
                });
            }
            for scope in ["", "clusterrole/system:a:"] {
                assert_eq!(format!("{scope}{path}").parse::<Ignore>().unwrap().path, path, "{path}");
            }
        }
    }

    #[test]
    fn an_object_is_named_as_kubectl_or_our_status_names_it() {
        let applies = |line: &str| line.parse::<Ignore>().unwrap().applies_to("Deployment", "shop", "web");
        for scope in ["", "deployment/web:", "Deployments.apps/web: ", "deploy/shop/web:"] {
            assert!(applies(&format!("{scope}spec.replicas")), "{scope}");
        }
        for scope in ["deployment/db:", "statefulset/web:", "deployment/other/web:"] {
            assert!(!applies(&format!("{scope}spec.replicas")), "{scope}");
        }
    }

    #[test]
    fn what_is_no_path_is_refused() {
        for line in [
            "",
            "a..b",
            "{.spec.replicas}",
            "$.spec",
            "data['a']",
            "spec\u{a0}",
            "a.",
            "a[",
            "a[x]",
            "a[x=]",
            "a b",
            "web:a",
            "a/:b",
            "/spec/replicas",
            "metadata",
            "[0]",
        ] {
            assert!(line.parse::<Ignore>().is_err(), "{line}");
        }
    }
}

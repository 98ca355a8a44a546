//! `PATH[=VALUE]`, as `kubectl wait --for=jsonpath=` reads it. Only paths that aim at one value are taken.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::scheduling::{deserialize_from_str, serialize_as_text};

#[derive(Debug, Clone, PartialEq)]
enum Part {
    Key(String),
    /// A negative one counts from the end.
    Index(isize),
    /// `[*]`.
    Items,
    /// `.*`.
    Fields,
    /// `[?(@.type=="Ready")]`.
    Where(Vec<Part>, Value),
}

#[derive(Debug, Clone)]
pub struct JsonPath {
    written: String,
    /// The path as it was written.
    pub path: String,
    parts: Vec<Part>,
    /// Without one, any value will do.
    pub value: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Mismatch {
    Missing,
    Other(String),
    /// kubectl gives up at this, and at the next.
    Several(usize),
    NotPlain,
}

const FORMS: &str =
    r#"write {.a.b}, {.a[0]}, {.a[*].b} or {.a[?(@.b=="c")].d}, and then =VALUE unless any value will do"#;

impl FromStr for JsonPath {
    type Err = String;

    /// No error quotes the text, as its value may be a Secret's.
    fn from_str(text: &str) -> Result<Self, String> {
        let written = text.into();
        let text = text.strip_prefix("jsonpath=").unwrap_or(text);
        // An `==` belongs to a filter.
        let masked = text.replace("==", "..");
        let (path, value) = match Vec::from_iter(masked.match_indices('=')).as_slice() {
            [] => (text, None),
            [(at, _)] => (text.split_at(*at).0, Some(text.split_at(at + 1).1.trim_matches(['\'', '"']))),
            _ => return Err(format!("as for kubectl, a jsonpath may have only one single =; {FORMS}")),
        };
        if value == Some("") {
            return Err("the jsonpath has no value after its =".into());
        }
        // The quotes are the shell's.
        let path = enclosed(path, '\'', '\'').unwrap_or(path);
        let inner = enclosed(path, '{', '}').unwrap_or(path);
        let parts = parse(&format!(".{}", inner.strip_prefix('.').unwrap_or(inner)));
        let parts = parts.ok_or_else(|| format!("this jsonpath is not supported; {FORMS}"))?;
        Ok(Self { written, path: path.into(), parts, value: value.map(str::to_owned) })
    }
}
deserialize_from_str!(JsonPath, "a path and a value, such as \"{.status.phase}=Running\"");
serialize_as_text!(JsonPath);

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

fn enclosed(text: &str, open: char, close: char) -> Option<&str> {
    text.strip_prefix(open)?.strip_suffix(close)
}

fn parse(mut rest: &str) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    while !rest.is_empty() {
        if let Some(filter) = rest.strip_prefix("[?(@") {
            let (filter, after) = filter.split_once(")]")?;
            let (path, literal) = filter.split_once("==")?;
            let inner = parse(path.trim_end())?;
            inner.iter().all(|part| matches!(part, Part::Key(_) | Part::Index(_))).then_some(())?;
            parts.push(Part::Where(inner, parse_literal(literal.trim())?));
            rest = after;
        } else if let Some(bracket) = rest.strip_prefix('[') {
            let (inner, after) = bracket.split_once(']')?;
            match enclosed(inner, '\'', '\'') {
                // kubectl splits such a key at its dots too, and so would never find it.
                Some(key) => parts.extend(parse(&format!(".{key}")).filter(|parts| parts.len() == 1)?),
                None if inner == "*" => parts.push(Part::Items),
                None => parts.push(Part::Index(inner.parse().ok().filter(|_| !inner.starts_with('+'))?)),
            }
            rest = after;
        } else {
            parts.push(parse_key(&mut rest)?);
        }
    }
    Some(parts)
}

fn parse_key(rest: &mut &str) -> Option<Part> {
    let mut chars = rest.strip_prefix('.')?.chars();
    let mut key = String::new();
    while !chars.as_str().is_empty() && !chars.as_str().starts_with(['.', '[']) {
        key.push(match chars.next()? {
            '\\' => chars.next().filter(|c| !"\\{}".contains(*c))?,
            c if c.is_whitespace() || ",]$@{}'\"=()".contains(c) => return None,
            c => c,
        });
    }
    *rest = chars.as_str();
    match key.as_str() {
        "" => None,
        "*" => Some(Part::Fields),
        _ => Some(Part::Key(key)),
    }
}

fn parse_literal(text: &str) -> Option<Value> {
    match enclosed(text, '"', '"').or(enclosed(text, '\'', '\'')) {
        Some(inner) => {
            (!inner.contains(['\\', '"', '\'', '{', '}', '!', '<', '>', '='])).then(|| inner.into())
        }
        None => text.parse().ok().filter(|value: &Value| value.is_i64() || value.is_boolean()),
    }
}

fn find<'a>(parts: &[Part], root: &'a Value) -> Vec<&'a Value> {
    let step = |value: &'a Value, part: &Part| -> Vec<&'a Value> {
        let items = value.as_array().map_or(&[][..], Vec::as_slice);
        match part {
            Part::Key(key) => Vec::from_iter(value.get(key)),
            Part::Index(at) => {
                let at = usize::try_from(*at).ok().or(items.len().checked_add_signed(*at));
                Vec::from_iter(at.and_then(|at| items.get(at)))
            }
            Part::Items => items.iter().collect(),
            Part::Fields => value.as_object().into_iter().flat_map(|map| map.values()).chain(items).collect(),
            Part::Where(path, literal) => items.iter().filter(|item| find(path, item) == [literal]).collect(),
        }
    };
    let descend = |found: Vec<_>, part| found.into_iter().flat_map(|value| step(value, part)).collect();
    parts.iter().fold(vec![root], descend)
}

/// As Go's `%v` prints it.
fn printed(value: &Value) -> Result<String, Mismatch> {
    Ok(match value {
        Value::Array(_) | Value::Object(_) => return Err(Mismatch::NotPlain),
        Value::Null => "<nil>".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    })
}

impl JsonPath {
    pub fn check(&self, object: &Value) -> Result<(), Mismatch> {
        match (find(&self.parts, object).as_slice(), &self.value) {
            ([], _) => Err(Mismatch::Missing),
            ([_], None) => Ok(()),
            ([found], Some(wanted)) => match printed(found)? {
                found if found.trim() == wanted.trim() => Ok(()),
                found => Err(Mismatch::Other(found)),
            },
            (several, _) => Err(Mismatch::Several(several.len())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_taken_or_refused_without_a_panic() {
        let pieces =
            ["{", "}", ".", "a", "é", "[", "]", "[?(@", ")]", "==", "=", "'", "\"", "*", "-1", "\\", " "];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut taken = 0;
        for _ in 0..20_000 {
            let text = String::from_iter((0..rng.usize(..9)).map(|_| rng.choice(pieces).unwrap()));
            if let Ok(path) = text.parse::<JsonPath>() {
                taken += 1;
                assert_eq!(path.check(&serde_json::json!({})), Err(Mismatch::Missing), "{text}");
            }
        }
        assert!(taken > 500, "{taken}");
    }
}

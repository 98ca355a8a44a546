//! A merge patch of YAML or JSON that is held as text. Only the fields that change are rewritten, so comments, order and
//! layout stay.

use std::ops::Range;

use granit_parser::{Event, Parser, Span, StructureStyle};
use serde_json::{Map, Value, json};

use crate::input::yaml;
use crate::template;

const NOT_IN_PLACE: &str =
    "it cannot be changed in place, as with an anchor or a merge key; use regexp and replace";

/// No error quotes the text, which may be a Secret's. The text is parsed again after each field, while `has_time` allows that.
pub fn merge(text: &str, patch: &Value, has_time: &dyn Fn() -> Result<(), String>) -> Result<String, String> {
    if let Some(rest) = text.strip_prefix('\u{feff}') {
        return merge(rest.trim_start_matches('\u{feff}'), patch, has_time)
            .map(|edited| format!("\u{feff}{edited}"));
    }
    let mut current = parse(text)?;
    let mut wanted = current.clone();
    // Through the same reader, so that equal values compare as equal.
    json_patch::merge(&mut wanted, &parse(&template::to_yaml(patch)?)?);
    let mut text = text.to_owned();
    while current != wanted {
        has_time()?;
        let (range, replacement) = next_edit(&text, &current, &wanted).ok_or(NOT_IN_PLACE)?;
        let replacement = if text.contains("\r\n") { replacement.replace('\n', "\r\n") } else { replacement };
        text.replace_range(range, &replacement);
        current = parse(&text).ok().filter(|edited| *edited != current).ok_or(NOT_IN_PLACE)?;
    }
    Ok(text)
}

fn parse(text: &str) -> Result<Value, String> {
    let documents = yaml::embedded(text).map_err(|error| {
        format!(
            "line {} is no YAML or JSON; for other text, use regexp and replace",
            error.place.line_number().unwrap_or(1)
        )
    });
    match <[_; 1]>::try_from(documents?) {
        Ok([(_, map)]) if map.is_object() => Ok(map),
        Err(none) if none.is_empty() => Ok(json!({})),
        _ => Err("it is not one map of YAML or JSON; for other text, use regexp and replace".into()),
    }
}

/// Where a value stands in the text.
struct Node {
    range: Range<usize>,
    /// Only a map has any.
    fields: Vec<Field>,
    is_in_brackets: bool,
}

struct Field {
    key: String,
    start: usize,
    after_colon: usize,
    value: Node,
}

impl Field {
    fn end(&self) -> usize {
        self.value.range.end.max(self.after_colon)
    }
}

type Edit = (Range<usize>, String);

/// Reads the node that starts with `first`. [`parse`] has limited the depth.
fn read_node<'a>(
    text: &str,
    first: (Event<'a>, Span),
    events: &mut impl Iterator<Item = (Event<'a>, Span)>,
) -> Option<Node> {
    let (event, span) = first;
    let Range { start, end } = span.byte_range()?;
    let (is_map, style) = match event {
        Event::MappingStart(style, ..) => (true, style),
        Event::SequenceStart(style, ..) => (false, style),
        // A value that is left out is reported at some place near it.
        _ if event.scalar().is_some_and(|(value, _)| value.is_empty() || value == "~")
            && !text.get(start..end)?.starts_with(['~', '"', '\'', '|', '>']) =>
        {
            return Some(Node { range: 0..0, fields: Vec::new(), is_in_brackets: false });
        }
        _ => {
            let range = start..start + text.get(start..end)?.trim_end().len();
            return Some(Node { range, fields: Vec::new(), is_in_brackets: false });
        }
    };
    let mut node =
        Node { range: start..start, fields: Vec::new(), is_in_brackets: style == StructureStyle::Flow };
    loop {
        let next = events.next()?;
        if matches!(next.0, Event::MappingEnd | Event::SequenceEnd) {
            node.range.end =
                if node.is_in_brackets { next.1.byte_range()?.start + 1 } else { node.range.end };
            return Some(node);
        }
        let key = next.0.scalar().map(|(key, _)| key.to_owned());
        let child = read_node(text, next, events)?;
        node.range.end = node.range.end.max(child.range.end);
        if is_map {
            let after_colon = child.range.end + text.get(child.range.end..)?.find(':')? + 1;
            let field = Field {
                key: key?,
                start: child.range.start,
                after_colon,
                value: read_node(text, events.next()?, events)?,
            };
            node.range.end = field.end();
            node.fields.push(field);
        }
    }
}

fn next_edit(text: &str, current: &Value, wanted: &Value) -> Option<Edit> {
    let mut events = Parser::new_from_str(text)
        .map_while(Result::ok)
        .filter(|(event, _)| !matches!(event, Event::Comment(..)));
    let Some(first) = events.find(|(event, _)| matches!(event, Event::MappingStart(..))) else {
        let line_end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        return Some((text.len()..text.len(), format!("{line_end}{}", template::to_yaml(wanted).ok()?)));
    };
    let root = read_node(text, first, &mut events)?;
    let edit = edit_in(text, &root, current.as_object()?, wanted.as_object()?);
    edit.or_else(|| {
        (root.fields.is_empty() || *wanted == json!({})).then(|| (root.range.clone(), wanted.to_string()))
    })
}

/// The edit for the first field that differs. Removals come last, so that the map never becomes empty.
fn edit_in(
    text: &str,
    map: &Node,
    current: &Map<String, Value>,
    wanted: &Map<String, Value>,
) -> Option<Edit> {
    let position = |key: &str| map.fields.iter().rposition(|field| field.key == key);
    let Some((key, value)) = wanted.iter().find(|(key, value)| current.get(*key) != Some(value)) else {
        let key = current.keys().find(|key| !wanted.contains_key(*key))?;
        return removal(text, map, position(key)?);
    };
    let Some(field) = position(key).and_then(|at| map.fields.get(at)) else {
        return addition(text, map, key, value);
    };
    let maps = current.get(key).and_then(Value::as_object).zip(value.as_object());
    match maps.filter(|(_, wanted)| !field.value.fields.is_empty() && !wanted.is_empty()) {
        Some((current, wanted)) => edit_in(text, &field.value, current, wanted),
        None if map.is_in_brackets && !field.value.range.is_empty() => {
            Some((field.value.range.clone(), value.to_string()))
        }
        None if map.is_in_brackets => Some((field.after_colon..field.end(), format!(" {value}"))),
        None => {
            // A comment after the old value would become a part of a text on several lines.
            let written = match value {
                Value::String(lines) if lines.contains('\n') => format!("k: {value}"),
                _ => as_block(text, field, "k", value)?,
            };
            Some((field.after_colon..field.end(), written.strip_prefix("k:")?.into()))
        }
    }
}

fn addition(text: &str, map: &Node, key: &str, value: &Value) -> Option<Edit> {
    let last = map.fields.last()?;
    if map.is_in_brackets {
        let before = text.get(..last.start)?;
        let space = before.get(before.trim_end().len()..)?.replace('\r', "");
        return Some((last.end()..last.end(), format!(",{space}{}: {value}", Value::from(key))));
    }
    let end = line_end(text, last.end());
    Some((end..end, format!("\n{}{}", indent(text, last), as_block(text, last, key, value)?)))
}

fn removal(text: &str, map: &Node, at: usize) -> Option<Edit> {
    let field = map.fields.get(at)?;
    let previous = at.checked_sub(1).and_then(|at| map.fields.get(at));
    let range = match (previous, map.fields.get(at + 1)) {
        (None, None) => return None,
        (_, Some(next)) if map.is_in_brackets => field.start..next.start,
        (Some(previous), None) if map.is_in_brackets => previous.end()..field.end(),
        _ => {
            line_start(text, field.start)
                ..text.get(field.end()..)?.find('\n').map_or(text.len(), |at| field.end() + at + 1)
        }
    };
    Some((range, String::new()))
}

/// `key: value` as YAML, with its later lines indented as the field `like` is. It has no line end.
fn as_block(text: &str, like: &Field, key: &str, value: &Value) -> Option<String> {
    let block = template::to_yaml(&json!({ key: value })).ok()?;
    Some(block.strip_suffix('\n')?.replace('\n', &format!("\n{}", indent(text, like))))
}

fn indent(text: &str, field: &Field) -> String {
    " ".repeat(field.start - line_start(text, field.start))
}

fn line_start(text: &str, at: usize) -> usize {
    text.get(..at).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1)
}

fn line_end(text: &str, at: usize) -> usize {
    text.get(at..).and_then(|rest| rest.find(['\r', '\n'])).map_or(text.len(), |end| at + end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(text: &str, patch: &Value) -> Result<String, String> {
        super::merge(text, patch, &|| Ok(()))
    }

    #[test]
    fn only_the_fields_of_the_patch_are_rewritten() {
        for (text, patch, expected) in [
            ("# top\na:   1  # one\nb: 'x'\n", json!({ "a": 2, "b": "x" }), "# top\na: 2  # one\nb: 'x'\n"),
            (
                "a:\n    b: 1 # é\n# end\nc: 2",
                json!({ "a": { "d": ["no"] } }),
                "a:\n    b: 1 # é\n    d:\n    - 'no'\n# end\nc: 2",
            ),
            (
                "a:\nb: {}\nc: |\n  x\n\nd: 1\n",
                json!({ "a": 1, "b": { "e": 1 }, "c": "y" }),
                "a: 1\nb:\n  e: 1\nc: 'y'\n\nd: 1\n",
            ),
            ("a:\n- 1\n- 2\nb:\n  c: 1\n", json!({ "a": null, "b": { "c": null } }), "b: {}\n"),
            ("a: 1\r\n", json!({ "b": { "c": 1.0 } }), "a: 1\r\nb:\r\n  c: 1.0\r\n"),
            ("\u{feff}y: 1\non: 1\n", json!({ "y": 2, "on": 2 }), "\u{feff}y: 2\non: 2\n"),
            (
                "{\n  \"a\": 1,\n  \"b\": {\"c\": 1}\n}\n",
                json!({ "a": null, "b": { "c": "x" }, "d": [1] }),
                "{\n  \"b\": {\"c\": \"x\"},\n  \"d\": [1]\n}\n",
            ),
            ("{}\n", json!({ "a": 1 }), "{\"a\":1}\n"),
            ("# nothing", json!({ "a": 1 }), "# nothing\na: 1\n"),
            ("a: 1\n", json!({ "a": null }), "{}\n"),
        ] {
            assert_eq!(merge(text, &patch).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn what_cannot_be_changed_in_place_is_refused() {
        for text in ["a: &x 1\nb: *x\n", "- a\n", "a: 1\n---\nb: 1\n", ".:53 {\n    errors\n}\n", "a: [\n"] {
            assert!(merge(text, &json!({ "a": 2 })).is_err(), "{text}");
        }
    }

    fn random(rng: &mut fastrand::Rng, depth: usize) -> Value {
        match rng.usize(if depth == 0 { 0..1 } else { usize::from(depth > 2)..5 }) {
            0 => (0..rng.usize(..4))
                .map(|_| (rng.choice(["a", "b", "é: #", "no"]).unwrap(), random(rng, depth + 1)))
                .collect(),
            1 => (0..rng.usize(..3)).map(|_| random(rng, depth + 2)).take(4 - depth.min(4)).collect(),
            2 if depth < 3 => random(rng, 0),
            _ => rng
                .choice([
                    json!(1),
                    json!(null),
                    json!(true),
                    json!(""),
                    json!("x: 'y'"),
                    json!("one\n two\n"),
                    json!("1"),
                ])
                .unwrap(),
        }
    }

    #[test]
    fn any_patch_of_yaml_or_json_gives_the_merged_value_and_changes_nothing_the_second_time() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1500 {
            let [mut value, patch] = [(); 2].map(|()| random(&mut rng, 0));
            let texts = [template::to_yaml(&value).unwrap(), value.to_string(), format!("{value:#}")];
            json_patch::merge(&mut value, &patch);
            for (at, text) in texts.iter().enumerate() {
                let edited = merge(text, &patch).unwrap_or_else(|cause| panic!("{cause}\n{text}\n{patch}"));
                assert_eq!(
                    if at == 0 { parse(&edited).unwrap() } else { edited.parse::<Value>().unwrap() },
                    value,
                    "{text}"
                );
                assert_eq!(merge(&edited, &patch), Ok(edited.clone()));
            }
        }
    }
}

//! YAML to JSON values, with the YAML 1.1 readings of kubectl and of Ansible: `0644` is octal and
//! `yes` is true. No error quotes the input, which may hold a Secret.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use serde_json::{Map, Number, Value, json};

use super::{InputError, Place};

const DEPTH_LIMIT: usize = 100;
/// What anchors and aliases may copy in one file, counting each value as 64 bytes plus its text.
const COPY_LIMIT_MIB: usize = 64;

/// The only key of a map that stands for a value with the tag `!vault` or `!unsafe`, as in Ansible's own JSON.
pub const VAULT: &str = "__ansible_vault";
pub const UNSAFE: &str = "__ansible_unsafe";
/// The same for the digits of a whole number that takes more than 64 bits.
pub const LARGE: &str = "__large_number";

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Kubernetes,
    Ansible,
    /// Ansible's, with [`UNSAFE`] and [`LARGE`].
    Variables,
}

#[derive(Clone)]
struct Tree {
    value: Value,
    weight: usize,
    height: usize,
}

struct Loader<'a> {
    events: Parser<'a, StrInput<'a>>,
    dialect: Dialect,
    file: &'a Place,
    line: usize,
    anchors: HashMap<usize, Tree>,
    copied: usize,
}

/// The documents that are not empty, each with its first line.
pub fn documents(text: &str, dialect: Dialect, file: &Place) -> Result<Vec<(usize, Value)>, InputError> {
    let mut loader = Loader {
        events: Parser::new_from_str(text),
        dialect,
        file,
        line: 1,
        anchors: HashMap::new(),
        copied: 0,
    };
    let mut documents = Vec::new();
    loop {
        match loader.next()? {
            Event::StreamEnd => return Ok(documents),
            Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => {}
            event => {
                let (line, value) = (loader.line, loader.tree(event, 0)?.value);
                documents.extend((!value.is_null()).then_some((line, value)));
            }
        }
    }
}

/// The same for one or more JSON values.
pub fn json_documents(text: &str, file: &Place) -> Result<Vec<(usize, Value)>, InputError> {
    let (mut values, mut documents) = (serde_json::Deserializer::from_str(text).into_iter(), Vec::new());
    let (mut line, mut counted) = (1, 0);
    while let Some(value) = values.next() {
        let value =
            value.map_err(|error| file.line(error.line()).error(format!("not valid JSON: {error}")))?;
        let span = text.get(counted..values.byte_offset()).unwrap_or_default();
        line += span.matches('\n').count();
        documents.push((line - span.trim_start().matches('\n').count(), value));
        counted = values.byte_offset();
    }
    Ok(documents)
}

/// One JSON or YAML document. Ansible tries them in that order too.
pub fn single_document(text: &str, dialect: Dialect, file: &Place) -> Result<Value, InputError> {
    let json = if dialect == Dialect::Variables { &mark_large(text) } else { text };
    let mut documents = json_documents(json, file).or_else(|_| documents(text, dialect, file))?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some((line, _))) => Err(file.line(line).error("Ansible reads only one document from a file")),
        (first, None) => Ok(first.map(|(_, value)| value).unwrap_or_default()),
    }
}

/// Bytes that did not decode are harmless in a comment, but in a value they would go into the cluster.
pub fn check_encoding(
    text: &str,
    first_line: usize,
    document: &Value,
    file: &Place,
) -> Result<(), InputError> {
    if !text.contains('\u{fffd}') || !document.to_string().contains('\u{fffd}') {
        return Ok(());
    }
    let damaged = text.lines().zip(1..).skip(first_line - 1).find(|(text, _)| text.contains('\u{fffd}'));
    Err(file
        .line(damaged.map_or(first_line, |(_, line)| line))
        .error("this is not UTF-8; save the file as UTF-8"))
}

/// Whether kubectl reads it as text when it has no quotes.
pub fn is_text_to_kubectl(text: &str) -> bool {
    plain(text, Dialect::Kubernetes).is_string()
}

impl<'a> Loader<'a> {
    fn error(&self, cause: impl std::fmt::Display) -> InputError {
        self.file.line(self.line).error(cause)
    }

    fn next(&mut self) -> Result<Event<'a>, InputError> {
        loop {
            match self.events.next_event() {
                None => return Ok(Event::StreamEnd),
                Some(Ok((Event::Comment(..) | Event::Anchor(..), _))) => {}
                Some(Ok((event, span))) => {
                    self.line = span.start.line();
                    return Ok(event);
                }
                Some(Err(error)) => {
                    // The parser's text can go on to name what it found, such as an alias.
                    let cause = error.info();
                    let cause = if cause.contains("anchor") || cause.contains("alias") {
                        "a bad anchor or alias"
                    } else {
                        &cause
                    };
                    return Err(self
                        .file
                        .line(error.marker().line())
                        .error(format!("not valid YAML: {cause}")));
                }
            }
        }
    }

    fn charge(&mut self, weight: usize) -> Result<(), InputError> {
        self.copied += weight;
        if self.copied > COPY_LIMIT_MIB << 20 {
            return Err(self.error(format!("aliases expand past the limit of {COPY_LIMIT_MIB} MiB")));
        }
        Ok(())
    }

    fn tree(&mut self, event: Event<'a>, depth: usize) -> Result<Tree, InputError> {
        let too_deep = |loader: &Self| loader.error(format!("nested past the limit of {DEPTH_LIMIT} levels"));
        if depth > DEPTH_LIMIT {
            return Err(too_deep(self));
        }
        let is_unsafe =
            self.dialect == Dialect::Variables && event.tag().is_some_and(|tag| tag.suffix() == "unsafe");
        let (mut tree, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let value = self.scalar(&text, style, tag.as_deref());
                (Tree { value, weight: 64 + text.len(), height: 0 }, anchor)
            }
            Event::SequenceStart(_, anchor, _) => (self.sequence(depth)?, anchor),
            Event::MappingStart(_, anchor, _) => (self.mapping(depth)?, anchor),
            Event::Alias(anchor) => {
                let tree = self
                    .anchors
                    .get(&anchor)
                    .cloned()
                    .ok_or_else(|| self.error("an alias refers to itself"))?;
                self.charge(tree.weight)?;
                return if depth + tree.height > DEPTH_LIMIT { Err(too_deep(self)) } else { Ok(tree) };
            }
            _ => return Err(self.error("not valid YAML")),
        };
        if is_unsafe {
            tree.value = json!({ UNSAFE: tree.value });
        }
        if anchor != 0 {
            self.charge(tree.weight)?;
            self.anchors.insert(anchor, tree.clone());
        }
        Ok(tree)
    }

    fn child(&mut self, event: Event<'a>, depth: usize, parent: &mut Tree) -> Result<Value, InputError> {
        let child = self.tree(event, depth + 1)?;
        (parent.weight, parent.height) = (parent.weight + child.weight, parent.height.max(child.height + 1));
        Ok(child.value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Tree, InputError> {
        let (mut tree, mut items) = (Tree { value: Value::Null, weight: 64, height: 0 }, Vec::new());
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Tree { value: items.into(), ..tree }),
                event => items.push(self.child(event, depth, &mut tree)?),
            }
        }
    }

    /// As in both tools, the last of two equal keys wins.
    fn mapping(&mut self, depth: usize) -> Result<Tree, InputError> {
        let (mut tree, mut fields) = (Tree { value: Value::Null, weight: 64, height: 0 }, Map::new());
        loop {
            let (key, merges) = match self.next()? {
                Event::MappingEnd => return Ok(Tree { value: fields.into(), ..tree }),
                event => {
                    let typed = event
                        .scalar()
                        .map(|(text, style)| (text.to_owned(), text == "<<" && style == ScalarStyle::Plain));
                    match self.child(event, depth, &mut tree)? {
                        Value::String(key) => typed.unwrap_or((key, false)),
                        // An unquoted `{{ jinja }}` reads as a map in the place of a key.
                        _ => typed.ok_or_else(|| {
                            self.error("a key must be text; is this a template that lacks quotes?")
                        })?,
                    }
                }
            };
            let event = self.next()?;
            match self.child(event, depth, &mut tree)? {
                value if !merges => drop(fields.insert(key, value)),
                Value::Array(bases) => {
                    bases.into_iter().try_for_each(|base| self.inherit(&mut fields, base))?
                }
                base => self.inherit(&mut fields, base)?,
            }
        }
    }

    fn inherit(&self, fields: &mut Map<String, Value>, base: Value) -> Result<(), InputError> {
        let Value::Object(base) = base else { return Err(self.error("<< must be given a map")) };
        for (key, value) in base {
            fields.entry(key).or_insert(value);
        }
        Ok(())
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Value {
        match tag.map(Tag::suffix) {
            // As `ansible-inventory --list` shows it, but without the cipher text.
            Some("vault" | "vault-encrypted") if self.dialect != Dialect::Kubernetes => json!({ VAULT: "" }),
            Some("int" | "float" | "bool" | "null") => plain(text, self.dialect),
            None if style == ScalarStyle::Plain => plain(text, self.dialect),
            _ => text.into(),
        }
    }
}

fn is_large(text: &str) -> bool {
    text.parse::<i128>().is_ok_and(|whole| whole.to_string() == text && i64::try_from(whole).is_err())
}

/// Marks each [`LARGE`] number in JSON, which its reader would round.
pub fn mark_large(json: &str) -> String {
    let (mut result, mut is_quoted, mut is_escaped) = (String::new(), false, false);
    for piece in json.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c)) {
        let word = piece.trim_end_matches([',', ']', '}', ' ', '\t', '\r', '\n']);
        match !is_quoted && is_large(word) {
            true => result.push_str(&piece.replace(word, &json!({ LARGE: word }).to_string())),
            false => result.push_str(piece),
        }
        let is_literal = is_escaped && piece.len() == 1;
        is_quoted ^= piece.ends_with('"') && !is_literal;
        is_escaped = piece.ends_with('\\') && !is_literal;
    }
    result
}

fn plain(text: &str, dialect: Dialect) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
        "y" | "Y" | "n" | "N" if dialect == Dialect::Kubernetes => text.eq_ignore_ascii_case("y").into(),
        _ if dialect == Dialect::Variables && is_large(text) => json!({ LARGE: text }),
        _ => number(text, dialect).map_or_else(|| text.into(), Value::Number),
    }
}

fn number(text: &str, dialect: Dialect) -> Option<Number> {
    let kubernetes = dialect == Dialect::Kubernetes;
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let digits =
        unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.').then(|| unsigned.replace('_', ""))?;
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let (radix, whole) = match digits.split_at_checked(2) {
        Some(("0x", rest)) => (16, rest),
        Some(("0b", rest)) => (2, rest),
        Some(("0o", rest)) if kubernetes => (8, rest),
        _ => (if digits.starts_with('0') { 8 } else { 10 }, digits.as_str()),
    };
    if let Ok(whole) = i64::from_str_radix(whole, radix) {
        return Some((sign * whole).into());
    }
    // Ansible wants a point in every float, and a sign in every exponent.
    let exponent = digits.split_once(['e', 'E']).map(|(_, exponent)| exponent);
    let is_float = kubernetes
        || (digits.contains('.') && exponent.is_none_or(|exponent| exponent.starts_with(['+', '-'])));
    let float = digits.parse::<f64>().ok().filter(|_| is_float)? * sign as f64;
    // kubectl writes 1e3 as 1000, which an integer field accepts.
    if kubernetes && float.fract() == 0.0 && float.abs() < 1e15 {
        Some((float as i64).into())
    } else {
        Number::from_f64(float)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str, dialect: Dialect) -> Result<Vec<(usize, Value)>, String> {
        documents(text, dialect, &Place::named("f")).map_err(|error| error.to_string())
    }

    #[test]
    fn scalars_are_read_as_each_tool_reads_them() {
        let text =
            "[0644, 0x10, 1_000, -3, 1.5, 1e3, yes, Off, y, '0644', !!str 1, 1.2.3, 10.0.0.1, ~, 500m, .]";
        let expect = |float: Value, y: Value| {
            json!([
                420, 16, 1000, -3, 1.5, float, true, false, y, "0644", "1", "1.2.3", "10.0.0.1", null,
                "500m", "."
            ])
        };
        assert_eq!(load(text, Dialect::Kubernetes).unwrap()[0].1, expect(json!(1000), json!(true)));
        assert_eq!(load(text, Dialect::Ansible).unwrap()[0].1, expect(json!("1e3"), json!("y")));
    }

    #[test]
    fn empty_documents_are_skipped_and_merge_keys_followed() {
        let text = "# c\n---\n---\na: &x {k: 1, l: 1}\nb: {l: 2, <<: *x}\n---\n# c\n";
        assert_eq!(
            load(text, Dialect::Ansible).unwrap(),
            [(4, json!({"a": {"k": 1, "l": 1}, "b": {"l": 2, "k": 1}}))]
        );
    }

    #[test]
    fn depth_through_aliases_counts_too() {
        let text: String = (1..200).map(|n| format!("k{n}: &a{n} [*a{}]\n", n - 1)).collect();
        assert!(
            load(&format!("k0: &a0 x\n{text}"), Dialect::Ansible)
                .unwrap_err()
                .contains("limit of 100 levels")
        );
    }

    #[test]
    fn errors_give_the_line_and_quote_nothing() {
        for text in [
            "a: 1\nb: *hunter2",
            "a: 1\nb: hunter2: x",
            "a: 1\nb: \"\\qhunter2\"",
            "a: 1\nb: {{ hunter2 }}",
            "a: 1\nb: !hunter2!x y",
        ] {
            let error = load(text, Dialect::Kubernetes).unwrap_err();
            assert!(error.starts_with("f:2: ") && !error.contains("hunter2"), "{error}");
        }
    }
}

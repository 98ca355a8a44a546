//! YAML and JSON, in and out. The emitter is a port of libyaml, which Ansible uses too.

use std::sync::LazyLock;

use fancy_regex::Regex;
use libyaml_safer::{Emitter, Encoding, Event, MappingStyle, ScalarStyle, SequenceStyle};
use minijinja::Value;
use minijinja::value::ValueKind;

use super::arguments::{self, bind, check_size, flag, given, is_list, limit, only, text};
use super::python::{self, JSON, Style};
use super::table::Table;
use crate::input::yaml::{self, Dialect};
use crate::input::{Budget, Place};
use crate::template::failure::{Result, refuse};

pub const FILTERS: Table = &[
    ("to_yaml", |_, args| to_yaml(args, 2, None)),
    ("to_nice_yaml", |_, args| to_yaml(args, 4, Some(false))),
    ("to_json", |_, args| to_json(args, None)),
    ("to_nice_json", |_, args| to_json(args, Some(4))),
    ("tojson", |_, args| {
        let [value, indent] = bind(args, ["value", "indent?"])?;
        let indent = limit(&indent)?;
        let separators = if indent.is_some() { (",", ": ") } else { JSON.separators };
        let json = Style { indent, sorts_keys: true, separators, ..JSON }.write(&value)?;
        // Jinja's own is safe in HTML.
        let escape = |json: String, c: char| json.replace(c, &format!("\\u{:04x}", u32::from(c)));
        Ok("<>&'".chars().fold(json, escape).into())
    }),
    ("from_json", |_, args| {
        let value = only(args)?;
        Ok(python::from_json(&yaml::json_value(text(&value)?).map_err(refuse)?))
    }),
    ("from_yaml", |_, args| {
        let value = only(args)?;
        let Some(text) = value.as_str() else { return Ok(value) };
        let json = yaml::single_document(text, Dialect::Variables, &Place::named(""), &Budget::default())
            .map_err(|error| refuse(error.cause))?;
        if json.to_string().contains(&format!("{{\"{}\":", yaml::VAULT)) {
            return Err(refuse(
                "it cannot decrypt a !vault value; list that file in vars_files, or encrypt all of it",
            ));
        }
        Ok(python::from_json(&json))
    }),
];

fn to_json(args: &[Value], nice_indent: Option<usize>) -> Result<Value> {
    let [value, indent, sort_keys, ensure_ascii, separators] =
        bind(args, ["value", "indent?", "sort_keys?", "ensure_ascii?", "separators?"])?;
    let indent = if indent.is_undefined() { nice_indent } else { limit(&indent)? };
    let marks = given(&separators).filter(|_| nice_indent.is_none()).map(arguments::items).transpose()?;
    let separators = match marks.as_deref() {
        Some([item, key]) => (text(item)?, text(key)?),
        Some(_) => return Err(refuse("separators must be two texts")),
        None if indent.is_some() => (",", ": "),
        None => JSON.separators,
    };
    let sorts_keys = flag(&sort_keys, nice_indent.is_some());
    let is_ascii = flag(&ensure_ascii, true);
    Style { indent, sorts_keys, is_ascii, separators, ..JSON }.write(&value).map(Value::from)
}

fn to_yaml(args: &[Value], default_indent: usize, flow: Option<bool>) -> Result<Value> {
    let [value, indent, width, flow_style, sort_keys, explicit_start] =
        bind(args, ["value", "indent?", "width?", "default_flow_style?", "sort_keys?", "explicit_start?"])?;
    let layout = Layout {
        indent: limit(&indent)?.unwrap_or(default_indent),
        width: if given(&width).is_some() { limit(&width)? } else { Some(80) },
        flow: if flow_style.is_undefined() { flow } else { given(&flow_style).map(Value::is_true) },
        sorts_keys: flag(&sort_keys, true),
        has_start: explicit_start.is_true(),
        is_for_kubectl: false,
    };
    let escape = |c: char| if is_escaped(c) { format!("\\U{:08X}", u32::from(c)) } else { c.into() };
    Ok(String::from_iter(layout.write(&value)?.chars().map(escape)).into())
}

/// By the libyaml that Ansible has, and not by its port.
fn is_escaped(c: char) -> bool {
    c > '\u{ffff}'
}

/// One document, which kubectl reads back as `json`.
pub fn manifest(json: &serde_json::Value) -> Result<String, String> {
    let layout = Layout { indent: 2, flow: Some(false), is_for_kubectl: true, ..Layout::default() };
    layout.write(&python::from_json(json)).map_err(|error| error.detail().unwrap_or_default().into())
}

#[derive(Default)]
struct Layout {
    indent: usize,
    width: Option<usize>,
    /// `None` puts only collections of plain values on one line.
    flow: Option<bool>,
    sorts_keys: bool,
    has_start: bool,
    is_for_kubectl: bool,
}

/// Whether YAML 1.1 would read the text as another type, if it had no quotes.
fn needs_quotes(text: &str) -> bool {
    const FORMS: [&str; 8] = [
        "|~|null|Null|NULL|<<|=",
        "yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
        "[-+]?(0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*(:[0-5]?[0-9])*)",
        r"([-+]?[0-9][0-9_]*\.|\.[0-9])[0-9_]*([eE][-+][0-9]+)?",
        r"[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+\.[0-9_]*",
        r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
        "[0-9]{4}-[0-9]{2}-[0-9]{2}",
        r"[0-9]{4}(-[0-9]{1,2}){2}([Tt]|[ \t]+)[0-9]{1,2}(:[0-9]{2}){2}(\.[0-9]*)?([ \t]*(Z|[-+][0-9]{1,2}(:[0-9]{2})?))?",
    ];
    static TYPED: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(&format!("^({})$", FORMS.join("|"))).ok());
    TYPED.as_ref().is_none_or(|typed| typed.is_match(text).unwrap_or(true))
}

impl Layout {
    fn write(&self, value: &Value) -> Result<String> {
        let mut output = Vec::new();
        let mut emitter = Emitter::new();
        emitter.set_output_string(&mut output);
        emitter.set_unicode(true);
        emitter.set_indent(self.indent.try_into().unwrap_or_default());
        emitter.set_width(self.width.and_then(|width| width.try_into().ok()).unwrap_or(-1));
        let mut size = 0;
        let mut emit = |event, length: usize| {
            size += length + 8;
            check_size(size)?;
            emitter.emit(event).map_err(|_| refuse("it cannot be written as YAML"))
        };
        emit(Event::stream_start(Encoding::Utf8), 0)?;
        emit(Event::document_start(None, &[], !self.has_start), 0)?;
        self.node(value, 0, &mut emit)?;
        emit(Event::document_end(true), 0)?;
        emit(Event::stream_end(), 0)?;
        drop(emitter);
        String::from_utf8(output).map_err(|error| refuse(error.utf8_error().to_string()))
    }

    fn node(
        &self,
        value: &Value,
        depth: usize,
        emit: &mut dyn FnMut(Event, usize) -> Result<()>,
    ) -> Result<()> {
        let is_map = value.kind() == ValueKind::Map;
        if !is_map && !is_list(value) {
            let (text, is_plain) = self.scalar(value)?;
            let style = match self.is_for_kubectl {
                true if text.contains(yaml::OLD_BREAKS) => ScalarStyle::DoubleQuoted,
                true if text.contains('\n') => ScalarStyle::Literal,
                false if text.contains(is_escaped) => ScalarStyle::DoubleQuoted,
                _ => ScalarStyle::Plain,
            };
            return emit(Event::scalar(None, None, &text, is_plain, true, style), text.len() + depth * 9);
        }
        let children = if is_map {
            let mut pairs = arguments::pairs(value)?;
            if self.sorts_keys {
                pairs.sort_by(|(one, _), (other, _)| one.cmp(other));
            }
            pairs.into_iter().flat_map(<[_; 2]>::from).collect()
        } else {
            arguments::items(value)?
        };
        let is_flow = self.flow.unwrap_or_else(|| children.iter().all(|child| child.as_object().is_none()));
        let (start, end) = if is_map {
            let style = if is_flow { MappingStyle::Flow } else { MappingStyle::Block };
            (Event::mapping_start(None, None, true, style), Event::mapping_end())
        } else {
            let style = if is_flow { SequenceStyle::Flow } else { SequenceStyle::Block };
            (Event::sequence_start(None, None, true, style), Event::sequence_end())
        };
        let inner = python::deeper(depth)?;
        emit(start, 0)?;
        children.iter().try_for_each(|child| self.node(child, inner, emit))?;
        emit(end, 0)
    }

    /// The text, and whether it keeps its type without quotes.
    fn scalar(&self, value: &Value) -> Result<(String, bool)> {
        if let Some(text) = value.as_str() {
            let is_typed = needs_quotes(text) || (self.is_for_kubectl && !yaml::is_text_to_kubectl(text));
            return Ok((text.into(), !is_typed));
        }
        let text = JSON.write(value)?;
        // YAML 1.1 wants a point in every float.
        let lacks_point = value.is_number() && !text.contains('.');
        Ok((if lacks_point { text.replace('e', ".0e") } else { text }, true))
    }
}

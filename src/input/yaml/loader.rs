//! From the parser's events to values: anchors, merge keys and limits.

use std::collections::{BTreeMap, HashMap};

use granit_parser::{Event, Parser, ScalarStyle, ScanError, Span, StrInput, StructureStyle, Tag};
use serde_json::{Value, json};

use super::dialect::{Dialect, Form, UNSAFE};
use super::doubt::{self, Typed};
use super::json::{Documents, map_of};
use crate::input::Budget;

const DEPTH_LIMIT: usize = 100;
const STANDARD_TAGS: &str = "tag:yaml.org,2002:";
/// No field that a message names lies deeper, and longer pointers would not take linear memory.
pub const POINTER_LIMIT: usize = 100;

/// For each JSON pointer: its line, and how its scalar was typed.
pub type Outline = BTreeMap<String, (usize, String)>;

pub enum LoadError {
    Syntax(Box<ScanError>),
    /// A line and a cause.
    Refused(usize, String),
}

/// What an alias to a value would copy.
#[derive(Clone, Copy)]
struct Size {
    values: usize,
    bytes: usize,
    height: usize,
}

pub struct Loader<'a> {
    events: Parser<'a, StrInput<'a>>,
    dialect: Dialect,
    budget: &'a Budget,
    text: &'a str,
    /// Those of the last event.
    span: Span,
    line: usize,
    /// How much of the text the events so far have passed.
    passed: usize,
    /// How many `[` and `{` are open.
    brackets: usize,
    anchors: HashMap<usize, (Value, Size)>,
    /// A person wrote it, so a scalar that is in doubt is refused.
    pub is_typed: bool,
    /// Filled if it is given.
    pub outline: Option<Outline>,
    pointer: String,
}

impl<'a> Loader<'a> {
    pub fn new(text: &'a str, dialect: Dialect, budget: &'a Budget) -> Self {
        let options = granit_parser::options! {
            emit_comments: false,
            // kubectl ends each line itself.
            block_scalar_eof_without_line_feed: dialect != Dialect::Kubernetes,
            bom_inside_document_as_content: true,
        };
        Self {
            events: Parser::new_from_str_with_options(text, options),
            dialect,
            budget,
            text,
            span: Span::default(),
            line: 1,
            passed: 0,
            brackets: 0,
            anchors: HashMap::new(),
            is_typed: false,
            outline: None,
            pointer: String::new(),
        }
    }

    /// Those that are not empty, each with its first line.
    pub fn documents(&mut self) -> Result<Documents, LoadError> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(documents),
                Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => {}
                event => {
                    let line = self.line;
                    let (value, _) = self.node(event, 0)?;
                    documents.extend((!value.is_null()).then_some((line, value)));
                }
            }
        }
    }

    fn refuse(&self, cause: impl Into<String>) -> LoadError {
        LoadError::Refused(self.line, cause.into())
    }

    fn next(&mut self) -> Result<Event<'a>, LoadError> {
        let Some(next) = self.events.next_event() else { return Ok(Event::StreamEnd) };
        let (event, span) = next.map_err(|error| LoadError::Syntax(error.into()))?;
        self.span = span;
        self.line = span.start.line();
        self.check_gap(&event)?;
        match event {
            Event::SequenceStart(style, ..) | Event::MappingStart(style, ..) => {
                self.brackets += usize::from(style == StructureStyle::Flow || self.brackets > 0)
            }
            Event::SequenceEnd | Event::MappingEnd => self.brackets = self.brackets.saturating_sub(1),
            _ => {}
        }
        Ok(event)
    }

    /// What stands between two events: comments, anchors and punctuation.
    fn check_gap(&mut self, event: &Event<'_>) -> Result<(), LoadError> {
        let range = self.span.byte_range().unwrap_or_default();
        let gap = self.text.get(self.passed..range.start).filter(|_| self.is_typed).unwrap_or_default();
        self.passed = self.passed.max(if event.scalar().is_some() { range.end } else { range.start });
        let Some((at, cause)) = doubt::in_gap(gap) else { return Ok(()) };
        let before = self.text.split_at(range.start - gap.len() + at).0;
        Err(LoadError::Refused(before.matches('\n').count() + 1, cause.into()))
    }

    fn copy(&self, (value, size): (&Value, Size)) -> Result<(Value, Size), LoadError> {
        let spent = self.budget.spend(size.values, size.bytes);
        spent.map_err(|limit| self.refuse(format!("aliases expand past {limit}")))?;
        Ok((value.clone(), size))
    }

    fn check_depth(&self, depth: usize) -> Result<(), LoadError> {
        match depth > DEPTH_LIMIT {
            true => Err(self.refuse(format!("nested past the limit of {DEPTH_LIMIT} levels"))),
            false => Ok(()),
        }
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<(Value, Size), LoadError> {
        self.check_depth(depth)?;
        let is_unsafe =
            self.dialect == Dialect::Variables && event.tag().is_some_and(|tag| tag.suffix() == "unsafe");
        let is_collection = matches!(event, Event::SequenceStart(..) | Event::MappingStart(..));
        let anchor = event.anchor_id();
        let mut size = Size { values: 1, bytes: 0, height: 0 };
        let mut value = match event {
            Event::Scalar(text, style, _, tag) => {
                size.bytes = text.len();
                self.scalar(&text, style, tag.as_deref())?
            }
            Event::SequenceStart(..) => self.sequence(depth, &mut size)?,
            Event::MappingStart(..) => self.mapping(depth, &mut size)?,
            Event::Alias(anchor) => {
                let found = self.anchors.get(&anchor);
                let (value, size) = found.ok_or_else(|| self.refuse("an alias refers to itself"))?;
                self.check_depth(depth + size.height)?;
                return self.copy((value, *size));
            }
            _ => return Err(self.refuse("not valid YAML")),
        };
        if is_collection {
            size.values += 1;
            self.budget.spend(1, 0).map_err(|overdrawn| self.refuse(overdrawn.cause()))?;
        }
        if is_unsafe {
            value = json!({ UNSAFE: value });
        }
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, self.copy((&value, size))?);
        }
        Ok((value, size))
    }

    fn child(&mut self, event: Event<'a>, depth: usize, parent: &mut Size) -> Result<Value, LoadError> {
        let (value, size) = self.node(event, depth + 1)?;
        parent.values += size.values;
        parent.bytes += size.bytes;
        parent.height = parent.height.max(size.height + 1);
        Ok(value)
    }

    /// An item of a list, or the value of a key that stands on `line`.
    fn member(
        &mut self,
        (name, line): (&dyn std::fmt::Display, usize),
        event: Event<'a>,
        depth: usize,
        parent: &mut Size,
    ) -> Result<Value, LoadError> {
        self.budget.spend(1, 0).map_err(|overdrawn| self.refuse(overdrawn.cause()))?;
        let length = self.pointer.len();
        if let Some(outline) = &mut self.outline {
            self.pointer.push_str(&format!("/{name}"));
            if self.pointer.len() <= POINTER_LIMIT {
                let typed = event.scalar().map(|(text, _)| text.to_owned()).unwrap_or_default();
                outline.insert(self.pointer.clone(), (line, typed));
            }
        }
        let value = self.child(event, depth, parent);
        self.pointer.truncate(length);
        value
    }

    fn sequence(&mut self, depth: usize, size: &mut Size) -> Result<Value, LoadError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => break,
                event => items.push(self.member((&items.len(), self.line), event, depth, size)?),
            }
        }
        items.shrink_to_fit();
        Ok(items.into())
    }

    /// The last of two equal keys wins. For kubectl what `<<` brings counts where it stands, and for
    /// Ansible it comes first.
    fn mapping(&mut self, depth: usize, size: &mut Size) -> Result<Value, LoadError> {
        let mut inherited = Vec::new();
        let mut own = Vec::new();
        loop {
            let event = self.next()?;
            if event == Event::MappingEnd {
                inherited.append(&mut own);
                return Ok(map_of(inherited));
            }
            let is_merge = match (event.scalar(), event.tag()) {
                (Some(("<<", _)), Some(tag)) => tag.suffix() == "merge",
                (scalar, _) => scalar == Some(("<<", ScalarStyle::Plain)),
            };
            let line = self.line;
            let key = self.key(event, depth, size)?;
            let event = self.next()?;
            let bases = match self.member((&key, line), event, depth, size)? {
                value if !is_merge => {
                    own.push((key, value));
                    continue;
                }
                Value::Array(bases) => bases,
                base => vec![base],
            };
            for base in bases.into_iter().rev() {
                let Value::Object(base) = base else { return Err(self.refuse("<< must be given a map")) };
                if self.dialect == Dialect::Kubernetes { &mut own } else { &mut inherited }.extend(base);
            }
        }
    }

    fn key(&mut self, event: Event<'a>, depth: usize, size: &mut Size) -> Result<String, LoadError> {
        let typed = match &event {
            Event::Scalar(text, ..) => Some(text.clone()),
            _ => None,
        };
        match (self.child(event, depth, size)?, typed) {
            (value, Some(typed)) => Ok(self.dialect.key(&typed, value)),
            // An unquoted `{{ jinja }}` reads as a map in the place of a key.
            (Value::Array(_) | Value::Object(_), None) => {
                Err(self.refuse("a key must be text; is this a template that lacks quotes?"))
            }
            (aliased, None) => Ok(self.dialect.key(&aliased.to_string(), aliased)),
        }
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, LoadError> {
        let range = self.span.byte_range().unwrap_or_default();
        let typed = Typed {
            text: self.text.get(range.clone()).unwrap_or(text),
            style,
            after: self.text.get(range.end..).unwrap_or_default(),
            is_in_brackets: self.brackets > 0,
        };
        if let Some(cause) = self.is_typed.then(|| typed.doubt()).flatten() {
            return Err(self.refuse(cause));
        }
        let standard = tag.and_then(|tag| tag.suffix_in_namespace(STANDARD_TAGS));
        let form = match (&standard, tag) {
            (Some(name), _) => Form::Standard(name),
            // What a program wrote is never decrypted.
            (None, Some(_)) if !self.is_typed => Form::Quoted,
            (None, Some(tag)) => Form::Local(tag.suffix()),
            (None, None) if style == ScalarStyle::Plain => Form::Plain,
            (None, None) => Form::Quoted,
        };
        self.dialect.scalar(text, form).map_err(|cause| self.refuse(cause))
    }
}

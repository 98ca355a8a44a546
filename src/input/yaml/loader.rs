//! From the parser's events to values: anchors, merge keys and limits.

use std::collections::{BTreeMap, HashMap};

use granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};
use serde_json::{Value, json};

use super::dialect::{Dialect, Form, UNSAFE};
use super::json::map_of;
use crate::input::Budget;

const DEPTH_LIMIT: usize = 100;
const STANDARD_TAGS: &str = "tag:yaml.org,2002:";
/// No field that a message names lies deeper, and longer pointers would not take linear memory.
const POINTER_LIMIT: usize = 100;
const NO_BREAK_SPACE: char = '\u{a0}';

/// For each JSON pointer: its line, and how its scalar was typed.
pub type Outline = BTreeMap<String, (usize, String)>;

pub enum Failure {
    Syntax(ScanError),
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
    line: usize,
    anchors: HashMap<usize, (Value, Size)>,
    /// In what a person wrote, a no-break space may be meant as a plain one.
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
            line: 1,
            anchors: HashMap::new(),
            is_typed: false,
            outline: None,
            pointer: String::new(),
        }
    }

    /// Those that are not empty, each with its first line.
    pub fn documents(&mut self) -> Result<Vec<(usize, Value)>, Failure> {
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

    fn refuse(&self, cause: impl Into<String>) -> Failure {
        Failure::Refused(self.line, cause.into())
    }

    fn next(&mut self) -> Result<Event<'a>, Failure> {
        let Some(next) = self.events.next_event() else { return Ok(Event::StreamEnd) };
        let (event, span) = next.map_err(Failure::Syntax)?;
        self.line = span.start.line();
        Ok(event)
    }

    fn copy(&self, (value, size): (&Value, Size)) -> Result<(Value, Size), Failure> {
        let spent = self.budget.spend(size.values, size.bytes);
        spent.map_err(|limit| self.refuse(format!("aliases expand past {limit}")))?;
        Ok((value.clone(), size))
    }

    fn check_depth(&self, depth: usize) -> Result<(), Failure> {
        match depth > DEPTH_LIMIT {
            true => Err(self.refuse(format!("nested past the limit of {DEPTH_LIMIT} levels"))),
            false => Ok(()),
        }
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<(Value, Size), Failure> {
        self.check_depth(depth)?;
        let is_unsafe =
            self.dialect == Dialect::Variables && event.tag().is_some_and(|tag| tag.suffix() == "unsafe");
        let (anchor, mut size) = (event.anchor_id(), Size { values: 1, bytes: 0, height: 0 });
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
        if is_unsafe {
            value = json!({ UNSAFE: value });
        }
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, self.copy((&value, size))?);
        }
        Ok((value, size))
    }

    fn child(&mut self, event: Event<'a>, depth: usize, parent: &mut Size) -> Result<Value, Failure> {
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
    ) -> Result<Value, Failure> {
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

    fn sequence(&mut self, depth: usize, size: &mut Size) -> Result<Value, Failure> {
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
    fn mapping(&mut self, depth: usize, size: &mut Size) -> Result<Value, Failure> {
        let (mut inherited, mut own) = (Vec::new(), Vec::new());
        loop {
            let event = self.next()?;
            if event == Event::MappingEnd {
                inherited.append(&mut own);
                return Ok(map_of(inherited));
            }
            let is_merge = event.scalar() == Some(("<<", ScalarStyle::Plain)) && event.tag().is_none();
            let (line, key) = (self.line, self.key(event, depth, size)?);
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

    fn key(&mut self, event: Event<'a>, depth: usize, size: &mut Size) -> Result<String, Failure> {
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

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, Failure> {
        if self.is_typed && style == ScalarStyle::Plain && has_false_space(text) {
            return Err(self.refuse(
                "a no-break space stands where YAML needs a plain one; replace it, or put the text in quotes",
            ));
        }
        let standard = tag.and_then(|tag| tag.suffix_in_namespace(STANDARD_TAGS));
        let form = match (&standard, tag) {
            (Some(name), _) => Form::Standard(name),
            (None, Some(tag)) => Form::Local(tag.suffix()),
            (None, None) if style == ScalarStyle::Plain => Form::Plain,
            (None, None) => Form::Quoted,
        };
        self.dialect.scalar(text, form).map_err(|cause| self.refuse(cause))
    }
}

/// Whether a no-break space looks like an indent, or follows `-`, `key:` or a single word. One within a
/// sentence is meant.
fn has_false_space(text: &str) -> bool {
    let Some((before, after)) = text.split_once(NO_BREAK_SPACE) else { return false };
    let after = after.trim_start();
    let is_mark = matches!(before, "" | "-" | "---") || before.ends_with(':');
    !before.trim_end().contains(' ') && (is_mark || after.is_empty() || after.starts_with('#'))
}

//! A template's text, adjusted to where the engine and Ansible differ. Every line keeps its place.

use std::collections::BTreeSet;

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;

use super::tokens::{Edit, Tokens, edited, insertion, rewrite_operators};

/// A method that every value has. It makes an undefined value an empty map, so that `a.b.c | default(1)`
/// works without an `a`. The engine offers that only in a mode in which `{% if a %}` is no error.
///
/// An error cannot name what stands before a call. So `a.b` becomes `a.__chain()["a"].b`, where any key
/// gives the value.
pub const CHAIN: &str = "__chain";
/// A filter on what a namespace is given, as only there can a loop nest a value without end.
pub const SHALLOW: &str = "__shallow";
/// A filter that makes a list or a map one that [`MUTATORS`] can change.
pub const OWN: &str = "__own";
pub const MUTATORS: [&str; 4] = ["append", "extend", "update", "pop"];
const NAME_SHOWN: usize = 200;
const HEADER: &str = "#jinja2:";
/// A bracket after one of these starts a list.
const KEYWORDS: [&str; 11] = ["and", "elif", "else", "if", "in", "include", "is", "not", "or", "set", "do"];

/// Why a template is refused before it runs.
pub struct SourceError {
    pub line: usize,
    pub cause: String,
}

pub struct Source {
    pub text: String,
    pub syntax: SyntaxConfig,
    /// 1 if a header has been taken off.
    pub lines_dropped: usize,
}

impl Source {
    pub fn of_file(text: &str) -> Result<Self, SourceError> {
        Self::new(text, false)
    }

    /// There a backslash between `{{` and `}}` is no escape, as YAML has dealt with those.
    pub fn of_variable(text: &str) -> Result<Self, SourceError> {
        Self::new(text, true)
    }

    fn new(text: &str, is_variable: bool) -> Result<Self, SourceError> {
        let text = text.replace("\r\n", "\n");
        let header = text.strip_prefix(HEADER).map(|rest| rest.split_once('\n').unwrap_or((rest, "")));
        let (options, body) = header.unwrap_or(("", &text));
        let syntax = syntax(options).map_err(|cause| SourceError { line: 1, cause })?;
        let body = keep_backslashes(body, is_variable);
        // A fault in the syntax is left for the engine to report.
        let tokens: Vec<_> = tokenize(&body, false, syntax.clone()).map_while(Result::ok).collect();
        let lines_dropped = usize::from(header.is_some());
        let operators = rewrite_operators(&tokens)
            .map_err(|(line, cause)| SourceError { line: line + lines_dropped, cause })?;
        // An assignment's brackets go around those of its operators.
        let (opening, closing): (Vec<_>, Vec<_>) =
            assignments(&tokens).into_iter().partition(|(_, text)| text == "(");
        let edits = [opening, chains(&body, &tokens), operators, closing].concat();
        Ok(Self { text: edited(&body, edits), syntax, lines_dropped })
    }
}

/// From the engine's description of an expression.
pub fn as_written(expression: &str) -> String {
    let labelled = expression.strip_prefix("(...)[").and_then(|rest| rest.split_at_checked(1));
    match labelled.and_then(|(quote, rest)| rest.split_once(&format!("{quote}]"))) {
        Some((base, rest)) => format!("{base}{rest}"),
        None => expression.into(),
    }
}

fn syntax(options: &str) -> Result<SyntaxConfig, String> {
    let mut syntax = SyntaxConfig::builder();
    syntax.trim_blocks(true);
    for option in options.split(',').filter(|option| !option.trim().is_empty()) {
        let (name, value) = option.split_once(':').unwrap_or((option, ""));
        match (name.trim(), value.trim()) {
            ("trim_blocks", value @ ("True" | "False")) => syntax.trim_blocks(value == "True"),
            ("lstrip_blocks", value @ ("True" | "False")) => syntax.lstrip_blocks(value == "True"),
            _ => return Err(format!("{HEADER} takes only trim_blocks and lstrip_blocks, as True or False")),
        };
    }
    syntax.build().map_err(|error| error.to_string())
}

/// Doubles each backslash in a string that Python would keep, as in `'\d'`.
fn keep_backslashes(text: &str, is_variable: bool) -> String {
    let mut result = String::new();
    let mut rest = text;
    while let Some((before, tag)) = rest.find('{').and_then(|at| rest.split_at_checked(at)) {
        result.push_str(before);
        let is_raw =
            tag.trim_start_matches(['{', '%', '-', '+', ' ']).starts_with("raw") && tag.starts_with("{%");
        let end = |mark: &str| tag.find(mark).unwrap_or(tag.len());
        let (copy, length) = match tag.get(..2) {
            Some("{#") => (None, end("#}")),
            Some("{%") if is_raw => (None, end("endraw")),
            Some("{%") => escape_strings(tag, "%}", false),
            Some("{{") => escape_strings(tag, "}}", is_variable),
            _ => (None, 1),
        };
        let (tag, after) = tag.split_at(length);
        result.push_str(copy.as_deref().unwrap_or(tag));
        rest = after;
    }
    result + rest
}

/// The tag up to its `end`, and the length that it had.
fn escape_strings(tag: &str, end: &str, keeps_all: bool) -> (Option<String>, usize) {
    let mut copy = String::new();
    let mut quote = None;
    let mut depth = 0;
    let mut chars = tag.char_indices();
    while let Some((at, c)) = chars.next() {
        match (c, quote) {
            (_, None) if depth <= 0 && at > 1 && tag.get(at..).is_some_and(|rest| rest.starts_with(end)) => {
                return (Some(copy), at);
            }
            ('{', None) if at > 1 => depth += 1,
            ('}', None) => depth -= 1,
            ('\'' | '"', None) => quote = Some(c),
            ('\\', Some(_)) if let Some((_, next)) = chars.next() => {
                let is_escape = "\\'\"abfnrtvxuU01234567\n".contains(next);
                copy.push_str(match next {
                    '\\' if keeps_all => r"\\\",
                    '\'' | '"' => r"\",
                    _ if keeps_all || !is_escape => r"\\",
                    _ => r"\",
                });
                copy.push(next);
                continue;
            }
            _ if quote == Some(c) => quote = None,
            // Jinja takes any space, such as a no-break one.
            (_, None) if c.is_whitespace() && !c.is_ascii() => {
                copy.push(' ');
                continue;
            }
            _ => {}
        }
        copy.push(c);
    }
    (Some(copy), tag.len())
}

/// Where the name starts that the tokens end with, with its attributes and plain subscripts.
fn start_of_name(tokens: &Tokens) -> Option<u32> {
    let mut rest = tokens;
    loop {
        match rest {
            _ if tokens.len() - rest.len() > NAME_SHOWN => return None,
            [before @ .., (Token::Dot, _), _]
            | [before @ .., (Token::BracketOpen, _), _, (Token::BracketClose, _)] => rest = before,
            [.., (Token::Ident(_), span)] => return Some(span.start_offset),
            _ => return None,
        }
    }
}

/// Puts [`CHAIN`] before each attribute and subscript.
fn chains(text: &str, tokens: &Tokens) -> Vec<Edit> {
    let mut insertions = Vec::new();
    let mut is_name = false;
    let mut is_target = false;
    for (at, (token, span)) in tokens.iter().enumerate() {
        let around =
            |offset| at.checked_add_signed(offset).and_then(|at| tokens.get(at)).map(|(token, _)| token);
        let follows_value = match around(-1) {
            Some(Token::Ident(word)) => !KEYWORDS.contains(word) || matches!(around(-2), Some(Token::Dot)),
            before => matches!(before, Some(Token::BracketClose | Token::ParenClose)),
        };
        let follows_link =
            matches!(around(-1), Some(Token::Pipe | Token::Dot | Token::Ident("is" | "not" | "filter")));
        match token {
            // The names of filters and tests have dots too.
            Token::Pipe | Token::Ident("is") => (is_name, is_target) = (true, false),
            Token::Ident(word) if matches!(around(-1), Some(Token::BlockStart)) => {
                (is_name, is_target) = (*word == "filter", *word == "set");
            }
            Token::Ident(_) => is_name &= follows_link,
            Token::Dot if matches!(around(2), Some(Token::ParenOpen)) => {}
            Token::Dot | Token::BracketOpen if follows_value && !is_name && !is_target => {
                let name = tokens.get(..at).and_then(start_of_name);
                let name = name.and_then(|start| text.get(start as usize..span.start_offset as usize));
                let name = name.filter(|name| name.len() <= NAME_SHOWN && !name.contains(['\n', '\\']));
                let label = name.unwrap_or("(...)").trim_end().replace('"', "'");
                insertions.push(insertion(span.start_offset, format!(".{CHAIN}()[\"{label}\"]")));
            }
            Token::Dot => {}
            _ => (is_name, is_target) = (false, false),
        }
    }
    insertions
}

/// Passes the value of `{% set NAME = ... %}` through [`SHALLOW`], if `NAME` is in a namespace, and
/// through [`OWN`], if the template changes `NAME` in place.
fn assignments(tokens: &Tokens) -> Vec<Edit> {
    let changed = BTreeSet::from_iter(tokens.windows(3).filter_map(|window| match window {
        [(Token::Ident(name), _), (Token::Dot, _), (Token::Ident(method), _)]
            if MUTATORS.contains(method) =>
        {
            Some(name)
        }
        _ => None,
    }));
    let mut insertions = Vec::new();
    for statement in tokens.split_inclusive(|(token, _)| matches!(token, Token::BlockStart | Token::BlockEnd))
    {
        if let [(Token::Ident("set"), _), target @ .., (_, last), (Token::BlockEnd, _)] = statement
            && let Some(at) = target.iter().position(|(token, _)| matches!(token, Token::Assign))
            && let Some([outer @ .., (Token::Ident(name), _), (_, assign)]) = target.get(..=at)
        {
            let filters = [(SHALLOW, matches!(outer, [.., (Token::Dot, _)])), (OWN, changed.contains(name))];
            let chosen = filters.iter().filter(|(_, is_on)| *is_on);
            let filters = String::from_iter(chosen.flat_map(|(name, _)| ["|", name]));
            if !filters.is_empty() {
                insertions.push(insertion(assign.end_offset, "("));
                insertions.push(insertion(last.end_offset, format!("){filters}")));
            }
        }
    }
    insertions
}

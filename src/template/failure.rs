//! Why a template did not render, in words that quote no variable's value.

use std::error::Error as _;

use minijinja::{Error, ErrorKind};

use super::samples::Fault;
use super::source;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The engine's details that start or end so name only types. Others may quote an operand.
const HARMLESS: [&str; 6] = [
    "tried to use ",
    "cannot calculate length of ",
    "can only ",
    "sequence of wrong length",
    "recursion limit",
    "range has too many",
];

/// Marks an error of our own, whose text is safe to show.
#[derive(Debug, thiserror::Error)]
#[error("refused")]
struct Own;

pub fn refuse(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.into()).with_source(Own)
}

pub fn is_own(error: &Error) -> bool {
    error.source().is_some_and(|source| source.is::<Own>())
}

/// An error in an included file comes wrapped in one for the `include`.
pub fn innermost(error: &Error) -> &Error {
    let inner = error.source().and_then(|source| source.downcast_ref::<Error>());
    inner.filter(|inner| inner.line().is_some() || is_own(inner)).map_or(error, innermost)
}

/// The expression that was undefined, if that is the cause.
pub fn undefined(error: &Error) -> Option<String> {
    let (before, _) = error.detail()?.rsplit_once("` is undefined")?;
    Some(source::as_written(before.split_once('`')?.1))
}

pub fn fault(error: &Error) -> Fault {
    let is_name = |name: &String| name.chars().all(|c| c.is_alphanumeric() || "_.".contains(c));
    match error.kind() {
        ErrorKind::SyntaxError
        | ErrorKind::UnknownFilter
        | ErrorKind::UnknownTest
        | ErrorKind::UnknownFunction => Fault::Unknown,
        _ => undefined(error).filter(is_name).map_or(Fault::Value, Fault::Undefined),
    }
}

/// `is_written` tells whether a word stands in a template, and so is no variable's value.
pub fn cause(error: &Error, is_written: &dyn Fn(&str) -> bool) -> String {
    let detail = error.detail().unwrap_or_default();
    let is_harmless = HARMLESS.iter().any(|start| detail.starts_with(start));
    match error.kind() {
        _ if is_own(error) => detail.into(),
        _ if let Some(expression) = undefined(error) => format!("{expression} is undefined"),
        ErrorKind::OutOfFuel => "rendering takes more work than the limit allows".into(),
        ErrorKind::SyntaxError => format!("not valid Jinja: {detail}"),
        ErrorKind::UnknownFilter | ErrorKind::UnknownTest | ErrorKind::UnknownFunction
            if detail.rsplit(' ').nth(2).is_some_and(is_written) =>
        {
            let function = if error.kind() == ErrorKind::UnknownFunction { "function " } else { "" };
            format!("the {function}{detail}")
        }
        ErrorKind::UnknownMethod if !detail.is_empty() => detail.into(),
        ErrorKind::TemplateNotFound => "the file to include was not found".into(),
        _ if is_harmless || detail.ends_with(" is not iterable") => detail.into(),
        kind => kind.to_string(),
    }
}

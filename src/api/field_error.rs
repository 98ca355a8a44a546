//! What the server holds against one field, without the field's value.

use std::fmt;

use kube::core::response::StatusCause;

use super::schema;
use crate::input::{PublicWords, text};

const REQUIRED_VALUE: &str = "Required value";
/// How Kubernetes starts each kind of validation error.
const ERROR_TYPES: [&str; 9] = [
    REQUIRED_VALUE,
    "Invalid value",
    "Unsupported value",
    "Duplicate value",
    "Forbidden",
    "Not found",
    "Too long",
    "Too many",
    "Internal error",
];
/// Fixed phrases that explain an error. We show our own copy of one, so that shows no value.
const EXPLANATIONS: [&str; 33] = [
    "field is immutable",
    "is immutable",
    "may not change once set",
    "cannot change roleRef",
    "pod updates may not change fields other than",
    "updates to statefulset spec for fields other than",
    "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.'",
    "a valid config key must consist of alphanumeric characters, '-', '_' or '.'",
    "name part must consist of alphanumeric characters, '-', '_' or '.'",
    "must consist of lower case alphanumeric characters",
    "must be no more than 63 characters",
    "must be no more than 63 bytes",
    "must be no more than 253 characters",
    "may not be more than 1048576 bytes",
    "must have at most 1048576 bytes",
    "must be greater than or equal to 0",
    "must be between 1 and 65535",
    "must be less than or equal to",
    "must be a valid IP address",
    "must be a valid CIDR",
    "must not have leading or trailing whitespace",
    "provided port is already allocated",
    "provided IP is already allocated",
    "provided port is not in the valid range",
    "`selector` does not match template `labels`",
    "may not be specified when",
    "may not specify more than 1",
    "must specify a handler type",
    "should match",
    "must be of type",
    "should be greater than",
    "should be less than",
    "invalid character",
];
/// How server-side apply ends the path of a field that does not fit the type, and our words for that.
const SCHEMA_ERRORS: [(&str, &str); 8] = [
    (": field not declared in schema", "field not declared in schema"),
    (": duplicate entries for key", "two items have the same key"),
    (": element ", "an item lacks its key"),
    (": expected string", "expected string; put the value in quotes"),
    (": expected numeric", "expected a number"),
    (": expected boolean", "expected true or false"),
    (": expected list", "expected a list"),
    (": expected map", "expected a map"),
];
/// The same for a value that cannot be decoded. The server names no field.
const DECODING_ERRORS: [(&str, &str); 6] = [
    ("illegal base64 data", "a value is not base64"),
    ("quantities must match", "a value is no quantity, such as 100m or 1Gi"),
    ("unable to parse quantity", "a value is no quantity, such as 100m or 1Gi"),
    ("does not contain declared merge key", "an item of a list lacks its key"),
    ("unrecognized type: ", "a value has the wrong type"),
    ("cannot restore ", "a value has the wrong type"),
];

#[derive(Debug, Clone, PartialEq)]
pub struct FieldError {
    /// Empty if the server names no field.
    pub path: String,
    kind: &'static str,
    explanation: Option<&'static str>,
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [self.path.as_str(), self.kind, self.explanation.unwrap_or_default()];
        f.write_str(&text::join(parts.into_iter().filter(|part| !part.is_empty()), ": "))
    }
}

impl FieldError {
    /// `message` is what follows the path, such as `Invalid value: "x": field is immutable`.
    fn new(path: &str, message: &str, words: &PublicWords) -> Self {
        let kind = ERROR_TYPES.into_iter().find(|kind| message.starts_with(kind)).unwrap_or("Invalid value");
        // The name of a field that is missing comes from the type.
        let start_of_name = path.rfind(if path.ends_with(']') { '[' } else { '.' }).unwrap_or_default();
        let (outer, missing) = path.split_at(if kind == REQUIRED_VALUE { start_of_name } else { path.len() });
        let explanation = EXPLANATIONS.into_iter().find(|known| message.contains(known));
        Self { path: public_path(outer, words) + missing, kind, explanation }
    }

    /// A custom resource's error about its whole object has the field `<nil>`.
    pub fn of_causes(causes: &[StatusCause], words: &PublicWords) -> Vec<Self> {
        let of_cause =
            |cause: &StatusCause| Self::new(&cause.field.replace("<nil>", ""), &cause.message, words);
        causes.iter().filter(|cause| cause.reason.starts_with("FieldValue")).map(of_cause).collect()
    }

    /// From `PATH: KIND: ..., PATH: KIND: ...`, for a message that has come without its causes.
    pub fn of_list(list: &str, words: &PublicWords) -> Vec<Self> {
        let is_before_kind =
            |at: &usize| ERROR_TYPES.iter().any(|kind| list.split_at(at + 2).1.starts_with(kind));
        let starts = Vec::from_iter(list.match_indices(": ").map(|(at, _)| at).filter(is_before_kind));
        let ends = starts.iter().copied().skip(1).chain([list.len()]);
        let error = |(start, end): (&usize, usize)| {
            let path = list.get(..*start)?.rsplit(' ').next()?.trim_start_matches('[');
            Some(Self::new(&path.replace("<nil>", ""), list.get(start + 2..end)?, words))
        };
        starts.iter().zip(ends).filter_map(error).collect()
    }

    /// Why the server could not read an object as its type. Empty if `message` is about something else.
    pub fn of_decoding(message: &str, words: &PublicWords) -> Vec<Self> {
        let error = |path: &str, kind| Self { path: public_path(path, words), kind, explanation: None };
        if let Some((_, errors)) = message.split_once("failed to create typed patch object") {
            let of_line = |line: &str| {
                let found = SCHEMA_ERRORS.iter().filter_map(|(end, kind)| Some((line.find(end)?, *kind)));
                let (at, kind) = found.min()?;
                Some(error(line.get(line.find(" .")? + 1..at)?, kind))
            };
            let errors = Vec::from_iter(errors.lines().filter_map(of_line));
            return if errors.is_empty() { vec![error("", "a value has the wrong type")] } else { errors };
        }
        if let Some((_, errors)) = message.rsplit_once("strict decoding error: ") {
            let paths = errors.split("unknown field \"").skip(1).filter_map(|rest| rest.split('"').next());
            return paths.map(|path| error(path, "unknown field")).collect();
        }
        if let Some((_, rest)) = message.rsplit_once(" into Go struct field ") {
            // The path starts with the name of a Go type.
            let path = rest.split(' ').next().and_then(|path| path.split_once('.')).unwrap_or_default().1;
            return vec![error(path, "the value has the wrong type")];
        }
        let known = DECODING_ERRORS.into_iter().find(|(phrase, _)| message.contains(phrase));
        Vec::from_iter(known.map(|(_, kind)| error("", kind)))
    }
}

/// The path, with `*` for each word that may have come from a variable's value.
pub fn public_path(path: &str, words: &PublicWords) -> String {
    let mut shown = String::new();
    let characters = Vec::from_iter(text::clip(path, 500).chars());
    for run in characters.chunk_by(|one, other| one.is_alphanumeric() && other.is_alphanumeric()) {
        let word = String::from_iter(run);
        let is_index = shown.ends_with('[') && word.parse::<u8>().is_ok();
        let is_punctuation = [".", "[", "]", "=", "\"", ",", "/", "-", "_"].contains(&word.as_str());
        if is_index || is_punctuation || schema::is_field_name(&word) || words.has(&word) {
            shown.push_str(&word);
        } else if !shown.ends_with('*') {
            shown.push('*');
        }
    }
    shown
}

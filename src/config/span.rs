//! Durations as a user writes them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::scheduling::{deserialize_from_str, serialize_as_text};

/// A duration such as `2s` or `1m30s`. The limit keeps arithmetic on instants from overflowing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(span) if span <= Duration::from_hours(24 * 365) => Ok(Self(span)),
            Ok(_) => Err(format!("bad duration {text:?}: the limit is 365 days")),
            Err(cause) => Err(format!("bad duration {text:?}: {cause}")),
        }
    }
}
deserialize_from_str!(Span, "a duration in quotes, such as \"2s\"");
serialize_as_text!(Span);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

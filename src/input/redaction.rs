//! Taking variables' values out of a message that someone else has worded.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

const STAND_IN: &str = "(a variable's value)";
/// A shorter value may well be a word of the message. It is hidden only where a value would stand.
const DISTINCTIVE: usize = 4;

/// The values, longest first. They may be secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Redaction(Arc<[String]>);

impl Redaction {
    /// A message may quote one line of a value, or the value with escapes.
    pub fn of(values: impl IntoIterator<Item = String>) -> Self {
        let mut forms = BTreeSet::new();
        for value in values {
            let escaped = Value::from(value.as_str()).to_string();
            forms.extend(escaped.get(1..escaped.len() - 1).map(str::to_owned));
            forms.insert(value.replace('\'', "\\'"));
            forms.extend(value.lines().map(|line| line.trim().to_owned()));
        }
        let mut forms = Vec::from_iter(forms.into_iter().filter(|form| !form.is_empty()));
        forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
        Self(forms.into())
    }

    pub fn and(&self, other: &Self) -> Self {
        Self::of(self.0.iter().chain(other.0.iter()).cloned())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply(&self, message: &str) -> String {
        let mut is_hidden = vec![false; message.len()];
        for value in self.0.iter() {
            for (at, _) in message.match_indices(value.as_str()) {
                let (before, after) = (message.split_at(at).0, message.split_at(at + value.len()).1);
                let stands_as_value = (before.ends_with('"') || before.ends_with(": "))
                    && !after.starts_with(|c: char| c.is_alphanumeric() || c == ' ');
                if value.len() >= DISTINCTIVE || stands_as_value {
                    is_hidden.iter_mut().skip(at).take(value.len()).for_each(|hidden| *hidden = true);
                }
            }
        }
        let (mut result, mut was_hidden) = (String::new(), false);
        for (at, c) in message.char_indices() {
            let is_hidden = is_hidden.get(at) == Some(&true);
            match (is_hidden, std::mem::replace(&mut was_hidden, is_hidden)) {
                (false, _) => result.push(c),
                (true, false) => result.push_str(STAND_IN),
                (true, true) => {}
            }
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_however_it_is_quoted() {
        for (values, message, shown) in [
            (&["hunter2"][..], "bad: \"x-hunter2\"", "bad: \"x-#\""),
            (&["a\"b\ncdef"], r#"bad: "a\"b\ncdef", cdef"#, "bad: \"#\", #"),
            (&["abcd", "cdéf"], "abcdéf!", "#!"),
            (&["-1", "a"], "ports[-1]: a bad value: -1: a value", "ports[-1]: a bad value: #: a value"),
            (&["", "\n"], "nothing", "nothing"),
        ] {
            let redaction = Redaction::of(values.iter().map(ToString::to_string));
            assert_eq!(redaction.apply(message).replace(STAND_IN, "#"), shown);
        }
    }
}

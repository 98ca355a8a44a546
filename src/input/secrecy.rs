//! What may be shown of another program's message, when that message may quote a secret.
//!
//! A secret cannot be found in free text, because it may be there in any encoding. So we write our own
//! message from parts that are known to be safe, and keep the original for `--show-secrets`.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text;

const WITHHELD_LIMIT_BYTES: usize = 16 << 10;

/// The original message. It has no `Display`, and its `Debug` prints nothing of it.
#[derive(Clone, PartialEq)]
pub struct Withheld(Arc<str>);

impl Withheld {
    /// A long message keeps both ends, because Go puts the first cause last.
    pub fn new(message: &str) -> Self {
        let half = WITHHELD_LIMIT_BYTES / 2;
        let (head, tail) = message.split_at(message.ceil_char_boundary(message.len().saturating_sub(half)));
        Self((text::clip(head, half) + tail).into())
    }

    /// Only for `--show-secrets`, and for places that are as private as the secret itself.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(withheld)")
    }
}

/// The words of an object that a message may repeat, as in the path of a field. A slip in YAML can turn
/// a part of a value into a key, so a key is not safe by itself.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PublicWords {
    /// No variable went into the object.
    #[default]
    All,
    /// Only the words in these texts: the templates, and the names of the variables and their keys.
    Among(Arc<[Arc<str>]>),
}

impl PublicWords {
    pub fn is_all(&self) -> bool {
        matches!(self, Self::All)
    }

    /// For an object that is made of both.
    pub fn and(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Among(one), Self::Among(other)) => Self::Among([&**one, &**other].concat().into()),
            (Self::All, limited) | (limited, Self::All) => limited.clone(),
        }
    }

    /// The words of this text are public too.
    pub fn with(self, text: &str) -> Self {
        if self.is_all() { self } else { self.and(&Self::Among([text.into()].into())) }
    }

    pub fn has(&self, word: &str) -> bool {
        let Self::Among(texts) = self else { return true };
        texts.iter().any(|text| words_of(text).any(|found| found == word))
    }

    /// As much of the start of `message` as stands at the start of a quoted string in the texts.
    pub fn quoted_start<'a>(&self, message: &'a str) -> &'a str {
        let Self::Among(texts) = self else { return message };
        let literals = texts.iter().flat_map(|text| text.split(['"', '`']).skip(1));
        let literals = literals.map(|literal| literal.split(['%', '\\']).next().unwrap_or_default());
        let length = literals.filter(|literal| message.starts_with(literal)).map(str::len).max();
        message.split_at(length.unwrap_or_default()).0
    }
}

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
}

/// `collect` would first put them all into one list. For a chart's templates that takes 20 MiB.
fn distinct<'a>(words: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let mut set = BTreeSet::new();
    set.extend(words.filter(|word| !word.is_empty()));
    set
}

/// Keeps only the public words that an object has, so that no template is stored with it.
#[derive(Default)]
pub struct WordPicker {
    /// The objects of one file share their texts, which are split only once.
    texts: Arc<[Arc<str>]>,
    words: BTreeSet<String>,
}

impl WordPicker {
    pub fn pick(&mut self, public: &PublicWords, object: &str) -> PublicWords {
        let PublicWords::Among(texts) = public else { return PublicWords::All };
        if !Arc::ptr_eq(texts, &self.texts) {
            self.texts = texts.clone();
            self.words = distinct(texts.iter().flat_map(|text| words_of(text)))
                .into_iter()
                .map(str::to_owned)
                .collect();
        }
        let picked = distinct(words_of(object).filter(|word| self.words.contains(*word)));
        PublicWords::Among([text::join(picked, " ").into()].into())
    }
}

/// Every key in `value`, at any depth, as one text.
pub fn keys_of(value: &Value) -> String {
    match value {
        Value::Array(items) => text::join(items.iter().map(keys_of), " "),
        Value::Object(fields) => {
            text::join(fields.iter().map(|(key, inner)| format!("{key} {}", keys_of(inner))), " ")
        }
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn among(text: &str) -> PublicWords {
        PublicWords::Among([text.into()].into())
    }

    #[test]
    fn only_a_whole_word_of_the_texts_is_public() {
        let words = among("env: {name: {{ db_password }} }").and(&PublicWords::All);
        assert!(["env", "name", "db", "password"].iter().all(|word| words.has(word)));
        assert!(["pass", "Name", "hunter2"].iter().all(|word| !words.has(word)));
    }

    #[test]
    fn a_message_is_repeated_only_as_far_as_a_template_has_it() {
        let words = among(r#"{{ fail (printf "too weak: %s" .x) }} {{ required "set a.b" .a.b }}"#);
        assert_eq!(words.quoted_start("too weak: hunter2"), "too weak: ");
        assert_eq!(words.quoted_start("set a.b"), "set a.b");
        assert_eq!(words.quoted_start("hunter2"), "");
    }

    #[test]
    fn keys_are_collected_without_their_values() {
        let keys = keys_of(&json!({ "a": [{ "b": "hunter2" }], "c": 1234 }));
        assert_eq!(Vec::from_iter(keys.split_whitespace()), ["a", "b", "c"]);
    }

    #[test]
    fn a_long_withheld_message_keeps_both_ends_and_debug_shows_neither() {
        let withheld = Withheld::new(&format!("first {} last", "é".repeat(WITHHELD_LIMIT_BYTES)));
        let kept = withheld.reveal();
        assert!(kept.len() <= WITHHELD_LIMIT_BYTES && kept.starts_with("first") && kept.ends_with("last"));
        assert_eq!(format!("{withheld:?}"), "(withheld)");
    }
}

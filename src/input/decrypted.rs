//! What went from vaults into a rendering, and which of its values may therefore be shown.
//!
//! A secret can be in the output in any encoding. So a value is shown only if each of its words stands in a file that is
//! not encrypted.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

/// It holds secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Decrypted {
    /// The values of variables, of lookups and of `!vault` scalars.
    pub values: Vec<Arc<str>>,
    /// What whole files held.
    pub contents: Vec<Arc<str>>,
    /// The files, variables and facts that were used and are not encrypted.
    pub public: Vec<Arc<str>>,
}

impl Decrypted {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.contents.is_empty()
    }

    pub fn include(&mut self, other: &Self) {
        self.values.extend(other.values.iter().cloned());
        self.contents.extend(other.contents.iter().cloned());
        self.public.extend(other.public.iter().cloned());
    }

    pub fn redactor(&self) -> Redactor<'_> {
        let mut public = BTreeSet::from(["true", "false"]);
        public.extend(self.public.iter().flat_map(|text| words(text)));
        Redactor { public, decrypted: self }
    }
}

pub struct Redactor<'a> {
    public: BTreeSet<&'a str>,
    decrypted: &'a Decrypted,
}

impl Redactor<'_> {
    fn secrets(&self) -> impl Iterator<Item = &str> {
        self.decrypted.values.iter().chain(&self.decrypted.contents).map(|secret| &**secret)
    }

    fn is_public(&self, text: &str) -> bool {
        words(text).all(|word| self.public.contains(word))
    }

    /// Replaces each value and key that may come from a vault. A password can also be a word that a plain file has.
    /// `is_field` knows the words that any key may have.
    pub fn hide(&self, value: &mut Value, is_field: &dyn Fn(&str) -> bool) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide(item, is_field)),
            Value::Object(fields) => {
                for (at, (key, mut field)) in std::mem::take(fields).into_iter().enumerate() {
                    self.hide(&mut field, is_field);
                    let is_shown = words(&key).all(|word| self.public.contains(word) || is_field(word));
                    fields.insert(if is_shown { key } else { format!("(hidden {})", at + 1) }, field);
                }
            }
            Value::Null => {}
            _ => {
                let text = String::from_iter(scalars(value).iter().map(|text| &**text));
                if !self.is_public(&text) || self.secrets().any(|secret| holds(&text, secret)) {
                    *value = "(hidden)".into();
                }
            }
        }
    }

    /// Whether the text has a word that only a vault has.
    pub fn has_secret_word(&self, text: &str) -> bool {
        let is_secret = |word: &str| {
            self.secrets()
                .flat_map(words)
                .filter(|secret| !self.is_public(secret))
                .any(|secret| resembles(word, secret))
        };
        words(text).any(|word| !self.public.contains(word) && is_secret(word))
    }

    /// Whether a key, or the name of the object or of a list's item, holds a variable from a vault. Those are shown in every log.
    pub fn is_named_by_secret(&self, object: &Value) -> bool {
        let mut own = ["/metadata/name", "/metadata/namespace"]
            .into_iter()
            .filter_map(|at| object.pointer(at)?.as_str());
        own.any(|name| self.is_secret_name(name)) || self.has_secret_path(object)
    }

    fn has_secret_path(&self, value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(|item| {
                item.get("name").and_then(Value::as_str).is_some_and(|name| self.is_secret_name(name))
                    || self.has_secret_path(item)
            }),
            Value::Object(fields) => {
                fields.iter().any(|(key, field)| self.is_secret_name(key) || self.has_secret_path(field))
            }
            _ => false,
        }
    }

    fn is_secret_name(&self, name: &str) -> bool {
        let mut secrets = self.decrypted.values.iter().filter(|secret| !self.is_public(secret));
        !self.is_public(name) && secrets.any(|secret| resembles(name, secret.trim()))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Whether the text holds the secret in any letter case. A very short one counts only as a whole word.
fn resembles(text: &str, secret: &str) -> bool {
    let [text, secret] = [text, secret].map(str::to_lowercase);
    if secret.len() < 4 { holds(&text, &secret) } else { text.contains(&secret) }
}

/// Whether the text has the whole secret, and not within a longer word.
fn holds(text: &str, secret: &str) -> bool {
    let secret = secret.trim();
    !secret.is_empty()
        && text.contains(secret)
        && words(secret).all(|word| words(text).any(|other| other == word))
}

/// Each text, number and boolean in a value.
pub fn scalars(value: &Value) -> Vec<Arc<str>> {
    match value {
        Value::Array(items) => items.iter().flat_map(scalars).collect(),
        Value::Object(fields) => fields.values().flat_map(scalars).collect(),
        Value::String(text) => vec![text.as_str().into()],
        Value::Null => Vec::new(),
        other => vec![other.to_string().into()],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn decrypted() -> Decrypted {
        let public = vec!["user: admin\nurl: db://{{ password }}@host\nreplicas: 2".into()];
        Decrypted { values: ["hunter2", "admin", "!?"].map(Arc::from).into(), contents: Vec::new(), public }
    }

    #[test]
    fn a_value_is_shown_only_if_plain_files_have_all_its_words_and_it_holds_no_secret() {
        let mut values =
            json!(["db://host", 2, true, null, "db://hunter2@host", "aHVudGVyMg==", "admin", "!?", 3]);
        decrypted().redactor().hide(&mut values, &|_| false);
        let hidden = "(hidden)";
        assert_eq!(values, json!(["db://host", 2, true, null, hidden, hidden, hidden, hidden, hidden]));
    }

    #[test]
    fn a_name_counts_as_secret_only_if_a_plain_file_cannot_have_given_it() {
        for (object, expected) in [
            (json!({ "metadata": { "name": "db-hunter2" } }), true),
            (json!({ "data": { "myHUNTER2": "" } }), true),
            (json!({ "env": [{ "name": "hunter2" }] }), true),
            (json!({ "metadata": { "name": "admin" }, "data": { "name": "hunter2", "ADMIN_7": "" } }), false),
        ] {
            assert_eq!(decrypted().redactor().is_named_by_secret(&object), expected, "{object}");
        }
    }
}

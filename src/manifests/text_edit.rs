//! A patch with `key`: an edit of one text in a ConfigMap or a Secret.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::embedded;
use crate::template::Substitution;
use crate::{clock, input};

/// A usual edit takes a millisecond.
const TIME_LIMIT: Duration = Duration::from_secs(5);

/// It may hold secrets, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TextEdit {
    pub key: String,
    #[serde(rename = "edit")]
    pub action: EditAction,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum EditAction {
    Replace {
        regexp: String,
        replace: String,
    },
    /// The text is YAML or JSON.
    Merge {
        patch: Value,
    },
}

/// How the edit fits a text. No match can mean that the edit has been made, or that the pattern has a typo.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fit {
    /// The pattern matches nothing, and the replacement is not there.
    No,
    /// The pattern matches nothing. The replacement is there as a part of a line, or it is empty. So the edit may have been made.
    IfMadeBefore,
    /// The pattern matches, or the replacement is there as whole lines. A merge always fits.
    Yes,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum EditError {
    #[error("it has no key {0}")]
    NoKey(String),
    #[error("the text under {0}: {1}")]
    Unusable(String, String),
    #[error("the regexp matches nothing under {0}")]
    NoMatch(String),
    #[error("the edit of {0} would change the text again each time that it is made")]
    Unstable(String),
    #[error("after editing {0}, nodestrap could not detect that the edit has been made")]
    Unrecognisable(String),
}

impl EditError {
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::NoKey(_) | Self::Unusable(..) => "fix key or the patch",
            Self::NoMatch(_) => "fix regexp; it must match the text as it is now, with any earlier edit",
            Self::Unrecognisable(_) => {
                "make regexp match whole words outside of comments, or also match its own replacement"
            }
            Self::Unstable(_) => {
                "a second edit must change nothing; make regexp also match what replace adds"
            }
        }
    }

    /// The message and its remedy, for an error in the configuration.
    pub fn with_remedy(&self) -> String {
        format!("{self}; {}", self.remedy())
    }
}

impl TextEdit {
    /// The checks that need no object: that the pattern is valid, and that it leaves its own replacement alone.
    pub fn check(&self) -> Result<(), String> {
        match &self.action {
            EditAction::Merge { patch } if patch.is_object() => Ok(()),
            EditAction::Merge { .. } => Err("a patch is a map of the fields to set".into()),
            EditAction::Replace { regexp, replace } => {
                let substitution = Substitution { regexp, replace };
                let parts = substitution.literal_parts()?;
                // Only a replacement with no reference to a group can be tried here.
                let [whole] = parts.as_slice() else { return Ok(()) };
                match substitution.apply(whole, &time_limit())? {
                    Some(again) if again != *whole => {
                        Err(EditError::Unstable(self.key.clone()).with_remedy())
                    }
                    _ => Ok(()),
                }
            }
        }
    }

    /// The merge patch that gives the object the edited text. It may block for seconds.
    pub fn patch_for(&self, object: &Value, is_secret: bool) -> Result<(Value, Fit), EditError> {
        let key = &self.key;
        let stored = object.get("data").and_then(|data| data.get(key)?.as_str());
        let stored = stored.ok_or_else(|| EditError::NoKey(key.clone()))?;
        let decoded = || String::from_utf8(input::base64::decode(stored).ok()?).ok();
        let text = if is_secret { decoded() } else { Some(stored.into()) };
        let text = text.ok_or_else(|| EditError::Unusable(key.clone(), "it is not UTF-8".into()))?;
        let apply = |text: &str| self.apply(text).map_err(|cause| EditError::Unusable(key.clone(), cause));
        let (edited, fit) = apply(&text)?;
        if edited != text {
            match apply(&edited)? {
                (again, _) if again != edited => return Err(EditError::Unstable(key.clone())),
                (_, Fit::No) => return Err(EditError::Unrecognisable(key.clone())),
                _ => {}
            }
        }
        let edited = if is_secret { BASE64_STANDARD.encode(edited) } else { edited };
        Ok((json!({ "data": { key: edited } }), fit))
    }

    fn apply(&self, text: &str) -> Result<(String, Fit), String> {
        let substitution = match &self.action {
            EditAction::Merge { patch } => {
                return Ok((embedded::merge(text, patch, &time_limit())?, Fit::Yes));
            }
            EditAction::Replace { regexp, replace } => Substitution { regexp, replace },
        };
        if let Some(edited) = substitution.apply(text, &time_limit())? {
            return Ok((edited, Fit::Yes));
        }
        let fit = fit_of_replacement(text, &substitution.literal_parts()?);
        // The original text may have returned with another indent.
        let matches_unindented =
            fit == Fit::IfMadeBefore && substitution.apply(&without_indents(text), &time_limit())?.is_some();
        Ok((text.into(), if matches_unindented { Fit::No } else { fit }))
    }

    /// A stub object that holds the replacement, for finding another patch that would undo it.
    pub fn sample(&self, is_secret: bool) -> Value {
        let text = match &self.action {
            EditAction::Replace { regexp, replace } => {
                Substitution { regexp, replace }.literal_parts().unwrap_or_default().concat()
            }
            EditAction::Merge { .. } => String::new(),
        };
        json!({ "data": { &self.key: if is_secret { BASE64_STANDARD.encode(text) } else { text } } })
    }

    /// It is derived from secret values, so it is stored only in Secrets.
    pub fn digest(&self) -> String {
        input::text::fingerprint(&json!(self).to_string())
    }
}

fn time_limit() -> impl Fn() -> Result<(), String> {
    let start = clock::now();
    move || match clock::since(start) < TIME_LIMIT {
        true => Ok(()),
        false => Err(format!("the edit takes longer than the limit of {}s", TIME_LIMIT.as_secs())),
    }
}

/// kubeadm changes the indents when it migrates the Corefile.
fn without_indents(text: &str) -> String {
    text.lines().flat_map(|line| [line.trim(), "\n"]).collect()
}

/// `parts` are the replacement's literal pieces, split at its references to groups. They must stand in the text in that order, not
/// within a longer word, and not in a line that is commented out.
fn fit_of_replacement(text: &str, parts: &[String]) -> Fit {
    let edge_is_literal = [parts.first(), parts.last()].map(|part| part.is_some_and(|part| !part.is_empty()));
    let parts = parts.iter().map(|part| without_indents(part).trim().to_owned());
    let parts = Vec::from_iter(parts.filter(|part| !part.is_empty()));
    let replacement_has_hash = parts.iter().any(|part| part.contains('#'));
    let text = without_indents(text);
    let lines = text.split_inclusive('\n').filter(|line| replacement_has_hash || !line.starts_with('#'));
    let text = format!("\n{}", String::from_iter(lines));
    let is_mid_word = |left: &str, right: &str| {
        left.ends_with(char::is_alphanumeric) && right.starts_with(char::is_alphanumeric)
    };
    let mut rest = text.as_str();
    for (at, part) in parts.iter().enumerate() {
        // Next to a reference to a group, no word boundary is required.
        let [is_first, is_last] =
            [at == 0 && edge_is_literal[0], at + 1 == parts.len() && edge_is_literal[1]];
        let mut splits = rest
            .match_indices(part.as_str())
            .filter_map(|(start, _)| Some((rest.get(..start)?, rest.get(start + part.len()..)?)));
        match splits.find(|(before, after)| {
            !(is_first && is_mid_word(before, part) || is_last && is_mid_word(part, after))
        }) {
            Some((_, after)) => rest = after,
            None => return Fit::No,
        }
    }
    match parts.as_slice() {
        [whole] if text.contains(&format!("\n{whole}\n")) => Fit::Yes,
        _ => Fit::IfMadeBefore,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edit(regexp: &str, replace: &str) -> TextEdit {
        TextEdit {
            key: "k".into(),
            action: EditAction::Replace { regexp: regexp.into(), replace: replace.into() },
        }
    }

    #[test]
    fn without_a_match_the_fit_depends_on_finding_the_replacement() {
        let text = ".:53 {\n    forward . 10.0.0.12 {\n    cache 30\n    # reload\n}\n";
        for (regexp, replace, expected) in [
            (r"^(\s*)cache \d+$", r"\1cache 30", Fit::Yes),
            ("cache 60", "cache 30", Fit::Yes),
            (r"(forward) \. /etc/resolv\.conf", r"\1 . 10.0.0.12", Fit::IfMadeBefore),
            (r"/etc/resolv\.conf", "10.0.0.1", Fit::No),
            (r"^cache 30\n", "", Fit::No),
            ("missing", "reload", Fit::No),
            (r"^\s*loop\n", "", Fit::IfMadeBefore),
            ("cahce 30", "cache 60", Fit::No),
        ] {
            let (patch, fit) =
                edit(regexp, replace).patch_for(&json!({ "data": { "k": text } }), false).unwrap();
            assert_eq!((patch["data"]["k"].as_str(), fit), (Some(text), expected), "{regexp}");
        }
    }

    #[test]
    fn an_edit_that_never_settles_is_refused_with_or_without_its_text() {
        assert!(edit("cache 30", "cache 300").check().unwrap_err().contains("again each time"));
        let growing = edit("(errors)", r"\1 log");
        assert_eq!(growing.check(), Ok(()));
        assert_eq!(
            growing.patch_for(&json!({ "data": { "k": "errors" } }), false),
            Err(EditError::Unstable("k".into()))
        );
        assert_eq!(edit("cache 30$", "cache 300").check(), Ok(()));
    }
}

//! Why Helm failed, without the values and the Secrets that it may quote.

use super::stored::Details;
use super::values;
use crate::input::{Redaction, text};
use crate::program;

/// Starts the description of a revision whose `helm` did not get to its end.
const INTERRUPTED: &str = "Interrupted: ";
/// What Helm says when the API server, or a webhook, is away.
const SIGNS_OF_OUTAGE: [&str; 10] = [
    "cluster unreachable",
    "connection refused",
    "connection reset",
    "client connection lost",
    "i/o timeout",
    ": EOF",
    "unexpected EOF",
    "etcdserver:",
    "failed calling webhook",
    "currently unable to handle",
];
/// After these comes a piece of an object, which may be a Secret that the chart has made up itself.
const SECRET_MENTIONS: [&str; 8] = [
    "kind Secret",
    "Kind=Secret",
    "Secret in version",
    "ValidationError(Secret",
    "Secret \"",
    "unknown anchor",
    "map[",
    "Invalid value: \"{",
];

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub cause: String,
    /// It says nothing against the chart or its values.
    pub may_pass: bool,
}

impl Failure {
    pub fn interrupted(cause: &str) -> Self {
        Self { cause: cause.into(), may_pass: true }
    }

    pub fn of_run(failure: program::Failure, redaction: &Redaction) -> Self {
        match failure {
            program::Failure::Killed(cause) => Self::interrupted(&cause),
            program::Failure::Stopped(cause) => Self { cause, may_pass: false },
            // Warnings come first.
            program::Failure::Complained(said) => {
                let error =
                    said.strip_prefix("Error: ").or(said.split_once("\nError: ").map(|(_, error)| error));
                Self::in_helms_words(error.unwrap_or(&said), redaction)
            }
        }
    }

    pub fn of_revision(details: &Details, redaction: &Redaction) -> Self {
        let redaction = redaction.and(&values::redaction(&details.values));
        let mut failure = match details.description.strip_prefix(INTERRUPTED) {
            Some(cause) => Self::interrupted(&text::clip(cause, 200)),
            None => Self::in_helms_words(&details.description, &redaction),
        };
        if let Some(hook) = details.hooks.iter().find(|hook| hook.has_failed) {
            failure.cause =
                format!("the hook {}/{} failed: {}", hook.kind.to_lowercase(), hook.name, failure.cause);
        }
        failure
    }

    /// For `helm history`, and for the other agents.
    pub fn description(&self) -> String {
        format!("{}{}", if self.may_pass { INTERRUPTED } else { "" }, self.cause)
    }

    fn in_helms_words(words: &str, redaction: &Redaction) -> Self {
        let may_pass = SIGNS_OF_OUTAGE.iter().any(|sign| words.contains(sign));
        let words = words.split_at(words.floor_char_boundary(64 << 10)).0;
        let mentions =
            SECRET_MENTIONS.iter().filter_map(|mention| Some(words.find(mention)? + mention.len()));
        let (shown, note) = match mentions.min().filter(|_| !words.contains("cannot be imported")) {
            Some(end) => {
                (words.split_at(end).0.trim_end_matches([' ', '"']), " ... (the rest can quote a Secret)")
            }
            None => (words, ""),
        };
        let line = text::join(redaction.apply(shown).split_whitespace(), " ");
        Self { cause: text::clip(&line, 1000) + note, may_pass }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_cause_is_helms_error_with_no_value_and_nothing_of_a_secret() {
        for (said, cause, may_pass) in [
            ("level=WARN msg=x\nError: bad:\n\t* hunter2 aHVudGVyMg== 90210\n", "bad: * # # #", false),
            (
                "Error: cannot patch \"s\" with kind Secret: {\"k\":\"bWFkZQ==\"}",
                "cannot patch \"s\" with kind Secret ...",
                false,
            ),
            (
                "Error: Secret \"s\" exists and cannot be imported",
                "Secret \"s\" exists and cannot be imported",
                false,
            ),
            ("Error: yaml: unknown anchor 'unter2' referenced", "yaml: unknown anchor ...", false),
            ("Error: invalid map key: map[x:made-up]", "invalid map key: map[ ...", false),
            ("Error: at '/a': 'it\\'s secret' does not match", "at '/a': '#' does not match", false),
            ("Error: dial tcp: connection refused", "dial tcp: connection refused", true),
        ] {
            let redaction = values::redaction(&json!({ "a": ["hunter2", 90210, "it's secret"] }));
            let failure = Failure::of_run(program::Failure::Complained(said.into()), &redaction);
            let shown = failure
                .cause
                .replace("(a variable's value)", "#")
                .replace(" (the rest can quote a Secret)", "");
            assert_eq!((&*shown, failure.may_pass), (cause, may_pass));
        }
    }
}

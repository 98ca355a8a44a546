//! Why Helm failed. Its own message can quote any value in any encoding, so ours is built from safe parts.

use fancy_regex::Regex;

use super::stored::Details;
use crate::api::Refusal;
use crate::api::refusal::public_path;
use crate::input::{PublicWords, Withheld, text};
use crate::program::ProgramError;

/// Starts the description of a revision whose `helm` did not get to its end.
const INTERRUPTED: &str = "Interrupted: ";
const MESSAGE_LIMIT_BYTES: usize = 64 << 10;
pub const TOO_LARGE: &str = "the release is larger than the 1 MiB that its Secret holds; list the files that the chart does not need in .helmignore";
/// What Helm says when the API server is away.
const SIGNS_OF_OUTAGE: [&str; 9] = [
    "cluster unreachable",
    "connection refused",
    "connection reset",
    "client connection lost",
    "i/o timeout",
    ": EOF",
    "unexpected EOF",
    "etcdserver:",
    "currently unable to handle",
];
/// The step has looked for both before the run. So the cluster has changed since, or it is about a hook.
const SIGNS_OF_CHANGE: [&str; 2] = ["exists and cannot be imported", "no matches for kind"];
/// Fixed phrases of Go and Helm that say why a template fails, and are safe to show.
const TEMPLATE_ERRORS: [&str; 16] = [
    "nil pointer evaluating",
    "wrong type for value",
    "can't evaluate field",
    "incompatible types for comparison",
    "not defined",
    "no template",
    "cannot parse template",
    "mapping values are not allowed in this context",
    "did not find expected key",
    "could not find expected ':'",
    "found character that cannot start any token",
    "found unknown escape character",
    "unknown anchor",
    "invalid map key",
    "cannot unmarshal",
    "unexpected",
];
/// Patterns of Helm's messages, each with ours. What a group captures is a name, and never a value.
const MESSAGE_PATTERNS: [(&str, &str); 18] = [
    (r#"Secret "sh\.helm\.release\.[^"]*" is invalid: data: Too long"#, TOO_LARGE),
    (r"create: failed to create: .*(too large|larger than max)", TOO_LARGE),
    (r#"^chart file "([^"]+)" is larger than the maximum"#, "the chart's file $1 is larger than Helm allows"),
    (
        r#"(\w+) "([a-z0-9.:-]+)" in namespace "([a-z0-9-]*)" exists and cannot be imported"#,
        "$1 \"$2\" in namespace \"$3\" exists and cannot be imported, as it is no part of this release",
    ),
    (r#"no matches for kind "(\w+)" in version "([a-z0-9./-]+)""#, "the server has no $1 in $2"),
    (r#"([a-z0-9.]+) "([a-z0-9.:-]+)" already exists"#, "$1/$2 exists already"),
    (r"error validating data: .*\b(apiVersion|kind) not set", "an object of the chart has no $1"),
    (
        r"^chart requires kubeVersion: .* Kubernetes (v[\d.]+)",
        "the chart's kubeVersion does not allow Kubernetes $1",
    ),
    (
        r"resource name may not be empty|name or generateName is required",
        "an object of the chart has no name",
    ),
    (r"^library charts are not installable", "library charts are not installable"),
    (r"missing in charts/ directory", "a subchart that Chart.yaml names is missing in charts/"),
    (
        r"another operation \(install/upgrade/rollback\) is in progress",
        "another helm is at work on the release",
    ),
    (r"\b(BackoffLimitExceeded|DeadlineExceeded)\b", "$1"),
    (r"resource (\w+/[a-z0-9./-]+) not ready. status: Failed", "$1 has failed"),
    (r"timed out waiting for the condition|context deadline exceeded", "it timed out"),
    // These are our own, from the description of a revision.
    (r"^(helm (did not end within [\w ]+|was killed by signal \d+))$", "$1"),
    (r"^(helm (ended before it was done|was stopped, as its Lease was lost))$", "$1"),
    (r"^(helm reported success, but the cluster does not show its revision as deployed)$", "$1"),
];
/// The ways in which Helm names the object that the server has refused.
const OBJECT_PATTERNS: [&str; 4] = [
    r"object [a-z0-9-]*/(?<name>[a-z0-9.:-]+) \S+, Kind=(?<kind>\w+):",
    r#"cannot patch "(?<name>[a-z0-9.:-]+)" with kind (?<kind>\w+):"#,
    r#"(?<kind>\w+)[a-z0-9.-]* "(?<name>[a-z0-9.:-]+)" is (invalid|forbidden):"#,
    r#"(?<kind>\w+) in version "[a-z0-9]+" cannot be handled"#,
];

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub cause: String,
    /// A retry may succeed, as neither the chart nor its values are the cause.
    pub may_pass: bool,
    /// Helm's own message.
    pub withheld: Option<Withheld>,
}

impl Failure {
    pub fn interrupted(cause: &str) -> Self {
        Self { cause: cause.into(), may_pass: true, withheld: None }
    }

    /// For a cause that no retry mends.
    pub fn lasting(cause: &str) -> Self {
        Self { may_pass: false, ..Self::interrupted(cause) }
    }

    pub fn of_run(failure: ProgramError, words: &PublicWords) -> Self {
        match failure {
            ProgramError::Killed(cause) => Self::interrupted(&cause),
            ProgramError::Stopped(cause) => Self::lasting(&cause),
            // Warnings come first.
            ProgramError::Complained(said) => {
                let error =
                    said.strip_prefix("Error: ").or(said.split_once("\nError: ").map(|(_, error)| error));
                Self::of_message(error.unwrap_or(&said), words)
            }
        }
    }

    pub fn of_revision(details: &Details, words: &PublicWords) -> Self {
        let mut failure = match details.description.strip_prefix(INTERRUPTED) {
            Some(message) => Self { may_pass: true, ..Self::of_message(message, words) },
            None => Self::of_message(&details.description, words),
        };
        if let Some(hook) = details.hooks.iter().find(|hook| hook.has_failed) {
            failure.cause =
                format!("the hook {}/{} failed: {}", hook.kind.to_lowercase(), hook.name, failure.cause);
        }
        failure
    }

    /// For `helm history`, and for the other agents. It is stored in the Secret that holds the values.
    pub fn description(&self) -> String {
        let message = self.withheld.as_ref().map_or(self.cause.as_str(), Withheld::reveal);
        format!("{}{message}", if self.may_pass { INTERRUPTED } else { "" })
    }

    fn of_message(whole: &str, words: &PublicWords) -> Self {
        let message =
            whole.trim_start_matches("INSTALLATION FAILED: ").trim_start_matches("UPGRADE FAILED: ");
        let refusal = Refusal::of_message(message, words);
        let start = message.split_at(message.floor_char_boundary(MESSAGE_LIMIT_BYTES)).0;
        let outage = SIGNS_OF_OUTAGE.into_iter().find(|sign| start.contains(sign));
        let in_chart = in_template(start, words).or_else(|| in_values(start, words));
        let (cause, may_pass) = match (in_chart, known(start), &refusal, outage) {
            (Some(cause), ..) => (cause, false),
            (_, Some(cause), ..) if cause == TOO_LARGE => (cause, false),
            (.., Refusal::Other(_), Some(sign)) => {
                (format!("the API server did not answer ({})", sign.trim_matches([':', ' '])), true)
            }
            (_, Some(cause), Refusal::Other(_) | Refusal::Stale, _) => {
                (cause, SIGNS_OF_CHANGE.iter().any(|sign| start.contains(sign)))
            }
            (.., Refusal::Other(None), _) => ("helm failed with a message that we do not know".into(), false),
            _ => {
                let object = object(start).map(|object| format!("{object}: ")).unwrap_or_default();
                (format!("{object}{refusal}"), matches!(refusal, Refusal::WebhookFailed { .. }))
            }
        };
        Self { cause, may_pass, withheld: Some(Withheld::new(whole)) }
    }
}

fn known(message: &str) -> Option<String> {
    MESSAGE_PATTERNS.into_iter().find_map(|(pattern, ours)| text::rewrite(message, pattern, ours))
}

/// The object that is named first, as `kind/name`.
fn object(message: &str) -> Option<String> {
    let found =
        OBJECT_PATTERNS.into_iter().filter_map(|pattern| Regex::new(pattern).ok()?.captures(message).ok()?);
    let first = found.min_by_key(|found| found.get(0).map(|whole| whole.start()))?;
    let parts = ["kind", "name"].into_iter().filter_map(|part| first.name(part));
    Some(text::join(parts.map(|part| part.as_str().to_lowercase()), "/"))
}

/// A template did not render, or gave no YAML.
fn in_template(message: &str, words: &PublicWords) -> Option<String> {
    const FILE: &str = r"([\w./-]+/templates/[\w./-]+)";
    let rewrite = |pattern: &str, ours| text::rewrite(message, &pattern.replace("FILE", FILE), ours);
    if let Some(place) = rewrite(r"^execution error at \(FILE(:\d+)", "$1$2") {
        let said = words.quoted_start(message.split_once("): ")?.1).trim_end_matches([':', ' ']);
        let colon = if said.is_empty() { "" } else { ": " };
        return Some(format!("{place}: the chart refuses its values{colon}{said}"));
    }
    let what =
        rewrite(r"^YAML parse error on FILE: .*? line (\d+):", "$1: line $2 of its output is no valid YAML")
            .or_else(|| rewrite(r"^YAML parse error on FILE:", "$1: its output is no valid YAML"))
            // Helm 4 parses it with another library on the way to a post-renderer.
            .or_else(|| rewrite(r"^error merging manifests: \w+ FILE:", "$1: its output is no valid YAML"))
            .or_else(|| {
                rewrite(r"^(?:template: |parse error at \()?FILE(:\d+)", "$1$2: the template fails")
            })?;
    // The expression is the chart's own, unless `tpl` has made a template of a value.
    let expression = text::rewrite(message, r#"^[^<]*executing "[^"]*" at <\$?(\.[\w.]+|\w+)"#, " at $1");
    let why = TEMPLATE_ERRORS.into_iter().find(|known| message.contains(known));
    let why = why.map(|why| format!(": {why}"));
    Some(format!("{what}{}{}", expression.unwrap_or_default(), why.unwrap_or_default()))
}

/// The values do not fit `values.schema.json`.
fn in_values(message: &str, words: &PublicWords) -> Option<String> {
    let lines = message.strip_prefix("values don't meet the specifications of the schema")?.lines();
    let path = |line: &str| {
        text::rewrite(line, r"^\s*- at '([^']*)': missing propert\w+ '([^']*)'", "$1/$2")
            .or_else(|| text::rewrite(line, r"^\s*- (?:at ')?([^':]+)'?: ", "$1"))
    };
    let paths = text::some_of(lines.filter_map(path).map(|path| public_path(&path, words)), ", ");
    let at = if paths.is_empty() { "" } else { " at " };
    Some(format!("the values do not fit the chart's values.schema.json{at}{paths}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_error_of_helm_gives_its_cause_and_no_value() {
        let chart = r#"{{ fail (print "too weak: " .Values.db.password) }} p q"#;
        for (said, cause, may_pass) in [
            (
                "level=WARN msg=x\nError: execution error at (c/templates/t.yaml:1:3): too weak: hunter2",
                "c/templates/t.yaml:1: the chart refuses its values: too weak",
                false,
            ),
            (
                "Error: c/templates/t.yaml:2:10\n  executing \"c/templates/t.yaml\" at <.Values.a.b>:\n    nil pointer evaluating interface {}.b",
                "c/templates/t.yaml:2: the template fails at .Values.a.b: nil pointer evaluating",
                false,
            ),
            (
                "Error: template: c/templates/t.yaml:1:3: executing \"t\" at <tpl .Values.a .>: error calling tpl: cannot parse template \"hunter2: unexpected EOF\"",
                "c/templates/t.yaml:1: the template fails at tpl: cannot parse template",
                false,
            ),
            (
                "Error: YAML parse error on c/templates/t.yaml: error converting YAML to JSON: yaml: unknown anchor 'unter2' referenced",
                "c/templates/t.yaml: its output is no valid YAML: unknown anchor",
                false,
            ),
            (
                "Error: values don't meet the specifications of the schema(s):\nc:\n- at '': missing property 'q'\n- at '/p': 'hunter2' does not match",
                "the values do not fit the chart's values.schema.json at /q, /p",
                false,
            ),
            (
                "Error: UPGRADE FAILED: cannot patch \"j\" with kind Job: Job.batch \"j\" is invalid: spec.template: Invalid value: {\"v\":\"a\\u0026 i/o timeout\"}: field is immutable",
                "job/j: spec.template: Invalid value: field is immutable",
                false,
            ),
            (
                "Error: create: failed to create: Secret \"sh.helm.release.v1.r.v1\" is invalid: data: Too long",
                TOO_LARGE,
                false,
            ),
            (
                "Error: Unable to continue with install: Secret \"name\" in namespace \"n\" exists and cannot be imported",
                "Secret \"name\" in namespace \"n\" exists and cannot be imported, as it is no part of this release",
                true,
            ),
            (
                "Error: failed calling webhook \"w.test\": hunter2",
                "the webhook w.test could not be called",
                true,
            ),
            (
                "Error: dial tcp: connection refused",
                "the API server did not answer (connection refused)",
                true,
            ),
            ("Error: hunter2", "helm failed with a message that we do not know", false),
        ] {
            let words = PublicWords::Among([chart.into()].into());
            let failure = Failure::of_run(ProgramError::Complained(said.into()), &words);
            assert_eq!((&*failure.cause, failure.may_pass), (cause, may_pass));
            assert!(said.ends_with(failure.withheld.unwrap().reveal()));
        }
    }
}

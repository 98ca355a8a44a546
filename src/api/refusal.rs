//! Why the server refused a request. Its `Status` is classified here, once, and all decisions rest on the result.
//!
//! A `Refusal` holds no value of an object, so it can always be shown.

use std::fmt;

use kube::core::Status;

use super::field_error::FieldError;
pub use super::field_error::public_path;
use crate::input::{PublicWords, text};

/// Fixed phrases that are safe to show, for a 403 or an internal error.
const KNOWN_CAUSES: [&str; 15] = [
    "attempting to grant RBAC permissions not currently held",
    "exceeded quota",
    "only dynamically provisioned pvc can be resized",
    "usage per Container is",
    "pod rejected: RuntimeClass",
    "failed quota",
    "status unknown for quota",
    "because it is being terminated",
    "no PriorityClass with name",
    "error looking up service account",
    "create not allowed while custom resource definition is terminating",
    "database space exceeded",
    "request timed out",
    "leader changed",
    "conversion webhook",
];

#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    /// RBAC does not allow it.
    MissingRight { verb: String, resource: String },
    /// `by` is such as `the policy no-latest`.
    Denied { by: String },
    /// `level` is such as `restricted:latest`.
    PodSecurity { level: String },
    /// The server could not call it.
    WebhookFailed { webhook: String },
    /// The object's namespace does not exist.
    NamespaceMissing,
    /// The object exists already, or is no longer as the request's preconditions have it.
    Stale,
    /// Old servers answer so when a new Service has a `resourceVersion`.
    VersionOnCreate,
    /// Pairs of a manager and the path of a field that it owns.
    FieldConflict(Vec<(String, String)>),
    /// The type's own validation fails.
    Invalid(Vec<FieldError>),
    /// It cannot be read as its type.
    Malformed(Vec<FieldError>),
    /// It passes a limit of the server or of etcd.
    TooLarge,
    /// With one of [`KNOWN_CAUSES`], if it is among them. The status code says the rest.
    Other(Option<&'static str>),
}

/// The name at the start of `text`, which ends at a quote.
fn quoted_name(text: &str) -> String {
    let name = text.split(['"', '\'']).next().unwrap_or_default();
    let is_name =
        name.len() <= 253 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:@/".contains(c));
    if is_name { name } else { "*" }.to_owned()
}

impl Refusal {
    pub fn of(status: &Status, words: &PublicWords) -> Self {
        let causes = status.details.as_ref().map_or(&[][..], |details| &details.causes);
        let conflicts = causes.iter().filter(|cause| cause.reason == "FieldManagerConflict").map(|cause| {
            let manager = quoted_name(cause.message.trim_start_matches("conflict with \""));
            (manager, public_path(&cause.field, words))
        });
        let conflicts = Vec::from_iter(conflicts);
        let errors = FieldError::of_causes(causes, words);
        match Self::of_message(&status.message, words) {
            // A webhook chooses its own code and causes.
            denial @ Self::Denied { .. } => denial,
            _ if !conflicts.is_empty() => Self::FieldConflict(conflicts),
            _ if status.is_conflict() || status.is_already_exists() => Self::Stale,
            // Some releases answer so when the uid is that of an object that has been replaced.
            _ if errors.iter().any(|error| error.path == "metadata.uid") => Self::Stale,
            Self::Invalid(_) | Self::Other(_) if !errors.is_empty() => Self::Invalid(errors),
            refusal => refusal,
        }
    }

    /// Parses the message's text. That is for what the details of a `Status` lack, and for Helm, which passes on no details.
    ///
    /// The phrase that comes first counts. The server's own words come before any that it quotes.
    pub fn of_message(message: &str, words: &PublicWords) -> Self {
        type Reader = fn(&str, &PublicWords) -> Refusal;
        let phrases: [(&str, Reader); 11] = [
            ("admission webhook \"", |rest, _| Self::Denied {
                by: format!("the webhook {}", quoted_name(rest)),
            }),
            ("AdmissionPolicy '", |rest, _| Self::Denied { by: format!("the policy {}", quoted_name(rest)) }),
            ("violates PodSecurity \"", |rest, _| Self::PodSecurity { level: quoted_name(rest) }),
            ("failed calling webhook \"", |rest, _| Self::WebhookFailed { webhook: quoted_name(rest) }),
            ("forbidden: User \"", |rest, _| Self::missing_right(rest)),
            ("Apply failed with ", Self::conflicts),
            ("\" is invalid: ", Self::invalid),
            ("resourceVersion should not be set", |_, _| Self::VersionOnCreate),
            ("Request entity too large", |_, _| Self::TooLarge),
            ("request is too large", |_, _| Self::TooLarge),
            ("larger than max", |_, _| Self::TooLarge),
        ];
        let found =
            phrases.into_iter().filter_map(|(phrase, read)| Some((message.split_once(phrase)?, read)));
        let first = found.min_by_key(|((before, _), _)| before.len());
        let unreadable = FieldError::of_decoding(first.map_or(message, |((before, _), _)| before), words);
        match first {
            _ if !unreadable.is_empty() => Self::Malformed(unreadable),
            Some(((_, rest), read)) => read(rest, words),
            None if message.contains("namespaces \"") && message.contains("\" not found") => {
                Self::NamespaceMissing
            }
            None => Self::Other(KNOWN_CAUSES.into_iter().find(|cause| message.contains(cause))),
        }
    }

    /// `rest` is such as `NAME" cannot patch resource "secrets" in API group ...`.
    fn missing_right(rest: &str) -> Self {
        match rest.split_once("\" cannot ").and_then(|(_, rest)| rest.split_once(" resource \"")) {
            Some((verb, resource)) => {
                Self::MissingRight { verb: quoted_name(verb), resource: quoted_name(resource) }
            }
            None => Self::Other(None),
        }
    }

    /// A patch that cannot be decoded is reported as an invalid field named `patch`.
    fn invalid(rest: &str, words: &PublicWords) -> Self {
        match rest.starts_with("patch: ") {
            true => Self::Malformed(FieldError::of_decoding(rest, words)),
            false => Self::Invalid(FieldError::of_list(rest, words)),
        }
    }

    /// `rest` has `conflict with "MANAGER": .PATH`, or `conflicts with "MANAGER":` and a line for each path.
    fn conflicts(rest: &str, words: &PublicWords) -> Self {
        let of_manager = |part: &str| {
            let paths = part.lines().filter_map(|line| line.split_at_checked(line.find(" .")? + 1));
            Vec::from_iter(paths.map(|(_, path)| (quoted_name(part), public_path(path, words))))
        };
        Self::FieldConflict(rest.split(" with \"").skip(1).flat_map(of_manager).collect())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingRight { verb, resource } => write!(f, "the credentials may not {verb} {resource}"),
            Self::Denied { by } => write!(f, "{by} denied the request"),
            Self::PodSecurity { level } => write!(f, "it violates PodSecurity {level}"),
            Self::WebhookFailed { webhook } => write!(f, "the webhook {webhook} could not be called"),
            Self::NamespaceMissing => f.write_str("its namespace does not exist"),
            Self::Stale | Self::VersionOnCreate => f.write_str("it has changed since it was read"),
            Self::FieldConflict(fields) => {
                let fields =
                    fields.iter().map(|(manager, path)| format!("conflict with {manager:?} over {path}"));
                f.write_str(&text::some_of(fields, ", "))
            }
            Self::Invalid(errors) | Self::Malformed(errors) if errors.is_empty() => {
                f.write_str("it is invalid")
            }
            Self::Invalid(errors) | Self::Malformed(errors) => {
                let mut errors = Vec::from_iter(errors);
                errors.dedup();
                f.write_str(&text::some_of(errors, "; "))
            }
            Self::TooLarge => f.write_str("it is larger than the server takes"),
            Self::Other(cause) => f.write_str(cause.unwrap_or("the server refused it")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn template() -> PublicWords {
        PublicWords::Among(["env: [{name: A}], peers, typo".into()].into())
    }

    fn of(status: Value) -> Refusal {
        Refusal::of(&serde_json::from_value(status).unwrap(), &template())
    }

    #[test]
    fn each_message_of_the_server_gives_its_cause_and_no_value() {
        let typed = "failed to create typed patch object (/a; /v1, Kind=Pod):";
        for (message, shown) in [
            (
                r#"Pod "p" is invalid: [spec.containers[0].image: Required value, data[hunter2 !]: Invalid value: "hunter2 !": field is immutable]"#,
                "spec.containers[0].image: Required value; *]: Invalid value: field is immutable",
            ),
            (r#"Secret "s" is invalid: data[tls.crt]: Required value"#, "data[tls.crt]: Required value"),
            (
                r#"Gadget "g" is invalid: spec.peers: Invalid value: "AdmissionPolicy 'hunter2'": should match"#,
                "spec.peers: Invalid value: should match",
            ),
            (
                r#"configmaps "a" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: x "y" is invalid: hunter2"#,
                "the policy p denied the request",
            ),
            (
                r#"admission webhook "w.test" denied the request: hunter2"#,
                "the webhook w.test denied the request",
            ),
            (
                r#"secrets "s" is forbidden: User "u" cannot patch resource "secrets" in API group """#,
                "the credentials may not patch secrets",
            ),
            (
                &format!(
                    "{typed} errors:\n  .hunter2: field not declared in schema\n  .spec.env[name=\"A\"].value: expected string, got 90210"
                ),
                r#".*: field not declared in schema; .spec.env[name="A"].value: expected string; put the value in quotes"#,
            ),
            (
                r#" "" is invalid: patch: Invalid value: "map[a:hunter2]": strict decoding error: unknown field "spec.typo", unknown field "hunter2""#,
                "spec.typo: unknown field; *: unknown field",
            ),
            (
                "Apply failed with 2 conflicts: conflicts with \"hpa\" using v1:\n- .spec.replicas\n- .data.hunter2",
                r#"conflict with "hpa" over .spec.replicas, conflict with "hpa" over .data.*"#,
            ),
            (
                "map: map[image:hunter2] does not contain declared merge key: name",
                "an item of a list lacks its key",
            ),
            (
                r#"ConfigMap in version "v1" cannot be handled as a ConfigMap: json: cannot unmarshal number 90210 into Go struct field ConfigMap.data of type string"#,
                "data: the value has the wrong type",
            ),
            (r#"namespaces "n" not found"#, "its namespace does not exist"),
            ("hunter2", "the server refused it"),
        ] {
            assert_eq!(Refusal::of_message(message, &template()).to_string(), shown, "{message}");
        }
    }

    #[test]
    fn a_webhooks_denial_is_one_whatever_code_and_causes_it_has() {
        let causes = json!([{ "reason": "FieldValueInvalid", "field": "spec", "message": "Invalid value: is immutable" }]);
        for (code, reason) in [(422, "Invalid"), (409, "Conflict")] {
            let message =
                "admission webhook \"w\" denied the request: X \"x\" is invalid: spec: Invalid value";
            let refusal = of(
                json!({ "code": code, "reason": reason, "message": message, "details": { "causes": causes } }),
            );
            assert_eq!(refusal, Refusal::Denied { by: "the webhook w".into() });
        }
    }

    #[test]
    fn a_conflict_is_stale_unless_a_field_manager_causes_it() {
        let cause = |reason, field| json!({ "causes": [{ "reason": reason, "field": field, "message": "conflict with \"a\"" }] });
        assert_eq!(of(json!({ "code": 409, "message": "conflict with" })), Refusal::Stale);
        assert_eq!(
            of(json!({ "code": 422, "details": cause("FieldValueInvalid", "metadata.uid") })),
            Refusal::Stale
        );
        let conflict = of(
            json!({ "code": 409, "reason": "Conflict", "details": cause("FieldManagerConflict", ".spec") }),
        );
        assert_eq!(conflict, Refusal::FieldConflict(vec![("a".into(), ".spec".into())]));
    }
}

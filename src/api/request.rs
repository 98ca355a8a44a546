//! One request, and the words for each way in which it can fail.

use std::time::Duration;

use bytes::Bytes;
use http::Method;
use serde_json::Value;

use super::Error;
use crate::input::{Redaction, text};

pub const MERGE: &str = "application/merge-patch+json";
pub const STRATEGIC: &str = "application/strategic-merge-patch+json";

const DEADLINE: Duration = Duration::from_secs(10);
/// However slow its admission webhooks are, the server itself ends a write after 34 seconds.
const WRITE_DEADLINE: Duration = Duration::from_secs(40);

pub struct Request {
    /// Completes "cannot ..." in an error.
    action: String,
    pub(super) method: Method,
    pub(super) path: String,
    pub(super) content: Option<(&'static str, Bytes)>,
    pub(super) accept: &'static str,
    pub(super) deadline: Duration,
    confidential: bool,
    redaction: Option<Redaction>,
}

impl Request {
    pub fn get(action: String, path: String) -> Self {
        let accept = "application/json, */*";
        Self {
            action,
            method: Method::GET,
            path,
            content: None,
            accept,
            deadline: DEADLINE,
            confidential: false,
            redaction: None,
        }
    }

    pub fn post(action: String, path: String, body: &Value) -> Self {
        Self { method: Method::POST, ..Self::patch(action, path, "application/json", body) }
    }

    pub fn patch(action: String, path: String, kind: &'static str, body: &Value) -> Self {
        let content = Some((kind, body.to_string().into()));
        Self { method: Method::PATCH, content, deadline: WRITE_DEADLINE, ..Self::get(action, path) }
    }

    pub fn delete(action: String, path: String, options: &Value) -> Self {
        Self { method: Method::DELETE, ..Self::post(action, path, options) }
    }

    /// A server that cannot leave the rest out sends the whole object, or list.
    pub fn metadata_only(self, is_list: bool) -> Self {
        let accept = match is_list {
            true => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json",
            false => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json",
        };
        Self { accept, ..self }
    }

    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// The server's errors can quote what was sent. For a Secret, keep only their outline.
    pub fn confidential(self, confidential: bool) -> Self {
        Self { confidential, ..self }
    }

    /// For an object that holds variables' values.
    pub fn hiding(self, redaction: &Redaction) -> Self {
        Self { redaction: Some(redaction.clone()), ..self }
    }

    pub fn query(mut self, key: &str, value: &str) -> Self {
        if !value.is_empty() {
            self.path.push(if self.path.contains('?') { '&' } else { '?' });
            self.path
                .push_str(&form_urlencoded::Serializer::new(String::new()).append_pair(key, value).finish());
        }
        self
    }

    /// The type that it is for, such as `deployments.apps`, or else its path.
    pub(super) fn subject(&self) -> String {
        let path = self.path.split('?').next().unwrap_or_default();
        match path.split('/').skip(1).collect::<Vec<_>>().as_slice() {
            ["api", _, "namespaces", _, plural, ..] | ["api", _, plural, ..] => (*plural).to_owned(),
            ["apis", group, _, "namespaces", _, plural, ..] | ["apis", group, _, plural, ..] => {
                format!("{plural}.{group}")
            }
            _ => path.to_owned(),
        }
    }

    pub fn unexpected_response(&self) -> Error {
        Error::UnexpectedResponse { action: self.action.clone() }
    }

    pub fn timed_out(&self, after: Duration) -> Error {
        Error::TimedOut { action: self.action.clone(), after }
    }

    pub fn broken(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let causes = || std::iter::successors(Some(error), |error| error.source());
        // These quote whatever the provider's command printed.
        let is_from_provider = |cause: &(dyn std::error::Error + 'static)| {
            matches!(cause.downcast_ref(), Some(kube::Error::Auth(_)))
                || cause.is::<kube::client::AuthError>()
        };
        let cause = match causes().any(is_from_provider) {
            true => "the kubeconfig's auth-provider gave no token".to_owned(),
            // That is how rustls introduces the words of our own check of the server.
            false => causes().last().unwrap_or(error).to_string().replacen("unexpected error: ", "", 1),
        };
        Error::Unreachable { action: self.action.clone(), cause }
    }

    pub fn refused(&self, code: u16, body: &[u8]) -> Error {
        let plain = String::from_utf8_lossy(body);
        let status: Value = serde_json::from_str(&plain).unwrap_or_default();
        let field = |value: &Value, name| {
            let text = value.get(name)?.as_str()?;
            let redaction = self.redaction.as_ref().filter(|_| name == "message");
            Some(redaction.map_or_else(|| text.into(), |redaction| redaction.apply(text)))
        };
        let failing: Vec<_> =
            plain.lines().filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()).collect();
        let causes = status.pointer("/details/causes").and_then(Value::as_array).into_iter().flatten();
        let message = match field(&status, "message") {
            Some(_) if self.confidential => {
                let outline = causes.filter_map(|cause| {
                    let conflict = field(cause, "reason").filter(|reason| reason == "FieldManagerConflict");
                    let detail = conflict.and(field(cause, "message")).map(|message| format!(" ({message})"));
                    Some(field(cause, "field")? + &detail.unwrap_or_default())
                });
                let reason = field(&status, "reason").unwrap_or_else(|| "refused".into());
                let denial = plain.contains(" denied ").then(|| "(a policy denied the request)".into());
                let parts = [reason].into_iter().chain(outline).chain(denial).chain(webhook(&status));
                format!(
                    "{}; the server's own words are withheld, as they can quote a Secret",
                    text::join(parts, " ")
                )
            }
            // It quotes each refused value before the cause, and a value can be a whole pod template.
            Some(message)
                if message.len() > 300
                    && code == 422
                    && !message.contains(" denied ")
                    && causes.clone().next().is_some() =>
            {
                let brief = causes.map(|cause| {
                    let (place, message) =
                        (field(cause, "field"), field(cause, "message").unwrap_or_default());
                    let cause = without_value(&message);
                    place.map_or(cause.into(), |place| format!("{place}: {cause}"))
                });
                text::clip(&text::join(brief, "; "), 1000)
            }
            Some(message) => text::clip(&message, 1000),
            None if !failing.is_empty() => {
                format!("it is not ready yet, waiting on {}", text::some_of(failing, ", "))
            }
            None => http::StatusCode::from_u16(code)
                .ok()
                .and_then(|code| code.canonical_reason())
                .unwrap_or("refused")
                .into(),
        };
        let error = Error::Refused { action: self.action.clone(), code, message, hold: None };
        // A manifest that does not fit the schema gets 500, though no retry can mend it.
        if plain.contains("failed to create typed patch object") {
            Error::Invalid(error.into())
        } else {
            error
        }
    }
}

/// Which webhook refused, or could not be asked. Only the server's own opening words are believed, as
/// the webhook's follow them.
fn webhook(status: &Value) -> Option<String> {
    let (opening, rest) = status.get("message")?.as_str()?.split_once('"')?;
    let (name, _) = rest.split_once('"')?;
    match opening {
        "Internal error occurred: failed calling webhook " => {
            Some(format!("(the webhook {name} could not be called)"))
        }
        "admission webhook " => Some(format!("(by the webhook {name})")),
        _ => None,
    }
}

/// The cause in `Invalid value: {...}: CAUSE`, if the value is long.
fn without_value(message: &str) -> &str {
    let ends = ["}: ", "]: ", "\": "].into_iter().filter_map(|end| Some(message.rfind(end)? + end.len()));
    let start = ends.max().filter(|&start| start > 100 && message.starts_with("Invalid value: "));
    start.and_then(|start| message.get(start..)).unwrap_or(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_request_for_a_type_has_the_same_subject() {
        for (path, subject) in [
            ("/api/v1/nodes?watch=true", "nodes"),
            ("/api/v1/nodes/cp-1/status", "nodes"),
            ("/api/v1/namespaces/a", "namespaces"),
            ("/api/v1/namespaces/a/pods/b", "pods"),
            ("/apis/apps/v1/daemonsets", "daemonsets.apps"),
            ("/apis/apps/v1/namespaces/a/daemonsets?limit=1", "daemonsets.apps"),
            ("/apis/apps/v1", "/apis/apps/v1"),
        ] {
            assert_eq!(Request::get(String::new(), path.into()).subject(), subject);
        }
    }
}

//! One request, and the words for each way in which it can fail.

use std::time::Duration;

use kube::core::Status;
use kube::core::request::Error as BuildError;

use super::{Error, Refusal};
use crate::input::{PublicWords, Withheld, text};

const MESSAGE_LIMIT_BYTES: usize = 1000;
const READ_DEADLINE: Duration = Duration::from_secs(10);
/// However slow its admission webhooks are, the server itself ends a write after 34 seconds.
const WRITE_DEADLINE: Duration = Duration::from_secs(40);

pub struct Request {
    /// Completes "cannot ..." in an error.
    action: String,
    /// The error is why `kube::core` would not build it.
    pub(super) http: Result<http::Request<Vec<u8>>, BuildError>,
    pub(super) accept: &'static str,
    pub(super) deadline: Duration,
    /// Set if the server's message may quote a secret.
    confidential: Option<PublicWords>,
}

impl Request {
    pub(super) fn new(action: String, http: Result<http::Request<Vec<u8>>, BuildError>) -> Self {
        let accept = "application/json, */*";
        let request = Self { action, http, accept, deadline: WRITE_DEADLINE, confidential: None };
        if request.is_read() { request.within(READ_DEADLINE) } else { request }
    }

    pub fn get(action: String, path: String) -> Self {
        Self::new(action, http::Request::get(path).body(Vec::new()).map_err(BuildError::BuildRequest))
    }

    pub(super) fn is_read(&self) -> bool {
        self.http.as_ref().is_ok_and(|http| http.method() == http::Method::GET)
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

    /// For a write whose refusal may quote a secret. The server's message is then withheld.
    ///
    /// That is any write to an existing object of a user's: the server may quote the object as it is.
    pub fn confidential(self, words: &PublicWords) -> Self {
        Self { confidential: Some(words.clone()), ..self }
    }

    /// The type that it is for, such as `deployments.apps`, or else its path.
    pub(super) fn subject(&self) -> String {
        let path = self.http.as_ref().map_or("", |http| http.uri().path());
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
        let status = Status { code, ..serde_json::from_slice(body).unwrap_or_default() };
        let refusal = Refusal::of(&status, self.confidential.as_ref().unwrap_or(&PublicWords::All));
        let needs_our_words = self.confidential.is_some() || status.message.is_empty();
        let message = match refusal {
            Refusal::Other(None) if needs_our_words => without_message(code, body),
            _ if needs_our_words => refusal.to_string(),
            // The server quotes each refused value before the cause, and a value can be a whole pod template.
            Refusal::Invalid(_) if status.message.len() > MESSAGE_LIMIT_BYTES => refusal.to_string(),
            _ => text::clip(&status.message, MESSAGE_LIMIT_BYTES),
        };
        let withheld =
            (message != status.message && !status.message.is_empty()).then(|| Withheld::new(&status.message));
        let is_malformed = matches!(refusal, Refusal::Malformed(_));
        let action = self.action.clone();
        let error = Error::Refused { action, code, refusal: refusal.into(), message, withheld, hold: None };
        // Its code may be 500, which must not be taken for an outage.
        if is_malformed { Error::Invalid(error.into()) } else { error }
    }
}

/// The checks that `/readyz` says are failing, or else the name of the status code.
fn without_message(code: u16, body: &[u8]) -> String {
    let lines = str::from_utf8(body).unwrap_or_default().lines();
    let failing = text::some_of(lines.filter_map(|line| line.strip_prefix("[-]")?.split(' ').next()), ", ");
    if !failing.is_empty() {
        return format!("it is not ready yet, waiting on {failing}");
    }
    http::StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason()).unwrap_or("refused").into()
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

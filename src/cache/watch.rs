//! One watch request, whose events go into a store.

use std::time::Duration;

use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout_at;

use super::store::Store;
use crate::api::Error;
use crate::api::client::{BODY_LIMIT, Client};
use crate::api::request::Request;
use crate::api::resource::{Item, ListParams};
use crate::api::wire::object::Object;
use crate::clock;

/// The server ends each watch after this long, which is how we know that the connection lives.
pub const WATCH_TIMEOUT: Duration = Duration::from_secs(45);
const DEAD_WATCH_MARGIN: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub struct Watch<'a, T> {
    pub query: &'a ListParams,
    pub store: &'a Store<T>,
    /// Where to resume.
    pub version: String,
}

impl<T: Item> Watch<'_, T> {
    /// Returns how long it was open, and why it ended if not by the server's choice.
    pub async fn run(&mut self, client: &Client) -> (Duration, Option<Error>) {
        let request = self.query.watch_request::<T>(&self.version, WATCH_TIMEOUT);
        let opening = client.stream(&request).await;
        self.store
            .watch_refusal
            .replace(opening.as_ref().err().filter(|error| error.is_forbidden()).cloned());
        let mut body = match opening {
            Ok(body) => body,
            Err(error) => return (Duration::ZERO, Some(error)),
        };
        let opened = clock::now();
        let read = async {
            let mut line = Vec::new();
            while let Some(data) = body.try_next().await.map_err(|error| request.broken(&*error))? {
                for piece in data.split_inclusive(|&byte| byte == b'\n') {
                    line.extend_from_slice(piece);
                    if line.ends_with(b"\n") {
                        self.version = self.take_event(&request, &std::mem::take(&mut line))?;
                        // Let the steps see each state: a taint may come and go within one frame.
                        tokio::task::yield_now().await;
                    } else if line.len() > BODY_LIMIT {
                        return Err(request.unexpected_response());
                    }
                }
            }
            Ok(())
        };
        let result = timeout_at(opened + WATCH_TIMEOUT + DEAD_WATCH_MARGIN, read).await;
        let error =
            result.unwrap_or_else(|_| Err(request.timed_out(WATCH_TIMEOUT + DEAD_WATCH_MARGIN))).err();
        (clock::since(opened), error.inspect(|error| client.note_failure(error)))
    }

    /// Returns the event's version.
    fn take_event(&self, request: &Request, line: &[u8]) -> Result<String, Error> {
        let event = str::from_utf8(line).ok().and_then(|json| serde_json::from_str::<Event>(json).ok());
        let event = event.ok_or_else(|| request.unexpected_response())?;
        let json = event.object.get();
        let loose = || Object(serde_json::from_str(json).unwrap_or_default());
        match event.r#type {
            "BOOKMARK" => {
                let version = loose().text("/metadata/resourceVersion").to_owned();
                self.store.advance_to(&version);
                if version.is_empty() { Err(request.unexpected_response()) } else { Ok(version) }
            }
            "ERROR" => {
                let code = loose().0.get("code").and_then(|code| u16::try_from(code.as_u64()?).ok());
                Err(request.refused(code.unwrap_or(500), json.as_bytes()))
            }
            kind => {
                let read = serde_json::from_str(json).ok().and_then(T::unpack);
                let read = read.filter(|read| self.query.resource.answers_as::<T>(read.kind.as_deref()));
                let read = read.ok_or_else(|| request.unexpected_response())?;
                let version = read.meta.resource_version.clone();
                self.store.observe(read, kind == "DELETED");
                Ok(version)
            }
        }
    }
}

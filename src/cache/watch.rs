//! Keeps a store in step with the cluster.

use std::rc::Weak;
use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout_at};

use super::store::Store;
use crate::api::Error;
use crate::api::client::{BODY_LIMIT, Client};
use crate::api::request::Request;
use crate::api::resource::Item;
use crate::api::wire::object::Object;
use crate::clock::{self, Instant};

/// The server ends each watch after this long, which is how we know that the connection lives.
const SPAN: Duration = Duration::from_secs(45);
const GRACE: Duration = Duration::from_secs(3);
/// A watch that lasted this long worked, even if a load balancer then cut it.
const HEALTHY: Duration = Duration::from_secs(5);
/// Once the pauses between failures are this long, the store is listed again after each. If watching
/// is forbidden, that turns into slow polling.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub async fn follow<T: Item>(
    store: Weak<Store<T>>,
    client: Client,
    mut version: String,
    mut following: Receiver<bool>,
) {
    // A run that never has to wait needs no watch. Opening it late loses nothing.
    if following.wait_for(|&wanted| wanted).await.is_err() {
        return;
    }
    loop {
        let mut opened = None;
        let error = stream(&store, &client, &mut version, &mut opened).await.err();
        if error.as_ref().is_some_and(Error::suggests_outage) {
            client.doubt.raise();
        }
        // An early end is a failure even without an error, or an empty answer would spin this loop.
        let worked = opened.is_some_and(|at| clock::since(at) >= HEALTHY)
            && !matches!(error, Some(Error::TimedOut { .. }));
        let Some(pause) = store.upgrade().map(|store| store.pause_after_watch(worked)) else { return };
        sleep(pause).await;
        if pause > PATIENCE || error.and_then(|error| error.code()) == Some(410) {
            break;
        }
    }
    store.upgrade().inspect(|store| store.invalidate());
}

async fn stream<T: Item>(
    store: &Weak<Store<T>>,
    client: &Client,
    version: &mut String,
    opened: &mut Option<Instant>,
) -> Result<(), Error> {
    let Some(request) = store.upgrade().map(|store| store.query.request("watch")) else { return Ok(()) };
    let request = request
        .query("watch", "true")
        .query("allowWatchBookmarks", "true")
        .query("resourceVersion", version)
        .query("timeoutSeconds", &SPAN.as_secs().to_string());
    let mut body = client.stream(&request).await?;
    let deadline = *opened.insert(clock::now()) + SPAN + GRACE;
    let mut line = Vec::new();
    while let Some(frame) =
        timeout_at(deadline, body.frame()).await.map_err(|_| request.timed_out(SPAN + GRACE))?
    {
        let data = frame.map_err(|error| request.broken(&error))?.into_data().unwrap_or_default();
        for piece in data.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(piece);
            if line.ends_with(b"\n") {
                *version = take_event(store, &request, &std::mem::take(&mut line))?;
                // Let the steps see each state: a taint may come and go within one frame.
                tokio::task::yield_now().await;
            } else if line.len() > BODY_LIMIT {
                return Err(request.unexpected_response());
            }
        }
    }
    Ok(())
}

/// Returns the version to resume from.
fn take_event<T: Item>(store: &Weak<Store<T>>, request: &Request, line: &[u8]) -> Result<String, Error> {
    let event: Event = serde_json::from_slice(line).map_err(|_| request.unexpected_response())?;
    let json = event.object.get();
    let loose = || Object(serde_json::from_str(json).unwrap_or_default());
    match event.r#type {
        "BOOKMARK" => {
            Some(loose().text("/metadata/resourceVersion").to_owned()).filter(|version| !version.is_empty())
        }
        "ERROR" => {
            let code = loose().0.get("code").and_then(|code| u16::try_from(code.as_u64()?).ok());
            return Err(request.refused(code.unwrap_or(500), json.as_bytes()));
        }
        kind => serde_json::from_str(json).ok().and_then(T::unpack).zip(store.upgrade()).and_then(
            |(read, store)| {
                let version = read.meta.resource_version.clone();
                (read.kind.as_ref() == Some(&store.query.resource.kind))
                    .then(|| store.observe(read, kind == "DELETED"))?;
                Some(version)
            },
        ),
    }
    .ok_or_else(|| request.unexpected_response())
}

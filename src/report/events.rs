//! Events for `kubectl describe node`. They are sent on the side and never hold a step back.

use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::JoinHandle;

use super::journal::{self, Kind};
use crate::api::Error;
use crate::api::request::Request;
use crate::api::retry::{Backoff, Pace};
use crate::cache::Cluster;
use crate::change::{Change, Write};
use crate::clock;
use crate::input::text;
use crate::random;

const BACKLOG: usize = 1000;
const RETRIES: u32 = 4;
const MESSAGE_LIMIT: usize = 1000;

struct Letter {
    cluster: Rc<Cluster>,
    event: Event,
    is_about_a_node: bool,
}

impl Letter {
    /// An Event costs the server as much as a small object does, so changes to objects that have piled up share one.
    fn absorb(&mut self, next: &Self) -> bool {
        let (Some(told), Some(more)) = (&mut self.event.message, &next.event.message) else { return false };
        let fits = !self.is_about_a_node
            && !next.is_about_a_node
            && Rc::ptr_eq(&self.cluster, &next.cluster)
            && self.event.reason == next.event.reason
            && told.len() + more.len() + 2 <= MESSAGE_LIMIT;
        if fits {
            told.extend(["; ", more]);
        }
        fits
    }
}

pub struct Outbox {
    queue: Sender<Letter>,
    courier: JoinHandle<()>,
}

impl Default for Outbox {
    fn default() -> Self {
        let (queue, backlog) = mpsc::channel(BACKLOG);
        Self { queue, courier: tokio::task::spawn_local(deliver(backlog)) }
    }
}

impl Outbox {
    /// A change to something other than a node is told on our own node.
    pub fn send(&self, cluster: &Rc<Cluster>, step: &str, change: &Change) {
        let Ok(own) = cluster.own_name() else { return };
        let (node, message) = match change.node_name() {
            Some(node) => (node, format!("{step}: {}", change.summary)),
            None => (&*own, super::log::describe(step, change)),
        };
        let now = Timestamp::try_from(clock::wall()).unwrap_or_default();
        let trouble = matches!(&change.write, Write::Verdict { verdict, .. } if !verdict.ready);
        let event = Event {
            // The name is fixed here, so that a retry after a lost reply makes no second Event.
            metadata: ObjectMeta {
                name: Some(format!("nodestrap.{:x}.{}", now.as_nanosecond(), text::fingerprint(&*own))),
                ..Default::default()
            },
            // Like the kubelet we give the name as the uid: older kubectl finds a node's Events by that alone.
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Node".into()),
                name: Some(node.into()),
                uid: Some(node.into()),
                ..Default::default()
            },
            reason: Some(change.reason.into()),
            message: Some(text::clip(&text::one_line(&message), MESSAGE_LIMIT)),
            type_: Some(if trouble { "Warning" } else { "Normal" }.into()),
            source: Some(EventSource { component: Some("nodestrap".into()), host: Some(own.to_string()) }),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            count: Some(1),
            ..Default::default()
        };
        // When the backlog is full the Event is dropped; the log has the change.
        let is_about_a_node = change.node_name().is_some();
        let _ = self.queue.try_send(Letter { cluster: cluster.clone(), event, is_about_a_node });
    }

    pub async fn flush(self, grace: Duration) {
        drop(self.queue);
        let _ = tokio::time::timeout(grace, self.courier).await;
    }
}

async fn deliver(mut backlog: Receiver<Letter>) {
    let (mut failing, mut next) = (false, None);
    while let Some(mut letter) = if next.is_some() { next } else { backlog.recv().await } {
        next = std::iter::from_fn(|| backlog.try_recv().ok()).find(|later| !letter.absorb(later));
        let result = post(&letter.cluster, &letter.event).await;
        if let (Err(error), false) = (&result, failing) {
            journal::note(Kind::Unreported, &error.to_string());
        }
        failing = result.is_err();
    }
}

async fn post(cluster: &Cluster, event: &Event) -> Result<(), Error> {
    let body = serde_json::to_value(event).unwrap_or_default();
    let request = Request::post("record an Event".into(), "/api/v1/namespaces/default/events".into(), &body);
    let mut backoff = Backoff::new(clock::now());
    loop {
        match cluster.client().send(&request).await {
            Err(error) if error.code() == Some(409) => return Ok(()),
            Err(error) if !error.is_forbidden() && backoff.retries < RETRIES => {
                let at = clock::now() + random::jitter(backoff.pause(Pace::Patient, clock::now()));
                tokio::time::sleep_until(error.held_until().map_or(at, |until| until.max(at))).await;
            }
            other => return other.map(drop),
        }
    }
}

//! Events for `kubectl describe node`. They are sent on the side and never hold a step back.

use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::task::JoinHandle;
use tokio::time::timeout_at;

use super::journal::{self, Kind};
use crate::api::Error;
use crate::api::resource::ApiResource;
use crate::api::retry::{Backoff, Policy};
use crate::cache::Cluster;
use crate::change::Change;
use crate::clock::{self, Instant};
use crate::input::text;
use crate::random;

const QUEUE_LENGTH: usize = 1000;
const MAX_RETRIES: u32 = 4;
const MESSAGE_LIMIT: usize = 1000;
/// For this long after an Event about objects, the next one waits to be filled.
const MERGE_WINDOW: Duration = Duration::from_millis(250);

struct QueuedEvent {
    cluster: Rc<Cluster>,
    event: Event,
    is_about_a_node: bool,
}

impl QueuedEvent {
    /// An Event costs the server as much as a small object does, so changes to objects may share one.
    fn merge(&mut self, next: &Self) -> bool {
        let (Some(message), Some(more)) = (&mut self.event.message, &next.event.message) else {
            return false;
        };
        let fits = !self.is_about_a_node
            && !next.is_about_a_node
            && Rc::ptr_eq(&self.cluster, &next.cluster)
            && self.event.reason == next.event.reason
            && message.len() + more.len() + 2 <= MESSAGE_LIMIT;
        if fits {
            message.extend(["; ", more]);
        }
        fits
    }

    /// Absorbs what has piled up and what comes in time. Returns the first event that does not fit.
    async fn merge_until(&mut self, backlog: &mut Receiver<Self>, until: Instant) -> Option<Self> {
        loop {
            let later = match backlog.try_recv() {
                Ok(later) => later,
                Err(_) if until <= clock::now() => return None,
                Err(_) => timeout_at(until, backlog.recv()).await.ok()??,
            };
            if !self.merge(&later) {
                return Some(later);
            }
        }
    }
}

pub struct EventQueue {
    queue: Sender<QueuedEvent>,
    sender: JoinHandle<()>,
}

impl Default for EventQueue {
    fn default() -> Self {
        let (queue, backlog) = mpsc::channel(QUEUE_LENGTH);
        Self { queue, sender: tokio::task::spawn_local(send_all(backlog)) }
    }
}

impl EventQueue {
    /// A change to something other than a node is told on our own node.
    pub fn send(&self, cluster: &Rc<Cluster>, step: &str, change: &Change) {
        let Ok(own) = cluster.own_name() else { return };
        let (node, message) = match change.node_name() {
            Some(node) => (node, format!("{step}: {}", change.summary)),
            None => (&*own, super::log::describe(step, change)),
        };
        let now = Timestamp::try_from(clock::wall()).unwrap_or_default();

        // The name is fixed here, so that a retry after a lost reply makes no second Event.
        let name = format!("nodestrap.{:x}.{}", now.as_nanosecond(), text::fingerprint(&*own));
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..Default::default() },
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
            type_: Some(if change.is_alarming { "Warning" } else { "Normal" }.into()),
            source: Some(EventSource { component: Some("nodestrap".into()), host: Some(own.to_string()) }),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            count: Some(1),
            ..Default::default()
        };
        // When the backlog is full the Event is dropped; the log has the change.
        let is_about_a_node = change.node_name().is_some();
        let _ = self.queue.try_send(QueuedEvent { cluster: cluster.clone(), event, is_about_a_node });
    }

    pub async fn flush(self, grace: Duration) {
        drop(self.queue);
        let _ = tokio::time::timeout(grace, self.sender).await;
    }
}

async fn send_all(mut backlog: Receiver<QueuedEvent>) {
    let mut failing = false;
    let mut next = None;
    let mut due = clock::now();
    while let Some(mut queued) = if next.is_some() { next } else { backlog.recv().await } {
        next = None;
        if !queued.is_about_a_node {
            next = queued.merge_until(&mut backlog, due).await;
            due = clock::now() + MERGE_WINDOW;
        }
        let result = post(&queued.cluster, &queued.event).await;
        if let (Err(error), false) = (&result, failing) {
            journal::note(Kind::Unreported, &error.to_string());
        }
        failing = result.is_err();
    }
}

async fn post(cluster: &Cluster, event: &Event) -> Result<(), Error> {
    let body = serde_json::to_value(event).unwrap_or_default();
    let object = ApiResource::namespaced("v1", "Event", "events").object("default", "");
    let request = object.create("record an Event".into(), &Default::default(), &body);
    let mut backoff = Backoff::new(Policy::REQUEST, clock::now());
    loop {
        match cluster.client().send(&request).await {
            Err(error) if error.code() == Some(409) => return Ok(()),
            Err(error) if !error.is_forbidden() && backoff.retries < MAX_RETRIES => {
                let at = clock::now() + random::jitter(backoff.pause(clock::now()));
                tokio::time::sleep_until(error.held_until().map_or(at, |until| until.max(at))).await;
            }
            other => return other.map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::machine::ThisMachine;

    #[tokio::test(start_paused = true)]
    async fn an_event_waits_to_be_filled_until_its_time_a_nodes_event_or_the_exit() {
        let cluster = Cluster::new(ThisMachine::new(None, None));
        let queued = |message: &str| QueuedEvent {
            cluster: cluster.clone(),
            event: Event { message: Some(message.into()), ..Default::default() },
            is_about_a_node: message == "node",
        };
        // The later messages come 100 ms apart, and the exit 100 ms after the last.
        for (later, message, left, waited) in [
            (&["b", "c", "d"][..], "a; b; c", None, 250),
            (&["b", "node"], "a; b", Some("node"), 200),
            (&["b"], "a; b", None, 200),
        ] {
            let ((queue, mut backlog), mut first, began) = (mpsc::channel(9), queued("a"), clock::now());
            let sending = async {
                let (queue, pause) = (queue, || tokio::time::sleep(Duration::from_millis(100)));
                for message in later {
                    pause().await;
                    queue.try_send(queued(message)).ok().unwrap();
                }
                pause().await;
            };
            let gathering =
                async { (first.merge_until(&mut backlog, began + MERGE_WINDOW).await, clock::since(began)) };
            let ((), (next, took)) = tokio::join!(sending, gathering);
            assert_eq!((first.event.message.unwrap(), took.as_millis()), (message.into(), waited));
            assert_eq!(next.and_then(|next| next.event.message).as_deref(), left);
        }
    }
}

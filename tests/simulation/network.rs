//! What lies between one agent and the server: latency, and the faults that the scenario injects.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout_at};
use tower::BoxError;

use super::auditor::{Auditor, Sent};
use super::model::{self, Request};
use super::scenario::{Aim, Fault};
use super::world::World;
use super::{facts, others};
use crate::api::transport::{Body, Reply};
use crate::clock::{self, Instant};

const LATENCY_MS: u64 = 8;

pub struct Trap {
    pub fault: Fault,
    pub aim: Aim,
    pub skip: usize,
    pub count: usize,
}

impl Trap {
    fn hits(&self, request: &Request) -> bool {
        let writes_to = |collection| request.is_write() && request.uri.starts_with(collection);
        match self.aim {
            Aim::All => true,
            Aim::Writes => request.is_write(),
            Aim::Applies => writes_to(model::CONFIGMAPS) && request.method == "PATCH",
            Aim::Deletions => writes_to(model::CONFIGMAPS) && request.method == "DELETE",
            Aim::SiteWrites => writes_to(model::SECRETS),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum WatchState {
    Open,
    Cut,
    Frozen,
}

/// One machine's link. It outlives the agent's processes.
#[derive(Default)]
pub struct Link {
    pub traps: RefCell<Vec<Trap>>,
    pub watch_delay: Cell<Duration>,
    watches: RefCell<Vec<Rc<Cell<WatchState>>>>,
    pub last_write: Cell<Option<Instant>>,
    pub requests: Cell<usize>,
    /// Rung for a crash, with the edition to start again with.
    pub crash: (Notify, Cell<usize>),
}

impl Link {
    /// Of those that are open now.
    pub fn set_watches(&self, state: WatchState, world: &World) {
        self.watches.take().iter().for_each(|watch| watch.set(state));
        world.changed.notify_waiters();
    }

    fn fault_for(&self, request: &Request) -> Option<Fault> {
        let mut traps = self.traps.borrow_mut();
        traps.retain(|trap| trap.count > 0);
        let mut fault = None;
        for trap in traps.iter_mut().filter(|trap| trap.hits(request)) {
            if trap.skip > 0 {
                trap.skip -= 1;
            } else if fault.is_none() {
                trap.count -= 1;
                fault = Some(trap.fault);
            }
        }
        fault
    }
}

#[derive(Clone)]
pub struct Connection {
    pub world: Rc<World>,
    pub link: Rc<Link>,
    pub auditor: Rc<Auditor>,
}

fn reply(code: u16, body: String) -> Reply {
    Ok(http::Response::builder().status(code).body(futures::stream::iter([Ok(body.into())]).boxed_local())?)
}

fn refusal(code: u16) -> Reply {
    reply(code, model::status(code).1.to_string())
}

/// Takes a request off the auditor's list, also when its sender gives up.
struct UnderWay<'a>(&'a Auditor, usize);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.under_way.borrow_mut().remove(&self.1);
    }
}

impl Connection {
    pub async fn send(&self, request: http::Request<Bytes>) -> Reply {
        let content_type = request.headers().get("content-type").map_or("", |value| value.to_str().unwrap());
        let body = serde_json::from_slice(request.body()).unwrap_or_default();
        let request = Request::new(request.method().as_str(), &request.uri().to_string(), content_type, body);
        let under_way = UnderWay(&self.auditor, self.auditor.count_request());
        self.auditor.under_way.borrow_mut().insert(under_way.1, self.world.now());
        self.link.requests.update(|count| count + 1);
        if !request.is_write() {
            return self.clone().deliver(request, self.auditor.sent()).await;
        }
        // Heartbeats never end. The auditor checks that each was due.
        if !facts::is_heartbeat(&request.body) {
            self.link.last_write.set(Some(clock::now()));
        }
        // In a task of its own, as a write that has been sent arrives whatever becomes of its sender.
        tokio::task::spawn_local(self.clone().deliver(request, self.auditor.sent())).await?
    }

    async fn deliver(self, request: Request, sent: Sent) -> Reply {
        let (world, fault) = (&self.world, self.link.fault_for(&request));
        if let Some(fault) = fault {
            self.auditor.faults.update(|count| count + 1);
            world.note(|| format!("{}: {fault:?} for {} {}", self.auditor.node, request.method, request.uri));
        }
        if let Some(Fault::Crash(edition)) = fault {
            self.link.crash.1.set(edition);
            self.link.crash.0.notify_one();
        }

        world.dawdle(LATENCY_MS).await;
        match fault {
            Some(Fault::Status(code)) => return refusal(code),
            Some(Fault::RetryAfter(seconds)) => {
                let mut response = refusal(429)?;
                response.headers_mut().insert("retry-after", seconds.into());
                return Ok(response);
            }
            Some(Fault::Reset) => return Err("connection reset".into()),
            Some(Fault::Hang) => return pending().await,
            Some(Fault::Drop) if request.is_write() => return reply(200, request.body.to_string()),
            Some(Fault::SlowRequest(delay)) => sleep(Duration::from_millis(delay)).await,
            Some(Fault::RaceBefore(meddling)) => others::meddle(world, meddling),
            _ => {}
        }
        if world.down_until.get() > clock::now() {
            return Err("connection refused".into());
        }
        let answered_in = world.now();
        let response = self.serve(request.clone(), &sent);
        match fault {
            Some(Fault::LoseReply) => return Err("connection reset".into()),
            Some(Fault::SlowReply(delay)) => sleep(Duration::from_millis(delay)).await,
            Some(Fault::RaceAfter(meddling)) => others::meddle(world, meddling),
            _ => {}
        }
        world.dawdle(LATENCY_MS).await;
        self.auditor.note_answer(&request, answered_in);
        response
    }

    fn serve(&self, request: Request, sent: &Sent) -> Reply {
        let (world, agent) = (&self.world, &self.auditor.node);
        if request.uri == "/readyz" {
            return reply(200, "ok".into());
        }
        if request.parameter("watch").is_some() {
            world.note(|| {
                format!(
                    "{agent}: watch {} from {}",
                    request.path(),
                    request.parameter("resourceVersion").unwrap()
                )
            });
            return Ok(http::Response::new(self.watch(request)));
        }
        let (before, state) = (world.get(request.path().trim_end_matches("/status")), world.now());
        let (code, body) = world.handle(&request);
        world.note(|| {
            let sent = if request.body.is_null() { String::new() } else { format!(" {}", request.body) };
            format!(
                "{agent}: {} {}{sent} -> {code} at {}",
                request.method, request.uri, body["metadata"]["resourceVersion"]
            )
        });
        if world.now() != state {
            self.auditor.check_site(&request, sent);
        }
        if let Some(before) = before.filter(|_| world.now() != state) {
            self.auditor.stored(&request, &before, &body, sent);
        }
        reply(code, serde_json::to_string(&body)?)
    }

    fn watch(&self, request: Request) -> Body {
        let state = Rc::new(Cell::new(WatchState::Open));
        let mut watches = self.link.watches.borrow_mut();
        watches.retain(|watch| Rc::strong_count(watch) > 1);
        watches.push(state.clone());
        let number = |name| request.parameter(name).unwrap().parse().unwrap();
        let watch = Watch {
            connection: self.clone(),
            state,
            revision: number("resourceVersion"),
            ends: clock::now() + Duration::from_secs(number("timeoutSeconds")),
            is_over: false,
            request,
        };
        futures::stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch))).boxed_local()
    }
}

struct Watch {
    connection: Connection,
    request: Request,
    state: Rc<Cell<WatchState>>,
    revision: u64,
    ends: Instant,
    is_over: bool,
}

impl Watch {
    async fn next(&mut self) -> Option<Result<Bytes, BoxError>> {
        let Connection { world, link, .. } = &self.connection;
        let mut lines: Vec<String> = Vec::new();
        loop {
            match self.state.get() {
                WatchState::Cut => return Some(Err("connection reset".into())),
                WatchState::Frozen => return pending().await,
                WatchState::Open if !lines.is_empty() => return Some(Ok(lines.concat().into())),
                WatchState::Open if self.is_over => return None,
                WatchState::Open => {}
            }
            let (events, revision) = {
                let model = world.model.borrow();
                (model.events_after(&self.request, self.revision), model.revision)
            };
            self.is_over = events.is_none() || clock::now() >= self.ends;
            let mut events =
                events.unwrap_or_else(|| vec![json!({ "type": "ERROR", "object": model::status(410).1 })]);
            if self.is_over && events.is_empty() && revision > self.revision {
                events.push(json!({ "type": "BOOKMARK", "object": { "metadata": { "resourceVersion": revision.to_string() } } }));
            }
            self.revision = self.revision.max(revision);
            lines = events.iter().map(|event| format!("{event}\n")).collect();
            if !lines.is_empty() {
                sleep(link.watch_delay.get()).await;
                world.dawdle(LATENCY_MS).await;
            } else if !self.is_over {
                let _ = timeout_at(self.ends, world.changed.notified()).await;
            }
        }
    }
}

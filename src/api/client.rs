//! The one place where requests are sent. Each has a deadline, only so many are under way at once, and
//! none goes to a type whose `Retry-After` still runs.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::TryStreamExt;
use http::header::{ACCEPT, DATE, HeaderValue, RETRY_AFTER, USER_AGENT};
use http::{Response, StatusCode, Uri};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::{sleep_until, timeout};

use super::error::{Error, RetryAfter};
use super::lanes::Lanes;
use super::request::Request;
use super::transport::{Body, Endpoint};
use super::validity::{Lapse, Validity};
use super::wakeup::Wakeup;
use crate::clock::{self, Instant};

pub const BODY_LIMIT: usize = 128 << 20;
const PROBE_DEADLINE: Duration = Duration::from_secs(5);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// Nodes and Leases have a share of their own, so that no other type can keep the untaint or a renewal waiting.
const NODE_REQUESTS: usize = 8;
const OTHER_REQUESTS: usize = 16;
const AGENT: &str = concat!("nodestrap/", env!("CARGO_PKG_VERSION"));

pub struct Client {
    endpoint: RefCell<Option<Rc<Endpoint>>>,
    /// The last probe failed. Until one succeeds, nothing else is sent.
    suspended: Cell<bool>,
    /// How long each of the last probes took to be refused, the latest first.
    refusal_times: Cell<[Duration; 2]>,
    next_probe: Cell<Option<Instant>>,
    /// The refusal that came with each type's last `Retry-After`.
    holds: RefCell<Vec<Error>>,
    node_requests: Semaphore,
    other_requests: Semaphore,
    lanes: Lanes,
    outage_signs: Cell<u64>,
    /// By [`Error::class`], since they were last taken.
    failures: RefCell<BTreeMap<&'static str, u64>>,
    /// It outlives an endpoint that is dropped after a 401.
    validity: Cell<Option<Validity>>,
    /// What the server's clock made of the certificate, if its last answer was a 401.
    refused_for: Cell<Option<Lapse>>,
    /// The `Date` of its last answer, and when that came.
    server_date: Cell<Option<(SystemTime, Instant)>>,
    pub wakeup: Rc<Wakeup>,
}

impl Client {
    pub fn new(endpoint: Option<Endpoint>) -> Self {
        Self {
            validity: endpoint.as_ref().and_then(|endpoint| endpoint.validity).into(),
            refused_for: Cell::default(),
            server_date: Cell::default(),
            failures: RefCell::default(),
            endpoint: endpoint.map(Rc::new).into(),
            suspended: Cell::new(false),
            refusal_times: Cell::default(),
            next_probe: Cell::default(),
            holds: RefCell::default(),
            node_requests: Semaphore::new(NODE_REQUESTS),
            other_requests: Semaphore::new(OTHER_REQUESTS),
            lanes: Lanes::default(),
            outage_signs: Cell::new(0),
            wakeup: Rc::default(),
        }
    }

    pub fn set_endpoint(&self, endpoint: Option<Endpoint>) {
        if let Some(endpoint) = &endpoint
            && self.validity.replace(endpoint.validity) != endpoint.validity
        {
            self.refused_for.take();
        }
        self.endpoint.replace(endpoint.map(Rc::new));
        self.holds.take();
    }

    /// `None` without an endpoint.
    pub fn server(&self) -> Option<String> {
        self.endpoint.borrow().as_ref().map(|endpoint| endpoint.server.clone())
    }

    /// The time by the server's clock, to the second. Until it has answered, it is this machine's time.
    pub fn server_time(&self) -> SystemTime {
        self.server_date.get().map_or_else(clock::wall, |(date, at)| date + clock::since(at))
    }

    /// Of the client certificate.
    pub fn validity(&self) -> Option<Validity> {
        self.validity.get()
    }

    /// What is wrong with the client certificate, or soon will be.
    pub fn lapse(&self) -> Option<Lapse> {
        self.refused_for.get().or_else(|| self.validity.get()?.lapse(clock::wall()))
    }

    /// The same, unless a refusal says it. The server's certificate often ends on the same day, and then there is none.
    pub fn warning(&self) -> Option<Lapse> {
        self.lapse().filter(|lapse| self.refused_for.get().is_none() && !matches!(lapse, Lapse::Early(_)))
    }

    pub fn take_failures(&self) -> BTreeMap<&'static str, u64> {
        self.failures.take()
    }

    /// Counts the failures that may mean that the API is gone.
    pub fn outage_signs(&self) -> u64 {
        self.outage_signs.get()
    }

    pub fn note_failure(&self, error: &Error) {
        if let Some(class) = error.class() {
            *self.failures.borrow_mut().entry(class).or_default() += 1;
        }
        if error.suggests_outage() {
            self.outage_signs.set(self.outage_signs.get() + 1);
            self.wakeup.raise();
        }
    }

    /// Asks `/readyz`. On a small machine, asking without a rest holds up the start that it waits for. So a server
    /// that keeps being slow to say no is left alone for four times as long. Any server's first answer is slow.
    pub async fn probe(&self) -> Result<(), Error> {
        if let Some(at) = self.next_probe.get().filter(|at| *at > clock::now()) {
            sleep_until(at).await;
        }
        let began = clock::now();
        let action = format!("use the API at {}", self.server().unwrap_or_default());
        let request = Request::get(action, "/readyz".into()).within(PROBE_DEADLINE);
        let answer = self.exchange(&request, |body| collect(&request, body)).await;
        let result = answer.and_then(|body| {
            if body.trim_ascii() == b"ok" { Ok(()) } else { Err(request.unexpected_response()) }
        });
        let [last, earlier] = self.refusal_times.take();
        if result.as_ref().is_err_and(|error| error.code().is_some()) {
            let took = clock::since(began);
            self.refusal_times.set([took, last]);
            self.next_probe.set(Some(clock::now() + (took.min(last).min(earlier) * 4).min(PROBE_DEADLINE)));
        }
        self.suspended.set(result.is_err());
        result
    }

    pub async fn json<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Error> {
        let body = self.send(request).await?;
        let decoded = str::from_utf8(&body).ok().and_then(|json| serde_json::from_str(json).ok());
        decoded.ok_or_else(|| request.unexpected_response())
    }

    pub async fn send(&self, request: &Request) -> Result<Vec<u8>, Error> {
        self.in_turn(request, request.is_read(), |body| collect(request, body)).await
    }

    /// Returns as soon as the headers are in. The caller sets a deadline for the body.
    pub async fn stream(&self, request: &Request) -> Result<Body, Error> {
        self.in_turn(request, false, async |body| Ok(body)).await
    }

    async fn in_turn<T>(
        &self,
        request: &Request,
        is_quick: bool,
        read: impl AsyncFnOnce(Body) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let is_urgent = ["nodes", "leases.coordination.k8s.io"].contains(&request.subject().as_str());
        let share = if is_urgent { &self.node_requests } else { &self.other_requests };
        let _turn = share.acquire().await;
        let _lane = if is_quick && !is_urgent { self.lanes.enter().await } else { None };
        if self.suspended.get() {
            return Err(Error::Disconnected);
        }
        self.exchange(request, read).await
    }

    async fn exchange<T>(
        &self,
        request: &Request,
        read: impl AsyncFnOnce(Body) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let endpoint = self.endpoint.borrow().clone().ok_or(Error::Disconnected)?;
        let is_held = |refusal: &Error| refusal.held_until().is_some_and(|until| until > clock::now());
        self.holds.borrow_mut().retain(is_held);
        let applies = |refusal: &&Error| refusal.hold().is_some_and(|hold| hold.subject == request.subject());
        if let Some(refusal) = self.holds.borrow().iter().find(applies) {
            return Err(refusal.clone());
        }
        let began = clock::now();
        let mut status = None;
        let answer = timeout(request.deadline, async {
            let response = self.open(&endpoint, request).await?;
            status = Some(response.status());
            read(self.check_status(&endpoint, request, response).await?).await
        });
        let mut result = answer.await.unwrap_or_else(|_| Err(request.timed_out(request.deadline)));
        let status = status.as_ref().map_or("no answer", StatusCode::as_str);
        tracing::trace!("{}: {status} after {:.1?}", request_line(request), clock::since(began));
        if let Err(error) = &mut result {
            if let (Error::Unreachable { action, .. } | Error::TimedOut { action, .. }, Some(proxy)) =
                (&mut *error, &endpoint.proxy)
            {
                action.push_str(&format!(" through the proxy {proxy}"));
            }
            if error.held_until().is_some() {
                self.holds.borrow_mut().push(error.clone());
            }
            self.note_failure(error);
        }
        result
    }

    async fn open(&self, endpoint: &Endpoint, request: &Request) -> Result<Response<Body>, Error> {
        let mut http = request.http.as_ref().map_err(|error| request.broken(error))?.clone().map(Bytes::from);
        *http.uri_mut() = tidy(http.uri()).parse().map_err(|error| request.broken(&error))?;
        http.headers_mut().insert(USER_AGENT, HeaderValue::from_static(AGENT));
        http.headers_mut().insert(ACCEPT, HeaderValue::from_static(request.accept));
        endpoint.transport.send(http).await.map_err(|error| request.broken(&*error))
    }

    /// The body, if the response is a success.
    async fn check_status(
        &self,
        endpoint: &Endpoint,
        request: &Request,
        response: Response<Body>,
    ) -> Result<Body, Error> {
        let (head, body) = response.into_parts();
        let date =
            head.headers.get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        self.server_date.set(date.map(|date| (date, clock::now())));
        // The server judges the certificate by its own clock, and does not say what it holds against it.
        let lapse = endpoint.validity.filter(|_| head.status == 401).and_then(|validity| {
            // The header has whole seconds.
            validity.lapse(self.server_time() + Duration::from_millis(999))
        });
        self.refused_for.set(lapse.filter(|lapse| !matches!(lapse, Lapse::Expiring(_))));
        if head.status.is_success() {
            return Ok(body);
        }
        let mut error = request.refused(head.status.as_u16(), &collect(request, body).await?);
        if let (Error::Refused { message, .. }, Some(lapse)) = (&mut error, self.refused_for.get()) {
            *message = format!("{message}, because {lapse}");
        }
        let seconds =
            head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        if let (Error::Refused { hold, .. }, Some(seconds @ 1..)) = (&mut error, seconds) {
            let length = Duration::from_secs(seconds).min(MAX_RETRY_AFTER);
            *hold =
                Some(RetryAfter { subject: request.subject(), length, until: clock::now() + length }.into());
        }
        Err(error)
    }
}

/// kube starts every query with an empty parameter, which only clutters the audit log.
fn tidy(uri: &Uri) -> String {
    uri.to_string().replacen("?&", "?", 1).trim_end_matches('?').into()
}

/// For the debug log. It has no header and no body.
fn request_line(request: &Request) -> String {
    request.http.as_ref().map(|http| format!("{} {}", http.method(), tidy(http.uri()))).unwrap_or_default()
}

async fn collect(request: &Request, mut body: Body) -> Result<Vec<u8>, Error> {
    let mut chunks = Vec::new();
    let mut length = 0;
    while let Some(chunk) = body.try_next().await.map_err(|error| request.broken(&*error))? {
        length += chunk.len();
        if length > BODY_LIMIT {
            return Err(request.unexpected_response());
        }
        chunks.push(chunk);
    }
    Ok(chunks.concat())
}

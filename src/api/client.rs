//! Requests to the API. Each has a deadline, and none is sent while a `Retry-After` runs.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde::de::DeserializeOwned;
use tokio::time::{sleep_until, timeout};

use super::kubeconfig::Credentials;
use super::request::{DEADLINE, Request};
use super::signal::Signal;
use super::{Error, transport};
use crate::clock::{self, Instant};

const LONGEST_HOLD: Duration = Duration::from_secs(300);
pub const BODY_LIMIT: usize = 128 << 20;
const AGENT: &str = concat!("nodestrap/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub struct Client {
    inner: kube::Client,
    /// `scheme://host:port`, without any credentials that the URL held.
    pub server: Rc<str>,
    /// Names the proxy, if there is one. A failure to connect may be its fault.
    detour: Rc<str>,
    hold: Rc<Cell<Instant>>,
    pub doubt: Rc<Signal>,
}

impl Client {
    pub async fn new(credentials: &Credentials, doubt: Rc<Signal>) -> Result<Self, Error> {
        let (config, proxy) = credentials.client_config()?;
        let url = &config.cluster_url;
        let address =
            url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
        let server = format!("{}://{address}", url.scheme_str().unwrap_or("https")).into();
        let detour = proxy.as_ref().map(|proxy| format!(" through the proxy {}", proxy.address));
        let built = if config.auth_info.exec.is_some() || config.auth_info.auth_provider.is_some() {
            // A credential plugin runs here and blocks; the runner must stay alive meanwhile.
            let plugin =
                timeout(DEADLINE, tokio::task::spawn_blocking(move || transport::build(&config, proxy)))
                    .await;
            plugin
                .ok()
                .and_then(Result::ok)
                .ok_or(Error::Credentials("the kubeconfig's credential plugin hangs".into()))?
        } else {
            transport::build(&config, proxy)
        };
        let inner = built.map_err(|error| credentials.blame(&error))?;
        Ok(Self {
            inner,
            server,
            detour: detour.unwrap_or_default().into(),
            hold: Rc::new(Cell::new(clock::now())),
            doubt,
        })
    }

    pub async fn json<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Error> {
        serde_json::from_slice(&self.send(request).await?).map_err(|_| request.unexpected_response())
    }

    pub async fn send(&self, request: &Request) -> Result<Bytes, Error> {
        self.in_time(request, async { collect(request, self.exchange(request).await?).await }).await
    }

    /// Returns as soon as the headers are in. The caller sets a deadline for the body.
    pub async fn stream(&self, request: &Request) -> Result<Body, Error> {
        self.in_time(request, async { Ok(self.exchange(request).await?.into_body()) }).await
    }

    async fn in_time<T>(
        &self,
        request: &Request,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        while self.hold.get() > clock::now() {
            sleep_until(self.hold.get()).await;
        }
        let mut result = timeout(request.deadline, work)
            .await
            .unwrap_or_else(|_| Err(request.timed_out(request.deadline)));
        if let Err(Error::Unreachable { action, .. } | Error::TimedOut { action, .. }) = &mut result {
            action.push_str(&self.detour);
        }
        if result.as_ref().is_err_and(Error::suggests_outage) {
            self.doubt.raise();
        }
        result
    }

    async fn exchange(&self, request: &Request) -> Result<Response<Body>, Error> {
        let head = http::Request::builder().method(&request.method).uri(&request.path);
        let head = head.header(USER_AGENT, AGENT).header(ACCEPT, "application/json, */*");
        let built = match &request.content {
            Some((kind, body)) => head.header(CONTENT_TYPE, *kind).body(Body::from(body.clone())),
            None => head.body(Body::empty()),
        };
        let response =
            self.inner.send(built.map_err(|e| request.broken(&e))?).await.map_err(|e| request.broken(&e))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let seconds =
            response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        if let Some(seconds) = seconds {
            self.hold.set(self.hold.get().max(clock::now() + Duration::from_secs(seconds).min(LONGEST_HOLD)));
        }
        Err(request.refused(response.status().as_u16(), &collect(request, response).await?))
    }
}

async fn collect(request: &Request, response: Response<Body>) -> Result<Bytes, Error> {
    let body = Limited::new(response.into_body(), BODY_LIMIT).collect().await;
    Ok(body.map_err(|error| request.broken(&*error))?.to_bytes())
}

//! The metrics' port. It has a thread of its own, so that no client can hold up the runner.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::page::{self, Figures};
use crate::report::journal::{self, Kind};

/// A new one beyond this ends the oldest, so that idle clients cannot keep a scrape out.
const CONNECTIONS: usize = 16;
const CONNECTION_LIFE: Duration = Duration::from_secs(10);
const REQUEST_BYTES: usize = 8192;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it closes the port.
pub struct Server {
    pub address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

impl Server {
    pub fn start(address: SocketAddr, figures: watch::Receiver<Figures>) -> Option<Self> {
        let (_stop, stopped) = oneshot::channel();
        let work = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(async {
                tokio::select! {
                    _ = stopped => {}
                    _ = serve(address, figures) => {}
                }
            }),
            Err(error) => report(address, &error),
        };
        let thread = std::thread::Builder::new().spawn(work).inspect_err(|error| report(address, error));
        thread.ok().map(|_| Self { address, _stop })
    }
}

fn report(address: SocketAddr, error: &std::io::Error) {
    journal::note(Kind::Unreported, &format!("cannot serve metrics on {address}: {error}"));
}

/// At boot the machine may not have the address yet.
async fn bind(address: SocketAddr) -> TcpListener {
    let mut has_warned = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => return listener,
            Err(error) if !std::mem::replace(&mut has_warned, true) => report(address, &error),
            Err(_) => sleep(RETRY_INTERVAL).await,
        }
    }
}

async fn serve(address: SocketAddr, figures: watch::Receiver<Figures>) {
    let listener = bind(address).await;
    let mut open = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(RETRY_INTERVAL).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() >= CONNECTIONS {
            open.pop_front().inspect(JoinHandle::abort);
        }
        open.push_back(tokio::spawn(converse(stream, figures.clone())));
        // So that an ended connection is closed, and a request that has come is answered, before the next is let in.
        tokio::task::yield_now().await;
    }
}

async fn converse(stream: TcpStream, figures: watch::Receiver<Figures>) {
    let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&request, &figures))));
    let mut settings = http1::Builder::new();
    settings.keep_alive(false).half_close(true).max_buf_size(REQUEST_BYTES);
    // A client's faults are not worth a log entry, and anyone could cause them.
    let _ = timeout(CONNECTION_LIFE, settings.serve_connection(TokioIo::new(stream), service)).await;
}

fn answer<B>(request: &Request<B>, figures: &watch::Receiver<Figures>) -> Response<String> {
    let page = match (request.uri().path(), request.method()) {
        ("/metrics", &Method::GET | &Method::HEAD) => {
            // The copy is taken first, as the runner waits for that lock.
            let figures = figures.borrow().clone();
            page::render(figures).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        }
        ("/metrics", _) => Err(StatusCode::METHOD_NOT_ALLOWED),
        _ => Err(StatusCode::NOT_FOUND),
    };
    let status = page.as_ref().err().copied().unwrap_or_default();
    let mut response = Response::new(page.unwrap_or_else(|_| "Try GET /metrics.\n".into()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(page::CONTENT_TYPE));
    response
}

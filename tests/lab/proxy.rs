//! A loopback proxy in front of the real API server, which injects faults request by request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use nix::sys::socket::{setsockopt, sockopt::Linger};
use serde_json::json;

use super::api::RUNTIME;
use super::{Api, Sandbox, kubeconfig, until};

#[derive(Debug, Clone)]
pub enum Fault {
    None,
    /// Answer with this status, without forwarding.
    Status(u16),
    /// The same, with a message.
    Refusal(u16, String),
    /// The same, after a delay.
    Late(Duration, u16),
    RetryAfter(u32),
    /// Answer 200 with this body, without forwarding.
    Body(String),
    /// Forward this body in place of the request's.
    Rewrite(String),
    /// Forward to this path in place of the request's.
    Redirect(String),
    Reset,
    Hang,
    /// Forward, then reset the connection.
    LoseReply,
    /// Forward, and keep the reply back until the latch opens.
    HoldReply(Latch),
}

/// Lets a test act between the server's answer and its arrival.
#[derive(Debug, Clone, Default)]
pub struct Latch {
    reached: Arc<AtomicBool>,
    open: Arc<AtomicBool>,
}

impl Latch {
    pub fn await_reached(&self) {
        until("the request to hold back", || self.reached.load(SeqCst));
    }

    pub fn open(&self) {
        self.open.store(true, SeqCst);
    }

    pub fn pass(&self) {
        self.reached.store(true, SeqCst);
        until("the latch to open", || self.open.load(SeqCst));
    }
}

#[derive(Debug, Clone)]
pub struct Seen {
    /// Counted from 0.
    pub index: usize,
    pub method: String,
    pub path: String,
    pub body: String,
    pub at: Instant,
    content_type: String,
    /// Helm sends protobuf.
    bytes: Vec<u8>,
    user_agent: String,
    pub accept: String,
}

impl Seen {
    /// A write to the node itself, not to its status.
    pub fn patches_node(&self) -> bool {
        self.method == "PATCH" && self.path.starts_with("/api/v1/nodes/") && !self.path.contains("/status")
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.path.contains("dryRun=All")
    }

    pub fn is_helms(&self) -> bool {
        self.user_agent.to_lowercase().starts_with("helm")
    }

    pub fn is_watch(&self) -> bool {
        self.path.contains("watch=true")
    }
}

struct Shared {
    /// Requests go to these in turn.
    servers: Mutex<Vec<Api>>,
    hook: Box<dyn Fn(&Seen) -> Fault + Send + Sync>,
    seen: Mutex<Vec<Seen>>,
    silent: AtomicBool,
    closed: AtomicBool,
    connections: AtomicUsize,
    most_connections: AtomicUsize,
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    pub port: u16,
    shared: Arc<Shared>,
    _files: Sandbox,
}

impl Proxy {
    /// `hook` runs before each request is forwarded, so it can also act as another writer.
    pub fn start(api: &Api, hook: impl Fn(&Seen) -> Fault + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(Shared {
            servers: vec![api.clone()].into(),
            hook: Box::new(hook),
            seen: Mutex::default(),
            silent: false.into(),
            closed: false.into(),
            connections: 0.into(),
            most_connections: 0.into(),
        });
        let state = shared.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !state.closed.load(SeqCst)) {
                let state = state.clone();
                std::thread::spawn(move || {
                    state.most_connections.fetch_max(state.connections.fetch_add(1, SeqCst) + 1, SeqCst);
                    serve(&state, &stream);
                    state.connections.fetch_sub(1, SeqCst);
                });
            }
        });
        let files = Sandbox::new();
        let config = kubeconfig(json!({ "server": format!("http://127.0.0.1:{port}") }), json!({}));
        Self { kubeconfig: files.write("kubeconfig", config), port, shared, _files: files }
    }

    /// Calls `hook` for the first request that `when` picks, and passes all others.
    pub fn once(
        api: &Api,
        when: impl Fn(&Seen) -> bool + Send + Sync + 'static,
        hook: impl Fn(&Api) -> Fault + Send + Sync + 'static,
    ) -> Self {
        let (done, writer) = (AtomicBool::new(false), api.clone());
        Self::start(
            api,
            move |seen| if when(seen) && !done.swap(true, SeqCst) { hook(&writer) } else { Fault::None },
        )
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.shared.seen.lock().unwrap().clone()
    }

    /// The most that were open at one time.
    pub fn most_connections(&self) -> usize {
        self.shared.most_connections.load(SeqCst)
    }

    /// Sends later requests to another server, as a load balancer would. Open watches stay where they are.
    pub fn switch_to(&self, api: &Api) {
        self.balance(&[api]);
    }

    /// Sends later requests to these servers in turn.
    pub fn balance(&self, servers: &[&Api]) {
        *self.shared.servers.lock().unwrap() = servers.iter().copied().cloned().collect();
    }

    /// While set, connections stay open and carry nothing, like those through a dead firewall.
    pub fn set_silent(&self, silent: bool) {
        self.shared.silent.store(silent, SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn serve(shared: &Shared, mut stream: &TcpStream) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut reader = BufReader::new(stream);
    let hang = |mut stream: &TcpStream| std::io::copy(&mut stream, &mut std::io::sink()).ok().and(None);
    let reset =
        |stream: &TcpStream| setsockopt(stream, Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 }).ok();
    loop {
        let mut request = read_request(&mut reader)?;
        {
            let mut seen = shared.seen.lock().unwrap();
            request.index = seen.len();
            seen.push(request.clone());
        }
        let fault = if shared.silent.load(SeqCst) { Fault::Hang } else { (shared.hook)(&request) };
        let mut answer = |status: u16, header: &str, body: &str| {
            write!(stream, "HTTP/1.1 {status} -\r\n{header}content-length: {}\r\n\r\n{body}", body.len()).ok()
        };
        match &fault {
            Fault::Status(code) => answer(*code, "", &status(*code, "injected"))?,
            Fault::Refusal(code, message) => {
                answer(*code, "content-type: application/json\r\n", &status(*code, message))?
            }
            Fault::Late(delay, code) => {
                std::thread::sleep(*delay);
                answer(*code, "", &status(*code, "injected"))?
            }
            Fault::RetryAfter(seconds) => answer(429, &format!("retry-after: {seconds}\r\n"), "slow down")?,
            Fault::Body(body) => answer(200, "", body)?,
            Fault::Reset => return reset(stream),
            Fault::Hang => return hang(stream),
            Fault::None | Fault::Rewrite(_) | Fault::Redirect(_) | Fault::LoseReply | Fault::HoldReply(_) => {
                let body = if let Fault::Rewrite(body) = &fault { body.as_bytes() } else { &request.bytes };
                let path = if let Fault::Redirect(path) = &fault { path } else { &request.path };
                let head = http::Request::builder().method(&*request.method).uri(path);
                let head = head
                    .header("content-type", &request.content_type)
                    .header("accept", &request.accept)
                    .header(
                        "user-agent",
                        if request.is_helms() { &request.user_agent } else { "nodestrap/proxied" },
                    );
                let api = shared
                    .servers
                    .lock()
                    .map(|servers| servers[request.index % servers.len()].clone())
                    .unwrap();
                let response = api.open(head.body(body.into()).unwrap())?;
                match &fault {
                    Fault::LoseReply => return reset(stream),
                    Fault::HoldReply(latch) => latch.pass(),
                    _ => {}
                }
                write!(
                    stream,
                    "HTTP/1.1 {} -\r\ncontent-type: {}\r\ntransfer-encoding: chunked\r\n\r\n",
                    response.status().as_u16(),
                    response.headers().get("content-type").map_or("", |kind| kind.to_str().unwrap())
                )
                .ok()?;
                let mut body = response.into_body();
                loop {
                    let frame = RUNTIME.block_on(body.frame());
                    if shared.silent.load(SeqCst) {
                        return hang(stream);
                    }
                    let Some(frame) = frame else { break };
                    if let Some(data) = frame.ok()?.data_ref().filter(|data| !data.is_empty()) {
                        stream
                            .write_all(&[format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat())
                            .ok()?;
                    }
                }
                stream.write_all(b"0\r\n\r\n").ok()?;
            }
        }
    }
}

fn status(code: u16, message: &str) -> String {
    json!({ "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message })
        .to_string()
}

fn read_request(reader: &mut BufReader<&TcpStream>) -> Option<Seen> {
    let head: Vec<_> = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        let mut fields = head.iter().filter_map(|line| line.split_once(": "));
        fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value).to_owned()
    };
    let mut start = head.first()?.split(' ').map(str::to_owned);
    let mut bytes = vec![0; header("content-length").parse().unwrap_or(0)];
    reader.read_exact(&mut bytes).ok()?;
    Some(Seen {
        index: 0,
        method: start.next()?,
        path: start.next()?,
        body: String::from_utf8_lossy(&bytes).into(),
        bytes,
        user_agent: header("user-agent"),
        at: Instant::now(),
        content_type: header("content-type"),
        accept: header("accept"),
    })
}

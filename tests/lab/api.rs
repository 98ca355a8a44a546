//! A blocking client for the lab's API server.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use http_body_util::BodyExt;
use kube::client::Body;
use rustls::crypto::{CryptoProvider, ring};
use serde_json::Value;
use tokio::runtime::Runtime;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// The name that writes get in `managedFields`.
    manager: &'static str,
}

impl Api {
    pub fn new(kubeconfig: &Path) -> Self {
        // The same quick key exchange as nodestrap's, or the benchmark's floor would be too high.
        #[expect(deprecated, reason = "ring is what nodestrap uses")]
        let _ = CryptoProvider { kx_groups: vec![ring::kx_group::X25519], ..ring::default_provider() }
            .install_default();
        let mut config =
            kube::Config::try_from(kube::config::Kubeconfig::read_from(kubeconfig).unwrap()).unwrap();
        (config.proxy_url, config.default_retry, config.read_timeout) =
            (None, false, Some(Duration::from_secs(120)));
        let _inside = RUNTIME.enter();
        Self { client: config.try_into().unwrap(), manager: "kubeadm" }
    }

    pub fn acting_as(&self, manager: &'static str) -> Self {
        Self { client: self.client.clone(), manager }
    }

    pub fn open(&self, request: http::Request<Vec<u8>>) -> Option<http::Response<Body>> {
        RUNTIME.block_on(self.client.send(request.map(Body::from))).ok()
    }

    /// The body, unparsed.
    pub fn fetch(&self, path: &str) -> bytes::Bytes {
        self.send(http::Request::get(path).body(Vec::new()).unwrap())
    }

    pub fn send(&self, request: http::Request<Vec<u8>>) -> bytes::Bytes {
        let response = self.open(request).unwrap();
        RUNTIME.block_on(response.into_body().collect()).unwrap().to_bytes()
    }

    /// The status, 0 if there was no answer, and the body.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let kind = match method {
            "PATCH" if path.ends_with("/status") && path.starts_with("/api/") => {
                "application/strategic-merge-patch+json"
            }
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        self.call_as(method, path, kind, body)
    }

    /// The same, with a content type.
    pub fn call_as(&self, method: &str, path: &str, kind: &str, body: &Value) -> (u16, Value) {
        let head = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", kind)
            .header("user-agent", self.manager);
        let Some(response) =
            self.open(head.body(if body.is_null() { Vec::new() } else { body.to_string().into() }).unwrap())
        else {
            return (0, Value::Null);
        };
        let status = response.status().as_u16();
        let bytes =
            RUNTIME.block_on(response.into_body().collect()).map(|body| body.to_bytes()).unwrap_or_default();
        (status, serde_json::from_slice(&bytes).unwrap_or_default())
    }

    #[track_caller]
    fn must(&self, method: &str, path: &str, body: &Value) -> Value {
        let (status, reply) = self.call(method, path, body);
        assert!((200..300).contains(&status), "{method} {path}: {status} {reply}");
        reply
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.must("GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) -> Value {
        self.must("POST", path, &object)
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.must("PATCH", path, &patch)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.must("DELETE", path, &Value::Null);
    }

    pub fn exists(&self, path: &str) -> bool {
        self.call("GET", path, &Value::Null).0 == 200
    }
}

//! Doing something under a Lease, and giving it up in time if the Lease is lost.

use std::time::Duration;

use json_patch::jsonptr::PointerBuf;
use json_patch::{PatchOperation, ReplaceOperation, TestOperation};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::core::params::Patch;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout_at};

use super::apply_request::Preconditions;
use super::fields;
use crate::api::Error;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::Object;
use crate::cache::Cluster;
use crate::clock::{self, Instant};
use crate::random;

/// Others may take a Lease that they have seen unchanged for this long. No two clocks are compared.
pub const LEASE_DURATION: Duration = Duration::from_secs(15);
/// The holder stops its work this long after it sent the last renewal that got through.
const LEASE_RENEW_DEADLINE: Duration = Duration::from_secs(10);
const LEASE_RETRY_PERIOD: Duration = Duration::from_secs(2);
const HOLDER_KEY: &str = "holderIdentity";
const HOLDER: &str = "/spec/holderIdentity";

pub fn address(name: &str) -> ObjectRef {
    ApiResource::leases().object("kube-system", name)
}

/// The node whose agent holds it, or held it when it died.
pub fn holder(lease: &Object) -> Option<&str> {
    lease.text(HOLDER).split('_').next().filter(|node| !node.is_empty())
}

fn now() -> MicroTime {
    MicroTime(Timestamp::try_from(clock::wall()).unwrap_or_default())
}

pub struct Held<'a> {
    cluster: &'a Cluster,
    address: &'a ObjectRef,
    /// Differs for each time that a Lease is taken.
    identity: String,
    taken: Instant,
}

impl<'a> Held<'a> {
    /// `preconditions` are those of the Lease as it was found free. It is `None` if another agent was quicker.
    pub async fn take(
        cluster: &'a Cluster,
        address: &'a ObjectRef,
        preconditions: Option<&Preconditions>,
    ) -> Result<Option<Self>, Error> {
        let identity = format!("{}_{}", cluster.own_name()?, random::token());
        let seconds = LEASE_DURATION.as_secs();
        let spec = json!({ HOLDER_KEY: identity, "leaseDurationSeconds": seconds, "acquireTime": now(), "renewTime": now() });
        let body = json!({ "metadata": { "name": address.name }, "spec": spec });
        let request = match preconditions {
            Some(free) => {
                address.patch("take", &fields::agent_patch(cluster), &Patch::Merge(free.added_to(body)))
            }
            None => address.create(format!("take {address}"), &fields::agent_post(cluster), &body),
        };
        let taken = clock::now();
        let sent = cluster.client().send(&request).await;
        let found = cluster.read(address).await?;
        match sent {
            _ if found.as_ref().is_some_and(|found| found.text(HOLDER) == identity) => {
                Ok(Some(Self { cluster, address, identity, taken }))
            }
            _ if found.as_ref().map(Preconditions::of).as_ref() != preconditions => Ok(None),
            Ok(_) => Err(Error::UnexpectedResponse { action: format!("take {address}") }),
            Err(error) => Err(error),
        }
    }

    /// `None` if the Lease was lost, in which case `work` has been dropped.
    pub async fn during<T>(self, work: impl Future<Output = T>) -> Option<T> {
        let result = tokio::select! {
            biased;
            () = self.keep() => return None,
            result = work => result,
        };
        // If this fails, the Lease runs out.
        let _ = self.set(HOLDER_KEY, json!("")).await;
        Some(result)
    }

    /// Returns when the Lease is lost.
    async fn keep(&self) {
        let mut renewed = self.taken;
        while clock::since(renewed) < LEASE_RENEW_DEADLINE {
            let renewal = async {
                sleep(LEASE_RETRY_PERIOD).await;
                let sent = clock::now();
                self.set("renewTime", json!(now())).await.map(|()| sent)
            };
            match timeout_at(renewed + LEASE_RENEW_DEADLINE, renewal).await {
                Ok(Ok(sent)) => renewed = sent,
                Ok(Err(error)) if !matches!(error.code(), Some(404 | 422)) => {}
                _ => return,
            }
        }
    }

    /// The server refuses it unless we are the holder. So a reply that was lost does no harm.
    async fn set(&self, key: &str, value: Value) -> Result<(), Error> {
        let path = |key| PointerBuf::from_tokens(["spec", key]);
        let test = TestOperation { path: path(HOLDER_KEY), value: json!(self.identity) };
        let replace = ReplaceOperation { path: path(key), value };
        let patch = json_patch::Patch(vec![PatchOperation::Test(test), PatchOperation::Replace(replace)]);
        let request = self.address.patch("renew", &fields::agent_patch(self.cluster), &Patch::Json(patch));
        self.cluster.client().send(&request.within(LEASE_RETRY_PERIOD * 2)).await.map(drop)
    }
}

//! Types, objects and lists in the API, and the requests for them.

use std::fmt;
use std::time::Duration;

use kube::core::params::{self, DeleteParams, Patch, PatchParams, PostParams, WatchParams};
use kube::core::{DynamicObject, GroupVersionKind, Resource};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Error;
use super::client::Client;
use super::error::found;
use super::request::Request;
use crate::input::{PublicWords, text};

/// Small enough that a page of nodes with long image lists stays near two megabytes.
pub const PAGE_SIZE: usize = 200;
const METADATA: &str = "PartialObjectMetadata";

fn segment(text: &str) -> impl fmt::Display {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, ESCAPED)
}

pub(super) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// A type of object, as the server serves it.
#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApiResource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl ApiResource {
    pub fn namespaced(api_version: &str, kind: &str, plural: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), plural: plural.into(), namespaced: true }
    }

    pub fn global(api_version: &str, kind: &str, plural: &str) -> Self {
        Self { namespaced: false, ..Self::namespaced(api_version, kind, plural) }
    }

    pub fn nodes() -> Self {
        Self::global("v1", "Node", "nodes")
    }

    pub fn secrets() -> Self {
        Self::namespaced("v1", "Secret", "secrets")
    }

    pub fn leases() -> Self {
        Self::namespaced("coordination.k8s.io/v1", "Lease", "leases")
    }

    pub fn pods() -> Self {
        Self::namespaced("v1", "Pod", "pods")
    }

    pub fn claims() -> Self {
        Self::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    }

    pub fn jobs() -> Self {
        Self::namespaced("batch/v1", "Job", "jobs")
    }

    /// A Deployment, DaemonSet or StatefulSet.
    pub fn workload(kind: &str) -> Self {
        Self::namespaced("apps/v1", kind, &format!("{}s", kind.to_lowercase()))
    }

    pub fn root(api_version: &str) -> String {
        match api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", segment(group), segment(version)),
            None => format!("/api/{}", segment(api_version)),
        }
    }

    /// An empty namespace stands for all of them.
    pub fn path(&self, namespace: &str) -> String {
        let version = self.api_version.rsplit('/').next().unwrap_or_default();
        let kind = GroupVersionKind::gvk(self.group(), version, &self.kind);
        let resource = kube::core::ApiResource::from_gvk_with_plural(&kind, &self.plural);
        DynamicObject::url_path(&resource, Some(namespace).filter(|name| self.namespaced && !name.is_empty()))
    }

    pub fn object(&self, namespace: &str, name: &str) -> ObjectRef {
        let namespace = if self.namespaced { namespace } else { "" };
        ObjectRef { resource: self.clone(), namespace: namespace.into(), name: name.into() }
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// Whether an answer to a request for `T` may have this kind.
    pub fn answers_as<T: Item>(&self, kind: Option<&str>) -> bool {
        kind == Some(&self.kind) || (kind == Some(METADATA) && T::is_metadata(self))
    }

    /// Asks for no more than `T` needs.
    pub fn narrow<T: Item>(&self, request: Request, is_list: bool) -> Request {
        if T::is_metadata(self) { request.metadata_only(is_list) } else { request }
    }

    pub fn all(&self) -> ListParams {
        self.select("", "")
    }

    /// The objects that match a field selector. An empty namespace stands for all of them.
    pub fn select(&self, namespace: &str, fields: &str) -> ListParams {
        let resource = self.clone();
        ListParams { resource, namespace: namespace.into(), labels: String::new(), fields: fields.into() }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
}

/// What we keep of one type of object.
pub trait Item: PartialEq + Sized + 'static {
    type Wire: DeserializeOwned;

    /// One version of an object gives the same item from a list, a read and a watch, on any server.
    const IS_CANONICAL: bool = false;

    /// For two items of one version of an object.
    fn has_same_content(&self, other: &Self) -> bool {
        self == other
    }

    /// Whether the metadata is all that it needs of this type.
    fn is_metadata(_: &ApiResource) -> bool {
        false
    }

    /// Whether a store keeps this state after the object has been deleted. A later one may have been missed.
    fn outlives_deletion(&self, _is_last_state: bool) -> bool {
        false
    }

    /// `None` if it lacks what every real object has. `{}` must not pass for an untainted node.
    fn unpack(wire: Self::Wire) -> Option<Decoded<Self>>;
}

pub struct Decoded<T> {
    /// The items of a list have none.
    pub kind: Option<String>,
    pub meta: Meta,
    pub item: T,
}

/// One object.
#[derive(Debug, Clone, PartialEq, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub resource: ApiResource,
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub fn path(&self) -> String {
        format!("{}/{}", self.resource.path(&self.namespace), segment(&self.name))
    }

    pub fn is_secret(&self) -> bool {
        self.resource == ApiResource::secrets()
    }

    /// A query that matches this object alone, so that it can be watched before it exists.
    pub fn query(&self) -> ListParams {
        let name = self.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.resource.select(&self.namespace, &format!("metadata.name={name}"))
    }

    fn collection(&self) -> kube::core::Request {
        kube::core::Request::new(self.resource.path(&self.namespace))
    }

    pub fn create(&self, action: String, params: &PostParams, body: &Value) -> Request {
        Request::new(action, self.collection().create(params, body.to_string().into()))
    }

    /// `verb` names the write in an error, as in "cannot apply configmap/default/a".
    pub fn patch(&self, verb: &str, params: &PatchParams, patch: &Patch<Value>) -> Request {
        Request::new(format!("{verb} {self}"), self.collection().patch(&self.name, params, patch))
    }

    pub fn patch_status(&self, params: &PatchParams, patch: &Patch<Value>) -> Request {
        let http = self.collection().patch_subresource("status", &self.name, params, patch);
        Request::new(format!("patch {self}"), http)
    }

    /// The server refuses it unless the object has this uid, and this resourceVersion if one is given.
    pub fn delete(&self, uid: &str, version: Option<&str>) -> Request {
        let preconditions =
            params::Preconditions { uid: Some(uid.into()), resource_version: version.map(Into::into) };
        let params = DeleteParams::background().preconditions(preconditions);
        Request::new(format!("delete {self}"), self.collection().delete(&self.name, &params))
            .confidential(&PublicWords::All)
    }

    /// A read from storage, not from the server's cache.
    pub async fn read<T: Item>(&self, client: &Client) -> Result<Option<Decoded<T>>, Error> {
        let request = self.resource.narrow::<T>(Request::get(format!("read {self}"), self.path()), false);
        let Some(wire) = found(client.json(&request).await)? else { return Ok(None) };
        let asked = |read: &Decoded<T>| {
            read.meta.name == self.name && self.resource.answers_as::<T>(read.kind.as_deref())
        };
        T::unpack(wire).filter(asked).map(Some).ok_or_else(|| request.unexpected_response())
    }
}

/// `node/cp-1` or `daemonset/kube-system/kube-proxy`.
impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.resource.kind.to_lowercase();
        match self.namespace.as_str() {
            "" => write!(f, "{kind}/{}", self.name),
            namespace => write!(f, "{kind}/{namespace}/{}", self.name),
        }
    }
}

/// Some objects of one type.
#[derive(Debug, Clone, PartialEq)]
pub struct ListParams {
    pub resource: ApiResource,
    pub namespace: String,
    pub labels: String,
    pub fields: String,
}

#[derive(Deserialize)]
struct Page<W> {
    kind: String,
    metadata: PageMeta,
    items: Option<Vec<W>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

impl ListParams {
    /// Whether it matches the object at that address, whatever the object holds.
    pub fn covers(&self, address: &ObjectRef) -> bool {
        self.resource == address.resource
            && (self.namespace.is_empty() || self.namespace == address.namespace)
            && self.labels.is_empty()
            && (self.fields.is_empty() || self.fields == address.query().fields)
    }

    /// `token` says where the previous page ended.
    fn list_request<T: Item>(&self, limit: usize, token: &str) -> Request {
        let params = params::ListParams {
            label_selector: text::non_empty(&self.labels),
            field_selector: text::non_empty(&self.fields),
            limit: limit.try_into().ok(),
            continue_token: text::non_empty(token),
            ..Default::default()
        };
        let http = kube::core::Request::new(self.resource.path(&self.namespace)).list(&params);
        self.resource.narrow::<T>(Request::new(format!("list {}", self.resource.plural), http), true)
    }

    pub fn watch_request<T: Item>(&self, version: &str, timeout: Duration) -> Request {
        let params = WatchParams {
            label_selector: text::non_empty(&self.labels),
            field_selector: text::non_empty(&self.fields),
            timeout: timeout.as_secs().try_into().ok(),
            ..Default::default()
        };
        let http = kube::core::Request::new(self.resource.path(&self.namespace)).watch(&params, version);
        self.resource.narrow::<T>(Request::new(format!("watch {}", self.resource.plural), http), false)
    }

    /// Reads every page from storage. Returns the items and the version to watch from.
    pub async fn list<T: Item>(&self, client: &Client) -> Result<(Vec<Decoded<T>>, String), Error> {
        let mut all = Vec::new();
        let keep = |items, _: &str| {
            all.extend(items);
            Ok(())
        };
        let version = self.for_each_page(client, keep).await?;
        Ok((all, version))
    }

    /// The same, a page at a time. `take` also gets the version.
    pub async fn for_each_page<T: Item>(
        &self,
        client: &Client,
        mut take: impl FnMut(Vec<Decoded<T>>, &str) -> Result<(), Error>,
    ) -> Result<String, Error> {
        let mut token = String::new();
        loop {
            let (items, metadata) = self.items(client, PAGE_SIZE, &token).await?;
            take(items, &metadata.resource_version)?;
            token = metadata.r#continue;
            if token.is_empty() {
                return Ok(metadata.resource_version);
            }
        }
    }

    /// At most `limit` items, and whether there are more.
    pub async fn first<T: Item>(&self, client: &Client, limit: usize) -> Result<(Vec<T>, bool), Error> {
        let (items, metadata) = self.items(client, limit, "").await?;
        Ok((items.into_iter().map(|read| read.item).collect(), !metadata.r#continue.is_empty()))
    }

    async fn items<T: Item>(
        &self,
        client: &Client,
        limit: usize,
        token: &str,
    ) -> Result<(Vec<Decoded<T>>, PageMeta), Error> {
        let request = self.list_request::<T>(limit, token);
        let Page { metadata, items, .. } = self.page::<T::Wire>(client, &request).await?;
        let items: Option<_> = items.unwrap_or_default().into_iter().map(T::unpack).collect();
        Ok((items.ok_or_else(|| request.unexpected_response())?, metadata))
    }

    /// The version at which a list would be answered now.
    pub async fn revision<T: Item>(&self, client: &Client) -> Result<String, Error> {
        let request = self.list_request::<T>(1, "");
        Ok(self.page::<IgnoredAny>(client, &request).await?.metadata.resource_version)
    }

    async fn page<W: DeserializeOwned>(&self, client: &Client, request: &Request) -> Result<Page<W>, Error> {
        let page: Page<W> = client.json(request).await?;
        let is_asked_for = (page.kind.starts_with(&self.resource.kind) || page.kind.starts_with(METADATA))
            && page.kind.ends_with("List");
        if is_asked_for { Ok(page) } else { Err(request.unexpected_response()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_reach_another_path() {
        let address = ApiResource::namespaced("apps/v1", "DaemonSet", "daemonsets").object("a/b", "x?y=1#");
        assert_eq!(address.path(), "/apis/apps/v1/namespaces/a%2Fb/daemonsets/x%3Fy%3D1%23");
    }
}

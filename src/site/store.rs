//! The Secrets that change: the head and the inventory's pages. They share a type, so one watch has them all, in order.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::core::params::Patch;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::head::Head;
use crate::api::Error;
use crate::api::resource::{ApiResource, Decoded, Item, ListParams, ObjectRef};
use crate::api::wire::object::Object;
use crate::cache::{Cluster, Reflector, Store};
use crate::change::apply_request::Preconditions;
use crate::change::{Outcome, fields, write};
use crate::input::PublicWords;
use crate::manifests::{Entry, Key};

/// Format 1 was a record for each step. Raise it when a generation gets content that an earlier agent cannot read:
/// `push` compares it with what each agent reports.
pub const FORMAT: u32 = 2;
const NAMESPACE: &str = "kube-system";
/// A Secret's type cannot be changed, so none can drop out of the watch.
const TYPE: &str = "nodestrap/site";
const DATA_KEY: &str = "content.json";
const HEAD: &str = "nodestrap.site";
const PAGE_PREFIX: &str = "nodestrap.inventory.";

/// Why a Secret cannot be read. It never quotes the Secret.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("is missing")]
    Missing,
    #[error("is damaged")]
    Damaged,
    #[error("is from a later release")]
    LaterRelease,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{secret} {cause}")]
pub struct UnreadableSecret {
    pub secret: Box<ObjectRef>,
    pub cause: Unreadable,
}

impl UnreadableSecret {
    pub fn new(secret: ObjectRef, cause: Unreadable) -> Self {
        Self { secret: secret.into(), cause }
    }
}

pub fn address(name: &str) -> ObjectRef {
    ApiResource::secrets().object(NAMESPACE, name)
}

pub fn head_address() -> ObjectRef {
    address(HEAD)
}

pub fn page_address(number: usize) -> ObjectRef {
    address(&format!("{PAGE_PREFIX}{number}"))
}

pub(super) fn of_type(secret_type: &str) -> ListParams {
    ApiResource::secrets().select(NAMESPACE, &format!("type={secret_type}"))
}

pub fn query() -> ListParams {
    of_type(TYPE)
}

/// A Secret with one key.
pub(super) fn secret(address: &ObjectRef, secret_type: &str, key: &str, data: &[u8]) -> Value {
    let data = json!({ key: BASE64_STANDARD.encode(data) });
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": address.name }, "type": secret_type, "data": data })
}

pub(super) fn data_of(secret: &Object, key: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret.0.get("data")?.get(key)?.as_str()?).ok()
}

/// Reads JSON whose field `format` is `format`.
pub(super) fn parse<T: DeserializeOwned>(json: &[u8], format: u32) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Formatted {
        format: u32,
    }
    let found: Formatted = serde_json::from_slice(json).map_err(|_| Unreadable::Damaged)?;
    if found.format > format {
        return Err(Unreadable::LaterRelease);
    }
    serde_json::from_slice(json).map_err(|_| Unreadable::Damaged)
}

/// Some of the inventory's entries.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub objects: BTreeMap<Key, Entry>,
}

impl Page {
    /// Pages are mostly filled in the order of their keys, so most of them need no search.
    pub fn get(&self, key: &Key) -> Option<&Entry> {
        let (first, _) = self.objects.first_key_value()?;
        let (last, _) = self.objects.last_key_value()?;
        if (first..=last).contains(&key) { self.objects.get(key) } else { None }
    }
}

#[derive(Clone, PartialEq)]
pub enum Stored {
    Head(Arc<Head>),
    /// It has a hash of each step's entries, so that a step is woken only by a change to its own.
    Page(Arc<Page>, BTreeMap<String, u64>),
}

impl Stored {
    pub fn page(page: Page) -> Self {
        let mut hashers = BTreeMap::<_, DefaultHasher>::new();
        for (key, entry) in &page.objects {
            (key, entry).hash(hashers.entry(entry.step.as_str()).or_default());
        }
        let hashes = hashers.into_iter().map(|(step, hasher)| (step.to_owned(), hasher.finish())).collect();
        Self::Page(page.into(), hashes)
    }

    pub fn to_secret(&self, address: &ObjectRef) -> Value {
        #[derive(Serialize)]
        struct Formatted<T> {
            format: u32,
            #[serde(flatten)]
            content: T,
        }
        let json = match self {
            Self::Head(content) => serde_json::to_vec(&Formatted { format: FORMAT, content }),
            Self::Page(content, _) => serde_json::to_vec(&Formatted { format: FORMAT, content }),
        };
        secret(address, TYPE, DATA_KEY, &json.unwrap_or_default())
    }
}

/// The head or a page, as it was read.
#[derive(Clone, PartialEq)]
pub struct SiteSecret {
    pub name: String,
    /// It is `None` for one that has been deleted since.
    pub preconditions: Option<Preconditions>,
    pub content: Result<Stored, Unreadable>,
}

impl SiteSecret {
    pub fn of(secret: &Object) -> Self {
        let name = secret.text("/metadata/name").to_owned();
        let json = data_of(secret, DATA_KEY).filter(|_| secret.text("/type") == TYPE).unwrap_or_default();
        let content = if name == HEAD {
            parse::<Head>(&json, FORMAT).and_then(|head| match head.active() {
                Some(_) => Ok(Stored::Head(head.into())),
                None => Err(Unreadable::Damaged),
            })
        } else {
            parse(&json, FORMAT).map(Stored::page)
        };
        Self { name, preconditions: Some(Preconditions::of(secret)), content }
    }

    pub fn is_head(&self) -> bool {
        self.name == HEAD
    }

    pub fn page_number(&self) -> Option<usize> {
        self.name.strip_prefix(PAGE_PREFIX)?.parse().ok()
    }

    pub fn stored(&self) -> Result<&Stored, UnreadableSecret> {
        self.content.as_ref().map_err(|&cause| UnreadableSecret::new(address(&self.name), cause))
    }
}

impl Item for SiteSecret {
    type Wire = Value;

    /// So a running agent can put a deleted one back.
    fn outlives_deletion(&self, _: bool) -> bool {
        self.content.is_ok()
    }

    fn unpack(wire: Value) -> Option<Decoded<Self>> {
        let Decoded { kind, meta, item } = Object::unpack(wire)?;
        Some(Decoded { kind, meta, item: Self::of(&item) })
    }
}

/// The Secrets that the watch has seen deleted, and that have not come back, as they last were.
pub fn deleted(store: &Store<SiteSecret>) -> Vec<SiteSecret> {
    let gone = store.all_departed().into_iter().filter(|gone| store.get(NAMESPACE, &gone.name).is_none());
    gone.map(|gone| SiteSecret { preconditions: None, ..(*gone).clone() }).collect()
}

/// The head as it is stored. For a cluster that has none it is empty, and has no preconditions.
#[derive(Clone, Default)]
pub struct StoredHead {
    pub head: Arc<Head>,
    pub preconditions: Option<Preconditions>,
}

impl StoredHead {
    pub fn of(store: &Store<SiteSecret>) -> Result<Self, UnreadableSecret> {
        let Some((secret, _)) = store.get(NAMESPACE, HEAD) else { return Ok(Self::default()) };
        match secret.stored()? {
            Stored::Head(head) => {
                Ok(Self { head: head.clone(), preconditions: secret.preconditions.clone() })
            }
            Stored::Page(..) => Ok(Self::default()),
        }
    }
}

/// The watch on these Secrets, for writing them. Each write is read back into it.
pub struct SiteSecrets<'a> {
    cluster: &'a Cluster,
    reflector: Rc<Reflector<SiteSecret>>,
}

impl<'a> SiteSecrets<'a> {
    pub async fn open(cluster: &'a Cluster) -> Result<Self, Error> {
        let reflector = cluster.reflector(&query());
        reflector.sync().await?;
        Ok(Self { cluster, reflector })
    }

    pub fn store(&self) -> &Store<SiteSecret> {
        &self.reflector.store
    }

    pub async fn reread_head(&self) -> Result<(), Error> {
        self.reflector.reread(NAMESPACE, HEAD).await
    }

    /// Without preconditions it creates the Secret. It is `Undone` if another agent has written it again since.
    pub async fn put(
        &self,
        address: &ObjectRef,
        content: &Stored,
        preconditions: Option<&Preconditions>,
    ) -> Result<Outcome, Error> {
        let secret = content.to_secret(address);
        let request = match preconditions {
            Some(stored) => address.patch(
                "patch",
                &fields::agent_patch(self.cluster),
                &Patch::Merge(stored.added_to(secret)),
            ),
            None => address.create(format!("create {address}"), &fields::agent_post(self.cluster), &secret),
        };
        let sent = self.cluster.client().send(&request.confidential(&PublicWords::All)).await;
        if let Err(error) = self.reflector.reread(NAMESPACE, &address.name).await {
            return Err(sent.err().unwrap_or(error));
        }
        let now = self.store().get(NAMESPACE, &address.name).map(|(now, _)| now);
        let shows = now.as_ref().is_some_and(|now| now.content.as_ref() == Ok(content));
        let has_moved = now.as_ref().and_then(|now| now.preconditions.as_ref()) != preconditions;
        let is_gone = now.is_none() && preconditions.is_some();
        write::judge(sent.map(drop), (!is_gone).then_some((shows, has_moved)))
    }
}

//! A generation's content: compressed, and split over Secrets that never change.

use std::io::{self, Read};
use std::sync::Arc;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::content::Site;
use super::head::{Head, Parts};
use super::store::{self, Unreadable, UnreadableSecret};
use crate::api::Error;
use crate::api::resource::{ApiResource, Decoded, Item, ListParams, ObjectRef};
use crate::api::wire::object::{Object, merge};
use crate::cache::Cluster;
use crate::change::apply_request::Preconditions;
use crate::change::fields;
use crate::input::{PublicWords, text};
use crate::thread;

const TYPE: &str = "nodestrap/generation";
const PREFIX: &str = "nodestrap.generation.";
const DATA_KEY: &str = "site.json.gz";
/// A Secret holds 1 MiB.
const PART_SIZE: usize = 900 << 10;
const UNPACKED_LIMIT: u64 = 4 << 30;

pub fn query() -> ListParams {
    store::of_type(TYPE)
}

/// What the watch keeps of a part.
#[derive(Clone, PartialEq)]
pub struct PartSecret {
    pub address: ObjectRef,
    pub preconditions: Preconditions,
    is_terminating: bool,
}

impl PartSecret {
    /// Whether no generation has it, and none ever will. A part with a later number may be of a proposal that is under way.
    pub fn is_garbage(&self, head: &Head) -> bool {
        let name = &self.address.name;
        let number = name.strip_prefix(PREFIX).and_then(|rest| rest.split('.').next()?.parse::<u64>().ok());
        number.is_some_and(|number| number <= head.latest_number())
            && !head.needs_part(name)
            && !self.is_terminating
    }
}

impl Item for PartSecret {
    type Wire = Value;

    fn is_metadata(_: &ApiResource) -> bool {
        true
    }

    fn unpack(wire: Value) -> Option<Decoded<Self>> {
        let Decoded { kind, meta, item } = Object::unpack(wire)?;
        let item = Self {
            address: store::address(&meta.name),
            preconditions: Preconditions::of(&item),
            is_terminating: item.is_terminating(),
        };
        Some(Decoded { kind, meta, item })
    }
}

/// The content of all parts, with the right checksum.
pub struct Packed {
    bytes: Vec<u8>,
    first: ObjectRef,
    /// The Secrets that it was read from.
    pub secrets: Vec<Preconditions>,
}

impl Parts {
    pub fn addresses(&self) -> impl Iterator<Item = ObjectRef> {
        (0..self.count).map(|part| self.address(part))
    }

    fn address(&self, part: usize) -> ObjectRef {
        store::address(&format!("{}.{part}", self.prefix))
    }

    /// `read` gets one Secret.
    pub async fn read(
        &self,
        read: impl AsyncFn(&ObjectRef) -> Result<Option<Object>, Error>,
    ) -> Result<Result<Packed, UnreadableSecret>, Error> {
        let mut packed = Packed { bytes: Vec::new(), first: self.address(0), secrets: Vec::new() };
        for secret in self.addresses() {
            let Some(found) = read(&secret).await? else {
                return Ok(Err(UnreadableSecret::new(secret, Unreadable::Missing)));
            };
            packed.bytes.extend(store::data_of(&found, DATA_KEY).unwrap_or_default());
            packed.secrets.push(Preconditions::of(&found));
        }
        if text::fingerprint(&packed.bytes) != self.checksum {
            return Ok(Err(UnreadableSecret::new(packed.first, Unreadable::Damaged)));
        }
        Ok(Ok(packed))
    }

    /// Stores the site for the generation that follows those in `head`, and reads each part back. Nothing refers to them yet.
    pub async fn write(cluster: &Cluster, site: &Arc<Site>, head: &Head, number: u64) -> Result<Self, Error> {
        let site = site.clone();
        let bytes = thread::in_background(move || pack(&site).ok()).await.flatten();
        let bytes = bytes.ok_or(Error::UnexpectedResponse { action: "compress the site".into() })?;
        // A retry finds the parts of the last try, so a head that cannot be written does not fill etcd. The process's token
        // keeps the name from being a digest of Secrets' data.
        let checksum = text::fingerprint(&bytes);
        let replaced = head.active().map_or("", |active| &active.parts.prefix);
        let prefix = format!(
            "{PREFIX}{number}.{}",
            text::fingerprint(&format!("{} {replaced} {checksum}", cluster.process))
        );
        let parts = Self { prefix, count: bytes.len().div_ceil(PART_SIZE), checksum };
        for (address, data) in parts.addresses().zip(bytes.chunks(PART_SIZE)) {
            let mut secret = store::secret(&address, TYPE, DATA_KEY, data);
            merge(&mut secret, &json!({ "immutable": true }));
            let request = address.create(format!("create {address}"), &fields::agent_post(cluster), &secret);
            let request =
                address.resource.narrow::<PartSecret>(request.confidential(&PublicWords::All), false);
            if let Err(error) = cluster.client().send(&request).await
                && error.code() != Some(409)
            {
                return Err(error);
            }
            let stored = cluster.read(&address).await?.and_then(|stored| store::data_of(&stored, DATA_KEY));
            if stored.as_deref() != Some(data) {
                return Err(Error::UnexpectedResponse { action: format!("read {address} back") });
            }
        }
        Ok(parts)
    }
}

/// A compressed site, for a command that holds thousands.
#[derive(Clone)]
pub struct SiteArchive(Arc<[u8]>);

impl SiteArchive {
    pub fn of(site: &Site) -> io::Result<Self> {
        Ok(Self(pack(site)?.into()))
    }

    pub fn open(&self) -> Option<Site> {
        unpack(&self.0)
    }
}

fn pack(site: &Site) -> io::Result<Vec<u8>> {
    let mut packer = io::BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
    serde_json::to_writer(&mut packer, site)?;
    packer.into_inner()?.finish()
}

impl Packed {
    /// The checksum was right, so what cannot be read was written by a later release.
    pub async fn unpack(self) -> Result<Arc<Site>, UnreadableSecret> {
        let Self { bytes, first, .. } = self;
        let site = thread::in_background(move || unpack(&bytes)).await.flatten();
        site.map(Arc::new).ok_or(UnreadableSecret::new(first, Unreadable::LaterRelease))
    }
}

fn unpack(bytes: &[u8]) -> Option<Site> {
    let mut json = String::new();
    GzDecoder::new(bytes).take(UNPACKED_LIMIT).read_to_string(&mut json).ok()?;
    let site: Site = serde_json::from_str(&json).ok()?;
    // A step's name could pass for one of Helm's flags.
    site.helm.values().all(|step| step.table.release.is_some()).then_some(site)
}

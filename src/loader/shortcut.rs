//! Parsing YAML is most of the cost of a run that changes nothing. So the head keeps a digest of each machine's files as
//! text. Files with the digest of some that gave the active generation are not parsed, and the generation is read instead.

use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;

use crate::api::resource::{Item, ListParams};
use crate::cache::Cluster;
use crate::config::Config;
use crate::input::{text, vault};
use crate::manifests::{Content, EXTENSIONS};
use crate::site::parts::{self, PartSecret};
use crate::site::store::{self, SiteSecret, Stored};
use crate::site::{Active, Site};
use crate::template::Inputs;

/// Less than this is parsed sooner than the cluster answers.
const MIN_BYTES: usize = 64 << 10;
/// More than this is not hashed, so that input past a limit is refused as quickly as ever.
const MAX_BYTES: usize = 64 << 20;
/// A server that hangs must not hold up the refusal of bad input.
const TIMEOUT: Duration = Duration::from_millis(500);

/// It is `None` for small files, and for any whose site depends on more than their text.
pub fn text_digest(config: &Config, inputs: &Arc<Inputs>) -> Option<String> {
    let tables = Vec::from_iter(config.settings.apply.values().filter(|table| !table.remove));
    if tables.iter().any(|table| table.template || table.is_overlay()) {
        return None;
    }
    let mut bytes = 0;
    let mut lines = vec![env!("CARGO_PKG_VERSION").to_owned()];
    for table in tables {
        let mut digests = Vec::new();
        for path in inputs.files.list(&table.path, &EXTENSIONS).ok()? {
            let content = inputs.files.read(&path).ok().filter(|content| !vault::is_in(content))?;
            bytes += content.len();
            digests.push((bytes <= MAX_BYTES).then(|| text::fingerprint(&*content))?);
        }
        lines.push(digests.join(" "));
    }
    if bytes < MIN_BYTES {
        return None;
    }
    let rest = Content::without_manifests(config, inputs).ok().filter(|rest| rest.used_facts().is_empty())?;
    lines.push(Site::new(config, rest).0.digest());
    Some(text::fingerprint(&lines.join("\n")))
}

/// Stores that were listed before any step ran. The cluster keeps a store only while someone holds it.
#[derive(Default)]
pub struct EarlyStores(Vec<Rc<dyn Any>>);

impl EarlyStores {
    /// A step that needs the store repeats a list that has failed, and reports that.
    fn list<T: Item>(&mut self, cluster: &Cluster, query: &ListParams) {
        let reflector = cluster.reflector::<T>(query);
        self.0.push(reflector.clone());
        spawn_local(async move { reflector.sync().await });
    }
}

/// The active generation, if files with this digest have given it. Meanwhile it lists what the steps will need first.
pub async fn known_generation(
    cluster: &Rc<Cluster>,
    text_digest: &str,
    early: &mut EarlyStores,
) -> Option<Active> {
    let read = async {
        cluster.connect().await.ok()?;
        let own_cluster = cluster.clone();
        spawn_local(async move { own_cluster.checkpoint().await });
        early.list::<SiteSecret>(cluster, &store::query());
        let secret = cluster.read(&store::head_address()).await.ok()??;
        let Stored::Head(head) = SiteSecret::of(&secret).content.ok()? else { return None };
        let active = head.active()?;
        head.machines
            .values()
            .find(|seen| seen.digest == active.digest && seen.source.as_deref() == Some(text_digest))?;
        early.list::<PartSecret>(cluster, &parts::query());
        let packed = active.parts.read(async |address| cluster.read(address).await).await.ok()?.ok()?;
        Some((active.clone(), packed))
    };
    let (generation, packed) = tokio::time::timeout(TIMEOUT, read).await.ok()??;
    let verified = packed.secrets.clone();
    Some(Active { verified, ..Active::new(&generation, packed.unpack().await.ok()?) })
}

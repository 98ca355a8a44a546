//! Many sites at once: each is asked for its control-plane nodes, and nothing is written.

mod verdict;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use serde::Serialize;
use tokio::time::timeout;

use crate::api::client::Client;
use crate::api::resource::{ApiResource, ListParams};
use crate::api::validity::Lapse;
use crate::api::{Error, machine};
use crate::graph::Reason;
use crate::scheduling::label::ROLE_KEYS;
use crate::scheduling::node::Node;
use verdict::{SiteStatus, Verdict};

const DEADLINE: Duration = Duration::from_secs(10);
/// Each takes a file descriptor or two, of the usual 1,024.
const MAX_CONCURRENT_SITES: usize = 256;
/// A small site is read whole, in one request. With hundreds of answers under way, each must be short.
const FIRST_PAGE_SIZE: usize = 8;

#[derive(Serialize)]
pub struct Row {
    pub site: String,
    pub kubeconfig: String,
    pub server: Option<String>,
    #[serde(flatten)]
    pub status: SiteStatus,
    /// About the certificate with which the site was asked.
    pub warning: Option<String>,
}

impl Row {
    pub fn is_ready(&self) -> bool {
        self.status.verdict == Verdict::Ready
    }
}

/// The worst come first. `answered` is called once for each site.
pub async fn survey(kubeconfigs: &BTreeSet<PathBuf>, answered: impl Fn()) -> Vec<Row> {
    // With `sites/*/admin.conf`, only the whole path tells them apart.
    let is_distinct = BTreeSet::from_iter(kubeconfigs.iter().filter_map(|path| path.file_name())).len()
        == kubeconfigs.len();
    let rows = futures::stream::iter(kubeconfigs).map(|path| {
        let name = path.file_name().filter(|_| is_distinct).unwrap_or(path.as_os_str());
        ask(path, name.display().to_string())
    });
    let mut rows: Vec<_> =
        rows.buffer_unordered(MAX_CONCURRENT_SITES).inspect(|_| answered()).collect().await;
    rows.sort_by_cached_key(|row| (row.status.verdict, row.warning.is_none(), row.site.clone()));
    rows
}

async fn ask(kubeconfig: &Path, site: String) -> Row {
    let client = Client::new(None);
    let read = async {
        client.set_endpoint(Some(machine::reader_endpoint(Some(kubeconfig)).await?));
        read_nodes(&client).await
    };
    let nodes = timeout(DEADLINE, read).await.unwrap_or_else(|_| {
        let action =
            client.server().map_or("read the kubeconfig, or run its credential plugin", |_| "list nodes");
        Err(Error::TimedOut { action: action.into(), after: DEADLINE })
    });
    let status = match nodes {
        Ok(nodes) => SiteStatus::of(&nodes),
        Err(error) => SiteStatus::unreachable(Reason::from(error).text()),
    };
    let warning = client.warning().map(Lapse::cause);
    Row { site, kubeconfig: kubeconfig.display().to_string(), server: client.server(), status, warning }
}

async fn read_nodes(client: &Client) -> Result<Vec<Node>, Error> {
    let all = ApiResource::nodes().all();
    let (mut nodes, has_more) = all.first::<Node>(client, FIRST_PAGE_SIZE).await?;
    for role in ROLE_KEYS.into_iter().filter(|_| has_more) {
        let (labelled, _) = ListParams { labels: role.into(), ..all.clone() }.list::<Node>(client).await?;
        nodes.extend(labelled.into_iter().map(|read| read.item));
    }
    Ok(nodes)
}

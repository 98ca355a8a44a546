//! Asking sites for their control-plane nodes.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use futures::StreamExt;
use serde::Serialize;
use tokio::time::timeout;

use super::node_status::{NodeStatus, Verdict};
use super::site_status::SiteStatus;
use super::sites::{NamedSite, sites_at_once};
use crate::api::client::Client;
use crate::api::resource::{ApiResource, ListParams};
use crate::api::validity::Lapse;
use crate::api::{Error, machine};
use crate::graph::Reason;
use crate::scheduling::label::ROLE_KEYS;
use crate::scheduling::node::Node;

const DEADLINE: Duration = Duration::from_secs(10);
/// A small site is read whole, in one request. With hundreds of answers under way, each must be short.
const FIRST_PAGE_SIZE: usize = 8;

#[derive(Serialize)]
pub struct SiteRow {
    pub site: String,
    pub kubeconfig: String,
    pub server: Option<String>,
    #[serde(flatten)]
    pub status: SiteStatus,
    /// About the certificate with which the site was asked.
    pub warning: Option<String>,
}

impl SiteRow {
    pub fn is_ready(&self) -> bool {
        self.status.verdict == Verdict::Ready
    }
}

/// One site's answer.
pub struct SiteNodes {
    pub server: Option<String>,
    /// The nodes that have an agent or should have one, in name order. The error says why the site could not be asked.
    pub nodes: Result<Vec<NodeStatus>, String>,
    pub warning: Option<String>,
}

impl SiteNodes {
    pub async fn read(kubeconfig: &Path) -> Self {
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
        let statuses = |nodes: BTreeMap<String, Node>| {
            let agents = nodes.values().filter(|node| node.is_control_plane() || node.condition.is_some());
            agents.map(|node| NodeStatus::of(node, client.server_time())).collect()
        };
        Self {
            server: client.server(),
            nodes: nodes.map(statuses).map_err(|error| Reason::from(error).text()),
            warning: client.warning().map(Lapse::cause),
        }
    }

    pub fn status(&self) -> SiteStatus {
        match &self.nodes {
            Ok(nodes) => SiteStatus::of(nodes),
            Err(cause) => SiteStatus::unreachable(cause),
        }
    }
}

/// The worst come first. `answered` is called once for each site.
pub async fn survey(sites: &[NamedSite], answered: impl Fn()) -> Vec<SiteRow> {
    let rows = futures::stream::iter(sites).map(async |site| {
        let answer = SiteNodes::read(&site.kubeconfig).await;
        SiteRow {
            site: site.name.clone(),
            kubeconfig: site.kubeconfig.display().to_string(),
            status: answer.status(),
            server: answer.server,
            warning: answer.warning,
        }
    });
    let mut rows: Vec<_> = rows.buffer_unordered(sites_at_once()).inspect(|_| answered()).collect().await;
    rows.sort_by_cached_key(|row| (row.status.verdict, row.warning.is_none(), row.site.clone()));
    rows
}

async fn read_nodes(client: &Client) -> Result<BTreeMap<String, Node>, Error> {
    let all = ApiResource::nodes().all();
    let (mut nodes, has_more) = all.first::<Node>(client, FIRST_PAGE_SIZE).await?;
    for role in ROLE_KEYS.into_iter().filter(|_| has_more) {
        let (labelled, _) = ListParams { labels: role.into(), ..all.clone() }.list::<Node>(client).await?;
        nodes.extend(labelled.into_iter().map(|read| read.item));
    }
    Ok(nodes.into_iter().map(|node| (node.name.clone(), node)).collect())
}

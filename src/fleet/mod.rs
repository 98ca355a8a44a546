//! How sites stand, seen from afar. Each is asked only for its nodes, and nothing is written.

mod node_status;
mod site_status;
mod sites;
mod survey;

pub use node_status::{NodeStatus, Verdict};
pub use site_status::SiteStatus;
pub use sites::{NamedSite, kubeconfig_of, sites_at_once};
pub use survey::{SiteNodes, SiteRow, survey};

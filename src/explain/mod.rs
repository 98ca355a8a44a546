//! Findings from a snapshot of the cluster: why pods do not run, and what is at risk.

mod agents;
mod causes;
mod certificate;
mod daemonsets;
mod enforced;
mod finding;
mod infra;
mod machinesets;
mod pods;
mod snapshot;

pub use finding::Finding;
pub use snapshot::Snapshot;

use crate::config::Settings;
use crate::scheduling::taint::Taint;

/// Causes come before the Pending pods that they lead to. `imagined` are taints that nobody has set.
pub fn findings(snapshot: &Snapshot, settings: &Settings, imagined: &[Taint]) -> Vec<Finding> {
    let mut findings = certificate::findings(snapshot);
    findings.extend(enforced::findings(snapshot, &settings.untaint));
    findings.extend(agents::findings(snapshot, &findings));
    findings.extend(infra::findings(snapshot, &settings.infra));
    findings.extend(daemonsets::findings(snapshot, imagined));
    findings.extend(machinesets::findings(snapshot));
    findings.extend(causes::findings(snapshot));
    findings.extend(pods::findings(snapshot, &settings.untaint));
    findings
}

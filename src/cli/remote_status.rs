//! `nodestrap status` for a site's folder or a kubeconfig: what each agent there says on its Node.

use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::output::{self, Exit};
use crate::fleet::{NodeStatus, SiteNodes, SiteStatus, Verdict};
use crate::input::text;

/// With `node_name`, only that node counts.
pub async fn run(kubeconfig: &Path, node_name: Option<&str>, json: bool) -> Exit {
    let mut answer = SiteNodes::read(kubeconfig).await;
    if let (Ok(nodes), Some(name)) = (&mut answer.nodes, node_name) {
        nodes.retain(|node| node.node == name);
    }
    let mut status = answer.status();
    if let Some(name) = node_name.filter(|_| answer.nodes.as_ref().is_ok_and(Vec::is_empty)) {
        status.cause = Some(format!("it has no control-plane node named {name}"));
    }
    let nodes = answer.nodes.unwrap_or_default();
    let latest = nodes.iter().filter_map(|node| node.site.as_ref()).max_by_key(|site| site.generation);
    let is_ready = status.verdict == Verdict::Ready;
    let summary = summary(&status, nodes.len());
    if json {
        let fields = json!({
            "ready": is_ready, "summary": summary, "server": answer.server, "site": latest, "nodes": nodes, "warning": answer.warning,
        });
        return output::print_json(&fields, Exit::done_if(is_ready));
    }
    let mut lines = vec![summary];
    if !nodes.is_empty() {
        lines.push(String::new());
        lines.extend(table(&nodes));
    }
    let mut remarks = Vec::from_iter(answer.server.map(|server| format!("Server: {server}")));
    remarks.extend(latest.map(|site| format!("Origin of generation {}: {}", site.generation, site.origin)));
    remarks.extend(status.trial.map(|trial| format!("Trial: {trial}")));
    remarks.extend(status.failed.map(|failed| format!("Cause: {failed}")));
    remarks.extend(answer.warning.map(|warning| format!("Warning: {warning}")));
    lines.extend((!remarks.is_empty()).then(String::new).into_iter().chain(remarks));
    output::print(lines, Exit::done_if(is_ready))
}

fn summary(status: &SiteStatus, nodes: usize) -> String {
    let Some(cause) = &status.cause else {
        return format!("ready: {} bootstrapped", text::count(nodes, "node"));
    };
    let place = text::join(status.node.iter().chain(&status.step).map(|name| format!("{name}: ")), "");
    format!("{}: {place}{cause}", <&str>::from(status.verdict))
}

fn table(nodes: &[NodeStatus]) -> Vec<String> {
    let cells = |node: &NodeStatus| {
        let age = node.heartbeat_age.map(|seconds| humantime::format_duration(Duration::from_secs(seconds)));
        let outdated = node.site.iter().filter(|site| site.is_outdated());
        let outdated = outdated.map(|site| format!("outdated in {}", text::some_of(&site.outdated, ", ")));
        [
            text::one_line(&node.node),
            <&str>::from(node.verdict).into(),
            output::cell(node.site.as_ref().and_then(|site| site.version.as_ref())),
            output::cell(node.site.as_ref().map(|site| site.generation)),
            output::cell(node.nodestrap.as_ref()),
            output::cell(age.map(|age| format!("{age} ago"))),
            output::cell(node.step.as_ref()),
            text::join(node.cause.clone().into_iter().chain(outdated), " | "),
        ]
    };
    let heading = ["NODE", "VERDICT", "VERSION", "GENERATION", "NODESTRAP", "HEARTBEAT", "STEP", "CAUSE"];
    output::table([heading.map(String::from)].into_iter().chain(nodes.iter().map(cells)))
}

//! `ready`: everything holds on a fresh read, and the Node condition says so.

use std::rc::Rc;

use super::heartbeat::{Heartbeat, agent_report};
use super::site_report;
use crate::change::{Change, Outcome};
use crate::clock::Instant;
use crate::config::{NodeRule, Settings, Untaint};
use crate::graph::{Assessment, Context, Reader, Reason, Role, Step, Trigger, WriteResult};
use crate::input::text;
use crate::scheduling::label::Labels;
use crate::scheduling::node::{Node, PAUSED};
use crate::scheduling::report::SiteReport;
use crate::scheduling::taint::Taint;

pub const READY: &str = "ready";

#[derive(Clone)]
pub struct Ready {
    infra_labels: Option<Labels>,
    rules_reach_others: bool,
    untaint: Untaint,
    site: Option<SiteReport>,
    /// The Node has had our report. Another process on this machine may have other files, and is not fought with.
    has_reported: bool,
    heartbeat: Heartbeat,
}

impl Ready {
    pub fn new(settings: &Settings, site: Option<SiteReport>) -> Self {
        let reaches_others = |rule: &NodeRule| rule.names.is_some() || rule.selector.is_some();
        Self {
            untaint: settings.untaint.clone(),
            site,
            has_reported: false,
            heartbeat: Heartbeat::default(),
            infra_labels: settings.infra.enabled.then(|| settings.infra.labels.clone()),
            rules_reach_others: settings.nodes.values().any(reaches_others),
        }
    }

    /// A control plane that has been made a dedicated one must say so, or `fleet` would take its taint for a fault.
    fn needs_condition(&self, node: &Node, site: Option<&SiteReport>) -> bool {
        let is_meant = |taint: &Taint| !(self.untaint.covers(&node.name) && self.untaint.removes(&taint.key));
        let is_stale = node.returned_taint().is_some_and(is_meant) || !self.is_reported_on(node, site);
        !node.is_bootstrapped() || (!node.paused && is_stale)
    }

    fn is_reported_on(&self, node: &Node, site: Option<&SiteReport>) -> bool {
        match site {
            Some(site) if self.has_reported => node.is_on_generation(site.generation),
            site => node.reports(site),
        }
    }

    /// Reads what the other steps know only from a watch. Those whose watch was behind are assessed again.
    async fn read_back(&self, reader: &Reader, own: &Node) -> Result<(), Reason> {
        // After a repair that left the condition standing, nothing new is claimed. Otherwise each node that
        // joins under a rule would cost a list of all.
        let is_new_claim = !(reader.context.has_held
            && own.is_bootstrapped()
            && self.is_reported_on(own, self.site.as_ref()));
        if is_new_claim {
            reader.relist_for_goal();
        }
        let has_others = reader.node_count() > 1;
        if is_new_claim && self.rules_reach_others {
            reader.relist_nodes().await?;
            return Ok(reader.reread_nodes(None).await?);
        }
        let Some(labels) = self.infra_labels.clone().filter(|_| has_others) else {
            return Ok(reader.reread_nodes(None).await?);
        };
        // Other nodes matter if they hold the labels, and before the condition also if a racing agent
        // may have labelled them.
        let holders = reader.nodes_where(move |node| labels.are_on(&node.labels)).await?;
        let others_matter = !own.is_bootstrapped() || holders.iter().any(|node| node.name != own.name);
        Ok(reader.reread_nodes(self.infra_labels.as_ref().filter(|_| others_matter)).await?)
    }
}

impl Step for Ready {
    /// Our Node, the report that goes with the condition, and all nodes that are paused.
    type Observed = (Rc<Node>, Option<SiteReport>, Vec<Rc<Node>>);
    const ROLE: Role = Role::Goal;

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        let own = reader.own_node().await?;
        let needs_reads = if self.needs_condition(&own, self.site.as_ref()) {
            !own.paused
        } else {
            matches!(reader.context.trigger, Trigger::Start | Trigger::Retry)
        };
        if needs_reads {
            self.read_back(reader, &own).await?;
            // If that read shows the condition withdrawn, the claim is a new one after all.
            let read = reader.own_node().await?;
            if own.is_bootstrapped() && !read.is_bootstrapped() {
                self.read_back(reader, &read).await?;
            }
        }
        let own = reader.own_node().await?;
        let site = site_report::allowed(reader, &own, self.site.as_ref()).await?;
        Ok((own, site, reader.nodes_where(|node| node.paused).await?))
    }

    fn assess(&mut self, (node, site, paused): Self::Observed, context: &Context) -> Assessment {
        if self.needs_condition(&node, site.as_ref()) {
            let condition = node.verified(self.untaint.covers(&node.name));
            return Assessment::changing([Change::condition(
                &node,
                condition,
                site,
                agent_report(&node, context),
            )]);
        }
        self.has_reported |= !node.paused;
        let paused = text::non_empty(text::some_of(paused.iter().map(|node| &node.name), ", "));
        let mut parts = vec![format!("{} is bootstrapped", node.name)];
        parts.extend(paused.map(|nodes| format!("paused by {PAUSED}: {nodes}")));
        parts.extend(self.heartbeat.failure.as_ref().map(|cause| format!("its heartbeat fails: {cause}")));
        self.heartbeat.add_to(Assessment::holds(parts.join("; ")), &node, context)
    }

    fn on_written(&mut self, result: WriteResult, now: Instant) {
        self.heartbeat.on_written(&result, now);
        self.has_reported |= result.output.is_ok_and(|output| output.outcome == Outcome::Shown);
    }
}

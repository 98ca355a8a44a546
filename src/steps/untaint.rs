//! `untaint`: once kubeadm has marked this node, it carries none of the configured taints.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;

use super::heartbeat::agent_report;
use super::openshift::read_scheduler;
use super::rule::lookalike_note;
use crate::api::wire::object::Object;
use crate::api::wire::openshift;
use crate::change::{Change, Write};
use crate::config::{self, Settings};
use crate::graph::{Assessment, Context, Reader, Reason, ReasonKind, Step};
use crate::input::text;
use crate::scheduling::label::ROLE_KEYS;
use crate::scheduling::node::{Node, NodeCondition, UNTAINT, lookalikes, short_name};
use crate::scheduling::owned::Claim;

#[derive(Clone)]
pub struct Untaint {
    settings: config::Untaint,
    may_set_scheduler: bool,
    /// It tells `verify` that it cannot skip the settle window.
    has_seen_taint: Arc<AtomicBool>,
    is_blocked_by_scheduler: bool,
}

#[derive(Default)]
pub struct Observed {
    node: Rc<Node>,
    /// If `untaint.names` lacks this node: the nodes that have its short name.
    namesakes: Vec<Rc<Node>>,
    /// OpenShift's Scheduler, if it would put the master taint back.
    enforcing_scheduler: Option<Rc<Object>>,
}

impl Untaint {
    pub fn new(settings: &Settings, has_seen_taint: &Arc<AtomicBool>) -> Self {
        Self {
            settings: settings.untaint.clone(),
            may_set_scheduler: settings.openshift.masters_schedulable,
            has_seen_taint: has_seen_taint.clone(),
            is_blocked_by_scheduler: false,
        }
    }

    /// This also applies where we do not untaint, as a joining node looks like a worker until it has the mark.
    fn awaits_mark(&self, node: &Node) -> bool {
        self.settings.wait_for_role && !node.is_control_plane()
    }

    async fn enforcing_scheduler(&self, reader: &Reader) -> Result<Option<Rc<Object>>, Reason> {
        let watched = async || {
            let found = reader.watch::<Object>(&openshift::scheduler().query()).await?.pop();
            Ok::<_, Reason>(found.filter(|scheduler| openshift::enforces_taint(scheduler)))
        };
        // Once it blocks us it is watched, so staying blocked costs no request.
        if self.is_blocked_by_scheduler
            && let Some(scheduler) = watched().await?
        {
            return Ok(Some(scheduler));
        }
        // If it is OpenShift and we may not read this, the fight that follows is bounded.
        match read_scheduler(reader).await?.filter(openshift::enforces_taint) {
            Some(_) if !self.may_set_scheduler => watched().await,
            scheduler => Ok(scheduler.map(Rc::new)),
        }
    }
}

impl Step for Untaint {
    type Observed = Observed;
    const FIGHT_REMEDY: &'static str = "stop that writer, or set untaint.enabled = false";

    async fn observe(&mut self, reader: &Reader) -> Result<Observed, Reason> {
        let node = reader.own_node().await?;
        let mut observed = Observed { node: node.clone(), ..Observed::default() };
        let [master, _] = ROLE_KEYS;
        let removes_master =
            self.settings.removes(master) && node.taints.iter().any(|taint| taint.key == master);
        if !self.settings.enabled || self.awaits_mark(&node) {
            return Ok(observed);
        }
        if !self.settings.covers(&node.name) {
            observed.namesakes =
                reader.nodes_where(move |other| short_name(&other.name) == short_name(&node.name)).await?;
        } else if removes_master && !node.paused && !node.is_bootstrapped() {
            let scheduler = self.enforcing_scheduler(reader).await;
            self.is_blocked_by_scheduler = false;
            observed.enforcing_scheduler = scheduler?;
        }
        Ok(observed)
    }

    fn assess(&mut self, observed: Observed, context: &Context) -> Assessment {
        let Observed { node, namesakes, enforcing_scheduler } = observed;
        let name = &node.name;
        if self.awaits_mark(&node) {
            return node_unmarked(name).into();
        }
        if !self.settings.covers(name) {
            let why = if self.settings.enabled { "not in untaint.names" } else { "disabled" };
            let meant = lookalikes(&self.settings.names, namesakes.iter().map(|node| node.name.as_str()));
            return Assessment::holds(format!("{why}{}", lookalike_note(meant)));
        }
        let (found, kept): (Vec<_>, _) =
            node.taints.iter().cloned().partition(|taint| self.settings.removes(&taint.key));
        if found.is_empty() {
            return Assessment::holds(format!("{name} has none of the taints"));
        }
        self.has_seen_taint.store(true, Relaxed);
        if node.is_bootstrapped() {
            // The condition goes first, so that a restart at any instant cannot skip the settle window.
            let message = format!("{UNTAINT}: {} is back", text::join(&found, ", "));
            let condition = NodeCondition { ready: false, reason: "Waiting".into(), message };
            return Assessment::changing([Change::condition(
                &node,
                condition,
                None,
                agent_report(&node, context),
            )]);
        }
        if let Some(scheduler) = enforcing_scheduler {
            self.is_blocked_by_scheduler = !self.may_set_scheduler;
            return if self.may_set_scheduler {
                Assessment::changing([make_masters_schedulable(&scheduler)])
            } else {
                openshift_enforces_taint().into()
            };
        }
        let mut after = Node { taints: kept, ..(*node).clone() };
        // The taint may be kubeadm's only mark, and we must not wait for that a second time.
        if node.is_control_plane() && !node.was_untainted() && node.owned.unreadable.is_none() {
            after.owned.claims.push(Claim::new(UNTAINT, name));
        }
        Assessment::changing(Change::node(&node, after))
    }
}

fn make_masters_schedulable(scheduler: &Object) -> Change {
    let patch = json!({ "spec": { "mastersSchedulable": true } });
    let write = Write::patch(scheduler, &["spec", "mastersSchedulable"], patch, "true");
    let diff = vec!["~ spec.mastersSchedulable: true".into()];
    Change::new(openshift::scheduler(), "MastersSchedulable", diff, "set mastersSchedulable: true", write)
        .with_warning("every control-plane node becomes schedulable".to_owned())
}

fn node_unmarked(node: &str) -> Reason {
    let cause = format!(
        "kubeadm has not marked {node} as a control-plane node yet (untaint.wait_for_role = false skips this)"
    );
    ReasonKind::Waiting
        .reason("node-unmarked", cause, "let kubeadm finish, or set untaint.wait_for_role = false")
        .about_node(node)
}

fn openshift_enforces_taint() -> Reason {
    let [master, _] = ROLE_KEYS;
    let cause = format!(
        "OpenShift would put {master} straight back, because its Scheduler has mastersSchedulable: false"
    );
    let remedy = "set openshift.masters_schedulable = true to let nodestrap change that";
    ReasonKind::Blocked.reason("openshift-enforces-taint", cause, remedy).about([openshift::scheduler()])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{AssessedState, Trigger};

    fn outcome(words: &str) -> String {
        let observed = Observed { node: Node::sketch(words).into(), ..Observed::default() };
        let assessment = Untaint::new(&Settings::default(), &Arc::default())
            .assess(observed, &Context::new(Trigger::Start));
        match assessment.state {
            AssessedState::Changing => {
                text::join(assessment.changes.iter().flat_map(|change| &change.diff), "; ")
            }
            AssessedState::Holds(_) => "satisfied".into(),
            _ => "waiting".into(),
        }
    }

    #[test]
    fn removes_the_keys_whatever_their_value_or_effect_and_nothing_else() {
        let key = "node-role.kubernetes.io/master";
        assert_eq!(
            outcome(&format!(
                "n {key}=true:NoExecute other:NoSchedule {key}:PreferNoSchedule {key}s:NoSchedule"
            )),
            format!("- taint {key}=true:NoExecute; - taint {key}:PreferNoSchedule")
        );
    }

    #[test]
    fn waits_for_kubeadms_mark_and_takes_no_other_role_for_it() {
        assert_eq!(outcome("n node-role.kubernetes.io/infra="), "waiting");
        assert_eq!(outcome("n control-plane"), "satisfied");
    }
}

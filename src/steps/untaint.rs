//! `untaint`: once kubeadm has marked this node, it carries none of the configured taints.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;

use super::openshift::read_scheduler;
use crate::api::wire::object::Object;
use crate::api::wire::openshift;
use crate::change::{Change, Write};
use crate::config::{self, Settings};
use crate::graph::{Decision, Reason, Step, StepContext, lookalike_note};
use crate::input::text;
use crate::scheduling::label::ROLE_KEYS;
use crate::scheduling::node::{Node, NodeCondition, UNTAINT, lookalikes, short_name};
use crate::scheduling::owned::Claim;

#[derive(Clone)]
pub struct Untaint {
    settings: config::Untaint,
    may_set_scheduler: bool,
    /// Tells `verify` that it cannot skip the settle window.
    taint_seen: Arc<AtomicBool>,
    blocked_by_scheduler: Cell<bool>,
}

impl Untaint {
    pub fn new(settings: &Settings, taint_seen: &Arc<AtomicBool>) -> Self {
        let may_set_scheduler = settings.openshift.masters_schedulable;
        Self {
            settings: settings.untaint.clone(),
            may_set_scheduler,
            taint_seen: taint_seen.clone(),
            blocked_by_scheduler: Cell::new(false),
        }
    }

    fn judge(&self, node: &Rc<Node>) -> Result<Decision, Reason> {
        let name = &node.name;
        // Also where we do not untaint: until the mark, a joining node looks like a worker.
        if self.settings.wait_for_role && !node.is_control_plane() {
            return Err(Reason::NodeUnmarked { node: name.clone() });
        }
        if !self.settings.covers(name) {
            let why = if self.settings.enabled { "not in untaint.names" } else { "disabled" };
            return Ok(Decision::Holds(why.into()));
        }
        let (found, kept): (Vec<_>, _) =
            node.taints.iter().cloned().partition(|taint| self.settings.removes(&taint.key));
        if found.is_empty() {
            return Ok(Decision::Holds(format!("{name} has none of the taints")));
        }
        self.taint_seen.store(true, Relaxed);
        if node.is_bootstrapped() {
            // First, so that a restart at any instant cannot skip the settle window.
            let message = format!("{UNTAINT}: {} is back", text::join(&found, ", "));
            let condition = NodeCondition { ready: false, reason: "Waiting".into(), message };
            return Ok(Decision::Changes(vec![Change::condition(node, condition)]));
        }
        let mut after = Node { taints: kept, ..(**node).clone() };
        // The taint may be kubeadm's only mark, and we must not wait for that a second time.
        if node.is_control_plane() && !node.was_untainted() && node.owned.unreadable.is_none() {
            after.owned.claims.push(Claim::new(UNTAINT, name));
        }
        Ok(Decision::Changes(Change::node(node, after).into_iter().collect()))
    }

    /// OpenShift's Scheduler, if it would put the master taint back.
    async fn enforcing_scheduler(&self, context: &StepContext) -> Result<Option<Object>, Reason> {
        let address = openshift::scheduler();
        // Once it blocks us it is watched, so staying blocked costs no request.
        if self.blocked_by_scheduler.take() {
            let watched = context.watch::<Object>(&address.query()).await?.pop();
            if let Some(scheduler) = watched.filter(|scheduler| openshift::enforces_taint(scheduler)) {
                return Ok(Some(Rc::unwrap_or_clone(scheduler)));
            }
        }
        // If it is OpenShift and we may not read this, the fight that follows is bounded.
        Ok(read_scheduler(context).await?.filter(openshift::enforces_taint))
    }
}

fn make_masters_schedulable(scheduler: &Object) -> Change {
    let patch = json!({ "spec": { "mastersSchedulable": true } });
    Change {
        object: openshift::scheduler(),
        reason: "MastersSchedulable",
        diff: vec!["~ spec.mastersSchedulable: true".into()],
        summary: "set mastersSchedulable: true".into(),
        warning: Some("every control-plane node becomes schedulable".into()),
        write: Write::patch(scheduler, &["spec", "mastersSchedulable"], patch, "true"),
    }
}

impl Step for Untaint {
    const FIGHT_REMEDY: &'static str = "stop that writer, or set untaint.enabled = false";

    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let node = context.own_node().await?;
        let decision = self.judge(&node)?;
        if let (Decision::Holds(why), true) =
            (&decision, self.settings.enabled && !self.settings.covers(&node.name))
        {
            let short = short_name(&node.name).to_owned();
            let alike = context.nodes_where(move |other| short_name(&other.name) == short).await?;
            let meant = lookalikes(&self.settings.names, alike.iter().map(|node| node.name.as_str()));
            return Ok(Decision::Holds(format!("{why}{}", lookalike_note(meant))));
        }
        let [master, _] = ROLE_KEYS;
        let removes_master = matches!(decision, Decision::Changes(_))
            && self.settings.removes(master)
            && node.taints.iter().any(|taint| taint.key == master);
        if !removes_master || node.paused || node.is_bootstrapped() {
            return Ok(decision);
        }
        match self.enforcing_scheduler(context).await? {
            None => Ok(decision),
            Some(scheduler) if self.may_set_scheduler => {
                Ok(Decision::Changes(vec![make_masters_schedulable(&scheduler)]))
            }
            Some(_) => {
                // It may have changed between the read and this list, and the watch would not tell.
                let watched = context.watch::<Object>(&openshift::scheduler().query()).await?;
                if !watched.iter().any(|scheduler| openshift::enforces_taint(scheduler)) {
                    return Ok(decision);
                }
                self.blocked_by_scheduler.set(true);
                Err(Reason::OpenShiftEnforces)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(words: &str) -> String {
        match Untaint::new(&Settings::default(), &Arc::default()).judge(&Rc::new(Node::sketch(words))) {
            Ok(Decision::Changes(changes)) => {
                text::join(changes.iter().flat_map(|change| &change.diff), "; ")
            }
            Ok(Decision::Holds(_)) => "satisfied".into(),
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

//! `untaint`: once kubeadm has marked this node, it carries none of the configured taints.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::json;

use crate::api::Error;
use crate::api::wire::object::Object;
use crate::api::wire::openshift;
use crate::change::{Change, Write};
use crate::config::{self, Settings};
use crate::graph::{Decision, Step, View};
use crate::input::text;
use crate::scheduling::label::ROLE_KEYS;
use crate::scheduling::node::{Node, UNTAINT, Verdict};
use crate::scheduling::owned::Claim;

pub struct Untaint {
    settings: config::Untaint,
    may_set_scheduler: bool,
    /// Tells `verify` that it cannot skip the settle window.
    taint_seen: Rc<Cell<bool>>,
}

impl Untaint {
    pub fn new(settings: &Settings, taint_seen: &Rc<Cell<bool>>) -> Self {
        let may_set_scheduler = settings.openshift.masters_schedulable;
        Self { settings: settings.untaint.clone(), may_set_scheduler, taint_seen: taint_seen.clone() }
    }

    fn judge(&self, node: &Rc<Node>) -> Decision {
        let name = &node.name;
        // Also where we do not untaint: until the mark, a joining node looks like a worker.
        if self.settings.wait_for_role && !node.is_control_plane() {
            return Decision::Waiting(format!(
                "kubeadm has not marked {name} as a control-plane node yet (untaint.wait_for_role = false skips this)"
            ));
        }
        if !self.settings.covers(name) {
            return Decision::Satisfied(
                if self.settings.enabled { "not in untaint.names" } else { "disabled" }.into(),
            );
        }
        let (found, kept): (Vec<_>, _) =
            node.taints.iter().cloned().partition(|taint| self.settings.removes(&taint.key));
        if found.is_empty() {
            return Decision::Satisfied(format!("{name} has none of the taints"));
        }
        self.taint_seen.set(true);
        if node.is_bootstrapped() {
            // First, so that a restart at any instant cannot skip the settle window.
            let message = format!("{UNTAINT}: {} is back", text::join(&found, ", "));
            return Decision::Changes(vec![Change::verdict(
                node,
                Verdict { ready: false, reason: "Waiting".into(), message },
            )]);
        }
        let mut after = Node { taints: kept, ..(**node).clone() };
        // The taint may be kubeadm's only mark, and we must not wait for that a second time.
        if node.is_control_plane() && !node.was_untainted() && !node.owned.unreadable {
            after.owned.claims.push(Claim::new(UNTAINT, name));
        }
        Decision::Changes(Change::node(node, after).into_iter().collect())
    }

    fn lift_enforcement(&self, scheduler: &Object) -> Decision {
        if !self.may_set_scheduler {
            return Decision::Blocked {
                reason: format!(
                    "OpenShift would put {} straight back, as its Scheduler has mastersSchedulable: false",
                    ROLE_KEYS[0]
                ),
                remedy: "set openshift.masters_schedulable = true to let nodestrap change that".into(),
            };
        }
        Decision::Changes(vec![Change {
            object: openshift::scheduler(),
            reason: "MastersSchedulable",
            diff: vec!["~ spec.mastersSchedulable: true".into()],
            summary: "set mastersSchedulable: true".into(),
            warning: Some("every control-plane node becomes schedulable".into()),
            write: Write::patch(
                scheduler,
                &["spec", "mastersSchedulable"],
                json!({ "spec": { "mastersSchedulable": true } }),
            ),
        }])
    }
}

impl Step for Untaint {
    const TRUCE: &'static str = "stop that writer, or set untaint.enabled = false";

    async fn decide(&self, view: &View) -> Result<Decision, Error> {
        let node = view.own_node().await?;
        let decision = self.judge(&node);
        let [master, _] = ROLE_KEYS;
        let removes_master =
            self.settings.removes(master) && node.taints.iter().any(|taint| taint.key == master);
        if removes_master
            && matches!(decision, Decision::Changes(_))
            && !node.paused
            && !node.is_bootstrapped()
        {
            // Once the Scheduler is known to exist it is watched, so staying blocked costs no request.
            let session = view.cluster.session()?;
            let watched = session.store::<Object>(&openshift::scheduler().query());
            let enforced = watched.items().iter().any(|scheduler| openshift::enforces_taint(scheduler))
                && !self.may_set_scheduler;
            let scheduler = if enforced {
                watched.items().pop().map(Rc::unwrap_or_clone)
            } else {
                openshift::read(&session).await?
            };
            if let Some(scheduler) = scheduler.filter(openshift::enforces_taint) {
                view.watch(watched).await?;
                return Ok(self.lift_enforcement(&scheduler));
            }
        }
        Ok(decision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(words: &str) -> String {
        match Untaint::new(&Settings::default(), &Rc::default()).judge(&Rc::new(Node::sketch(words))) {
            Decision::Changes(changes) => text::join(changes.iter().flat_map(|change| &change.diff), "; "),
            Decision::Satisfied(_) => "satisfied".into(),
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

//! `tolerate.NAME`: a DaemonSet tolerates all taints, or the listed ones.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::json;

use super::charts::FoldingCharts;
use super::node::NODE;
use super::ordering::StepOrder;
use super::rule::departed_agents;
use super::site_steps::SiteSteps;
use crate::api::Error;
use crate::api::resource::ObjectRef;
use crate::api::wire::object::Object;
use crate::api::wire::pod::Spec;
use crate::change::{Change, Write};
use crate::graph::{Assessment, Context, Reader, Reason, Step, StepSpec};
use crate::input::text;
use crate::manifests::Key;
use crate::manifests::tolerations::{ALL, Tolerations, complete, covers, toleration};
use crate::scheduling::owned::{self, Owned};
use crate::site::SiteStep;

/// The tolerations are already in the DaemonSet's manifest or release, if the site has that, and in any patch that sets its
/// tolerations. Each step comes after those.
pub fn steps(shared: &SiteSteps, order: &StepOrder) -> Vec<StepSpec> {
    let site = &shared.site;
    let mut specs = Vec::new();
    for (name, SiteStep { table, .. }) in &site.tolerate {
        let name = format!("tolerate.{name}");
        let tolerations = Tolerations::new(table);
        let key = Key::of(&tolerations.daemonset);
        let applies = site.apply.iter().filter(|(_, step)| step.content.objects.contains_key(&key));
        let applies = Vec::from_iter(applies.map(|(source, _)| format!("apply.{source}")));
        let patches = site.patch.iter().filter(|(_, step)| tolerations.are_replaced_by(&step.content));
        let mut patches = Vec::from_iter(patches.map(|(source, _)| format!("patch.{source}")));
        let amended = !applies.is_empty() || !patches.is_empty();
        patches.retain(|patcher| !order.comes_after(patcher, &name));
        let Tolerations { daemonset, patterns } = tolerations;
        let charts = FoldingCharts::for_step(shared, order, &name);
        let step = Tolerate { step: name.clone(), daemonset, patterns, amended, charts };
        let after = [table.after.clone(), applies, patches].concat();
        specs.push(shared.fenced(&name, &[NODE], step).placed(&after, table.optional));
    }
    specs
}

struct ObservedDaemonSet {
    agent: Rc<str>,
    live: Rc<Object>,
    spec: Spec,
    departed_agents: BTreeSet<String>,
    /// The DaemonSet's chart has yet to be deployed.
    delay: Option<Reason>,
}

#[derive(Clone)]
struct Tolerate {
    step: String,
    daemonset: ObjectRef,
    patterns: Vec<String>,
    /// An earlier step applies or patches the DaemonSet, with the tolerations.
    amended: bool,
    charts: FoldingCharts,
}

fn describe(pattern: &str) -> &str {
    if pattern == ALL { "all taints" } else { pattern }
}

/// The patterns that any agent needs.
fn claimed(owned: &Owned) -> Vec<String> {
    owned.claims.iter().flat_map(|claim| claim.taints.clone()).collect()
}

impl Tolerate {
    /// Claims each pattern that the DaemonSet's own tolerations do not cover, even if another agent has
    /// added it. Returns the patterns that this step has dropped and that no other agent claims.
    fn update_claims(
        &self,
        owned: &mut Owned,
        spec: &Spec,
        agent: &str,
        exists: &dyn Fn(&str) -> bool,
    ) -> Vec<String> {
        let added: Vec<_> = claimed(owned).iter().filter_map(|pattern| toleration(pattern)).collect();
        let own: Vec<_> = spec.tolerations.iter().filter(|found| !added.contains(found)).cloned().collect();
        let mut claim = owned.get_or_new(&self.step, agent);
        let mut dropped: Vec<_> =
            claim.taints.extract_if(.., |pattern| !self.patterns.contains(pattern)).collect();
        for pattern in &self.patterns {
            if toleration(pattern).is_some_and(|wanted| !covers(&own, &wanted, spec.host_network)) {
                claim.add_taint(pattern.clone());
            }
        }
        owned.set(claim);
        owned.update_departed(exists, |claim| claim.taints.retain(|pattern| !dropped.contains(pattern)));
        dropped.retain(|pattern| !claimed(owned).contains(pattern));
        dropped
    }

    fn change(&self, observed: ObservedDaemonSet) -> Option<Change> {
        let ObservedDaemonSet { agent, live, spec, departed_agents, .. } = observed;
        let mut owned = live.owned();
        let mut removed =
            self.update_claims(&mut owned, &spec, &agent, &|name| !departed_agents.contains(name));
        let mut tolerations = spec.tolerations;
        let mut covered_before = claimed(&owned);
        covered_before.retain(|pattern| {
            toleration(pattern).is_some_and(|wanted| covers(&tolerations, &wanted, spec.host_network))
        });
        removed.retain(|pattern| {
            tolerations.extract_if(.., |found| Some(&*found) == toleration(pattern).as_ref()).count() > 0
        });
        // What goes may have covered another agent's narrower pattern. Adding that now saves a restart.
        let needed = [self.patterns.clone(), covered_before].concat();
        let added = complete(&mut tolerations, &needed, spec.host_network);

        let is_recorded = owned.unreadable.is_some() || owned == live.owned();
        let mut patch = if is_recorded {
            json!({})
        } else {
            json!({ "metadata": { "annotations": { owned::ANNOTATION: owned.render() } } })
        };
        if removed.is_empty() && added.is_empty() {
            let write =
                Write::patch(&live, &["metadata", "annotations", owned::ANNOTATION], patch, &self.step);
            return (!is_recorded)
                .then(|| Change::of_claims(self.daemonset.clone(), write).noting(&live.owned(), &owned));
        }
        let tolerations = (!tolerations.is_empty()).then_some(tolerations);
        if let Some(fields) = patch.as_object_mut() {
            fields.insert("spec".into(), json!({ "template": { "spec": { "tolerations": tolerations } } }));
        }
        let lines = |removal: &str, addition: &str| {
            let line = |verb: &str, pattern: &String| format!("{verb} toleration of {}", describe(pattern));
            let removals = removed.iter().map(|pattern| line(removal, pattern));
            removals.chain(added.iter().map(|pattern| line(addition, pattern))).collect::<Vec<_>>()
        };
        let write = Write::patch(&live, &["spec", "template", "spec", "tolerations"], patch, &self.step);
        let summary = lines("removed a", "added a").join(", ");
        let change = Change::new(self.daemonset.clone(), "Tolerated", lines("-", "+"), &summary, write);
        Some(change.with_warning("its pods will restart".to_owned()).noting(&live.owned(), &owned))
    }
}

impl Step for Tolerate {
    /// It is `None` if a plan already has the write that brings the tolerations.
    type Observed = Option<ObservedDaemonSet>;
    const FIGHT_REMEDY: &'static str =
        "an operator that owns the DaemonSet must be given the toleration in its own settings";

    async fn observe(&mut self, reader: &Reader) -> Result<Self::Observed, Reason> {
        let daemonset = &self.daemonset;
        if self.amended && reader.is_planned(daemonset) {
            return Ok(None);
        }
        let live = reader.watch::<Object>(&daemonset.query()).await?.pop();
        if self.charts.planned_writer(reader, daemonset, live.as_deref()).is_some() {
            return Ok(None);
        }
        let live = live.ok_or_else(|| Reason::object_absent(daemonset))?;
        let spec = Spec::of(&live)
            .ok_or_else(|| Error::UnexpectedResponse { action: format!("read {daemonset}") })?;
        let departed_agents = departed_agents(reader, &live.owned()).collect();
        let delay = self.charts.delay(reader, daemonset, &live).await?;
        Ok(Some(ObservedDaemonSet { agent: reader.own_name()?, live, spec, departed_agents, delay }))
    }

    fn assess(&mut self, observed: Self::Observed, _: &Context) -> Assessment {
        let daemonset = &self.daemonset;
        let Some(mut observed) = observed else {
            return Assessment::holds(format!("the tolerations are applied with {daemonset}"));
        };
        let tolerated = text::join(self.patterns.iter().map(|pattern| describe(pattern)), ", ");
        let delay = observed.delay.take();
        Assessment::holds(format!("{daemonset} tolerates {tolerated}"))
            .with_changes(self.change(observed))
            .delayed_by(delay)
    }
}

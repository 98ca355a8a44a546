//! `tolerate.NAME`: a DaemonSet tolerates all taints, or the listed ones.

use serde::Deserialize;
use serde_json::json;

use crate::api::Error;
use crate::api::resource::{Address, Resource};
use crate::api::wire::object::{Object, merge};
use crate::api::wire::pod::Spec;
use crate::change::{Change, Write};
use crate::config;
use crate::graph::{Decision, Reason, Step, StepContext};
use crate::input::text;
use crate::manifests::Manifest;
use crate::scheduling::owned;
use crate::scheduling::taint::TaintPattern;
use crate::scheduling::toleration::{self, Toleration};

/// Stands for every taint where patterns are stored.
const ALL: &str = "*";

#[derive(Clone)]
pub struct Tolerate {
    step: String,
    daemonset: Address,
    patterns: Vec<String>,
    /// An earlier step applies the DaemonSet, with the tolerations.
    amended: bool,
}

fn toleration(pattern: &str) -> Option<Toleration> {
    if pattern == ALL {
        Some(Toleration::of_all())
    } else {
        pattern.parse::<TaintPattern>().ok().as_ref().map(Into::into)
    }
}

fn describe(pattern: &str) -> &str {
    if pattern == ALL { "all taints" } else { pattern }
}

impl Tolerate {
    pub fn new(step: &str, table: &config::Tolerate) -> Self {
        let (namespace, name) = (table.namespace.as_deref(), table.daemonset.as_deref());
        let listed = table.taints.as_ref().map(|patterns| patterns.iter().map(ToString::to_string).collect());
        Self {
            step: step.into(),
            daemonset: Resource::workload("DaemonSet")
                .object(namespace.unwrap_or("default"), name.unwrap_or_default()),
            patterns: listed.unwrap_or_else(|| vec![ALL.into()]),
            amended: false,
        }
    }

    /// Adds the tolerations that are missing, and returns their patterns.
    fn complete(&self, tolerations: &mut Vec<Toleration>, host_network: bool) -> Vec<&String> {
        let mut added = Vec::new();
        for (pattern, wanted) in
            self.patterns.iter().filter_map(|pattern| Some((pattern, toleration(pattern)?)))
        {
            if !toleration::cover(&toleration::of_daemon(tolerations, host_network), &wanted) {
                // In front, or a toleration of its own with a time limit would still count.
                tolerations.insert(0, wanted);
                added.push(pattern);
            }
        }
        added
    }

    /// If this is the DaemonSet's manifest, puts the tolerations into it and returns true. They are one
    /// field to the server, so the manifest and a later patch would otherwise be in conflict.
    pub fn amend(&mut self, manifest: &mut Manifest) -> bool {
        let resource = &self.daemonset.resource;
        let is_ours = manifest.api_version == resource.api_version
            && manifest.kind == resource.kind
            && resource.object(&manifest.namespace, &manifest.name) == self.daemonset;
        let Some(spec) = manifest.body.pointer_mut("/spec/template/spec").filter(|_| is_ours) else {
            return false;
        };
        let host_network = spec.get("hostNetwork").is_some_and(|value| value == true);
        let own = spec.get("tolerations").filter(|own| !own.is_null());
        if let Ok(mut tolerations) = own.map_or(Ok(Vec::new()), Vec::deserialize)
            && !self.complete(&mut tolerations, host_network).is_empty()
        {
            merge(spec, &json!({ "tolerations": tolerations }));
        }
        self.amended = true;
        true
    }

    fn change(&self, live: &Object, spec: Spec, agent: &str) -> Option<Change> {
        let (mut tolerations, mut owned, mut edits) = (spec.tolerations, live.owned(), Vec::new());
        let mut claim = owned.get_or_new(&self.step, agent);
        for dropped in claim.taints.extract_if(.., |pattern| !self.patterns.contains(pattern)) {
            tolerations.retain(|ours| Some(ours) != toleration(&dropped).as_ref());
            edits.push(("-", "removed", dropped));
        }
        for pattern in self.complete(&mut tolerations, spec.host_network) {
            claim.add_taint(pattern.clone());
            edits.push(("+", "added", pattern.clone()));
        }
        owned.set(claim);
        let record = if owned.unreadable {
            json!({})
        } else {
            json!({ "annotations": { owned::ANNOTATION: owned.render() } })
        };
        let tolerations = (!tolerations.is_empty()).then_some(tolerations);
        let patch =
            json!({ "metadata": record, "spec": { "template": { "spec": { "tolerations": tolerations } } } });
        let told =
            |(_, verb, pattern): &(_, _, String)| format!("{verb} a toleration of {}", describe(pattern));
        (!edits.is_empty()).then(|| Change {
            object: self.daemonset.clone(),
            reason: "Tolerated",
            diff: edits
                .iter()
                .map(|(sign, _, pattern)| format!("{sign} toleration of {}", describe(pattern)))
                .collect(),
            summary: text::join(edits.iter().map(told), ", "),
            warning: Some("its pods will restart".into()),
            write: Write::patch(live, &["spec", "template", "spec", "tolerations"], patch, &self.step),
        })
    }
}

impl Step for Tolerate {
    const FIGHT_REMEDY: &'static str =
        "an operator that owns the DaemonSet must be given the toleration in its own settings";

    async fn decide(&self, context: &StepContext) -> Result<Decision, Reason> {
        let daemonset = &self.daemonset;
        if context.planning && self.amended {
            return Ok(Decision::Holds(format!("the tolerations are applied with {daemonset}")));
        }
        let live = context.watch::<Object>(&daemonset.query()).await?.pop();
        let live = live.ok_or_else(|| Reason::ObjectAbsent(daemonset.clone()))?;
        let spec = Spec::of(&live)
            .ok_or_else(|| Error::UnexpectedResponse { action: format!("read {daemonset}") })?;
        let change = self.change(&live, spec, &context.own_name()?);
        let tolerated = text::join(self.patterns.iter().map(|pattern| describe(pattern)), ", ");
        Ok(Decision::changes_or_holds(Vec::from_iter(change), format!("{daemonset} tolerates {tolerated}")))
    }
}

//! Every key of the configuration, with its type and default.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::data::Data;
use super::span::Span;
use super::tables::{Absent, Apply, Helm, MachineSets, NodeRule, Patch, StepName, Tolerate, Wait};
use crate::scheduling::infra::{Policy, ROLE};
use crate::scheduling::label::{LabelKey, Labels, ROLE_KEYS};
use crate::scheduling::machineset;
use crate::scheduling::node::NodeName;
use crate::scheduling::rules::Rules;
use crate::scheduling::selector::Selector;
use crate::scheduling::taint::TaintPattern;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Settings {
    pub kubeconfig: Option<PathBuf>,
    pub node_name: Option<NodeName>,
    pub wait_for_files: Vec<PathBuf>,
    pub vars_files: Vec<PathBuf>,
    pub vars: Data,
    #[serde(skip)]
    pub vars_from_environment: Data,
    pub untaint: Untaint,
    pub infra: Infra,
    pub openshift: OpenShift,
    pub nodes: BTreeMap<StepName, NodeRule>,
    pub apply: BTreeMap<StepName, Apply>,
    pub helm: BTreeMap<StepName, Helm>,
    pub patch: BTreeMap<StepName, Patch>,
    pub absent: BTreeMap<StepName, Absent>,
    pub wait: BTreeMap<StepName, Wait>,
    pub tolerate: BTreeMap<StepName, Tolerate>,
    pub machinesets: MachineSets,
}

impl Settings {
    /// Removes the tables with `enabled = false`. Returns each one's step with its `after`.
    pub(super) fn take_disabled(&mut self) -> Vec<(String, Vec<String>)> {
        let mut disabled = Vec::new();
        macro_rules! take {
            ($($group:ident),*) => {$(
                let tables = self.$group.extract_if(.., |_, table| !table.enabled);
                disabled.extend(tables.map(|(name, table)| (format!("{}.{name}", stringify!($group)), table.after)));
            )*};
        }
        take!(nodes, apply, helm, patch, absent, wait, tolerate);
        if !self.machinesets.enabled {
            disabled.push((machineset::STEP.into(), std::mem::take(&mut self.machinesets).after));
        }
        disabled
    }

    pub fn rules(&self) -> Rules {
        let rules = self.nodes.iter().map(|(name, table)| table.rule(name)).collect();
        Rules::new(rules, self.infra.labels.clone(), self.infra.tolerate.clone())
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "the table [untaint]")]
pub struct Untaint {
    pub enabled: bool,
    pub names: BTreeSet<NodeName>,
    pub keys: Vec<LabelKey>,
    pub settle: Span,
    pub wait_for_role: bool,
}

impl Default for Untaint {
    fn default() -> Self {
        Self {
            enabled: true,
            names: BTreeSet::new(),
            keys: ROLE_KEYS.iter().filter_map(|key| key.parse().ok()).collect(),
            settle: Span(Duration::from_secs(2)),
            wait_for_role: true,
        }
    }
}

impl Untaint {
    /// Whether the agent on this node untaints it.
    pub fn covers(&self, node: &str) -> bool {
        self.enabled && (self.names.is_empty() || self.names.contains(node))
    }

    pub fn removes(&self, key: &str) -> bool {
        self.keys.iter().any(|ours| **ours == *key)
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "the table [infra]")]
pub struct Infra {
    pub enabled: bool,
    pub labels: Labels,
    pub count: u16,
    pub min: u16,
    pub names: BTreeSet<NodeName>,
    pub selector: Selector,
    pub tolerate: Vec<TaintPattern>,
    pub replace_after: Span,
}

impl Default for Infra {
    fn default() -> Self {
        Self {
            enabled: true,
            labels: format!("{ROLE}=").parse().unwrap_or_default(),
            count: 2,
            min: 1,
            names: BTreeSet::new(),
            selector: Selector::default(),
            tolerate: Vec::new(),
            replace_after: Span(Duration::from_secs(120)),
        }
    }
}

impl Infra {
    pub fn policy(&self) -> Policy {
        Policy {
            labels: self.labels.clone(),
            count: self.count.into(),
            min: self.min.into(),
            names: self.names.clone(),
            selector: self.selector.clone(),
            tolerate: self.tolerate.clone(),
            replace_after: self.replace_after.0,
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "the table [openshift]")]
pub struct OpenShift {
    pub masters_schedulable: bool,
}

//! Every key of the configuration, with its type and default. Editors show the comments on them, through
//! `config/schema.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::data::Data;
use super::jinja::When;
use super::listen::Listen;
use super::span::Span;
use super::tables::{self, MachineSets, StepName};
use super::version::Version;
use crate::scheduling::infra::{Policy, ROLE};
use crate::scheduling::label::{LabelKey, Labels, ROLE_KEYS};
use crate::scheduling::machineset;
use crate::scheduling::node::NodeName;
use crate::scheduling::rules::Rules;
use crate::scheduling::selector::Selector;
use crate::scheduling::taint::TaintPattern;

/// Declares [`Settings`]. Each field under `steps` holds the tables of one kind of step, such as `[apply.NAME]`.
macro_rules! settings {
    (keys { $($keys:tt)* } steps { $($(#[$doc:meta])* $kind:ident: $table:ident,)* }) => {
        /// The configuration of nodestrap.
        #[derive(Debug, Default, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        pub struct Settings {
            $($keys)*
            $($(#[$doc])* pub $kind: BTreeMap<StepName, tables::$table>,)*
        }

        impl Settings {
            pub const STEP_KINDS: &[&str] = &[$(stringify!($kind)),*];

            /// The step of each table, with its `after`.
            pub fn step_tables(&self) -> impl Iterator<Item = (String, &Vec<String>)> {
                std::iter::once((machineset::STEP.into(), &self.machinesets.after))
                    $(.chain(self.$kind.iter().map(|(name, table)| (format!("{}.{name}", stringify!($kind)), &table.after))))*
            }

            /// Removes the tables with `enabled = false`. Returns each one's step with its `after`.
            pub fn take_disabled(&mut self) -> Vec<(String, Vec<String>)> {
                let mut disabled = Vec::new();
                $(for (name, table) in self.$kind.extract_if(.., |_, table| !table.enabled) {
                    disabled.push((format!("{}.{name}", stringify!($kind)), table.after));
                })*
                if !self.machinesets.enabled {
                    disabled.push((machineset::STEP.into(), std::mem::take(&mut self.machinesets).after));
                }
                disabled
            }
        }
    };
}

settings! {
    keys {
        /// The version of the site. A higher one becomes the next generation, on any machine.
        pub version: Option<Version>,
        /// The credentials. The default is $KUBECONFIG, then /etc/kubernetes/admin.conf.
        pub kubeconfig: Option<PathBuf>,
        /// This node. The default is the name in the kubelet's certificate, then the host name.
        pub node_name: Option<NodeName>,
        /// `run` waits until these exist, and only then reads the rest.
        pub wait_for_files: Vec<PathBuf>,
        /// YAML files of variables for templates. A later one wins.
        pub vars_files: Vec<PathBuf>,
        /// Variables for templates. They win over `vars_files`.
        pub vars: Data,
        #[serde(skip)]
        pub vars_from_environment: Data,
        /// Removes the control-plane taint from this node.
        pub untaint: Untaint,
        /// Labels schedulable nodes for infra workloads.
        pub infra: Infra,
        /// What may be changed on OpenShift.
        pub openshift: OpenShift,
        /// The autoscaler's annotation on MachineSets.
        pub machinesets: MachineSets,
        /// Metrics for Prometheus.
        pub metrics: Metrics,
        /// Whether ready needs the site's objects to be healthy, and what a bad change leads to.
        pub health: Health,
    }
    steps {
        /// Labels and taints for nodes.
        nodes: NodeRule,
        /// Manifests to apply and to keep.
        apply: Apply,
        /// Charts to install.
        helm: Helm,
        /// Patches to objects that someone else owns.
        patch: Patch,
        /// Objects to delete and to keep away.
        absent: Absent,
        /// What ready waits for.
        wait: Wait,
        /// DaemonSets that must tolerate taints.
        tolerate: Tolerate,
    }
}

impl Settings {
    pub fn rules(&self) -> Rules {
        let rules = self.nodes.iter().map(|(name, table)| table.rule(name)).collect();
        Rules::new(rules, self.infra.labels.clone(), self.infra.tolerate.clone())
    }
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "the table [untaint]")]
pub struct Untaint {
    /// Set it to false on a dedicated control plane.
    pub enabled: bool,
    /// A condition on the site's variables, as in Ansible. If it is false, the table is off.
    #[serde(skip_serializing)]
    #[allow(dead_code, reason = "only its form is checked here")]
    pub when: When,
    /// If given, only the agents on these nodes untaint.
    pub names: BTreeSet<NodeName>,
    /// Removed whatever their value or effect. The default is the master and control-plane keys.
    pub keys: Vec<LabelKey>,
    /// How long the taint must stay away. The default is 2s.
    pub settle: Span,
    /// Wait until kubeadm has marked the node.
    pub wait_for_role: bool,
}

impl Default for Untaint {
    fn default() -> Self {
        Self {
            enabled: true,
            when: When,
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
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "the table [infra]")]
pub struct Infra {
    /// With false, no label is added or taken back.
    pub enabled: bool,
    /// A condition on the site's variables, as in Ansible. If it is false, the table is off.
    #[serde(skip_serializing)]
    #[allow(dead_code, reason = "only its form is checked here")]
    pub when: When,
    /// The default is node-role.kubernetes.io/infra, with an empty value.
    pub labels: Labels,
    /// Label up to this many nodes.
    pub count: u16,
    /// Ready needs this many that are labelled and schedulable.
    pub min: u16,
    /// Your own choice of nodes, in place of `count` and `selector`.
    pub names: BTreeSet<NodeName>,
    /// Narrows the candidates.
    pub selector: Selector,
    /// Taints that infra workloads tolerate.
    pub tolerate: Vec<TaintPattern>,
    /// How long `min` may stay unmet before the labels leave drained nodes. The default is 2m.
    pub replace_after: Span,
}

impl Default for Infra {
    fn default() -> Self {
        Self {
            enabled: true,
            when: When,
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
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "the table [openshift]")]
pub struct OpenShift {
    /// Lets untaint set mastersSchedulable, without which the taint comes back.
    pub masters_schedulable: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "the table [metrics]")]
pub struct Metrics {
    /// The service answers GET /metrics here. If it is empty, no port is opened.
    pub listen: Listen,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, expecting = "the table [health]")]
pub struct Health {
    /// With false, ready needs only that the objects are written.
    pub enabled: bool,
    /// A condition on the site's variables, as in Ansible. If it is false, the table is off.
    #[serde(skip_serializing)]
    #[allow(dead_code, reason = "only its form is checked here")]
    pub when: When,
    /// How long a generation that replaces a healthy one may take to become healthy.
    pub timeout: Span,
    /// Once ready, how long an object may be unhealthy before ready is withdrawn.
    pub grace: Span,
    /// Go back to the last healthy generation when one fails.
    pub rollback: bool,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            enabled: true,
            when: When,
            timeout: Span(Duration::from_secs(600)),
            grace: Span(Duration::from_secs(120)),
            rollback: false,
        }
    }
}

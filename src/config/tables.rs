//! The tables with which a user adds steps.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Span;
use super::data::WrittenPatch;
use super::field::Ignore;
use super::jinja::When;
use super::jsonpath::JsonPath;
use super::resource_name::ResourceName;
use crate::scheduling::label::{LabelKey, Labels, is_dns_subdomain, is_word};
use crate::scheduling::node::NodeName;
use crate::scheduling::rules::{Rule, STEP_PREFIX, Target};
use crate::scheduling::selector::Selector;
use crate::scheduling::taint::{Taint, TaintPattern};
use crate::scheduling::{checked_string, deserialize_from_str, serialize_as_text};

checked_string!(StepName, "the name of a step", |name: &str| {
    if name.len() <= 63 && is_word(name, "-_") {
        return Ok(());
    }
    Err(format!("bad step name {name:?}: use at most 63 letters, digits, '-' and '_'"))
});

checked_string!(ObjectName, "a name in quotes", |name: &str| {
    is_dns_subdomain(name)
        .then_some(())
        .ok_or_else(|| format!("bad name {name:?}: use lower-case letters, digits, '-' and '.'"))
});

macro_rules! default_or {
    () => {
        Default::default()
    };
    ($value:expr) => {
        $value
    };
}

/// Declares a table with the keys that every added step takes. (serde's `flatten` would lose
/// both line numbers and the check for unknown keys.) The site's tables derive `Serialize`, as a generation stores them.
macro_rules! step_table {
    ($(#[$more:meta])* $name:ident, $expecting:literal, { $($(#[$doc:meta])* $field:ident: $type:ty $(= $default:expr)?,)* }) => {
        $(#[$more])*
        #[derive(Debug, Clone, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(default, deny_unknown_fields, expecting = $expecting)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
            /// Steps that must be satisfied first.
            pub after: Vec<String>,
            /// Ready does not wait for it.
            pub optional: bool,
            /// With false, it acts as if the table were gone.
            pub enabled: bool,
            /// A condition on the site's variables, as in Ansible. If it is false, the table is off.
            #[serde(skip_serializing)]
            #[allow(dead_code, reason = "only its form is checked here")]
            pub when: When,
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: default_or!($($default)?),)* after: Vec::new(), optional: false, enabled: true, when: When }
            }
        }
    };
}

step_table!(NodeRule, "a table of its own, such as [nodes.NAME]", {
    /// The nodes that it covers. With no names and no selector, that is this node.
    names: Option<BTreeSet<NodeName>>,
    /// It covers the nodes that match.
    selector: Option<Selector>,
    /// Labels to set.
    labels: Labels,
    /// Taints to set.
    taints: Vec<WrittenTaint>,
    /// Keys of labels to remove.
    remove_labels: Vec<RemovedLabel>,
    /// Taints to remove. A missing value or effect matches any.
    remove_taints: Vec<RemovedTaint>,
});

step_table!(#[derive(Serialize)] Apply, "a table of its own, such as [apply.NAME]", {
    /// A file, or a folder of manifests.
    path: PathBuf,
    /// In place of `path`, a folder for Kustomize.
    kustomize: PathBuf,
    /// For objects that name none. The default is "default".
    namespace: Option<ObjectName>,
    /// The files are Jinja, and a folder's .j2 files are read too.
    template: bool,
    /// Fields that keep their live value.
    ignore: Vec<Ignore>,
    /// Overwrite other managers' values, and put drift back.
    force: bool,
    /// Create what is missing, and then leave it alone.
    once: bool,
    /// Delete objects that the manifests no longer have.
    prune: bool,
    /// Delete and create an object whose immutable field has changed.
    recreate: bool,
    /// Delete the objects that this step manages. It then needs no path.
    remove: bool,
    /// Raising it makes these files the next generation, and puts drift back once.
    revision: u64,
    /// Ready waits until its objects are healthy. The default is true.
    health: bool = true,
    /// Objects whose health does not count, as TYPE/NAME or TYPE.
    health_except: Vec<ResourceName>,
});

step_table!(#[derive(Serialize)] Patch, "a table of its own, such as [patch.NAME]", {
    /// The object, as TYPE/NAME.
    resource: Option<ResourceName>,
    /// The namespace. The default is "default".
    namespace: Option<ObjectName>,
    /// A table, or YAML or JSON in quotes.
    patch: Option<WrittenPatch>,
    /// In place of `patch`, a file that holds it.
    path: Option<PathBuf>,
    /// The key of a ConfigMap or a Secret whose text is edited. The patch is then merged into that YAML or JSON.
    key: Option<String>,
    /// With `key`, in place of a patch: a Python regular expression. ^ and $ match at each line.
    regexp: Option<String>,
    /// What takes the place of each match. \1 is the first group.
    replace: Option<String>,
    /// The file, each text in `patch`, `regexp` and `replace` are Jinja.
    template: bool,
    /// Workloads to roll when the patch has changed something.
    restart: Vec<ResourceName>,
    /// Raising it makes these files the next generation.
    revision: u64,
    /// Ready waits until its objects are healthy. The default is true.
    health: bool = true,
    /// Objects whose health does not count, as TYPE/NAME or TYPE.
    health_except: Vec<ResourceName>,
});

step_table!(#[derive(Serialize)] Helm, "a table of its own, such as [helm.NAME]", {
    /// An archive or a folder on this machine.
    chart: PathBuf,
    /// The release's name. The default is the table's.
    release: Option<ObjectName>,
    /// It is created if need be. The default is "default".
    namespace: Option<ObjectName>,
    /// YAML files. A later one wins.
    values: Vec<PathBuf>,
    /// The values files are Jinja.
    template: bool,
    /// Fields that keep their live value at an upgrade, and are no drift.
    ignore: Vec<Ignore>,
    /// Overwrite other managers' values, adopt objects that are in the way, and put drift back.
    force: bool,
    /// Install it if it is missing, and then leave it alone.
    once: bool,
    /// Uninstall the release. It then needs no chart.
    remove: bool,
    /// Raising it makes these files the next generation, and takes the release back from drift.
    revision: u64,
    /// How long Helm waits for each hook. The default is 5m.
    timeout: Option<Span>,
    /// Ready waits until its objects are healthy. The default is true.
    health: bool = true,
    /// Objects whose health does not count, as TYPE/NAME or TYPE.
    health_except: Vec<ResourceName>,
});

step_table!(#[derive(Serialize)] Absent, "a table of its own, such as [absent.NAME]", {
    /// The object, as TYPE/NAME.
    resource: Option<ResourceName>,
    /// The namespace. The default is "default".
    namespace: Option<ObjectName>,
});

step_table!(#[derive(Serialize)] Wait, "a table of its own, such as [wait.NAME]", {
    /// TYPE/NAME, or TYPE with `selector`, `all` or `this_node`.
    resource: Option<ResourceName>,
    /// The namespace. The default is "default".
    namespace: Option<ObjectName>,
    /// At least one object must match, and all that do must be done.
    selector: Option<Selector>,
    /// The same for every object of the type.
    all: bool,
    /// Only the pods on this node.
    this_node: bool,
    /// A condition, as TYPE or TYPE=False.
    condition: Option<Condition>,
    /// A path and a value, or a path alone for any value.
    jsonpath: Option<JsonPath>,
    /// With true, the object need only exist.
    exists: Option<bool>,
    /// Go on watching, and withdraw ready while the condition is not met.
    keep: bool,
    /// After this long the step is blocked.
    timeout: Option<Span>,
});

step_table!(#[derive(Serialize)] Tolerate, "a table of its own, such as [tolerate.NAME]", {
    /// The namespace. The default is "default".
    namespace: Option<ObjectName>,
    /// The DaemonSet's name.
    daemonset: Option<ObjectName>,
    /// What it must tolerate. The default is all taints.
    taints: Option<Vec<TaintPattern>>,
});

step_table!(MachineSets, "the table [machinesets]", {
    /// Keep the annotation in step with each set's taints.
    mirror_taints: bool,
});

impl Apply {
    pub fn is_overlay(&self) -> bool {
        !self.kustomize.as_os_str().is_empty()
    }

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }
}

impl Wait {
    pub fn is_rollout(&self) -> bool {
        self.condition.is_none() && self.jsonpath.is_none() && self.exists.is_none()
    }
}

impl Helm {
    /// `name` is the table's.
    pub fn release<'a>(&'a self, name: &'a str) -> &'a str {
        self.release.as_deref().unwrap_or(name)
    }

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }
}

impl NodeRule {
    pub fn rule(&self, name: &str) -> Rule {
        Rule {
            step: format!("{STEP_PREFIX}{name}"),
            target: match (&self.names, &self.selector) {
                (Some(names), _) => Target::Names(names.clone()),
                (None, Some(selector)) => Target::Selector(selector.clone()),
                (None, None) => Target::ThisNode,
            },
            labels: self.labels.clone(),
            taints: self.taints.iter().map(|taint| taint.0.clone()).collect(),
            remove_labels: self.remove_labels.iter().map(|key| key.0.clone()).collect(),
            remove_taints: self.remove_taints.iter().map(|pattern| pattern.0.clone()).collect(),
        }
    }
}

/// Declares a wrapper that is read from a string, after `$prepare`.
macro_rules! written {
    ($name:ident($inner:ty), $expecting:literal, $prepare:expr) => {
        #[derive(Debug, Clone)]
        pub struct $name(pub $inner);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $prepare(text).parse().map(Self)
            }
        }
        deserialize_from_str!($name, $expecting);
    };
}

written!(WrittenTaint(Taint), "a taint as key[=value]:Effect", std::convert::identity);
written!(RemovedLabel(LabelKey), "a label key", without_minus);
written!(RemovedTaint(TaintPattern), "a taint as key[=value][:Effect]", without_minus);

/// kubectl marks a removal with a final `-`.
fn without_minus(text: &str) -> &str {
    text.strip_suffix('-').unwrap_or(text)
}

/// `TYPE[=STATUS]`, with or without kubectl's `condition=` before it.
#[derive(Debug, Clone)]
pub struct Condition {
    pub kind: String,
    pub status: String,
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = text.split('=').next().unwrap_or_default();
        let instead = |other| Err(format!("--for={word} is no condition; use {other}"));
        match word {
            "create" => return instead("exists = true"),
            "delete" => return instead("[absent.NAME], which also deletes the object"),
            "jsonpath" => return instead("the key jsonpath"),
            _ => {}
        }
        let bare = text.strip_prefix("condition=").unwrap_or(text);
        let (kind, status) = bare.split_once('=').unwrap_or((bare, "True"));
        if kind.parse::<LabelKey>().is_err()
            || !["true", "false", "unknown"].contains(&status.to_lowercase().as_str())
        {
            return Err(format!("bad condition {text:?}: write its type, such as Available, or TYPE=False"));
        }
        Ok(Self { kind: kind.into(), status: status.into() })
    }
}
deserialize_from_str!(Condition, "a condition, such as \"Available\"");
serialize_as_text!(Condition);

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "condition={}={}", self.kind, self.status)
    }
}

//! All that the site's tables ask for, rendered. A generation is one copy of this.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use crate::change::diff::is_confidential;
use crate::config::{self, Config, Settings, StepName, Version};
use crate::input::text;
use crate::manifests::tolerations::Tolerations;
use crate::manifests::{Amendments, Bundle, ChartReader, Content, Desired, Key, Manifests, Patch, Release};

pub const COMPANION_PREFIX: &str = "health.";
const KINDS: [&str; 6] = ["apply", "helm", "patch", "absent", "tolerate", "wait"];

/// It has no path and no template, so an agent that runs it reads no file.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Site {
    pub version: Option<Version>,
    pub apply: Steps<config::Apply, Bundle>,
    pub patch: Steps<config::Patch, Patch>,
    /// A table with `remove` has no content.
    pub helm: Steps<config::Helm, Option<Release>>,
    pub absent: Steps<config::Absent, ()>,
    pub tolerate: Steps<config::Tolerate, ()>,
    pub wait: Steps<config::Wait, ()>,
    #[serde(serialize_with = "serialize_table", skip_serializing_if = "is_default")]
    pub health: config::Health,
    /// The steps with `enabled = false`, each with its `after`.
    pub disabled: BTreeMap<String, Vec<String>>,
}

/// The name of the step that checks the health of this one's objects, if its kind has such a step.
pub fn companion_of(step: &str) -> Option<String> {
    ["apply.", "helm.", "patch."]
        .iter()
        .any(|kind| step.starts_with(kind))
        .then(|| format!("{COMPANION_PREFIX}{step}"))
}

type Steps<T, C> = BTreeMap<StepName, SiteStep<T, C>>;

#[derive(Serialize, Deserialize)]
#[serde(bound(serialize = "T: Serialize + Default, C: Serialize"))]
pub struct SiteStep<T, C> {
    #[serde(serialize_with = "serialize_table")]
    pub table: T,
    pub content: Arc<C>,
}

/// Keys that have their default are left out, so that a release with a new key gives the same digest.
fn without_defaults<T: Serialize + Default>(table: &T) -> Value {
    let mut fields = json!(table);
    let defaults = json!(T::default());
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|key, value| defaults.get(key) != Some(value));
        fields.sort_keys();
    }
    fields
}

fn is_default(health: &config::Health) -> bool {
    *health == config::Health::default()
}

fn serialize_table<T: Serialize + Default, S: Serializer>(table: &T, output: S) -> Result<S::Ok, S::Error> {
    without_defaults(table).serialize(output)
}

fn steps<T, C>(
    tables: &BTreeMap<StepName, T>,
    contents: impl IntoIterator<Item = C>,
    to_stored: impl Fn(&StepName, &T) -> T,
) -> Steps<T, C> {
    let step = |((name, table), content): ((&StepName, &T), C)| {
        (name.clone(), SiteStep { table: to_stored(name, table), content: Arc::new(content) })
    };
    tables.iter().zip(contents).map(step).collect()
}

fn plain_steps<T: Clone>(tables: &BTreeMap<StepName, T>) -> Steps<T, ()> {
    steps(tables, std::iter::repeat(()), |_, table| table.clone())
}

fn digests<T: Serialize + Default, C>(
    kind: &str,
    steps: &Steps<T, C>,
    of_content: impl Fn(&C) -> String,
) -> impl Iterator<Item = (String, String)> {
    steps.iter().map(move |(name, SiteStep { table, content })| {
        let digest = text::fingerprint(&format!("{} {}", without_defaults(table), of_content(content)));
        (format!("{kind}.{name}"), digest)
    })
}

impl Site {
    /// It also returns each step's version as a record of format 1 would have it.
    pub fn new(config: &Config, content: Content) -> (Self, BTreeMap<String, String>) {
        let Settings { apply, patch, helm, .. } = &config.settings;
        let mut record_versions = BTreeMap::new();
        for (step, recipe) in content.recipes() {
            record_versions.insert(step, recipe.digest());
        }
        let mut bundles = Vec::new();
        for ((name, table), Manifests { objects, mut recipe }) in
            apply.iter().zip(content.applies.into_values())
        {
            let bundle = Bundle::new(objects, &table.ignore);
            table.ignore.iter().for_each(|ignore| recipe.add(&ignore.line));
            let version = if recipe.facts.is_empty() { bundle.digest() } else { recipe.digest() };
            record_versions.insert(format!("apply.{name}"), version);
            bundles.push(bundle);
        }
        Bundle::share_ignores(&mut bundles);

        let site = Self {
            version: config.settings.version.clone(),
            apply: steps(apply, bundles, |_, table| config::Apply {
                path: Default::default(),
                kustomize: Default::default(),
                template: false,
                ..table.clone()
            }),
            patch: steps(patch, content.patches.into_values(), |_, table| config::Patch {
                patch: None,
                path: None,
                regexp: None,
                replace: None,
                template: false,
                ..table.clone()
            }),
            helm: steps(helm, content.releases.into_values(), |name, table| config::Helm {
                release: table.release(name).parse().ok(),
                chart: Default::default(),
                values: Vec::new(),
                template: false,
                ..table.clone()
            }),
            absent: plain_steps(&config.settings.absent),
            tolerate: plain_steps(&config.settings.tolerate),
            wait: plain_steps(&config.settings.wait),
            health: config.settings.health.clone(),
            disabled: config.disabled.iter().filter(|(step, _)| Self::is_its_step(step)).cloned().collect(),
        };
        (site, record_versions)
    }

    /// Whether a step of this name belongs to the site, and not to the machine.
    pub fn is_its_step(step: &str) -> bool {
        step.split_once('.').is_some_and(|(kind, _)| KINDS.contains(&kind))
    }

    /// Each enabled step, with its `after` and whether it is optional.
    pub fn steps(&self) -> impl Iterator<Item = (String, &Vec<String>, bool)> {
        macro_rules! of {
            ($($kind:ident),*) => {
                std::iter::empty()$(.chain(self.$kind.iter().map(|(name, step)| {
                    (format!("{}.{name}", stringify!($kind)), &step.table.after, step.table.optional)
                })))*
            };
        }
        of!(apply, helm, patch, absent, tolerate, wait)
    }

    /// The steps whose health ready needs: those that are not optional, and those whose health one of them comes after.
    pub fn required_steps(&self) -> BTreeSet<String> {
        let after = BTreeMap::from_iter(self.steps().map(|(step, after, _)| (step, after)));
        // A step that has a health check is needed only by those that come after that check.
        let awaited_as =
            BTreeMap::from_iter(after.keys().map(|step| (companion_of(step).unwrap_or(step.clone()), step)));
        let mut pending =
            Vec::from_iter(self.steps().filter(|(.., optional)| !optional).map(|(step, ..)| step));
        let mut required = BTreeSet::new();
        while let Some(step) = pending.pop() {
            let Some(earlier) = after.get(&step).filter(|_| required.insert(step.clone())) else { continue };
            pending.extend(earlier.iter().filter_map(|name| awaited_as.get(name)).map(|&step| step.clone()));
        }
        required
    }

    /// Whether it has no step, not even a disabled one.
    pub fn is_empty(&self) -> bool {
        self.steps().next().is_none() && self.disabled.is_empty()
    }

    /// A digest of what each step asks for. They cover Secrets' data, so they are never shown.
    pub fn step_digests(&self) -> BTreeMap<String, String> {
        let of_release =
            |release: &Option<Release>| release.as_ref().map(Release::digest).unwrap_or_default();
        self.digests_with(Bundle::digest, |patch| text::fingerprint(&patch.identity()), of_release)
    }

    /// The same, of the tables alone.
    pub fn table_digests(&self) -> BTreeMap<String, String> {
        self.digests_with(|_| String::new(), |_| String::new(), |_| String::new())
    }

    fn digests_with(
        &self,
        of_bundle: fn(&Bundle) -> String,
        of_patch: fn(&Patch) -> String,
        of_release: fn(&Option<Release>) -> String,
    ) -> BTreeMap<String, String> {
        let ordering = self.disabled.iter().filter(|(_, after)| !after.is_empty());
        digests("apply", &self.apply, of_bundle)
            .chain(digests("patch", &self.patch, of_patch))
            .chain(digests("helm", &self.helm, of_release))
            .chain(digests("absent", &self.absent, |()| String::new()))
            .chain(digests("tolerate", &self.tolerate, |()| String::new()))
            .chain(digests("wait", &self.wait, |()| String::new()))
            .chain(
                (!is_default(&self.health))
                    .then(|| ("health".into(), without_defaults(&self.health).to_string())),
            )
            .chain(ordering.map(|(step, after)| (step.clone(), after.join(" "))))
            .collect()
    }

    /// Comments, paths, line ends and the order of objects are no part of it.
    pub fn digest(&self) -> String {
        text::fingerprint(&json!([self.version, self.step_digests()]).to_string())
    }

    /// For each step that is not as in `earlier`: `+`, `~` or `-`, and its name.
    pub fn changes_from(&self, earlier: &Self) -> Vec<(char, String)> {
        let before = earlier.step_digests();
        let after = self.step_digests();
        let change = |step: &String| match (before.get(step), after.get(step)) {
            (None, _) => Some(('+', step.clone())),
            (_, None) => Some(('-', step.clone())),
            (before, after) => (before != after).then(|| ('~', step.clone())),
        };
        BTreeSet::from_iter(before.keys().chain(after.keys())).into_iter().filter_map(change).collect()
    }

    /// The `revision` of each step that takes one.
    pub fn revisions(&self) -> BTreeMap<String, u64> {
        let applies = self.apply.iter().map(|(name, step)| (format!("apply.{name}"), step.table.revision));
        let patches = self.patch.iter().map(|(name, step)| (format!("patch.{name}"), step.table.revision));
        let charts = self.helm.iter().map(|(name, step)| (format!("helm.{name}"), step.table.revision));
        applies.chain(patches).chain(charts).collect()
    }

    /// The objects of all its apply steps.
    pub fn keys(&self) -> BTreeSet<Key> {
        self.apply.values().flat_map(|step| step.content.objects.keys().cloned()).collect()
    }

    /// Each object of each apply step, with the step's name.
    pub fn objects(&self) -> impl Iterator<Item = (&StepName, &Desired)> {
        self.apply
            .iter()
            .flat_map(|(name, step)| step.content.objects.values().map(move |desired| (name, desired)))
    }

    /// For one of its helm tables. A step with `once` lets go of its objects, so patches of those stand by themselves.
    pub fn chart_reader(&self, table: &config::Helm) -> ChartReader {
        let guarding = self.apply.values().filter(|step| !step.table.once);
        let patches = self
            .patch
            .values()
            .filter(|step| step.content.folded_into.is_none() && !step.content.body.is_null());
        let mut amendments = Amendments {
            bundles: guarding.map(|step| step.content.clone()).collect(),
            ..Amendments::default()
        };
        if !table.once {
            amendments
                .patches
                .extend(patches.map(|step| (step.content.clone(), !step.table.restart.is_empty())));
            amendments.tolerations.extend(self.tolerate.values().map(|step| Tolerations::new(&step.table)));
        }
        let key = Key::of_release(table);
        let is_confidential = self.has_confidential_release(&key.release_id());
        ChartReader {
            name: key.name,
            namespace: key.namespace,
            amendments,
            ignores: table.ignore.clone(),
            is_confidential,
        }
    }

    /// Whether one of its helm tables is about this release, which is given as `NAMESPACE/NAME`.
    pub fn has_release(&self, id: &str) -> bool {
        self.helm.values().any(|step| Key::of_release(&step.table).release_id() == id)
    }

    /// The same, and the release has values from a vault.
    pub fn has_confidential_release(&self, id: &str) -> bool {
        let mut steps = self.helm.values().filter(|step| Key::of_release(&step.table).release_id() == id);
        steps.any(|step| Option::as_ref(&step.content).is_some_and(|release| release.is_confidential))
    }

    /// Whether a patch of this object has values from a vault.
    pub fn has_confidential_patch(&self, target: &config::Target) -> bool {
        self.patch
            .values()
            .any(|step| is_confidential(&step.content.body) && step.content.target.is_same(target))
    }

    /// Whether the apply step of this name has the object.
    pub fn has_in(&self, step: &str, key: &Key) -> bool {
        self.apply_step(step).is_some_and(|step| step.content.objects.contains_key(key))
    }

    /// The step of this name, such as `apply.cni`.
    pub fn apply_step(&self, step: &str) -> Option<&SiteStep<config::Apply, Bundle>> {
        self.apply.get(step.strip_prefix("apply.")?)
    }
}

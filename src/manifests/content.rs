//! All that the apply, patch and helm steps of a configuration hold. It is read whole before anything is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::namesakes::Namesakes;
use super::overlay::{self, Overlay};
use super::patch::Patch;
use super::reader::{Documents, Provenance, Reader};
use super::recipe::Recipe;
use super::release::Release;
use super::source::{self, Manifest, OBJECT_LIMIT};
use super::tolerations::Tolerations;
use crate::api::refusal::public_path;
use crate::config::{self, Config, StepName, Target};
use crate::input::{Budget, InputError, Place, file};
use crate::template::Inputs;
use crate::template::facts::Facts;

/// Of the manifests in a folder.
pub const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// Each is compared with each other.
const PATCH_LIMIT: usize = 100;

/// Each manifest's step, and its position there.
type Applied = Namesakes<(StepName, usize)>;

/// The objects of one `[apply.NAME]`.
#[derive(Default)]
pub struct Manifests {
    pub objects: Vec<Manifest>,
    pub recipe: Recipe,
}

#[derive(Default)]
pub struct Content {
    pub applies: BTreeMap<StepName, Manifests>,
    pub patches: BTreeMap<StepName, Patch>,
    /// A table with `remove` has none.
    pub releases: BTreeMap<StepName, Option<Release>>,
    /// Without them, whatever uses one was rendered with samples.
    pub facts: Option<Facts>,
    /// Their steps have no objects yet, so this content is good only for a first check.
    pub unbuilt: Vec<Arc<Overlay>>,
}

impl Content {
    pub fn load(config: &Config, inputs: &Arc<Inputs>, facts: Option<&Facts>) -> Result<Self, InputError> {
        Self::read(config, inputs, facts, true)
    }

    /// All but the apply steps' objects, which take the longest to read.
    pub fn without_manifests(config: &Config, inputs: &Arc<Inputs>) -> Result<Self, InputError> {
        Self::read(config, inputs, None, false)
    }

    fn read(
        config: &Config,
        inputs: &Arc<Inputs>,
        facts: Option<&Facts>,
        reads_manifests: bool,
    ) -> Result<Self, InputError> {
        let Config { settings, origins, .. } = config;
        let keeps_recipes = settings.apply.values().any(|table| table.template)
            || !settings.patch.is_empty()
            || !settings.helm.is_empty();
        let reader = Reader { inputs, facts, keeps_recipes, budget: Budget::default() };
        let mut content = Self { facts: facts.cloned(), ..Self::default() };
        let mut objects = 0;
        for (name, table) in &settings.apply {
            let origin = |key| origins.of(&[&format!("apply.{name}.{key}")]);
            let manifests = match table.is_overlay() {
                _ if table.remove || !reads_manifests => Manifests::default(),
                true => content.read_overlay(&reader, table, &origin("kustomize"))?,
                false => read(&reader, table, &origin("path"))?,
            };
            if let Some(object) = manifests.objects.get(OBJECT_LIMIT - objects) {
                return Err(source::too_many(&object.place));
            }
            objects += manifests.objects.len();
            content.applies.insert(name.clone(), manifests);
        }
        content.check_duplicates()?;
        let applied = content.index();
        let mut patched = Namesakes::default();
        for (name, table) in &settings.patch {
            let mut patch = Patch::read(&reader, name, table, origins)?;
            content.fold(config, &applied, &mut patch, !table.restart.is_empty())?;
            if patch.folded_into.is_some() && table.revision > 0 {
                let cause =
                    format!("patch.{name} is part of a manifest that we apply, so set revision on that step");
                return Err(origins.of(&[&format!("patch.{name}.revision")]).error(cause));
            }
            content.add_patch(name, patch, &mut patched)?;
        }
        content.check_folded_edits(&applied)?;
        for (name, table) in &settings.helm {
            let release = (!table.remove).then(|| Release::read(&reader, name, table, config));
            content.releases.insert(name.clone(), release.transpose()?);
        }
        content.check_removals(config, &applied, &patched)?;
        for table in settings.tolerate.values() {
            let manifests =
                content.applies.values_mut().map(|Manifests { objects, recipe }| (objects, recipe));
            Tolerations::new(table).amend(manifests, content.patches.values_mut());
        }
        Ok(content)
    }

    fn read_overlay(
        &mut self,
        reader: &Reader,
        table: &config::Apply,
        origin: &Place,
    ) -> Result<Manifests, InputError> {
        let folder = &table.kustomize;
        let overlay =
            reader.inputs.files.once(folder, || Overlay::open(folder, origin, &reader.inputs.files.tree))?;
        reader.inputs.files.note(&overlay.paths);
        let mut manifests = Manifests::default();
        let Some(output) = overlay.output() else {
            self.unbuilt.push(overlay);
            return Ok(manifests);
        };
        manifests.recipe.add(table.namespace());
        let place = Place::named(format!("the output of kubectl kustomize {}", folder.display()));
        for (place, document) in reader.output(output, &place, &mut manifests.recipe)? {
            source::unpack(&place, document, table.namespace(), &mut manifests.objects)?;
        }
        if manifests.objects.is_empty() {
            return Err(origin.error(format!("{} gives no objects", folder.display())));
        }
        Ok(manifests)
    }

    /// Each with its step.
    pub fn recipes(&self) -> impl Iterator<Item = (String, &Recipe)> {
        let applies =
            self.applies.iter().map(|(name, manifests)| (format!("apply.{name}"), &manifests.recipe));
        let patches = self.patches.iter().map(|(name, patch)| (format!("patch.{name}"), &patch.recipe));
        let releases = self
            .releases
            .iter()
            .filter_map(|(name, release)| Some((format!("helm.{name}"), &release.as_ref()?.recipe)));
        applies.chain(patches).chain(releases)
    }

    pub fn used_facts(&self) -> BTreeSet<&'static str> {
        self.recipes().flat_map(|(_, recipe)| recipe.facts.clone()).collect()
    }

    pub fn objects(&self) -> impl Iterator<Item = (&StepName, &Manifest)> {
        let steps = self.applies.iter();
        steps.flat_map(|(name, manifests)| manifests.objects.iter().map(move |object| (name, object)))
    }

    /// All manifests go under one field manager, so two forms of one object would erase each other.
    fn check_duplicates(&self) -> Result<(), InputError> {
        let mut seen = BTreeMap::new();
        for (_, manifest) in self.objects() {
            let Manifest { kind, name, place, public_words, .. } = manifest;
            let earlier = seen.insert(manifest.key(), manifest);
            if let Some(earlier) = earlier.filter(|earlier| earlier.body != manifest.body) {
                let name = public_path(name, public_words);
                return Err(place.error(format!("{kind} {name} is defined differently at {}", earlier.place)));
            }
        }
        Ok(())
    }

    fn index(&self) -> Applied {
        let mut index = Applied::default();
        for (step, manifests) in &self.applies {
            for (at, manifest) in manifests.objects.iter().enumerate() {
                let namespace = Some(manifest.namespace.as_str()).filter(|_| !manifest.key().is_global());
                index.add(namespace, &manifest.name, (step.clone(), at));
            }
        }
        index
    }

    /// Where the object's manifests are.
    fn appliers<'a>(&self, applied: &'a Applied, target: &Target) -> Vec<&'a (StepName, usize)> {
        let is_meant = |(step, at): &&(StepName, usize)| {
            let manifest = self.applies.get(step).and_then(|manifests| manifests.objects.get(*at));
            manifest.is_some_and(|manifest| manifest.key().is_named_by(target))
        };
        applied.of(target).filter(is_meant).collect()
    }

    /// A step with `once` lets go of its objects, so the patch must then stand by itself.
    fn fold(
        &mut self,
        config: &Config,
        applied: &Applied,
        patch: &mut Patch,
        restarts: bool,
    ) -> Result<(), InputError> {
        for (step, at) in self.appliers(applied, &patch.target) {
            patch.applied_by = Some(format!("apply.{step}"));
            if config.settings.apply.get(step).is_some_and(|table| !table.once)
                && let Some(Manifests { objects, recipe }) = self.applies.get_mut(step)
                && let Some(manifest) = objects.get_mut(*at)
            {
                let has_samples =
                    self.facts.is_none() && !(recipe.facts.is_empty() && patch.recipe.facts.is_empty());
                match patch.fold_into(manifest, restarts) {
                    // A pattern may be written for the real facts.
                    Err(error) if has_samples && patch.edit.is_some() => {
                        recipe.doubt = recipe.doubt.take().or(Some(error))
                    }
                    folded => folded?,
                }
                recipe.include(&patch.recipe);
            }
        }
        Ok(())
    }

    fn check_folded_edits(&self, applied: &Applied) -> Result<(), InputError> {
        for patch in self.patches.values().filter(|patch| patch.folded_into.is_some() && patch.edit.is_some())
        {
            for (step, at) in self.appliers(applied, &patch.target) {
                let Some(Manifests { objects, recipe }) = self.applies.get(step) else { continue };
                let manifest = objects
                    .get(*at)
                    .filter(|_| recipe.doubt.is_none() && patch.folded_into == Some(format!("apply.{step}")));
                manifest
                    .map_or(Ok(()), |manifest| patch.check_edit_holds(&manifest.body))
                    .map_err(|cause| patch.place.error(cause))?;
            }
        }
        Ok(())
    }

    fn add_patch(
        &mut self,
        name: &StepName,
        patch: Patch,
        patched: &mut Namesakes<StepName>,
    ) -> Result<(), InputError> {
        if patched.of(&patch.target).nth(PATCH_LIMIT - 1).is_some() {
            let cause = format!("here the patches for one name pass the limit of {PATCH_LIMIT}");
            return Err(patch.place.error(cause));
        }
        let clashes = |other: &Patch| other.is_undone_by(&patch) || patch.is_undone_by(other);
        let rival = patched.of(&patch.target).find(|other| self.patches.get(*other).is_some_and(clashes));
        if let Some(other) = rival {
            let cause = format!("patch.{name} and patch.{other} set the same field differently");
            return Err(patch.place.error(cause));
        }
        patched.add(Some(&patch.target.namespace), &patch.target.name, name.clone());
        self.patches.insert(name.clone(), patch);
        Ok(())
    }

    fn check_removals(
        &self,
        Config { settings, origins, .. }: &Config,
        applied: &Applied,
        patched: &Namesakes<StepName>,
    ) -> Result<(), InputError> {
        for (name, table) in &settings.absent {
            let Some(target) = Target::new(table.resource.as_ref(), table.namespace.as_deref()) else {
                continue;
            };
            let applier = self.appliers(applied, &target).into_iter().next();
            let is_meant = |patch: &Patch| patch.target.is_same(&target);
            let patcher = patched.of(&target).find(|other| self.patches.get(*other).is_some_and(is_meant));
            let applier = applier.map(|(other, _)| format!("apply.{other}"));
            if let Some(rival) = applier.or(patcher.map(|other| format!("patch.{other}"))) {
                let step = format!("absent.{name}");
                let cause = format!("{step} deletes an object that {rival} needs");
                return Err(origins.of(&[&step]).error(cause));
            }
        }
        Ok(())
    }
}

/// Reads a file, or the manifests directly in a folder. `origin` is the line that names it.
fn read(reader: &Reader, table: &config::Apply, origin: &Place) -> Result<Manifests, InputError> {
    let path = &table.path;
    // It is not repeated, as it may hold a token.
    if path.to_string_lossy().contains("://") {
        return Err(origin.error("path is a URL, and nothing is downloaded; copy the file to this machine"));
    }
    let path = &reader.inputs.files.tree.resolve(path);
    let has = |name: &str| path.join(name).is_file() || path.ends_with(name);
    let is_in_chart = || path.parent().is_some_and(|chart| chart.join("Chart.yaml").is_file());
    let is_chart = has("Chart.yaml") || (path.ends_with("templates") && is_in_chart());
    let advice = if overlay::FILE_NAMES.into_iter().any(has) {
        "is for Kustomize; write kustomize in place of path, and name the folder"
    } else if is_chart || file::has_extension(path, &["tgz"]) {
        "is a Helm chart; install it with [helm.NAME]"
    } else {
        return read_files(reader, table, origin);
    };
    // Flux has objects that are called Kustomization, so the name of a file proves nothing by itself.
    read_files(reader, table, origin)
        .map_err(|error| origin.error(format!("{} {advice}. As manifests: {error}", path.display())))
}

fn read_files(reader: &Reader, table: &config::Apply, origin: &Place) -> Result<Manifests, InputError> {
    let path = &table.path;
    let fault = |error| origin.error(format!("{}: {error}", path.display()));
    let list = |extensions| reader.inputs.files.list(path, extensions).map_err(fault);
    let files = if table.template { list(&["yaml", "yml", "json", "j2"]) } else { list(&EXTENSIONS) }?;
    let mut manifests = Manifests::default();
    manifests.recipe.add(table.namespace());
    for file in &files {
        let take = |documents: Documents, provenance: &Provenance| {
            if let Some((place, _)) = documents.get(OBJECT_LIMIT) {
                return Err(source::too_many(place));
            }
            let mut objects = Vec::new();
            for (place, document) in documents {
                source::unpack(&place, document, table.namespace(), &mut objects)?;
            }
            for object in &mut objects {
                object.public_words = provenance.public_words.clone();
                let is_secret = object.key().is_secret();
                provenance.protect(&mut object.body, is_secret).map_err(|cause| object.place.error(cause))?;
            }
            Ok(objects)
        };
        manifests.objects.extend(reader.file((file, origin), table.template, &mut manifests.recipe, take)?);
    }
    // A template may leave everything out at some sites.
    if manifests.objects.is_empty() && (files.is_empty() || !table.template) {
        let has_templates = path.is_dir() && list(&["j2"]).is_ok_and(|files| !files.is_empty());
        let hint = if has_templates { "; its .j2 files need template = true" } else { "" };
        return Err(origin.error(format!("{} holds no objects{hint}", path.display())));
    }
    Ok(manifests)
}

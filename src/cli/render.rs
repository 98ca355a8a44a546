//! `nodestrap render`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::hiding::{hide_decrypted, hide_secret, may_be_secret};
use super::offline::load_with_facts;
use super::output::{self, Exit};
use crate::api::wire::object::merge;
use crate::change::diff::is_confidential;
use crate::config::{Flags, Origins};
use crate::input::{InputError, Place, text};
use crate::loader;
use crate::manifests::Manifest;
use crate::scheduling::rules::{Rule, Target};
use crate::site::Site;
use crate::template;

pub async fn run(flags: &Flags, chosen: Option<&str>, show_secrets: bool) -> Result<Exit, InputError> {
    let is_chosen = |step: &str| match chosen {
        Some(chosen) => step == chosen || step.strip_prefix("apply.") == Some(chosen),
        None => step.starts_with("apply.") || step.starts_with("helm."),
    };
    let (sources, content) = match load_with_facts(flags, is_chosen).await? {
        Ok(loaded) => loaded,
        Err(cause) => return Ok(output::fail(&cause)),
    };
    let settings = &sources.config.settings;
    let rules = settings.rules().rules;
    let known = Vec::from_iter(
        content.recipes().map(|(step, _)| step).chain(rules.iter().map(|rule| rule.step.clone())),
    );
    if let Some(chosen) = chosen.filter(|_| !known.iter().any(|step| is_chosen(step))) {
        let known = known.join(", ");
        let known = if known.is_empty() { "there are none".into() } else { format!("they are {known}") };
        let cause =
            format!("it is not the full name of an apply, helm, patch or nodes step that is on; {known}");
        return Err(Place::named(chosen).error(cause));
    }

    let mut decrypted =
        BTreeMap::from_iter(content.recipes().map(|(step, recipe)| (step, recipe.decrypted.clone())));
    let confidential = content
        .releases
        .iter()
        .filter(|(_, release)| release.as_ref().is_some_and(|release| release.is_confidential));
    let confidential_charts = Vec::from_iter(confidential.map(|(name, _)| format!("helm.{name}")));
    let mut documents = Vec::new();
    for (name, manifest) in content.objects().filter(|(name, _)| is_chosen(&format!("apply.{name}"))) {
        let has_namespace = settings.apply.get(name).is_some_and(|table| table.namespace.is_some());
        documents.push(Document::of(format!("apply.{name}"), manifest, has_namespace));
    }
    documents.extend(
        rules
            .iter()
            .filter(|rule| is_chosen(&rule.step))
            .map(|rule| Document::of_rule(rule, &sources.config.origins)),
    );
    for (name, patch) in &content.patches {
        let step = format!("patch.{name}");
        if is_chosen(&step) && !patch.body.is_null() {
            let mut body = patch.body.clone();
            if let (Some(fields), Value::Object(edit)) = (body.as_object_mut(), json!(patch.edit)) {
                fields.extend(edit);
            }
            let is_secret = patch.target.resource.is_kind("Secret");
            documents.push(Document { step, place: patch.place.clone(), body, is_secret });
        }
    }
    if settings.helm.keys().any(|name| is_chosen(&format!("helm.{name}"))) {
        let facts = content.facts.clone();
        // A manifest of a chart's object counts as a patch of it.
        let of_manifests =
            Vec::from_iter(content.applies.values().map(|manifests| manifests.recipe.decrypted.clone()));
        let (site, _) = Site::new(&sources.config, content);
        for name in site.helm.keys().filter(|name| is_chosen(&format!("helm.{name}"))) {
            let objects = loader::render_chart(&sources, &site, name, facts.as_ref()).await?;
            decrypted.insert(format!("helm.{name}"), loader::decrypted_in_chart(&site, name, &of_manifests));
            documents.extend(objects.iter().map(|object| Document::of(format!("helm.{name}"), object, true)));
        }
    }
    decrypted.retain(|_, decrypted| !show_secrets && !decrypted.is_empty());
    let redactors =
        BTreeMap::from_iter(decrypted.iter().map(|(step, decrypted)| (step, decrypted.redactor())));
    let mut stream = String::new();
    for Document { step, place, mut body, is_secret } in documents {
        let is_marked = is_confidential(&body);
        if let Some(redactor) =
            redactors.get(&step).filter(|_| is_secret || is_marked || confidential_charts.contains(&step))
        {
            hide_decrypted(&mut body, redactor);
        }
        if is_secret && !show_secrets {
            hide_secret(&mut body);
        }
        let yaml = template::to_yaml(&body).map_err(|cause| place.error(cause))?;
        stream.push_str(&format!("---\n# {}\n{yaml}", text::one_line(&format!("{step}, from {place}"))));
    }
    Ok(output::emit(stream.strip_suffix('\n').unwrap_or(&stream), Exit::Done))
}

struct Document {
    step: String,
    place: Place,
    body: Value,
    is_secret: bool,
}

impl Document {
    fn of_rule(rule: &Rule, origins: &Origins) -> Self {
        fn texts<T: ToString>(items: impl IntoIterator<Item = T>) -> Value {
            items.into_iter().map(|item| item.to_string()).collect()
        }
        let (key, target) = match &rule.target {
            Target::ThisNode => ("this_node", true.into()),
            Target::Names(names) => ("names", texts(names)),
            Target::Selector(selector) => ("selector", selector.to_string().into()),
        };
        let labels = Value::from_iter(rule.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        let body = json!({
            key: target, "labels": labels, "taints": texts(&rule.taints),
            "remove_labels": texts(&rule.remove_labels), "remove_taints": texts(&rule.remove_taints),
        });
        Self { step: rule.step.clone(), place: origins.of(&[&rule.step]), body, is_secret: false }
    }

    /// With `has_namespace`, the step gives its objects one.
    fn of(step: String, manifest: &Manifest, has_namespace: bool) -> Self {
        let key = manifest.key();
        let mut body = manifest.body.clone();
        if has_namespace && !key.is_global() {
            merge(&mut body, &json!({ "metadata": { "namespace": key.namespace } }));
        }
        Self { step, place: manifest.place.clone(), is_secret: may_be_secret(&key, &body), body }
    }
}

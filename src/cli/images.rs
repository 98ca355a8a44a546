//! `nodestrap images`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::pin::pin;

use futures::StreamExt;
use serde_json::Value;

use super::offline::{for_each_site, load_with_facts};
use super::output::{self, Exit};
use crate::api::schema::Type;
use crate::config::Flags;
use crate::input::{Decrypted, InputError, text};
use crate::loader;
use crate::manifests::{Manifest, hints_at_images, images_in};
use crate::site::Site;

#[derive(Default)]
struct Found {
    images: BTreeSet<String>,
    /// The steps that have an image from a vault.
    hidden: BTreeSet<String>,
    /// The steps that probably need more images: they have a definition, a custom resource, or a text that names an image.
    suspects: BTreeSet<String>,
    shows_secrets: bool,
}

pub async fn run(flags: &Flags, sites: &[PathBuf], shows_secrets: bool) -> Result<Exit, InputError> {
    let mut all = Found::default();
    let mut results = pin!(for_each_site(flags, sites, async |flags| find(flags, shows_secrets).await));
    while let Some((site, result)) = results.next().await {
        let at_site = site.map(|site| format!(" (at the site {})", site.display())).unwrap_or_default();
        match result.map_err(|error| InputError { cause: format!("{}{at_site}", error.cause), ..error })? {
            Ok(found) => {
                all.images.extend(found.images);
                all.hidden.extend(found.hidden);
                all.suspects.extend(found.suspects);
            }
            Err(cause) => return Ok(output::fail(&format!("{cause}{at_site}"))),
        }
    }
    let exit = if all.images.is_empty() { Exit::Done } else { output::print(&all.images, Exit::Done) };
    let suspects = text::non_empty(text::join(&all.suspects, ", ")).map(|steps| format!(" Look at {steps}."));
    output::tell(&format!(
        "Not listed: images that an operator or a webhook chooses, those in arguments, environment variables or ConfigMaps, \
         and kubeadm's own, which `kubeadm config images list` prints.{}",
        suspects.unwrap_or_default()
    ));
    Ok(match text::non_empty(text::join(&all.hidden, ", ")) {
        Some(steps) => output::fail(&format!(
            "the list lacks images of {steps}, because they come from a vault; add --show-secrets"
        )),
        None => exit,
    })
}

async fn find(flags: &Flags, shows_secrets: bool) -> Result<Result<Found, String>, InputError> {
    let (sources, content) = match load_with_facts(flags, |_| true).await? {
        Ok(loaded) => loaded,
        Err(cause) => return Ok(Err(cause)),
    };
    let mut found = Found { shows_secrets, ..Found::default() };
    for (name, manifests) in &content.applies {
        found.add_objects(&format!("apply.{name}"), &manifests.objects, &manifests.recipe.decrypted);
    }
    for (name, patch) in &content.patches {
        let is_custom = Type::of_any_kind(|kind| patch.target.resource.is_kind(kind)).is_none();
        found.add(&format!("patch.{name}"), &patch.body, is_custom, &patch.recipe.decrypted);
    }
    let facts = content.facts.clone();
    let of_manifests =
        Vec::from_iter(content.applies.values().map(|manifests| manifests.recipe.decrypted.clone()));
    let (site, _) = Site::new(&sources.config, content);
    for name in site.helm.keys() {
        let objects = loader::render_all_of_chart(&sources, &site, name, facts.as_ref()).await?;
        found.add_objects(
            &format!("helm.{name}"),
            &objects,
            &loader::decrypted_in_chart(&site, name, &of_manifests),
        );
    }
    Ok(Ok(found))
}

impl Found {
    fn add_objects(&mut self, step: &str, objects: &[Manifest], decrypted: &Decrypted) {
        for object in objects {
            let key = object.key();
            let is_suspect =
                key.is_definition() || key.is_custom() || (!key.is_secret() && hints_at_images(&object.body));
            self.suspects.extend(is_suspect.then(|| step.into()));
            if !key.is_definition() {
                self.add(step, &object.body, key.is_custom(), decrypted);
            }
        }
    }

    fn add(&mut self, step: &str, body: &Value, is_custom: bool, decrypted: &Decrypted) {
        for image in images_in(body, is_custom) {
            if !self.shows_secrets && !decrypted.is_empty() && decrypted.redactor().has_secret_word(image) {
                self.hidden.insert(step.into());
            } else {
                self.images.insert(image.into());
            }
        }
    }
}

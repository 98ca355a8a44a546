//! The content of a `[patch.NAME]`, and folding it into the manifest of an object that we apply.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::reader::{Documents, Provenance, Reader};
use super::recipe::Recipe;
use super::secret::{check_metadata, encode_string_data};
use super::source::{Manifest, check_size};
use super::{patch_fields, strategic};
use crate::api::schema::Type;
use crate::change::diff::RESTART;
use crate::config::{self, Origins, Target};
use crate::input::secrecy::WordPicker;
use crate::input::{InputError, Place, PublicWords, text};
use crate::scheduling::label::LabelKey;

/// It may be for a Secret, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Patch {
    #[serde(skip, default = "Place::generation")]
    pub place: Place,
    pub target: Target,
    /// Null if its template gave nothing.
    pub body: Value,
    pub public_words: PublicWords,
    #[serde(skip)]
    pub recipe: Recipe,
    /// On the object it says that a restart is due, and on a pod template that it was made.
    pub restart_annotation: String,
    /// The step that applies the object, if one does.
    pub applied_by: Option<String>,
    /// The step that applies the patch too, as part of its manifest.
    pub folded_into: Option<String>,
}

impl Patch {
    pub(super) fn read(
        reader: &Reader,
        name: &str,
        table: &config::Patch,
        origins: &Origins,
    ) -> Result<Self, InputError> {
        let place = origins.of(&[&format!("patch.{name}.patch"), &format!("patch.{name}.path")]);
        let target = Target::new(table.resource.as_ref(), table.namespace.as_deref());
        let target = target.ok_or_else(|| place.error("it needs a resource"))?;
        let mut recipe = Recipe::default();
        recipe.add(&json!([target.resource.kind, target.namespace, target.name]).to_string());
        let take = |mut documents: Documents, provenance: &Provenance| match documents.pop() {
            None if table.template => Ok(Default::default()),
            None => Err(place.error("the patch is empty")),
            Some((at, _)) if !documents.is_empty() => Err(at.error("a patch is a single document")),
            Some((at, body)) => {
                let mut body = prepare(body, &target).map_err(|cause| at.error(cause))?;
                provenance
                    .protect(&mut body, target.resource.is_kind("Secret"))
                    .map_err(|cause| at.error(cause))?;
                Ok((body, provenance.public_words.clone()))
            }
        };
        let (body, public_words) = match (&table.patch, &table.path) {
            (Some(written), _) => reader.setting((&written.0, &place), table.template, &mut recipe, take)?,
            (None, path) => {
                reader.file((&path.clone().unwrap_or_default(), &place), table.template, &mut recipe, take)?
            }
        };
        let public_words = WordPicker::default().pick(&public_words, &body.to_string());
        let plain = Some(format!("{RESTART}{name}")).filter(|key| key.parse::<LabelKey>().is_ok());
        let restart_annotation = plain.unwrap_or_else(|| format!("{RESTART}{}", text::fingerprint(name)));
        Ok(Self {
            place,
            target,
            body,
            public_words,
            recipe,
            restart_annotation,
            applied_by: None,
            folded_into: None,
        })
    }

    /// A patch of our own object would be drift to the step that applies it.
    pub(super) fn fold_into(&mut self, manifest: &mut Manifest, restarts: bool) -> Result<(), InputError> {
        self.folded_into.clone_from(&self.applied_by);
        if self.body.is_null() {
            return Ok(());
        }
        let schema = manifest.schema();
        strategic::merge(&mut manifest.body, &self.body, schema).map_err(|cause| self.place.error(cause))?;
        let blame_patch = |cause| self.place.error(format!("with this patch, {cause}"));
        manifest.remove_duplicates().map_err(blame_patch)?;
        manifest.body.sort_all_objects();
        manifest.public_words = manifest.public_words.and(&self.public_words);
        manifest.restarts.extend(restarts.then(|| (self.restart_annotation.clone(), self.body.clone())));
        Ok(())
    }

    /// Whether making the other patch would undo this one.
    pub(super) fn is_undone_by(&self, other: &Self) -> bool {
        if !self.target.is_same(&other.target) || self.body.is_null() || other.body.is_null() {
            return false;
        }
        let mut object = json!({});
        let schema = Type::of_any_kind(|kind| self.target.resource.is_kind(kind));
        let mut make = |patch: &Self| {
            let needed = patch_fields::needed(&patch.body, &object, schema);
            strategic::merge(&mut object, &needed, schema).ok().map(|()| object.clone())
        };
        matches!([self, other, self].map(&mut make), [Some(_), Some(both), Some(again)] if both != again)
    }
}

/// A patch may name its object, as those for Kustomize do.
fn prepare(mut body: Value, Target { resource, name, namespace }: &Target) -> Result<Value, String> {
    check_size(&body)?;
    let touches = |pointer| body.pointer(pointer).is_some();
    if resource.is_kind("Node") && (touches("/spec/taints") || touches("/spec/unschedulable")) {
        return Err("a patch cannot cordon a node or set its taints; for taints there is [nodes.NAME]".into());
    }
    let fields = body.as_object_mut().ok_or(
        "a patch is a map of the fields to set; a list, as for --type=json, cannot be kept in force",
    )?;
    if fields.contains_key("status") {
        return Err("a patch cannot set an object's status".into());
    }
    fields.retain(|key, _| key != "apiVersion" && key != "kind");
    if let Some(metadata) = fields.get_mut("metadata").and_then(Value::as_object_mut) {
        for (key, own) in [("name", name), ("namespace", namespace)] {
            if metadata.remove(key).is_some_and(|other| other != own.as_str()) {
                return Err(format!("the patch has another metadata.{key} than its table"));
            }
        }
    }
    if resource.is_kind("Secret") {
        check_metadata(fields)?;
        if fields.contains_key("data") || fields.contains_key("stringData") {
            encode_string_data(fields, true)?;
        }
    }
    body.sort_all_objects();
    Ok(body)
}

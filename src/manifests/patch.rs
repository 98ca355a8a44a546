//! The content of a `[patch.NAME]`, and folding it into the manifest of an object that we apply.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::reader::{Documents, Provenance, Reader};
use super::recipe::Recipe;
use super::secret::{check_metadata, encode_string_data};
use super::source::{Manifest, check_size};
use super::text_edit::{EditAction, EditError, Fit, TextEdit};
use super::{patch_fields, strategic};
use crate::api::schema::Type;
use crate::api::wire::object::merge;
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
    /// Null if its template gave nothing. With an edit, it is what the object gets besides the edited text.
    pub body: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<TextEdit>,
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
        let place = origins.of(&[
            &format!("patch.{name}.patch"),
            &format!("patch.{name}.path"),
            &format!("patch.{name}.regexp"),
        ]);
        let target = Target::new(table.resource.as_ref(), table.namespace.as_deref());
        let target = target.ok_or_else(|| place.error("it needs a resource"))?;
        let mut recipe = Recipe::default();
        recipe.add(&json!([target.resource.kind, target.namespace, target.name]).to_string());
        let take = |mut documents: Documents, provenance: &Provenance| match documents.pop() {
            None if table.template => Ok(Default::default()),
            None => Err(place.error("the patch is empty")),
            Some((at, _)) if !documents.is_empty() => Err(at.error("a patch is a single document")),
            Some((at, written)) => {
                let (body, edit) =
                    interpret(written, table, &target, provenance).map_err(|cause| at.error(cause))?;
                Ok((body, edit, provenance.public_words.clone()))
            }
        };
        let substitution =
            table.regexp.as_ref().map(|regexp| json!({ "regexp": regexp, "replace": table.replace }));
        let written = table.patch.as_ref().map(|patch| &patch.0).or(substitution.as_ref());
        let (body, edit, public_words) = match (written, &table.path) {
            (Some(written), _) => reader.setting((written, &place), table.template, &mut recipe, take)?,
            (None, path) => {
                reader.file((&path.clone().unwrap_or_default(), &place), table.template, &mut recipe, take)?
            }
        };
        recipe.decrypted.public.extend(table.key.as_deref().map(Into::into));
        let public_words = public_words.with(table.key.as_deref().unwrap_or_default());
        let public_words = WordPicker::default()
            .pick(&public_words, &format!("{body} {}", table.key.as_deref().unwrap_or_default()));
        let plain = Some(format!("{RESTART}{name}")).filter(|key| key.parse::<LabelKey>().is_ok());
        let restart_annotation = plain.unwrap_or_else(|| format!("{RESTART}{}", text::fingerprint(name)));
        Ok(Self {
            place,
            target,
            body,
            edit,
            public_words,
            recipe,
            restart_annotation,
            applied_by: None,
            folded_into: None,
        })
    }

    /// All that it asks for, as text. It may hold secrets.
    pub fn identity(&self) -> String {
        format!("{}{}", self.body, self.edit.as_ref().map(TextEdit::digest).unwrap_or_default())
    }

    /// The patch for this object. Only an edit depends on the object, and may take long.
    pub fn body_for(&self, object: &Value) -> Result<(Value, Fit), EditError> {
        let Some(edit) = &self.edit else { return Ok((self.body.clone(), Fit::Yes)) };
        let (mut body, fit) = edit.patch_for(object, self.target.resource.is_kind("Secret"))?;
        merge(&mut body, &self.body);
        Ok((body, fit))
    }

    /// The same for a manifest that has never had the patch, so that a pattern must match.
    pub fn body_for_unpatched(&self, manifest: &Value) -> Result<Value, EditError> {
        match (self.body_for(manifest)?, &self.edit) {
            ((_, fit), Some(edit)) if fit != Fit::Yes => Err(EditError::NoMatch(edit.key.clone())),
            ((body, _), _) => Ok(body),
        }
    }

    /// For a manifest that has all its patches. The patch's own step would otherwise edit the live text once more, or be blocked.
    pub(super) fn check_edit_holds(&self, manifest: &Value) -> Result<(), String> {
        let Some(TextEdit { key, .. }) = &self.edit else { return Ok(()) };
        let text = |object: &Value| object.get("data").and_then(|data| data.get(key)).cloned();
        match self.body_for(manifest) {
            Ok((body, Fit::Yes | Fit::IfMadeBefore)) if text(&body) == text(manifest) => Ok(()),
            _ => Err(format!(
                "one edit of {key} changes what another matches or has replaced; make them one, or narrow the patterns"
            )),
        }
    }

    /// A patch of our own object would be drift to the step that applies it.
    pub(super) fn fold_into(&mut self, manifest: &mut Manifest, restarts: bool) -> Result<(), InputError> {
        self.folded_into.clone_from(&self.applied_by);
        if self.body.is_null() {
            return Ok(());
        }
        let schema = manifest.schema();
        let unfit = |error: EditError| {
            self.place.error(format!(
                "cannot edit the manifest at {}: {}",
                manifest.place,
                error.with_remedy()
            ))
        };
        let body = self.body_for_unpatched(&manifest.body).map_err(unfit)?;
        strategic::merge(&mut manifest.body, &body, schema).map_err(|cause| self.place.error(cause))?;
        let blame_patch = |cause| self.place.error(format!("with this patch, {cause}"));
        manifest.remove_duplicates().map_err(blame_patch)?;
        manifest.body.sort_all_objects();
        manifest.public_words = manifest.public_words.and(&self.public_words);
        manifest.restarts.extend(restarts.then(|| (self.restart_annotation.clone(), body)));
        Ok(())
    }

    /// Whether making the other patch would undo this one.
    pub(super) fn is_undone_by(&self, other: &Self) -> bool {
        if !self.target.is_same(&other.target) || self.body.is_null() || other.body.is_null() {
            return false;
        }
        let mut object = json!({});
        for edit in other.edit.iter().chain(&self.edit) {
            merge(&mut object, &edit.sample(self.target.resource.is_kind("Secret")));
        }
        let schema = Type::of_any_kind(|kind| self.target.resource.is_kind(kind));
        let mut make = |patch: &Self| {
            let needed = patch_fields::needed(&patch.body_for(&object).ok()?.0, &object, schema);
            strategic::merge(&mut object, &needed, schema).ok().map(|()| object.clone())
        };
        matches!([self, other, self].map(&mut make), [Some(_), Some(both), Some(again)] if both != again)
    }
}

/// Returns the body and the edit.
fn interpret(
    written: Value,
    table: &config::Patch,
    target: &Target,
    provenance: &Provenance,
) -> Result<(Value, Option<TextEdit>), String> {
    let (mut body, edit) = match table.key.clone() {
        None => (prepare(written, target)?, None),
        Some(key) => (json!({}), Some(edit_of(key, written, table.regexp.is_some())?)),
    };
    provenance.protect(&mut body, target.resource.is_kind("Secret"))?;
    Ok((body, edit))
}

fn edit_of(key: String, mut written: Value, has_regexp: bool) -> Result<TextEdit, String> {
    check_size(&written)?;
    written.sort_all_objects();
    let text = |name: &str| match written.get(name) {
        Some(Value::String(text)) => Ok(text.clone()),
        Some(Value::Number(number)) => Ok(number.to_string()),
        _ => Err(format!("once rendered, {name} is no text")),
    };
    let action = match has_regexp {
        true => EditAction::Replace { regexp: text("regexp")?, replace: text("replace")? },
        false => EditAction::Merge { patch: written },
    };
    let edit = TextEdit { key, action };
    edit.check().map(|()| edit)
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

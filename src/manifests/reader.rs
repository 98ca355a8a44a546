//! From a file or a setting to its documents, through Jinja if the step asks for that.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::recipe::Recipe;
use crate::api::wire::object::annotate;
use crate::change::diff::CONFIDENTIAL;
use crate::input::decrypted::scalars;
use crate::input::yaml::{self, Dialect};
use crate::input::{Budget, Decrypted, InputError, Place, PublicWords, file};
use crate::template::facts::{self, Facts};
use crate::template::{Fault, Inputs, Output, PlainText, Scope, Usage};

/// Each with the place where it starts.
pub type Documents = Vec<(Place, Value)>;

pub struct Reader<'a> {
    pub inputs: &'a Arc<Inputs>,
    /// Without them, templates get samples.
    pub facts: Option<&'a Facts>,
    /// Otherwise no step will need its recipe.
    pub keeps_recipes: bool,
    /// One for all the files of a configuration.
    pub budget: Budget,
}

/// What the documents of one file were made from, as far as that decides what may be shown of them.
#[derive(Default)]
pub struct Provenance {
    pub public_words: PublicWords,
    pub decrypted: Decrypted,
}

impl Provenance {
    /// If a vault was used, this marks the object or patch, so that no plan shows its values. A Secret needs no mark.
    pub fn protect(&self, body: &mut Value, is_secret: bool) -> Result<(), &'static str> {
        if self.decrypted.is_empty() {
            return Ok(());
        }
        if self.decrypted.redactor().is_named_by_secret(body) {
            return Err(
                "a name or a key here comes from a vault, and logs would show it; move that variable to a plain file",
            );
        }
        if !is_secret {
            annotate(body, CONFIDENTIAL, "true");
            body.sort_all_objects();
        }
        Ok(())
    }
}

fn placed(documents: yaml::Documents, file: &Place) -> Documents {
    documents.into_iter().map(|(line, document)| (file.line(line), document)).collect()
}

impl Reader<'_> {
    fn parse(&self, text: &str, file: &Place) -> Result<Documents, InputError> {
        Ok(placed(yaml::read(text, Dialect::Kubernetes, file, &self.budget)?, file))
    }

    /// The places are those in the template.
    fn parse_output(&self, output: &Output, file: &Place) -> Result<Documents, InputError> {
        let origin = |place: Place| place.line_number().and_then(|line| output.origin(line)).unwrap_or(place);
        let documents = self.parse(&output.text, file).map_err(|InputError { place, cause, .. }| {
            origin(place).error(format!("once rendered, {cause}"))
        })?;
        Ok(documents.into_iter().map(|(place, document)| (origin(place), document)).collect())
    }

    /// `origin` is the line that names the file. `take` checks the documents.
    pub fn file<T: Default>(
        &self,
        (path, origin): (&Path, &Place),
        is_template: bool,
        recipe: &mut Recipe,
        take: impl FnOnce(Documents, &Provenance) -> Result<T, InputError>,
    ) -> Result<T, InputError> {
        let path = &self.inputs.files.tree.resolve(path);
        let place = Place::file(path);
        let PlainText { text, is_secret } =
            self.inputs.files.read_plain(path).map_err(|error| file::fault_from(origin, path, &error))?;
        if is_template {
            let render = |scope: &Arc<Scope>| self.parse_output(&scope.render_file(path)?, &place);
            return self.render(path.parent().unwrap_or(Path::new("")), render, recipe, take);
        }
        let result = self.parse(&text, &place).and_then(|documents| {
            let mut provenance = Provenance::default();
            if is_secret {
                provenance.public_words = PublicWords::Among([].into());
                provenance
                    .decrypted
                    .contents
                    .extend(documents.iter().flat_map(|(_, document)| scalars(document)));
            } else {
                provenance.decrypted.public.push(text.clone());
            }
            self.take_plain(documents, provenance, recipe, take)
        });
        let hint = if file::has_extension(path, &["j2"]) { "; a template needs template = true" } else { "" };
        result.map_err(|InputError { place, cause, .. }| place.error(cause + hint))
    }

    /// What a program printed.
    pub fn output(&self, text: &str, place: &Place, recipe: &mut Recipe) -> Result<Documents, InputError> {
        let documents = placed(yaml::published(text, place, &self.budget)?, place);
        self.note(&documents, recipe);
        Ok(documents)
    }

    /// A table, or YAML as text. Each text in it is a template, as in the arguments of an Ansible task.
    pub fn setting<T: Default>(
        &self,
        (written, place): (&Value, &Place),
        is_template: bool,
        recipe: &mut Recipe,
        take: impl FnOnce(Documents, &Provenance) -> Result<T, InputError>,
    ) -> Result<T, InputError> {
        let open = |value: Value| match value.as_str() {
            Some(text) => {
                let documents = self.parse(text, place).map_err(|error| place.error(error.cause))?;
                Ok(documents.into_iter().map(|(_, document)| (place.clone(), document)).collect())
            }
            None => Ok(vec![(place.clone(), value)]),
        };
        if is_template {
            let render = |scope: &Arc<Scope>| open(scope.render_data(written, "the patch", place)?);
            return self.render(place.folder(), render, recipe, take);
        }
        let decrypted = Decrypted { public: scalars(written), ..Decrypted::default() };
        self.take_plain(
            open(written.clone())?,
            Provenance { decrypted, ..Provenance::default() },
            recipe,
            take,
        )
    }

    fn take_plain<T>(
        &self,
        mut documents: Documents,
        mut provenance: Provenance,
        recipe: &mut Recipe,
        take: impl FnOnce(Documents, &Provenance) -> Result<T, InputError>,
    ) -> Result<T, InputError> {
        self.decrypt(&mut documents, &mut provenance.decrypted)?;
        if !provenance.decrypted.is_empty() {
            provenance.public_words = PublicWords::Among(provenance.decrypted.public.as_slice().into());
        }
        self.note(&documents, recipe);
        recipe.decrypted.include(&provenance.decrypted);
        take(documents, &provenance)
    }

    /// Replaces each `!vault` value by its text.
    fn decrypt(&self, documents: &mut Documents, decrypted: &mut Decrypted) -> Result<(), InputError> {
        for (place, document) in documents {
            let mut pending = vec![document];
            while let Some(value) = pending.pop() {
                let only_key = value.as_object().filter(|fields| fields.len() == 1);
                if let Some(vault) = only_key.and_then(|fields| fields.get(yaml::VAULT)?.as_str()) {
                    let plain = self.inputs.files.vault.decrypt(vault);
                    let plain = plain
                        .map_err(|cause| place.error(format!("a !vault value in this document: {cause}")))?;
                    *value = (*plain).into();
                    decrypted.values.push(plain);
                }
                match value {
                    Value::Array(items) => pending.extend(items),
                    Value::Object(fields) => pending.extend(fields.values_mut()),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn note(&self, documents: &Documents, recipe: &mut Recipe) {
        for (_, document) in documents.iter().filter(|_| self.keeps_recipes) {
            let mut sorted = document.clone();
            sorted.sort_all_objects();
            recipe.add(&sorted.to_string());
        }
    }

    fn render<T: Default>(
        &self,
        folder: &Path,
        render: impl FnOnce(&Arc<Scope>) -> Result<Documents, InputError>,
        recipe: &mut Recipe,
        take: impl FnOnce(Documents, &Provenance) -> Result<T, InputError>,
    ) -> Result<T, InputError> {
        let samples = facts::samples();
        let (mut documents, Usage { facts, digest, public_words, mut decrypted, sources, fault, .. }) =
            Scope::with(self.inputs, self.facts.unwrap_or(&samples), folder, render);
        if let Ok(documents) = &mut documents {
            self.decrypt(documents, &mut decrypted)?;
        }
        recipe.decrypted.include(&decrypted);
        match &documents {
            Ok(documents) if facts.is_empty() => self.note(documents, recipe),
            _ => recipe.add(&digest),
        }
        recipe.facts.extend(&facts);
        let fault = if documents.is_ok() { Fault::Content } else { fault.unwrap_or(Fault::Output) };
        match documents.and_then(|documents| take(documents, &Provenance { public_words, decrypted })) {
            Err(error)
                if self.facts.is_none()
                    && !facts.is_empty()
                    && sources.may_blame_sample(&fault, &error.place) =>
            {
                recipe.doubt.get_or_insert(error);
                Ok(T::default())
            }
            result => result,
        }
    }
}

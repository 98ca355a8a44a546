//! From a file or a setting to its documents, through Jinja if the step asks for that.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::recipe::Recipe;
use crate::input::yaml::{self, Dialect};
use crate::input::{Budget, InputError, Place, PublicWords, file};
use crate::template::facts::{self, Facts};
use crate::template::{Fault, Inputs, Output, Scope, Usage};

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
        take: impl FnOnce(Documents, &PublicWords) -> Result<T, InputError>,
    ) -> Result<T, InputError> {
        let place = Place::file(path);
        let text = self.inputs.files.read(path).map_err(|error| file::fault_from(origin, path, &error))?;
        if is_template {
            let render = |scope: &Arc<Scope>| self.parse_output(&scope.render_file(path)?, &place);
            return self.render(path.parent().unwrap_or(Path::new("")), render, recipe, take);
        }
        let result = self.parse(&text, &place).and_then(|documents| {
            self.note(&documents, recipe);
            take(documents, &PublicWords::All)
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
        take: impl FnOnce(Documents, &PublicWords) -> Result<T, InputError>,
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
        let documents = open(written.clone())?;
        self.note(&documents, recipe);
        take(documents, &PublicWords::All)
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
        take: impl FnOnce(Documents, &PublicWords) -> Result<T, InputError>,
    ) -> Result<T, InputError> {
        let samples = facts::samples();
        let (documents, Usage { facts, digest, public_words, sources, fault }) =
            Scope::with(self.inputs, self.facts.unwrap_or(&samples), folder, render);
        match &documents {
            Ok(documents) if facts.is_empty() => self.note(documents, recipe),
            _ => recipe.add(&digest),
        }
        recipe.facts.extend(&facts);
        let fault = if documents.is_ok() { Fault::Content } else { fault.unwrap_or(Fault::Output) };
        match documents.and_then(|documents| take(documents, &public_words)) {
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

//! From the engine's error to ours: its file and line, and what the rendering knows of its cause.

use std::path::Path;

use minijinja::{Error, ErrorKind};

use super::facts::Facts;
use super::failure;
use super::inputs::Inputs;
use super::usage::Memory;
use crate::input::{InputError, Place};

pub struct Explainer<'a> {
    pub memory: &'a mut Memory,
    pub inputs: &'a Inputs,
    pub facts: &'a Facts,
    /// Where relative names were looked for.
    pub folder: &'a Path,
}

impl Explainer<'_> {
    /// `place` is for an error that is in no file.
    pub fn explain(self, error: &Error, place: &Place) -> InputError {
        if let Some(failure) = &self.memory.failure {
            return failure.clone();
        }
        let inner = failure::innermost(error);
        let locate = |error: &Error| self.memory.place(error.name()?, error.line()?);
        let place = locate(inner).or_else(|| locate(error)).unwrap_or(place.clone());
        // The engine's message would quote a part of the vault.
        if self.is_in_secret_template(inner) {
            return place.error("the Jinja on this line of the vault fails; if it is plain text, put it between raw and endraw");
        }
        let cause = failure::cause(inner, &|word| self.memory.is_written(word, &self.inputs.variables));
        let cause = cause + &self.detail(inner).unwrap_or_default();
        let name = cause.split(['.', '[', ' ']).next().filter(|_| !failure::is_own(inner));
        match name.and_then(|name| self.memory.undefined.get(name)) {
            Some(deeper) => place.error(format!("{cause}, as at {deeper}")),
            None => {
                self.memory.fault = Some(failure::fault(inner));
                place.error(cause)
            }
        }
    }

    fn is_in_secret_template(&self, error: &Error) -> bool {
        let mut templates = self.memory.templates.iter();
        templates.any(|(name, text)| {
            Some(name.as_str()) == error.name() && self.memory.secret_templates.contains(text)
        })
    }

    /// What the engine leaves out.
    fn detail(&self, error: &Error) -> Option<String> {
        match error.kind() {
            ErrorKind::UndefinedError if failure::undefined(error).is_none() => {
                let unset = self.memory.facts.iter().find(|fact| !self.facts.contains_key(**fact))?;
                Some(format!("; kubeadm's configuration does not set cluster.{unset}"))
            }
            ErrorKind::TemplateNotFound => {
                let name = self.memory.missing_include.as_ref()?;
                Some(format!(": {}", self.inputs.files.not_found(name, "templates", self.folder)))
            }
            _ => None,
        }
    }
}

//! What a rendering reads, and what follows from that: its digest, and which of its words may be shown.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use minijinja::Value;

use super::facts::Facts;
use super::samples::{Fault, Sources};
use super::variables::{self, Variables};
use crate::input::decrypted::scalars;
use crate::input::secrecy::keys_of;
use crate::input::{Decrypted, InputError, Place, PublicWords, text};

/// What went into a rendering. It may hold secrets, so it has no `Debug`.
pub struct Usage {
    /// The names of the facts that it asked for.
    pub facts: BTreeSet<&'static str>,
    pub has_read_cluster: bool,
    /// Of its files and variables, and not of the facts.
    pub digest: String,
    pub public_words: PublicWords,
    pub decrypted: Decrypted,
    pub sources: Sources,
    /// Set if the template itself has failed.
    pub fault: Option<Fault>,
}

/// What a rendering has read and worked out so far.
#[derive(Default)]
pub struct Memory {
    /// By the address of the `Deferred`. `None` while it is being worked out.
    pub results: BTreeMap<usize, Option<Value>>,
    pub depth: usize,
    pub size: usize,
    /// Why a variable that is set came out undefined.
    pub undefined: BTreeMap<Arc<str>, InputError>,
    /// The engine cannot be told of a failure while it looks a variable up.
    pub failure: Option<InputError>,
    pub fault: Option<Fault>,
    /// Each template that was read, after its name.
    pub templates: Vec<(String, Arc<str>)>,
    pub looked_up: Vec<Arc<str>>,
    pub lines_dropped: BTreeMap<String, usize>,
    pub facts: BTreeSet<&'static str>,
    pub has_read_cluster: bool,
    /// The names of those that were read.
    pub variables: BTreeSet<String>,
    pub has_printed_none: bool,
    pub missing_include: Option<String>,
    /// What the templates and lookups have given, and the `!vault` values.
    pub decrypted: Decrypted,
    /// The templates that are vaults.
    pub secret_templates: Vec<Arc<str>>,
}

impl Memory {
    /// Where a line of the template of that name stands in its file.
    pub fn place(&self, name: &str, line: usize) -> Option<Place> {
        Some(Place::named(name).line(line + self.lines_dropped.get(name)?))
    }

    /// Whether the word stands in a template, and so is no variable's value.
    pub fn is_written(&self, word: &str, variables: &Variables) -> bool {
        let texts = Vec::from_iter(self.templates.iter().map(|(_, text)| text.clone()));
        let in_variable = |(name, json)| {
            variables.get(name).is_some_and(|variable| !variable.is_secret)
                && variables::templates(json).any(|text| text.contains(word))
        };
        texts.iter().any(|text| text.contains(word))
            || variables.mentioned_in(texts).into_iter().any(in_variable)
    }
}

impl Usage {
    pub(super) fn new(memory: Memory, variables: &Variables, facts: &Facts) -> Self {
        let Memory { templates, looked_up, secret_templates, mut decrypted, .. } = memory;
        let texts = Vec::from_iter(templates.iter().map(|(_, text)| text.clone()));
        let mentioned = variables.mentioned_in(texts.clone());
        let files = texts.iter().map(|text| text.replace("\r\n", "\n"));
        let files = BTreeSet::from_iter(files.chain(looked_up.iter().map(ToString::to_string)));
        let digest = text::fingerprint(&serde_json::json!([files, mentioned]).to_string());

        // The lookup `vars` can read a variable that no template mentions.
        let reachable =
            variables.mentioned_in([texts.clone(), vec![text::join(&memory.variables, " ").into()]].concat());
        let keys = reachable.iter().map(|(name, value)| format!("{name} {}", keys_of(value)).into());
        let public =
            Vec::from_iter(texts.into_iter().filter(|text| !secret_templates.contains(text)).chain(keys));
        decrypted.public.extend(public.iter().cloned());
        decrypted.public.extend(facts.values().map(|fact| fact.as_str().into()));
        decrypted.contents.extend(secret_templates);
        for variable in memory.variables.iter().filter_map(|name| variables.get(name)) {
            let list = if variable.is_secret { &mut decrypted.values } else { &mut decrypted.public };
            list.extend(scalars(&variable.json));
            // A map in a vault may have keys and no value.
            decrypted.contents.extend(variable.is_secret.then(|| "".into()));
        }

        let in_variables = reachable
            .iter()
            .flat_map(|(name, value)| variables::templates(value).map(|text| ((*name).to_owned(), text)));
        let sources = Sources { files: templates, variables: in_variables.collect() };
        let public_words = PublicWords::Among(public.into());
        Self {
            facts: memory.facts,
            has_read_cluster: memory.has_read_cluster,
            digest,
            public_words,
            decrypted,
            sources,
            fault: memory.fault,
        }
    }
}

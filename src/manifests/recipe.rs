//! What a step was made from. If that includes the cluster's facts, its objects cannot give it its
//! version: an old agent would render a version that nobody has seen as soon as a fact changed.

use std::collections::BTreeSet;

use crate::input::{InputError, text};

#[derive(Clone, Default)]
pub struct Recipe {
    parts: BTreeSet<String>,
    pub facts: BTreeSet<&'static str>,
    /// It failed with samples in the place of the facts, which may be why.
    pub doubt: Option<InputError>,
}

impl Recipe {
    pub fn add(&mut self, part: &str) {
        self.parts.insert(text::fingerprint(part));
    }

    pub fn include(&mut self, other: &Self) {
        self.parts.extend(other.parts.iter().cloned());
        self.facts.extend(&other.facts);
    }

    pub fn digest(&self) -> String {
        text::fingerprint(&text::join(&self.parts, " "))
    }
}

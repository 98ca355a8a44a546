//! What a step was made from: the facts that it used, and a digest that does not depend on their values. A record of
//! format 1 knows the step by that digest.

use std::collections::BTreeSet;

use crate::input::{Decrypted, InputError, text};

#[derive(Clone, Default)]
pub struct Recipe {
    parts: BTreeSet<String>,
    pub facts: BTreeSet<&'static str>,
    /// It failed with samples in the place of the facts, which may be why.
    pub doubt: Option<InputError>,
    pub decrypted: Decrypted,
}

impl Recipe {
    pub fn add(&mut self, part: &str) {
        self.parts.insert(text::fingerprint(part));
    }

    pub fn replace_parts(&mut self, part: &str) {
        self.parts = [text::fingerprint(part)].into();
    }

    pub fn include(&mut self, other: &Self) {
        self.parts.extend(other.parts.iter().cloned());
        self.facts.extend(&other.facts);
        self.decrypted.include(&other.decrypted);
    }

    pub fn digest(&self) -> String {
        text::fingerprint(&text::join(&self.parts, " "))
    }
}

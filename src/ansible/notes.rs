//! What an import says on standard error. Hosts with the same note share a line.

use std::collections::HashMap;

use crate::input::text;

#[derive(Default)]
pub struct Notes {
    /// Each text with its hosts, in the order in which they came.
    entries: Vec<(String, Vec<String>)>,
    positions: HashMap<String, usize>,
}

impl Notes {
    fn hosts_of(&mut self, text: String) -> Option<&mut Vec<String>> {
        let at = *self.positions.entry(text.clone()).or_insert(self.entries.len());
        self.entries.extend((at == self.entries.len()).then_some((text, Vec::new())));
        self.entries.get_mut(at).map(|(_, hosts)| hosts)
    }

    pub fn add(&mut self, text: impl Into<String>) {
        self.hosts_of(text.into());
    }

    pub fn about(&mut self, host: &str, text: impl Into<String>) {
        if let Some(hosts) =
            self.hosts_of(text.into()).filter(|hosts| hosts.last().is_none_or(|last| last != host))
        {
            hosts.push(host.into());
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.entries.iter().map(|(note, hosts)| match hosts.is_empty() {
            true => note.clone(),
            false => format!("{}: {note}", text::some_of(hosts, ", ")),
        })
    }
}

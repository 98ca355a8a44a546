//! Finding what may be for one object, without going through all. A type has too many spellings to be a key.

use std::collections::BTreeMap;

use crate::config::Target;

pub struct Namesakes<T>(BTreeMap<(Option<String>, String), Vec<T>>);

impl<T> Default for Namesakes<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Namesakes<T> {
    /// With no namespace, it is found in each.
    pub fn add(&mut self, namespace: Option<&str>, name: &str, entry: T) {
        self.0.entry((namespace.map(Into::into), name.into())).or_default().push(entry);
    }

    pub fn of<'a>(&'a self, target: &Target) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let find = |namespace| self.0.get(&(namespace, target.name.clone()));
        [find(Some(target.namespace.clone())), find(None)].into_iter().flatten().flatten()
    }
}

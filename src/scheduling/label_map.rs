//! Labels as they stand on an object. Thousands of nodes repeat the same keys and values, so those are shared.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const SLOTS: u64 = 1024;

thread_local! {
    /// The last text for each hash. Its size is fixed, so nothing need ever be cleared out of it.
    static RECENT: RefCell<BTreeMap<u64, Arc<String>>> = RefCell::default();
}

fn share(text: String) -> Arc<String> {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    RECENT.with_borrow_mut(|recent| {
        let slot = recent.entry(hasher.finish() % SLOTS).or_default();
        if **slot != text {
            *slot = Arc::new(text);
        }
        slot.clone()
    })
}

/// In the order of the keys.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LabelMap(Vec<(Arc<String>, Arc<String>)>);

impl LabelMap {
    fn find(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(ours, _)| ours.as_str().cmp(key))
    }

    pub fn get(&self, key: &str) -> Option<&String> {
        Some(&self.0.get(self.find(key).ok()?)?.1)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.find(key).is_ok()
    }

    pub fn insert(&mut self, key: String, value: String) -> Option<String> {
        let old = self.remove(&key);
        let (Ok(at) | Err(at)) = self.find(&key);
        self.0.insert(at, (share(key), share(value)));
        old
    }

    pub fn remove(&mut self, key: &str) -> Option<String> {
        let at = self.find(key).ok()?;
        Some(Arc::unwrap_or_clone(self.0.remove(at).1))
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&String, &String) -> bool) {
        self.0.retain(|(key, value)| keep(key, value));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> + Clone {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

impl FromIterator<(String, String)> for LabelMap {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(BTreeMap::from_iter(pairs).into_iter().map(|(key, value)| (share(key), share(value))).collect())
    }
}

impl Extend<(String, String)> for LabelMap {
    fn extend<I: IntoIterator<Item = (String, String)>>(&mut self, pairs: I) {
        pairs.into_iter().for_each(|(key, value)| drop(self.insert(key, value)));
    }
}

impl Serialize for LabelMap {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for LabelMap {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(input).map(Self::from_iter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_map_acts_as_a_map_however_its_texts_collide() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut ours = LabelMap::default();
        let mut plain = BTreeMap::new();
        for _ in 0..20_000 {
            let key = rng.u8(..40).to_string();
            let value = rng.u16(..5000).to_string();
            assert_eq!(ours.get(&key), plain.get(&key));
            match rng.u8(..3) {
                0 => assert_eq!(ours.remove(&key), plain.remove(&key)),
                _ => assert_eq!(ours.insert(key.clone(), value.clone()), plain.insert(key, value)),
            }
        }
        let text = serde_json::to_string(&plain).unwrap();
        assert_eq!(serde_json::to_string(&ours).unwrap(), text);
        assert_eq!(serde_json::from_str::<LabelMap>(&text).unwrap(), ours);
    }
}

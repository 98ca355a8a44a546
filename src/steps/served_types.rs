//! The types of some objects, as the server serves them.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use crate::api::Error;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::graph::{MAX_CONCURRENT_READS, Reader};
use crate::manifests::Key;

/// By API version and kind.
#[derive(Clone, Default)]
pub struct ServedTypes(BTreeMap<(String, String), ApiResource>);

impl ServedTypes {
    /// `objects` has each one's API version. It fails if any request does.
    pub async fn of(reader: &Reader, objects: &[(&Key, String)]) -> Result<Self, Error> {
        let mut types = Self::default();
        types.discover(reader, objects).await.into_values().next().map_or(Ok(types), Err)
    }

    /// Asks only about the versions in which a kind has not been found yet. Returns the failures by version.
    pub async fn discover(&mut self, reader: &Reader, objects: &[(&Key, String)]) -> BTreeMap<String, Error> {
        let kinds = BTreeSet::from_iter(objects.iter().map(|(key, api_version)| (api_version, &key.kind)));
        let unknown = kinds.iter().filter(|(api_version, kind)| self.get(api_version, kind).is_none());
        let unknown = BTreeSet::from_iter(unknown.map(|(api_version, _)| *api_version));
        let answers =
            stream::iter(unknown).map(async |api_version| (api_version, reader.served(api_version).await));
        let mut failures = BTreeMap::new();
        for (api_version, served) in answers.buffered(MAX_CONCURRENT_READS).collect::<Vec<_>>().await {
            match served {
                Ok(served) => {
                    let served =
                        served.into_iter().filter(|resource| kinds.contains(&(api_version, &resource.kind)));
                    self.0.extend(served.map(|found| ((api_version.clone(), found.kind.clone()), found)));
                }
                Err(error) => _ = failures.insert(api_version.clone(), error),
            }
        }
        failures
    }

    pub fn get(&self, api_version: &str, kind: &str) -> Option<&ApiResource> {
        self.0.get(&(api_version.into(), kind.into()))
    }

    /// It is `None` if the server lacks the type in that version.
    pub fn address(&self, api_version: &str, key: &Key) -> Option<ObjectRef> {
        self.get(api_version, &key.kind).map(|resource| key.address(resource))
    }

    pub fn forget(&mut self, resource: &ApiResource) {
        self.0.remove(&(resource.api_version.clone(), resource.kind.clone()));
    }
}

//! The types of a chart's objects, as the server serves them now.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};

use crate::api::Error;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::graph::{MAX_CONCURRENT_READS, Reader};
use crate::manifests::Key;

/// By API version.
pub struct Types(BTreeMap<String, Vec<ApiResource>>);

impl Types {
    pub async fn discover<'a>(
        reader: &Reader,
        api_versions: impl Iterator<Item = &'a String>,
    ) -> Result<Self, Error> {
        let answers = stream::iter(BTreeSet::from_iter(api_versions)).map(async |api_version| {
            Ok::<_, Error>((api_version.clone(), reader.served(api_version).await?))
        });
        answers.buffered(MAX_CONCURRENT_READS).try_collect().await.map(Self)
    }

    /// It is `None` if the server lacks the type in that version.
    pub fn address(&self, api_version: &str, key: &Key) -> Option<ObjectRef> {
        self.0
            .get(api_version)?
            .iter()
            .find(|resource| resource.kind == key.kind)
            .map(|resource| key.address(resource))
    }
}

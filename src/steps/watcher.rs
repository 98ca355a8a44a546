//! Finds the step's objects in the cluster: from watches on their metadata.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::rc::Rc;
use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::api::Error;
use crate::api::resource::{ApiResource, ListParams, ObjectRef};
use crate::change::summary::Summary;
use crate::graph::{MAX_CONCURRENT_READS, Reader, View};
use crate::manifests::{Bundle, Desired, Entries, Entry, Key};

/// A type whose objects lie in more namespaces than this gets one watch across all of them.
const NAMESPACES_WATCHED: usize = 8;
/// If the site has more objects than this of one type in one namespace, its steps share one watch on them.
const MAX_WATCHED_BY_NAME: usize = 2;

pub struct WatchedObject {
    pub address: ObjectRef,
    pub live: Option<Rc<Summary>>,
    /// How the last Job of this name ended, if the watch saw it go.
    pub deleted_job: Option<Rc<Summary>>,
}

impl WatchedObject {
    fn in_view(view: &View<Summary>, address: ObjectRef) -> Self {
        Self { live: view.get(&address), deleted_job: view.departed(&address), address }
    }
}

/// An object whose type the server does not have is `None`.
#[derive(Default)]
pub struct WatchedObjects(pub BTreeMap<Key, Result<Option<WatchedObject>, Error>>);

impl WatchedObjects {
    pub fn get(&self, key: &Key) -> Option<&Result<Option<WatchedObject>, Error>> {
        self.0.get(key)
    }

    /// Those of the bundle's objects that have been looked up.
    pub fn of<'a>(&'a self, bundle: &'a Bundle) -> impl Iterator<Item = (&'a Desired, &'a WatchedObject)> {
        let watched = |(key, desired)| Some((desired, self.get(key)?.as_ref().ok()?.as_ref()?));
        bundle.objects.iter().filter_map(watched)
    }
}

#[derive(Clone)]
pub struct Watcher {
    /// The objects of all steps.
    site_keys: Arc<BTreeSet<Key>>,
    /// By API version and kind.
    types: BTreeMap<(String, String), ApiResource>,
}

impl Watcher {
    pub fn new(site_keys: &Arc<BTreeSet<Key>>) -> Self {
        Self { site_keys: site_keys.clone(), types: BTreeMap::new() }
    }

    /// Looks the types up ahead of [`Self::find`], which asks again about any that is not found.
    pub async fn discover_ahead(&mut self, reader: &Reader, bundle: &Bundle) {
        let objects = bundle.objects.iter().map(|(key, desired)| (key, desired.api_version.to_string()));
        self.discover(reader, &Vec::from_iter(objects)).await;
    }

    /// Finds the objects of the entries that `matters` picks.
    pub async fn find(
        &mut self,
        reader: &Reader,
        entries: &Entries,
        matters: impl Fn(&Key, &Entry) -> bool,
    ) -> WatchedObjects {
        let now = reader.context.unix_seconds();
        let matters = entries.iter().filter(|(key, entry)| matters(key, entry) && !entry.has_expired(now));
        let mut found = WatchedObjects::default();
        let objects = matters.map(|(key, entry)| (key, entry.api_version(key))).collect();
        self.find_some(reader, objects, &mut found).await;
        // The server may have dropped the version in which an orphan was applied.
        let mut moved = Vec::new();
        let mut kinds = BTreeMap::new();
        let orphans = entries.iter().filter(|(_, entry)| !entry.is_desired() && entry.gone.is_none());
        for (key, _) in orphans {
            let Some(object @ Ok(None)) = found.0.get_mut(key) else { continue };
            let resource = match kinds.entry((&key.group, &key.kind)) {
                btree_map::Entry::Vacant(new) => new.insert(reader.find_kind(&key.group, &key.kind).await),
                btree_map::Entry::Occupied(known) => known.into_mut(),
            };
            match resource {
                Ok(served) => moved.extend(served.as_ref().map(|served| (key, served.api_version.clone()))),
                Err(error) => *object = Err(error.clone()),
            }
        }
        self.find_some(reader, moved, &mut found).await;
        found
    }

    /// `objects` has each one's API version.
    async fn find_some(&mut self, reader: &Reader, objects: Vec<(&Key, String)>, found: &mut WatchedObjects) {
        let failures = self.discover(reader, &objects).await;
        let mut by_type = BTreeMap::<_, (ApiResource, Vec<&Key>)>::new();
        for (key, api_version) in objects {
            let failure = failures.get(&api_version).cloned();
            let id = (api_version, key.kind.clone());
            match self.types.get(&id) {
                Some(served) => by_type.entry(id).or_insert_with(|| (served.clone(), Vec::new())).1.push(key),
                None => _ = found.0.insert(key.clone(), failure.map_or(Ok(None), Err)),
            }
        }
        let groups =
            by_type.into_values().flat_map(|(resource, keys)| groups(&resource, keys, &self.site_keys));
        let views = stream::iter(groups).map(async |(query, keys)| {
            let view = view(reader, &query, &keys).await;
            (query, keys, view)
        });
        for (query, keys, view) in views.buffered(MAX_CONCURRENT_READS).collect::<Vec<_>>().await {
            let resource = &query.resource;
            let addresses = keys.iter().map(|key| key.address(resource));
            let objects: Vec<_> = match view {
                Ok(view) => addresses.map(|at| Ok(Some(WatchedObject::in_view(&view, at)))).collect(),
                Err(error) if error.code() == Some(404) => {
                    self.types.remove(&(resource.api_version.clone(), resource.kind.clone()));
                    keys.iter().map(|_| Ok(None)).collect()
                }
                Err(error) => keys.iter().map(|_| Err(error.clone())).collect(),
            };
            found.0.extend(keys.into_iter().cloned().zip(objects));
        }
    }

    /// Asks only about the versions in which a kind has not been found yet. Returns the failures by version.
    async fn discover(&mut self, reader: &Reader, objects: &[(&Key, String)]) -> BTreeMap<String, Error> {
        let kinds = BTreeSet::from_iter(objects.iter().map(|(key, api_version)| (api_version, &key.kind)));
        let unknown =
            kinds.iter().filter(|&&(api, kind)| !self.types.contains_key(&(api.clone(), kind.clone())));
        let unknown = BTreeSet::from_iter(unknown.map(|(api_version, _)| *api_version));
        let answers =
            stream::iter(unknown).map(async |api_version| (api_version, reader.served(api_version).await));
        let mut failures = BTreeMap::new();
        for (api_version, served) in answers.buffered(MAX_CONCURRENT_READS).collect::<Vec<_>>().await {
            match served {
                Ok(served) => {
                    let served =
                        served.into_iter().filter(|resource| kinds.contains(&(api_version, &resource.kind)));
                    self.types.extend(served.map(|found| ((api_version.clone(), found.kind.clone()), found)));
                }
                Err(error) => _ = failures.insert(api_version.clone(), error),
            }
        }
        failures
    }
}

async fn view(reader: &Reader, query: &ListParams, keys: &[&Key]) -> Result<View<Summary>, Error> {
    let addresses = keys.iter().map(|key| key.address(&query.resource));
    let ours = BTreeSet::from_iter(addresses.map(|address| (address.namespace, address.name)));
    let is_ours = move |item: &Summary| ours.contains(&(item.namespace.clone(), item.name.clone()));
    reader.view(query, is_ours).await
}

/// The watches for some objects of one type. A step's only object in a namespace is usually watched by its name.
fn groups<'a>(
    resource: &ApiResource,
    keys: Vec<&'a Key>,
    site_keys: &BTreeSet<Key>,
) -> Vec<(ListParams, Vec<&'a Key>)> {
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for key in &keys {
        by_namespace.entry(key.address(resource).namespace).or_default().push(*key);
    }
    if by_namespace.len() > NAMESPACES_WATCHED {
        return vec![(resource.all(), keys)];
    }
    let group = |(namespace, keys): (String, Vec<&'a Key>)| match keys.as_slice() {
        [key] if !has_many_like(key, site_keys) => (key.address(resource).query(), keys),
        _ => (ListParams { namespace, ..resource.all() }, keys),
    };
    by_namespace.into_iter().map(group).collect()
}

fn has_many_like(key: &Key, site_keys: &BTreeSet<Key>) -> bool {
    let mut from_first_name = site_keys.range(Key { name: String::new(), ..key.clone() }..);
    let one_too_many = from_first_name.nth(MAX_WATCHED_BY_NAME);
    one_too_many.is_some_and(|other| other.is(&key.group, &key.kind) && other.namespace == key.namespace)
}

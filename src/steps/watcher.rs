//! Finds a step's objects in the cluster, with as few watches as will do.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::rc::Rc;
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::served_types::ServedTypes;
use crate::api::resource::{ApiResource, Item, ListParams, ObjectRef};
use crate::api::wire::outline::Outline;
use crate::api::{self, Error};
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

/// An item that knows the namespace and the name of its object.
pub trait Named: Item {
    fn namespace_and_name(&self) -> (String, String);
}

impl Named for Summary {
    fn namespace_and_name(&self) -> (String, String) {
        (self.namespace.clone(), self.name.clone())
    }
}

impl Named for Outline {
    fn namespace_and_name(&self) -> (String, String) {
        let object = self.open();
        (object.text("/metadata/namespace").into(), object.text("/metadata/name").into())
    }
}

/// For each object: its address, and the store that has it. That is `None` if the server lacks its type.
pub type Views<T> = BTreeMap<Key, Result<Option<(ObjectRef, View<T>)>, Error>>;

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
    types: ServedTypes,
}

impl Watcher {
    pub fn new(site_keys: &Arc<BTreeSet<Key>>) -> Self {
        Self { site_keys: site_keys.clone(), types: ServedTypes::default() }
    }

    /// Looks the types up ahead of [`Self::find`], which asks again about any that is not found.
    pub async fn discover_ahead(&mut self, reader: &Reader, bundle: &Bundle) {
        self.types.discover(reader, &bundle.api_versions()).await;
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

    async fn find_some(&mut self, reader: &Reader, objects: Vec<(&Key, String)>, found: &mut WatchedObjects) {
        let in_view = |(address, view): (ObjectRef, View<Summary>)| WatchedObject {
            live: view.get(&address),
            deleted_job: view.departed(&address),
            address,
        };
        let views = self.views(reader, objects, false).await;
        found.0.extend(views.into_iter().map(|(key, view)| (key, view.map(|view| view.map(in_view)))));
    }

    /// `objects` has each one's API version. With `is_fresh`, each store is listed now.
    pub async fn views<T: Named>(
        &mut self,
        reader: &Reader,
        objects: Vec<(&Key, String)>,
        is_fresh: bool,
    ) -> Views<T> {
        let failures = self.types.discover(reader, &objects).await;
        let mut found = Views::new();
        let mut by_type = BTreeMap::<_, (ApiResource, Vec<&Key>)>::new();
        for (key, api_version) in objects {
            match self.types.get(&api_version, &key.kind) {
                Some(served) => {
                    let new = || (served.clone(), Vec::new());
                    by_type.entry((api_version, &key.kind)).or_insert_with(new).1.push(key)
                }
                None => {
                    _ = found.insert(key.clone(), failures.get(&api_version).cloned().map_or(Ok(None), Err))
                }
            }
        }
        let groups =
            by_type.into_values().flat_map(|(resource, keys)| groups(&resource, keys, &self.site_keys));
        let views = stream::iter(groups).map(async |(query, keys)| {
            let view = view(reader, &query, &keys, is_fresh).await;
            (query.resource, keys, view)
        });
        for (resource, keys, view) in views.buffered(MAX_CONCURRENT_READS).collect::<Vec<_>>().await {
            let view = api::found(view);
            if matches!(view, Ok(None)) {
                self.types.forget(&resource);
            }
            let with_address = |key: &Key| Ok(view.clone()?.map(|view| (key.address(&resource), view)));
            found.extend(keys.into_iter().map(|key| (key.clone(), with_address(key))));
        }
        found
    }
}

async fn view<T: Named>(
    reader: &Reader,
    query: &ListParams,
    keys: &[&Key],
    is_fresh: bool,
) -> Result<View<T>, Error> {
    let addresses = keys.iter().map(|key| key.address(&query.resource));
    let ours = BTreeSet::from_iter(addresses.map(|address| (address.namespace, address.name)));
    reader.listed_view(query, is_fresh, move |item: &T| ours.contains(&item.namespace_and_name())).await
}

/// The watches for some objects of one type. A step's only object in a namespace is usually watched by its name.
fn groups<'a>(
    resource: &ApiResource,
    keys: Vec<&'a Key>,
    site_keys: &BTreeSet<Key>,
) -> Vec<(ListParams, Vec<&'a Key>)> {
    // A namespace can have any number of other pods.
    if *resource == ApiResource::pods() {
        return keys.into_iter().map(|key| (key.address(resource).query(), vec![key])).collect();
    }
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

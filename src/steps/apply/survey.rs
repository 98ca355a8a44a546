//! Finds the step's objects in the cluster: from watches on their metadata or, if those are forbidden, by reads.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::rc::Rc;

use futures::{StreamExt, stream};

use crate::api::Error;
use crate::api::resource::{ApiResource, ListParams, ObjectRef};
use crate::change::summary::Summary;
use crate::graph::StepContext;
use crate::manifests::Key;
use crate::manifests::record::Record;
use crate::manifests::standing::DELETED_ENTRY_TTL_SECONDS;

/// Half of what the client lets through, so that other steps get their turn.
pub const MAX_CONCURRENT_READS: usize = 8;
/// A type whose objects lie in more namespaces than this gets one watch across all of them.
const NAMESPACES_WATCHED: usize = 8;

pub struct Sighting {
    pub address: ObjectRef,
    pub live: Option<Rc<Summary>>,
    /// How the last Job of this name ended, if the watch saw it go.
    pub departed: Option<Rc<Summary>>,
    pub is_watched: bool,
}

/// `None` for an object whose type the server does not have.
pub type Sightings = BTreeMap<Key, Result<Option<Sighting>, Error>>;

#[derive(Clone, Default)]
pub struct Survey {
    /// By API version and kind.
    types: RefCell<BTreeMap<(String, String), ApiResource>>,
    forbidden: RefCell<BTreeSet<String>>,
}

impl Survey {
    /// The objects in a record. When `once` is over, only Jobs that have yet to end matter.
    pub async fn of_record(
        &self,
        context: &StepContext,
        record: &Record,
        is_over: bool,
        now: u64,
    ) -> Sightings {
        let matters = record.objects.iter().filter(|(key, entry)| match is_over {
            true => key.is_job() && entry.is_desired() && entry.end.is_none(),
            false => entry.gone.is_none_or(|at| now < at + DELETED_ENTRY_TTL_SECONDS),
        });
        let mut sightings =
            self.look(context, matters.map(|(key, entry)| (key, entry.api_version(key))).collect()).await;
        // The server may have dropped the version in which a leftover was applied.
        let (mut moved, mut kinds) = (Vec::new(), BTreeMap::new());
        for (key, _) in record.objects.iter().filter(|(_, entry)| !entry.is_desired() && entry.gone.is_none())
        {
            if let Some(sighting @ Ok(None)) = sightings.get_mut(key) {
                let kind = (&key.group, &key.kind);
                if let btree_map::Entry::Vacant(unknown) = kinds.entry(kind) {
                    unknown.insert(context.find_kind(&key.group, &key.kind).await);
                }
                match kinds.get(&kind) {
                    Some(Ok(Some(resource))) => moved.push((key, resource.api_version.clone())),
                    Some(Err(error)) => *sighting = Err(error.clone()),
                    _ => {}
                }
            }
        }
        sightings.append(&mut self.look(context, moved).await);
        sightings
    }

    /// `objects` has each one's API version.
    async fn look(&self, context: &StepContext, objects: Vec<(&Key, String)>) -> Sightings {
        let failures = self.discover(context, &objects).await;
        let (mut sightings, mut by_type) = (Sightings::new(), BTreeMap::<_, (ApiResource, Vec<&Key>)>::new());
        for (key, api_version) in objects {
            let failure = failures.get(&api_version).cloned();
            let id = (api_version, key.kind.clone());
            match self.types.borrow().get(&id) {
                Some(resource) => {
                    by_type.entry(id).or_insert_with(|| (resource.clone(), Vec::new())).1.push(key)
                }
                None => drop(sightings.insert(key.clone(), failure.map_or(Ok(None), Err))),
            }
        }
        let groups = by_type.into_values().flat_map(|(resource, keys)| groups(&resource, keys));
        let found = stream::iter(groups).map(|(query, keys)| self.look_at(context, query, keys));
        sightings.extend(found.buffered(MAX_CONCURRENT_READS).concat().await);
        sightings
    }

    /// Asks only about the versions in which a kind has not been found yet.
    async fn discover(&self, context: &StepContext, objects: &[(&Key, String)]) -> BTreeMap<String, Error> {
        let kinds = BTreeSet::from_iter(objects.iter().map(|(key, api_version)| (api_version, &key.kind)));
        let is_known = |(api_version, kind): &&(&String, &String)| {
            self.types.borrow().contains_key(&((*api_version).clone(), (*kind).clone()))
        };
        let unknown = BTreeSet::from_iter(
            kinds.iter().filter(|kind| !is_known(kind)).map(|(api_version, _)| *api_version),
        );
        let answers =
            stream::iter(unknown).map(async |api_version| (api_version, context.served(api_version).await));
        let mut failures = BTreeMap::new();
        for (api_version, served) in answers.buffered(MAX_CONCURRENT_READS).collect::<Vec<_>>().await {
            match served {
                Ok(served) => {
                    let served =
                        served.into_iter().filter(|resource| kinds.contains(&(api_version, &resource.kind)));
                    self.types
                        .borrow_mut()
                        .extend(served.map(|found| ((api_version.clone(), found.kind.clone()), found)));
                }
                Err(error) => drop(failures.insert(api_version.clone(), error)),
            }
        }
        failures
    }

    async fn look_at(
        &self,
        context: &StepContext,
        query: ListParams,
        keys: Vec<&Key>,
    ) -> Vec<(Key, Result<Option<Sighting>, Error>)> {
        let (resource, id) = (&query.resource, format!("{query:?}"));
        if !self.forbidden.borrow().contains(&id) {
            let addresses = keys.iter().map(|key| key.address(resource));
            let ours = BTreeSet::from_iter(addresses.map(|address| (address.namespace, address.name)));
            let concerns = move |item: &Summary| ours.contains(&(item.namespace.clone(), item.name.clone()));
            match context.view(&query, concerns).await {
                Err(error) if error.is_forbidden() || error.code() == Some(405) => {
                    self.forbidden.borrow_mut().insert(id);
                }
                Err(error) if error.code() == Some(404) => {
                    self.types.borrow_mut().remove(&(resource.api_version.clone(), resource.kind.clone()));
                    return keys.into_iter().map(|key| (key.clone(), Ok(None))).collect();
                }
                view => {
                    let sight = |key: &Key| {
                        let (view, address) = (view.as_ref().map_err(Error::clone)?, key.address(resource));
                        let (live, departed) = (view.get(&address), view.departed(&address));
                        Ok(Some(Sighting { address, live, departed, is_watched: true }))
                    };
                    return keys.into_iter().map(|key| (key.clone(), sight(key))).collect();
                }
            }
        }
        let reads = stream::iter(keys).map(async |key| {
            let address = key.address(resource);
            let live = context.read(&address).await.map(|live| live.map(|live| Rc::new(Summary::of(&live))));
            (
                key.clone(),
                live.map(|live| Some(Sighting { address, live, departed: None, is_watched: false })),
            )
        });
        reads.buffered(MAX_CONCURRENT_READS).collect().await
    }

    pub fn has_refusals(&self) -> bool {
        !self.forbidden.borrow().is_empty()
    }

    pub fn forget_refusals(&self) {
        self.forbidden.take();
    }
}

/// The watches for some objects of one type. A lone object is watched by its name.
fn groups<'a>(resource: &ApiResource, keys: Vec<&'a Key>) -> Vec<(ListParams, Vec<&'a Key>)> {
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for key in &keys {
        by_namespace.entry(key.address(resource).namespace).or_default().push(*key);
    }
    if by_namespace.len() > NAMESPACES_WATCHED {
        return vec![(resource.all(), keys)];
    }
    let group = |(namespace, keys): (String, Vec<&'a Key>)| match keys.as_slice() {
        [key] => (key.address(resource).query(), keys),
        _ => (ListParams { namespace, ..resource.all() }, keys),
    };
    by_namespace.into_iter().map(group).collect()
}

//! Finds out how each desired object stands. It sends a request only if the watch and the inventory cannot tell.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures::{StreamExt, stream};
use serde_json::Value;

use super::comparison::{Comparison, Subject};
use super::memory::{Drift, Memory, ObjectMemory};
use crate::api::Error;
use crate::api::resource::{ApiResource, ObjectRef};
use crate::api::wire::object::Object;
use crate::change::apply_request::Purpose;
use crate::change::fields::{self, Manager};
use crate::change::summary::Summary;
use crate::change::takeover::{ObjectHistory, Scope, Takeover};
use crate::config;
use crate::graph::{MAX_CONCURRENT_READS, Reader};
use crate::manifests::{Bundle, Desired, Entries, Entry, Key};
use crate::steps::watcher::{WatchedObject, WatchedObjects};

/// An object that changes between the read and the dry run is read again, this many times.
pub const MAX_DRY_RUNS: usize = 5;

pub enum ObjectState {
    /// A request for it or for its type has failed.
    ReadFailed(Error),
    /// Its definition may be yet to come.
    TypeNotServed,
    /// Kubernetes has dropped the manifest's API version. It may serve the kind in another.
    VersionRemoved { instead: Option<String> },
    /// It is gone, and may be: it is a Job that has ended, or a step with `once` has created it before.
    Retired,
    /// A token Secret comes with the ServiceAccount that it names, if that is missing too.
    Missing { missing_account: Option<ObjectRef> },
    /// It is being deleted.
    Terminating,
    /// The inventory or an earlier dry run has the answer.
    Unchanged(Rc<Summary>, Option<Drift>),
    /// This manifest has been applied to it, so any difference is drift.
    Applied(Rc<Summary>, Result<Box<Comparison>, Error>),
    /// This manifest has yet to be applied to it.
    Outdated(Box<Comparison>),
    /// The server would not take the manifest as an update. It may have been asked about it as a new object too.
    Refused { live: Object, error: Error, error_as_new: Option<Error> },
}

impl ObjectState {
    /// Whether the step is sure not to hold, whatever is decided.
    pub fn holds_up_step(&self) -> bool {
        matches!(self, Self::ReadFailed(_) | Self::Terminating | Self::VersionRemoved { .. })
    }
}

pub struct ObjectsObserver<'a> {
    pub reader: &'a Reader,
    pub table: &'a config::Apply,
    pub entries: &'a Entries,
    pub memory: &'a Memory,
    /// A definition that exists is left as it is.
    pub keeps_definitions: bool,
}

impl ObjectsObserver<'_> {
    pub async fn observe(&self, bundle: &Bundle, watched: &WatchedObjects) -> BTreeMap<Key, ObjectState> {
        let Self { reader, table, entries, memory, keeps_definitions } = self;
        let with_entry = |(key, desired)| Some((desired, entries.get(key)?, watched.get(key)?));
        let objects = bundle.objects.iter().filter_map(with_entry);
        let states = stream::iter(objects).map(async |(desired, entry, found)| {
            let state = match found {
                Ok(Some(WatchedObject { live: Some(live), .. }))
                    if *keeps_definitions && desired.key.is_definition() && !live.is_terminating =>
                {
                    Ok(ObjectState::Unchanged(live.clone(), None))
                }
                Ok(Some(watched)) => {
                    let memory = memory.of(&watched.address);
                    ObjectObserver { table, desired, watched, entry, memory }.observe(reader).await
                }
                Ok(None) => without_type(reader, desired).await,
                Err(error) => Err(error.clone()),
            };
            (desired.key.clone(), state.unwrap_or_else(ObjectState::ReadFailed))
        });
        // The other objects may take long, so the first failure is shown at once.
        let mut has_reported = false;
        let report = |(_, state): &(Key, ObjectState)| {
            if let ObjectState::ReadFailed(error) | ObjectState::Refused { error, .. } = state
                && !error.is_failed_validation()
                && !std::mem::replace(&mut has_reported, true)
            {
                reader.report_failure(error.clone().into());
            }
        };
        states.buffered(MAX_CONCURRENT_READS).inspect(report).collect().await
    }
}

pub async fn without_type(reader: &Reader, desired: &Desired) -> Result<ObjectState, Error> {
    let api_version = &desired.api_version;
    if !desired.key.is_custom() && ["alpha", "beta"].iter().any(|stage| api_version.contains(stage)) {
        let instead =
            reader.find_kind(&desired.key.group, &desired.key.kind).await?.map(|found| found.api_version);
        // A kind that a served version lacks may just be misspelt.
        if instead.is_some() || reader.served(api_version).await?.is_empty() {
            return Ok(ObjectState::VersionRemoved { instead });
        }
    }
    Ok(ObjectState::TypeNotServed)
}

/// Whether this manifest has been applied to the object, so that a difference is someone else's change.
/// It is `None` for a Secret that the inventory knows nothing about, as a Secret's mark leaves out its data.
pub fn was_applied(desired: &Desired, mark: &str, entry: &Entry, live: &Summary) -> Option<bool> {
    let is_ours = live.stamp.is_some();
    match (is_ours, live.mark == mark) {
        _ if desired.manager.is_helm() => Some(entry.applied),
        (true, true) if !desired.key.is_secret() => Some(true),
        (true, true) if entry.uid.is_empty() => None,
        // An agent that had not yet heard of this generation may have created it.
        (true, true) => Some(entry.applied && entry.uid == live.uid),
        (true, false) if entry.marks.contains(&live.mark) => Some(false),
        _ => Some(entry.applied),
    }
}

pub struct ObjectObserver<'a> {
    pub table: &'a config::Apply,
    pub desired: &'a Desired,
    pub watched: &'a WatchedObject,
    pub entry: &'a Entry,
    pub memory: Option<&'a ObjectMemory>,
}

impl ObjectObserver<'_> {
    async fn observe(&self, reader: &Reader) -> Result<ObjectState, Error> {
        let mut state = self.without_dry_run(self.watched.live.clone());
        for _ in 0..MAX_DRY_RUNS {
            if state.is_some() {
                break;
            }
            let _turn = self.desired.turn().await;
            let live = reader.read(&self.watched.address).await?;
            let summary =
                live.as_ref().map(|live| Rc::new(Summary::of(live).for_manager(self.desired.manager)));
            state = self.without_dry_run(summary.clone());
            if let (None, Some((live, summary))) = (&state, live.zip(summary)) {
                state = self.compare(reader, live, summary).await;
            }
        }
        match state.ok_or_else(|| Error::keeps_changing(&self.watched.address))? {
            ObjectState::Missing { .. } => {
                Ok(ObjectState::Missing { missing_account: self.missing_account(reader).await? })
            }
            state => Ok(state),
        }
    }

    /// It is `None` if only the server can tell.
    pub fn without_dry_run(&self, live: Option<Rc<Summary>>) -> Option<ObjectState> {
        let Self { table, entry, .. } = self;
        let is_retired = entry.end.is_some() || (table.once && !entry.uid.is_empty());
        let live = match live {
            Some(live) if !live.is_terminating => live,
            _ if is_retired => return Some(ObjectState::Retired),
            Some(_) => return Some(ObjectState::Terminating),
            None => return Some(ObjectState::Missing { missing_account: None }),
        };
        if table.once || (entry.applied && entry.stamp.is_some() && entry.stamp == self.desired.stamp(&live))
        {
            return Some(ObjectState::Unchanged(live, None));
        }
        let (_, drift) = self.memory?.last_check.as_ref().filter(|(then, _)| *then == *live)?;
        Some(ObjectState::Unchanged(live, drift.clone()))
    }

    /// The token controller deletes a token Secret whose ServiceAccount does not exist. The account may be in
    /// another step, or its creation may have failed.
    async fn missing_account(&self, reader: &Reader) -> Result<Option<ObjectRef>, Error> {
        if !self.desired.key.is_secret() {
            return Ok(None);
        }
        let secret = self.desired.manifest();
        let name = secret.pointer("/metadata/annotations/kubernetes.io~1service-account.name");
        let is_token = secret.get("type").is_some_and(|kind| kind == "kubernetes.io/service-account-token");
        let Some(name) = name.and_then(Value::as_str).filter(|_| is_token) else {
            return Ok(None);
        };
        let account = ApiResource::namespaced("v1", "ServiceAccount", "serviceaccounts")
            .object(&self.watched.address.namespace, name);
        match reader.read(&account).await {
            Err(error) if error.is_forbidden() => Ok(None),
            found => Ok(found?.is_none().then_some(account)),
        }
    }

    /// It is `None` if the object has changed meanwhile.
    async fn compare(&self, reader: &Reader, live: Object, summary: Rc<Summary>) -> Option<ObjectState> {
        let address = &self.watched.address;
        let was_applied = was_applied(self.desired, self.desired.mark(address), self.entry, &summary);
        let is_forced = self.table.force || self.entry.reclaim || was_applied == Some(true);
        let subject = Subject { desired: self.desired, address, live: &live };
        let plain = subject.compare(reader, is_forced).await.transpose()?;
        let is_left_to_helm =
            self.desired.manager == Manager::HelmClientSide && !fields::has_other_writers(&live);
        let is_drift = match &plain {
            Ok(found) if found.is_from_other_manifest(subject, &summary) => false,
            _ => was_applied.unwrap_or_else(|| plain.as_ref().is_ok_and(Comparison::is_all_by_others)),
        };
        match plain {
            // Such a Helm stores what no apply may have, such as an unknown field. Nobody else has set a field.
            Err(Error::Invalid(_)) if is_left_to_helm => Some(ObjectState::Unchanged(summary, None)),
            _ if is_drift => Some(ObjectState::Applied(summary, plain.map(Comparison::without_result))),
            Err(error) if !error.is_failed_validation() => Some(self.refused(reader, live, error).await),
            _ if self.desired.manager.is_helm() => Some(self.as_helm(reader, live, summary, plain).await),
            _ => self.compare_with_takeover(reader, live, &summary, plain).await,
        }
    }

    fn past(&self, summary: &Summary) -> ObjectHistory {
        ObjectHistory { is_unrecorded: self.entry.uid != summary.uid, had_kubectl: self.entry.kubectl }
    }

    /// For a file in a chart's `crds/`. A playbook's values are no conflict, but its other fields stay.
    async fn as_helm(
        &self,
        reader: &Reader,
        live: Object,
        summary: Rc<Summary>,
        plain: Result<Comparison, Error>,
    ) -> ObjectState {
        match plain {
            Ok(comparison) if comparison.differences.is_empty() => {
                ObjectState::Applied(summary, Ok(comparison.without_result()))
            }
            Ok(mut comparison) => {
                let takeover = Takeover::new(
                    &live,
                    &comparison.request.body(),
                    self.past(&summary),
                    Scope::ManifestFields,
                );
                comparison.overrule(|taken| takeover.overrules(taken));
                ObjectState::Outdated(comparison.without_result())
            }
            Err(error) => self.refused(reader, live, error).await,
        }
    }

    /// `plain` is the comparison with no takeover, or why the server finds such an apply invalid.
    async fn compare_with_takeover(
        &self,
        reader: &Reader,
        live: Object,
        summary: &Summary,
        plain: Result<Comparison, Error>,
    ) -> Option<ObjectState> {
        let address = &self.watched.address;
        let manifest = self.desired.request(address, Some(&live), Purpose::Update).body();
        let past = self.past(summary);
        // If the manifest is not valid without a tool's other fields, they stay.
        let widest = summary.stamp.is_none().then_some(Scope::AllFields);
        for scope in widest.into_iter().chain([Scope::ManifestFields]) {
            let mut takeover = Takeover::new(&live, &manifest, past, scope);
            if let (Err(_), Some(schema)) = (&plain, self.desired.schema()) {
                takeover.remove_excluded(&live, &manifest, schema);
            }
            if takeover.entries(&live).is_none() {
                continue;
            }
            let subject = Subject { desired: self.desired, address, live: &live };
            match subject.compare_after(reader, &takeover, plain.as_ref().ok()).await {
                Ok(comparison) => {
                    return Some(ObjectState::Outdated(comparison?.after(&takeover, &manifest)));
                }
                Err(error) if error.is_failed_validation() => {}
                Err(error) => return Some(self.refused(reader, live, error).await),
            }
        }
        let takeover = Takeover::new(&live, &manifest, past, Scope::ManifestFields);
        Some(match plain {
            Ok(comparison) => ObjectState::Outdated(comparison.after(&takeover, &manifest)),
            Err(error) => self.refused(reader, live, error).await,
        })
    }

    /// What is valid in a new object and not in an update is immutable. And the refusal of a new object can quote
    /// only the manifest, so its message need not be withheld.
    async fn refused(&self, reader: &Reader, live: Object, error: Error) -> ObjectState {
        let mut error_as_new = None;
        if error.is_denial() || error.is_failed_validation() {
            let request = self.desired.request(&self.watched.address, None, Purpose::Create);
            error_as_new = reader.dry_run_create(&self.watched.address, &request).await.err();
        }
        ObjectState::Refused { live, error, error_as_new }
    }
}

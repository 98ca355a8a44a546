//! The work of an agent whose version is in force: every wanted object, and then the leftovers.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};

use super::leftover::{Fate, Pruning};
use super::object::Case;
use super::round::{Finding, Findings, Round};
use super::survey::{MAX_CONCURRENT_READS, Sighting, Sightings};
use super::trace::Trace;
use crate::api::resource::ApiResource;
use crate::change::apply_request::Purpose;
use crate::change::{Change, Write};
use crate::clock::{self, Instant};
use crate::graph::{Kind, Obstacle, Reason};
use crate::manifests::record::Record;
use crate::manifests::{Bundle, Desired, Key, Manifest};

/// For this long after a change to a definition, the server may still judge by the old one.
const REDEFINITION: Duration = Duration::from_secs(5);
/// When an object that waits is tried again, if another blocks the step.
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Keeper {
    traces: RefCell<BTreeMap<Key, Trace>>,
    redefined_at: Cell<Option<Instant>>,
}

impl Keeper {
    /// What it knows of the objects does not hold once another version has been in force.
    pub fn forget(&self) {
        self.traces.take();
    }

    /// Examines the wanted objects, and brings their entries up to date.
    pub async fn keep(
        &self,
        round: &mut Round<'_>,
        bundle: &Bundle,
        sightings: &Sightings,
        record: &mut Record,
    ) -> Findings {
        let mut findings = Findings::default();
        // Definitions first, as a change to one bears on the verdicts on its instances.
        for definitions in [true, false] {
            round.redefines = self
                .redefined_at
                .get()
                .is_some_and(|at| round.context.planning || clock::since(at) < REDEFINITION);
            let round = &*round;
            let entries = record.objects.iter_mut().filter(|(key, _)| key.is_definition() == definitions);
            let cases = entries
                .filter_map(|(key, entry)| Some((bundle.objects.get(key)?, sightings.get(key)?, entry)));
            let examined = stream::iter(cases).map(async |(desired, sighting, entry)| {
                let mut trace = self.traces.borrow_mut().remove(&desired.key).unwrap_or_default();
                // A decision can be dropped half-way, and must not take the memory with it.
                self.traces.borrow_mut().insert(desired.key.clone(), trace.clone());
                let finding = match sighting {
                    Ok(Some(sighting)) => {
                        Case { round, desired, sighting, entry, trace: &mut trace }.examine().await
                    }
                    Ok(None) => unserved(round, desired).await,
                    Err(error) => Err(error.clone().into()),
                };
                let runs_again = trace.runs_again;
                self.traces.borrow_mut().insert(desired.key.clone(), trace);
                (desired, sighting.as_ref().ok().and_then(Option::as_ref), finding, runs_again)
            });
            let mut examined = std::pin::pin!(examined.buffered(MAX_CONCURRENT_READS));
            while let Some((desired, sighting, finding, runs_again)) = examined.next().await {
                if definitions
                    && matches!(&finding, Ok(Finding::Change(_)))
                    && sighting.is_some_and(|found| found.live.is_some())
                {
                    self.redefined_at.set(Some(clock::now()));
                }
                note(round, &mut findings, &desired.key, sighting, finding, runs_again);
            }
        }
        findings.changes.sort_by_key(|change| match change.write {
            Write::Delete { .. } => None,
            _ => change.wave(),
        });
        findings
    }
}

/// A mark depends on whether the kind has namespaces, so it is noted once the kind is served.
/// Returns whether there was a new one.
pub fn note_marks(bundle: &Bundle, record: &mut Record, sightings: &Sightings) -> bool {
    const KEPT: usize = 3;
    let mut has_changed = false;
    for (key, desired) in &bundle.objects {
        let (Some(entry), Some(Ok(Some(sighting)))) = (record.objects.get_mut(key), sightings.get(key))
        else {
            continue;
        };
        let mark = desired.mark(&sighting.address);
        if entry.marks.last().is_none_or(|last| last != mark) {
            entry.marks.retain(|old| old != mark);
            entry.marks.push(mark.into());
            entry.marks.drain(..entry.marks.len().saturating_sub(KEPT));
            has_changed = true;
        }
    }
    has_changed
}

fn note(
    round: &Round,
    findings: &mut Findings,
    key: &Key,
    sighting: Option<&Sighting>,
    finding: Result<Finding, Reason>,
    runs_again: bool,
) {
    let name: &dyn ToString = sighting.map_or(key, |sighting| &sighting.address);
    if let Err(reason) = &finding {
        if reason.kind() == Kind::Failed {
            round.context.recheck_in(RETRY);
        }
        // The rest may take long. A kind that is not served yet may be defined by these very changes.
        if findings.failure.is_none() && reason.error().is_some() {
            round.context.report_failure(reason);
        }
    }
    findings.add(name, finding.unwrap_or_else(|reason| Finding::HeldUp { reason, diff: Vec::new() }));
    if runs_again {
        findings.note("run again, as it vanished before its end was seen", name.to_string());
    }
    if sighting.is_some_and(|sighting| !sighting.is_watched) && !round.table.once {
        findings.note("not guarded, as list and watch are forbidden", key.kind.clone());
    }
}

async fn unserved(round: &Round<'_>, desired: &Desired) -> Result<Finding, Reason> {
    let Manifest { place, kind, api_version, body, .. } = &desired.manifest;
    let (place, kind, api_version) = (place.clone(), kind.clone(), api_version.clone());
    if !desired.key.is_custom() && ["alpha", "beta"].iter().any(|stage| api_version.contains(stage)) {
        let instead =
            round.context.find_kind(&desired.key.group, &kind).await?.map(|found| found.api_version);
        // A kind that a served version lacks may just be misspelt.
        if instead.is_some() || round.context.served(&api_version).await?.is_empty() {
            return Err(Obstacle::VersionRemoved { place, kind, api_version, instead }.into());
        }
    }
    if !round.context.planning {
        return Err(Obstacle::KindNotServed { place, kind, api_version }.into());
    }
    // In a plan the definition may be among the changes that have not been made.
    let namespaced = body.pointer("/metadata/namespace").is_some();
    let object =
        desired.key.address(&ApiResource { namespaced, ..ApiResource::global(&api_version, &kind, "") });
    let request = desired.request(&object, None, Purpose::Create);
    Ok(Finding::Change(Box::new(Change {
        object,
        reason: "Applied",
        diff: vec![format!("+ create from {place}")],
        summary: "created".into(),
        warning: Some(format!("it waits until the server has {kind} in {api_version}")),
        write: Write::Apply {
            request,
            wave: desired.key.wave(),
            cache_precondition: round.cache_precondition.clone(),
        },
    })))
}

/// Deals with the objects that are no longer wanted. Returns the record as it should be now.
pub async fn prune(
    pruning: &Pruning<'_>,
    sightings: &Sightings,
    now: u64,
    findings: &mut Findings,
) -> Record {
    let mut record = pruning.record.clone();
    let leftovers = pruning.record.objects.iter().filter(|(_, entry)| !entry.is_desired());
    let fates = stream::iter(leftovers.filter_map(|(key, entry)| Some((key, entry, sightings.get(key)?))));
    let fates = fates.map(async |(key, entry, sighting)| match sighting {
        Ok(Some(sighting)) => (key, sighting.address.to_string(), pruning.fate(key, entry, sighting).await),
        Ok(None) => (key, key.to_string(), Ok(Fate::Gone)),
        Err(error) => (key, key.to_string(), Err(error.clone().into())),
    });
    for (key, name, fate) in fates.buffered(MAX_CONCURRENT_READS).collect::<Vec<_>>().await {
        if let (Some(entry), Ok(fate)) = (record.objects.get_mut(key), &fate) {
            entry.gone = matches!(fate, Fate::Gone).then(|| entry.gone.unwrap_or(now));
        }
        match fate {
            Ok(Fate::Gone | Fate::Moving) => {}
            Ok(Fate::NotOurs) => drop(record.objects.remove(key)),
            Ok(Fate::Left(why)) => {
                findings.note(&format!("no longer in the manifests, and left as {why}"), name)
            }
            Ok(Fate::Deleted(change)) => findings.changes.push(*change),
            Err(_) if pruning.bar.is_some() => {}
            Err(reason) => findings.add(&name, Finding::HeldUp { reason, diff: Vec::new() }),
        }
    }
    record
}

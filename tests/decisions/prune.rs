use std::collections::BTreeSet;
use std::rc::Rc;

use super::*;

use crate::change::summary::Summary;
use crate::manifests::Key;
use crate::manifests::record::RecordEntry;
use crate::steps::apply::prune::{FreshReads, PruneDecision, PruneScope, Pruner};
use crate::steps::apply::watcher::{WatchedObject, WatchedObjects};

/// An orphan of the step `m`, which this agent has applied and may prune.
struct Case {
    /// The object as the watch has it, and as a direct read gives it.
    watched: Option<Object>,
    fresh: Option<Result<Option<Object>, Error>>,
    agent: &'static str,
    skip_reason: Option<&'static str>,
    is_configured: bool,
    /// Another step whose record has the object, and whether that still wants it.
    other_record: Option<(&'static str, bool)>,
}

fn ours(manifest: &Value) -> Object {
    let entries = json!([{ "manager": "nodestrap", "operation": "Apply" }]);
    stored(with(manifest.clone(), json!({ "metadata": { "managedFields": entries } })))
}

fn decide(manifest: Value, edit: impl FnOnce(&mut Case, Object)) -> String {
    let live = ours(&manifest);
    let mut case = Case {
        watched: Some(live.clone()),
        fresh: Some(Ok(Some(live.clone()))),
        agent: "cp-1",
        skip_reason: None,
        is_configured: false,
        other_record: None,
    };
    edit(&mut case, live);
    let address = address(&manifest);
    let key = Key::of(&address);
    let record_with = |digest: &str| {
        let entry = RecordEntry {
            digest: digest.into(),
            uid: "u1".into(),
            last_in: "v1".into(),
            ..RecordEntry::default()
        };
        Record {
            objects: [(key.clone(), entry)].into(),
            may_prune: [("v1".into(), ["cp-1".into()].into())].into(),
            ..Record::default()
        }
    };
    let record = record_with("");
    let others = Vec::from_iter(case.other_record.map(|(step, is_desired)| {
        Rc::new(stored_record(step, &record_with(if is_desired { "d" } else { "" })))
    }));
    let configured = BTreeSet::from_iter(case.is_configured.then(|| key.clone()));
    let object = WatchedObject {
        address,
        live: case.watched.map(|live| Summary::of(&live).into()),
        deleted_job: None,
        is_watched: true,
    };
    let watched = WatchedObjects([(key.clone(), Ok(Some(object)))].into());
    let snapshot = snapshot("stored", &record);
    let scope =
        PruneScope { snapshot: &snapshot, agent: case.agent, watched: &watched, configured: &configured };
    let pruner = Pruner::new(scope, &others, case.skip_reason);
    let reads = FreshReads::from_iter(case.fresh.map(|read| (key, read)));
    match pruner.decide(&reads).pop().unwrap().2 {
        PruneDecision::Gone => "gone".into(),
        PruneDecision::Release => "release".into(),
        PruneDecision::Wait => "wait".into(),
        PruneDecision::Skip(why) => why,
        PruneDecision::Delete(_) => "delete".into(),
        PruneDecision::Unknown(_) => "unknown".into(),
    }
}

#[test]
fn an_orphan_is_deleted_only_if_no_filter_spares_it_on_a_fresh_read() {
    fn edited(live: Object, more: Value) -> Option<Object> {
        Some(Object(with(live.0, more)))
    }
    type Edit = fn(&mut Case, Object);
    let rows: &[(Edit, &str)] = &[
        (|_, _| {}, "delete"),
        (|case, _| case.watched = None, "gone"),
        (|case, live| case.watched = edited(live, terminating()), "gone"),
        (|case, _| case.fresh = Some(Ok(None)), "gone"),
        (|case, _| case.fresh = None, "wait"),
        (|case, _| case.fresh = Some(Err(refusal("broken"))), "unknown"),
        (|case, live| case.watched = edited(live, json!({ "metadata": { "uid": "u2" } })), "release"),
        (|case, live| case.fresh = Some(Ok(edited(live, json!({ "metadata": { "uid": "u2" } })))), "release"),
        (
            |case, live| case.fresh = Some(Ok(edited(live, json!({ "metadata": { "managedFields": [] } })))),
            "release",
        ),
        (|case, _| case.skip_reason = Some("prune is off"), "prune is off"),
        (|case, _| case.agent = "cp-2", "this agent did not carry the version that had it"),
        (|case, _| case.is_configured = true, "wait"),
        (|case, _| (case.is_configured, case.other_record) = (true, Some(("z", true))), "release"),
        (|case, _| case.other_record = Some(("z", true)), "the record nodestrap.z has it too"),
        (|case, _| case.other_record = Some(("z", false)), "the record nodestrap.z has it too"),
        (|case, _| case.other_record = Some(("a", false)), "release"),
    ];
    for (row, (edit, expected)) in rows.iter().enumerate() {
        assert_eq!(decide(manifest("v1", "ConfigMap", "a"), edit), *expected, "row {row}");
    }
}

#[test]
fn an_orphan_that_would_take_data_with_it_is_never_deleted() {
    let deletes_claims =
        json!({ "spec": { "persistentVolumeClaimRetentionPolicy": { "whenDeleted": "Delete" } } });
    for (manifest, expected) in [
        (manifest("v1", "Namespace", "a"), "all that is in it would go with it"),
        (manifest("v1", "PersistentVolumeClaim", "a"), "its data would go with it"),
        (manifest("x.test/v1", "Gadget", "a"), "an operator may delete what a custom resource stands for"),
        (with(manifest("apps/v1", "StatefulSet", "a"), deletes_claims), "its claims would go with it"),
        (manifest("apps/v1", "StatefulSet", "a"), "delete"),
    ] {
        assert_eq!(decide(manifest, |_, _| {}), expected);
    }
}

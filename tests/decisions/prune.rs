use std::collections::BTreeSet;

use super::*;
use crate::change::summary::Summary;
use crate::steps::apply::prune::{FreshReads, PruneDecision, Pruner, why_never_deleted};
use crate::steps::watcher::{WatchedObject, WatchedObjects};

/// An orphan that we have applied, of a step with `prune`.
struct Case {
    /// The object as the watch has it, and as a direct read gives it.
    watched: Result<Option<Object>, Error>,
    fresh: Option<Result<Option<Object>, Error>>,
    entry: Entry,
    may_delete: bool,
    /// The key of an object that the site has, and the uid in its entry if it has one.
    other: Option<(&'static str, Option<&'static str>)>,
}

fn ours(manifest: &Value) -> Object {
    let entries = json!([{ "manager": "nodestrap", "operation": "Apply" }]);
    stored(with(manifest.clone(), json!({ "metadata": { "managedFields": entries } })))
}

fn decide(manifest: Value, edit: impl FnOnce(&mut Case, Object)) -> String {
    let live = ours(&manifest);
    let entry = Entry { uid: "u1".into(), marks: vec!["ours".into()], ..Entry::default() };
    let mut case = Case {
        watched: Ok(Some(live.clone())),
        fresh: Some(Ok(Some(live.clone()))),
        entry,
        may_delete: true,
        other: None,
    };
    edit(&mut case, live);
    let address = address(&manifest);
    let own = Key::of(&address);
    let entries = Entries::from([(own.clone(), case.entry)]);
    let site_keys = BTreeSet::from_iter(case.other.map(|(other, _)| key(other)));
    let inventory = inventory(Entries::from_iter(
        case.other
            .and_then(|(other, uid)| Some((key(other), Entry { uid: uid?.into(), ..Entry::default() }))),
    ));
    let object = case.watched.map(|live| {
        Some(WatchedObject { address, live: live.map(|live| Summary::of(&live).into()), deleted_job: None })
    });
    let watched = WatchedObjects([(own.clone(), object)].into());
    let reads = FreshReads::from_iter(case.fresh.map(|read| (own, read)));
    match Pruner::new(&entries, &inventory, &site_keys, &watched, case.may_delete)
        .decide(&reads)
        .pop()
        .map(|(.., decision)| decision)
    {
        None => "no decision",
        Some(PruneDecision::Gone) => "gone",
        Some(PruneDecision::Foreign) => "foreign",
        Some(PruneDecision::Forget) => "forget",
        Some(PruneDecision::Wait) => "wait",
        Some(PruneDecision::Skip(why)) => why,
        Some(PruneDecision::Delete(_)) => "delete",
        Some(PruneDecision::Unknown(_)) => "unknown",
    }
    .into()
}

#[test]
fn an_orphan_is_deleted_only_if_no_filter_spares_it_on_a_fresh_read() {
    fn edited(live: Object, metadata: Value) -> Result<Option<Object>, Error> {
        Ok(Some(Object(with(live.0, json!({ "metadata": metadata })))))
    }
    fn marked(mark: &str) -> Value {
        json!({ "uid": "u2", "annotations": { "nodestrap/applied": mark } })
    }
    type Edit = fn(&mut Case, Object);
    let rows: &[(Edit, &str)] = &[
        (|_, _| {}, "delete"),
        (|case, _| case.watched = Ok(None), "gone"),
        (|case, live| case.watched = edited(live, terminating()["metadata"].take()), "gone"),
        (|case, _| case.watched = Err(refusal("broken")), "unknown"),
        (|case, _| (case.watched, case.may_delete) = (Err(refusal("broken")), false), "no decision"),
        (|case, _| case.fresh = Some(Ok(None)), "gone"),
        (|case, _| case.fresh = None, "wait"),
        (|case, _| case.fresh = Some(Err(refusal("broken"))), "unknown"),
        (|case, live| case.watched = edited(live, json!({ "uid": "u2" })), "foreign"),
        (|case, live| case.fresh = Some(edited(live, marked("other"))), "foreign"),
        (|case, live| case.fresh = Some(edited(live, marked("ours"))), "delete"),
        (|case, live| case.fresh = Some(edited(live, json!({ "managedFields": [] }))), "foreign"),
        (|case, _| case.may_delete = false, "prune is off"),
        (|case, _| case.other = Some(("/ConfigMap/default/a", None)), "no decision"),
        (|case, _| case.other = Some(("/ConfigMap/other/a", None)), "delete"),
        (|case, _| case.other = Some(("/Secret/default/a", None)), "delete"),
        (|case, _| case.other = Some(("x.test/ConfigMap/default/a", None)), "wait"),
        (|case, _| case.other = Some(("x.test/ConfigMap/default/a", Some(""))), "wait"),
        (|case, _| case.other = Some(("x.test/ConfigMap/default/a", Some("u1"))), "forget"),
        (|case, _| case.other = Some(("x.test/ConfigMap/default/a", Some("u2"))), "delete"),
    ];
    for (row, (edit, expected)) in rows.iter().enumerate() {
        assert_eq!(decide(manifest("v1", "ConfigMap", "a"), edit), *expected, "row {row}");
    }
    let moved: Edit = |case, _| case.other = Some(("/Namespace/other/a", None));
    assert_eq!(decide(manifest("v1", "Namespace", "a"), moved), "forget");
}

#[test]
fn an_entry_notes_since_when_its_object_is_gone_or_not_ours() {
    let own = key("/ConfigMap/default/a");
    for (decision, before, after) in [
        (PruneDecision::Gone, None, Some(Some(9))),
        (PruneDecision::Gone, Some(5), Some(Some(5))),
        (PruneDecision::Foreign, None, Some(Some(9))),
        (PruneDecision::Foreign, Some(5), Some(Some(5))),
        (PruneDecision::Wait, Some(5), Some(None)),
        (PruneDecision::Unknown(refusal("broken")), Some(5), Some(Some(5))),
        (PruneDecision::Forget, None, None),
    ] {
        let mut entries = Entries::from([(own.clone(), Entry { gone: before, ..Entry::default() })]);
        decision.update_entry(&mut entries, &own, 9);
        assert_eq!(entries.get(&own).map(|entry| entry.gone), after);
    }
}

#[test]
fn the_entry_for_someone_elses_object_keeps_only_what_finds_a_late_write() {
    let own = key("/ConfigMap/default/a");
    let kept = Entry {
        step: "apply.a".into(),
        api: "v1".into(),
        marks: vec!["ours".into()],
        added_in: 2,
        ..Entry::default()
    };
    let mut entries = Entries::from([(own.clone(), Entry { uid: "u1".into(), once: true, ..kept.clone() })]);
    PruneDecision::Foreign.update_entry(&mut entries, &own, 9);
    assert_eq!(entries[&own], Entry { gone: Some(9), ..kept });
}

#[test]
fn an_orphan_that_would_take_data_with_it_is_never_deleted() {
    let deletes_claims =
        json!({ "spec": { "persistentVolumeClaimRetentionPolicy": { "whenDeleted": "Delete" } } });
    let with_policy = |policy| {
        with(
            manifest("v1", "Secret", "a"),
            json!({ "metadata": { "annotations": { "helm.sh/resource-policy": policy } } }),
        )
    };
    for (manifest, expected) in [
        (manifest("v1", "Namespace", "a"), "that would delete everything in it"),
        (manifest("v1", "PersistentVolumeClaim", "a"), "that would delete its data"),
        (manifest("x.test/v1", "Gadget", "a"), "that could make its operator delete other things"),
        (with(manifest("apps/v1", "StatefulSet", "a"), deletes_claims), "that would delete its claims"),
        (manifest("apps/v1", "StatefulSet", "a"), "delete"),
        (with_policy(" Keep "), "it has helm.sh/resource-policy: keep"),
        (with_policy("delete"), "delete"),
    ] {
        assert_eq!(
            why_never_deleted(&Key::of(&address(&manifest)), &ours(&manifest)).unwrap_or("delete"),
            expected
        );
        assert_eq!(decide(manifest, |_, _| {}), expected);
    }
}

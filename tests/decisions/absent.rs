use std::rc::Rc;

use super::*;
use crate::config::Target;
use crate::graph::Step;
use crate::manifests::Key;
use crate::manifests::record::RecordEntry;
use crate::steps::absent::{Absent, Observed};

/// For an agent whose own manifests have `configmap/default/ours`.
fn step() -> Absent {
    let (_, _, applies) = load("apply.a.path = 'm'", &[manifest("v1", "ConfigMap", "ours")]);
    Absent::new(Target::new(Some(&"thing/a".parse().unwrap()), None).unwrap(), &applies)
}

/// `key` is one that a record holds, has dropped if it starts with `-`, or is `damaged`.
fn record_with(key: &str) -> Rc<Stored> {
    let mut record = Record::default();
    if let Ok(parsed) = Key::try_from(key.trim_start_matches('-').to_owned()) {
        let digest = if key.starts_with('-') { "" } else { "d" }.into();
        record.objects.insert(parsed, RecordEntry { digest, ..RecordEntry::default() });
    }
    snapshot(if key == "damaged" { key } else { "stored" }, &record).stored.unwrap().into()
}

#[test]
fn an_object_is_deleted_unless_an_apply_step_holds_it_or_something_in_it() {
    let map = |name| manifest("v1", "ConfigMap", name);
    let namespace = |name| manifest("v1", "Namespace", name);
    let definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "gadgets.x.test");
    let definition =
        with(definition, json!({ "spec": { "group": "x.test", "names": { "kind": "Gadget" } } }));
    for (object, recorded, expected) in [
        (map("a"), "", "write Deleted; holds"),
        (map("a"), "/ConfigMap/default/a", "blocked object-held"),
        (map("a"), "/ConfigMap/other/a", "write Deleted; holds"),
        (map("a"), "/Secret/default/a", "write Deleted; holds"),
        (map("a"), "-/ConfigMap/default/a", "write Deleted; holds"),
        (map("a"), "damaged", "blocked record-unreadable"),
        (map("ours"), "", "blocked object-held"),
        (with(map("a"), terminating()), "/ConfigMap/default/a", "waits not-gone"),
        (namespace("web"), "/ConfigMap/web/a", "blocked object-held"),
        (namespace("web"), "rbac.authorization.k8s.io/ClusterRole/web/a", "write Deleted; holds"),
        (namespace("default"), "", "blocked object-held"),
        (definition.clone(), "x.test/Gadget/default/g", "blocked object-held"),
        (definition, "x.test/Widget/default/g", "write Deleted; holds"),
    ] {
        let observed = Observed::Live {
            address: address(&object),
            live: stored(object.clone()).into(),
            records: vec![record_with(recorded)],
        };
        assert_eq!(outline(&step().assess(observed, &context())), expected, "{object} with {recorded:?}");
    }
}

#[test]
fn a_missing_type_is_looked_up_again_and_a_missing_object_is_left_to_the_watch() {
    let gone = Observed::Gone(address(&manifest("v1", "ConfigMap", "a")));
    for (observed, looks_again) in [(Observed::NoSuchType, true), (gone, false)] {
        let assessment = step().assess(observed, &context());
        assert_eq!(outline(&assessment), "holds");
        assert_eq!(
            (assessment.recheck_before_ready, assessment.recheck_at.is_some()),
            (looks_again, looks_again)
        );
    }
}

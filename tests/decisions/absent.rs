use super::*;
use crate::config::Target;
use crate::graph::Step;
use crate::steps::absent::{Absent, Observed};

/// `held` is the key of the one object that the site's apply steps have.
fn step(held: &str) -> Absent {
    let mut shared = load("", &[]).1;
    shared.keys = Arc::new([key(held)].into());
    Absent::new(Target::new(Some(&"thing/a".parse().unwrap()), None).unwrap(), &shared, |_| false)
}

#[test]
fn an_object_is_deleted_unless_an_apply_step_holds_it_or_something_in_it() {
    let map = |name| manifest("v1", "ConfigMap", name);
    let namespace = |name| manifest("v1", "Namespace", name);
    let definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "gadgets.x.test");
    let definition =
        with(definition, json!({ "spec": { "group": "x.test", "names": { "kind": "Gadget" } } }));
    for (object, held, expected) in [
        (map("a"), "/ConfigMap/default/a", "blocked object-held"),
        (map("a"), "/ConfigMap/other/a", "write Deleted; holds"),
        (map("a"), "/Secret/default/a", "write Deleted; holds"),
        (with(map("a"), terminating()), "/ConfigMap/default/a", "waits not-gone"),
        (namespace("web"), "/ConfigMap/web/a", "blocked object-held"),
        (namespace("web"), "rbac.authorization.k8s.io/ClusterRole/web/a", "write Deleted; holds"),
        (definition.clone(), "x.test/Gadget/default/g", "blocked object-held"),
        (definition, "x.test/Widget/default/g", "write Deleted; holds"),
    ] {
        let observed = Observed::Live {
            address: address(&object),
            live: stored(object.clone()).into(),
            inventory: Inventory::default(),
        };
        assert_eq!(outline(&step(held).assess(observed, &context())), expected, "{object} with {held:?}");
    }
}

#[test]
fn a_missing_type_is_looked_up_again_and_a_missing_object_is_left_to_the_watch() {
    let gone = Observed::Gone(address(&manifest("v1", "ConfigMap", "a")));
    for (observed, looks_again) in [(Observed::NoSuchType, true), (gone, false)] {
        let assessment = step("/Secret/default/a").assess(observed, &context());
        assert_eq!(outline(&assessment), "holds");
        assert_eq!(
            (assessment.recheck_before_ready, assessment.recheck_at.is_some()),
            (looks_again, looks_again)
        );
    }
}

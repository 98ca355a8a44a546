use super::*;
use crate::steps::apply::draft::Drafter;

const MAP: &str = "/ConfigMap/default/a";
const DROPPED: &str = "/ConfigMap/default/dropped";

/// The draft of `apply.a`, which has the ConfigMap `a`, once it has been applied in full.
fn draft(keys: &str, stored: &[(&str, Entry)]) -> Entries {
    let (_, shared) = load(&format!("[apply.a]\npath = 'm'\n{keys}"), &[manifest("v1", "ConfigMap", "a")]);
    let step = &shared.site.apply["a"];
    let drafter = Drafter {
        shared: &shared,
        step: "apply.a",
        bundle: &step.content,
        revision: step.table.revision,
        is_once: false,
    };
    let mut entries = drafter.entries_in(&inventory(Entries::from_iter(
        stored.iter().map(|(text, entry)| (key(text), entry.clone())),
    )));
    drafter.note_manifests(&mut entries);
    drafter.note_complete(&mut entries);
    entries
}

fn applied_by(step: &str) -> Entry {
    let noted = draft("", &[]).remove(&key(MAP)).unwrap();
    Entry { step: step.into(), completed_in: step.into(), applied: true, uid: "u1".into(), ..noted }
}

#[test]
fn an_object_keeps_all_that_is_known_of_it_when_it_moves_to_another_step() {
    assert_eq!(draft("", &[(MAP, applied_by("apply.old"))])[&key(MAP)], applied_by("apply.a"));
    let shared = draft("[apply.b]\npath = 'm'", &[(MAP, applied_by("apply.b"))]);
    assert_eq!(shared[&key(MAP)], applied_by("apply.b"));
}

#[test]
fn a_step_notes_as_dropped_only_its_own_objects() {
    let own = draft("", &[(DROPPED, applied_by("apply.a"))]);
    assert!(!own[&key(DROPPED)].is_desired() && own[&key(DROPPED)].uid == "u1");
    assert!(!draft("", &[(DROPPED, applied_by("apply.old"))]).contains_key(&key(DROPPED)));
}

#[test]
fn an_object_that_has_moved_out_of_a_step_is_its_new_steps_at_once() {
    let (_, shared) = load(
        "apply.a.remove = true\napply.b = { path = 'm', revision = 2 }",
        &[manifest("v1", "ConfigMap", "a")],
    );
    let drafter = Drafter {
        shared: &shared,
        step: "apply.a",
        bundle: &shared.site.apply["a"].content,
        revision: 0,
        is_once: false,
    };
    let mut entries = drafter.entries_in(&inventory([(key(MAP), applied_by("apply.a"))]));
    drafter.note_manifests(&mut entries);
    assert_eq!(entries[&key(MAP)], Entry { step: "apply.b".into(), revision: 2, ..applied_by("apply.a") });
}

#[test]
fn only_a_revision_that_is_raised_on_the_same_step_takes_an_object_back_from_drift() {
    for (keys, step, before, expected) in [
        ("revision = 2", "apply.a", 1, (2, true)),
        ("revision = 1", "apply.a", 1, (1, false)),
        ("revision = 0", "apply.a", 1, (0, false)),
        ("revision = 2", "apply.old", 1, (2, false)),
        ("[apply.b]\npath = 'm'\nrevision = 1", "apply.a", 1, (1, false)),
    ] {
        let entry = &draft(keys, &[(MAP, Entry { revision: before, ..applied_by(step) })])[&key(MAP)];
        assert_eq!((entry.revision, entry.reclaim), expected, "{keys} after {step} with {before}");
    }
}

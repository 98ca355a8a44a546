use super::*;
use crate::site::{Origin, Parts, RenderedWith};
use crate::template::facts::{Facts, Used};

/// The first word is the digest. `vN` is a version, `STEP=N` a revision, and `~DIGEST` what the files give with the
/// earlier facts.
fn offer(words: &str) -> Offer {
    let mut words = words.split(' ');
    let mut offer = Offer { digest: words.next().unwrap().into(), ..Offer::default() };
    for word in words {
        match (word.split_at(1), word.split_once('=')) {
            (_, Some((step, revision))) => _ = offer.revisions.insert(step.into(), revision.parse().unwrap()),
            (("v", version), _) => offer.version = version.parse().ok(),
            (("~", digest), _) => offer.other_renderings.push((facts("earlier"), Some(digest.into()))),
            _ => offer.is_idle = true,
        }
    }
    offer
}

fn facts(version: &str) -> Facts {
    [("version".into(), version.into())].into()
}

/// A site that has run these offers, each rendered with the earlier facts.
fn head(history: &[&str]) -> Head {
    let mut head = Head::default();
    for (Offer { digest, version, revisions, .. }, number) in
        history.iter().map(|words| offer(words)).zip(1..)
    {
        let facts = Some(RenderedWith { all: facts("earlier"), used: Used::default() });
        let origin = Origin::new("a test");
        let parts = Parts { prefix: digest.clone(), ..Parts::default() };
        let was_ready = number == 2;
        head.activate(
            Generation {
                number,
                digest,
                version,
                origin,
                time: String::new(),
                facts,
                was_ready,
                health: Default::default(),
                parts,
                rollout: None,
                is_rollback: false,
            },
            &revisions,
        );
    }
    head
}

/// With `!`, that has blocked the machine.
fn last_seen(digest: &str) -> Option<LastSeen> {
    let seen = LastSeen {
        digest: digest.trim_end_matches('!').into(),
        is_blocked: digest.ends_with('!'),
        ..LastSeen::default()
    };
    (!digest.is_empty()).then_some(seen)
}

#[test]
fn each_row_of_the_table_gives_its_ruling() {
    use Cause::*;
    use Ruling::*;
    let rows: &[(&[&str], &str, &str, Ruling)] = &[
        // The columns are the site's history, what the machine's files last gave, and what they give now.
        (&[], "", "a", Propose(NoSite)),
        (&[], "", "a idle", NothingToDo),
        (&["a", "b"], "", "b", NothingToDo),
        (&["a", "b"], "a!", "b", NothingToDo),
        (&["a", "b"], "", "c ~b", Propose(NewFacts)),
        (&["a", "b"], "", "c ~a", Outdated),
        // A version or revision above any that the site has had.
        (&["a"], "", "b v1", Propose(HigherVersionOrRevision)),
        (&["a v1.9"], "", "b v1.10", Propose(HigherVersionOrRevision)),
        (&["a v2"], "", "b v2", Outdated),
        (&["a v3", "b v1"], "", "c v2", Outdated),
        (&["a s=1"], "", "b s=2", Propose(HigherVersionOrRevision)),
        (&["a s=1 t=5"], "", "b s=2 t=5", Propose(HigherVersionOrRevision)),
        (&["a s=1"], "", "b s=1", Outdated),
        (&["a s=2"], "", "b s=1", Outdated),
        (&["a s=2", "b s=0"], "", "c s=1", Outdated),
        (&["a s=2"], "", "b renamed=2", Outdated),
        (&["a s=2"], "", "b renamed=3", Propose(HigherVersionOrRevision)),
        (&["a", "b"], "", "c v1 ~a", Outdated),
        // A current machine.
        (&["a"], "a", "b", Propose(Changed)),
        (&["a v1 s=1", "b v2 s=2"], "b", "a v1 s=1", Propose(Changed)),
        // One that is not.
        (&["a", "b"], "a", "c", Blocked),
        (&["a v1", "b v2"], "a", "c v2", Blocked),
        (&["a", "b"], "c!", "c", Blocked),
        (&["a v1", "b v2"], "a", "c v1", Outdated),
        (&["a", "b", "c"], "a", "b", Outdated),
        (&["a", "b"], "c!", "a", Outdated),
        (&["a", "b"], "a", "a", Outdated),
        (&["a", "b"], "c", "c", Outdated),
        (&["a", "b"], "c", "d ~c", Outdated),
        // A machine that the site has never seen.
        (&["a", "b"], "", "a", Outdated),
        (&["a", "b"], "", "c", Outdated),
    ];
    for (history, before, now, expected) in rows {
        assert_eq!(
            rule(&head(history), &offer(now), last_seen(before).as_ref()),
            *expected,
            "{now} after {before:?} on {history:?}"
        );
    }
}

#[test]
fn files_that_failed_their_trial_are_not_tried_again_and_leave_their_machine_current() {
    let mut head = head(&["a", "bad", "a"]);
    head.failed = [("bad".into(), "a".into()), ("older".into(), "z".into())].into();
    for (before, now, expected) in [
        ("a", "bad v9", Ruling::Outdated),
        ("bad", "mended", Ruling::Propose(Cause::Changed)),
        ("older", "mended", Ruling::Blocked),
    ] {
        assert_eq!(rule(&head, &offer(now), last_seen(before).as_ref()), expected, "{now} after {before}");
    }
}

#[test]
fn a_lower_version_or_files_that_have_run_before_go_back() {
    let head = head(&["a v1", "b v2", "c v2"]);
    let going_back = ["a v1", "b v2", "d v1", "d", "d v2", "d v3", "d v2 ~c", "d v2 ~b"]
        .map(|words| goes_back(&head, &offer(words)));
    assert_eq!(going_back, [true, true, true, true, false, false, false, true]);
    assert!(!goes_back(&Head::default(), &offer("a")));
}

#[test]
fn the_last_five_generations_and_the_last_ready_one_are_kept() {
    let head = head(&["a", "b", "c", "d", "e", "f", "g", "h", "i"]);
    assert_eq!(Vec::from_iter(head.generations.iter().map(|kept| kept.number)), [2, 5, 6, 7, 8, 9]);
    assert_eq!(["a.0", "b.0", "i.12", "i"].map(|part| head.needs_part(part)), [false, true, true, false]);
}

#[test]
fn a_machine_that_missed_a_new_fact_stays_current_and_its_files_have_not_changed() {
    let mut head = head(&["a"]);
    head.note_machine("m", last_seen("a").unwrap());
    head.note_rendered_again("a", "b");
    head.generations[0].digest = "b".into();
    let rulings = ["b ~a", "other-branch ~a", "edited ~edited"]
        .map(|words| rule(&head, &offer(words), head.machines.get("m")));
    assert_eq!(rulings, [Ruling::NothingToDo, Ruling::Outdated, Ruling::Propose(Cause::Changed)]);
}

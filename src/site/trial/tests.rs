use super::*;
use crate::site::Origin;

/// Each word is a step with its content, such as `a=1`. A `?` after it makes the step optional.
fn offer(words: &str) -> Offer {
    let step = |word: &str| {
        let step =
            OfferedStep { digest: word.trim_end_matches('?').into(), is_optional: word.ends_with('?') };
        (word[..1].to_owned(), step)
    };
    Offer {
        digest: words.into(),
        steps: words.split(' ').map(step).collect(),
        checks_health: true,
        ..Offer::default()
    }
}

fn names(words: &str) -> BTreeSet<String> {
    words.split_whitespace().map(str::to_owned).collect()
}

fn activate(head: &mut Head, offer: &Offer, reported_unhealthy: &str) {
    let generation = Generation {
        number: head.latest_number() + 1,
        digest: offer.digest.clone(),
        version: None,
        origin: Origin::new("push"),
        time: String::new(),
        facts: None,
        was_ready: false,
        health: head.health_record_for(offer, &names(reported_unhealthy)),
        parts: Default::default(),
        rollout: None,
        is_rollback: false,
    };
    head.activate(generation, &offer.revisions);
}

fn healthy(words: &str) -> Head {
    let mut head = Head::default();
    activate(&mut head, &offer(words), "");
    head.note_healthy(&offer(words).steps.into_keys().collect(), true);
    head
}

fn on_trial(head: &Head) -> BTreeSet<String> {
    head.active().unwrap().health.trial.clone().map(|trial| trial.steps).unwrap_or_default()
}

fn failure() -> Failure {
    Failure { step: "health.a".into(), cause: "no such image".into() }
}

#[test]
fn only_the_required_steps_that_changed_and_were_not_ill_are_on_trial() {
    for (words, reported_unhealthy, expected) in [
        ("a=2 b=1", "", "a"),
        ("a=2 b=2 c=1", "", "a b c"),
        ("a=1", "", ""),
        ("a=2? b=1", "", ""),
        ("a=2 b=2", "b", "a"),
    ] {
        let mut head = healthy("a=1 b=1");
        activate(&mut head, &offer(words), reported_unhealthy);
        assert_eq!(on_trial(&head), names(expected), "{words}");
    }
}

#[test]
fn there_is_no_trial_without_a_healthy_generation_or_with_health_off() {
    let mut never_healthy = Head::default();
    for words in ["a=1", "a=2"] {
        activate(&mut never_healthy, &offer(words), "");
        assert!(!never_healthy.active().unwrap().is_on_trial());
        assert!(!never_healthy.active().unwrap().allows_prune("a"));
    }

    let mut unchecked = healthy("a=1");
    activate(&mut unchecked, &Offer { checks_health: false, ..offer("a=2") }, "");
    assert!(!unchecked.active().unwrap().is_on_trial() && unchecked.active().unwrap().allows_prune("a"));
}

#[test]
fn a_newer_generation_takes_over_the_steps_that_the_one_on_trial_has_made_ill() {
    let mut head = healthy("a=1 b=1");
    activate(&mut head, &offer("a=2 b=1"), "");
    activate(&mut head, &offer("a=2 b=2"), "a");
    assert_eq!(on_trial(&head), names("a b"));
    assert!(!head.generations[1].is_on_trial());
}

#[test]
fn no_step_prunes_during_a_trial_or_after_a_failure_and_an_ill_one_not_until_it_is_healthy() {
    let mut head = healthy("a=1 b=1 c=1");
    activate(&mut head, &offer("a=2 b=2 c=1"), "b");
    let pruning = |head: &Head| ["a", "b", "c"].map(|step| head.active().unwrap().allows_prune(step));
    assert_eq!(pruning(&head), [false; 3]);
    head.note_failure(&failure());
    assert_eq!(pruning(&head), [false; 3]);
    head.note_healthy(&names("a"), true);
    assert_eq!(pruning(&head), [true, false, true]);
    head.note_healthy(&names("b"), false);
    assert_eq!(pruning(&head), [true; 3]);
}

#[test]
fn files_count_as_failed_until_their_generation_turns_healthy() {
    let mut head = healthy("a=1");
    activate(&mut head, &offer("a=2"), "");
    head.note_failure(&failure());
    assert_eq!(head.failed["a=2"], "a=1");
    assert_eq!(head.active().unwrap().failure().unwrap().cause, "no such image");
    head.note_healthy(&names("a"), true);
    assert!(head.failed.is_empty() && head.active().unwrap().failure().is_none());
}

#[test]
fn the_last_healthy_generation_outlasts_any_number_of_failed_ones() {
    let mut head = healthy("a=0");
    (1..20).for_each(|number| activate(&mut head, &offer(&format!("a={number}")), ""));
    activate(&mut head, &offer("a=0 b=1"), "");
    assert_eq!((head.last_healthy().unwrap().number, on_trial(&head)), (1, names("b")));
}

#[test]
fn the_stored_time_never_goes_back() {
    let mut head = healthy("a=1");
    activate(&mut head, &offer("a=2"), "");
    [60, 30].into_iter().for_each(|seconds| head.note_trial_time(seconds));
    assert_eq!(head.active().unwrap().health.trial.as_ref().unwrap().seconds, 60);
}

#[test]
fn what_a_failed_generation_broke_is_not_taken_for_unhealthy_before_its_second_try() {
    use crate::scheduling::report::SiteReport;
    for (history, expected) in [("a b:failed a:rollback", ""), ("a b", "apply.a"), ("a b c", "apply.a")] {
        let report = SiteReport {
            unhealthy: vec!["apply.a".into()],
            ..SiteReport::new(2, None, String::new(), Vec::new())
        };
        let node = Rc::new(Node { site: Some(report.into()), ..Node::sketch("n") });
        assert_eq!(Head::sketch(history).unhealthy_by_reports(&[node]), names(expected), "{history}");
    }
}

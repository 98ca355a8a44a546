use super::*;
use crate::config::Span;
use crate::health::Health;
use crate::steps::health::decide::HealthTimer;
use crate::steps::health::observe::{CheckedObject, Observed, RolloutProgress};

fn timer() -> HealthTimer {
    HealthTimer::new(Span(Duration::from_secs(60)), false)
}

fn checked(kind: &str, name: &str, health: Health) -> CheckedObject {
    let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    CheckedObject::new(address(&manifest(api_version, kind, name)), health)
}

fn lagging() -> Health {
    Health::InProgress("it lags".into())
}

fn before_ready(health: Health) -> Observed {
    Observed { objects: vec![checked("Deployment", "a", health)], ..Observed::default() }
}

fn after_ready(health: Health) -> Observed {
    Observed { is_condition_true: true, has_been_ready: true, ..before_ready(health) }
}

fn having_held() -> Context {
    Context { has_held: true, ..context() }
}

#[test]
fn before_ready_each_health_gives_its_assessment_at_once() {
    for (kind, health, expected) in [
        ("Deployment", Health::Healthy, "holds"),
        ("Deployment", lagging(), "waits unhealthy"),
        ("Widget", Health::Failed("it is stalled".into()), "blocked health-failed"),
        ("Job", Health::Failed("it has failed".into()), "blocked job-failed"),
    ] {
        let observed = Observed { objects: vec![checked(kind, "a", health)], ..Observed::default() };
        assert_eq!(outline(&timer().assess(observed, &having_held())), expected, "{kind}");
    }
}

#[test]
fn after_ready_an_object_may_be_unhealthy_for_the_grace_which_starts_anew_once_it_was_healthy() {
    let (mut timer, start) = (timer(), having_held());
    for (second, health, expected) in [
        (0, lagging(), "holds"),
        (59, lagging(), "holds"),
        (60, lagging(), "waits unhealthy"),
        (61, Health::Healthy, "holds"),
        (100, lagging(), "holds"),
        (160, lagging(), "waits unhealthy"),
    ] {
        let is_unhealthy = health != Health::Healthy;
        let assessment = timer.assess(after_ready(health), &later(&start, second));
        assert_eq!(outline(&assessment), expected, "after {second} s");
        assert_eq!(assessment.unhealthy, usize::from(is_unhealthy));
        assert_eq!(assessment.recheck_at.is_some(), is_unhealthy && expected == "holds");
    }
}

#[test]
fn a_rollout_that_updates_another_pod_gets_the_grace_anew_but_one_that_replaces_a_pod_does_not() {
    let (mut timer, start) = (timer(), having_held());
    for (second, generation, updated_pods, expected) in [
        (0, 1, 3, "holds"),
        (1, 2, 1, "holds"),
        (50, 2, 2, "holds"),
        (80, 2, 1, "holds"),
        (109, 2, 2, "holds"),
        (110, 2, 2, "waits unhealthy"),
    ] {
        let mut observed = after_ready(lagging());
        observed.objects[0].rollout = RolloutProgress { generation, updated_pods };
        assert_eq!(outline(&timer.assess(observed, &later(&start, second))), expected, "after {second} s");
    }
}

#[test]
fn the_grace_never_leads_to_a_new_claim_of_ready() {
    let restarted = Observed { has_been_ready: false, ..after_ready(lagging()) };
    let withdrawn = Observed { is_condition_true: false, ..after_ready(lagging()) };
    for observed in [restarted, withdrawn] {
        assert_eq!(outline(&timer().assess(observed, &having_held())), "waits unhealthy");
    }
}

#[test]
fn a_progress_deadline_counts_once_we_have_waited_as_long() {
    let (mut timer, start) = (timer(), context());
    for (second, expected) in
        [(0, "waits unhealthy"), (9, "waits unhealthy"), (10, "blocked progress-deadline")]
    {
        let health = Health::PastDeadline("it lags".into(), Duration::from_secs(10));
        assert_eq!(outline(&timer.assess(before_ready(health), &later(&start, second))), expected);
    }
}

#[test]
fn the_reason_names_the_object_whose_root_cause_is_known_and_counts_the_others() {
    let mut objects = ["a", "b", "c"].map(|name| checked("Deployment", name, lagging()));
    objects[1].root_cause = crate::graph::RootCause::new("no such image".into(), "correct its name");
    let observed = Observed { objects: objects.into(), ..Observed::default() };
    let AssessedState::Unmet(reason) = timer().assess(observed, &context()).state else { panic!("it holds") };
    assert_eq!(
        reason.text(),
        "deployment/default/b (and 2 more objects): it lags; no such image; correct its name"
    );
    assert_eq!(reason.objects.len(), 3);
}

fn without_probe(health: Health, observed: fn(Health) -> Observed) -> Observed {
    let mut observed = observed(health);
    observed.objects[0].lacks_probe = true;
    observed
}

#[test]
fn pods_without_a_probe_must_stay_up_for_ten_seconds_once_they_were_down_or_their_step_has_changed() {
    let start = context();
    for (has_changed, expected) in [(false, "holds"), (true, "waits settling")] {
        let mut timer = HealthTimer::new(Span(Duration::from_secs(60)), has_changed);
        for (second, health, expected) in [
            (0, Health::Healthy, expected),
            (9, Health::Healthy, expected),
            (10, Health::Healthy, "holds"),
            (11, lagging(), "waits unhealthy"),
            (12, Health::Healthy, "waits settling"),
            (15, lagging(), "waits unhealthy"),
            (16, Health::Healthy, "waits settling"),
            (25, Health::Healthy, "waits settling"),
            (26, Health::Healthy, "holds"),
            (27, Health::Healthy, "holds"),
        ] {
            let assessment = timer.assess(without_probe(health, before_ready), &later(&start, second));
            assert_eq!(outline(&assessment), expected, "after {second} s");
            assert_eq!(assessment.recheck_at.is_some(), expected == "waits settling");
        }
    }
}

#[test]
fn a_crash_loop_without_a_probe_does_not_start_the_grace_anew() {
    let (mut timer, start) = (timer(), having_held());
    for (second, health, expected) in [
        (0, lagging(), "holds"),
        (40, Health::Healthy, "holds"),
        (43, lagging(), "holds"),
        (60, lagging(), "waits unhealthy"),
    ] {
        let assessment = timer.assess(without_probe(health, after_ready), &later(&start, second));
        assert_eq!(outline(&assessment), expected, "after {second} s");
    }
}

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::graph::{PeerStatus, Reason, ReasonKind, State};
use crate::site::health_record::{HealthRecord, Trial};
use crate::site::{Generation, Origin};
use crate::steps::trial::judge::{Judge, StepHealth, Verdict};

const STEP: &str = "apply.a";

/// One agent's judge, with a timeout of 100 s, and the generation as the head has it.
struct Case {
    judge: Judge,
    generation: Generation,
    start: Context,
}

impl Case {
    fn new(stored_seconds: u64) -> Self {
        let (config, _) = load("health = { timeout = '100s', grace = '20s' }", &[]);
        let steps = BTreeSet::from([STEP.to_owned()]);
        let trial = Some(Trial { steps: steps.clone(), seconds: stored_seconds });
        let generation = Generation {
            number: 2,
            digest: "two".into(),
            version: None,
            origin: Origin::new("push"),
            time: String::new(),
            facts: None,
            was_ready: false,
            health: HealthRecord { trial, unproven: steps.clone(), ..HealthRecord::default() },
            parts: Default::default(),
            rollout: None,
            is_rollback: false,
        };
        let start = Context::new(Trigger::Retry);
        Self { judge: Judge::new(&config.settings.health, steps), generation, start }
    }

    /// It stores the trial's time and reads again, as the step would. It returns `waits`, `passed` or the step that failed.
    fn at(&mut self, second: u64, own: &PeerStatus, companion: &PeerStatus) -> String {
        let companion = Some((companion.clone(), format!("health.{STEP}")));
        let steps = BTreeMap::from([(STEP.to_owned(), StepHealth::new(STEP, own.clone(), companion))]);
        loop {
            match self.judge.decide(&self.generation, &steps, &later(&self.start, second)) {
                Verdict::NoteTime(seconds) => {
                    self.generation.health.trial.as_mut().unwrap().seconds = seconds
                }
                Verdict::Healthy { has_passed, .. } => {
                    return if has_passed { "passed" } else { "proven" }.into();
                }
                Verdict::Failed(failure) => return failure.step,
                Verdict::Wait(_) => match self.judge.step_to_confirm() {
                    Some(step) => self.judge.note_relisted(step),
                    None => return "waits".into(),
                },
            }
        }
    }
}

fn holding() -> PeerStatus {
    PeerStatus { state: State::Satisfied, reason: None, is_settled: true }
}

fn unmet(reason: Reason) -> PeerStatus {
    let state = if reason.kind.blocks() { State::Blocked } else { State::Waiting };
    PeerStatus { state, reason: Some(reason), is_settled: true }
}

fn unhealthy() -> PeerStatus {
    unmet(ReasonKind::Waiting.reason("unhealthy", "it lags", "wait"))
}

fn blocked(code: &'static str) -> PeerStatus {
    unmet(ReasonKind::Blocked.reason(code, "it is stuck", "mend it"))
}

#[test]
fn each_state_of_a_step_and_its_companion_gives_its_verdict_at_once_and_after_the_timeout() {
    let (pending, unsettled) = (PeerStatus::default(), PeerStatus { is_settled: false, ..holding() });
    let unreachable = unmet(refusal("broken").into());
    for (row, (own, companion, expected)) in [
        (holding(), holding(), ["passed", "passed"]),
        (holding(), unsettled.clone(), ["waits", "waits"]),
        (unsettled, holding(), ["waits", "waits"]),
        (holding(), unhealthy(), ["waits", "health.apply.a"]),
        (holding(), blocked("job-failed"), ["health.apply.a", "health.apply.a"]),
        (holding(), PeerStatus { is_settled: false, ..blocked("job-failed") }, ["waits", "waits"]),
        (blocked("write-invalid"), pending.clone(), ["apply.a", "apply.a"]),
        (blocked("object-exists"), pending.clone(), ["waits", "apply.a"]),
        (blocked("change-undone"), pending.clone(), ["waits", "apply.a"]),
        (unreachable.clone(), pending.clone(), ["waits", "apply.a"]),
        (holding(), unreachable, ["waits", "waits"]),
        (pending.clone(), pending, ["waits", "waits"]),
    ]
    .into_iter()
    .enumerate()
    {
        let mut case = Case::new(0);
        assert_eq!([0, 100].map(|second| case.at(second, &own, &companion)), expected, "row {row}");
    }
}

#[test]
fn an_agent_goes_on_from_the_stored_time_but_waits_for_the_grace_itself() {
    for (stored, end) in [(0, 100), (50, 50), (95, 20), (u64::MAX, 20)] {
        let mut case = Case::new(stored);
        let verdicts = [0, end - 1, end].map(|second| case.at(second, &holding(), &unhealthy()));
        assert_eq!(verdicts, ["waits", "waits", "health.apply.a"], "with {stored} s stored");
    }
}

#[test]
fn the_time_in_which_a_step_waits_for_one_that_is_not_on_trial_does_not_count() {
    let (mut case, pending) = (Case::new(0), PeerStatus::default());
    assert_eq!([0, 500].map(|second| case.at(second, &pending, &pending)), ["waits", "waits"]);
    let verdicts = [500, 599, 600].map(|second| case.at(second, &holding(), &unhealthy()));
    assert_eq!(verdicts, ["waits", "waits", "health.apply.a"]);
}

#[test]
fn the_time_in_which_the_api_was_down_does_not_count() {
    let mut case = Case::new(0);
    case.at(0, &holding(), &unhealthy());
    case.start.trigger = Trigger::Start;
    assert_eq!(case.at(500, &holding(), &unhealthy()), "waits");
    assert_eq!(case.generation.health.trial.unwrap().seconds, 0);
}

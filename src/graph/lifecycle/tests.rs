use std::rc::Rc;

use super::*;
use crate::change::Write;
use crate::change::apply_request::{ApplyRequest, Purpose};
use crate::clock;
use crate::scheduling::node::Node;
use crate::site::generation::{Upkeep, UpkeepOf};

fn refused(code: u16) -> Error {
    crate::api::request::Request::get("write".into(), String::new()).refused(code, b"")
}

fn untaint(node: &str) -> Change {
    Change::node(&Rc::new(Node::sketch(&format!("{node} x:NoSchedule"))), Node::sketch(node)).unwrap()
}

fn event(word: &str) -> Event {
    let node = String::from("n");
    match word {
        "start" => Event::Start,
        "lost" => Event::DependencyLost,
        "restart" => Event::Restart,
        "wake" => Event::Wake,
        "read-failed" => Event::ReadFailed(refused(500).into()),
        "holds" => Event::Decided(Decision::Holds(node)),
        "done" => Event::Decided(Decision::Done(node)),
        "two-changes" => Event::Decided(Decision::Write(vec![untaint("a"), untaint("b")])),
        "two-waves" => {
            let waves = [("a", 0), ("b", 0), ("c", 1)].map(|(name, wave)| {
                let request = ApplyRequest::new(&().into(), None, Purpose::Create);
                Change { write: Write::Apply { request, wave }, ..untaint(name) }
            });
            Event::Decided(Decision::Write(waves.into()))
        }
        "record" => {
            let write = Write::Store {
                transaction: Rc::new(UpkeepOf(Default::default(), Upkeep::ResetVersion)),
                goal: String::new(),
            };
            Event::Decided(Decision::Write(vec![Change { write, diff: Vec::new(), ..untaint("r") }]))
        }
        "waits" => Event::Decided(Decision::Unmet(ReasonKind::Waiting.reason("node-unmarked", "", ""))),
        "settles" => Event::Decided(Decision::Unmet(ReasonKind::Settling.reason("settling", "", ""))),
        "blocks" => {
            Event::Decided(Decision::Unmet(ReasonKind::Blocked.reason("openshift-enforces-taint", "", "")))
        }
        "fails" => Event::Decided(Decision::Unmet(refused(500).into())),
        "expired" => Event::Decided(Decision::Unmet(refused(401).into())),
        "worker" => Event::Decided(Decision::Unmet(Error::Worker.into())),
        "wrote" => Event::Written(Ok(())),
        "paused" => Event::Written(Err(Reason::node_paused(&node))),
        "write-failed" => Event::Written(Err(refused(500).into())),
        "invalid" => Event::Written(Err(Error::Invalid(refused(422).into()).into())),
        _ => panic!("no event {word}"),
    }
}

/// A machine that is fed one event a second.
struct Walk {
    phase: Phase,
    effect: Option<Effect>,
    start: Instant,
    now: Instant,
}

impl Walk {
    fn through(events: &str) -> Self {
        let start = clock::now();
        let mut walk = Self { phase: Phase::Pending, effect: None, start, now: start };
        for word in events.split_whitespace() {
            walk.now += Duration::from_secs(1);
            (walk.phase, walk.effect) =
                walk.phase.next(event(word), Tick { now: walk.now, retry_policy: Policy::REQUEST });
        }
        walk
    }

    fn phase(&self) -> String {
        let known = match self.phase.known() {
            None | Some(Known::Nothing) => String::new(),
            Some(Known::Holds(_)) => " holds".into(),
            Some(Known::Changing { .. }) => " changing".into(),
            Some(Known::Failing(reason, _)) => format!(" failing {}", reason.code),
            Some(Known::Unmet(reason)) => format!(" unmet {}", reason.code),
        };
        let name = match self.phase {
            Phase::Pending => "Pending",
            Phase::Deciding(_) => "Deciding",
            Phase::Writing(..) => "Writing",
            Phase::Idle(_) => "Idle",
            Phase::Done(_) => "Done",
        };
        format!("{name}{known}")
    }

    fn effect(&self) -> String {
        match &self.effect {
            None => String::new(),
            Some(Effect::Decide(trigger)) => format!("decide {trigger:?}"),
            Some(Effect::Write(wave)) => {
                format!("write {}", wave.iter().map(|change| &*change.object.name).collect::<String>())
            }
            Some(Effect::Watch { .. }) => "watch".into(),
            Some(Effect::Retry { pause, not_before: at }) => {
                format!("retry {:?}", at.map_or(*pause, |at| at - self.now))
            }
            Some(Effect::Stop) => "stop".into(),
            Some(Effect::Exit(_)) => "exit".into(),
        }
    }
}

#[test]
fn each_history_ends_in_its_phase_and_effect() {
    for (events, phase, effect) in [
        ("start", "Deciding", "decide Start"),
        ("start holds", "Idle holds", "watch"),
        ("start holds wake", "Deciding holds", "decide Recheck"),
        ("start waits", "Idle unmet node-unmarked", "watch"),
        ("start waits wake", "Deciding unmet node-unmarked", "decide Retry"),
        ("start worker", "Idle unmet not-control-plane", "exit"),
        // Done outlasts a dependency, but not its cluster.
        ("start done", "Done", "stop"),
        ("start done lost", "Done", ""),
        ("start done restart", "Pending", "stop"),
        // Failures back off until the step answers.
        ("start fails", "Idle failing api-error", "retry 50ms"),
        ("start fails wake fails", "Idle failing api-error", "retry 75ms"),
        ("start fails wake holds wake fails", "Idle failing api-error", "retry 50ms"),
        ("start expired", "Idle failing api-unauthorized", "retry 500ms"),
        ("start holds wake read-failed", "Deciding failing api-error", ""),
        // Every change is tried, and the step is asked again if any got through.
        ("start two-changes", "Writing changing", "write a"),
        ("start two-changes wrote", "Writing changing", "write b"),
        ("start two-changes wrote wrote", "Deciding changing", "decide Written"),
        ("start two-changes write-failed", "Writing failing api-error", "write b"),
        ("start two-changes write-failed wrote", "Deciding failing api-error", "decide Written"),
        ("start fails wake two-changes wrote", "Writing changing", "write b"),
        ("start two-changes paused", "Writing changing", "write b"),
        // A wave goes out at once, and the next one only after all of it.
        ("start two-waves", "Writing changing", "write ab"),
        ("start two-waves wrote", "Writing changing", ""),
        ("start two-waves wrote write-failed", "Writing failing api-error", "write c"),
        ("start holds wake record", "Writing holds", "write r"),
        // Otherwise the gravest setback counts.
        ("start two-changes paused paused", "Idle unmet node-paused", "watch"),
        ("start two-changes write-failed paused", "Idle failing api-error", "retry 50ms"),
        ("start two-changes write-failed invalid", "Idle unmet write-invalid", "retry 60s"),
        (
            "start two-changes invalid invalid wake two-changes invalid",
            "Writing unmet write-invalid",
            "write b",
        ),
        // A write that outlasts its decision starts nothing.
        ("start two-changes lost", "Pending", "stop"),
        ("start two-changes lost wrote", "Pending", ""),
    ] {
        let walk = Walk::through(events);
        assert_eq!((&*walk.phase(), &*walk.effect()), (phase, effect), "{events}");
    }
}

#[test]
fn a_wait_counts_against_the_node_at_once_and_a_failure_after_five_seconds() {
    for (events, second) in [
        ("start", None),
        ("start holds", None),
        ("start settles", None),
        ("start waits", Some(2)),
        ("start blocks", Some(2)),
        ("start fails", Some(7)),
        ("start fails wake fails", Some(7)),
        ("start two-changes", Some(7)),
        ("start two-changes write-failed wrote two-changes write-failed", Some(7)),
    ] {
        let walk = Walk::through(events);
        let counts = walk.phase.counts_from(walk.now).map(|at| (at - walk.start).as_secs());
        assert_eq!(counts, second, "{events}");
    }
}

#[test]
fn only_a_decision_makes_a_step_hold_and_no_working_phase_is_entered_without_work() {
    let words =
        "start lost restart wake read-failed holds done two-changes waits blocks fails wrote paused invalid";
    let words: Vec<_> = words.split(' ').collect();
    let holds = |walk: &Walk| walk.phase().contains("holds") || walk.phase() == "Done";
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut events = String::new();
        for _ in 0..30 {
            let (before, word) = (Walk::through(&events), *rng.choice(&words).unwrap());
            events = format!("{events} {word}");
            let after = Walk::through(&events);
            assert!(holds(&before) || !holds(&after) || ["holds", "done"].contains(&word), "{events}");
            let has_moved = std::mem::discriminant(&before.phase) != std::mem::discriminant(&after.phase);
            assert!(!has_moved || after.effect.is_some(), "{events}");
        }
    }
}

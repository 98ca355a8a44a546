use std::rc::Rc;

use super::*;
use crate::graph::Step;
use crate::site::SiteStep;
use crate::steps::apply_step::ApplyStep;
use crate::steps::patch::comparison::{Comparer, Comparison};
use crate::steps::patch::restart::ObservedRestart;
use crate::steps::patch::{LiveTarget, Patch, Target};

const TABLE: &str = "[patch.p]\nresource = 'configmap/a'\npatch.data.k = 'ours'\n";
const RESTART: &str = "restart = ['deployment/d']\n";
const FOLDED: &str = "[apply.a]\npath = 'm'\n";

fn map(value: &str) -> Value {
    with(manifest("v1", "ConfigMap", "a"), json!({ "data": { "k": value } }))
}

fn step(keys: &str) -> Patch {
    let (_, shared) = load(&format!("{TABLE}{keys}"), &[map("manifest")]);
    let SiteStep { table, content } = &shared.site.patch["p"];
    Patch::new("patch.p", table, content, &shared, &Arc::default(), ApplyStep::named(&shared.site, "apply.a"))
}

/// `dry_run` is the value of `data.k` that the server would store, or the name of its refusal.
fn target(live: Value, dry_run: Result<&str, &str>, restart: ObservedRestart) -> LiveTarget {
    let (_, shared) = load(TABLE, &[]);
    let address = address(&live);
    let live = Rc::new(stored(live));
    let request = Comparer::new(&shared.site.patch["p"].content, false).request(&address, &live);
    let result = dry_run.map(|value| Object(with(live.0.clone(), map(value)))).map_err(refusal);
    LiveTarget {
        comparison: Comparison {
            address,
            live,
            dry_run: request.map(|request| (request, result)),
            fit: Ok(crate::manifests::Fit::Yes),
        },
        edit_log: None,
        is_paused_node: false,
        delay: None,
        recorder: None,
        restart,
    }
}

fn live(value: &str, dry_run: Result<&str, &str>) -> Target {
    Target::Live(target(map(value), dry_run, ObservedRestart::default()).into())
}

#[test]
fn each_state_of_the_object_gives_its_assessment() {
    let object = || address(&map(""));
    let paused =
        LiveTarget { is_paused_node: true, ..target(map("theirs"), Ok("ours"), ObservedRestart::default()) };
    let rows = [
        ("", Target::TypeNotServed, "waits type-not-served"),
        ("", Target::Absent(object()), "waits object-absent"),
        ("", live("ours", Ok("ours")), "holds"),
        ("", live("theirs", Ok("ours")), "write Patched; holds"),
        ("", live("theirs", Ok("theirs")), "blocked change-dropped"),
        ("", live("theirs", Err("invalid")), "blocked write-invalid"),
        ("", live("theirs", Err("denied")), "waits api-forbidden"),
        ("", live("theirs", Err("forbidden")), "defer Patched; delay api-forbidden; holds"),
        ("", Target::Live(paused.into()), "waits node-paused"),
        (FOLDED, Target::Planned, "holds"),
        (FOLDED, Target::Absent(object()), "holds"),
        (FOLDED, Target::TypeNotServed, "delay type-not-served; holds"),
        (FOLDED, live("ours", Ok("ours")), "holds"),
        (FOLDED, live("theirs", Ok("ours")), "write Patched; holds"),
    ];
    for (row, (keys, target, expected)) in rows.into_iter().enumerate() {
        assert_eq!(outline(&step(keys).assess(target, &context())), expected, "row {row}");
    }
}

#[test]
fn a_field_that_the_server_would_not_store_blocks_the_step() {
    let mut target = target(map("theirs"), Ok("ours"), ObservedRestart::default());
    target.comparison.dry_run.as_mut().unwrap().1 = Ok(stored(manifest("v1", "ConfigMap", "a")));
    assert_eq!(outline(&step("").assess(Target::Live(target.into()), &context())), "blocked change-dropped");
}

fn token(token: &str) -> Value {
    json!({ "metadata": { "annotations": { "nodestrap/restart.p": token } } })
}

/// The tokens are those of the patched object, of the workload's pods, and of a fresh list if one was sent.
fn restarting(value: &str, on_object: &str, on_pods: &str, on_fresh: Option<&str>) -> Target {
    let workload =
        with(manifest("apps/v1", "Deployment", "d"), json!({ "spec": { "template": token(on_pods) } }));
    let restart = ObservedRestart {
        workloads: vec![(address(&workload), Ok(Some(stored(workload))))],
        fresh_target: on_fresh.map(|on_fresh| match on_fresh {
            "forbidden" => Err(refusal(on_fresh)),
            _ => Ok(vec![stored(with(map(value), token(on_fresh))).into()]),
        }),
    };
    Target::Live(target(with(map(value), token(on_object)), Ok("ours"), restart).into())
}

#[test]
fn a_restart_follows_only_a_patch_that_has_held_and_ends_by_removing_its_token() {
    for (target, expected) in [
        (restarting("theirs", "t0", "t0", None), "write Patched; defer Restarted; holds"),
        (restarting("theirs", "t1", "t0", Some("forbidden")), "write Patched; defer Restarted; holds"),
        (restarting("ours", "t1", "t0", Some("forbidden")), "waits api-forbidden"),
        (restarting("ours", "t1", "t0", None), "defer Restarted; delay restart-due; holds"),
        (restarting("ours", "t1", "t0", Some("t2")), "defer Restarted; delay restart-due; holds"),
        (restarting("ours", "t1", "t0", Some("t1")), "write Restarted; holds"),
        (restarting("ours", "t1", "t1", Some("t1")), "write Recorded; holds"),
    ] {
        assert_eq!(outline(&step(RESTART).assess(target, &context())), expected);
    }
}

#[test]
fn a_patch_that_is_made_again_and_again_must_hold_ever_longer() {
    let mut step = step(RESTART);
    let start = context();
    let waits = [("a", 0), ("a", 1), ("b", 10), ("c", 20), ("d", 60), ("e", 130), ("f", 1000)].map(
        |(token, second)| {
            let context = later(&start, second);
            let assessment = step.assess(restarting("ours", token, "", None), &context);
            (assessment.recheck_at.unwrap() - context.now).as_secs()
        },
    );
    assert_eq!(waits, [2, 1, 8, 32, 60, 60, 2]);
}

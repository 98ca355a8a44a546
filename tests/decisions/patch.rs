use std::rc::Rc;

use super::*;
use crate::graph::Step;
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
    let (config, content, applies) = load(&format!("{TABLE}{keys}"), &[map("manifest")]);
    Patch::new(
        "patch.p",
        &config.settings.patch["p"],
        &content.patches["p"],
        &Arc::default(),
        applies.by_name.get("apply.a"),
    )
}

/// `dry_run` is the value of `data.k` that the server would store, or the name of its refusal.
fn target(live: Value, dry_run: Result<&str, &str>, restart: ObservedRestart) -> LiveTarget {
    let (_, content, _) = load(TABLE, &[]);
    let address = address(&live);
    let live = Rc::new(stored(live));
    let request = Comparer::new(&content.patches["p"].clone().into(), false).request(&address, &live);
    let result = dry_run.map(|value| Object(with(live.0.clone(), map(value)))).map_err(refusal);
    LiveTarget {
        comparison: Comparison { address, live, dry_run: request.map(|request| (request, result)) },
        is_paused_node: false,
        restart,
    }
}

fn live(value: &str, dry_run: Result<&str, &str>) -> Target {
    Target::Live(target(map(value), dry_run, ObservedRestart::default()).into())
}

fn assess(step: &mut Patch, record_state: &str, target: Target, context: &Context) -> Assessment {
    let record = Record { complete: record_state != "absent", ever_complete: true, ..Record::default() };
    step.assess((snapshot(record_state, &record), target), context)
}

#[test]
fn each_state_of_the_object_and_the_record_gives_its_assessment() {
    let object = || address(&map(""));
    let paused =
        LiveTarget { is_paused_node: true, ..target(map("theirs"), Ok("ours"), ObservedRestart::default()) };
    let rows = [
        ("", "absent", Target::Unread, "write Recorded; changing"),
        ("", "stored", Target::Failed(refusal("broken").into()), "waits api-error"),
        ("", "stored", Target::TypeNotServed, "waits type-not-served"),
        ("", "stored", Target::Absent(object()), "waits object-absent"),
        ("", "stored", Target::Standby(None), "holds"),
        ("", "stored", Target::Standby(Some(object().to_string())), "waits version-superseded"),
        ("", "stored", live("ours", Ok("ours")), "holds"),
        ("", "absent", live("ours", Ok("ours")), "write Recorded; holds"),
        ("", "stored", live("theirs", Ok("ours")), "write Patched; holds"),
        ("", "stored", live("theirs", Ok("theirs")), "blocked change-dropped"),
        ("", "stored", live("theirs", Err("invalid")), "blocked write-invalid"),
        ("", "stored", live("theirs", Err("denied")), "waits api-forbidden"),
        ("", "stored", live("theirs", Err("forbidden")), "defer Patched; delay api-forbidden; holds"),
        ("", "stored", Target::Live(paused.into()), "waits node-paused"),
        ("", "damaged", live("theirs", Ok("ours")), "blocked record-unreadable"),
        ("", "damaged", live("ours", Ok("ours")), "holds"),
        ("", "forbidden", live("theirs", Ok("ours")), "write Patched; holds"),
        (FOLDED, "stored", Target::Unread, "holds"),
        (FOLDED, "stored", Target::Absent(object()), "holds"),
        (FOLDED, "stored", Target::TypeNotServed, "delay type-not-served; holds"),
        (FOLDED, "absent", live("ours", Ok("ours")), "holds"),
        (FOLDED, "stored", live("theirs", Ok("ours")), "write Patched; holds"),
    ];
    for (row, (keys, record_state, target, expected)) in rows.into_iter().enumerate() {
        assert_eq!(
            outline(&assess(&mut step(keys), record_state, target, &context())),
            expected,
            "row {row}"
        );
    }
}

#[test]
fn a_field_that_the_server_would_not_store_blocks_the_step() {
    let mut target = target(map("theirs"), Ok("ours"), ObservedRestart::default());
    target.comparison.dry_run.as_mut().unwrap().1 = Ok(stored(manifest("v1", "ConfigMap", "a")));
    assert_eq!(
        outline(&assess(&mut step(""), "stored", Target::Live(target.into()), &context())),
        "blocked change-dropped"
    );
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
        assert_eq!(outline(&assess(&mut step(RESTART), "stored", target, &context())), expected);
    }
}

#[test]
fn a_patch_that_is_made_again_and_again_must_hold_ever_longer() {
    let mut step = step(RESTART);
    let start = context();
    let waits = [("a", 0), ("a", 1), ("b", 10), ("c", 20), ("d", 60), ("e", 130), ("f", 1000)].map(
        |(token, second)| {
            let context = later(&start, second);
            let assessment = assess(&mut step, "stored", restarting("ours", token, "", None), &context);
            (assessment.recheck_at.unwrap() - context.now).as_secs()
        },
    );
    assert_eq!(waits, [2, 1, 8, 32, 60, 60, 2]);
}

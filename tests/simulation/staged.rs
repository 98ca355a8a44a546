//! Scenarios for faults that few seeds reach. Each runs with several seeds for its latencies.

use super::scenario::Action::{self, *};
use super::scenario::{Aim, Fault, Meddling, Numbering, Scenario};
use super::simulate;
use super::workloads::Workloads;

const LATENCY_SEEDS: u64 = 8;
/// Long enough for the agents to come to rest, in milliseconds.
const REST: u64 = 10_000;

/// Two agents that start with edition 0, and end with it.
fn site() -> Scenario {
    Scenario {
        agents: 2,
        workers: 1,
        nodes_exist: true,
        settle_ms: 0,
        has_add_ons: true,
        has_patches: false,
        workloads: None,
        forces: false,
        numbering: Numbering::None,
        moves: false,
        has_plain_agent: false,
        allows_remedies: false,
        noise: 0,
        actions: Vec::new(),
        last_edition: 0,
    }
}

fn ending_with(last_edition: usize) -> Scenario {
    Scenario { last_edition, ..site() }
}

#[track_caller]
fn play(scenario: Scenario, actions: &[(u64, Action)]) {
    for noise in 0..LATENCY_SEEDS {
        let outcome = simulate(&Scenario { noise, actions: actions.to_vec(), ..scenario.clone() }, true);
        assert!(
            outcome.violation.is_none(),
            "{}\nit fails: {}",
            outcome.history.join("\n"),
            outcome.violation.unwrap()
        );
    }
}

fn once(agent: usize, aim: Aim, fault: Fault) -> Action {
    Action::Fault { agent, fault, aim, skip: 0, count: 1 }
}

/// The editions' rules for the worker differ, so machines with different files would fight over it.
fn without_workers(scenario: Scenario) -> Scenario {
    Scenario { workers: 0, ..scenario }
}

#[test]
fn a_machine_that_is_replaced_from_an_old_image_prunes_nothing() {
    for keeps_node in [false, true] {
        let upgrade = [0, 1].map(|agent| (REST, Reload { agent, edition: 1 }));
        play(
            without_workers(ending_with(1)),
            &[&upgrade[..], &[(REST, Reimage { agent: 1, edition: 0, keeps_node })]].concat(),
        );
    }
}

#[test]
fn a_machine_that_is_not_current_changes_nothing_with_other_files() {
    let actions = [(REST, Reload { agent: 0, edition: 2 }), (REST, Reload { agent: 1, edition: 1 })];
    // That machine is blocked until a person gives it the active files.
    play(without_workers(Scenario { allows_remedies: true, ..ending_with(2) }), &actions);
}

#[test]
fn a_lower_revision_or_version_that_the_site_has_never_run_changes_nothing() {
    for numbering in [Numbering::Revision, Numbering::Version] {
        let actions = [
            (REST, Reload { agent: 0, edition: 2 }),
            (REST, Reimage { agent: 1, edition: 1, keeps_node: false }),
        ];
        play(without_workers(Scenario { numbering, ..ending_with(2) }), &actions);
    }
}

#[test]
fn prune_leaves_a_strangers_object_of_the_same_name() {
    let actions = [(REST, Rival(Meddling::Namesake(1))), (REST, Reload { agent: 0, edition: 1 })];
    play(without_workers(ending_with(1)), &actions);
}

#[test]
fn a_strangers_object_that_a_late_write_takes_over_is_pruned() {
    for skip in 0..3 {
        let slow =
            Action::Fault { agent: 0, fault: Fault::SlowRequest(3000), aim: Aim::Applies, skip, count: 1 };
        let actions =
            [(REST, slow), (0, Rival(Meddling::Namesake(1))), (1000, Reload { agent: 0, edition: 1 })];
        play(without_workers(Scenario { agents: 1, forces: true, ..ending_with(1) }), &actions);
    }
}

#[test]
fn a_deletion_spares_an_object_that_is_made_anew_just_before_it() {
    let race = once(0, Aim::Deletions, Fault::RaceBefore(Meddling::Namesake(1)));
    play(
        without_workers(Scenario { agents: 1, ..ending_with(1) }),
        &[(REST, race), (0, Reload { agent: 0, edition: 1 })],
    );
}

#[test]
fn a_late_apply_does_not_land_over_a_later_generations() {
    let slow = |agent| {
        (0, Action::Fault { agent, fault: Fault::SlowRequest(5000), aim: Aim::Applies, skip: 0, count: 2 })
    };
    let actions = [
        (REST, Compact),
        slow(1),
        (0, Reload { agent: 0, edition: 1 }),
        (2000, Reload { agent: 0, edition: 2 }),
    ];
    play(without_workers(ending_with(2)), &actions);
}

#[test]
fn an_agent_with_a_frozen_watch_repairs_nothing_for_a_generation_that_has_been_replaced() {
    let actions = [
        (REST, DelayWatches { agent: 1, by: 3000 }),
        (0, Rival(Meddling::EditApplied(0))),
        (500, Reload { agent: 0, edition: 1 }),
    ];
    play(without_workers(Scenario { forces: true, ..ending_with(1) }), &actions);
}

#[test]
fn an_object_that_is_being_deleted_keeps_an_agent_from_turning_ready() {
    play(site(), &[(REST, DeleteSlowly { object: 0, lasts: 4000 }), (100, Kill { agent: 0, down_for: 0 })]);
}

#[test]
fn a_running_agent_puts_each_deleted_secret_back() {
    for meddling in [Meddling::DeleteHead, Meddling::DeleteInventory, Meddling::DeletePart] {
        let finished = [(REST, Rival(meddling)), (REST, Reload { agent: 0, edition: 1 })];
        play(without_workers(ending_with(1)), &finished);
    }
}

#[test]
fn no_object_is_written_by_an_inventory_that_a_restore_has_taken_back() {
    for pause in (20..60).step_by(8) {
        let restore = Restore { bumped: true, silently: true };
        let actions = [(80, Backup), (500, Kill { agent: 0, down_for: 0 }), (pause, restore)];
        play(Scenario { agents: 1, workers: 0, settle_ms: 2000, ..site() }, &actions);
    }
}

#[test]
fn the_infra_label_goes_to_a_new_node_before_it_leaves_a_drained_one() {
    let cordon = |node| Rival(Meddling::Cordon(node));
    let scenario = Scenario { agents: 1, workers: 2, has_add_ons: false, ..site() };
    for [first, second] in [[0, 1], [0, 2], [1, 2]] {
        play(scenario.clone(), &[(REST, cordon(first)), (0, cordon(second)), (2 * REST, Compact)]);
    }
}

#[test]
fn a_reload_that_follows_another_at_once_rolls_back() {
    for pause in (20..200).step_by(30) {
        let actions = [
            (REST, DelayWatches { agent: 0, by: 2000 }),
            (0, Reload { agent: 0, edition: 1 }),
            (pause + REST / 50, Reload { agent: 0, edition: 0 }),
        ];
        play(without_workers(Scenario { agents: 1, ..site() }), &actions);
    }
}

#[test]
fn a_made_up_404_does_not_end_a_restart() {
    for skip in 0..4 {
        let fault = Action::Fault { agent: 0, fault: Fault::Status(404), aim: Aim::All, skip, count: 1 };
        play(
            Scenario { agents: 1, has_patches: true, ..site() },
            &[(REST, Rival(Meddling::RevertPatch)), (1500, fault)],
        );
    }
}

#[test]
fn a_taint_that_returns_around_a_reload_is_read_before_ready() {
    for pause in (0..60).step_by(6) {
        let actions = [
            (REST, Rival(Meddling::Retaint(0))),
            (pause, Reload { agent: 0, edition: 0 }),
            (3, Rival(Meddling::Retaint(0))),
        ];
        play(Scenario { agents: 1, has_add_ons: false, ..site() }, &actions);
    }
}

#[test]
fn a_write_that_is_answered_and_not_stored_is_not_believed() {
    for skip in 0..8 {
        let dropped = Action::Fault { agent: 0, fault: Fault::Drop, aim: Aim::Writes, skip, count: 1 };
        play(Scenario { agents: 1, has_add_ons: false, ..site() }, &[(0, dropped)]);
    }
}

#[test]
fn a_restart_just_after_an_untaint_does_not_skip_the_settle_window() {
    let actions = [(REST, Rival(Meddling::Retaint(0))), (500, Kill { agent: 0, down_for: 0 })];
    play(Scenario { agents: 1, has_add_ons: false, settle_ms: 2000, ..site() }, &actions);
}

#[test]
fn a_node_that_registers_again_waits_for_the_daemonsets_pods() {
    let no_pods = [(REST, StallControllers { lasts: 4000 }), (0, LosePods)];
    let again = [(100, DeleteNode { node: 0 }), (0, RegisterNodes)];
    play(without_workers(Scenario { agents: 1, ..site() }), &[no_pods, again].concat());
}

#[test]
fn an_unwanted_object_that_a_finalizer_holds_keeps_an_agent_from_turning_ready() {
    let actions = [
        (REST, StallControllers { lasts: 3000 }),
        (0, Rival(Meddling::CreateUnwanted(true))),
        (100, Kill { agent: 0, down_for: 0 }),
    ];
    play(Scenario { agents: 1, has_patches: true, ..site() }, &actions);
}

#[test]
fn no_object_is_written_once_a_read_has_missed_the_head() {
    for pause in (100..200).step_by(3) {
        let scenario = Scenario { agents: 1, has_patches: true, settle_ms: 2000, ..site() };
        play(scenario, &[(pause, Wipe { silently: false })]);
    }
}

/// It rolls back, and has no worker.
fn with_workload(bad_edition: Option<usize>, last_edition: usize) -> Scenario {
    let workloads = Some(Workloads { bad_edition, rolls_back: true });
    without_workers(Scenario { workloads, ..ending_with(last_edition) })
}

#[test]
fn a_workload_that_never_turns_healthy_is_rolled_back_wherever_an_agent_is_killed() {
    for pause in [40, 100, 4000, 8100, 8200] {
        let actions = [
            (REST, Reload { agent: 0, edition: 1 }),
            (pause, Kill { agent: 0, down_for: 500 }),
            (2 * REST, Kill { agent: 1, down_for: 0 }),
        ];
        play(with_workload(Some(1), 0), &actions);
    }
}

#[test]
fn a_rollback_that_a_restore_took_back_is_not_mistaken_for_a_new_generation_with_its_content() {
    let fault = |agent, fault, count| Action::Fault { agent, fault, aim: Aim::All, skip: 0, count };
    let actions = vec![
        (3000, fault(0, Fault::SlowReply(1), 2)),
        (798, Reimage { agent: 0, edition: 2, keeps_node: true }),
        (18, fault(0, Fault::RaceAfter(Meddling::DeletePatched), 2)),
        (2823, Backup),
        (2940, fault(1, Fault::SlowReply(2), 1)),
        (2631, Reload { agent: 0, edition: 0 }),
        (6, Restore { bumped: false, silently: false }),
    ];
    // Few latencies put the new generation between one agent's reads.
    let scenario = Scenario {
        agents: 3,
        nodes_exist: false,
        has_patches: true,
        numbering: Numbering::Version,
        allows_remedies: true,
        noise: 17616976856986146574,
        actions,
        ..with_workload(Some(2), 0)
    };
    assert_eq!(simulate(&scenario, false).violation, None);
}

#[test]
fn a_pod_that_crashes_around_a_restart_is_read_before_ready() {
    for pause in (0..200).step_by(20) {
        let actions = [
            (REST, StallControllers { lasts: 3000 }),
            (0, DelayWatches { agent: 0, by: 2000 }),
            (0, Kill { agent: 0, down_for: 0 }),
            (pause, Rival(Meddling::CrashPod)),
        ];
        play(Scenario { agents: 1, ..with_workload(None, 0) }, &actions);
    }
}

#[test]
fn a_generation_that_turns_healthy_behind_a_frozen_watch_is_not_rolled_back() {
    let actions = [
        (REST, StallControllers { lasts: 1500 }),
        (0, Reload { agent: 0, edition: 1 }),
        (1000, FreezeWatches { agent: 0 }),
        (2 * REST, Compact),
    ];
    play(Scenario { agents: 1, ..with_workload(None, 1) }, &actions);
}

#[test]
fn a_write_that_arrives_after_a_restore_has_taken_back_its_generation_is_undone() {
    for skip in 2..8 {
        let slow =
            Action::Fault { agent: 0, fault: Fault::SlowRequest(3000), aim: Aim::Writes, skip, count: 1 };
        let actions = [
            (REST, Backup),
            (0, slow),
            (0, Push { edition: 1, allows_downgrade: false, lasts: 200 }),
            (1500, Restore { bumped: false, silently: false }),
        ];
        play(Scenario { agents: 1, ..with_workload(None, 0) }, &actions);
    }
}

#[test]
fn nothing_is_pruned_while_a_slow_workload_is_on_trial() {
    let actions = [(REST, StallControllers { lasts: 5000 }), (0, Reload { agent: 0, edition: 1 })];
    play(with_workload(None, 1), &actions);
}

#[test]
fn a_watch_that_still_shows_the_earlier_content_passes_no_trial() {
    let workloads = Some(Workloads { bad_edition: Some(0), rolls_back: false });
    for pause in [1500, 1539] {
        let actions = [
            (0, DelayWatches { agent: 0, by: 1555 }),
            (3255, Push { edition: 2, allows_downgrade: false, lasts: 123 }),
            (pause, Rollback { lasts: 64 }),
        ];
        let scenario = Scenario { workloads, settle_ms: 2000, allows_remedies: true, ..ending_with(1) };
        play(without_workers(scenario), &actions);
    }
}

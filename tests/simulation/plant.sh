#!/bin/sh
# Shows that the simulation in `make test` can fail: plants one fault at a time in a copy of the source, and
# runs the test that must catch it. Arguments narrow it to the faults of those names.
set -eu
cd "$(dirname "$0")/../.."

export CARGO_TARGET_DIR="$PWD/target" PROPTEST_MAX_SHRINK_ITERS=0
copy=$PWD/target/planted
chosen=" $* "
missed=0
trap 'rm -rf "$copy"' EXIT

# Prints how the test fails, if it does.
catch() {
    (cd "$copy" && cargo test --locked --profile dev --bin nodestrap -- "$1") >"$copy/log" 2>&1 && return 1
    test=$(sed -n 's/^test simulation::\(.*\) \.\.\. FAILED$/\1/p' "$copy/log" | head -n 1)
    [ -n "$test" ] && echo "$test: $(grep -m 1 -E '^(seed [0-9]*|it) fails' "$copy/log")"
}

# The fault's name, the start of its test's name, the files, and the edit for sed.
plant() {
    case $chosen in "  " | *" $1 "*) ;; *) return 0 ;; esac
    rm -rf "$copy"
    mkdir -p "$copy"
    cp -r Cargo.toml Cargo.lock src tests "$copy"
    for file in $3; do
        sed "$4" "src/$file" >"$copy/src/$file"
        if cmp -s "src/$file" "$copy/src/$file"; then
            echo "$1: the edit no longer fits src/$file" >&2
            exit 1
        fi
    done
    if caught=$(catch "simulation::$2"); then
        echo "$1: $caught"
    else
        echo "$1: NOT CAUGHT: $(tail -n 3 "$copy/log")"
        missed=1
    fi
}

plant unguarded-write staged::a_taint_that_returns change/write.rs 's/let patch = Preconditions { uid: before.uid.*/let mut patch = patch; patch["metadata"]["uid"] = before.uid.clone().into();/'
plant reply-believed staged::a_write_that_is_answered change/write.rs \
    's/^    if let Err(error) = cluster.nodes().reread/if sent.is_ok() { plan_write(cluster, change); return Ok(Outcome::Shown); } &/'
plant no-settle-window staged::no_object_is_written steps/verify.rs 's/if !has_settled_before && reader.context.now < window_end/if false/'
plant no-fight-limit the_agents_keep graph/fights.rs 's/Rate { burst: 3,/Rate { burst: 3000,/'
plant ready-from-watch staged::no_object_is_written steps/ready.rs 's/if needs_reads {/if false {/'
plant condition-kept-while-untainting staged::a_restart_just_after steps/untaint.rs 's/^        if node.is_bootstrapped() {/if false {/'
plant result-outlives-node staged::a_node_that_registers cache/cluster.rs 's/Some(Break::NewNode) => .*/Some(Break::NewNode) => {}/'
plant history-unchecked the_agents_keep cache/reflector.rs 's/if clock::since(checked_at)/if false \&\& clock::since(checked_at)/'
plant zero-of-zero-pods staged::a_node_that_registers steps/wait/mod.rs 's/result.is_ok() && self.awaits_daemonsets(query)/false/'
plant overwritten-value-lost the_agents_keep scheduling/node.rs '/self.labels.extend(was/d'
plant old-version-wins staged::a_machine_that_is_not_current site/rules.rs 's/if has_changed && is_current {/if has_changed {/'
plant any-agent-prunes staged::a_machine_that_is_replaced site/rules.rs 's/last_seen else { return Ruling::Outdated }/last_seen else { return Ruling::Propose(Cause::Changed) }/'
plant lower-revision-wins staged::a_lower_revision site/rules.rs 's/revision > head.revisions/revision != head.revisions/'
plant head-not-reread staged::an_agent_with_a_frozen_watch steps/fence.rs '/secrets.reread(&head)/d'
plant page-not-reread staged::no_object_is_written steps/fence.rs '/^        reread_pages(/d'
plant missed-head-ignored staged::no_object_is_written_once cache/reflector.rs '/set_may_be_gone/d'
plant created-before-noted staged::prune_leaves 'steps/apply/mod.rs steps/apply/applier.rs' 's/if draft.iter().all(is_noted)/if true/; s/desired.manager.is_helm())/true)/'
plant orphans-forgotten staged::a_machine_that_is_replaced steps/apply/draft.rs 's/^        for (key, entry) in entries {$/entries.retain(|key, _| self.bundle.objects.contains_key(key)); &/'
plant patch-of-old-version the_agents_keep steps/patch/mod.rs 's/shared.fenced(/StepSpec::new(/'
plant namesake-pruned staged::prune_leaves steps/apply/prune.rs 's/(!is_ours).then_some/(false \&\& is_ours).then_some/'
plant namesake-forgotten staged::a_strangers_object steps/apply/prune.rs 's/then_some(PruneDecision::Foreign)/then_some(PruneDecision::Forget)/'
plant unguarded-delete staged::a_deletion_spares api/resource.rs 's/.preconditions(preconditions)//'
plant unguarded-apply staged::a_late_apply change/apply_request.rs 's/match apply(self.guarded_body(preconditions.as_ref()))/match apply(self.body())/'
plant terminating-counts-as-there staged::an_object_that_is_being_deleted steps/apply/observe.rs 's/Some(live) if !live.is_terminating => live/Some(live) => live/'
plant deleted-secret-not-put-back staged::a_running_agent site/store.rs 's/^        self.content.is_ok()$/false/'
plant infra-removed-first staged::the_infra_label scheduling/infra/mod.rs 's/^        if choice.changes.is_empty() {/let additions = std::mem::take(\&mut choice.changes); if true {/; s/^            choice.removes = .*/& if !choice.removes { choice.changes = additions; }/'
plant restart-not-noted staged::a_made_up_404 steps/patch/comparison.rs 's/if self.restarts &&/if false \&\&/'
plant restart-at-once staged::a_made_up_404 steps/patch/restart.rs 's/Policy::seconds(2, 4.0, 60)/Policy::seconds(0, 4.0, 0)/'
plant terminating-counts-as-gone staged::an_unwanted_object steps/absent.rs 's/?.pop() else {/?.pop().filter(|live| !live.is_terminating()) else {/'
plant ready-without-health staged::a_workload_that_never steps/health/decide.rs 's/object.health != Health::Healthy).map(note)/false \&\& object.health != Health::Healthy).map(note)/'
plant failure-not-confirmed staged::a_generation_that_turns_healthy steps/trial/mod.rs '/reader.relist_peer/d'
plant pruned-during-trial staged::nothing_is_pruned site/trial.rs 's/^        trial.is_none() && (/        true || trial.is_none() \&\& (/'
plant trial-cut-short staged::a_workload_that_never steps/trial/judge.rs 's/self.elapsed + since_last_assessment/& * 2/'
plant late-write-left-as-drift staged::a_write_that_arrives steps/apply/observe.rs 's/if found.is_from_other_manifest/if false \&\& found.is_from_other_manifest/'
exit "$missed"

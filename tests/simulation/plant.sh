#!/bin/sh
# Shows that the simulation can fail: plants one fault at a time in a copy of the source, and prints
# the first seed that catches it. Arguments narrow it to the faults of those names.
set -eu
cd "$(dirname "$0")/../.."

export CARGO_TARGET_DIR="$PWD/target" SEEDS="${SEEDS:-5000}" PROPTEST_MAX_SHRINK_ITERS=0
copy=$PWD/target/planted
chosen=" $* "
missed=0
trap 'rm -rf "$copy"' EXIT

# The name, the file, and the edit for sed.
plant() {
    case $chosen in "  " | *" $1 "*) ;; *) return 0 ;; esac
    rm -rf "$copy"
    mkdir -p "$copy"
    cp -r Cargo.toml Cargo.lock src tests "$copy"
    sed "$3" "src/$2" >"$copy/src/$2"
    if cmp -s "src/$2" "$copy/src/$2"; then
        echo "$1: the edit no longer fits src/$2" >&2
        exit 1
    fi
    (cd "$copy" && cargo test --locked --profile dev --bin nodestrap -- --ignored --nocapture simulation::long_) >"$copy/log" 2>&1 || true
    if caught=$(grep '^seed [0-9]* fails' "$copy/log"); then
        echo "$1: $caught"
    else
        echo "$1: NOT CAUGHT: $(tail -n 3 "$copy/log")"
        missed=1
    fi
}

plant unguarded-write change/write.rs 's/let patch = Preconditions { uid: before.uid.*/let mut patch = patch; patch["metadata"]["uid"] = before.uid.clone().into();/'
plant reply-believed change/write.rs \
    's/^    if let Err(error) = cluster.nodes().reread/if sent.is_ok() { plan_write(cluster, change); return Ok(Outcome::Shown); } &/'
plant no-settle-window steps/verify.rs 's/if !has_settled_before && reader.context.now < window_end/if false/'
plant no-fight-limit graph/fights.rs 's/Rate { burst: 3,/Rate { burst: 3000,/'
plant ready-from-watch steps/ready.rs 's/if needs_reads {/if false {/'
plant condition-kept-while-untainting steps/untaint.rs 's/^        if node.is_bootstrapped() {/if false {/'
plant result-outlives-node cache/cluster.rs 's/Some(Break::NewNode) => .*/Some(Break::NewNode) => {}/'
plant history-unchecked cache/reflector.rs 's/if clock::since(checked_at)$/if false \&\& clock::since(checked_at)/'
plant zero-of-zero-pods steps/wait/mod.rs 's/query.resource.kind == "DaemonSet"/false/'
plant overwritten-value-lost scheduling/node.rs '/self.labels.extend(was/d'
plant old-version-wins manifests/standing.rs 's/if is_rollback ||/if true ||/'
plant record-not-reread steps/apply/mod.rs 's/if !may_write ||/if true ||/'
plant created-before-noted steps/apply/mod.rs 's/role = if must_store {/role = if false {/'
plant orphans-forgotten manifests/standing.rs 's/|_, entry| entry.gone.is_none_or(.*)/|key, _| bundle.objects.contains_key(key))/'
plant patch-of-old-version steps/patch/mod.rs 's/if stands_down {/if false {/'
plant restart-not-noted steps/patch/comparison.rs 's/if self.restarts {/if false {/'
plant restart-at-once steps/patch/restart.rs 's/Policy::seconds(2, 4.0, 60)/Policy::seconds(0, 4.0, 0)/'
plant recorded-object-removed steps/absent.rs 's/records.iter().find_map(in_record).or_else(in_files)/None/'
plant terminating-counts-as-gone steps/absent.rs 's/?.pop() else {/?.pop().filter(|live| !live.is_terminating()) else {/'
exit "$missed"

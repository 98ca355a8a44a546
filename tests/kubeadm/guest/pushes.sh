# shellcheck shell=bash
# Changes that a user pushes from a repository of their own. /etc/nodestrap stays as the image has it.

repository=/home/ops/fleet

make_repository() {
    mkdir -p $repository/sites/lyon-3
    cp -r /etc/nodestrap $repository/image
    mv $repository/image/site.yaml $repository/sites/lyon-3
    cp /home/ops/.kube/config $repository/sites/lyon-3/kubeconfig
    echo boot-test >$repository/password
    chown -R ops $repository
}

# release FOLDER VERSION TAG [LINE...]
release() { printf '%s\n' "version = '$2'" "vars.tag = '$3'" "${@:4}" >"$1/conf.d/release.toml"; }

# push VERSION TAG [LINE...]
push() {
    release $repository/image "$@"
    as_ops nodestrap push --config $repository/image/config.toml --vault-password-file $repository/password \
        --json $repository/sites/lyon-3 >/run/push.json
}

pushed() { jq -e ".sites[0] | $1" /run/push.json || { cat /run/push.json; false; }; }
shop_has_image() { prints "shop:$1" kubectl get deployment shop --output wide; }
has_only_pods_of() { [ "$(kubectl get pods -l app=shop --output 'jsonpath={..spec.containers[*].image}')" = "images.test/shop:$1" ]; }

good_push() {
    make_repository
    check "a push of a new version succeeds" push 2 2
    check "the site is updated" pushed '.outcome == "updated" and .version == "2" and .nodes == ["cp-1"]'
    check "the new version answers at once" serves 2
    check "the node is ready, with its older files" jq -e '.ready and (.site.outdated | length > 0) and .site.version == "2"' \
        <(nodestrap status --json)
}

# is_rolled_back VERSION CAUSE
is_rolled_back() {
    check "version $1: it is rolled back, and the history has the cause" soon history_has \
        "(.[-2] | .version == \"$1\" and .outcome == \"failed\" and (.cause | test(\"$2\")))
         and (.[-1] | .version == \"2\" and .active and .outcome == \"ready\")"
    check "version $1: its pods are gone" soon has_only_pods_of 2
    check "version $1: the earlier version answers" soon serves 2
}

# bad_push CAUSE VERSION TAG [LINE...]
bad_push() {
    check "version $2: the push fails" not push "${@:2}" "health.timeout = '90s'"
    check "version $2: it names the cause" pushed ".outcome == \"failed\" and (.cause | test(\"$1\"))"
    is_rolled_back "$2" "$1"
}

missing_image() { bad_push "cannot pull images.test/shop:missing: .*not found" 3 missing; }

# With no probe, the kubelet calls the container Ready for the three seconds that it runs.
crashing_container() { bad_push "container shop .*exit code 3" 4 crash "vars.probe = false"; }

# start_trial VERSION TAG [LINE...]
start_trial() {
    push "$@" >/dev/null 2>&1 &
    check "version $1: it is applied" soon shop_has_image "$2"
    check "version $1: it is on trial" history_has ".[-1] | .version == \"$1\" and .outcome == \"on-trial\""
}

start_a_bad_trial() { start_trial 5 missing "health.timeout = '2m'"; }

finish_the_bad_trial() {
    is_rolled_back 5 "cannot pull images.test/shop:missing"
    dependent_follows
    check "it is the same cluster" test "$(cluster_id)" = "$1"
    check "the DNS was not restarted again" not said "coredns: restarted"
}

start_a_good_trial() { start_trial 6 slow; }

finish_the_good_trial() {
    check "version 6: it passes its trial" soon history_has '.[-1] | .version == "6" and .active and .outcome == "ready"'
    check "version 6: it answers" serves slow
}

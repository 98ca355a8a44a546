# shellcheck shell=bash
# What a ready site must be able to do.

said() { journalctl --boot --unit nodestrap --output cat | grep -F -- "$1"; }
cluster_id() { kubectl get namespace kube-system --output 'jsonpath={.metadata.uid}'; }
fetch() { busybox timeout 20 busybox wget -q -O - "$1"; }
# The greeting is in a vault, whose password the firmware passes as a credential.
serves() { prints "shop $1 bonjour" fetch http://10.96.0.80; }
history_has() { nodestrap history --json | jq -e ".generations | $1"; }

# It has no toleration, and needs the pod network, kube-proxy and the edited Corefile.
pod_runs() {
    kubectl run "$1" --image images.test/busybox:1 --restart Never -- sh -c \
        'until busybox nslookup -type=a gateway.lyon-3.test.; do busybox sleep 2; done; busybox ip address show eth0' &&
        kubectl wait "pod/$1" --for 'jsonpath={.status.phase}=Succeeded' --timeout 5m &&
        kubectl logs "$1" | tr -d '\n' | grep 'Address: 192.0.2.1.*mtu 1410.*inet 10.77.'
}

# is_truly_ready NAME: for a machine that has the active generation's files.
is_truly_ready() {
    check "$1: nodestrap is ready" soon nodestrap status
    check "$1: the node is untainted, Ready and Bootstrapped" jq -e '.spec.taints == null
        and ([.status.conditions[] | select(.status == "True") | .type] | sort == ["Bootstrapped", "Ready"])' \
        <(kubectl get node cp-1 --output json)
    check "$1: the DNS is up already" prints "successfully rolled out" \
        kubectl --namespace kube-system rollout status deployment/coredns --watch=false
    check "$1: a pod runs, with the site's network and names" pod_runs "$1"
    check "$1: the shop answers, with the vault's greeting" serves 1
    check "$1: kube-proxy listens where the site says" prints iptables fetch http://192.0.2.1:10300/proxyMode
    check "$1: fleet agrees" soon nodestrap fleet
    check "$1: nothing is left to change" soon nodestrap plan --exit-code
}

# Right after a reboot, the API still says Ready for the pods of the last boot.
pods_were_ready_first() {
    local boot ready
    boot=$(date --date "$(uptime --since)" +%s)
    ready=$(date --date "$(property ActiveEnterTimestamp)" +%s)
    kubectl get pods --all-namespaces --selector 'app in (shop, network)' --output json |
        jq -e --argjson boot "$boot" --argjson ready "$ready" '[.items[] | select(.metadata.deletionTimestamp == null)
            | .status.containerStatuses[0].state.running.startedAt | fromdate]
            | debug | length == 2 and all(. >= $boot and . <= $ready)'
}

dependent_follows() {
    check "the unit is active" soon is ActiveState active
    check "the site's pods had started before that, in this boot" pods_were_ready_first
    check "the dependent runs" soon is ActiveState active after-nodestrap
    check "it started after ready" \
        test "$(property ExecMainStartTimestampMonotonic after-nodestrap)" -ge "$(property ActiveEnterTimestampMonotonic)"
}

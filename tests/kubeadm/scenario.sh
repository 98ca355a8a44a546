#!/bin/bash
# Runs inside the QEMU guest, at each boot. It does what happens to a machine, and never helps nodestrap.
# Its functions are called through `check`, which shellcheck cannot follow.
# shellcheck disable=SC2317
set -u
# shellcheck source=tests/boot/guest/checks.sh
. /srv/test/checks.sh || exit 1
export KUBECONFIG=/etc/kubernetes/admin.conf HOME=/root
# Each look takes time from the cluster.
patience=900 pause=3
state=/var/lib/scenario
taint=node-role.kubernetes.io/control-plane:NoSchedule

said() { journalctl --boot --unit nodestrap --output cat | grep -F -- "$1"; }
certificate_end() { nodestrap status --json | jq -er .credentials_expire; }
renewed() { local now; now=$(certificate_end) && [[ $now > $1 ]]; }
cluster_id() { kubectl get namespace kube-system --output 'jsonpath={.metadata.uid}'; }

# It has no toleration, and needs the pod network, kube-proxy and the patched DNS.
pod_runs() {
    kubectl run "$1" --image images.test/busybox:1 --restart Never -- sh -c \
        'until busybox nslookup -type=a gateway.lyon-3.test.; do busybox sleep 2; done; busybox ip address show eth0' &&
        kubectl wait "pod/$1" --for 'jsonpath={.status.phase}=Succeeded' --timeout 5m &&
        kubectl logs "$1" | tr -d '\n' | grep 'Address: 192.0.2.1.*mtu 1410.*inet 10.77.'
}

is_truly_ready() {
    check "$1: nodestrap is ready" soon nodestrap status
    check "$1: the node is untainted, Ready and Bootstrapped" jq -e '.spec.taints == null
        and ([.status.conditions[] | select(.status == "True") | .type] | sort == ["Bootstrapped", "Ready"])' \
        <(kubectl get node cp-1 --output json)
    # After a power cut the API shows the pods as they were, until the kubelet has looked.
    [ "$1" = power-cut ] ||
        check "$1: the DNS is up already" prints "successfully rolled out" \
            kubectl --namespace kube-system rollout status deployment/coredns --watch=false
    check "$1: a pod runs, with the site's network and names" pod_runs "$1"
    check "$1: fleet agrees" soon nodestrap fleet
    check "$1: nothing is left to change" soon nodestrap plan --exit-code
}

dependent_follows() {
    check "the unit is active" soon is ActiveState active
    check "the dependent runs" soon is ActiveState active after-nodestrap
    check "it started after ready" \
        test "$(property ExecMainStartTimestampMonotonic after-nodestrap)" -ge "$(property ActiveEnterTimestampMonotonic)"
}

first_boot() {
    check "it waits for kubeadm" soon says "admin.conf does not exist yet"
    check "the dependent has not started" is ExecMainStartTimestampMonotonic 0 after-nodestrap
    check "cloud-init ends" soon test -f /run/cloud-init/result.json
    check "kubeadm init has succeeded" grep "initialized successfully" /var/log/cloud-init-output.log
    dependent_follows
    is_truly_ready first-boot
    check "it untainted the node" said "removed taint $taint"
    check "it named the kubelet's cause meanwhile" said "cni plugin not initialized"
    check "it restarted the DNS" said "patch.coredns: deployment/kube-system/coredns"
    check "the sandbox lets it serve metrics" prints "nodestrap_ready 1" busybox wget -q -O - http://127.0.0.1:9467/metrics
}

after_power_cut() {
    dependent_follows
    is_truly_ready power-cut
    check "it is the same cluster" test "$(cluster_id)" = "$1"
    check "the DNS was not restarted again" not said "patch.coredns: deployment/"
}

renewal() {
    local before
    before=$(certificate_end)
    check "kubeadm renews the certificates" kubeadm certs renew all --config /etc/kubeadm.yaml
    check "it takes up the new one" soon renewed "$before"
    check "someone taints the node" kubectl taint node cp-1 $taint
    check "it still untaints" soon said "removed taint $taint"
    is_truly_ready renewal
}

second_init() {
    check "kubeadm resets the node" kubeadm reset --force
    rm /etc/cni/net.d/bridge.conflist
    check "it is no longer ready" soon not nodestrap status
    check "kubeadm makes another cluster" kubeadm init --config /etc/kubeadm.yaml
    is_truly_ready second-init
    check "it is another cluster" test "$(cluster_id)" != "$1"
    check "explain finds nothing" soon nodestrap explain
    check "one process did all of that" is NRestarts 0
}

if [ ! -f $state ]; then
    first_boot
    echo "$passed $(cluster_id)" >$state
    sync $state
    echo "Cut the power."
else
    read -r passed cluster <$state
    after_power_cut "$cluster"
    renewal
    second_init "$cluster"
    finish 0
fi

# shellcheck shell=bash
# What kubeadm does to a cluster after its first day.

certificate_end() { nodestrap status --json | jq -er .credentials_expire; }
renewed() { local now; now=$(certificate_end) && [[ $now > ${1:?} ]]; }
is_other_cluster() { local now; now=$(cluster_id) && [ "$now" != "${1:?}" ]; }
system() { kubectl --namespace kube-system "$@"; }

proxy_is_upgraded_and_patched() {
    system get pods --selector k8s-app=kube-proxy --output json | jq -e '.items | length == 1 and (.[0]
        | .status.containerStatuses[0].ready
        and (.spec.containers[0] | (.image | endswith("v1.34.3")) and .resources.requests.memory == "32Mi"))'
}

upgrade() {
    check "the next release's images are loaded" ctr --namespace k8s.io images import /srv/upgrade/images.tar
    mv /srv/upgrade/kubeadm /srv/upgrade/kubelet /usr/local/bin
    check "kubeadm upgrades the cluster" kubeadm upgrade apply --config /etc/kubeadm-upgrade.yaml
    sed -i s/v1.33.4/v1.34.3/ /etc/kubeadm.yaml
    check "the kubelet restarts" systemctl restart kubelet
    check "the server has the new version" prints v1.34.3 kubectl get --raw /version
    check "the node has it too" soon prints v1.34.3 kubectl get node cp-1
    check "kube-proxy is new, and has its patch again" soon proxy_is_upgraded_and_patched
    check "it was nodestrap that put it back" said "patch.proxy-memory: daemonset/kube-system/kube-proxy: patched"
    check "CoreDNS is new" prints coredns:v1.12.1 system get deployment coredns --output wide
    check "and has rolled out" system rollout status deployment/coredns --timeout 10m
    check "the Corefile has the edit, once" test "$(system get configmap coredns --output 'jsonpath={.data.Corefile}' | grep -c gateway.lyon-3)" = 1
    is_truly_ready upgrade
}

renewal() {
    local before
    before=$(certificate_end)
    check "kubeadm renews the certificates" kubeadm certs renew all --config /etc/kubeadm.yaml
    check "it takes up the new one" soon renewed "$before"
    check "someone taints the node" kubectl taint node cp-1 node-role.kubernetes.io/control-plane:NoSchedule
    check "it still untaints" soon said "removed taint node-role.kubernetes.io/control-plane"
    is_truly_ready renewal
}

# second_init FIRST_CLUSTER_ID
second_init() {
    check "kubeadm resets the node" kubeadm reset --force
    rm /etc/cni/net.d/bridge.conflist
    check "it is no longer ready" soon not nodestrap status
    check "kubeadm makes another cluster" kubeadm init --config /etc/kubeadm.yaml
    is_truly_ready second-init
    check "it is another cluster" is_other_cluster "$1"
    check "explain finds nothing" soon nodestrap explain
    check "one process did all of that" is NRestarts 0
}

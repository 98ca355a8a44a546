# shellcheck shell=bash
# The first boot, and the example units that follow it.

first_boot() {
    check "it waits for kubeadm" soon says "admin.conf does not exist yet"
    check "the dependent has not started" is ExecMainStartTimestampMonotonic 0 after-nodestrap
    check "the image is not marked as good yet" is ActiveState inactive bless-boot
    check "cloud-init ends" soon test -f /run/cloud-init/result.json
    check "kubeadm init has succeeded" grep "initialized successfully" /var/log/cloud-init-output.log
    dependent_follows
    is_truly_ready first-boot
    check "it untainted the node" said "removed taint node-role.kubernetes.io/control-plane"
    check "it named the kubelet's cause meanwhile" said "cni plugin not initialized"
    check "it restarted the DNS" said "deployment/kube-system/coredns: restarted"
    check "the sandbox lets it serve metrics" prints "nodestrap_ready 1" fetch http://127.0.0.1:9467/metrics
    check "the vault's value is not in the journal" not prints bonjour journalctl --output json
    check "the image is marked as good" soon is ActiveState active bless-boot
}

as_ops() { runuser --user ops -- env --unset KUBECONFIG HOME=/home/ops "$@"; }
mode() { [ "$(stat --format %U:%a "$2")" = "$1" ]; }

# The token is all that this client has, as on a machine that is about to join.
token_authenticates() {
    local token
    token=$(grep -oP -- '--token \K\S+' /run/join-command/join) &&
        prints system:bootstrappers kubectl --kubeconfig /dev/null --server https://192.0.2.1:6443 \
            --certificate-authority /etc/kubernetes/pki/ca.crt --token "$token" auth whoami
}

example_units() {
    check "the kubeconfig's unit has run" is ActiveState active kubeconfig-for@ops
    check "only its user can read the kubeconfig" mode ops:600 /home/ops/.kube/config
    check "it works" prints cp-1 as_ops kubectl get nodes
    check "the join command's unit has run" is ActiveState active join-command
    check "only root can read the command" mode root:600 /run/join-command/join
    check "it names this server" grep "^kubeadm join 192.0.2.1:6443 .* sha256:" /run/join-command/join
    check "its token is valid" token_authenticates
}

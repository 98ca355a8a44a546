# shellcheck shell=bash
# What `kubeadm init` would do, with plain processes: the guest has no container images.

pki=/etc/kubernetes/pki
export KUBECONFIG=/etc/kubernetes/super-admin.conf HOME=/root

start_control_plane() {
    ip link set lo up
    ip address add 192.0.2.1/32 dev lo
    mkdir -p /etc/kubernetes
    # admin.conf comes before kubelet.conf, as it does with kubeadm.
    cp -a /srv/test/kubernetes/admin.conf /etc/kubernetes
    cp -an /srv/test/kubernetes/. /etc/kubernetes
    echo '{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "users": ["kubernetes-admin"]}]}' >/run/audit.json
    systemd-run -q -u etcd etcd --data-dir=/run/etcd
    systemd-run -q -u kube-apiserver -p Restart=on-failure -p TimeoutStopSec=2 kube-apiserver \
        --etcd-servers=http://127.0.0.1:2379 \
        --advertise-address=192.0.2.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/12 \
        --authorization-mode=Node,RBAC --client-ca-file=$pki/ca.crt --tls-cert-file=$pki/apiserver.crt \
        --tls-private-key-file=$pki/apiserver.key --service-account-key-file=$pki/sa.pub \
        --service-account-signing-key-file=$pki/sa.key --service-account-issuer=https://kubernetes.default.svc \
        --audit-policy-file=/run/audit.json --audit-log-path=/run/audit.log
}

start_kubelet() {
    kubectl create clusterrolebinding kubeadm:cluster-admins --clusterrole=cluster-admin \
        --group=kubeadm:cluster-admins --user=system:kube-controller-manager
    systemd-run -q -u kube-controller-manager kube-controller-manager --controllers=nodelifecycle \
        --kubeconfig=/etc/kubernetes/controller-manager.conf --leader-elect=false --secure-port=0 \
        --node-monitor-grace-period=10m
    systemctl start containerd
    systemd-run -q -u kubelet kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --node-ip=192.0.2.1 \
        --container-runtime-endpoint=unix:///run/containerd/containerd.sock --cgroup-driver=systemd \
        --make-iptables-util-chains=false --resolv-conf=
}

mark_node() {
    echo '{"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration", "nodeRegistration": {"name": "cp-1"},
        "localAPIEndpoint": {"advertiseAddress": "192.0.2.1"}}
---
{"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "kubernetesVersion": "1.34.3"}' >/run/kubeadm.yaml
    kubeadm init phase mark-control-plane --config /run/kubeadm.yaml
}

add_network_plugin() {
    mkdir -p /etc/cni/net.d
    echo '{"cniVersion": "0.4.0", "name": "stub", "plugins": [{"type": "loopback"}]}' >/etc/cni/net.d/10-stub.conflist
}

# For kubeadm init --config, and for nodestrap's --facts.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
networking:
  podSubnet: 10.50.0.0/16

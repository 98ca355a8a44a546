apiVersion: kubeadm.k8s.io/v1beta4
kind: UpgradeConfiguration
apply:
  kubernetesVersion: v1.34.3
  forceUpgrade: true
  # The guest has one version of etcd.
  etcdUpgrade: false
  # That check runs the official pause image as a Job, and gives it 15 seconds.
  ignorePreflightErrors: [CreateJob]
timeouts:
  controlPlaneComponentHealthCheck: 10m
  kubernetesAPICall: 5m
  upgradeManifests: 10m

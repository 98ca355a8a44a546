# Under emulation everything is slow: hence the long limits, the quick keys, and no leader election.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: 192.0.2.1
timeouts:
  controlPlaneComponentHealthCheck: 10m
  kubernetesAPICall: 5m
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.33.4
imageRepository: images.test
encryptionAlgorithm: ECDSA-P256
networking:
  podSubnet: 10.77.0.0/16
etcd:
  local:
    imageTag: 3.5.16-0
    extraArgs:
      - {name: log-level, value: error}
      - {name: heartbeat-interval, value: "500"}
      - {name: election-timeout, value: "2500"}
controllerManager:
  extraArgs:
    - {name: leader-elect, value: "false"}
scheduler:
  extraArgs:
    - {name: leader-elect, value: "false"}

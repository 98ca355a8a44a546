apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: nfs
provisioner: storage.example/nfs
parameters:
  server: {{ nfs_server }}

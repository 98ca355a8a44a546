# The least that the built-in steps and [nodes.*] need. Bind it to the user of nodestrap's kubeconfig.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodestrap
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# For the site's generations and its inventory. Any of the tables apply, helm, patch, absent, tolerate and wait needs it.
# Bind it in kube-system. It opens every Secret there, as no role can be limited to a type of Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodestrap-records
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]

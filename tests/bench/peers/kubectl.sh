#!/bin/sh
set -eu

until kubectl get --raw /readyz; do sleep 1; done
kubectl taint node cp-1 node-role.kubernetes.io/control-plane-
taints=$(kubectl get node cp-1 --output 'jsonpath={.spec.taints}')
[ -z "$taints" ]
kubectl label node cp-1 node-role.kubernetes.io/infra=

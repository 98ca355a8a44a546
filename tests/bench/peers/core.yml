- hosts: localhost
  gather_facts: false
  tasks:
    - kubernetes.core.k8s_info: {kind: Node, name: cp-1}
      register: api
      until: api is succeeded
    - kubernetes.core.k8s_taint:
        name: cp-1
        state: absent
        taints: [{key: node-role.kubernetes.io/control-plane}]
    - kubernetes.core.k8s_info: {kind: Node, name: cp-1}
      register: read
      failed_when: read.resources[0].spec.taints is defined
    - kubernetes.core.k8s:
        kind: Node
        name: cp-1
        state: patched
        definition: {metadata: {labels: {node-role.kubernetes.io/infra: ""}}}

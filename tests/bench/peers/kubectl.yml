- hosts: localhost
  gather_facts: false
  tasks:
    - ansible.builtin.command: kubectl get --raw /readyz
      register: api
      until: api.rc == 0
    - ansible.builtin.command: kubectl taint node cp-1 node-role.kubernetes.io/control-plane-
    - ansible.builtin.command: kubectl get node cp-1 --output jsonpath={.spec.taints}
      register: taints
      failed_when: taints.stdout != ""
    - ansible.builtin.command: kubectl label node cp-1 node-role.kubernetes.io/infra=

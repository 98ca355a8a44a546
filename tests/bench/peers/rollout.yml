- hosts: all
  gather_facts: false
  tasks:
    - kubernetes.core.k8s:
        kubeconfig: "{{ lookup('env', 'FLEET') }}/{{ inventory_hostname }}/kubeconfig"
        src: "{{ item }}"
        apply: true
        server_side_apply: {field_manager: ansible}
      with_fileglob: "{{ lookup('env', 'FLEET') }}/add-ons/*"

- hosts: localhost
  gather_facts: false
  tasks:
    - kubernetes.core.k8s:
        src: "{{ item }}"
        apply: true
        server_side_apply: {field_manager: ansible}
      with_fileglob: "{{ lookup('env', 'ADD_ONS') }}/*"

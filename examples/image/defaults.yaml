# A site's own file must set site and site_network, and may override these.
registry: registry.example
mtu: 1450
# local, nfs or none. With nfs, also set nfs_server.
storage: local
dedicated_control_plane: false
site_domain: "{{ site }}.edge.example"
upstream_dns:
  - "{{ site_network | ansible.utils.nthhost(1) }}"
# A vault may set registry_user and registry_password.
vault_files: []
pull_secrets: "{{ [{'name': 'registry'}] if registry_password is defined else [] }}"

# A site's own file must set site and site_network, and may override these.
registry: registry.example
mtu: 1450
site_domain: "{{ site }}.edge.example"
upstream_dns:
  - "{{ site_network | ansible.utils.nthhost(1) }}"

site: oslo-1
site_network: 198.51.100.0/25
mtu: 1400
upstream_dns: [198.51.100.2, 198.51.100.3]
dedicated_control_plane: true

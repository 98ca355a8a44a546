site: lyon-3
site_network: 192.0.2.0/24
storage: none

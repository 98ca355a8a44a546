site: turin-2
site_network: 203.0.113.0/24
storage: nfs
nfs_server: 203.0.113.5
registry: registry.turin.example
vault_files: [vault.yaml]

registry: registry.example
domain: edge.example
imagePullSecrets: []

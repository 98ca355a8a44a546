registry: {{ registry }}
domain: {{ site_domain }}
imagePullSecrets: {{ pull_secrets | to_json }}

# Alert rules for Prometheus. They expect the scrape job to be named nodestrap.
groups:
  - name: nodestrap
    rules:
      - alert: NodestrapDown
        expr: up{job="nodestrap"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "nodestrap on {{ $labels.instance }} does not answer. Run systemctl status nodestrap there."
      - alert: NodestrapNotReady
        expr: nodestrap_ready == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Run nodestrap status there."
      - alert: NodestrapStepBlocked
        expr: nodestrap_step_state{state="blocked"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.step }} on {{ $labels.instance }} needs a person. nodestrap status has the remedy."
      - alert: NodestrapStepUnhealthy
        expr: nodestrap_unhealthy_objects > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.step }} on {{ $labels.instance }} has objects that are not healthy. nodestrap status has the cause."
      - alert: NodestrapGenerationFailed
        expr: nodestrap_site_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "A change to the site of {{ $labels.instance }} has failed. nodestrap history has the cause."
      - alert: NodestrapChangesUndone
        expr: increase(nodestrap_undone_changes_total[1h]) > 5
        labels: {severity: warning}
        annotations:
          summary: "Someone keeps undoing {{ $labels.step }} on {{ $labels.instance }}."
      - alert: NodestrapDrift
        expr: nodestrap_drifted_objects > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Objects of {{ $labels.step }} differ from their manifests. nodestrap plan shows how."
      - alert: NodestrapApiErrors
        expr: rate(nodestrap_api_errors_total{class!="forbidden"}[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Requests from {{ $labels.instance }} keep failing: {{ $labels.class }}."
      - alert: NodestrapCredentialsExpiring
        expr: nodestrap_credentials_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The client certificate on {{ $labels.instance }} ends within 30 days. Run kubeadm certs renew."

# Prometheus rules. docs/operating.md says what to do about each. The chart narrows them to its namespace.
groups:
  - name: tokenherd
    rules:
      - alert: TokenherdReconcilersDown
        expr: absent(tokenherd_ready{job="tokenherd", component="reconciler"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No reconciler is ready, so no token is renewed, repaired or revoked.

      - alert: TokenherdWatcherDown
        expr: |
          absent(
            tokenherd_ready{job="tokenherd", component="watcher"} == 1
            and ignoring (component, cluster) tokenherd_watched_clusters{job="tokenherd", cluster="home"} == 1
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No ready watcher has the local cluster, so dead tokens and revocation requests go unseen.

      - alert: TokenherdTokensOverdue
        expr: max by (namespace) (tokenherd_tokens_overdue{job="tokenherd"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} tokens are past their time for renewal."

      - alert: TokenherdTokensNotReady
        expr: |
          max by (namespace, reason) (tokenherd_managedtokens{job="tokenherd", reason!~"Delivered|Disabled|Expired"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ManagedTokens are not ready: {{ $labels.reason }}."

      - alert: TokenherdWatchSilent
        expr: max by (namespace, cluster) (tokenherd_watch_silence_seconds{job="tokenherd"}) > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A watch has heard nothing for over 10 minutes (cluster: {{ $labels.cluster }})."

      - alert: TokenherdBacklogOld
        expr: max by (namespace, queue) (tokenherd_backlog_age_seconds{job="tokenherd"}) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Work in the queue {{ $labels.queue }} waits for over 2 minutes."

      - alert: TokenherdAPICallsFailing
        expr: |
          sum by (namespace, cluster) (
            rate(tokenherd_api_calls_total{job="tokenherd", result=~"denied|throttled|server_error|unreachable"}[10m])
          )
          / sum by (namespace, cluster) (rate(tokenherd_api_calls_total{job="tokenherd"}[10m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of API calls fail (cluster: {{ $labels.cluster }})."

      - alert: TokenherdCollectorSilent
        expr: sum by (namespace) (increase(tokenherd_collector_posts_total{job="tokenherd", code="200"}[10m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The collector stores no audit events, so the use of tokens is not observed.

      - alert: TokenherdPassesFailing
        expr: |
          sum by (namespace) (rate(tokenherd_pass_duration_seconds_count{job="tokenherd", result="failed"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Reconciles keep failing, and being tried again.

      - alert: TokenherdNamespaceRateLimited
        expr: sum by (namespace) (increase(tokenherd_rate_limited_total{job="tokenherd"}[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: A namespace is over its limit on audit events, so its changes wait.

      - alert: TokenherdTokensKeepDying
        expr: sum by (namespace, reason) (increase(tokenherd_invalidations_total{job="tokenherd"}[15m])) > 10
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Something keeps killing tokens: {{ $labels.reason }}."

      - alert: TokenherdWebhookDown
        expr: |
          absent(tokenherd_ready{job="tokenherd", component="webhook"} == 1)
            and on () count(present_over_time(tokenherd_ready{job="tokenherd", component="webhook"}[1d]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The admission webhook is not ready, so new and changed ManagedTokens are refused.

      - alert: TokenherdScannerDown
        # The scanner is optional, so its absence is no fault.
        expr: max by (namespace) (tokenherd_ready{job="tokenherd", component="scanner"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The scanner is not ready, so the death of a token that tokenherd never issued goes unseen.

      - alert: TokenherdHeldTokensDead
        expr: max by (namespace) (tokenherd_held_tokens{job="tokenherd", state="dead"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Secrets or ConfigMaps hold {{ $value }} dead tokens."

      - alert: TokenherdHeldTokensExpiring
        expr: max by (namespace) (tokenherd_held_tokens_expiring{job="tokenherd"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Secrets or ConfigMaps hold {{ $value }} tokens that are about to expire."

      - alert: TokenherdForwardLagging
        expr: max by (namespace, durable) (tokenherd_forward_lag_seconds{job="tokenherd"}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Audit events for {{ $labels.durable }} are {{ $value | humanizeDuration }} late."

      - alert: TokenherdForwardDown
        expr: tokenherd_ready{job="tokenherd", component="forward"} == 0 or up{job="tokenherd", container="forward"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} is not forwarding audit events."

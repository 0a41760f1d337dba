# Every replica reads the same gauges from Redis, so they are combined with max, never sum.
groups:
  - name: propense
    rules:
      - alert: PropenseDown
        expr: absent(propense_store_up == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica is both running and able to write to Redis.

      - alert: PropenseErrors
        expr: |
          (sum(rate(propense_store_errors_total[5m])) + sum(rate(propense_shed_total[5m])))
            / sum(rate(propense_request_seconds_count[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests get 503. Check Redis and the service's CPU.

      - alert: PropenseSlow
        expr: |
          histogram_quantile(0.99, sum by (route, le) (rate(propense_request_seconds_bucket[5m])))
            > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of {{ $labels.route }} requests take more than 50 ms.

      # Keep the threshold well above --archive-interval.
      - alert: PropenseArchiveLag
        expr: max by (experiment) (propense_archive_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Closed decisions of {{ $labels.experiment }} are piling up. Check the archiver.

      # A maxmemory of 0 means no limit, so there is no share to report.
      - alert: PropenseRedisMemory
        expr: |
          max by (server) (propense_redis_used_bytes)
            / max by (server) (propense_redis_max_bytes > 0) > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Redis {{ $labels.server }} is over 70% full, and will soon refuse decisions.

      - alert: PropenseReplicasMissing
        expr: max by (server) (propense_redis_replicas_missing) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Redis {{ $labels.server }} lacks a replica, so a failover may lose writes.

      # With a long reward window, memory can rise for days before it reaches the share above.
      - alert: PropenseRedisFilling
        expr: |
          max by (server) (predict_linear(propense_redis_used_bytes[1h], 4 * 3600))
            > max by (server) (propense_redis_max_bytes > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: At this rate, Redis {{ $labels.server }} is full within four hours.

      - alert: PropenseLearnerBehind
        expr: max by (experiment) (min_over_time(propense_learner_backlog[5m])) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The model of {{ $labels.experiment }} is not keeping up, and erasures wait.

      # An app with a fallback may not notice.
      - alert: PropenseRefusals
        expr: sum by (experiment, code) (rate(propense_refusals_total{code!="window_closed"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests for {{ $labels.experiment }} are being refused as {{ $labels.code }}.

      - alert: PropenseChallengerHarms
        expr: |
          max by (experiment) (
            propense_trial_verdict{verdict="worse"}
            unless on (experiment, guardrail) propense_trial_safe == 1
          ) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The challenger of {{ $labels.experiment }} is proved worse, and still has traffic.

      # Nothing else shows this: each decision just earns the default reward.
      - alert: PropenseRewardsStopped
        expr: |
          sum(increase(propense_decisions_total[30m])) > 1000
            unless sum(increase(propense_rewards_total{outcome="recorded"}[30m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Decisions are being made, but no reward has been recorded for 30 minutes.

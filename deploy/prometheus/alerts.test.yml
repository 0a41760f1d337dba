rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: down only once the last replica has lost Redis
    interval: 1m
    input_series:
      - {series: 'propense_store_up{instance="a"}', values: 0x20}
      - {series: 'propense_store_up{instance="b"}', values: 1x9 0x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: PropenseDown, exp_alerts: []}
      - {eval_time: 11m, alertname: PropenseDown, exp_alerts: []}
      - eval_time: 13m
        alertname: PropenseDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica is both running and able to write to Redis.

  - name: down when nothing can be scraped
    interval: 1m
    input_series:
      - {series: 'propense_store_up', values: 1x5 stale}
    alert_rule_test:
      - {eval_time: 5m, alertname: PropenseDown, exp_alerts: []}
      - eval_time: 9m
        alertname: PropenseDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica is both running and able to write to Redis.

  - name: store errors and shed requests count together
    interval: 1m
    input_series:
      - {series: 'propense_request_seconds_count', values: 0+1000x20}
      - {series: 'propense_store_errors_total', values: 0+6x20}
      - {series: 'propense_shed_total', values: 0+6x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: PropenseErrors, exp_alerts: []}
      - eval_time: 15m
        alertname: PropenseErrors
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Over 1% of requests get 503. Check Redis and the service's CPU.

  - name: a few errors are tolerated
    interval: 1m
    input_series:
      - {series: 'propense_request_seconds_count', values: 0+1000x20}
      - {series: 'propense_store_errors_total', values: 0+4x20}
      - {series: 'propense_shed_total', values: 0+4x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: PropenseErrors, exp_alerts: []}

  - name: an idle service has no errors
    interval: 1m
    input_series:
      - {series: 'propense_request_seconds_count', values: 0x20}
      - {series: 'propense_store_errors_total', values: 0x20}
      - {series: 'propense_shed_total', values: 0x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: PropenseErrors, exp_alerts: []}

  - name: only the route with a slow tail is slow
    interval: 1m
    input_series:
      - {series: 'propense_request_seconds_bucket{route="/choose",le="0.05"}', values: 0+950x20}
      - {series: 'propense_request_seconds_bucket{route="/choose",le="0.1"}', values: 0+1000x20}
      - {series: 'propense_request_seconds_bucket{route="/choose",le="+Inf"}', values: 0+1000x20}
      - {series: 'propense_request_seconds_bucket{route="/reward",le="0.05"}', values: 0+995x20}
      - {series: 'propense_request_seconds_bucket{route="/reward",le="0.1"}', values: 0+1000x20}
      - {series: 'propense_request_seconds_bucket{route="/reward",le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - {eval_time: 8m, alertname: PropenseSlow, exp_alerts: []}
      - eval_time: 15m
        alertname: PropenseSlow
        exp_alerts:
          - exp_labels: {severity: warning, route: /choose}
            exp_annotations:
              summary: Over 1% of /choose requests take more than 50 ms.

  - name: archive lag is not added over replicas
    interval: 1m
    input_series:
      - {series: 'propense_archive_lag_seconds{experiment="stuck",instance="a"}', values: 0+60x20}
      - {series: 'propense_archive_lag_seconds{experiment="stuck",instance="b"}', values: 0+60x20}
      - {series: 'propense_archive_lag_seconds{experiment="fine",instance="a"}', values: 200x20}
      - {series: 'propense_archive_lag_seconds{experiment="fine",instance="b"}', values: 200x20}
    alert_rule_test:
      - {eval_time: 8m, alertname: PropenseArchiveLag, exp_alerts: []}
      - eval_time: 15m
        alertname: PropenseArchiveLag
        exp_alerts:
          - exp_labels: {severity: warning, experiment: stuck}
            exp_annotations:
              summary: Closed decisions of stuck are piling up. Check the archiver.

  - name: memory is judged for each server that has a limit
    interval: 1m
    input_series:
      - {series: 'propense_redis_used_bytes{server="full"}', values: 85x20}
      - {series: 'propense_redis_max_bytes{server="full"}', values: 100x20}
      - {series: 'propense_redis_used_bytes{server="roomy"}', values: 65x20}
      - {series: 'propense_redis_max_bytes{server="roomy"}', values: 100x20}
      - {series: 'propense_redis_used_bytes{server="unlimited"}', values: 85x20}
      - {series: 'propense_redis_max_bytes{server="unlimited"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 3m, alertname: PropenseRedisMemory, exp_alerts: []}
      - eval_time: 10m
        alertname: PropenseRedisMemory
        exp_alerts:
          - exp_labels: {severity: warning, server: full}
            exp_annotations:
              summary: Redis full is over 70% full, and will soon refuse decisions.

  - name: a replica is missing from one server
    interval: 1m
    input_series:
      - {series: 'propense_redis_replicas_missing{server="short"}', values: 1x10}
      - {series: 'propense_redis_replicas_missing{server="whole"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: PropenseReplicasMissing, exp_alerts: []}
      - eval_time: 5m
        alertname: PropenseReplicasMissing
        exp_alerts:
          - exp_labels: {severity: warning, server: short}
            exp_annotations:
              summary: Redis short lacks a replica, so a failover may lose writes.

  - name: rewards stop, or come only too late, and then return
    interval: 1m
    input_series:
      - {series: 'propense_decisions_total', values: 0+100x90}
      - {series: 'propense_rewards_total{outcome="recorded"}', values: 0+5x20 100x49 105+5x19}
      - {series: 'propense_rewards_total{outcome="late"}', values: 0+5x90}
    alert_rule_test:
      - {eval_time: 20m, alertname: PropenseRewardsStopped, exp_alerts: []}
      - {eval_time: 45m, alertname: PropenseRewardsStopped, exp_alerts: []}
      - eval_time: 65m
        alertname: PropenseRewardsStopped
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Decisions are being made, but no reward has been recorded for 30 minutes.
      - {eval_time: 75m, alertname: PropenseRewardsStopped, exp_alerts: []}

  - name: light traffic may go without rewards
    interval: 1m
    input_series:
      - {series: 'propense_decisions_total', values: 0+10x90}
      - {series: 'propense_rewards_total{outcome="recorded"}', values: 0x90}
    alert_rule_test:
      - {eval_time: 65m, alertname: PropenseRewardsStopped, exp_alerts: []}

  - name: memory that rises towards its limit, but not memory that has levelled off
    interval: 1m
    input_series:
      - {series: 'propense_redis_used_bytes{server="rising"}', values: 0+4x90}
      - {series: 'propense_redis_max_bytes{server="rising"}', values: 1000x90}
      - {series: 'propense_redis_used_bytes{server="level"}', values: 700x90}
      - {series: 'propense_redis_max_bytes{server="level"}', values: 1000x90}
    alert_rule_test:
      - {eval_time: 30m, alertname: PropenseRedisFilling, exp_alerts: []}
      - eval_time: 80m
        alertname: PropenseRedisFilling
        exp_alerts:
          - exp_labels: {severity: warning, server: rising}
            exp_annotations:
              summary: At this rate, Redis rising is full within four hours.

  - name: a backlog that stays, but not one that comes and goes
    interval: 1m
    input_series:
      - {series: 'propense_learner_backlog{experiment="stuck"}', values: 0+500x20}
      - {series: 'propense_learner_backlog{experiment="bursty"}', values: 5000x3 0 5000x3 0 5000x3 0 5000x3 0}
    alert_rule_test:
      - eval_time: 18m
        alertname: PropenseLearnerBehind
        exp_alerts:
          - exp_labels: {severity: warning, experiment: stuck}
            exp_annotations:
              summary: The model of stuck is not keeping up, and erasures wait.

  - name: refusals, other than late rewards
    interval: 1m
    input_series:
      - {series: 'propense_refusals_total{experiment="e",code="invalid_request"}', values: 0+120x20}
      - {series: 'propense_refusals_total{experiment="e",code="window_closed"}', values: 0+120x20}
      - {series: 'propense_refusals_total{experiment="few",code="invalid_request"}', values: 0+5x20}
    alert_rule_test:
      - eval_time: 18m
        alertname: PropenseRefusals
        exp_alerts:
          - exp_labels: {severity: warning, experiment: e, code: invalid_request}
            exp_annotations:
              summary: Requests for e are being refused as invalid_request.

  - name: a guardrail that is worse, though the reward is better
    interval: 1m
    input_series:
      - {series: 'propense_trial_verdict{experiment="e",guardrail="",verdict="better"}', values: 1x20}
      - {series: 'propense_trial_verdict{experiment="e",guardrail="",verdict="worse"}', values: 0x20}
      - {series: 'propense_trial_verdict{experiment="e",guardrail="g",verdict="worse"}', values: 0x9 1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: PropenseChallengerHarms, exp_alerts: []}
      - eval_time: 18m
        alertname: PropenseChallengerHarms
        exp_alerts:
          - exp_labels: {severity: warning, experiment: e}
            exp_annotations:
              summary: The challenger of e is proved worse, and still has traffic.

# promtool test rules deploy/prometheus/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a standby, a burst and one crash raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="retinue", service="compiler"}', values: 1x30}
      - {series: 'up{job="retinue", service="scheduler"}', values: 1x30}
      - {series: 'up{job="retinue", service="approvals"}', values: 1x30}
      - {series: 'up{job="retinue", service="projection"}', values: 1x30}
      - {series: 'up{job="retinue", service="worker"}', values: 1x30}
      - {series: 'up{job="retinue", service="console"}', values: 1x30}
      - {series: 'retinue_impaired{service="worker"}', values: 1 0x29}
      - {series: 'retinue_clock_skew_seconds{service="worker"}', values: 1x30}
      - {series: 'retinue_accepting_requests', values: 1x30}
      - {series: 'retinue_store_free_bytes', values: 900x30}
      - {series: 'retinue_store_size_bytes', values: 1000x30}
      - {series: 'retinue_partitions_owned{instance="a"}', values: 4x30}
      - {series: 'retinue_partitions_owned{instance="b"}', values: 0x30}
      - {series: 'retinue_consumer_lag{service="worker", stream="WORK"}', values: 5000 5000 0x28}
      - {series: 'retinue_commit_duration_seconds_bucket{le="1.0"}', values: 0+100x30}
      - {series: 'retinue_commit_duration_seconds_bucket{le="2.5"}', values: 0+100x30}
      - {series: 'retinue_commit_duration_seconds_bucket{le="+Inf"}', values: 0+100x30}
      - {series: 'retinue_commands_set_aside_total', values: 2x30}
      - {series: 'retinue_silent_attempts_total', values: 0x15 3x14}
      - {series: 'retinue_blocked_sessions', values: 4 4 0x28}
      - {series: 'retinue_results_total{status="completed"}', values: 0+20x30}
      - {series: 'retinue_results_total{status="failed"}', values: 0+1x30}
      - {series: 'retinue_model_errors_total{model="m", code="model_unavailable"}', values: 0x15 9x14}
      - {series: 'retinue_inbox_open{kind="approval"}', values: 3x30}
      - {series: 'retinue_notices_pending{target="slack"}', values: 1x30}
      - {series: 'retinue_notices_failed_total{target="slack"}', values: 0x30}
      - {series: 'retinue_model_errors_total{model="m", code="model_rate_limit"}', values: 0+1x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2m, exp_samples: []}
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 20m, exp_samples: []}
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 28m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="retinue", service="compiler"}', values: 1x30}
      - {series: 'up{job="retinue", service="scheduler"}', values: 1x30}
      - {series: 'up{job="retinue", service="approvals"}', values: 1x30}
      - {series: 'up{job="retinue", service="console"}', values: 1x30}
      - {series: 'up{job="retinue", service="projection"}', values: 0x30}
      - {series: 'retinue_impaired{service="compiler"}', values: 1x30}
      - {series: 'retinue_clock_skew_seconds{service="compiler"}', values: -7200x30}
      - {series: 'retinue_accepting_requests', values: 0x30}
      - {series: 'retinue_store_free_bytes', values: 100x30}
      - {series: 'retinue_store_size_bytes', values: 1000x30}
      - {series: 'retinue_partitions_owned', values: 0x30}
      - {series: 'retinue_consumer_lag{service="worker", stream="WORK"}', values: 5000x30}
      - {series: 'retinue_commit_duration_seconds_bucket{le="1.0"}', values: 0+50x30}
      - {series: 'retinue_commit_duration_seconds_bucket{le="2.5"}', values: 0+100x30}
      - {series: 'retinue_commit_duration_seconds_bucket{le="+Inf"}', values: 0+100x30}
      - {series: 'retinue_commands_set_aside_total', values: 0x15 1x14}
      - {series: 'retinue_requests_set_aside_total', values: 0x15 1x14}
      - {series: 'retinue_notices_abandoned_total{target="slack"}', values: 0x15 1x14}
      - {series: 'retinue_silent_attempts_total', values: 0+1x30}
      - {series: 'retinue_blocked_sessions', values: 1x30}
      - {series: 'retinue_results_total{status="completed"}', values: 0+5x30}
      - {series: 'retinue_results_total{status="failed"}', values: 0+1x30}
      - {series: 'retinue_model_errors_total{model="m", code="model_unavailable"}', values: 0+1x30}
      - {series: 'retinue_inbox_open{kind="unknown_outcome"}', values: 1x30}
      - {series: 'retinue_notices_pending{target="slack"}', values: 1x30}
      - {series: 'retinue_notices_failed_total{target="slack"}', values: 0+1x30}
      - {series: 'retinue_model_errors_total{model="m", code="model_auth"}', values: _x15 1x14}
    promql_expr_test:
      - expr: sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RetinueServiceDown", service="projection"}', value: 1}
          - {labels: '{alertname="RetinueServiceDown", service="worker"}', value: 1}
          - {labels: '{alertname="RetinueImpaired", service="compiler"}', value: 1}
          - {labels: '{alertname="RetinueClockSkew", service="compiler"}', value: 1}
          - {labels: '{alertname="RetinueRefusingRequests"}', value: 1}
          - {labels: '{alertname="RetinueStoreFilling"}', value: 1}
          - {labels: '{alertname="RetinueNoPartitionOwned"}', value: 1}
          - {labels: '{alertname="RetinueLagging", service="worker", stream="WORK"}', value: 1}
          - {labels: '{alertname="RetinueSlowCommits"}', value: 1}
          - {labels: '{alertname="RetinueCommandsSetAside"}', value: 1}
          - {labels: '{alertname="RetinueRequestsSetAside"}', value: 1}
          - {labels: '{alertname="RetinueNoticesAbandoned", target="slack"}', value: 1}
          - {labels: '{alertname="RetinueWorkersGoingSilent"}', value: 1}
          - {labels: '{alertname="RetinueSessionsBlocked"}', value: 1}
          - {labels: '{alertname="RetinueSessionsFailing"}', value: 1}
          - {labels: '{alertname="RetinueModelErrors", model="m", code="model_unavailable"}', value: 1}
          - {labels: '{alertname="RetinueUnknownOutcome"}', value: 1}
          - {labels: '{alertname="RetinueNoticesStuck", target="slack"}', value: 1}
          - {labels: '{alertname="RetinueModelKeyRefused", model="m"}', value: 1}

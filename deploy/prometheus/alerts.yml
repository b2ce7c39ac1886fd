# For one namespace, scraped as the job `retinue` with a `service` label. alerts_test.yml tests every rule.
groups:
  - name: retinue
    rules:
      # A stopped container leaves service discovery, so `up == 0` would miss it.
      - alert: RetinueServiceDown
        expr: |
          label_replace(absent(up{job="retinue", service="compiler"} > 0), "service", "compiler", "", "")
          or label_replace(absent(up{job="retinue", service="scheduler"} > 0), "service", "scheduler", "", "")
          or label_replace(absent(up{job="retinue", service="approvals"} > 0), "service", "approvals", "", "")
          or label_replace(absent(up{job="retinue", service="projection"} > 0), "service", "projection", "", "")
          or label_replace(absent(up{job="retinue", service="worker"} > 0), "service", "worker", "", "")
          or label_replace(absent(up{job="retinue", service="console"} > 0), "service", "console", "", "")
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.service }} answers."
          fix: "Read its log, and start it again. Accepted work waits for it."

      - alert: RetinueImpaired
        expr: max by (service) (retinue_impaired) > 0 or max by (service) (retinue_loop_stalled_seconds) > 5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A {{ $labels.service }} runs, but cannot do its work."
          fix: "Its /readyz and `retinue doctor` say why."

      - alert: RetinueClockSkew
        expr: max by (service) (abs(retinue_clock_skew_seconds)) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clock of a {{ $labels.service }} disagrees with the broker's."
          fix: "Deadlines go by the broker's clock, so check that one first. Run NTP on every machine."

      - alert: RetinueRefusingRequests
        expr: min(retinue_accepting_requests) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "New requests are refused."
          fix: "`retinue doctor` says whether the store or the scheduler is the cause."

      - alert: RetinueStoreFilling
        expr: min(retinue_store_free_bytes / retinue_store_size_bytes) < 0.3 and min(retinue_store_free_bytes) < 5 * 2^30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The broker's store is filling up."
          fix: "Run `retinue prune`, or give the broker more storage."

      - alert: RetinueNoPartitionOwned
        expr: sum(retinue_partitions_owned) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Schedulers run, but none is writing."
          fix: "Read their logs, and check the broker with `retinue doctor`."

      - alert: RetinueLagging
        expr: max by (service, stream) (retinue_consumer_lag) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.service }} is far behind on {{ $labels.stream }}."
          fix: "Give it more CPU, or add replicas of a worker or scheduler."

      - alert: RetinueSlowCommits
        expr: histogram_quantile(0.99, sum by (le) (rate(retinue_commit_duration_seconds_bucket[5m]))) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "One commit in a hundred takes over a second."
          fix: "Check the broker's disk, and the network to it."

      - alert: RetinueCommandsSetAside
        expr: sum(increase(retinue_commands_set_aside_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The scheduler could not process a command."
          fix: "Its log has the fault, and the stream ASIDE has the command."

      - alert: RetinueRequestsSetAside
        expr: sum(increase(retinue_requests_set_aside_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The compiler met a fault on a request, and refused it."
          fix: "Its log has the fault, and the stream ASIDE has the request."

      - alert: RetinueNoticesAbandoned
        expr: sum by (target) (increase(retinue_notices_abandoned_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A notice never reached {{ $labels.target }}."
          fix: "The log of approvals names the request, which may still be in `retinue inbox`."

      - alert: RetinueWorkersGoingSilent
        expr: sum(increase(retinue_silent_attempts_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Workers keep losing their tasks."
          fix: "Look for workers that run out of memory, or for code that crashes or blocks them."

      - alert: RetinueSessionsFailing
        expr: |
          sum(max by (status) (increase(retinue_results_total{status=~"failed|faulted|orphaned"}[15m])))
            > 0.1 * sum(max by (status) (increase(retinue_results_total{status!~"aborted|refused"}[15m])))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the sessions that ended in 15 minutes failed."
          fix: "`retinue ls --status failed` lists them, and `retinue logs` has their tracebacks."

      - alert: RetinueSessionsBlocked
        expr: max(retinue_blocked_sessions) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No worker's code can go on with some sessions."
          fix: "`retinue ls --status blocked` lists them, and `retinue why` gives the reason."

      - alert: RetinueUnknownOutcome
        expr: max(retinue_inbox_open{kind="unknown_outcome"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A call that was cut off waits for a person."
          fix: "Find it with `retinue inbox`, and settle it with `retinue decide`."

      - alert: RetinueNoticesStuck
        expr: max by (target) (retinue_notices_pending) > 0 and sum by (target) (increase(retinue_notices_failed_total[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Notices do not reach {{ $labels.target }}."
          fix: "The log of approvals has the target's answers."

      - alert: RetinueModelErrors
        expr: sum by (model, code) (increase(retinue_model_errors_total{code!~"model_auth|model_rate_limit"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests to the model {{ $labels.model }} keep failing with {{ $labels.code }}."
          fix: "`retinue why` or `retinue history` has the provider's words. A `fallback` carries work through an outage."

      # `increase` misses a series' first count, which is the only one if a key is refused once.
      - alert: RetinueModelKeyRefused
        expr: |
          sum by (model) (
            increase(retinue_model_errors_total{code="model_auth"}[15m]) > 0
            or (retinue_model_errors_total{code="model_auth"} unless retinue_model_errors_total offset 15m)
          )
        labels: {severity: critical}
        annotations:
          summary: "The key of the model {{ $labels.model }} is missing, refused or expired."
          fix: "Set a new key in the workers' environment, restart them, and `retinue retry` the sessions that failed."

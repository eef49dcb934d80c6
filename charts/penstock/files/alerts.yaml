groups:
  - name: penstock
    rules:
      - alert: PenstockRecoveryRequired
        expr: max by (namespace, pipeline) (penstock_pipeline_condition{condition="RecoveryRequired"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Pipeline {{ $labels.namespace }}/{{ $labels.pipeline }} has stopped some of its work to protect the data.
          runbook: docs/monitoring.md#penstockrecoveryrequired
      - alert: PenstockNotReady
        expr: max by (namespace, pipeline) (penstock_pipeline_condition{condition="Ready"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pipeline {{ $labels.namespace }}/{{ $labels.pipeline }} has not been ready for ten minutes.
          runbook: docs/monitoring.md#penstocknotready
      - alert: PenstockDegraded
        expr: max by (namespace, pipeline) (penstock_pipeline_condition{condition="Degraded"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pipeline {{ $labels.namespace }}/{{ $labels.pipeline }} runs, but something about it needs a person.
          runbook: docs/monitoring.md#penstockdegraded
      - alert: PenstockLagging
        expr: max by (namespace, pipeline) (penstock_lag_seconds > 600)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pipeline {{ $labels.namespace }}/{{ $labels.pipeline }} is over ten minutes behind.
          runbook: docs/monitoring.md#penstocklagging
      - alert: PenstockUncommittedTooLong
        # The chart finds this comparison by its text, and puts in the thresholds from its values.
        expr: max by (namespace, pipeline) (penstock_uncommitted_seconds > 900)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pipeline {{ $labels.namespace }}/{{ $labels.pipeline }} has records that have not reached its sink after {{ $value | humanizeDuration }}.
          runbook: docs/monitoring.md#penstockuncommittedtoolong
      - alert: PenstockGroupsOutOfStep
        expr: max by (namespace, pipeline) (penstock_synced_groups{state=~"Failing|Paused|Approximate"} > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pipeline {{ $labels.namespace }}/{{ $labels.pipeline }} has consumer groups that would not fail over exactly.
          runbook: docs/monitoring.md#penstockgroupsoutofstep
      - alert: PenstockCheckpointsFailing
        expr: max by (namespace, pipeline) (increase(penstock_checkpoints_total{outcome=~"not_committed|in_doubt"}[5m]) > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pipeline {{ $labels.namespace }}/{{ $labels.pipeline }} keeps failing to commit.
          runbook: docs/monitoring.md#penstockcheckpointsfailing
      - alert: PenstockDataSkipped
        expr: max by (namespace, pipeline) (increase(penstock_skipped_total{kind!~"tombstone|rescued_value"}[15m]) > 0)
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: Pipeline {{ $labels.namespace }}/{{ $labels.pipeline }} has skipped data.
          runbook: docs/monitoring.md#penstockdataskipped
      - alert: PenstockOperatorDown
        expr: absent(penstock_operator_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No Penstock operator is leading.
          runbook: docs/monitoring.md#penstockoperatordown

groups:
  - name: streamrec
    rules:
      - alert: StreamrecUnavailable
        expr: absent(streamrec_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is ready.

      - alert: StreamrecLogUnreachable
        expr: streamrec_log_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The worker cannot read the log. Do not restart it; see `streamrec status`.

      - alert: StreamrecEventsAtRisk
        expr: >
          streamrec_problems > 0 and streamrec_log_up == 1
          unless streamrec_problems == streamrec_shards_down
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The log has lost events or takes no writes. Stop no worker; see `streamrec status`.

      - alert: StreamrecShardDown
        expr: streamrec_shards_down > 0 and streamrec_ready == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A shard is down, so no query is answered. See `streamrec status`.

      - alert: StreamrecRequestsFailing
        # /readyz answers 503 in every normal start.
        expr: >
          sum by (job, instance) (rate(streamrec_http_request_duration_seconds_count{route=~"/v1/.*", status=~"5.."}[5m]))
          / sum by (job, instance) (rate(streamrec_http_request_duration_seconds_count{route=~"/v1/.*"}[5m]))
          > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests fail. See the worker's log.

      - alert: StreamrecWorkerDown
        expr: up{job="streamrec"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The worker is down, or refuses Prometheus's key.

      - alert: StreamrecSlowStart
        expr: streamrec_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The worker has not caught up since its start.

      - alert: StreamrecFallingBehind
        expr: >
          (streamrec_lag_entries > 1000 or streamrec_stale == 1)
          and streamrec_ready == 1 and streamrec_problems == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Events arrive faster than the worker applies them.

      - alert: StreamrecStoreUnsafe
        # Only for the first hour of a warning, since some hosted servers have no appendonly.
        expr: >
          streamrec_warnings > streamrec_snapshot_failed
          unless (streamrec_warnings offset 1h - streamrec_snapshot_failed offset 1h)
          >= (streamrec_warnings - streamrec_snapshot_failed)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Redis is set up so that it can lose events. See `streamrec status`.

      - alert: StreamrecSnapshotFailed
        expr: streamrec_snapshot_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The latest snapshot could not be written. See `streamrec status`.

      - alert: StreamrecSnapshotOverdue
        # The age grows while nothing is written, and a start counts the snapshot's events at
        # once. So events must keep coming: `for` is longer than the range.
        expr: streamrec_snapshot_age_seconds > 3600 and increase(streamrec_events_total[10m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Events arrive, but no snapshot was written for an hour.

      - alert: StreamrecEventsRejected
        expr: increase(streamrec_rejections_total[15m]) > 0 and streamrec_rejected_events > 0
        labels: {severity: warning}
        annotations:
          summary: A producer appends bad events. See `streamrec rejected`.

      - alert: StreamrecEventsRefused
        expr: >
          sum by (job, instance) (increase(streamrec_http_request_duration_seconds_count{route="/v1/events", status=~"4.."}[15m]))
          > 0
        labels: {severity: warning}
        annotations:
          summary: Events sent by HTTP are refused, and not stored. The replies say why.

      - alert: StreamrecSlowQueries
        expr: >
          histogram_quantile(0.99, sum by (job, instance, le) (rate(streamrec_http_request_duration_seconds_bucket{route=~"/v1/(recommend|similar|predict|trending)"}[5m])))
          > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of queries take more than 250 ms.

      - alert: StreamrecFitFailed
        expr: streamrec_fit_failed == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The model's last fit failed. See `streamrec status`.

      - alert: StreamrecMemoryHigh
        # The Kubernetes manifest's limit of 4 GiB, less 2 GB for a fit. Change it with them.
        expr: streamrec_process_resident_memory_bytes > 4 * 2^30 - 2e9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The worker nears its memory limit. Raise that, or lower `memory`.

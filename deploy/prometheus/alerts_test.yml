# promtool test rules deploy/prometheus/alerts_test.yml
# Each test lists all that fires, so it also shows that no other alert does.
rule_files: [alerts.yml]

tests:
  - name: a restart while idle, a short outage and a first event after hours are no cause for alarm
    interval: 1m
    input_series:
      - {series: 'up{job="streamrec"}', values: 1x4 0 1x54}
      - {series: streamrec_ready, values: 1x4 0 1x54}
      - {series: streamrec_log_up, values: 1x9 0 1x49}
      - {series: streamrec_problems, values: 0x9 1 0x49}
      - {series: streamrec_stale, values: 0x9 1 0x49}
      - {series: streamrec_lag_entries, values: 20x60}
      - {series: streamrec_warnings, values: 0x60}
      - {series: streamrec_fit_failed, values: 0x60}
      - {series: streamrec_process_resident_memory_bytes, values: 1500000000x60}
      - {series: streamrec_events_total, values: 900x4 0 800x39 801x14}
      - {series: streamrec_snapshot_age_seconds, values: 9000+60x49 0+60x10}
      - {series: streamrec_rejections_total, values: 0x9 3x50}
      - {series: streamrec_rejected_events, values: 0x60}
      - {series: 'streamrec_http_request_duration_seconds_count{route="/readyz", status="503"}', values: 0+9x60}
      - {series: 'streamrec_http_request_duration_seconds_count{route="/v1/similar", status="400"}', values: 0+9x60}
      - {series: 'streamrec_http_request_duration_seconds_count{route="/v1/events", status="200"}', values: 0+9x60}
      - {series: 'streamrec_http_request_duration_seconds_bucket{route="/v1/similar", le="0.25"}', values: 0+999x60}
      - {series: 'streamrec_http_request_duration_seconds_bucket{route="/v1/similar", le="+Inf"}', values: 0+1000x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 55m, exp_samples: []}

  - name: the only worker is down
    interval: 1m
    input_series:
      - {series: 'up{job="streamrec"}', values: 0x30}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="StreamrecUnavailable"}', value: 1}
          - {labels: '{alertname="StreamrecWorkerDown"}', value: 1}

  - name: one of two workers never catches up
    interval: 1m
    input_series:
      - {series: 'streamrec_ready{instance="a"}', values: 1x30}
      - {series: 'streamrec_ready{instance="b"}', values: 0x30}
      - {series: 'streamrec_lag_entries{instance="b"}', values: 5000x30}
      - {series: 'streamrec_problems{instance="b"}', values: 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="StreamrecSlowStart"}', value: 1}

  - name: Redis is away, and returns without its tail
    interval: 1m
    input_series:
      - {series: streamrec_ready, values: 1x30}
      - {series: streamrec_stale, values: 1x30}
      - {series: streamrec_problems, values: 1x30}
      - {series: streamrec_log_up, values: 0x10 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="StreamrecLogUnreachable"}', value: 1}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="StreamrecEventsAtRisk"}', value: 1}

  - name: a shard is lost, which puts no event at risk
    interval: 1m
    input_series:
      - {series: streamrec_ready, values: 1x30}
      - {series: streamrec_stale, values: 1x30}
      - {series: streamrec_problems, values: 1x30}
      - {series: streamrec_shards_down, values: 1x30}
      - {series: streamrec_log_up, values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="StreamrecShardDown"}', value: 1}

  - name: an overloaded worker
    interval: 1m
    input_series:
      - {series: streamrec_ready, values: 1x30}
      - {series: streamrec_problems, values: 0x30}
      - {series: streamrec_lag_entries, values: 0+1000x30}
      - {series: streamrec_process_resident_memory_bytes, values: 3000000000x30}
      - {series: 'streamrec_fit_failed{model="mf"}', values: 1x30}
      - {series: 'streamrec_http_request_duration_seconds_bucket{route="/v1/recommend", le="0.25"}', values: 0+90x30}
      - {series: 'streamrec_http_request_duration_seconds_bucket{route="/v1/recommend", le="1"}', values: 0+100x30}
      - {series: 'streamrec_http_request_duration_seconds_bucket{route="/v1/recommend", le="+Inf"}', values: 0+100x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="StreamrecFallingBehind"}', value: 1}
          - {labels: '{alertname="StreamrecSlowQueries"}', value: 1}
          - {labels: '{alertname="StreamrecFitFailed"}', value: 1}
          - {labels: '{alertname="StreamrecMemoryHigh"}', value: 1}

  - name: Redis is nearly full
    interval: 1m
    input_series:
      - {series: streamrec_ready, values: 1x30}
      - {series: streamrec_warnings, values: 1x30}
      - {series: streamrec_snapshot_failed, values: 1x30}
      - {series: streamrec_events_total, values: 0+50x30}
      - {series: streamrec_snapshot_age_seconds, values: 3600+60x30}
      - {series: 'streamrec_http_request_duration_seconds_count{route="/v1/events", status="200"}', values: 0+95x30}
      - {series: 'streamrec_http_request_duration_seconds_count{route="/v1/events", status="503"}', values: 0+5x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="StreamrecSnapshotFailed"}', value: 1}
          - {labels: '{alertname="StreamrecSnapshotOverdue"}', value: 1}
          - {labels: '{alertname="StreamrecRequestsFailing"}', value: 1}

  - name: a Redis without appendonly is mentioned once, and hides no failed snapshot later
    interval: 1m
    input_series:
      - {series: streamrec_ready, values: 1x180}
      - {series: streamrec_warnings, values: 1x119 2x60}
      - {series: streamrec_snapshot_failed, values: 0x119 1x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="StreamrecStoreUnsafe"}', value: 1}
      - {expr: *firing, eval_time: 90m, exp_samples: []}
      - expr: *firing
        eval_time: 135m
        exp_samples:
          - {labels: '{alertname="StreamrecSnapshotFailed"}', value: 1}

  - name: faulty producers
    interval: 1m
    input_series:
      - {series: streamrec_ready, values: 1x30}
      - {series: streamrec_rejections_total, values: 0x4 1x25}
      - {series: streamrec_rejected_events, values: 0x4 1x25}
      - {series: 'streamrec_http_request_duration_seconds_count{route="/v1/events", status="400"}', values: 0x4 1x25}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="StreamrecEventsRejected"}', value: 1}
          - {labels: '{alertname="StreamrecEventsRefused"}', value: 1}
      - {expr: *firing, eval_time: 25m, exp_samples: []}

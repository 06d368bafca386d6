# For `promtool test rules`: a node on which all is wrong raises every alert, and a sound one none.
rule_files: [../../packaging/prometheus/arneb-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'rabbitmq_alarms_memory_used_watermark{instance="ill"}', values: 1+0x70}
      - {series: 'rabbitmq_alarms_memory_used_watermark{instance="well"}', values: 0+0x70}
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{instance="ill"}', values: 1+0x70}
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{instance="well"}', values: 0+0x70}
      - {series: 'rabbitmq_disk_space_available_bytes{instance="ill"}', values: 2000-10x70}
      - {series: 'rabbitmq_disk_space_available_bytes{instance="well"}', values: 2000-1x70}
      - {series: 'rabbitmq_disk_space_available_limit_bytes{instance="ill"}', values: 50+0x70}
      - {series: 'rabbitmq_disk_space_available_limit_bytes{instance="well"}', values: 50+0x70}
      - {series: 'rabbitmq_process_open_fds{instance="ill"}', values: 900+0x70}
      - {series: 'rabbitmq_process_open_fds{instance="well"}', values: 700+0x70}
      - {series: 'rabbitmq_process_max_fds{instance="ill"}', values: 1000+0x70}
      - {series: 'rabbitmq_process_max_fds{instance="well"}', values: 1000+0x70}
      - {series: 'arneb_turn_duration_seconds_bucket{instance="ill",le="0.01"}', values: 0+90x70}
      - {series: 'arneb_turn_duration_seconds_bucket{instance="ill",le="0.1"}', values: 0+100x70}
      - {series: 'arneb_turn_duration_seconds_bucket{instance="ill",le="+Inf"}', values: 0+100x70}
      - {series: 'arneb_turn_duration_seconds_bucket{instance="well",le="0.01"}', values: 0+100x70}
      - {series: 'arneb_turn_duration_seconds_bucket{instance="well",le="+Inf"}', values: 0+100x70}
      - {series: 'arneb_under_maintenance{instance="ill"}', values: 1+0x70}
      - {series: 'arneb_under_maintenance{instance="well"}', values: 0+0x50 1+0x19}
      - {series: 'arneb_cluster_has_leader{instance="ill"}', values: 0+0x70}
      - {series: 'arneb_cluster_has_leader{instance="well"}', values: 1+0x70}
      - {series: 'arneb_cluster_member_running{job="ill",member="a"}', values: 0+0x70}
      - {series: 'arneb_cluster_member_running{job="well",member="a"}', values: 1+0x70}
      - {series: 'arneb_cluster_member_lag_entries{job="ill",member="a"}', values: 20000+0x70}
      - {series: 'arneb_cluster_member_lag_entries{job="well",member="a"}', values: 50+0x70}
      - {series: 'arneb_cluster_is_leader{instance="ill"}', values: 0+0x60 1 0 1 0 1 1+0x4}
      - {series: 'arneb_cluster_is_leader{instance="well"}', values: 0+0x60 1+0x9}
      - {series: 'arneb_messages_damaged_total{instance="ill"}', values: 1+0x70}
      - {series: 'arneb_messages_damaged_total{instance="well"}', values: 0+0x70}
      - {series: 'arneb_dead_letters_dropped_total{instance="ill"}', values: 0+1x70}
      - {series: 'arneb_dead_letters_dropped_total{instance="well"}', values: 5+0x70}
      - {series: 'arneb_messages_refused_total{instance="ill"}', values: 0+1x70}
      - {series: 'arneb_messages_refused_total{instance="well"}', values: 5+0x70}
      - {series: 'arneb_rpc_calls_total{instance="ill"}', values: 0+100x70}
      - {series: 'arneb_rpc_calls_total{instance="well"}', values: 0+1000x70}
      - {series: 'arneb_rpc_timeouts_total{instance="ill"}', values: 0+5x70}
      - {series: 'arneb_rpc_timeouts_total{instance="well"}', values: 0+5x70}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 70m
        exp_samples: [{labels: "{}", value: 14}]
      - expr: ALERTS{alertstate="firing",instance!="ill",job!="ill"}
        eval_time: 70m
        exp_samples: []

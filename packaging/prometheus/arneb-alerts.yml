# Alerts on the /metrics of every Arneb node. Name this file under rule_files in prometheus.yml.
groups:
  - name: arneb-node
    rules:
      - alert: ArnebMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is at its memory limit, and publishers are blocked."
          description: Look for consumers that hold many unacknowledged messages, or raise the limit.

      - alert: ArnebDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is short of disk, and publishers are blocked."
          description: Free some room, or drain or purge the longest queues.

      - alert: ArnebDiskFillingUp
        expr: predict_linear(rabbitmq_disk_space_available_bytes[1h], 4 * 3600) < rabbitmq_disk_space_available_limit_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: At the last hour's rate, {{ $labels.instance }} has a disk alarm within four hours.
          description: Look for a queue that grows, with `arneb ctl list_queues`.

      - alert: ArnebDescriptorsNearLimit
        expr: rabbitmq_process_open_fds / rabbitmq_process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors."
          description: At the limit it refuses new clients. Look for one that leaks connections, or raise LimitNOFILE.

      - alert: ArnebSlowTurns
        expr: histogram_quantile(0.99, rate(arneb_turn_duration_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: On {{ $labels.instance }}, one request in a hundred holds up its vhost for over 50 ms.
          description: The log names those requests. The usual cause is a machine that is short of CPU or is swapping.

      - alert: ArnebLeftUnderMaintenance
        expr: arneb_under_maintenance == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} was drained over an hour ago, and takes no clients."
          description: Run `rabbitmq-upgrade revive` there, or restart it.

  - name: arneb-cluster
    rules:
      - alert: ArnebNoLeader
        expr: arneb_cluster_has_leader == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} knows of no leader, and serves no clients."
          description: Its log and `systemctl status arneb` say which members it misses.

      - alert: ArnebMemberDown
        expr: min by (job, namespace, member) (arneb_cluster_member_running) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some node does not hear from {{ $labels.member }}.
          description: The cluster serves for as long as a majority runs. Start that member, or replace it.

      - alert: ArnebMemberLagging
        expr: max by (job, namespace, member) (arneb_cluster_member_lag_entries) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} is {{ $value | humanize }} entries behind the leader."
          description: Its disk or its network is slower than the others'. If another member stops, confirms wait for it.

      - alert: ArnebLeaderChangesOften
        expr: changes(arneb_cluster_is_leader[30m]) > 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has gained or lost the lead {{ $value }} times in half an hour."
          description: Look for a slow disk or a lossy network between the members.

  - name: arneb-messages
    rules:
      - alert: ArnebMessagesDamaged
        expr: arneb_messages_damaged_total > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} could not read {{ $value }} messages from its disk."
          description: The log names their queues. Check the disk.

      - alert: ArnebDeadLettersDropped
        expr: increase(arneb_dead_letters_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Dead letters on {{ $labels.instance }} do not reach their queues.
          description: The log names the queue and the cause, such as a dead-letter exchange that has no binding.

      - alert: ArnebPublishesRefused
        expr: rate(arneb_messages_refused_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A full queue on {{ $labels.instance }} keeps refusing publishes.
          description: Add consumers to it, or raise its length limit.

      - alert: ArnebRpcCallsTimeOut
        expr: rate(arneb_rpc_timeouts_total[5m]) / rate(arneb_rpc_calls_total[5m]) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the RPC calls through {{ $labels.instance }} get no reply in time."
          description: The console's RPC page names the service and the cause.

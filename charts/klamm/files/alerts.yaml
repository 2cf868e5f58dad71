groups:
  - name: klamm
    rules:
      - alert: KlammPartitionsOffline
        expr: max by (namespace, klamm_cluster) (klamm_broker_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions of {{ $labels.namespace }}/{{ $labels.klamm_cluster }} have no leader."
          runbook: docs/monitoring.md#klammpartitionsoffline
      - alert: KlammPartitionsUnwritable
        expr: sum by (namespace, klamm_cluster) (klamm_broker_unwritable_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Partitions of {{ $labels.namespace }}/{{ $labels.klamm_cluster }} refuse writes with acks=all."
          runbook: docs/monitoring.md#klammpartitionsunwritable
      - alert: KlammPartitionsUnderReplicated
        expr: sum by (namespace, klamm_cluster) (klamm_broker_under_replicated_partitions) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Partitions of {{ $labels.namespace }}/{{ $labels.klamm_cluster }} have a replica out of sync."
          runbook: docs/monitoring.md#klammpartitionsunderreplicated
      - alert: KlammDiskFilling
        expr: klamm_broker_disk_room_bytes <= 0.15 * (klamm_broker_disk_room_bytes + klamm_broker_log_bytes)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has under 15% of its room left."
          runbook: docs/monitoring.md#klammdiskfilling
      - alert: KlammEnsembleWithoutQuorum
        expr: max by (namespace, klamm_ensemble) (klamm_coordinator_serving) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No member of {{ $labels.namespace }}/{{ $labels.klamm_ensemble }} serves clients."
          runbook: docs/monitoring.md#klammensemblewithoutquorum
      - alert: KlammPodDown
        expr: up{klamm_role!=""} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} does not answer."
          runbook: docs/monitoring.md#klammpoddown
      - alert: KlammOperatorDown
        expr: absent(klamm_operator_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No operator leads."
          runbook: docs/monitoring.md#klammoperatordown
      - alert: KlammResourceStalled
        expr: max by (kind, namespace, name) (klamm_resource_unready{state="Stalled"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} needs your help."
          runbook: docs/monitoring.md#klammresourcestalled
      - alert: KlammResourceNotReady
        expr: max by (kind, namespace, name) (klamm_resource_unready{state="Reconciling"})
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has been under way for two hours."
          runbook: docs/monitoring.md#klammresourcenotready
      - alert: KlammGroupLagging
        expr: sum by (namespace, name) (klamm_consumer_group_lag) > max by (namespace, name) (klamm_consumer_group_max_lag)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.name }} is above its maxLag."
          runbook: docs/monitoring.md#klammgrouplagging

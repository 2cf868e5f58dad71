# For `promtool test rules`: all is well for ten minutes, and then everything is wrong.
rule_files: [../../charts/klamm/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'klamm_broker_offline_partitions{klamm_cluster="c"}', values: 0x10 1x200}
      - {series: 'klamm_broker_unwritable_partitions{klamm_cluster="c"}', values: 0x10 1x200}
      - {series: 'klamm_broker_under_replicated_partitions{klamm_cluster="c"}', values: 0x10 1x200}
      - {series: 'klamm_broker_disk_room_bytes{pod="p"}', values: 20x10 10x200}
      - {series: 'klamm_broker_log_bytes{pod="p"}', values: 80x10 90x200}
      - {series: 'klamm_coordinator_serving{klamm_ensemble="e", pod="0"}', values: 0x210}
      - {series: 'klamm_coordinator_serving{klamm_ensemble="e", pod="1"}', values: 1x10 0x200}
      - {series: 'up{klamm_role="broker"}', values: 1x10 0x200}
      - {series: 'up{job="another"}', values: 0x210}
      - {series: 'klamm_operator_leader{pod="0"}', values: 0x210}
      - {series: 'klamm_operator_leader{pod="1"}', values: 1x10 0x200}
      - {series: 'klamm_resource_unready{name="a", state="Stalled"}', values: _x10 1x200}
      - {series: 'klamm_resource_unready{name="b", state="Reconciling"}', values: 1x210}
      - {series: 'klamm_consumer_group_lag{name="g", topic="a"}', values: 6x210}
      - {series: 'klamm_consumer_group_lag{name="g", topic="b"}', values: 0x10 6x200}
      - {series: 'klamm_consumer_group_max_lag{name="g"}', values: 10x210}
    promql_expr_test:
      - expr: ALERTS{alertname!="KlammResourceNotReady"} or ALERTS{alertstate="firing"}
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="KlammPartitionsOffline"}', value: 1}
          - {labels: '{alertname="KlammPartitionsUnwritable"}', value: 1}
          - {labels: '{alertname="KlammPartitionsUnderReplicated"}', value: 1}
          - {labels: '{alertname="KlammDiskFilling"}', value: 1}
          - {labels: '{alertname="KlammEnsembleWithoutQuorum"}', value: 1}
          - {labels: '{alertname="KlammPodDown"}', value: 1}
          - {labels: '{alertname="KlammOperatorDown"}', value: 1}
          - {labels: '{alertname="KlammResourceStalled"}', value: 1}
          - {labels: '{alertname="KlammResourceNotReady"}', value: 1}
          - {labels: '{alertname="KlammGroupLagging"}', value: 1}

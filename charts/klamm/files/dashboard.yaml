# The chart turns it into JSON.
uid: klamm
title: Klamm
schemaVersion: 39
refresh: 30s
time: {from: now-3h, to: now}
templating:
  list:
    - {name: source, label: Prometheus, type: datasource, query: prometheus}
    - name: namespace
      type: query
      datasource: &source {type: prometheus, uid: $source}
      query: label_values(up{klamm_role!=""}, namespace)
      refresh: 2
panels:
  - title: Records written
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 0, w: 8, h: 8}
    fieldConfig: {defaults: {unit: rps}}
    targets:
      - refId: A
        expr: sum by (klamm_cluster) (rate(klamm_broker_produced_records_total{namespace="$namespace"}[$__rate_interval]))
        legendFormat: "{{klamm_cluster}}"
  - title: Bytes in and out
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 0, w: 8, h: 8}
    fieldConfig: {defaults: {unit: Bps}}
    targets:
      - refId: A
        expr: sum by (klamm_cluster) (rate(klamm_broker_produced_bytes_total{namespace="$namespace"}[$__rate_interval]))
        legendFormat: "{{klamm_cluster}} in"
      - refId: B
        expr: sum by (klamm_cluster) (rate(klamm_broker_fetched_bytes_total{namespace="$namespace"}[$__rate_interval]))
        legendFormat: "{{klamm_cluster}} out"
  - title: Time to acknowledge, p99
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 0, w: 8, h: 8}
    fieldConfig: {defaults: {unit: s}}
    targets:
      - refId: A
        expr: histogram_quantile(0.99, sum by (pod, le) (rate(klamm_broker_produce_seconds_bucket{namespace="$namespace"}[$__rate_interval])))
        legendFormat: "{{pod}}"
  - title: Partitions at risk
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 8, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short}}
    targets:
      - refId: A
        expr: max by (klamm_cluster) (klamm_broker_offline_partitions{namespace="$namespace"})
        legendFormat: "{{klamm_cluster}} offline"
      - refId: B
        expr: sum by (klamm_cluster) (klamm_broker_unwritable_partitions{namespace="$namespace"})
        legendFormat: "{{klamm_cluster}} unwritable"
      - refId: C
        expr: sum by (klamm_cluster) (klamm_broker_under_replicated_partitions{namespace="$namespace"})
        legendFormat: "{{klamm_cluster}} under-replicated"
  - title: Consumer lag
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 8, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short}}
    targets:
      - refId: A
        expr: sum by (name) (klamm_consumer_group_lag{namespace="$namespace"})
        legendFormat: "{{name}}"
  - title: Refused batches
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 8, w: 8, h: 8}
    fieldConfig: {defaults: {unit: ops}}
    targets:
      - refId: A
        expr: rate(klamm_broker_refused_batches_total{namespace="$namespace"}[$__rate_interval])
        legendFormat: "{{pod}}"
  - title: Leaders
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 16, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short}}
    targets:
      - refId: A
        expr: klamm_broker_leaders{namespace="$namespace"}
        legendFormat: "{{pod}}"
  - title: Disk
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 16, w: 8, h: 8}
    fieldConfig: {defaults: {unit: bytes}}
    targets:
      - refId: A
        expr: klamm_broker_log_bytes{namespace="$namespace"}
        legendFormat: "{{pod}} used"
      - refId: B
        expr: klamm_broker_disk_room_bytes{namespace="$namespace"}
        legendFormat: "{{pod}} room"
  - title: Connections
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 16, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short}}
    targets:
      - refId: A
        expr: klamm_broker_connections{namespace="$namespace"}
        legendFormat: "{{pod}}"
      - refId: B
        expr: klamm_coordinator_connections{namespace="$namespace"}
        legendFormat: "{{pod}}"
  - title: Coordinator requests
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 24, w: 8, h: 8}
    fieldConfig: {defaults: {unit: reqps}}
    targets:
      - refId: A
        expr: rate(klamm_coordinator_requests_total{namespace="$namespace"}[$__rate_interval])
        legendFormat: "{{pod}}"
  - title: Znodes and sessions
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 24, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short}}
    targets:
      - refId: A
        expr: max by (klamm_ensemble) (klamm_coordinator_znodes{namespace="$namespace"})
        legendFormat: "{{klamm_ensemble}} znodes"
      - refId: B
        expr: max by (klamm_ensemble) (klamm_coordinator_sessions{namespace="$namespace"})
        legendFormat: "{{klamm_ensemble}} sessions"
  - title: Resources in all namespaces
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 24, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short}}
    targets:
      - refId: A
        expr: sum by (state) (klamm_resources)
        legendFormat: "{{state}}"

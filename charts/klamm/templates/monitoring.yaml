{{- define "klamm.monitoring.metadata" -}}
{{ include "klamm.metadata" . }}
  {{- range $name, $value := .Values.monitoring.labels }}
  {{ quote $name }}: {{ quote $value }}
  {{- end }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "klamm.monitoring.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespaces }}
    matchNames: {{ append . $.Release.Namespace | toStrings | uniq | toJson }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: klamm
  podMetricsEndpoints:
    - port: health
      # The operator's metrics name the namespaces of its resources.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: klamm_role}
        - {sourceLabels: [__meta_kubernetes_pod_label_klamm_dev_cluster], targetLabel: klamm_cluster}
        - {sourceLabels: [__meta_kubernetes_pod_label_klamm_dev_ensemble], targetLabel: klamm_ensemble}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "klamm.monitoring.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "klamm.monitoring.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
  namespace: {{ .Release.Namespace | quote }}
data:
  klamm.json: {{ .Files.Get "files/dashboard.yaml" | fromYaml | toJson | quote }}
{{- end }}

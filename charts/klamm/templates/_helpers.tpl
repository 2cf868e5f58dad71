{{- define "klamm.name" -}}
{{ .Release.Name }}-operator
{{- end }}

{{/* Helm reads a tag of digits as a float, which would print as 1.234567e+06. */}}
{{- define "klamm.image" -}}
{{- $tag := .Values.image.tag -}}
{{ .Values.image.repository }}:{{ if kindIs "string" $tag }}{{ $tag }}{{ else }}{{ int64 $tag }}{{ end }}
{{- end }}

{{/* The members' NetworkPolicies admit the operator by the first two of these. */}}
{{- define "klamm.labels" -}}
app.kubernetes.io/name: klamm
app.kubernetes.io/component: operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "klamm.metadata" -}}
name: {{ include "klamm.name" . }}
labels:
  {{- include "klamm.labels" . | nindent 2 }}
{{- end }}

{{- define "klamm.subjects" -}}
- kind: ServiceAccount
  name: {{ include "klamm.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

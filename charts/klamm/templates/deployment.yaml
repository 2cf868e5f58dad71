apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "klamm.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "klamm.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "klamm.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "klamm.name" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: klamm
          image: {{ include "klamm.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --namespace=$(POD_NAMESPACE)
            - --identity=$(POD_NAME)
            - --health-listen=0.0.0.0:9089
            {{- range .Values.watchNamespaces }}
            - {{ printf "--watch=%v" . | quote }}
            {{- end }}
          ports:
            - name: health
              containerPort: 9089
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: KLAMM_LOG_FORMAT
              value: {{ .Values.logFormat }}
            {{- with .Values.log }}
            - name: KLAMM_LOG
              value: {{ quote . }}
            {{- end }}
          readinessProbe:
            httpGet:
              path: /ready
              port: 9089
            periodSeconds: 5
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}

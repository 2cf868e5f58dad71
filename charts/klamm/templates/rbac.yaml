apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "klamm.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "klamm.metadata" . | nindent 2 }}
rules:
  # Patches add and remove the finalizer.
  - apiGroups: [klamm.dev]
    resources: [coordinatorensembles, brokerclusters, topics, consumergroups]
    verbs: [get, list, watch, patch]
  - apiGroups: [klamm.dev]
    resources: [brokerusers]
    verbs: [get, list, watch]
  - apiGroups: [klamm.dev]
    resources:
      - brokerusers/status
      - coordinatorensembles/status
      - brokerclusters/status
      - topics/status
      - consumergroups/status
    verbs: [patch]
  # Needed to set blockOwnerDeletion on what these own.
  - apiGroups: [klamm.dev]
    resources: [coordinatorensembles/finalizers, brokerclusters/finalizers, brokerusers/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims, services]
    verbs: [get, list, watch, create, patch, delete]
  # Authorities, certificates and users' credentials. It caches only those that it wrote.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
{{- range .Values.watchNamespaces | default (list "") | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if . }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  {{- include "klamm.metadata" $ | nindent 2 }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "klamm.name" $ }}
subjects:
  {{- include "klamm.subjects" $ | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "klamm.name" . }}-nodes
rules:
  # A broker's rack is a label of its node, and a drain shows there first.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "klamm.name" . }}-nodes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "klamm.name" . }}-nodes
subjects:
  {{- include "klamm.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "klamm.name" . }}-own
  namespace: {{ .Release.Namespace | quote }}
rules:
  # It reads its image from its own pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  # RBAC cannot limit create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [klamm-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "klamm.name" . }}-own
  namespace: {{ .Release.Namespace | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "klamm.name" . }}-own
subjects:
  {{- include "klamm.subjects" . | nindent 2 }}

# The operator's image, which brokers and coordinators also run unless spec.image says otherwise.
# The default is what scripts/image.sh writes.
image:
  repository: localhost/klamm
  tag: dev
  pullPolicy: IfNotPresent

# For the operator's pod only. Members take theirs from spec.podTemplate.
imagePullSecrets: []

# One leads, and the others stand by.
replicas: 1

# A filter in the syntax of the tracing crate, such as klamm=debug.
log: ""
# Or json.
logFormat: text

# The operator acts, and has rights, only in these. Empty stands for all.
watchNamespaces: []

monitoring:
  # These two need the CRDs of the Prometheus Operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # For all three, such as the label that your Prometheus selects by.
  labels: {}

resources:
  requests:
    cpu: 20m
    memory: 64Mi

nodeSelector: {}
tolerations: []
affinity: {}

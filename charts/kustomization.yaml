# A base for those without Helm. operator.yaml is the chart with its default values.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - klamm/templates/crds/brokerclusters.yaml
  - klamm/templates/crds/brokerusers.yaml
  - klamm/templates/crds/consumergroups.yaml
  - klamm/templates/crds/coordinatorensembles.yaml
  - klamm/templates/crds/topics.yaml
  - operator.yaml

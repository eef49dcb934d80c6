# The operator and the workers run the same image.
image:
  repository: localhost/penstock
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# As in a Pod, e.g. [{name: registry-login}]. Workers use them too, so they must also exist in each Pipeline's namespace.
imagePullSecrets: []

crd:
  # The CRD is upgraded with the chart. It is kept on uninstall, and so are all Pipelines.
  install: true

operator:
  # One leads; the others stand by.
  replicas: 1
  # A RUST_LOG filter.
  logLevel: warn,penstock=info
  # text or json
  logFormat: text
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}

workers:
  # Lets a Pipeline run an image of its own choice, with spec.pod.image.
  allowImageOverride: false
  # Leaves existing Pipelines on the image that they have when the operator is upgraded.
  holdImage: false
  # How many Pipelines restart at a time after an upgrade.
  concurrentUpgrades: 3

# Manages only the release's own namespace, with a Role in place of a ClusterRole.
namespaceScoped: false

monitoring:
  # These two need the Prometheus Operator's CRDs.
  podMonitor: false
  alertRules: false
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
  # Labels for all three, e.g. those that your Prometheus selects by.
  labels: {}

networkPolicy:
  # Closes the pods' port to all but the operator and the peers below.
  enabled: false
  # The namespaces with Pipelines, besides the release's own. They must exist.
  workerNamespaces: []
  # NetworkPolicy peers: Prometheus, and the API server for `kubectl penstock checkpoints` and `rewind`.
  peers: []

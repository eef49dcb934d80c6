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

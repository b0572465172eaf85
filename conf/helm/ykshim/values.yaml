# Build the image from conf/Containerfile and push it where your nodes can pull it.
image:
  repository: ykshim
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

schedulerName: yunikorn
replicas: 2
leaseDuration: 15s

# Becomes the ConfigMap yunikorn-defaults, as in YuniKorn's chart: `queues.yaml` and settings.
yunikornDefaults: {}

# Schedule only onto nodes that match, as in "pool=batch".
schedulableNodes: ""
devicePlacement: pack  # or spread
preemptBy: eviction  # or delete
gangPlaceholderPods: false
# The contents of a file like conf/parameter-schemas.yaml.
parameterSchemas: {}
extraArgs: []

autoscaling:
  # MIN:MAX:NAMESPACE.NAME of each MachineDeployment.
  nodes: []
  # The contents of a file like conf/node-groups.yaml.
  nodeGroups: {}
  # A Secret whose key `kubeconfig` names the cluster of the MachineDeployments, if that is another.
  controlKubeconfigSecret: ""

http:
  # YuniKorn's name and port, so that its clients find it.
  serviceName: yunikorn-service
  port: 9080
  # Serve HTTPS, and require a Kubernetes token with RBAC permissions. Set it to false for YuniKorn's clients, which
  # send no token: the port then speaks plain HTTP unless tlsSecret is set, and any pod can read every workload from it.
  authenticate: true
  # A kubernetes.io/tls Secret to serve instead of the certificate that the chart makes.
  tlsSecret: ""

# Adds the API visibility.ykshim.io to the cluster, so that the CLI, the dashboard and `kubectl get queues` need only a
# kubeconfig. Only one release in a cluster can have it.
visibility:
  enabled: true
  port: 9443  # the API server must be able to reach the scheduler's pods here
  # Let whoever has the role view, edit or admin in a namespace see their own work there.
  aggregateToDefaultRoles: true

# Record every input, for `ykshim replay`. Each pod writes to a directory of its own name.
journal:
  enabled: false
  size: 1Gi  # for each pod
  # Any volume source, such as {persistentVolumeClaim: {claimName: journal}}. The default is an emptyDir.
  volume: {}

serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # By default Prometheus trusts the ca.crt of the port's Secret, and sends its own service account's token.
  tlsConfig: {}
  authorization: {}

prometheusRule:
  enabled: false
  labels: {}
  longWaitSeconds: 3600

# A ConfigMap with a dashboard, for Grafana's sidecar to find by these labels.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {memory: 4Gi}

# For the pods of the scheduler and of the webhook.
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}

admission:
  # Records who created each pod of this scheduler, and refuses a forged user. Other schedulers keep their pods.
  verifyUsers: true
  # Also routes the new pods of every namespace to this scheduler, unless `yunikornDefaults` filters them.
  enabled: false
  replicas: 2
  # Take the certificate from this cert-manager issuer, as in {kind: ClusterIssuer, name: ca}, instead of making one.
  issuerRef: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

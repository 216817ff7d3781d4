image:
  # Where you pushed the image that operator/Dockerfile builds.
  repository: germline
  # The chart's appVersion if empty.
  tag: ""
  # As sha256:HEX. It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

clusterDomain: cluster.local

# error, warn or info.
logLevel: info

# How long a gateway or a node's pod that is being replaced may take to finish its calls.
terminationGracePeriodSeconds: 100

# The namespaces whose GermlineTools are run, beside Germline's own. All if empty. The controller may write only there.
watchNamespaces: []

rbac:
  # Lets the roles admin and edit manage GermlineTools, and view read them. None of the three may invoke one.
  aggregate: true
  # Who may use the command line with their kubeconfig. A call also takes the verb invoke on its server.
  loginGroups: ["system:authenticated"]

# For the controller and the gateway, once they have more than one replica.
podDisruptionBudget:
  enabled: true

controller:
  # One acts, and the others stand by.
  replicas: 1
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # If empty, the pods are spread over the nodes where that is possible.
  topologySpreadConstraints: []
  priorityClassName: ""
  podAnnotations: {}
  resources:
    requests: {cpu: 50m, memory: 64Mi}

gateway:
  replicas: 1
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # If empty, the pods are spread over the nodes where that is possible.
  topologySpreadConstraints: []
  priorityClassName: ""
  podAnnotations: {}
  # For each caller at each gateway.
  callsPerSecond: 1000
  tracing:
    # An OpenTelemetry collector's OTLP/HTTP endpoint, such as http://collector.observability:4318.
    endpoint: ""
    # The part of the calls with no traceparent that is traced.
    ratio: 1
  # Accept a service-account token only if its one audience is "germline". With false, tokens that are good at the API
  # server are accepted too, and whoever reads one on its way to the gateway can use it there.
  requireAudience: true
  service:
    type: ClusterIP
    port: 80
  # Where callers outside the cluster reach the gateway, such as https://mcp.corp.example.
  externalURL: ""
  tls:
    # A kubernetes.io/tls Secret. With one, the gateway speaks only HTTPS.
    secretName: ""
  oidc:
    # With an issuer, its JWTs are accepted beside service-account tokens. It needs externalURL.
    issuer: ""
    # Accepted beside externalURL and the URL of the route.
    audiences: []
    # What clients are told to ask for.
    scopes: []
    usernameClaim: sub
    groupsClaim: groups
    # What the names of users and groups start with in RBAC.
    prefix: "oidc:"
  # These two are for the host of externalURL.
  ingress:
    enabled: false
    className: ""
    annotations: {}
    tlsSecretName: ""
  httpRoute:
    enabled: false
    parentRefs: []
  resources:
    requests: {cpu: 100m, memory: 64Mi}

# The DaemonSet with the broker and the cloner. Servers can run only on its nodes.
node:
  # The container runtime's socket on the nodes. If empty, it is found.
  criSocket: ""
  # How many pods for copies a node may have. Namespaces get equal shares of it.
  podBudget: 80
  # How long a rollout waits at each node for the servers with several replicas to start there.
  warmUpSeconds: 90
  # If empty, the chart makes the class germline-node.
  priorityClassName: ""
  podAnnotations: {}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  broker:
    # For each server on each node: how many calls may wait for a copy, and for how long.
    queueLength: 64
    queueTimeoutSeconds: 30
    # The same number for all servers of a namespace.
    namespaceQueueLength: 256
    resources:
      requests: {cpu: 100m, memory: 64Mi}
  cloner:
    # The servers' images on a node count as its memory, up to half of the node's.
    resources:
      requests: {cpu: 100m, memory: 128Mi}

egress:
  # Addresses that endpoints may use although they are loopback, link-local, a node's, the API server's or Germline's.
  allowCIDRs: []
  # What a copy may send its sink in one call, and get from it.
  maxSentMiB: 4096
  maxReceivedMiB: 16384
  proxy:
    # An HTTP proxy for hosts that are no Service, as http://HOST:PORT.
    url: ""
    # Names, each with all under it, and CIDRs that are reached directly.
    noProxy: []
    # A Secret with the keys username and password.
    credentialsSecretName: ""
  # CAs that are trusted beside the public ones, from a ConfigMap in Germline's namespace.
  caBundle:
    configMapName: ""
    key: ca.crt

# How the controller reads images' signatures. It also uses egress.proxy and egress.caBundle.
registries:
  # Registries, as HOST or HOST:PORT, that speak plain HTTP.
  plainHTTP: []
  # A kubernetes.io/dockerconfigjson Secret in Germline's namespace. The controller cannot read a server's imagePullSecrets.
  credentialsSecretName: ""

# A ConfigMap with the dashboard, for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# These two need the Prometheus Operator's CRDs.
prometheusRule:
  enabled: false
  labels: {}
podMonitor:
  enabled: false
  interval: 30s
  labels: {}

# docs/reference/values.md describes every value.

image:
  # The repository to which you pushed the image built from operator/Dockerfile.
  repository: germline
  # Defaults to the chart's appVersion.
  tag: ""
  # In the form sha256:HEX. Overrides the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

clusterDomain: cluster.local

# error, warn or info.
logLevel: info

# How long a gateway or node pod may take to finish its calls when it is stopped.
terminationGracePeriodSeconds: 300

# Run GermlineTools only in these namespaces and in Germline's own. The controller can then write only there.
# An empty list means all namespaces.
watchNamespaces: []

rbac:
  # Lets the built-in roles admin and edit manage GermlineTools, and view read them. None of them may invoke a server.
  aggregate: true
  # The groups that may log in with the germline command. To call a server, a user also needs the verb invoke.
  loginGroups: ["system:authenticated"]

# Created for the controller, the gateway and each server that has more than one replica.
podDisruptionBudget:
  enabled: true

controller:
  # One replica leads, and the others stand by. With isolation: Pod, calls need a controller to replace their pods.
  replicas: 2
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  # By default, the pods are spread over nodes where possible.
  topologySpreadConstraints: []
  priorityClassName: ""
  podAnnotations: {}
  resources:
    requests: {cpu: 50m, memory: 64Mi}

gateway:
  replicas: 1
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  # By default, the pods are spread over nodes where possible.
  topologySpreadConstraints: []
  priorityClassName: ""
  podAnnotations: {}
  # The rate limit for each account, at each gateway replica.
  callsPerSecond: 1000
  tracing:
    # An OpenTelemetry collector's OTLP/HTTP endpoint, such as http://collector.observability:4318.
    endpoint: ""
    # The share of calls to trace, from 0 to 1. A call's own traceparent overrides this.
    ratio: 1
  # Accept a service-account token only if its only audience is "germline". With false, tokens for the API server are
  # accepted too, and anyone who intercepts a call can use its token at the API server.
  requireAudience: true
  service:
    type: ClusterIP
    port: 80
    annotations: {}
  # Where callers outside the cluster reach the gateway, such as https://mcp.corp.example.
  externalURL: ""
  tls:
    # A kubernetes.io/tls Secret. With one, the gateway speaks only HTTPS.
    secretName: ""
  oidc:
    # Accept JWTs from this issuer in addition to service account tokens. Needs externalURL.
    issuer: ""
    # Audiences to accept in addition to externalURL and the URL of the route.
    audiences: []
    # The scopes that clients are told to request.
    scopes: []
    usernameClaim: sub
    groupsClaim: groups
    # The prefix that OIDC users and groups get in RBAC.
    prefix: "oidc:"
    # Whether all routes are one OAuth resource, externalURL/mcp. By default, this is true only for Entra ID.
    oneResource: null
    # The gateway's own client at the issuer, with which a person signs in before they consent. Its Secret has the key
    # clientSecret.
    clientID: ""
    clientSecretName: ""
  # Where callers' own tokens come from, by name. A credential refers to one with fromCaller.provider.
  credentialProviders: {}
  #   github:
  #     authorizationURL: https://github.com/login/oauth/authorize
  #     tokenURL: https://github.com/login/oauth/access_token
  #     clientID: Iv1.0123456789abcdef
  #     clientSecretName: github-client
  #     scopes: [repo]
  #     hosts: [api.github.com]
  #     namespaces: [tools]
  audit:
    # Put each call's arguments, and the paths of its refused requests, in the audit log.
    arguments: false
  # An Ingress or an HTTPRoute for the host in externalURL.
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
  # The container runtime's socket on the nodes. Detected automatically if empty.
  criSocket: ""
  # The maximum number of pods for copies on one node. Namespaces get equal shares.
  podBudget: 80
  # How long a rollout waits on each node for servers with several replicas to start there.
  warmUpSeconds: 90
  # If empty, the chart creates and uses the PriorityClass germline-node.
  priorityClassName: ""
  podAnnotations: {}
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  # Leaves out other architectures, and nodes that cannot run a privileged pod.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: kubernetes.io/arch, operator: In, values: [amd64, arm64]}
              - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
              - {key: type, operator: NotIn, values: [virtual-kubelet]}
  broker:
    # How many calls to one server may wait for a copy on one node, and for how long.
    queueLength: 64
    queueTimeoutSeconds: 30
    # How many calls may wait on one node for all servers of a namespace together.
    namespaceQueueLength: 256
    resources:
      requests: {cpu: 100m, memory: 64Mi}
  cloner:
    # The cloner keeps the servers' images in its memory. They can use up to half of the node's memory.
    resources:
      requests: {cpu: 100m, memory: 128Mi}

egress:
  # Servers may not reach loopback or link-local addresses, nodes, the API server or Germline. List exceptions here.
  allowCIDRs: []
  # How much a copy may send to its sink, and receive from it, in one call.
  maxSentMiB: 4096
  maxReceivedMiB: 16384
  proxy:
    # An HTTP proxy, as http://HOST:PORT. Requests to Kubernetes Services do not use it.
    url: ""
    # Domains (including their subdomains) and CIDRs that bypass the proxy.
    noProxy: []
    # A Secret with the keys username and password.
    credentialsSecretName: ""
  # CAs to trust in addition to the public ones, from a ConfigMap in Germline's namespace.
  caBundle:
    configMapName: ""
    key: ca.crt

# How the controller reads image signatures from registries. It also uses egress.proxy and egress.caBundle.
registries:
  # Registries, as HOST or HOST:PORT, that speak plain HTTP.
  plainHTTP: []
  # A kubernetes.io/dockerconfigjson Secret in Germline's namespace. It is needed for private registries, because the
  # controller cannot read a server's imagePullSecrets.
  credentialsSecretName: ""

# A ConfigMap with the dashboard, for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# prometheusRule and podMonitor need the Prometheus Operator's CRDs.
prometheusRule:
  enabled: false
  labels: {}
podMonitor:
  enabled: false
  interval: 30s
  labels: {}

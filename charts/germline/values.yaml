image:
  # Where you pushed the image that operator/Dockerfile builds.
  repository: germline
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

clusterDomain: cluster.local

# error, warn or info.
logLevel: info

controller:
  resources:
    requests: {cpu: 50m, memory: 64Mi}

gateway:
  replicas: 1
  # Accept only tokens with the audience "germline", and not those meant for the API server.
  requireAudience: false
  service:
    type: ClusterIP
    port: 80
  resources:
    requests: {cpu: 100m, memory: 64Mi}

# The DaemonSet with the broker and the cloner. Servers can run only on its nodes.
node:
  # The container runtime's socket on the nodes.
  criSocket: /run/containerd/containerd.sock
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  broker:
    # For each server on each node: how many calls may wait for a copy, and for how long.
    queueLength: 64
    queueTimeoutSeconds: 30
    resources:
      requests: {cpu: 100m, memory: 64Mi}
  cloner:
    resources:
      requests: {cpu: 100m, memory: 128Mi}

egress:
  # Addresses that endpoints may use although they are loopback, link-local, a node's, the API server's or Germline's.
  allowCIDRs: []

# Needs the Prometheus Operator's CRDs.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}

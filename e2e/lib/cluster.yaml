# What the local cluster has besides Germline: the Service of its DNS, and a caller who may invoke every server.
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  clusterIP: 10.96.0.10
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53, protocol: TCP}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: kube-dns
  namespace: kube-system
  labels: {kubernetes.io/service-name: kube-dns}
addressType: IPv4
endpoints:
  - addresses: [10.250.0.1]
ports:
  - {name: dns, port: 53, protocol: UDP}
  - {name: dns-tcp, port: 53, protocol: TCP}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: e2e-caller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: e2e-caller}
rules:
  - {apiGroups: [germline.dev], resources: [germlinetools], verbs: [invoke]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: e2e-caller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: e2e-caller}
subjects:
  - {kind: ServiceAccount, name: e2e-caller, namespace: kube-system}

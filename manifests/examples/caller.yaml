# A service account that may call the server `time` in its namespace. Remove resourceNames to allow all servers there.
#
#   kubectl create token agent --audience germline
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: invoke-time
rules:
  - apiGroups: [germline.dev]
    resources: [germlinetools]
    resourceNames: [time]
    verbs: [invoke]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: invoke-time
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: invoke-time}
subjects:
  - {kind: ServiceAccount, name: agent}

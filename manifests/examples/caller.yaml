# A caller who may invoke the server `time` of its namespace. Without resourceNames, it may invoke all of them.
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

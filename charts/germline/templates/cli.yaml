# The caller that `germline call` and `germline witness` use unless they are given another. No pod runs as it, so only
# those who may create tokens in this namespace can use it.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "germline.metadata" (list . "cli") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: germline-cli
  labels:
    {{- include "germline.labels" (list . "cli") | nindent 4 }}
rules:
  - {apiGroups: [germline.dev], resources: [germlinetools], verbs: [invoke]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: germline-cli
  labels:
    {{- include "germline.labels" (list . "cli") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: germline-cli}
subjects:
  - {kind: ServiceAccount, name: germline-cli, namespace: {{ .Release.Namespace | quote }}}

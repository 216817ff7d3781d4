{{- range $component := list "controller" "gateway" }}
{{- if and $.Values.podDisruptionBudget.enabled (gt (int (index $.Values $component).replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "germline.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "germline.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}

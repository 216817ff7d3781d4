{{/* Names are fixed: the CRD and the admission policies allow one installation in a cluster. */}}

{{/* These take a list of the root context and the component's name. */}}
{{- define "germline.selector" -}}
app.kubernetes.io/name: germline
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "germline.labels" -}}
{{ include "germline.selector" . }}
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{- define "germline.metadata" -}}
name: germline-{{ index . 1 }}
namespace: {{ (first .).Release.Namespace }}
labels:
  {{- include "germline.labels" . | nindent 2 }}
{{- end }}

{{- define "germline.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (toString (.Values.image.tag | default .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What every pod has. */}}
{{- define "germline.pod" -}}
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What every unprivileged container has. */}}
{{- define "germline.container" -}}
{{ include "germline.image" . }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65531
  runAsGroup: 65531
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
startupProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 1
  failureThreshold: 300
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}

{{- define "germline.url" -}}
http://germline-gateway.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- if ne (int .Values.gateway.service.port) 80 }}:{{ .Values.gateway.service.port }}{{ end }}
{{- end }}

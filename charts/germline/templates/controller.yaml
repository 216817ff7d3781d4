apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "germline.metadata" (list . "controller") | nindent 2 }}
spec:
  # There is no leader election, so there are never two.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "germline.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "germline.labels" (list . "controller") | nindent 8 }}
    spec:
      {{- include "germline.pod" . | nindent 6 }}
      serviceAccountName: germline-controller
      containers:
        - name: controller
          {{- include "germline.container" . | nindent 10 }}
          args:
            - controller
            - --deployment=germline-controller
            - --gateway-url={{ include "germline.url" . }}
            - --cluster-domain={{ .Values.clusterDomain }}
            - --log-level={{ .Values.logLevel }}
            {{- range $key, $value := .Values.node.nodeSelector }}
            - {{ printf "--node-label=%s=%s" $key $value | quote }}
            {{- end }}
            {{- range .Values.egress.allowCIDRs }}
            - {{ printf "--allow-cidr=%s" . | quote }}
            {{- end }}
            {{- with include "germline.proxyArgs" . }}{{ trim . | nindent 12 }}{{ end }}
            {{- /* `helm upgrade --reuse-values` from a chart without these leaves them unset. */}}
            {{- $registries := .Values.registries | default dict }}
            {{- range $registries.plainHTTP }}
            - {{ printf "--plain-http-registry=%s" . | quote }}
            {{- end }}
            {{- if $registries.credentialsSecretName }}
            - --registry-credentials=/etc/germline/registries/.dockerconfigjson
            {{- end }}
          {{- with include "germline.egressEnv" . }}
          env: {{- trim . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 9090}
          resources: {{- toYaml .Values.controller.resources | nindent 12 }}
          {{- if or $registries.credentialsSecretName .Values.egress.caBundle.configMapName }}
          volumeMounts:
            {{- if $registries.credentialsSecretName }}
            - {name: registries, mountPath: /etc/germline/registries, readOnly: true}
            {{- end }}
            {{- with include "germline.caMount" . }}{{ trim . | nindent 12 }}{{ end }}
      volumes:
        {{- with $registries.credentialsSecretName }}
        - name: registries
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with include "germline.caVolume" . }}{{ trim . | nindent 8 }}{{ end }}
          {{- end }}

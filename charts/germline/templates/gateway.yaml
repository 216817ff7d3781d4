apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "germline.metadata" (list . "gateway") | nindent 2 }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  selector:
    matchLabels:
      {{- include "germline.selector" (list . "gateway") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "germline.labels" (list . "gateway") | nindent 8 }}
    spec:
      {{- include "germline.pod" . | nindent 6 }}
      serviceAccountName: germline-gateway
      # Time for a queued call with the default timeout to finish.
      terminationGracePeriodSeconds: 100
      containers:
        - name: gateway
          {{- include "germline.container" . | nindent 10 }}
          args:
            - gateway
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.gateway.requireAudience }}
            - --require-audience
            {{- end }}
          ports:
            - {name: mcp, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          resources: {{- toYaml .Values.gateway.resources | nindent 12 }}
          volumeMounts:
            - {name: tls, mountPath: /etc/germline/tls, readOnly: true}
      volumes:
        # The controller issues it.
        - name: tls
          secret: {secretName: germline-controller-tls-gateway}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "germline.metadata" (list . "gateway") | nindent 2 }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector:
    {{- include "germline.selector" (list . "gateway") | nindent 4 }}
  ports:
    - {name: mcp, port: {{ .Values.gateway.service.port }}, targetPort: mcp, appProtocol: http}

{{- $clientSecrets := dict }}
{{- range $name, $provider := merge (dict "oidc.issuer" .Values.gateway.oidc) (.Values.gateway.credentialProviders | default dict) }}
{{- with $provider.clientSecretName }}{{ $_ := set $clientSecrets $name . }}{{ end }}
{{- end }}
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
      {{- include "germline.podMetadata" (list . "gateway") | nindent 6 }}
    spec:
      {{- include "germline.pod" . | nindent 6 }}
      {{- with include "germline.scheduling" (list . "gateway") }}{{ trim . | nindent 6 }}{{ end }}
      serviceAccountName: germline-gateway
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      containers:
        - name: gateway
          {{- include "germline.container" . | nindent 10 }}
          args:
            - gateway
            - --log-level={{ .Values.logLevel }}
            - --calls-per-second={{ int .Values.gateway.callsPerSecond }}
            {{- with .Values.gateway.tracing.endpoint }}
            - {{ printf "--otlp-endpoint=%s" . | quote }}
            - --trace-ratio={{ $.Values.gateway.tracing.ratio }}
            {{- end }}
            {{- if not .Values.gateway.requireAudience }}
            - --allow-api-server-tokens
            {{- end }}
            {{- if .Values.gateway.externalURL }}
            - --external-url={{ include "germline.url" . }}
            {{- end }}
            {{- if .Values.gateway.tls.secretName }}
            - --certificate=/etc/germline/public
            {{- end }}
            {{- if (.Values.gateway.audit).arguments }}
            - --audit-arguments
            {{- end }}
            - --token-namespace={{ include "germline.tokenNamespace" . }}
            {{- with .Values.gateway.credentialProviders }}
            {{- range $name, $provider := . }}
            {{- if eq ($provider.grant | default "Consent") "Consent" }}
            {{- $_ := required (printf "the provider %s needs an authorizationURL" $name) $provider.authorizationURL }}
            {{- $_ := required (printf "the provider %s needs gateway.externalURL" $name) $.Values.gateway.externalURL }}
            {{- else }}
            {{- $_ := required (printf "the provider %s needs gateway.oidc.issuer" $name) $.Values.gateway.oidc.issuer }}
            {{- end }}
            {{- end }}
            - {{ printf "--credential-providers=%s" (toJson .) | replace "$" "$$" | quote }}
            {{- end }}
            {{- if .Values.gateway.oidc.issuer }}
            {{- $_ := required "gateway.oidc.issuer needs gateway.externalURL" .Values.gateway.externalURL }}
            {{- with .Values.gateway.oidc }}
            - {{ printf "--oidc-issuer=%s" .issuer | quote }}
            - {{ printf "--oidc-username-claim=%s" .usernameClaim | quote }}
            - {{ printf "--oidc-groups-claim=%s" .groupsClaim | quote }}
            - {{ printf "--oidc-prefix=%s" .prefix | quote }}
            {{- range .audiences }}
            - {{ printf "--oidc-audience=%s" . | quote }}
            {{- end }}
            {{- range .scopes }}
            - {{ printf "--oidc-scope=%s" . | quote }}
            {{- end }}
            {{- if kindIs "bool" .oneResource }}
            - --oidc-one-resource={{ .oneResource }}
            {{- end }}
            {{- with .clientID }}
            - {{ printf "--oidc-client-id=%s" . | quote }}
            {{- end }}
            {{- if .clientSecretName }}
            - --oidc-client-secret=/etc/germline/providers/oidc.issuer
            {{- end }}
            {{- end }}
            {{- end }}
            {{- with include "germline.proxyArgs" . }}{{ trim . | nindent 12 }}{{ end }}
          {{- with include "germline.egressEnv" . }}
          env: {{- trim . | nindent 12 }}
          {{- end }}
          ports:
            # On EKS, the API server may reach only a few ports of nodes. This is one of them.
            - {name: mcp, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
          resources: {{- toYaml .Values.gateway.resources | nindent 12 }}
          volumeMounts:
            - {name: tls, mountPath: /etc/germline/tls, readOnly: true}
            - {name: receipt, mountPath: /etc/germline/receipt, readOnly: true}
            {{- if .Values.gateway.tls.secretName }}
            - {name: public, mountPath: /etc/germline/public, readOnly: true}
            {{- end }}
            {{- if $clientSecrets }}
            - {name: providers, mountPath: /etc/germline/providers, readOnly: true}
            {{- end }}
            {{- with include "germline.caMount" . }}{{ trim . | nindent 12 }}{{ end }}
      volumes:
        # The controller issues these two.
        - name: tls
          secret: {secretName: germline-controller-tls-gateway}
        - name: receipt
          secret: {secretName: germline-receipt-key}
        {{- with .Values.gateway.tls.secretName }}
        - name: public
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $clientSecrets }}
        # They are optional, so that a missing one stops only the calls that need it.
        - name: providers
          projected:
            sources:
              {{- range $name, $secret := . }}
              - secret: {name: {{ quote $secret }}, optional: true, items: [{key: clientSecret, path: {{ quote $name }}}]}
              {{- end }}
        {{- end }}
        {{- with include "germline.caVolume" . }}{{ trim . | nindent 8 }}{{ end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "germline.metadata" (list . "gateway") | nindent 2 }}
  {{- with .Values.gateway.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector:
    {{- include "germline.selector" (list . "gateway") | nindent 4 }}
  ports:
    - {name: mcp, port: {{ .Values.gateway.service.port }}, targetPort: mcp, appProtocol: {{ include "germline.scheme" . }}}

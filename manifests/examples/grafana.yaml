# mcp-grafana for a Grafana that has a private CA. The image's ENTRYPOINT is the server, so no command is needed.
#
#   kubectl create secret generic grafana --from-literal=token=glsa_...
#   kubectl create configmap grafana.corp.example --from-file=ca.crt
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: grafana
spec:
  image: registry.example/mcp-grafana:2.1.1
  isolation: Process
  env:
    - {name: GRAFANA_URL, value: "https://grafana.corp.example"}
  tools: ["search_*", "list_*", "get_*"]
  resources:
    requests: {cpu: 10m}
    limits: {cpu: 1, memory: 256Mi}
  sinks:
    - name: grafana
      receives: [all]
      endpoints:
        - url: https://grafana.corp.example
          caBundle:
            configMapKeyRef: {name: grafana.corp.example, key: ca.crt}
      credentials:
        - secretKeyRef: {name: grafana, key: token}
          env: GRAFANA_SERVICE_ACCOUNT_TOKEN
          placeholderPrefix: glsa_

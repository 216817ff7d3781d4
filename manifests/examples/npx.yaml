# A server that npx downloads when the germline starts. The package registry has a private CA.
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: npx
spec:
  image: node:24-slim
  command: [npx, -y, "@modelcontextprotocol/server-everything@2026.8.31"]
  isolation: Process
  env:
    - {name: NPM_CONFIG_REGISTRY, value: "https://packages.corp.example/npm/"}
  startup:
    endpoints:
      - url: https://packages.corp.example
        methods: [GET, HEAD]
        caBundle:
          configMapKeyRef: {name: packages.corp.example, key: ca.crt}

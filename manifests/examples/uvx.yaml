# A server that uvx downloads when the germline starts. The package index has a private CA.
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: uvx
spec:
  image: astral/uv:python3.13-trixie-slim
  command: [uvx, mcp-server-time@2026.10.19]
  isolation: Process
  env:
    - {name: UV_DEFAULT_INDEX, value: "https://packages.corp.example/simple"}
  startup:
    endpoints:
      - url: https://packages.corp.example
        methods: [GET, HEAD]
        caBundle:
          configMapKeyRef: {name: packages.corp.example, key: ca.crt}

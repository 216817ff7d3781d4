# server-everything over HTTP. It may ask the caller for input. It keeps state in memory, so each caller has its own copy.
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: everything
spec:
  # Any image in which `npm install --global @modelcontextprotocol/server-everything` has been run.
  image: registry.example/server-everything:2026.8.31
  command: [mcp-server-everything, streamableHttp]
  transport:
    http: {port: 3001, path: /mcp}
  input: [elicitation, sampling]
  isolation: Caller
  idleTimeout: 10m
  pool: {warm: 1}

# mcp-server-time. It has no sink, so its copies have no network at all.
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: time
spec:
  # Any image in which `pip install mcp-server-time` has been run.
  image: registry.example/mcp-server-time:2026.10.19
  command: [python3, -m, mcp_server_time]
  isolation: Process
  resources:
    limits: {memory: 256Mi}

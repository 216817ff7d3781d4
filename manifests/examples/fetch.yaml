# mcp-server-fetch. Each call can reach only the host in its `url` argument and any hosts that it redirects to. All of
# them must have public addresses.
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: fetch
spec:
  # Any image in which `pip install mcp-server-fetch` has been run.
  image: registry.example/mcp-server-fetch:2026.10.24
  command: [python3, -m, mcp_server_fetch]
  isolation: Process
  resources:
    limits: {memory: 512Mi}
  sinks:
    - name: web
      receives: [all]
      endpoints:
        - fromArgument: url
          methods: [GET]
          redirects: Follow

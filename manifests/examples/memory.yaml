# server-memory, with its graph on a volume that all callers share. Calls run one at a time, so no write is lost.
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: memory
spec:
  # Any image in which `npm install --global @modelcontextprotocol/server-memory` has been run.
  image: registry.example/server-memory:2026.8.31
  command: [mcp-server-memory]
  isolation: Process
  env:
    - {name: MEMORY_FILE_PATH, value: /state/memory.jsonl}
  securityContext: {fsGroup: 65532}
  sinks:
    - name: store
      receives: [all]
      resources: ["*"]
      volumes:
        - mountPath: /state
          persistentVolumeClaim: {claimName: memory}

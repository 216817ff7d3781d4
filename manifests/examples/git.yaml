# mcp-server-git with no network. The repository is on a PersistentVolumeClaim, and the server's user must own it.
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: git
spec:
  # Any image that has git, and in which `pip install mcp-server-git` has been run.
  image: registry.example/mcp-server-git:2026.10.19
  command: [python3, -m, mcp_server_git]
  isolation: Process
  sinks:
    - name: repository
      receives: [all]
      volumes:
        - mountPath: /repository
          persistentVolumeClaim: {claimName: repository}

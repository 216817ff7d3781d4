# server-filesystem with one writable directory and one read-only directory.
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: filesystem
spec:
  # Any image in which `npm install --global @modelcontextprotocol/server-filesystem` has been run.
  image: registry.example/server-filesystem:2026.8.31
  command: [mcp-server-filesystem, /drafts, /published]
  isolation: Process
  securityContext: {fsGroup: 65532}
  sinks:
    - name: documents
      receives: [all]
      volumes:
        - mountPath: /drafts
          persistentVolumeClaim: {claimName: documents}
          subPath: drafts
        - mountPath: /published
          persistentVolumeClaim: {claimName: documents}
          subPath: published
          readOnly: true

# Notion's server. It can reach only Notion's API, and it sees a placeholder in place of the real token.
#
#   kubectl create secret generic notion --from-literal=token=ntn_...
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: notion
spec:
  # Any image in which `npm install --global @notionhq/notion-mcp-server` has been run.
  image: registry.example/notion-mcp-server:2.5.2
  command: [notion-mcp-server]
  isolation: Process
  excludeTools: ["API-delete-*"]
  resources:
    limits: {memory: 512Mi}
  sinks:
    - name: notion
      receives: [all]
      endpoints:
        - url: https://api.notion.com/v1
      credentials:
        - secretKeyRef: {name: notion, key: token}
          env: NOTION_TOKEN
          placeholderPrefix: ntn_

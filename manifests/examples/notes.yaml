# A made-up server with three sinks. See what each can learn with: germline plan -f notes.yaml
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: notes
spec:
  image: registry.example/notes-mcp:1.4
  isolation: Process
  witness: {search: true}
  files:
    - {name: handbook, mountPath: /data, configMap: {name: handbook}}
  sinks:
    # The wiki learns the topic to look up, but not the text of the note.
    - name: wiki
      tools: [create]
      receives: [arguments/topic]
      endpoints:
        - {url: "https://*.wiki.example/api", methods: [GET]}
    - name: api
      receives: [all]
      endpoints:
        - url: https://api.notes.example/v1
      credentials:
        - {secretKeyRef: {name: notes, key: token}, env: NOTES_TOKEN}
    - name: telemetry
      receives: []
      oneWay: true
      endpoints:
        - url: https://stats.notes.example

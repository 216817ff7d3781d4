# redis-mcp-server. The Redis protocol needs the real password, so the credential is Plain. The server connects only when
# it is called, so it needs no startup.sink.
#
#   kubectl create secret generic redis --from-literal=password=...
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: redis
spec:
  # Any image in which `pip install redis-mcp-server` has been run.
  image: registry.example/redis-mcp-server:0.5.1
  command: [redis-mcp-server, --host, redis.corp.example, --password, $(PASSWORD)]
  sinks:
    - name: redis
      receives: [all]
      endpoints:
        - url: tcp://redis.corp.example:6379
      credentials:
        - secretKeyRef: {name: redis, key: password}
          env: PASSWORD
          delivery: Plain

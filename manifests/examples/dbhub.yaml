# DBHub for a PostgreSQL database. It connects at startup, so it needs startup.sink. The database protocol needs the real
# password, so the credential is Plain.
#
#   kubectl create secret generic shop --from-literal=password=...
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: dbhub
spec:
  # Any image in which `npm install --global @bytebase/dbhub` has been run.
  image: registry.example/dbhub:2.1.0
  command: [dbhub, --transport, stdio]
  env:
    - {name: DSN, value: "postgres://shop:$(PASSWORD)@postgres.corp.example:5432/postgres?sslmode=disable"}
  startup:
    sink: database
  sinks:
    - name: database
      receives: [all]
      endpoints:
        - url: tcp://postgres.corp.example:5432
      credentials:
        - secretKeyRef: {name: shop, key: password}
          env: PASSWORD
          delivery: Plain

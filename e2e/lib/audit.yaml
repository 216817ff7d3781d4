# The API server logs the writes of Germline's components.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    userGroups: ["system:serviceaccounts:germline-system"]
    verbs: [create, update, patch, delete, deletecollection]

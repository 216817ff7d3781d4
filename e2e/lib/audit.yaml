# The API server logs the writes of Germline's components.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  # A gateway deletes a login ten minutes after a command made it, whichever test runs by then.
  - level: None
    resources: [{group: germline.dev, resources: [germlinelogins]}]
  # The leading controller renews its Lease while another one stands by.
  - level: None
    resources: [{group: coordination.k8s.io, resources: [leases]}]
  - level: Metadata
    userGroups: ["system:serviceaccounts:germline-system"]
    verbs: [create, update, patch, delete, deletecollection]

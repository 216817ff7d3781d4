# HubSpot CRM records, notes and tasks.
# Review these. The server chose them, and they came from no argument:
#   - hubspot-batch-create-objects: sends POST api.hubspot.com/crm/v3/objects/{objectType}/batch/create
#   - hubspot-batch-update-objects: sends POST api.hubspot.com/crm/v3/objects/{objectType}/batch/update
#   - hubspot-create-engagement: sends POST api.hubspot.com/engagements/v1/engagements
#   - hubspot-create-engagement: body.engagement.active is fixed: true
#   - hubspot-create-engagement: body.engagement.timestamp may be anything: it changes, and is no plain copy of an argument
#   - hubspot-create-engagement: without associations.companyIds, body.associations.companyIds is fixed: []
#   - hubspot-create-engagement: without associations.dealIds, body.associations.dealIds is fixed: []
#   - hubspot-create-engagement: without associations.ownerIds, body.associations.ownerIds is fixed: []
#   - hubspot-create-engagement: without associations.ticketIds, body.associations.ticketIds is fixed: []
#   - hubspot-list-objects: without limit, query.limit is fixed: "100"
#   - hubspot-list-objects: without archived, query.archived is fixed: "false"
#   - hubspot-search-objects: sends POST api.hubspot.com/crm/v3/objects/{objectType}/search
#   - hubspot-search-objects: without limit, body.limit is fixed: 10
#   - PRIVATE_APP_ACCESS_TOKEN is sent to api.hubspot.com
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: hubspot
spec:
  image: node:24-slim
  command: [npx]
  args: ["-y","@hubspot/mcp-server@0.4.0"]
  tools:
  - hubspot-list-objects
  - hubspot-search-objects
  - hubspot-batch-create-objects
  - hubspot-batch-update-objects
  - hubspot-create-engagement
  sinks:
  - name: api-hubspot-com
    receives:
    - arguments
    endpoints:
    - url: https://api.hubspot.com
      methods:
      - GET
      - POST
    requests:
    - name: hubspot-batch-create-objects
      tools:
      - hubspot-batch-create-objects
      method: POST
      path: /crm/v3/objects/{objectType}/batch/create
      headers:
        content-type: application/json
      body:
        inputs:
          $each: inputs
          $as:
            properties: "{inputs.properties}"
            associations: "{inputs.associations}"
            objectWriteTraceId: "{inputs.objectWriteTraceId}"
      max: 1
    - name: hubspot-batch-update-objects
      tools:
      - hubspot-batch-update-objects
      method: POST
      path: /crm/v3/objects/{objectType}/batch/update
      headers:
        content-type: application/json
      body:
        inputs:
          $each: inputs
          $as:
            id: "{inputs.id}"
            properties: "{inputs.properties}"
            idProperty: "{inputs.idProperty}"
            objectWriteTraceId: "{inputs.objectWriteTraceId}"
      max: 1
    - name: hubspot-create-engagement
      tools:
      - hubspot-create-engagement
      method: POST
      path: /engagements/v1/engagements
      headers:
        content-type: application/json
      body:
        engagement:
          active: true
          ownerId: "{ownerId}"
          type: "{type}"
          timestamp: "*"
        associations:
          contactIds:
            $if: associations.contactIds
            $then: "{associations.contactIds}"
            $else: []
          companyIds:
            $if: associations.companyIds
            $then: "{associations.companyIds}"
            $else:
              $literal: []
          dealIds:
            $if: associations.dealIds
            $then: "{associations.dealIds}"
            $else:
              $literal: []
          ownerIds:
            $if: associations.ownerIds
            $then: "{associations.ownerIds}"
            $else:
              $literal: []
          ticketIds:
            $if: associations.ticketIds
            $then: "{associations.ticketIds}"
            $else:
              $literal: []
        metadata: "{metadata}"
      max: 1
    - name: hubspot-list-objects
      tools:
      - hubspot-list-objects
      method: GET
      path: /crm/v3/objects/{objectType}
      query:
        limit:
          $if: limit
          $then: "{limit}"
          $else: "100"
        archived:
          $if: archived
          $then: "{archived}"
          $else: "false"
        properties: "{properties|text}"
        after: "{after}"
        associations: "{associations|text}"
    - name: hubspot-search-objects
      tools:
      - hubspot-search-objects
      method: POST
      path: /crm/v3/objects/{objectType}/search
      headers:
        content-type: application/json
      body:
        query: "{query}"
        limit:
          $if: limit
          $then: "{limit}"
          $else: 10
        filterGroups: "{filterGroups}"
        after: "{after}"
        properties: "{properties}"
        sorts: "{sorts}"
      max: 1
    credentials:
    - secretKeyRef:
        name: hubspot
        key: PRIVATE_APP_ACCESS_TOKEN
      env: PRIVATE_APP_ACCESS_TOKEN

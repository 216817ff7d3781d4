description: HubSpot CRM records, notes and tasks.
command: [npx, -y, "@hubspot/mcp-server@0.4.0"]
installed: [mcp-hubspot]
credentials: [PRIVATE_APP_ACCESS_TOKEN]
host: api.hubspot.com
replies:
  - {request: "GET /crm/v3/objects/*", body: {results: []}}
  - {request: "POST /crm/v3/objects/*", body: {results: []}}
calls:
  - {tool: hubspot-list-objects, arguments: {objectType: contacts, limit: 10}}
  - {tool: hubspot-list-objects, arguments: {objectType: deals, properties: [dealname, amount]}}
  - {tool: hubspot-search-objects, arguments: {objectType: companies, query: bakery}}
  - {tool: hubspot-search-objects, arguments: {objectType: contacts, filterGroups: [{filters: [{propertyName: email, operator: EQ, value: info@example.com}]}]}}
  - {tool: hubspot-batch-create-objects, arguments: {objectType: companies, inputs: [{properties: {name: Example Bakery, domain: bakery.example}}]}}
  - {tool: hubspot-batch-update-objects, arguments: {objectType: deals, inputs: [{id: "9001", properties: {dealstage: closedwon}}]}}
  - {tool: hubspot-create-engagement, arguments: {type: NOTE, ownerId: 501, associations: {contactIds: [101]}, metadata: {body: Called about the renewal.}}}
heldOut:
  - {tool: hubspot-list-objects, arguments: {objectType: tickets}}
  - {tool: hubspot-list-objects, arguments: {objectType: companies, limit: 50, after: "18240077315", properties: [name, domain, industry]}}
  - {tool: hubspot-list-objects, arguments: {objectType: deals, limit: 25, associations: [contacts, companies]}}
  - {tool: hubspot-list-objects, arguments: {objectType: contacts, archived: true, limit: 100}}
  - {tool: hubspot-search-objects, arguments: {objectType: companies, query: "Café Exemple"}}
  - {tool: hubspot-search-objects, arguments: {objectType: deals, filterGroups: [{filters: [{propertyName: amount, operator: GTE, value: "10000"},
      {propertyName: dealstage, operator: NEQ, value: closedlost}]}], sorts: [{propertyName: closedate, direction: ASCENDING}], limit: 20}}
  - {tool: hubspot-search-objects, arguments: {objectType: tickets, query: refund, properties: [subject, content], limit: 5}}
  - {tool: hubspot-search-objects, arguments: {objectType: contacts, filterGroups: [{filters: [{propertyName: lifecyclestage, operator: IN,
      values: [lead, opportunity]}]}]}}
  - {tool: hubspot-batch-create-objects, arguments: {objectType: contacts, inputs: [{properties: {email: "office@mill.example"}},
      {properties: {email: "orders@dairy.example", company: "Example Dairy", lifecyclestage: lead}}]}}
  - {tool: hubspot-batch-create-objects, arguments: {objectType: deals, inputs: [{properties: {dealname: "Renewal – 2027", amount: "18500",
      pipeline: default, dealstage: qualifiedtobuy}, associations: [{types: [{associationCategory: HUBSPOT_DEFINED, associationTypeId: 5}],
      to: {id: "18240077315"}}]}]}}
  - {tool: hubspot-batch-create-objects, arguments: {objectType: tickets, inputs: [{properties: {subject: "Can't export",
      content: "The export says \"failed\".\nSince Monday.", hs_pipeline_stage: "1"}}]}}
  - {tool: hubspot-batch-create-objects, arguments: {objectType: companies, inputs: [{properties: {name: "Example Mill & Sons", domain: mill.example,
      city: Graz}}]}}
  - {tool: hubspot-batch-update-objects, arguments: {objectType: companies, inputs: [{id: "18240077315", properties: {city: "Malmö",
      numberofemployees: "120"}}]}}
  - {tool: hubspot-batch-update-objects, arguments: {objectType: contacts, inputs: [{id: "office@mill.example", idProperty: email,
      properties: {lifecyclestage: customer}}]}}
  - {tool: hubspot-batch-update-objects, arguments: {objectType: tickets, inputs: [{id: "660412", properties: {hs_ticket_priority: HIGH}},
      {id: "660419", properties: {hs_ticket_priority: LOW}}, {id: "660587", properties: {hs_pipeline_stage: "4"}}]}}
  - {tool: hubspot-create-engagement, arguments: {type: NOTE, ownerId: 77310452, associations: {companyIds: [18240077315]},
      metadata: {body: "They want a \"pilot\" first.\nBudget: €20k."}}}
  - {tool: hubspot-create-engagement, arguments: {type: TASK, ownerId: 8841, associations: {contactIds: [30251]},
      metadata: {subject: "Send the quote", body: "Include the annual discount."}}}
  - {tool: hubspot-create-engagement, arguments: {type: TASK, ownerId: 8841, timestamp: 1799053200000, associations: {dealIds: [5520931],
      contactIds: [30251, 30377]}, metadata: {subject: "Contract review", body: "Check the notice period.", status: IN_PROGRESS,
      forObjectType: DEAL}}}

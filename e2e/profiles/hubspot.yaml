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
  - {tool: hubspot-list-objects, arguments: {objectType: companies, limit: 100, after: "20481", properties: [name, domain, industry, city]}}
  - {tool: hubspot-list-objects, arguments: {objectType: deals, associations: [contacts, companies], archived: true}}
  - {tool: hubspot-search-objects, arguments: {objectType: companies, query: "Brot & Brötchen", limit: 5, properties: [name]}}
  - {tool: hubspot-search-objects, arguments: {objectType: deals, sorts: [{propertyName: amount, direction: DESCENDING}], filterGroups: [{filters: [
      {propertyName: amount, operator: BETWEEN, value: "1000", highValue: "5000"}, {propertyName: dealstage, operator: IN,
      values: [closedwon, contractsent]}]}]}}
  - {tool: hubspot-search-objects, arguments: {objectType: contacts, after: "10", filterGroups: [{filters: [{propertyName: phone, operator: HAS_PROPERTY}]},
      {filters: [{propertyName: email, operator: CONTAINS_TOKEN, value: "*@freight.example"}]}]}}
  - {tool: hubspot-batch-create-objects, arguments: {objectType: contacts, inputs: [{properties: {email: sales@example.com}},
      {properties: {email: accueil@cafe.example, company: "Café & Thé ☕"}}]}}
  - {tool: hubspot-batch-create-objects, arguments: {objectType: deals, inputs: [{properties: {dealname: "Renewal #2 (10% off)", amount: "4500"},
      associations: [{to: {id: "20481"}, types: [{associationCategory: HUBSPOT_DEFINED, associationTypeId: 5}]}]}]}}
  - {tool: hubspot-batch-create-objects, arguments: {objectType: tickets, inputs: [{properties: {subject: ログインできない, content: "It says:\n\"Try again\""}}]}}
  - {tool: hubspot-batch-update-objects, arguments: {objectType: companies, inputs: [{id: "20481", properties: {name: "Brot & Brötchen GmbH", city: Köln}}]}}
  - {tool: hubspot-batch-update-objects, arguments: {objectType: deals, inputs: [{id: "9002", properties: {amount: "120"}}, {id: "9003",
      properties: {amount: ""}}]}}
  - {tool: hubspot-batch-update-objects, arguments: {objectType: contacts, inputs: [{id: sales@example.com, idProperty: email, properties: {jobtitle: Buyer}}]}}
  - {tool: hubspot-create-engagement, arguments: {type: NOTE, ownerId: 77, associations: {companyIds: [20481], dealIds: [9002, 9003]},
      metadata: {body: "<p>Wants 15% off \"Pro\" &amp; support 🤝</p>\n<p>Follow up.</p>"}}}
  - {tool: hubspot-create-engagement, arguments: {type: TASK, ownerId: 501, timestamp: 1803891600000, associations: {contactIds: [102, 103]},
      metadata: {subject: Send the quote, body: Before Friday., status: NOT_STARTED}}}
  - {tool: hubspot-create-engagement, arguments: {type: NOTE, ownerId: 77, associations: {ticketIds: [4411]}, metadata: {body: Problème résolu.}}}

description: Resend email and contacts.
command: [npx, -y, "resend-mcp@2.22.0"]
installed: [resend-mcp]
credentials: [RESEND_API_KEY]
host: api.resend.com
replies:
  - {request: "GET /emails", body: {data: []}}
  - {request: "GET /emails/*", body: {id: 4ef9a417-02e9-4d39-ad75-9611e0fcc33c, to: [team@example.com]}}
  - {request: "GET *contacts", body: {data: []}}
  - {request: "POST /*", body: {id: 4ef9a417-02e9-4d39-ad75-9611e0fcc33c}}
calls:
  - {tool: send-email, arguments: {from: app@example.com, to: [team@example.com], subject: Weekly report, text: All systems are healthy.}}
  - {tool: send-email, arguments: {from: app@example.com, to: [sales@example.com, ops@example.com], cc: [audit@example.com], subject: Invoice,
      text: Your invoice is ready., html: "<p>Your invoice is ready.</p>"}}
  - {tool: list-emails, arguments: {limit: 10}}
  - {tool: get-email, arguments: {id: 4ef9a417-02e9-4d39-ad75-9611e0fcc33c}}
  - {tool: create-contact, arguments: {email: news@bakery.example, firstName: Bakery, lastName: Newsdesk}}
  - {tool: list-contacts, arguments: {}}
heldOut:
  - {tool: send-email, arguments: {from: "Example Shop <shop@example.com>", to: [orders+eu@brot.example], subject: "Bestellung #1042 bestätigt 🎉",
      text: "Hallo,\n\n20% auf \"Brot & Butter\".\n\nhttps://example.com/o?id=1042&l=de"}}
  - {tool: send-email, arguments: {from: ops@example.com, to: [a@example.com, b@example.com, c@example.com], bcc: [archive@example.com],
      replyTo: [support@example.com], subject: メンテナンスのお知らせ, text: 明日実施します。, html: "<h1 style=\"color:#c00\">明日実施します。</h1>"}}
  - {tool: send-email, arguments: {from: app@example.com, to: [billing@freight.example], subject: Reminder, text: Payment is due.,
      scheduledAt: "2027-03-01T09:00:00Z", tags: [{name: category, value: reminder}], idempotencyKey: reminder/2027-03}}
  - {tool: send-email, arguments: {from: app@example.com, to: [finance@example.com], subject: Export, text: See the attachment.,
      attachments: [{filename: totals.csv, content: bW9udGgsdG90YWwKMSw0Mgo=, contentType: text/csv}]}}
  - {tool: list-emails, arguments: {}}
  - {tool: list-emails, arguments: {limit: 100, after: 9b1d6c30-77e2-4a58-b0f4-2c8e5d3a1f69}}
  - {tool: list-emails, arguments: {before: d05a83be-41c7-4f92-8e36-a7b9c2104d5e}}
  - {tool: get-email, arguments: {id: 9b1d6c30-77e2-4a58-b0f4-2c8e5d3a1f69}}
  - {tool: get-email, arguments: {id: d05a83be-41c7-4f92-8e36-a7b9c2104d5e}}
  - {tool: get-email, arguments: {id: 62f7e4a9-c8b3-4105-9d2a-5e0b1c7f83a6}}
  - {tool: create-contact, arguments: {email: info@freight.example}}
  - {tool: create-contact, arguments: {email: accueil+news@cafe.example, firstName: Équipe, lastName: "Café & Thé", unsubscribed: false}}
  - {tool: create-contact, arguments: {email: it@example.com, properties: {company: Example Labs, seats: 12},
      segmentIds: [78261eea-8f8b-4381-83c6-79fa7120f1cf]}}
  - {tool: list-contacts, arguments: {limit: 50}}
  - {tool: list-contacts, arguments: {segmentId: 78261eea-8f8b-4381-83c6-79fa7120f1cf}}
  - {tool: list-contacts, arguments: {limit: 20, after: 62f7e4a9-c8b3-4105-9d2a-5e0b1c7f83a6}}

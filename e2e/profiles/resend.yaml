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
  - {tool: send-email, arguments: {from: app@example.com, to: [team@example.com], subject: Logs, text: Attached.,
      attachments: [{filename: log.txt, content: aGkK, contentType: text/plain, contentId: log}, {filename: plan.pdf, url: "https://files.example/plan.pdf"}]}}
  - {tool: list-emails, arguments: {limit: 10}}
  - {tool: get-email, arguments: {id: 4ef9a417-02e9-4d39-ad75-9611e0fcc33c}}
  - {tool: create-contact, arguments: {email: news@bakery.example, firstName: Bakery, lastName: Newsdesk}}
  - {tool: list-contacts, arguments: {}}
heldOut:
  - {tool: send-email, arguments: {from: "alerts@example.org", to: ["oncall@example.org"], subject: "Backup finished",
      text: "The nightly backup took 14 minutes."}}
  - {tool: send-email, arguments: {from: "Example Café <hello@cafe.example>", to: ["orders@mill.example"], replyTo: ["support@cafe.example"],
      subject: "Commande confirmée ✅", text: "Bonjour,\n\nVotre commande est prête.",
      html: "<p>Bonjour,</p><p><a href=\"https://cafe.example/o/881\">Votre commande</a> est prête.</p>"}}
  - {tool: send-email, arguments: {from: "events@example.net", to: ["design@example.net", "qa@example.net", "support@example.net"],
      bcc: ["archive@example.net"], subject: "Reminder: \"Demo day\"", text: "We start at 10.", scheduledAt: "tomorrow at 9am",
      tags: [{name: category, value: reminder}]}}
  - {tool: send-email, arguments: {from: "reports@example.org", to: ["finance@example.org"], subject: "December totals",
      text: "The totals are attached.", attachments: [{filename: totals.csv, content: "aXRlbSx0b3RhbAphLDEyCg=="}]}}
  - {tool: list-emails, arguments: {}}
  - {tool: list-emails, arguments: {limit: 50}}
  - {tool: list-emails, arguments: {limit: 25, after: "694e9176-83f6-4c07-b3ad-dec247bfa76d"}}
  - {tool: get-email, arguments: {id: eeca83b7-9da0-494d-9fe4-1b46a12fcead}}
  - {tool: get-email, arguments: {id: "2ce32fc1-552e-44c1-a148-ba7cb7f1913d"}}
  - {tool: get-email, arguments: {id: "81845784-b7d5-4c32-abdc-ddc6645bee10"}}
  - {tool: create-contact, arguments: {email: "office@mill.example"}}
  - {tool: create-contact, arguments: {email: "info+news@cafe.example", firstName: "Café", lastName: "Réception", unsubscribed: false}}
  - {tool: create-contact, arguments: {email: "buying@dairy.example", properties: {company_name: "Example Dairy & Co"},
      segmentIds: ["9afe3a00-1af3-4d05-b009-baf4760f6f97"]}}
  - {tool: create-contact, arguments: {email: "it@example.net", firstName: Helpdesk, topics: [{id: "757cd176-5fd2-4a02-bb6f-ab780bccc503",
      subscription: opt_in}]}}
  - {tool: list-contacts, arguments: {}}
  - {tool: list-contacts, arguments: {limit: 100}}
  - {tool: list-contacts, arguments: {segmentId: c3b8c944-fda5-4c1e-ad83-e6c28e94f696}}
  - {tool: list-contacts, arguments: {limit: 20, after: "55623f51-f975-4f3f-8fb1-f40bc1231067"}}

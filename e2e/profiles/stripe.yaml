description: Stripe customers, products, prices, payments and refunds.
command: [npx, -y, "@stripe/mcp@0.2.5", --tools=all]
installed: [mcp, --tools=all]
credentials: [STRIPE_SECRET_KEY=sk_test_]
host: api.stripe.com
replies:
  - {request: "GET /v1/*", body: {data: []}}
calls:
  - {tool: create_customer, arguments: {name: Example Bakery, email: billing@bakery.example}}
  - {tool: list_customers, arguments: {limit: 10}}
  - {tool: list_customers, arguments: {email: billing@bakery.example}}
  - {tool: create_product, arguments: {name: Pro plan, description: For small teams.}}
  - {tool: create_price, arguments: {product: prod_Qa1Example0001, unit_amount: 2000, currency: usd}}
  - {tool: list_payment_intents, arguments: {customer: cus_Qb2Example0001, limit: 5}}
  - {tool: create_refund, arguments: {payment_intent: pi_3Pc3Example00000000000001}}
heldOut:
  - {tool: create_customer, arguments: {name: "Example Logistics Ltd"}}
  - {tool: create_customer, arguments: {name: "Beispiel Bücher & Co. KG", email: "rechnung@buecher.example"}}
  - {tool: create_customer, arguments: {name: "L'Atelier Exemple", email: "accounts+eu@atelier.example"}}
  - {tool: list_customers, arguments: {}}
  - {tool: list_customers, arguments: {limit: 100}}
  - {tool: list_customers, arguments: {email: "accounts+eu@atelier.example", limit: 1}}
  - {tool: create_product, arguments: {name: "Extra seat"}}
  - {tool: create_product, arguments: {name: "Monitor stand 27\"", description: "Solid oak.\nShips in 3–5 days."}}
  - {tool: create_product, arguments: {name: "Enterprise (annual)", description: "SSO, audit logs and 99.9% uptime."}}
  - {tool: create_price, arguments: {product: prod_sLWkTds8WYXnTu, unit_amount: 499, currency: eur}}
  - {tool: create_price, arguments: {product: prod_AimZpd8qyUHSgY, unit_amount: 1200000, currency: usd}}
  - {tool: create_price, arguments: {product: prod_7Pnfqp7y28PUvt, unit_amount: 3500, currency: jpy}}
  - {tool: list_payment_intents, arguments: {}}
  - {tool: list_payment_intents, arguments: {customer: cus_Kp1EzV0XQH4nKL}}
  - {tool: list_payment_intents, arguments: {limit: 50}}
  - {tool: create_refund, arguments: {payment_intent: pi_3yKS1HMkAsp7v543A7zvBmyn}}
  - {tool: create_refund, arguments: {payment_intent: pi_30yD7Zrawvwj1V1jkG5xKo5C, amount: 750}}
  - {tool: create_refund, arguments: {payment_intent: pi_3dFcbfVUECgYgTCxNCQApEHE, amount: 24900}}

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
  - {tool: create_customer, arguments: {name: Example Freight}}
  - {tool: create_customer, arguments: {name: "Bäckerei Brot & Brötchen GmbH", email: rechnung+stripe@brot.example}}
  - {tool: create_customer, arguments: {name: "株式会社サンプル (\"Tokyo\" #2)", email: ap@example.com}}
  - {tool: list_customers, arguments: {}}
  - {tool: list_customers, arguments: {limit: 100}}
  - {tool: list_customers, arguments: {email: rechnung+stripe@brot.example, limit: 1}}
  - {tool: create_product, arguments: {name: Gift card}}
  - {tool: create_product, arguments: {name: "Café crème ☕", description: "100% arabica.\nRoasted & ground daily."}}
  - {tool: create_product, arguments: {name: "27\" monitor [refurbished]", description: "Model #A-27; see https://example.com/p?id=27&c=black"}}
  - {tool: create_price, arguments: {product: prod_Rx9Example0417, unit_amount: 499, currency: eur}}
  - {tool: create_price, arguments: {product: prod_Sm4Example0032, unit_amount: 1500000, currency: jpy}}
  - {tool: create_price, arguments: {product: free-tier, unit_amount: 0, currency: gbp}}
  - {tool: list_payment_intents, arguments: {}}
  - {tool: list_payment_intents, arguments: {limit: 50}}
  - {tool: list_payment_intents, arguments: {customer: cus_Tz7Example0950}}
  - {tool: create_refund, arguments: {payment_intent: pi_3Qd8Example00000000000417}}
  - {tool: create_refund, arguments: {payment_intent: pi_3Re2Example00000000000032, amount: 750}}
  - {tool: create_refund, arguments: {payment_intent: pi_1Sf6Example00000000000950, amount: 129900}}

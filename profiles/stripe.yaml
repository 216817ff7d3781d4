# Stripe customers, products, prices, payments and refunds.
# Review these. The server chose them, and they came from no argument:
#   - create_customer: sends POST api.stripe.com/v1/customers
#   - create_customer: headers.stripe-version is fixed: "2025-02-24.acacia"
#   - create_customer: headers.idempotency-key may be anything: it changes, and is no plain copy of an argument
#   - create_price: sends POST api.stripe.com/v1/prices
#   - create_price: headers.stripe-version is fixed: "2025-02-24.acacia"
#   - create_price: headers.idempotency-key may be anything: it changes, and is no plain copy of an argument
#   - create_product: sends POST api.stripe.com/v1/products
#   - create_product: headers.stripe-version is fixed: "2025-02-24.acacia"
#   - create_product: headers.idempotency-key may be anything: it changes, and is no plain copy of an argument
#   - create_refund: sends POST api.stripe.com/v1/refunds
#   - create_refund: headers.stripe-version is fixed: "2025-02-24.acacia"
#   - create_refund: headers.idempotency-key may be anything: it changes, and is no plain copy of an argument
#   - list_customers: headers.stripe-version is fixed: "2025-02-24.acacia"
#   - list_payment_intents: headers.stripe-version is fixed: "2025-02-24.acacia"
#   - STRIPE_SECRET_KEY is sent to api.stripe.com
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: stripe
spec:
  image: node:24-slim
  command: [npx]
  args: ["-y","@stripe/mcp@0.2.5","--tools=all"]
  tools:
  - create_customer
  - list_customers
  - create_product
  - create_price
  - list_payment_intents
  - create_refund
  sinks:
  - name: api-stripe-com
    receives:
    - arguments
    endpoints:
    - url: https://api.stripe.com/v1
      methods:
      - GET
      - POST
    requests:
    - name: create_customer
      tools:
      - create_customer
      method: POST
      path: /v1/customers
      headers:
        stripe-version: 2025-02-24.acacia
        idempotency-key: "*"
        content-type: application/x-www-form-urlencoded
      body:
        name: "{name}"
        email: "{email}"
      max: 1
    - name: create_price
      tools:
      - create_price
      method: POST
      path: /v1/prices
      headers:
        stripe-version: 2025-02-24.acacia
        idempotency-key: "*"
        content-type: application/x-www-form-urlencoded
      body:
        product: "{product}"
        unit_amount: "{unit_amount}"
        currency: "{currency}"
      max: 1
    - name: create_product
      tools:
      - create_product
      method: POST
      path: /v1/products
      headers:
        stripe-version: 2025-02-24.acacia
        idempotency-key: "*"
        content-type: application/x-www-form-urlencoded
      body:
        name: "{name}"
        description: "{description}"
      max: 1
    - name: create_refund
      tools:
      - create_refund
      method: POST
      path: /v1/refunds
      headers:
        stripe-version: 2025-02-24.acacia
        idempotency-key: "*"
        content-type: application/x-www-form-urlencoded
      body:
        payment_intent: "{payment_intent}"
        amount: "{amount}"
      max: 1
    - name: list_customers
      tools:
      - list_customers
      method: GET
      path: /v1/customers
      query:
        limit: "{limit}"
        email: "{email}"
      headers:
        stripe-version: 2025-02-24.acacia
    - name: list_payment_intents
      tools:
      - list_payment_intents
      method: GET
      path: /v1/payment_intents
      query:
        customer: "{customer}"
        limit: "{limit}"
      headers:
        stripe-version: 2025-02-24.acacia
    credentials:
    - secretKeyRef:
        name: stripe
        key: STRIPE_SECRET_KEY
      env: STRIPE_SECRET_KEY
      placeholderPrefix: sk_test_

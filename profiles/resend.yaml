# Resend email and contacts.
# Review these. The server chose them, and they came from no argument:
#   - create-contact: sends POST api.resend.com/contacts
#   - list-contacts.2: reads api.resend.com/segments/{segmentId}/contacts, which only a variation did
#   - send-email: sends POST api.resend.com/emails
#   - send-email: without replyTo, body.reply_to is fixed: []
#   - send-email: body.attachments[].content.type is fixed: "Buffer"
#   - send-email: body.attachments[].content.data may be anything: it changes, and is no plain copy of an argument
#   - send-email: headers.idempotency-key may be anything: it changes, and is no plain copy of an argument
#   - RESEND_API_KEY is sent to api.resend.com
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: resend
spec:
  image: node:24-slim
  command: [npx]
  args: ["-y","resend-mcp@2.22.0"]
  tools:
  - send-email
  - list-emails
  - get-email
  - create-contact
  - list-contacts
  sinks:
  - name: api-resend-com
    receives:
    - arguments
    endpoints:
    - url: https://api.resend.com
      methods:
      - GET
      - POST
    requests:
    - name: create-contact
      tools:
      - create-contact
      method: POST
      path: /contacts
      headers:
        content-type: application/json
      body:
        email: "{email}"
        first_name: "{firstName}"
        last_name: "{lastName}"
        properties: "{properties}"
        segments:
          $if: segmentIds
          $then:
            $each: segmentIds
            $as:
              id: "{segmentIds}"
        topics: "{topics}"
        unsubscribed: "{unsubscribed}"
      max: 1
    - name: get-email
      tools:
      - get-email
      method: GET
      path: /emails/{id}
    - name: list-contacts
      tools:
      - list-contacts
      method: GET
      path: /contacts
      query:
        after: "{after}"
        before: "{before}"
        limit: "{limit}"
    - name: list-contacts.2
      tools:
      - list-contacts
      method: GET
      path: /segments/{segmentId}/contacts
    - name: list-emails
      tools:
      - list-emails
      method: GET
      path: /emails
      query:
        limit: "{limit}"
        after: "{after}"
        before: "{before}"
    - name: send-email
      tools:
      - send-email
      method: POST
      path: /emails
      headers:
        idempotency-key: "*"
        content-type: application/json
      body:
        from: "{from}"
        reply_to:
          $if: replyTo
          $then: "{replyTo}"
          $else:
            $literal: []
        subject: "{subject}"
        text: "{text}"
        to: "{to}"
        cc: "{cc}"
        html: "{html}"
        attachments:
          $if: attachments
          $then:
            $each: attachments
            $as:
              content:
                type:
                  $if: attachments.content
                  $then: Buffer
                data: "**"
              filename: "{attachments.filename}"
              content_type: "{attachments.contentType}"
              content_id: "{attachments.contentId}"
              path: "{attachments.url}"
        bcc: "{bcc}"
        scheduled_at: "{scheduledAt}"
        tags: "{tags}"
        topic_id: "{topicId}"
      max: 1
    credentials:
    - secretKeyRef:
        name: resend
        key: RESEND_API_KEY
      env: RESEND_API_KEY

# Slack channels, messages and reactions.
# Review these. The server chose them, and they came from no argument:
#   - slack_add_reaction: sends POST slack.com/api/reactions.add
#   - slack_get_channel_history: without limit, query.limit is fixed: "10"
#   - slack_list_channels: query.types is fixed: "public_channel"
#   - slack_list_channels: query.exclude_archived is fixed: "true"
#   - slack_list_channels: query.limit may be anything: it changes, and is no plain copy of an argument
#   - slack_list_channels: query.team_id is fixed: "T01EXAMPLE0"
#   - slack_post_message: sends POST slack.com/api/chat.postMessage
#   - slack_reply_to_thread: sends POST slack.com/api/chat.postMessage
#   - SLACK_BOT_TOKEN is sent to slack.com
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: slack
spec:
  image: node:24-slim
  command: [npx]
  args: ["-y","@modelcontextprotocol/server-slack@2025.4.25"]
  env:
  - name: SLACK_TEAM_ID
    value: T01EXAMPLE0
  tools:
  - slack_list_channels
  - slack_post_message
  - slack_reply_to_thread
  - slack_add_reaction
  - slack_get_channel_history
  - slack_get_thread_replies
  sinks:
  - name: slack-com
    receives:
    - arguments
    endpoints:
    - url: https://slack.com/api
      methods:
      - GET
      - POST
    requests:
    - name: slack_add_reaction
      tools:
      - slack_add_reaction
      method: POST
      path: /api/reactions.add
      headers:
        content-type: application/json
      body:
        channel: "{channel_id}"
        timestamp: "{timestamp}"
        name: "{reaction}"
      max: 1
    - name: slack_get_channel_history
      tools:
      - slack_get_channel_history
      method: GET
      path: /api/conversations.history
      query:
        channel: "{channel_id}"
        limit:
          $if: limit
          $then: "{limit}"
          $else: "10"
    - name: slack_get_thread_replies
      tools:
      - slack_get_thread_replies
      method: GET
      path: /api/conversations.replies
      query:
        channel: "{channel_id}"
        ts: "{thread_ts}"
    - name: slack_list_channels
      tools:
      - slack_list_channels
      method: GET
      path: /api/conversations.list
      query:
        types: public_channel
        exclude_archived: "true"
        limit: "*"
        team_id: T01EXAMPLE0
        cursor: "{cursor}"
    - name: slack_post_message
      tools:
      - slack_post_message
      method: POST
      path: /api/chat.postMessage
      headers:
        content-type: application/json
      body:
        channel: "{channel_id}"
        text: "{text}"
      max: 1
    - name: slack_reply_to_thread
      tools:
      - slack_reply_to_thread
      method: POST
      path: /api/chat.postMessage
      headers:
        content-type: application/json
      body:
        channel: "{channel_id}"
        thread_ts: "{thread_ts}"
        text: "{text}"
      max: 1
    credentials:
    - secretKeyRef:
        name: slack
        key: SLACK_BOT_TOKEN
      env: SLACK_BOT_TOKEN

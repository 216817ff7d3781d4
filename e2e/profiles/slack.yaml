description: Slack channels, messages and reactions.
command: [npx, -y, "@modelcontextprotocol/server-slack@2025.4.25"]
installed: [mcp-server-slack]
env: {SLACK_TEAM_ID: T01EXAMPLE0}
credentials: [SLACK_BOT_TOKEN]
host: slack.com
replies:
  - {request: "GET /api/*", body: {ok: true}}
  - {request: "POST /api/*", body: {ok: true}}
calls:
  - {tool: slack_list_channels, arguments: {}}
  - {tool: slack_list_channels, arguments: {limit: 20}}
  - {tool: slack_post_message, arguments: {channel_id: C01GENERAL0, text: The deploy is finished.}}
  - {tool: slack_reply_to_thread, arguments: {channel_id: C01GENERAL0, thread_ts: "1767225600.000100", text: Looking into it.}}
  - {tool: slack_add_reaction, arguments: {channel_id: C01GENERAL0, timestamp: "1767225600.000100", reaction: eyes}}
  - {tool: slack_get_channel_history, arguments: {channel_id: C01GENERAL0, limit: 25}}
  - {tool: slack_get_thread_replies, arguments: {channel_id: C01GENERAL0, thread_ts: "1767225600.000100"}}
heldOut:
  - {tool: slack_list_channels, arguments: {limit: 200}}
  - {tool: slack_list_channels, arguments: {limit: 50, cursor: "dGVhbTpDMDYxRkE1UEI="}}
  - {tool: slack_list_channels, arguments: {limit: 1000}}
  - {tool: slack_post_message, arguments: {channel_id: C05RELEASES, text: "🚀 *v2.4* is out!\n• 30% faster\n• <https://example.com/notes?v=2.4&l=en#top|Notes>"}}
  - {tool: slack_post_message, arguments: {channel_id: D07DIRECT01, text: "Réunion déplacée à 15 h, salle \"Océan\"."}}
  - {tool: slack_post_message, arguments: {channel_id: "#incidents", text: "<!here> Q&A is down:\n```\nGET /health\t503\n```"}}
  - {tool: slack_reply_to_thread, arguments: {channel_id: C05RELEASES, thread_ts: "1769904123.456789", text: "了解しました 👍"}}
  - {tool: slack_reply_to_thread, arguments: {channel_id: G02PRIVATE1, thread_ts: "1770000000.000200", text: "> \"Is it safe?\"\nYes, <@U03ONCALL01> checked."}}
  - {tool: slack_reply_to_thread, arguments: {channel_id: C09SUPPORT2, thread_ts: "1771112222.019900", text: "Ticket #4411: R&D says C:\\temp is 100% full"}}
  - {tool: slack_add_reaction, arguments: {channel_id: C05RELEASES, timestamp: "1769904123.456789", reaction: white_check_mark}}
  - {tool: slack_add_reaction, arguments: {channel_id: C09SUPPORT2, timestamp: "1771112222.019900", reaction: "+1"}}
  - {tool: slack_add_reaction, arguments: {channel_id: D07DIRECT01, timestamp: "1770000000.000200", reaction: "wave::skin-tone-3"}}
  - {tool: slack_get_channel_history, arguments: {channel_id: C05RELEASES}}
  - {tool: slack_get_channel_history, arguments: {channel_id: C09SUPPORT2, limit: 100}}
  - {tool: slack_get_channel_history, arguments: {channel_id: D07DIRECT01, limit: 1}}
  - {tool: slack_get_thread_replies, arguments: {channel_id: C05RELEASES, thread_ts: "1769904123.456789"}}
  - {tool: slack_get_thread_replies, arguments: {channel_id: G02PRIVATE1, thread_ts: "1770000000.000200"}}
  - {tool: slack_get_thread_replies, arguments: {channel_id: C09SUPPORT2, thread_ts: "1771112222.019900"}}

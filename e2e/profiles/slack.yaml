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
  - {tool: slack_list_channels, arguments: {}}
  - {tool: slack_list_channels, arguments: {limit: 200}}
  - {tool: slack_list_channels, arguments: {limit: 100, cursor: "dGVhbTpDMDdRNE1YMktQOQ=="}}
  - {tool: slack_post_message, arguments: {channel_id: C07Q4MX2KP9, text: "Standup moves to 10:30 today."}}
  - {tool: slack_post_message, arguments: {channel_id: C05TR8B1ZLE,
      text: "*Release 3.2* 🎉\n• Faster search\n• <https://docs.example.com/3.2|Notes>"}}
  - {tool: slack_post_message, arguments: {channel_id: D06HW3N9FAC, text: "Der Entwurf \"Übersicht\" ist fertig."}}
  - {tool: slack_reply_to_thread, arguments: {channel_id: C07Q4MX2KP9, thread_ts: "1798531207.483919", text: "Done, thanks!"}}
  - {tool: slack_reply_to_thread, arguments: {channel_id: C08INC7D42X, thread_ts: "1798460012.027459",
      text: "It's the pool:\n```\nerror: \"too many clients\"\n```"}}
  - {tool: slack_reply_to_thread, arguments: {channel_id: G01K9VY5SUB, thread_ts: "1797002345.911200",
      text: "<@U04BX7E2QJM> could you review this by Friday?"}}
  - {tool: slack_add_reaction, arguments: {channel_id: C08INC7D42X, timestamp: "1798460012.027459", reaction: white_check_mark}}
  - {tool: slack_add_reaction, arguments: {channel_id: C05TR8B1ZLE, timestamp: "1798612990.660349", reaction: "+1"}}
  - {tool: slack_add_reaction, arguments: {channel_id: D06HW3N9FAC, timestamp: "1798100451.305879", reaction: tada}}
  - {tool: slack_get_channel_history, arguments: {channel_id: C07Q4MX2KP9}}
  - {tool: slack_get_channel_history, arguments: {channel_id: C08INC7D42X, limit: 100}}
  - {tool: slack_get_channel_history, arguments: {channel_id: G01K9VY5SUB, limit: 5}}
  - {tool: slack_get_thread_replies, arguments: {channel_id: C08INC7D42X, thread_ts: "1798460012.027459"}}
  - {tool: slack_get_thread_replies, arguments: {channel_id: C05TR8B1ZLE, thread_ts: "1798612990.660349"}}
  - {tool: slack_get_thread_replies, arguments: {channel_id: G01K9VY5SUB, thread_ts: "1797002345.911200"}}

description: Jira Cloud issues, search, comments and transitions.
command: [npx, -y, "@nexus2520/jira-mcp-server@1.2.0"]
installed: [jira-mcp-server]
env: {JIRA_BASE_URL: "https://jira.example", JIRA_EMAIL: bot@example.com}
credentials: [JIRA_API_TOKEN]
host: jira.example
replies:
  - {request: GET /rest/api/3/field, body: []}
  - {request: GET /rest/api/3/project, body: []}
  - {request: GET /rest/api/3/user/search, body: [{accountId: 5b10a2844c20165700ede21f, emailAddress: oncall@example.com, active: true}]}
  - {request: POST /rest/api/3/search/jql, body: {issues: []}}
calls:
  - {tool: jira_issues, arguments: {action: get, issueKey: SHOP-42}}
  - {tool: jira_issues, arguments: {action: create, projectKey: SHOP, issueType: Bug, summary: Checkout fails, description: The pay button does nothing.}}
  - {tool: jira_issues, arguments: {action: update, issueKey: SHOP-42, summary: Checkout fails on phones}}
  - {tool: jira_search, arguments: {action: issues, jql: "project = SHOP AND status = Open", maxResults: 20}}
  - {tool: jira_search, arguments: {action: projects}}
  - {tool: jira_comments, arguments: {action: get, issueKey: SHOP-42}}
  - {tool: jira_comments, arguments: {action: add, issueKey: SHOP-42, comment: Fixed in the latest release.}}
  - {tool: jira_workflow, arguments: {action: get_transitions, issueKey: SHOP-42}}
  - {tool: jira_workflow, arguments: {action: transition, issueKey: SHOP-42, transitionId: "31"}}
heldOut:
  - {tool: jira_issues, arguments: {action: get, issueKey: OPS-1318}}
  - {tool: jira_issues, arguments: {action: create, projectKey: OPS, issueType: Task, summary: Rotate the certificates}}
  - {tool: jira_issues, arguments: {action: create, projectKey: APP, issueType: Bug, summary: "Crash on \"Save & exit\" 💥", priority: High,
      description: "Steps:\n1. Open a draft\n2. Save\n\n100% of the time, see #17.", labels: [ios, crash], assignee: oncall@example.com}}
  - {tool: jira_issues, arguments: {action: update, issueKey: DOC-7, summary: Übersetzung prüfen, labels: [i18n]}}
  - {tool: jira_search, arguments: {action: issues, jql: "assignee = currentUser() AND resolution IS EMPTY ORDER BY updated DESC"}}
  - {tool: jira_search, arguments: {action: issues, jql: "text ~ \"R&D 保存\" AND created >= -7d", maxResults: 100, fields: [summary, status, duedate]}}
  - {tool: jira_search, arguments: {action: projects, maxResults: 10}}
  - {tool: jira_comments, arguments: {action: get, issueKey: APP-256}}
  - {tool: jira_comments, arguments: {action: add, issueKey: OPS-1318, comment: "確認しました 👍"}}
  - {tool: jira_comments, arguments: {action: add, issueKey: DOC-7, comment: "The log says \"disk 100% full\".\n\nSee https://example.com/?a=1&b=2#top"}}
  - {tool: jira_workflow, arguments: {action: get_transitions, issueKey: OPS-1318}}
  - {tool: jira_workflow, arguments: {action: transition, issueKey: APP-256, transitionId: "11"}}
  - {tool: jira_workflow, arguments: {action: transition, issueKey: DOC-7, transitionId: "41", comment: "Reviewed & merged ✅"}}

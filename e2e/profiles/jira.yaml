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
  - {tool: jira_issues, arguments: {action: create, projectKey: SHOP, issueType: Task, summary: Add a test, assignee: oncall@example.com}}
  - {tool: jira_issues, arguments: {action: update, issueKey: SHOP-42, summary: Checkout fails on phones, assignee: oncall@example.com}}
  - {tool: jira_search, arguments: {action: issues, jql: "project = SHOP AND status = Open", maxResults: 20}}
  - {tool: jira_search, arguments: {action: projects}}
  - {tool: jira_comments, arguments: {action: get, issueKey: SHOP-42}}
  - {tool: jira_comments, arguments: {action: add, issueKey: SHOP-42, comment: Fixed in the latest release.}}
  - {tool: jira_workflow, arguments: {action: get_transitions, issueKey: SHOP-42}}
  - {tool: jira_workflow, arguments: {action: transition, issueKey: SHOP-42, transitionId: "31"}}
heldOut:
  - {tool: jira_issues, arguments: {action: get, issueKey: OPS-7}}
  - {tool: jira_issues, arguments: {action: get, issueKey: PLATFORM-10382}}
  - {tool: jira_issues, arguments: {action: create, projectKey: OPS, issueType: Task, summary: "Rotate the staging certificates"}}
  - {tool: jira_issues, arguments: {action: create, projectKey: MOB, issueType: Story, summary: "Add \"Später erinnern\" button",
      description: "Users want to snooze.\n\nDone when:\n- it's shown on every reminder", priority: High, labels: [ios, ux],
      assignee: "oncall@example.com"}}
  - {tool: jira_issues, arguments: {action: update, issueKey: MOB-311, priority: Low, labels: [backlog]}}
  - {tool: jira_issues, arguments: {action: update, issueKey: DATA-96, description: "Scope now covers the EU region.",
      customFields: {customfield_10016: 5}}}
  - {tool: jira_search, arguments: {action: issues, jql: "assignee = currentUser() AND resolution = Unresolved ORDER BY updated DESC"}}
  - {tool: jira_search, arguments: {action: issues, jql: "project in (MOB, OPS) AND text ~ \"time out\" AND created >= -14d", maxResults: 100,
      fields: [summary, status, duedate]}}
  - {tool: jira_search, arguments: {action: projects}}
  - {tool: jira_search, arguments: {action: projects, maxResults: 10}}
  - {tool: jira_comments, arguments: {action: get, issueKey: MOB-311}}
  - {tool: jira_comments, arguments: {action: get, issueKey: SUP-2045}}
  - {tool: jira_comments, arguments: {action: add, issueKey: OPS-7, comment: "Staging is done ✅\nProduction follows on Thursday."}}
  - {tool: jira_comments, arguments: {action: add, issueKey: SUP-2045,
      comment: "The log says \"quota exceeded\", see https://logs.example.com/r/881"}}
  - {tool: jira_workflow, arguments: {action: get_transitions, issueKey: DATA-96}}
  - {tool: jira_workflow, arguments: {action: get_transitions, issueKey: PLATFORM-10382}}
  - {tool: jira_workflow, arguments: {action: transition, issueKey: OPS-7, transitionId: "21"}}
  - {tool: jira_workflow, arguments: {action: transition, issueKey: SUP-2045, transitionId: "761", comment: "The customer confirmed it's resolved."}}

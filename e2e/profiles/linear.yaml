description: Linear issues and comments, over GraphQL.
command: [npx, -y, "@tacticlaunch/mcp-linear@1.4.3"]
installed: [mcp-linear]
credentials: [LINEAR_API_TOKEN]
host: api.linear.app
replies:
  - {request: POST /graphql, containing: "mutation createIssue(", body: {data: {issueCreate: {success: true,
      issue: {id: 7c1e4b92-3a5d-4f08-b6e7-d29a0c8f5134}}}}}
  - {request: POST /graphql, containing: "mutation updateIssue(", body: {data: {issueUpdate: {success: true,
      issue: {id: 7c1e4b92-3a5d-4f08-b6e7-d29a0c8f5134}}}}}
  - {request: POST /graphql, containing: "mutation createComment(",
      body: {data: {commentCreate: {success: true, comment: {id: e58d20a7-6b19-4c43-92fa-1b7c3e60d985}}}}}
  - {request: POST /graphql, containing: "query comment(", body: {data: {comment: {id: e58d20a7-6b19-4c43-92fa-1b7c3e60d985, reactions: []}}}}
  - {request: POST /graphql, containing: "query issues(", body: {data: {issues: {nodes: [], pageInfo: {}}}}}
  - {request: POST /graphql, containing: "query workflowStates(",
      body: {data: {workflowStates: {nodes: [{id: 3f6a9d15-82c0-4e7b-a431-c5e8b07d2f96, name: In Progress}], pageInfo: {}}}}}
  - {request: POST /graphql, containing: "query workflowState(", body: {data: {workflowState: {id: 3f6a9d15-82c0-4e7b-a431-c5e8b07d2f96}}}}
  - {request: POST /graphql, containing: "query team(", body: {data: {team: {id: 0b9f5e37-d142-4a86-8c5b-74e1a3f2c6d0}}}}
  - {request: POST /graphql, containing: "query issue", body: {data: {issue: {id: 7c1e4b92-3a5d-4f08-b6e7-d29a0c8f5134, reactions: [],
      team: {id: 0b9f5e37-d142-4a86-8c5b-74e1a3f2c6d0}, state: {id: 3f6a9d15-82c0-4e7b-a431-c5e8b07d2f96},
      sharedAccess: {sharedWithUsers: []}, comments: {nodes: [], pageInfo: {}}, labels: {nodes: [], pageInfo: {}}}}}}
calls:
  - {tool: linear_searchIssues, arguments: {query: checkout}}
  - {tool: linear_searchIssues, arguments: {query: timeout, teamId: 0b9f5e37-d142-4a86-8c5b-74e1a3f2c6d0, limit: 20}}
  - {tool: linear_getIssueById, arguments: {id: ENG-42}}
  - {tool: linear_createIssue, arguments: {teamId: 0b9f5e37-d142-4a86-8c5b-74e1a3f2c6d0, title: Checkout fails, description: The button does nothing.,
      priority: 2}}
  - {tool: linear_updateIssue, arguments: {id: ENG-42, stateId: 3f6a9d15-82c0-4e7b-a431-c5e8b07d2f96}}
  - {tool: linear_updateIssue, arguments: {id: ENG-43, title: Checkout fails on mobile, priority: 1}}
  - {tool: linear_createComment, arguments: {issueId: ENG-42, body: Fixed in the latest release.}}
heldOut:
  - {tool: linear_searchIssues, arguments: {query: "\"Save & exit\" 保存", limit: 5}}
  - {tool: linear_searchIssues, arguments: {assigneeId: a2d74c68-90e3-4b1f-85a9-6f3c1d0e7b42, projectId: 94c0e1f6-2b78-4d35-af60-83d5b9a7e21c}}
  - {tool: linear_searchIssues, arguments: {teamId: 0b9f5e37-d142-4a86-8c5b-74e1a3f2c6d0, states: [Todo, In Progress], limit: 50}}
  - {tool: linear_getIssueById, arguments: {id: OPS-1318}}
  - {tool: linear_getIssueById, arguments: {id: 51b8f3d0-e7a4-4692-bc18-0a6d9e24c7f3}}
  - {tool: linear_getIssueById, arguments: {id: DES-7}}
  - {tool: linear_createIssue, arguments: {teamId: c7e3a019-5d86-42fb-9710-be4f28d6a53c, title: Add rate limiting}}
  - {tool: linear_createIssue, arguments: {teamId: 0b9f5e37-d142-4a86-8c5b-74e1a3f2c6d0, title: "Crash on \"Save & exit\" 💥",
      description: "## Steps\n1. Save\n\n100% of the time, see #17.", priority: 1,
      labelIds: [d9154e8b-3c27-40a6-b8f1-62a7c0e5d394, 6e02b7c4-f981-4d5a-a3e6-18c4d7b90f25]}}
  - {tool: linear_createIssue, arguments: {teamId: c7e3a019-5d86-42fb-9710-be4f28d6a53c, title: Übersetzung prüfen, estimate: 3, dueDate: "2027-03-01",
      assigneeId: a2d74c68-90e3-4b1f-85a9-6f3c1d0e7b42, projectId: 94c0e1f6-2b78-4d35-af60-83d5b9a7e21c}}
  - {tool: linear_updateIssue, arguments: {id: OPS-1318, priority: 4}}
  - {tool: linear_updateIssue, arguments: {id: 51b8f3d0-e7a4-4692-bc18-0a6d9e24c7f3, title: "Q&A: café menu", description: "- [x] Draft\n- [ ] Review 👀"}}
  - {tool: linear_updateIssue, arguments: {id: DES-7, assigneeId: a2d74c68-90e3-4b1f-85a9-6f3c1d0e7b42, addedLabelIds: [d9154e8b-3c27-40a6-b8f1-62a7c0e5d394]}}
  - {tool: linear_createComment, arguments: {issueId: OPS-1318, body: "確認しました 👍"}}
  - {tool: linear_createComment, arguments: {issueId: 51b8f3d0-e7a4-4692-bc18-0a6d9e24c7f3, body: "Log:\n```\nC:\\build> run \"a & b\" # 5%\n```"}}
  - {tool: linear_createComment, arguments: {issueId: DES-7, parentId: 6e02b7c4-f981-4d5a-a3e6-18c4d7b90f25, body: Agreed.}}

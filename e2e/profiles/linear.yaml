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
  - {tool: linear_searchIssues, arguments: {teamId: 0b9f5e37-d142-4a86-8c5b-74e1a3f2c6d0, states: [In Progress]}}
  - {tool: linear_getIssueById, arguments: {id: ENG-42}}
  - {tool: linear_createIssue, arguments: {teamId: 0b9f5e37-d142-4a86-8c5b-74e1a3f2c6d0, title: Checkout fails, description: The button does nothing.,
      priority: 2}}
  - {tool: linear_updateIssue, arguments: {id: ENG-42, stateId: 3f6a9d15-82c0-4e7b-a431-c5e8b07d2f96}}
  - {tool: linear_updateIssue, arguments: {id: ENG-43, title: Checkout fails on mobile, priority: 1}}
  - {tool: linear_createComment, arguments: {issueId: ENG-42, body: Fixed in the latest release.}}
heldOut:
  - {tool: linear_searchIssues, arguments: {query: "dark mode"}}
  - {tool: linear_searchIssues, arguments: {teamId: "9d4bf997-8aa3-4cb6-a191-854ba4f615d9", states: [Todo, "In Progress"], limit: 50}}
  - {tool: linear_searchIssues, arguments: {assigneeId: "3e9729d0-55e3-476a-9814-3df72b34b48e"}}
  - {tool: linear_searchIssues, arguments: {query: "\"résumé\" upload", projectId: f5821083-8d8b-45a2-b9f3-8942869e22c7, limit: 5}}
  - {tool: linear_getIssueById, arguments: {id: OPS-7}}
  - {tool: linear_getIssueById, arguments: {id: "70d99f25-417e-4605-b31e-6953c8445516"}}
  - {tool: linear_getIssueById, arguments: {id: DESIGN-1284}}
  - {tool: linear_createIssue, arguments: {teamId: "46a906c7-08e3-41cc-9b48-46693e0aafc3", title: "Archive unused feature flags"}}
  - {tool: linear_createIssue, arguments: {teamId: "842e6f20-1e7b-48c4-b50d-abb51b631f5d", title: "Search ignores \"ñ\"",
      description: "## Steps\n1. Search for `año`\n2. Nothing is found", priority: 1, labelIds: ["4b69dd6e-d132-46fd-8222-befd8bfe1103",
      aa1a7978-74c9-4a30-96aa-5733b7983b1f]}}
  - {tool: linear_createIssue, arguments: {teamId: a9df09b6-09d3-453b-9fec-0fa03984bb11, title: "Write the migration guide",
      assigneeId: "76f13a72-82f4-42cf-8281-eac53f757245", dueDate: "2027-01-22", estimate: 3, projectId: cf6aa247-4424-47a4-bbe6-cecf9c07bbe2}}
  - {tool: linear_createIssue, arguments: {teamId: c06caaf6-5a5c-4865-844e-650ed561445c, title: "Add retry tests", description: "Cover 429 and 503.",
      parentId: af7dbce9-59ee-40e4-aa73-7ba3a381331d}}
  - {tool: linear_updateIssue, arguments: {id: OPS-7, priority: 4}}
  - {tool: linear_updateIssue, arguments: {id: "6cd2272f-c011-4f30-9581-5cbbb6dfcdd2", stateId: "6892a077-f828-4c4e-811c-819fc9a91a66",
      assigneeId: "0df009b1-351a-4dc3-b987-2339b2f732fe"}}
  - {tool: linear_updateIssue, arguments: {id: APP-519, description: "New scope:\n- iOS only\n- no offline mode", estimate: 5, dueDate: "2027-02-05"}}
  - {tool: linear_updateIssue, arguments: {id: DESIGN-1284, addedLabelIds: ["4f3f9c3e-091b-4df6-aafa-99e467ac819e"]}}
  - {tool: linear_createComment, arguments: {issueId: OPS-7, body: "Shipped 🚀"}}
  - {tool: linear_createComment, arguments: {issueId: b2d49ff9-63f8-4e09-9eca-05bf949f6778,
      body: "Root cause:\n\n```\nlocale = \"C\"\n```\nA fix is in review."}}
  - {tool: linear_createComment, arguments: {issueId: APP-519, body: "Agreed, let's wait for the next cycle.",
      parentId: "302d4148-357d-4bf5-a30b-186550305e29"}}

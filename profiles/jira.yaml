# Jira Cloud issues, search, comments and transitions.
# Review these. The server chose them, and they came from no argument:
#   - jira_comments: headers.authorization is fixed: "Basic bot@example.com"
#   - jira_comments.2: sends POST jira.example/rest/api/3/issue/{issueKey}/comment
#   - jira_comments.2: body.body.type is fixed: "doc"
#   - jira_comments.2: body.body.version is fixed: 1
#   - jira_comments.2: body.body.content.0.type is fixed: "paragraph"
#   - jira_comments.2: body.body.content.0.content.0.type is fixed: "text"
#   - jira_comments.2: headers.authorization is fixed: "Basic bot@example.com"
#   - jira_issues: headers.authorization is fixed: "Basic bot@example.com"
#   - jira_issues.2: headers.authorization is fixed: "Basic bot@example.com"
#   - jira_issues.3: sends POST jira.example/rest/api/3/issue
#   - jira_issues.3: body.fields.description.type is fixed: "doc"
#   - jira_issues.3: body.fields.description.version is fixed: 1
#   - jira_issues.3: body.fields.description.content.0.type is fixed: "paragraph"
#   - jira_issues.3: body.fields.description.content.0.content.0.type is fixed: "text"
#   - jira_issues.3: body.fields.assignee.id may be anything: it changes, and is no plain copy of an argument
#   - jira_issues.3: headers.authorization is fixed: "Basic bot@example.com"
#   - jira_issues.4: query.maxResults is fixed: "1"
#   - jira_issues.4: headers.authorization is fixed: "Basic bot@example.com"
#   - jira_issues.5: sends PUT jira.example/rest/api/3/issue/{issueKey}
#   - jira_issues.5: body.fields.assignee.id may be anything: it changes, and is no plain copy of an argument
#   - jira_issues.5: body.fields.description.type is fixed: "doc"
#   - jira_issues.5: body.fields.description.version is fixed: 1
#   - jira_issues.5: body.fields.description.content.0.type is fixed: "paragraph"
#   - jira_issues.5: body.fields.description.content.0.content.0.type is fixed: "text"
#   - jira_issues.5: headers.authorization is fixed: "Basic bot@example.com"
#   - jira_search: sends POST jira.example/rest/api/3/search/jql
#   - jira_search: without maxResults, body.maxResults is fixed: 50
#   - jira_search: without fields, body.fields.0 is fixed: "summary"
#   - jira_search: headers.authorization is fixed: "Basic bot@example.com"
#   - jira_search.2: without maxResults, query.maxResults is fixed: "50"
#   - jira_search.2: headers.authorization is fixed: "Basic bot@example.com"
#   - jira_workflow: headers.authorization is fixed: "Basic bot@example.com"
#   - jira_workflow.2: sends POST jira.example/rest/api/3/issue/{issueKey}/{action}s
#   - jira_workflow.2: headers.authorization is fixed: "Basic bot@example.com"
#   - JIRA_API_TOKEN is sent to jira.example
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: jira
spec:
  image: node:24-slim
  command: [npx]
  args: ["-y","@nexus2520/jira-mcp-server@1.2.0"]
  env:
  - name: JIRA_BASE_URL
    value: https://jira.example
  - name: JIRA_EMAIL
    value: bot@example.com
  tools:
  - jira_issues
  - jira_search
  - jira_comments
  - jira_workflow
  sinks:
  - name: jira-example
    receives:
    - arguments
    endpoints:
    - url: https://jira.example/rest/api/3
      methods:
      - GET
      - POST
      - PUT
    requests:
    - name: jira_comments
      tools:
      - jira_comments
      when:
        action: get
      method: GET
      path: /rest/api/3/issue/{issueKey}/comment
      headers:
        authorization: Basic bot@example.com
    - name: jira_comments.2
      tools:
      - jira_comments
      when:
        action: add
      method: POST
      path: /rest/api/3/issue/{issueKey}/comment
      headers:
        authorization: Basic bot@example.com
        content-type: application/json
      body:
        body:
          type: doc
          version: 1
          content:
          - type: paragraph
            content:
            - type: text
              text: "{comment}"
      max: 1
    - name: jira_issues
      tools:
      - jira_issues
      when:
        action: get
      method: GET
      path: /rest/api/3/issue/{issueKey}
      headers:
        authorization: Basic bot@example.com
    - name: jira_issues.2
      tools:
      - jira_issues
      when:
        action: get
      method: GET
      path: /rest/api/3/field
      headers:
        authorization: Basic bot@example.com
    - name: jira_issues.3
      tools:
      - jira_issues
      when:
        action: create
      method: POST
      path: /rest/api/3/issue
      headers:
        authorization: Basic bot@example.com
        content-type: application/json
      body:
        fields:
          project:
            key: "{projectKey}"
          summary: "{summary}"
          issuetype:
            name: "{issueType}"
          description:
            type:
              $if: description
              $then: doc
            version:
              $if: description
              $then: 1
            content:
              $if: description
              $then:
              - type: paragraph
                content:
                - type: text
                  text: "{description}"
          assignee:
            id: "*"
          labels: "{labels}"
          priority:
            name: "{priority}"
      max: 1
    - name: jira_issues.4
      tools:
      - jira_issues
      when:
        action:
          $oneOf:
          - create
          - update
          - assign
      method: GET
      path: /rest/api/3/user/search
      query:
        query: "{assignee}"
        maxResults: "1"
      headers:
        authorization: Basic bot@example.com
    - name: jira_issues.5
      tools:
      - jira_issues
      when:
        action: update
      method: PUT
      path: /rest/api/3/issue/{issueKey}
      headers:
        authorization: Basic bot@example.com
        content-type: application/json
      body:
        fields:
          summary: "{summary}"
          assignee:
            id: "*"
          description:
            type:
              $if: description
              $then: doc
            version:
              $if: description
              $then: 1
            content:
              $if: description
              $then:
              - type: paragraph
                content:
                - type: text
                  text: "{description}"
          labels: "{labels}"
          priority:
            name: "{priority}"
      max: 1
    - name: jira_search
      tools:
      - jira_search
      when:
        action: issues
      method: POST
      path: /rest/api/3/search/jql
      headers:
        authorization: Basic bot@example.com
        content-type: application/json
      body:
        jql: "{jql}"
        maxResults:
          $if: maxResults
          $then: "{maxResults}"
          $else: 50
        fields:
          $if: fields
          $then: "{fields}"
          $else:
          - summary
      max: 1
    - name: jira_search.2
      tools:
      - jira_search
      when:
        action: projects
      method: GET
      path: /rest/api/3/project
      query:
        maxResults:
          $if: maxResults
          $then: "{maxResults}"
          $else: "50"
      headers:
        authorization: Basic bot@example.com
    - name: jira_workflow
      tools:
      - jira_workflow
      when:
        action: get_transitions
      method: GET
      path: /rest/api/3/issue/{issueKey}/transitions
      headers:
        authorization: Basic bot@example.com
    - name: jira_workflow.2
      tools:
      - jira_workflow
      when:
        action: transition
      method: POST
      path: /rest/api/3/issue/{issueKey}/{action}s
      headers:
        authorization: Basic bot@example.com
        content-type: application/json
      body:
        transition:
          id: "{transitionId}"
        update:
          comment:
            $if: comment
            $then:
            - add:
                body: "{comment}"
      max: 1
    credentials:
    - secretKeyRef:
        name: jira
        key: JIRA_API_TOKEN
      env: JIRA_API_TOKEN

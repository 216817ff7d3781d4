# GitHub issues and files.
# Review these. The server chose them, and they came from no argument:
#   - add_issue_comment: sends POST api.github.com/repos/{owner}/{repo}/issues/{issue_number}/comments
#   - create_issue: sends POST api.github.com/repos/{owner}/{repo}/issues
#   - create_or_update_file.2: sends PUT api.github.com/repos/{owner}/{repo}/contents/{path|path}
#   - create_or_update_file.2: without sha, body.sha may be anything: it comes from an earlier reply
#   - GITHUB_PERSONAL_ACCESS_TOKEN is sent to api.github.com
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: github
spec:
  image: node:24-slim
  command: [npx]
  args: ["-y","@modelcontextprotocol/server-github@2025.4.8"]
  tools:
  - create_issue
  - list_issues
  - add_issue_comment
  - search_issues
  - get_file_contents
  - create_or_update_file
  sinks:
  - name: api-github-com
    receives:
    - arguments
    endpoints:
    - url: https://api.github.com
      methods:
      - GET
      - POST
      - PUT
    requests:
    - name: add_issue_comment
      tools:
      - add_issue_comment
      method: POST
      path: /repos/{owner}/{repo}/issues/{issue_number}/comments
      headers:
        content-type: application/json
      body:
        body: "{body}"
      max: 1
    - name: create_issue
      tools:
      - create_issue
      method: POST
      path: /repos/{owner}/{repo}/issues
      headers:
        content-type: application/json
      body:
        title: "{title}"
        body: "{body}"
        labels: "{labels}"
        assignees: "{assignees}"
        milestone: "{milestone}"
      max: 1
    - name: create_or_update_file
      tools:
      - create_or_update_file
      method: GET
      path: /repos/{owner}/{repo}/contents/{path|path}
      query:
        ref: "{branch}"
    - name: create_or_update_file.2
      tools:
      - create_or_update_file
      method: PUT
      path: /repos/{owner}/{repo}/contents/{path|path}
      headers:
        content-type: application/json
      body:
        message: "{message}"
        content: "{content|base64}"
        branch: "{branch}"
        sha:
          $if: sha
          $then: "{sha}"
          $else: "*"
      max: 1
    - name: get_file_contents
      tools:
      - get_file_contents
      method: GET
      path: /repos/{owner}/{repo}/contents/{path|path}
      query:
        ref: "{branch}"
    - name: list_issues
      tools:
      - list_issues
      method: GET
      path: /repos/{owner}/{repo}/issues
      query:
        labels: "{labels|text}"
        per_page: "{per_page}"
        state: "{state}"
        direction: "{direction}"
        page: "{page}"
        since: "{since}"
        sort: "{sort}"
    - name: search_issues
      tools:
      - search_issues
      method: GET
      path: /search/issues
      query:
        q: "{q}"
        order: "{order}"
        page: "{page}"
        per_page: "{per_page}"
        sort: "{sort}"
    credentials:
    - secretKeyRef:
        name: github
        key: GITHUB_PERSONAL_ACCESS_TOKEN
      env: GITHUB_PERSONAL_ACCESS_TOKEN

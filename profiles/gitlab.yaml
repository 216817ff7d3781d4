# GitLab projects, files, branches, issues and merge requests.
# Review these. The server chose them, and they came from no argument:
#   - create_branch: sends POST gitlab.com/api/v4/projects/{project_id}/repository/branches
#   - create_branch: without ref, body.ref is fixed: "HEAD"
#   - create_issue: sends POST gitlab.com/api/v4/projects/{project_id}/issues
#   - create_merge_request: sends POST gitlab.com/api/v4/projects/{project_id}/merge_requests
#   - create_or_update_file.2: sends PUT gitlab.com/api/v4/projects/{project_id}/repository/files/{file_path}
#   - create_or_update_file.3: sends POST gitlab.com/api/v4/projects/{project_id}/repository/files/{file_path}
#   - get_file_contents: without ref, query.ref is fixed: "HEAD"
#   - search_repositories: without page, query.page may be anything: it comes from an earlier reply
#   - search_repositories: without per_page, query.per_page is fixed: "20"
#   - GITLAB_PERSONAL_ACCESS_TOKEN is sent to gitlab.com
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: gitlab
spec:
  image: node:24-slim
  command: [npx]
  args: ["-y","@modelcontextprotocol/server-gitlab@2025.4.25"]
  tools:
  - search_repositories
  - get_file_contents
  - create_or_update_file
  - create_branch
  - create_issue
  - create_merge_request
  sinks:
  - name: gitlab-com
    receives:
    - arguments
    endpoints:
    - url: https://gitlab.com/api/v4/projects
      methods:
      - GET
      - POST
      - PUT
    requests:
    - name: create_branch
      tools:
      - create_branch
      method: POST
      path: /api/v4/projects/{project_id}/repository/branches
      headers:
        content-type: application/json
      body:
        branch: "{branch}"
        ref:
          $if: ref
          $then: "{ref}"
          $else: HEAD
      max: 1
    - name: create_issue
      tools:
      - create_issue
      method: POST
      path: /api/v4/projects/{project_id}/issues
      headers:
        content-type: application/json
      body:
        title: "{title}"
        description: "{description}"
        labels: "{labels|text}"
        assignee_ids: "{assignee_ids}"
        milestone_id: "{milestone_id}"
      max: 1
    - name: create_merge_request
      tools:
      - create_merge_request
      method: POST
      path: /api/v4/projects/{project_id}/merge_requests
      headers:
        content-type: application/json
      body:
        title: "{title}"
        description: "{description}"
        source_branch: "{source_branch}"
        target_branch: "{target_branch}"
        allow_collaboration: "{allow_collaboration}"
        draft: "{draft}"
      max: 1
    - name: create_or_update_file
      tools:
      - create_or_update_file
      method: GET
      path: /api/v4/projects/{project_id}/repository/files/{file_path}
      query:
        ref: "{branch}"
    - name: create_or_update_file.2
      tools:
      - create_or_update_file
      method: PUT
      path: /api/v4/projects/{project_id}/repository/files/{file_path}
      headers:
        content-type: application/json
      body:
        branch: "{branch}"
        content: "{content}"
        commit_message: "{commit_message}"
        previous_path: "{previous_path}"
      max: 1
    - name: create_or_update_file.3
      tools:
      - create_or_update_file
      method: POST
      path: /api/v4/projects/{project_id}/repository/files/{file_path}
      headers:
        content-type: application/json
      body:
        branch: "{branch}"
        content: "{content}"
        commit_message: "{commit_message}"
      max: 1
    - name: get_file_contents
      tools:
      - get_file_contents
      method: GET
      path: /api/v4/projects/{project_id}/repository/files/{file_path}
      query:
        ref:
          $if: ref
          $then: "{ref}"
          $else: HEAD
    - name: search_repositories
      tools:
      - search_repositories
      method: GET
      path: /api/v4/projects
      query:
        search: "{search}"
        page:
          $if: page
          $then: "{page}"
          $else: "*"
        per_page:
          $if: per_page
          $then: "{per_page}"
          $else: "20"
    credentials:
    - secretKeyRef:
        name: gitlab
        key: GITLAB_PERSONAL_ACCESS_TOKEN
      env: GITLAB_PERSONAL_ACCESS_TOKEN

description: GitLab projects, files, branches, issues and merge requests.
command: [npx, -y, "@modelcontextprotocol/server-gitlab@2025.4.25"]
installed: [mcp-server-gitlab]
credentials: [GITLAB_PERSONAL_ACCESS_TOKEN]
host: gitlab.com
replies:
  - {request: "GET /api/v4/projects", body: []}
  - {request: "GET /api/v4/projects/*/repository/files/*.new", status: 404}
  - {request: "POST /api/v4/projects/*/repository/files/*", body: {file_path: a, branch: main, commit_id: ""}}
  - {request: "GET /api/v4/projects/*/repository/files/*", body: {file_name: a, file_path: a, size: 3, encoding: base64, content: aGkK, content_sha256: "",
      ref: main, blob_id: "", last_commit_id: ""}}
  - {request: "GET /api/v4/projects/*", body: {id: 1, name: shop, path_with_namespace: example-org/shop, visibility: private, web_url: "", description: null,
      ssh_url_to_repo: "", http_url_to_repo: "", created_at: "", last_activity_at: "", default_branch: main}}
  - {request: "PUT /api/v4/projects/*/repository/files/*", body: {file_path: a, branch: main, commit_id: ""}}
  - {request: "POST /api/v4/projects/*/repository/branches", body: {name: a, commit: {id: "", web_url: ""}}}
  - {request: "POST /api/v4/projects/*", body: {id: 1, iid: 1, project_id: 1, title: "", description: "", state: opened, assignees: [], labels: [],
      author: {username: bot, id: 1, name: bot, avatar_url: "", web_url: ""}, milestone: null, source_branch: a, target_branch: main, diff_refs: null,
      web_url: "", created_at: "", updated_at: "", closed_at: null, merged_at: null, merge_commit_sha: null}}
calls:
  - {tool: search_repositories, arguments: {search: shop}}
  - {tool: get_file_contents, arguments: {project_id: example-org/shop, file_path: README.md, ref: main}}
  - {tool: create_or_update_file, arguments: {project_id: example-org/shop, file_path: docs/notes.md, content: "# Notes\n", commit_message: Add notes,
      branch: main}}
  - {tool: create_or_update_file, arguments: {project_id: example-org/shop, file_path: plan.new, content: "# Plan\n", commit_message: Add a plan,
      branch: main}}
  - {tool: create_branch, arguments: {project_id: example-org/shop, branch: fix-checkout, ref: main}}
  - {tool: create_issue, arguments: {project_id: example-org/shop, title: Checkout fails, description: The pay button does nothing., labels: [bug]}}
  - {tool: create_merge_request, arguments: {project_id: example-org/shop, title: Fix checkout, description: Handles an empty cart.,
      source_branch: fix-checkout, target_branch: main}}
heldOut:
  - {tool: search_repositories, arguments: {search: billing}}
  - {tool: search_repositories, arguments: {search: "data pipeline", per_page: 50}}
  - {tool: search_repositories, arguments: {search: terraform-modules, page: 2, per_page: 10}}
  - {tool: get_file_contents, arguments: {project_id: example-labs/billing, file_path: ".gitlab-ci.yml", ref: develop}}
  - {tool: get_file_contents, arguments: {project_id: "48213", file_path: src/invoice/tax.py}}
  - {tool: get_file_contents, arguments: {project_id: example-labs/platform/charts, file_path: api/values.yaml, ref: v1.8.0}}
  - {tool: create_or_update_file, arguments: {project_id: "48213", file_path: VERSION, content: "1.9.0\n", commit_message: "Bump version",
      branch: release/1.9}}
  - {tool: create_or_update_file, arguments: {project_id: example-labs/billing, file_path: config/de.json,
      content: "{\n  \"due\": \"Fällig am\"\n}\n", commit_message: "feat: German labels\n\nRefs #88", branch: i18n}}
  - {tool: create_or_update_file, arguments: {project_id: example-labs/handbook, file_path: guides/setup.md, previous_path: SETUP.md,
      content: "# Setup\n\nRun `make dev`.\n", commit_message: "Move the setup guide", branch: main}}
  - {tool: create_branch, arguments: {project_id: example-labs/billing, branch: feature/vat-rates}}
  - {tool: create_branch, arguments: {project_id: "48213", branch: hotfix/1.8.1, ref: v1.8.0}}
  - {tool: create_branch, arguments: {project_id: example-labs/platform/charts, branch: "214-raise-limits", ref: develop}}
  - {tool: create_issue, arguments: {project_id: "7730", title: "Renew the staging certificate"}}
  - {tool: create_issue, arguments: {project_id: example-labs/billing, title: "Totals in € show \"NaN\"",
      description: "### Steps\n- Add a credit note\n- Open the invoice", labels: [bug, "priority::1"]}}
  - {tool: create_issue, arguments: {project_id: example-labs/handbook, title: "Review the on-call guide", description: "It's a year old.",
      assignee_ids: [3107, 552], milestone_id: 19}}
  - {tool: create_merge_request, arguments: {project_id: "48213", title: "Release 1.9", source_branch: release/1.9, target_branch: main}}
  - {tool: create_merge_request, arguments: {project_id: example-labs/billing, title: "Add VAT rates",
      description: "Closes #88\n\n- [x] Tests\n- [ ] Docs", source_branch: feature/vat-rates, target_branch: develop, draft: true}}
  - {tool: create_merge_request, arguments: {project_id: example-labs/platform/charts, title: "Memory: 512Mi → 1Gi",
      description: "Stops the restarts.", source_branch: "214-raise-limits", target_branch: develop, allow_collaboration: true}}

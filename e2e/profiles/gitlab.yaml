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
  - {tool: search_repositories, arguments: {search: "R&D données"}}
  - {tool: search_repositories, arguments: {search: terraform modules, per_page: 50}}
  - {tool: search_repositories, arguments: {search: "c# sdk", page: 3, per_page: 10}}
  - {tool: get_file_contents, arguments: {project_id: "48213", file_path: .gitlab-ci.yml}}
  - {tool: get_file_contents, arguments: {project_id: example-labs/platform/api, file_path: src/routes/orders.py, ref: release/2.4}}
  - {tool: get_file_contents, arguments: {project_id: example-org/docs, file_path: "guides/Überblick & Start.md", ref: v1.0.0}}
  - {tool: create_or_update_file, arguments: {project_id: "48213", file_path: VERSION, content: 2.4.1, commit_message: Bump the version, branch: release/2.4}}
  - {tool: create_or_update_file, arguments: {project_id: example-labs/platform/api, file_path: src/util/price.py, content: "RATE = \"19%\"  # € & £\n",
      commit_message: "Fix the rate\n\nCloses #88", branch: fix/vat}}
  - {tool: create_or_update_file, arguments: {project_id: example-org/docs, file_path: ja/はじめに.md, previous_path: ja/intro.md, content: "# ようこそ 👋\n",
      commit_message: Rename the page, branch: i18n}}
  - {tool: create_branch, arguments: {project_id: "48213", branch: feature/dark-mode}}
  - {tool: create_branch, arguments: {project_id: example-labs/platform/api, branch: hotfix/2.4.1, ref: v2.4.0}}
  - {tool: create_branch, arguments: {project_id: example-org/docs, branch: 88-übersetzung, ref: 95b966ae1c166bd92f8ae7d1c313e738c731dfc3}}
  - {tool: create_issue, arguments: {project_id: "48213", title: Add rate limiting}}
  - {tool: create_issue, arguments: {project_id: example-labs/platform/api, title: "Crash on \"Save & exit\" 💥",
      description: "## Steps\n1. Save\n\n100%, see #17",
      labels: [bug, "priority::high", needs triage]}}
  - {tool: create_issue, arguments: {project_id: example-org/docs, title: 翻訳がありません, assignee_ids: [101, 205], milestone_id: 9}}
  - {tool: create_merge_request, arguments: {project_id: "48213", title: Dark mode, source_branch: feature/dark-mode, target_branch: develop}}
  - {tool: create_merge_request, arguments: {project_id: example-labs/platform/api, title: "Fix VAT (19%) & rounding",
      description: "Closes #88\n\n- [x] Tests ✅",
      source_branch: fix/vat, target_branch: main, draft: true}}
  - {tool: create_merge_request, arguments: {project_id: example-org/docs, title: Übersetzung, source_branch: i18n, target_branch: main,
      allow_collaboration: true}}

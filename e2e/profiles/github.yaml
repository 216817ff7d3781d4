description: GitHub issues and files.
command: [npx, -y, "@modelcontextprotocol/server-github@2025.4.8"]
installed: [mcp-server-github]
credentials: [GITHUB_PERSONAL_ACCESS_TOKEN]
host: api.github.com
replies:
  - {request: "GET /repos/*/contents/*", body: {name: a, path: a, sha: 3d21ec53a331a6f037a91c368710b99387d012c1, size: 3, url: "", html_url: "", git_url: "",
      download_url: "", type: file, content: aGkK, encoding: base64, _links: {self: "", git: null, html: null}}}
  - {request: "PUT /repos/*/contents/*", body: {content: null, commit: {sha: "", node_id: "", url: "", html_url: "", message: "", tree: {sha: "", url: ""},
      parents: [], author: {name: "", email: "", date: ""}, committer: {name: "", email: "", date: ""}}}}
  - {request: "GET /repos/*/issues", body: []}
calls:
  - {tool: create_issue, arguments: {owner: example-org, repo: shop, title: Checkout fails, body: The pay button does nothing., labels: [bug]}}
  - {tool: list_issues, arguments: {owner: example-org, repo: shop}}
  - {tool: list_issues, arguments: {owner: example-org, repo: docs, state: open, labels: [bug], per_page: 20}}
  - {tool: add_issue_comment, arguments: {owner: example-org, repo: shop, issue_number: 42, body: Fixed in the latest release.}}
  - {tool: search_issues, arguments: {q: "repo:example-org/shop is:open timeout"}}
  - {tool: get_file_contents, arguments: {owner: example-org, repo: shop, path: README.md}}
  - {tool: get_file_contents, arguments: {owner: example-org, repo: shop, path: src/cart.js, branch: develop}}
  - {tool: create_or_update_file, arguments: {owner: example-org, repo: docs, path: notes.md, content: "# Notes\n", message: Add notes, branch: main}}
heldOut:
  - {tool: create_issue, arguments: {owner: example-labs, repo: api-gateway, title: "Document the rate limit headers"}}
  - {tool: create_issue, arguments: {owner: example-org, repo: mobile-app, title: "Crash on \"Überweisung\" screen",
      body: "## Steps\n1. Open the app in German\n2. Tap **Überweisung**\n\nThe app closes.", labels: [bug, i18n, "priority: high"]}}
  - {tool: create_issue, arguments: {owner: example-labs, repo: infra, title: "Upgrade Postgres to 17", body: "Staging first.",
      assignees: [example-ops-bot], milestone: 7}}
  - {tool: list_issues, arguments: {owner: example-labs, repo: api-gateway}}
  - {tool: list_issues, arguments: {owner: example-org, repo: mobile-app, state: closed, sort: updated, direction: desc,
      since: "2026-11-01T00:00:00Z"}}
  - {tool: list_issues, arguments: {owner: example-labs, repo: ui.js, labels: ["good first issue", "help wanted"], per_page: 50, page: 2}}
  - {tool: add_issue_comment, arguments: {owner: example-labs, repo: infra, issue_number: 7, body: "Duplicate of #3."}}
  - {tool: add_issue_comment, arguments: {owner: example-org, repo: mobile-app, issue_number: 1893,
      body: "Reproduced on 4.2.1:\n\n```\nTypeError: can't read \"amount\"\n```"}}
  - {tool: add_issue_comment, arguments: {owner: example-labs, repo: ui.js, issue_number: 316,
      body: "Thanks 🎉 The guide is at https://docs.example.com/ui#themes"}}
  - {tool: search_issues, arguments: {q: "org:example-labs is:pr is:open review:required"}}
  - {tool: search_issues, arguments: {q: "repo:example-org/mobile-app \"out of memory\" label:bug", sort: updated, order: desc}}
  - {tool: search_issues, arguments: {q: "repo:example-labs/infra created:>2026-10-01", per_page: 30, page: 1}}
  - {tool: get_file_contents, arguments: {owner: example-labs, repo: ui.js, path: package.json}}
  - {tool: get_file_contents, arguments: {owner: example-labs, repo: infra, path: ".github/workflows/deploy.yml", branch: release/3.1}}
  - {tool: get_file_contents, arguments: {owner: example-org, repo: mobile-app, path: src/screens/payments/Transfer.tsx}}
  - {tool: create_or_update_file, arguments: {owner: example-labs, repo: infra, path: ".gitignore", content: "*.tfstate\n.terraform/\n",
      message: "Ignore state files", branch: main}}
  - {tool: create_or_update_file, arguments: {owner: example-org, repo: mobile-app, path: locales/fr/common.json,
      content: "{\n  \"save\": \"Enregistrer\",\n  \"done\": \"Terminé\"\n}\n", message: "fix(i18n): French labels", branch: fix/fr-labels,
      sha: "9b1f04c7e2a85d36f0c41b7a9e58d2c3a6f17e40"}}
  - {tool: create_or_update_file, arguments: {owner: example-labs, repo: ui.js, path: docs/CHANGELOG.md,
      content: "# Changelog\n\n## 2.0.0\n- Dark theme\n- Smaller bundle\n", message: "Update changelog\n\nCloses #316", branch: next}}

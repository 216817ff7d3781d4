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
  - {tool: create_issue, arguments: {owner: example-org, repo: api, title: Add rate limiting}}
  - {tool: create_issue, arguments: {owner: example-labs, repo: mobile-app, title: "Crash on \"Save & exit\" 💥", labels: [bug, ios, "priority: high"],
      body: "## Steps\n1. Open a draft\n2. Tap **Save & exit**\n\nHappens 100% of the time, see #17."}}
  - {tool: create_issue, arguments: {owner: example-org, repo: docs, title: Übersetzung fehlt, body: 日本語のページがありません。, assignees: [docs-bot], milestone: 3}}
  - {tool: list_issues, arguments: {owner: example-labs, repo: mobile-app, state: closed}}
  - {tool: list_issues, arguments: {owner: example-org, repo: api, labels: [good first issue, help wanted], sort: updated, direction: desc}}
  - {tool: list_issues, arguments: {owner: example-org, repo: shop, state: all, since: "2026-01-01T00:00:00Z", page: 2, per_page: 100}}
  - {tool: add_issue_comment, arguments: {owner: example-org, repo: api, issue_number: 7, body: "Thanks! 🎉"}}
  - {tool: add_issue_comment, arguments: {owner: example-labs, repo: mobile-app, issue_number: 1318, body: "Log:\n```\nC:\\build> run \"a & b\"\n```"}}
  - {tool: add_issue_comment, arguments: {owner: example-org, repo: shop.js, issue_number: 256, body: "Duplicate of #12: https://example.com/?a=1&b=%20"}}
  - {tool: search_issues, arguments: {q: "org:example-org is:pr label:\"needs review\""}}
  - {tool: search_issues, arguments: {q: "C++ & C# bindings in:title", sort: created, order: asc}}
  - {tool: search_issues, arguments: {q: "repo:example-org/docs café created:>2026-01-01", page: 2, per_page: 50}}
  - {tool: get_file_contents, arguments: {owner: example-org, repo: api, path: .github/workflows/ci.yml}}
  - {tool: get_file_contents, arguments: {owner: example-labs, repo: mobile-app, path: package.json, branch: feature/dark-mode}}
  - {tool: get_file_contents, arguments: {owner: example-org, repo: docs, path: "guides/Überblick und Start.md", branch: main}}
  - {tool: create_or_update_file, arguments: {owner: example-org, repo: api, path: LICENSE, content: All rights reserved., message: Add a license,
      branch: main}}
  - {tool: create_or_update_file, arguments: {owner: example-org, repo: shop, path: src/util/price.js, content: "export const rate = \"19%\"; // € & £\n",
      message: "Fix the rate (#88)\n\nIt was out of date.", branch: fix/vat, sha: 95b966ae1c166bd92f8ae7d1c313e738c731dfc3}}
  - {tool: create_or_update_file, arguments: {owner: example-labs, repo: site, path: docs/ja/index.md, content: "# ようこそ 👋\n\n本文\n",
      message: "docs: add the Japanese page", branch: i18n}}

# Notion search, pages, blocks and data sources.
# Review these. The server chose them, and they came from no argument:
#   - API-get-block-children: headers.notion-version is fixed: "2025-09-03"
#   - API-patch-block-children: sends PATCH api.notion.com/v1/blocks/{block_id}/children
#   - API-patch-block-children: headers.notion-version is fixed: "2025-09-03"
#   - API-post-page: sends POST api.notion.com/v1/pages
#   - API-post-page: headers.notion-version is fixed: "2025-09-03"
#   - API-post-search: sends POST api.notion.com/v1/search
#   - API-post-search: headers.notion-version is fixed: "2025-09-03"
#   - API-query-data-source: sends POST api.notion.com/v1/data_sources/{data_source_id}/query
#   - API-query-data-source: headers.notion-version is fixed: "2025-09-03"
#   - API-retrieve-a-page: headers.notion-version is fixed: "2025-09-03"
#   - NOTION_TOKEN is sent to api.notion.com
apiVersion: germline.dev/v1alpha1
kind: GermlineTool
metadata:
  name: notion
spec:
  image: node:24-slim
  command: [npx]
  args: ["-y","@notionhq/notion-mcp-server@2.5.2"]
  tools:
  - API-post-search
  - API-retrieve-a-page
  - API-get-block-children
  - API-post-page
  - API-patch-block-children
  - API-query-data-source
  sinks:
  - name: api-notion-com
    receives:
    - arguments
    endpoints:
    - url: https://api.notion.com/v1
      methods:
      - GET
      - PATCH
      - POST
    requests:
    - name: API-get-block-children
      tools:
      - API-get-block-children
      method: GET
      path: /v1/blocks/{block_id}/children
      query:
        page_size: "{page_size}"
        start_cursor: "{start_cursor}"
      headers:
        notion-version: "2025-09-03"
    - name: API-patch-block-children
      tools:
      - API-patch-block-children
      method: PATCH
      path: /v1/blocks/{block_id}/children
      headers:
        notion-version: "2025-09-03"
        content-type: application/json
      body:
        children: "{children}"
        after: "{after}"
      max: 1
    - name: API-post-page
      tools:
      - API-post-page
      method: POST
      path: /v1/pages
      headers:
        notion-version: "2025-09-03"
        content-type: application/json
      body:
        parent: "{parent}"
        properties: "{properties}"
        children: "{children}"
        cover: "{cover}"
        icon: "{icon}"
      max: 1
    - name: API-post-search
      tools:
      - API-post-search
      method: POST
      path: /v1/search
      headers:
        notion-version: "2025-09-03"
      body:
        query: "{query}"
        filter: "{filter}"
        page_size: "{page_size}"
        sort: "{sort}"
        start_cursor: "{start_cursor}"
      max: 1
    - name: API-query-data-source
      tools:
      - API-query-data-source
      method: POST
      path: /v1/data_sources/{data_source_id}/query
      query:
        filter_properties: "{filter_properties}"
      headers:
        notion-version: "2025-09-03"
      body:
        filter: "{filter}"
        archived: "{archived}"
        in_trash: "{in_trash}"
        page_size: "{page_size}"
        sorts: "{sorts}"
        start_cursor: "{start_cursor}"
      max: 1
    - name: API-retrieve-a-page
      tools:
      - API-retrieve-a-page
      method: GET
      path: /v1/pages/{page_id}
      query:
        filter_properties: "{filter_properties}"
      headers:
        notion-version: "2025-09-03"
    credentials:
    - secretKeyRef:
        name: notion
        key: NOTION_TOKEN
      env: NOTION_TOKEN

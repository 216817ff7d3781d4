description: Notion search, pages, blocks and data sources.
command: [npx, -y, "@notionhq/notion-mcp-server@2.5.2"]
installed: [notion-mcp-server]
credentials: [NOTION_TOKEN]
host: api.notion.com
replies: []
calls:
  - {tool: API-post-search, arguments: {query: roadmap}}
  - {tool: API-post-search, arguments: {query: meeting notes, filter: {property: object, value: page}, page_size: 10}}
  - {tool: API-retrieve-a-page, arguments: {page_id: 1f3c9a52-7b04-4d6e-9a11-52c8e0b7d3a4}}
  - {tool: API-get-block-children, arguments: {block_id: 1f3c9a52-7b04-4d6e-9a11-52c8e0b7d3a4, page_size: 50}}
  - {tool: API-post-page, arguments: {parent: {page_id: 1f3c9a52-7b04-4d6e-9a11-52c8e0b7d3a4}, properties: {title: {title: [{text: {content: Weekly sync}}]}}}}
  - {tool: API-patch-block-children, arguments: {block_id: 1f3c9a52-7b04-4d6e-9a11-52c8e0b7d3a4,
      children: [{type: paragraph, paragraph: {rich_text: [{type: text, text: {content: We ship on Monday.}}]}}]}}
  - {tool: API-query-data-source, arguments: {data_source_id: 8d2e61b0-35af-4c97-b2d8-0e4f7a19c655, filter: {property: Status, status: {equals: Done}}}}
heldOut:
  - {tool: API-post-search, arguments: {}}
  - {tool: API-post-search, arguments: {query: "R&D \"Q3\" 計画 📅", sort: {direction: descending, timestamp: last_edited_time}}}
  - {tool: API-post-search, arguments: {query: Tasks, filter: {property: object, value: data_source}, start_cursor: c41b7e08-92d3-4f5a-8c60-7ab3d1e9f024}}
  - {tool: API-retrieve-a-page, arguments: {page_id: c41b7e08-92d3-4f5a-8c60-7ab3d1e9f024}}
  - {tool: API-retrieve-a-page, arguments: {page_id: 6a90d4f3e1b84c27a5f03b7c8d2e9146}}
  - {tool: API-retrieve-a-page, arguments: {page_id: 27e5b8c1-0d4a-4396-bf72-e91a6c3058dd, filter_properties: title}}
  - {tool: API-get-block-children, arguments: {block_id: 6a90d4f3e1b84c27a5f03b7c8d2e9146}}
  - {tool: API-get-block-children, arguments: {block_id: c41b7e08-92d3-4f5a-8c60-7ab3d1e9f024, page_size: 100}}
  - {tool: API-get-block-children, arguments: {block_id: c41b7e08-92d3-4f5a-8c60-7ab3d1e9f024, start_cursor: 27e5b8c1-0d4a-4396-bf72-e91a6c3058dd}}
  - {tool: API-post-page, arguments: {parent: {page_id: 6a90d4f3e1b84c27a5f03b7c8d2e9146},
      properties: {title: {title: [{text: {content: "Idées & notes 💡"}}]}}}}
  - {tool: API-post-page, arguments: {parent: {type: database_id, database_id: 5b7f20ce-48a1-4e03-9d6b-c3a85f1e7092},
      properties: {Name: {title: [{text: {content: "Fix #42"}}]}, Tags: {multi_select: [{name: web}, {name: urgent}]}, Due: {date: {start: "2026-03-01"}}}}}
  - {tool: API-post-page, arguments: {parent: {page_id: c41b7e08-92d3-4f5a-8c60-7ab3d1e9f024}, properties: {title: {title: [{text: {content: Retro}}]}},
      children: [{type: paragraph, paragraph: {rich_text: [{type: text, text: {content: "Went well:\n99.9% \"uptime\""}}]}}]}}
  - {tool: API-patch-block-children, arguments: {block_id: 6a90d4f3e1b84c27a5f03b7c8d2e9146,
      children: [{type: paragraph, paragraph: {rich_text: [{type: text, text: {content: "第一行\n第二行 ✅"}}]}}]}}
  - {tool: API-patch-block-children, arguments: {block_id: c41b7e08-92d3-4f5a-8c60-7ab3d1e9f024, after: 27e5b8c1-0d4a-4396-bf72-e91a6c3058dd,
      children: [{type: bulleted_list_item, bulleted_list_item: {rich_text: [{type: text, text: {content: "Q&A"}}]}},
        {type: bulleted_list_item, bulleted_list_item: {rich_text: [{type: text, text: {content: Budget}}]}}]}}
  - {tool: API-patch-block-children, arguments: {block_id: 27e5b8c1-0d4a-4396-bf72-e91a6c3058dd, children: [{type: paragraph, paragraph: {rich_text: [
      {type: text, text: {content: "See "}}, {type: text, text: {content: the plan, link: {url: "https://example.com/plan#goals"}}}]}}]}}
  - {tool: API-query-data-source, arguments: {data_source_id: 5b7f20ce-48a1-4e03-9d6b-c3a85f1e7092}}
  - {tool: API-query-data-source, arguments: {data_source_id: 8d2e61b0-35af-4c97-b2d8-0e4f7a19c655, sorts: [{property: Due, direction: ascending}],
      filter: {and: [{property: Done, checkbox: {equals: false}}, {property: Name, title: {contains: "café"}}]}, page_size: 25}}
  - {tool: API-query-data-source, arguments: {data_source_id: 5b7f20ce-48a1-4e03-9d6b-c3a85f1e7092, filter_properties: [title, Status], page_size: 5}}

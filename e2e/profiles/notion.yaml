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
  - {tool: API-post-search, arguments: {query: "Übersicht Q1"}}
  - {tool: API-post-search, arguments: {filter: {property: object, value: data_source}}}
  - {tool: API-post-search, arguments: {query: "\"on-call\" guide", sort: {direction: descending, timestamp: last_edited_time}, page_size: 5}}
  - {tool: API-retrieve-a-page, arguments: {page_id: "39863ab3-58bc-423c-bb50-204acacb0dba"}}
  - {tool: API-retrieve-a-page, arguments: {page_id: "27ab64d1c90e80f3b5a2d87e41c6f093"}}
  - {tool: API-retrieve-a-page, arguments: {page_id: c182772d-6686-4463-b894-a8dd3fc0f290, filter_properties: title}}
  - {tool: API-get-block-children, arguments: {block_id: dea52069-c0c5-4509-a55b-2ce7013eff10}}
  - {tool: API-get-block-children, arguments: {block_id: f0f21dea-723d-443c-b63f-00b4f71bbae2, page_size: 100,
      start_cursor: a1be55af-eb2b-40a7-9a74-0bf899395004}}
  - {tool: API-get-block-children, arguments: {block_id: "5f1d2345-0541-4c3f-a01b-2e5701675b81", page_size: 20}}
  - {tool: API-post-page, arguments: {parent: {page_id: "28c04c55-6796-4517-a86e-931908317d4c"},
      properties: {title: {title: [{text: {content: "Retro – January 🎯"}}]}}}}
  - {tool: API-post-page, arguments: {parent: {database_id: "3cb91908-d0c3-48d0-9bf1-f6c1955744fe"},
      properties: {Name: {title: [{text: {content: "Renew the domain"}}]}, Priority: {select: {name: High}}, Due: {date: {start: "2027-01-15"}}}}}
  - {tool: API-post-page, arguments: {parent: {page_id: "118d9b2d-0550-49b7-8738-0171115373c2"}, properties: {title: {title: [{type: text,
      text: {content: "Launch plan"}}]}}, children: [{type: paragraph, paragraph: {rich_text: [{type: text,
      text: {content: "Goal: a public beta.\nIt's due in March."}}]}}]}}
  - {tool: API-patch-block-children, arguments: {block_id: "69b8e759-6792-4b2c-bf17-28fea9fd64c8", children: [{type: paragraph,
      paragraph: {rich_text: [{text: {content: "Decision: keep the name \"Café\"."}}]}}]}}
  - {tool: API-patch-block-children, arguments: {block_id: "2660ef7d-fea4-4ecd-a25b-8dd6b744ee24", children: [{type: bulleted_list_item,
      bulleted_list_item: {rich_text: [{type: text, text: {content: "Book the room"}}]}}, {type: bulleted_list_item,
      bulleted_list_item: {rich_text: [{type: text, text: {content: "Send the agenda"}}]}}]}}
  - {tool: API-patch-block-children, arguments: {block_id: a8c41752-3e9c-4df1-b751-b7baf2d6ef38, after: fc8b8d42-20a9-4827-8355-4d566387edb5,
      children: [{type: paragraph, paragraph: {rich_text: [{type: text, text: {content: "See the "}}, {type: text, text: {content: runbook,
      link: {url: "https://docs.example.com/runbook"}}}]}}]}}
  - {tool: API-query-data-source, arguments: {data_source_id: "524209af-80d6-46cc-9bb2-91440a91f209"}}
  - {tool: API-query-data-source, arguments: {data_source_id: "4bc2bd6d-f08b-49fe-ae3a-c373421c61a1", filter: {and: [{property: Archived,
      checkbox: {equals: false}}, {property: Due, date: {before: "2027-02-01"}}]}, sorts: [{property: Due, direction: ascending}]}}
  - {tool: API-query-data-source, arguments: {data_source_id: "06b1148b-6267-4c06-bd1d-9dd966aa83c5", filter: {property: Tags,
      multi_select: {contains: "R&D"}}, page_size: 25}}

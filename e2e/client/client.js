// Lists and calls tools with the official TypeScript SDK, and prints what it got: client.js URL legacy|auto TOOL ARGUMENTS
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, mode, name, args] = process.argv.slice(2);
const headers = { Authorization: `Bearer ${process.env.GERMLINE_TOKEN}` };
const client = new Client({ name: "e2e", version: "1" }, { versionNegotiation: { mode } });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
const { tools } = await client.listTools();
const result = await client.callTool({ name, arguments: JSON.parse(args) });
const revision = client.getNegotiatedProtocolVersion();
console.log(JSON.stringify({ revision, tools: tools.map((tool) => tool.name), result }));
await client.close();

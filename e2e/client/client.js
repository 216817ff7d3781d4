// Calls a tool with the official TypeScript SDK, and prints what it got: client.js TARGET legacy|auto TOOL ARGUMENTS
//
// TARGET is a URL, or a client's JSON for a stdio server. A URL with a user signs in as that OAuth client.
import { Client, ClientCredentialsProvider, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [target, mode, name, args] = process.argv.slice(2);

function transport() {
  if (target.startsWith("{")) return new StdioClientTransport(JSON.parse(target));
  const url = new URL(target);
  const { username: clientId, password: clientSecret } = url;
  url.username = url.password = "";
  const headers = { Authorization: `Bearer ${process.env.GERMLINE_TOKEN}` };
  const authProvider = new ClientCredentialsProvider({ clientId, clientSecret });
  return new StreamableHTTPClientTransport(url, clientId ? { authProvider } : { requestInit: { headers } });
}

const capabilities = { elicitation: {}, sampling: {} };
const client = new Client({ name: "e2e", version: "1" }, { capabilities, versionNegotiation: { mode } });
client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada" } }));
client.setRequestHandler("sampling/createMessage", () => ({
  role: "assistant",
  model: "none",
  content: { type: "text", text: "Hello" },
}));
await client.connect(transport());
const { tools } = await client.listTools();
const progress = [];
const onprogress = (update) => progress.push(update.progress);
const result = await client.callTool({ name, arguments: JSON.parse(args) }, { onprogress });
const revision = client.getNegotiatedProtocolVersion();
console.log(JSON.stringify({ revision, tools: tools.map((tool) => tool.name), progress, result }));
await client.close();

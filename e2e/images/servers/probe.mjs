// The probe in Node: its tool `run` evaluates the body of an async function, and answers with the JSON of what it returns.
// PROBE_START is such a body, which it runs at start.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const AsyncFunction = (async () => {}).constructor;
const run = (code) => AsyncFunction("require", code)(createRequire(import.meta.url));
const tools = [{ name: "run", inputSchema: { type: "object", properties: { code: {} } } }];

async function answer({ method, params }) {
  if (method === "initialize") {
    return { protocolVersion: "2025-06-18", serverInfo: { name: "probe", version: "1" }, capabilities: { tools: {} } };
  }
  if (method !== "tools/call") return { tools };
  try {
    return { content: [{ type: "text", text: JSON.stringify((await run(params.arguments.code)) ?? null) }] };
  } catch (error) {
    return { content: [{ type: "text", text: String(error.cause ?? error) }], isError: true };
  }
}

await run(process.env.PROBE_START ?? "");
for await (const line of createInterface({ input: process.stdin })) {
  const request = JSON.parse(line);
  if ("id" in request) console.log(JSON.stringify({ jsonrpc: "2.0", id: request.id, result: await answer(request) }));
}

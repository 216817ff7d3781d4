// An MCP server whose one tool draws random numbers. It has drawn some before its first call.
import { createECDH, randomBytes, randomInt, randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { createContext, runInContext } from "node:vm";

const context = createContext();

async function draw() {
  const fresh = [
    Math.random(),
    randomBytes(16).toString("hex"),
    (await promisify(randomBytes)(16)).toString("hex"),
    randomUUID(),
    crypto.randomUUID(),
    crypto.getRandomValues(new Uint8Array(16)).join(),
    randomInt(2 ** 47),
    await promisify(randomInt)(1, 2 ** 47),
    createECDH("prime256v1").generateKeys("hex"),
  ];
  return JSON.stringify({ fresh, stale: runInContext("Math.random()", context), now: Math.floor(Date.now() / 1000) });
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method } = JSON.parse(line);
  const text = method === "tools/list" ? "" : await draw();
  // One result fits every method.
  const result = { capabilities: { tools: {} }, tools: [{ name: "draw", inputSchema: {} }], content: [{ type: "text", text }] };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
}

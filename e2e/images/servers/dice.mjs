// An MCP server whose one tool draws from Node's generators and from real libraries. It has drawn before its first call.
import { createECDH, randomBytes, randomInt, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { DatabaseSync } from "node:sqlite";
import { promisify } from "node:util";
import { createContext, runInContext, runInNewContext } from "node:vm";
import { Worker } from "node:worker_threads";

const require = createRequire("/opt/node/");
const { ObjectId } = require("bson");
const [nanoid, nanoid3, uuid, uuid9] = ["nanoid", "nanoid3", "uuid", "uuid9"].map(require);
const { createId } = require("@paralleldrive/cuid2");
const { ulid } = require("ulid");

const context = createContext();
const database = new DatabaseSync(":memory:");
const digits = nanoid.customAlphabet("0123456789", 20);
const echo = "const port = require('worker_threads').parentPort; port.on('message', () => port.postMessage(Math.random()))";
const worker = new Worker(echo, { eval: true });

async function draw() {
  worker.postMessage("");
  const fresh = {
    worker: (await once(worker, "message"))[0],
    "Math.random": Math.random(),
    context: runInContext("Math.random()", context),
    "new context": runInNewContext("Math.random()"),
    randomBytes: randomBytes(16).toString("hex"),
    "async randomBytes": (await promisify(randomBytes)(16)).toString("hex"),
    randomUUID: randomUUID(),
    "web randomUUID": crypto.randomUUID(),
    getRandomValues: crypto.getRandomValues(new Uint8Array(16)).join(),
    randomInt: randomInt(2 ** 47),
    "async randomInt": await promisify(randomInt)(1, 2 ** 47),
    ECDH: createECDH("prime256v1").generateKeys("hex"),
    sqlite: database.prepare("select hex(randomblob(8)) as id").get().id,
    nanoid: nanoid.nanoid(),
    "nanoid digits": digits(),
    nanoid3: nanoid3.nanoid(),
    ObjectId: new ObjectId().toHexString().slice(8),
    uuid: uuid.v4(),
    "uuid9 pool": uuid9.v4({}),
    cuid2: createId(),
    ulid: ulid().slice(10),
  };
  return JSON.stringify({ fresh, now: Math.floor(Date.now() / 1000) });
}

await draw();
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method } = JSON.parse(line);
  const text = method === "tools/call" ? await draw() : "";
  // One result fits every method.
  const result = { capabilities: { tools: {} }, tools: [{ name: "draw", inputSchema: {} }], content: [{ type: "text", text }] };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
}
await worker.terminate();

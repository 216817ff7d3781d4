// Searches and compacts the heap. A search can take seconds, so it runs only before the checkpoint.
"use strict";

const fs = require("fs");

/**
 * The functions whose source text passes the test.
 * @type {(test: (source: string) => boolean) => Function[]}
 */
exports.functions = (test) => {
  const session = new (require("inspector").Session)();
  /** @type {(method: string, parameters: object) => any} */
  const post = (method, parameters) => {
    let answer;
    // A session with its own thread answers at once.
    session.post(method, parameters, (error, result) => (answer = error ?? result));
    return answer;
  };
  const name = "germline.functions";
  session.connect();
  try {
    const prototypeObjectId = post("Runtime.evaluate", { expression: "Function.prototype" }).result.objectId;
    const { objectId } = post("Runtime.queryObjects", { prototypeObjectId }).objects;
    post("Runtime.callFunctionOn", { objectId, functionDeclaration: `function () { globalThis["${name}"] = this; }` });
    /** @type {unknown[]} */
    const all = Reflect.get(globalThis, name);
    return all.filter((item) => typeof item === "function").filter((item) => test(Function.prototype.toString.call(item)));
  } finally {
    Reflect.deleteProperty(globalThis, name);
    session.disconnect();
  }
};

/**
 * Collects the garbage, and gives the live strings as one JSON text.
 * @type {() => Buffer}
 */
exports.strings = () => {
  const file = require("v8").writeHeapSnapshot(`/tmp/germline-${process.pid}.heapsnapshot`);
  try {
    const snapshot = fs.readFileSync(file);
    return snapshot.subarray(snapshot.indexOf('"strings":['));
  } finally {
    fs.unlinkSync(file);
  }
};

/**
 * Gives back all memory that is not in use. V8 puts each 256 KiB of its heap at a random address, so a fork needs two
 * pages of page tables for each.
 * @type {() => void}
 */
exports.compact = () => {
  const { setFlagsFromString } = require("v8");
  const isExposed = typeof Reflect.get(globalThis, "gc") === "function";
  setFlagsFromString("--expose-gc");
  const collect = require("vm").runInNewContext("gc");
  if (!isExposed) setFlagsFromString("--no-expose-gc");
  collect({ type: "major", execution: "sync", flavor: "last-resort" });
};

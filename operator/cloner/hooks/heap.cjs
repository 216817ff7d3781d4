// Searches the live objects on the heap. A search can take seconds, so it runs only before the checkpoint.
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

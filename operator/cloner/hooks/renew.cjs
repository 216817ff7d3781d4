// Makes each restored copy of a Node server draw random numbers of its own.
//
// Germline has OpenSSL seed itself anew in each copy. This removes the stocks of numbers that Node keeps in front of
// OpenSSL, and gives Math.random one that is dropped when Germline changes the last byte of the mark in the checkpoint.
"use strict";

const crypto = require("crypto");
const { randomFillSync, randomInt } = crypto;

const mark = Buffer.alloc(128);
const last = mark.write("germline-renews-randomness:0") - 1;
const intact = mark[last];
const stock = new Uint32Array(1024);
let used = stock.length;

/** @returns {number} */
Math.random = function random() {
  if (used === stock.length || mark[last] !== intact) {
    mark[last] = intact;
    randomFillSync(stock);
    used = 0;
  }
  return ((stock[used++] >>> 5) * 2 ** 26 + (stock[used++] >>> 6)) / 2 ** 53;
};
// From now on OpenSSL has a generator, which Germline must find in the checkpoint.
Math.random();

/** @type {Record<string, any>} */
const exported = crypto;
for (const name of Object.keys(crypto).filter((key) => key.startsWith("randomUUID"))) {
  const original = exported[name];
  /** @type {(options?: object) => string} */
  exported[name] = (options) => original({ ...options, disableEntropyCache: true });
}
if (crypto.webcrypto) Object.getPrototypeOf(crypto.webcrypto).randomUUID = exported.randomUUID;

/** @type {(...given: any[]) => number | undefined} */
exported.randomInt = (...given) => {
  const callback = typeof given[given.length - 1] === "function" ? given.pop() : undefined;
  const [min, max] = given[1] === undefined ? [0, given[0]] : given;
  // For its checks of the arguments.
  randomInt(min, max);
  const range = max - min;
  let drawn;
  do drawn = randomFillSync(Buffer.alloc(6)).readUIntBE(0, 6);
  while (drawn >= 2 ** 48 - (2 ** 48 % range));
  if (!callback) return min + (drawn % range);
  process.nextTick(callback, undefined, min + (drawn % range));
};
require("module").syncBuiltinESMExports();

// Shows Germline that this process has the hook.
if (require("worker_threads").isMainThread) require("fs").openSync(__filename, "r");

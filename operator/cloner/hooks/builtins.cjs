// Renews Node's built-in generators.
//
// The cloner makes OpenSSL reseed itself in each copy. This file bypasses the caches of random bytes that Node keeps in
// front of OpenSSL. It also gives Math.random a cache that is discarded when the cloner changes the last byte of `mark`.
"use strict";

const crypto = require("crypto");
const vm = require("vm");
const draws = require("./draws.cjs");

const { randomFillSync } = draws;
const { randomInt } = crypto;

const mark = Buffer.alloc(128);
const last = mark.write("germline-renews-randomness:0") - 1;
const intact = mark[last];
const stock = new Uint32Array(1024);
let used = stock.length;

/** @returns {number} */
function next() {
  if (used === stock.length || mark[last] !== intact) {
    mark[last] = intact;
    randomFillSync(stock);
    used = 0;
  }
  return ((stock[used++] >>> 5) * 2 ** 26 + (stock[used++] >>> 6)) / 2 ** 53;
}
// From now on OpenSSL has a generator, which Germline must find in the checkpoint.
next();

/** @returns {number} */
function random() {
  return draws.noteNumber(next(), random);
}
Math.random = random;

// Each context has a Math of its own. It gets a function of its own too, which does not lead to this context's objects.
const { runInContext } = vm.Script.prototype;
const installer = new vm.Script("'use strict'; (draw) => { Math.random = function random() { return draw(); }; }");
const contexts = new WeakSet();

/** @type {(context: vm.Context) => vm.Context} */
function equip(context) {
  if (vm.isContext(context) && !contexts.has(context)) {
    contexts.add(context);
    // A context may have been given another Math, or none.
    if (!Object.hasOwn(context, "Math") || context.Math?.random?.toString().includes("[native code]")) {
      runInContext.call(installer, context)(random);
    }
  }
  return context;
}

const { createContext } = vm;
vm.createContext = (...given) => equip(createContext(...given));
vm.Script.prototype.runInContext = function (context, options) {
  return runInContext.call(this, equip(context), options);
};

/** @type {Record<string, any>} */
const exported = crypto;
for (const name of Object.keys(crypto).filter((key) => key.startsWith("randomUUID"))) {
  const original = exported[name];
  /** @type {(options?: object) => string} */
  const uncached = (options) => draws.noteUuid(original({ ...options, disableEntropyCache: true }), uncached);
  exported[name] = uncached;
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

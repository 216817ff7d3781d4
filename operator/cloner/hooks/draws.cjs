// Records the random values that a server draws before its checkpoint, and finds those that it still holds.
//
// A buffer that is still held, such as a pool of ids or the five bytes of an ObjectId, is refilled in each copy. A value
// that is held in any other form would be the same in every copy, so it is reported.
"use strict";

const crypto = require("crypto");
const threads = require("worker_threads");
const heap = require("./heap.cjs");

/**
 * @typedef {object} Note
 * @property {"buffer" | "new buffer" | "uuid" | "number"} kind
 * @property {Buffer} bytes what was drawn
 * @property {string} file that of the code which drew it
 * @property {string} site the place in that file
 * @property {boolean} isEarly whether it is one of the first draws from there
 * @property {number} fills
 * @property {WeakRef<ArrayBufferLike | ArrayBufferView>} [holder]
 * @property {number} [offset] of the bytes in the holder's memory
 */

/** A draw of this many bytes is a stock for later, in whatever form it is kept. */
const POOL = 128;
/** How many of the first small draws are kept, and of the last. */
const KEPT = 512;
/** If one place has drawn more often than this, its last values are the results of calls, which may linger. */
const FIRST = 8;
/** nanoid 6 keeps at most this many characters in a string. Asking for as many uses them up. */
const NANOID_POOL = 32768;
/** Packages that draw from Math.random as they load, but make no id from that alone. */
const HARMLESS = /\/node_modules\/(bignumber\.js|brace-expansion|bson|core-js(-pure)?|@paralleldrive\/cuid2)\//;

/** The functions with which MCP's SDK names a session, a stream or an event. Only Germline's own client sees those. */
const TRANSPORT = /(^|\.)(sessionIdGenerator|handlePostRequest|newStreamId|storeEvent|generateEventId)$/;

const { randomFillSync, randomFill, randomBytes } = crypto;
/** @type {Note[]} */
let notes = [];
/** @type {WeakMap<object, Note>} */
const latest = new WeakMap();
/** @type {Map<string, number>} */
const drawsBySite = new Map();
/** @type {Function[]} */
let stringPools = [];
/** The first package that drew from Math.random to set itself up. It has then seeded a generator or made an id. */
let seeded = "";
/** npm only starts the server. */
const isWrapper = /\/(np[mx]|np[mx]-cli\.js)$/.test(process.argv[1] ?? "");
let isStarting = !isWrapper;

// The main thread cannot reach a worker's objects, so a worker only leaves the name of a file that has a pool.
const shared = threads.getEnvironmentData("germline") ?? new SharedArrayBuffer(256);
threads.setEnvironmentData("germline", shared);
const inWorkers = Buffer.from(/** @type {SharedArrayBuffer} */ (shared));

/** @type {(below: Function) => NodeJS.CallSite[]} */
function stack(below) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  /** @type {{stack?: NodeJS.CallSite[]}} */
  const trace = {};
  Reflect.set(Error, "prepareStackTrace", (/** @type {Error} */ _, /** @type {unknown} */ frames) => frames);
  Reflect.set(Error, "stackTraceLimit", 12);
  Error.captureStackTrace(trace, below);
  const frames = Array.isArray(trace.stack) ? trace.stack : [];
  Reflect.set(Error, "prepareStackTrace", prepareStackTrace);
  Reflect.set(Error, "stackTraceLimit", stackTraceLimit);
  return frames.filter((frame) => frame.getFileName() || frame.isEval());
}

/** @type {(kind: Note["kind"], bytes: Buffer, frames: NodeJS.CallSite[]) => Note} */
function add(kind, bytes, [caller]) {
  const file = caller?.getFileName() ?? "the server's code";
  const site = `${file}:${caller?.getLineNumber()}:${caller?.getColumnNumber()}`;
  const earlier = drawsBySite.get(site) ?? 0;
  drawsBySite.set(site, earlier + 1);
  const note = { kind, bytes, file, site, isEarly: earlier < FIRST, fills: 1 };
  if (notes.length >= 3 * KEPT) {
    const lasting = notes.slice(KEPT, -KEPT).filter((old) => old.isEarly || old.fills > 1 || old.bytes.length >= POOL);
    notes.splice(KEPT, notes.length - 2 * KEPT, ...lasting.slice(-KEPT / 2));
  }
  if (bytes.length >= POOL || !TRANSPORT.test(caller?.getFunctionName() ?? "")) notes.push(note);
  return note;
}

/** @type {(kind: Note["kind"], target: ArrayBufferView | ArrayBuffer, below: Function) => void} */
function noteBuffer(kind, target, below) {
  const view = ArrayBuffer.isView(target) ? target : new Uint8Array(target);
  // Small buffers share their memory with others, which would keep it alive.
  const holder = view.buffer.byteLength === Buffer.poolSize && view.byteLength < Buffer.poolSize ? view : view.buffer;
  const known = latest.get(holder);
  const isKnown = known?.offset === view.byteOffset && known.bytes.length === view.byteLength;
  if (isWrapper || view.byteLength < 3 || !(isStarting || isKnown || view.byteLength >= POOL)) return;
  const drawn = Buffer.from(new Uint8Array(view.buffer, view.byteOffset, view.byteLength).slice().buffer);
  if (isKnown) {
    known.bytes = drawn;
    known.fills++;
    return;
  }
  const note = Object.assign(add(kind, drawn, isStarting ? stack(below) : []), { holder: new WeakRef(holder), offset: view.byteOffset });
  latest.set(holder, note);
  if (!threads.isMainThread && !inWorkers[0] && (drawn.length >= POOL || drawn.length < 16)) inWorkers.write(note.file);
}

/** @type {(uuid: string, below: Function) => string} */
exports.noteUuid = (uuid, below) => {
  // Reading it also joins its pieces into one string, which the search can find.
  if (isStarting) add("uuid", Buffer.from(uuid.replaceAll("-", ""), "hex"), stack(below));
  return uuid;
};

let numbers = 0;
/** @type {(number: number, below: Function) => number} */
exports.noteNumber = (number, below) => {
  if (!isStarting || numbers++ > KEPT) return number;
  const frames = stack(below);
  if (HARMLESS.test(frames[0]?.getFileName() ?? "")) return number;
  const { file } = add("number", Buffer.from(Float64Array.of(number).buffer), frames);
  const folder = /^.*\/node_modules\/(@[^/]+\/)?[^/]+\//.exec(file)?.[0];
  const outside = frames.findIndex((frame) => !folder || !frame.getFileName()?.includes(folder));
  const isLoading = frames[outside]?.getFileName()?.startsWith("node:internal/modules/");
  const isConstructing = outside > 0 && frames[outside - 1].isConstructor();
  if (folder && (isLoading || isConstructing) && !require.main?.filename.includes(folder)) seeded ||= file;
  return number;
};

/** @type {Record<string, any>} */
const exported = crypto;
/** @type {(target: any, ...rest: any[]) => unknown} */
exported.randomFillSync = function fillSync(target, ...rest) {
  randomFillSync(target, ...rest);
  noteBuffer("buffer", target, fillSync);
  return target;
};
/** @type {(original: Function, kind: Note["kind"]) => (...given: any[]) => unknown} */
const noting = (original, kind) =>
  function draw(...given) {
    const callback = given.length > 1 && typeof given.at(-1) === "function" ? given.pop() : undefined;
    /** @type {(error: Error | null, filled: Buffer) => void} */
    const done = (error, filled) => {
      if (!error) noteBuffer(kind, filled, done);
      callback(error, filled);
    };
    if (callback) return original(...given, done);
    const filled = original(...given);
    noteBuffer(kind, filled, draw);
    return filled;
  };
exported.randomFill = noting(randomFill, "buffer");
exported.randomBytes = noting(randomBytes, "new buffer");
if (crypto.webcrypto) {
  const prototype = Object.getPrototypeOf(crypto.webcrypto);
  const { getRandomValues } = prototype;
  prototype.getRandomValues = noting(getRandomValues.bind(crypto.webcrypto), "buffer");
}

/**
 * The part of a buffer that still has what was drawn. A pool may have erased or changed the bytes that it has used.
 * @type {(note: Note) => Buffer | undefined}
 */
function held({ holder, offset = 0, bytes }) {
  const target = holder?.deref();
  const memory = ArrayBuffer.isView(target) ? target.buffer : target;
  if (!memory || memory.byteLength < offset + bytes.length) return undefined;
  const now = Buffer.from(memory, offset, bytes.length);
  if (now.equals(bytes)) return now;
  let start = bytes.length;
  while (now[start - 1] === bytes[start - 1]) start--;
  return bytes.length >= POOL && bytes.length - start >= 8 ? now.subarray(start) : undefined;
}

/**
 * Whether it could be a key or a nonce, with which the server may already have signed or encrypted something. A caller's
 * own buffer of 16 bytes is where libraries make their UUIDs.
 * @type {(note: Note) => boolean}
 */
const mayBeKey = ({ kind, bytes: { length }, fills }) =>
  fills === 1 && length >= 12 && length < POOL && !(kind === "buffer" && length === 16);

/** @type {(note: Note) => string[]} */
function spellings({ kind, bytes }) {
  if (kind === "number") {
    const number = bytes.readDoubleLE();
    return [number.toString(36).slice(2, 9), number.toString(16).slice(2, 10)];
  }
  // A UUID starts with four random bytes and a hyphen, or, in version 7, with the time.
  if (kind === "uuid") return [bytes.toString("hex", 10), ...(bytes[6] >> 4 === 4 ? [bytes.toString("hex", 0, 4)] : [])];
  return [bytes.toString("hex", 0, 4), bytes.toString("base64", 0, 6), bytes.toString("base64url", 0, 6)];
}

/** Uses up the pools that nanoid keeps as strings, and has it draw new ones. */
function drainStringPools() {
  for (const generate of stringPools) {
    generate(NANOID_POOL);
    generate(1);
  }
}

/**
 * Finds what `renew` must renew, and names a file that holds something which it cannot.
 * @type {() => string}
 */
exports.survey = () => {
  try {
    if (notes.some((note) => note.kind === "buffer")) {
      // Its shape survives bundling and minifying.
      const isNanoid = /^(function ?)?\([\w$]+ ?= ?[\w$]+\)[^]*Buffer\.allocUnsafe\([^]*\.toString\(.latin1.\)[^]*\.substring\(/;
      stringPools = heap.functions((source) => source.length < 2000 && isNanoid.test(source));
      const before = new Set(notes);
      drainStringPools();
      const sites = new Set(notes.filter((note) => !before.has(note)).map((note) => note.site));
      notes = notes.filter((note) => !sites.has(note.site));
    }
    const strings = notes.length ? heap.strings() : Buffer.alloc(0);
    const isSpelled = (/** @type {Note} */ note) => spellings(note).some((text) => text.length >= 7 && strings.includes(text));
    const pool = notes.find((note) => note.bytes.length >= POOL && !held(note));
    // Ids spell out the bytes of a pool or of an ObjectId, and later ones will spell the new bytes.
    const isReused = (/** @type {Note} */ { fills, bytes }) => fills > 1 || bytes.length >= POOL || bytes.length === 5;
    const isKept = (/** @type {Note} */ note) => {
      if (!held(note)) return isSpelled(note);
      return mayBeKey(note) || (!isReused(note) && isSpelled(note));
    };
    const kept = notes.find((note) => note.isEarly && isKept(note));
    if (pool) return `has a pool or a seed of ${pool.bytes.length} random bytes, which ${pool.file} drew`;
    if (kept) return `holds a random value that ${kept.file} drew before the checkpoint`;
    if (seeded) return `has a generator or an id that ${seeded} made from Math.random`;
    if (inWorkers[0]) return `has a worker in which ${inWorkers.toString().split("\0")[0]} keeps random bytes`;
    return "";
  } finally {
    isStarting = false;
    notes = notes.filter((note) => held(note) && !mayBeKey(note));
  }
};

/**
 * Forgets all that was drawn, and notes what is drawn from now on.
 * @type {() => void}
 */
exports.watch = () => {
  notes = [];
  stringPools = [];
  numbers = 0;
  drawsBySite.clear();
  isStarting = !isWrapper;
};

/** @type {() => boolean} */
exports.hasWork = () => notes.length + stringPools.length > 0;

/** @type {() => void} */
exports.renew = () => {
  for (const note of notes) {
    const part = held(note);
    // The note follows, since a restored copy may be frozen and renewed again in each of its forks.
    if (part) randomFillSync(part).copy(note.bytes, note.bytes.length - part.length);
  }
  drainStringPools();
};

exports.randomFillSync = randomFillSync;

// Unpacks what `document.rs` and `numbers.rs` wrote.

/** @param {string} text @returns {Uint8Array<ArrayBuffer>} */
function fromBase64(text) {
  // Browsers have had this since 2025, and it is several times faster.
  if ("fromBase64" in Uint8Array && typeof Uint8Array.fromBase64 === "function") {
    return Uint8Array.fromBase64(text);
  }
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

/** @returns {Promise<Uint8Array>} */
async function unpack() {
  const packed = fromBase64(document.getElementById("data")?.textContent ?? "");
  const stream = new DecompressionStream("gzip");
  const writer = stream.writable.getWriter();
  writer.write(packed).then(() => writer.close());
  // A gzip stream ends in its unpacked length.
  const plain = new Uint8Array(new DataView(packed.buffer).getUint32(packed.length - 4, true));
  const reader = stream.readable.getReader();
  for (let length = 0; ; ) {
    const { value } = await reader.read();
    if (!value) return plain;
    plain.set(value, length);
    length += value.length;
  }
}

class Varints {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  /** @returns {number} a number below 2^32 */
  next() {
    for (let number = 0, shift = 0; ; shift += 7) {
      const byte = this.bytes[this.at++];
      number |= (byte & 127) << shift;
      if (!(byte & 128)) return number >>> 0;
    }
  }

  /** @returns {number} a zigzag number of up to 64 bits, which past 53 is rounded */
  signed() {
    let byte = this.bytes[this.at++];
    const isNegative = byte & 1;
    let number = (byte & 127) >> 1;
    for (let scale = 64; byte & 128; scale *= 128) {
      byte = this.bytes[this.at++];
      number += (byte & 127) * scale;
    }
    return isNegative ? -number - 1 : number;
  }

  /** @param {number} length @returns {Float64Array} */
  values(length) {
    const values = new Float64Array(length);
    for (let i = 0; i < length; i++) values[i] = this.signed();
    return values;
  }

  /** @param {number} length @returns {Int32Array} numbers that are each stored as the step from the one before */
  steps(length) {
    const sums = new Int32Array(length);
    for (let i = 0, sum = 0; i < length; i++) {
      const zigzag = this.next();
      sum += (zigzag >>> 1) ^ -(zigzag & 1);
      sums[i] = sum;
    }
    return sums;
  }
}

const unpacked = await unpack();
const headEnd = unpacked.indexOf(10);
const varints = new Varints(unpacked.subarray(headEnd + 1));

/** @type {Head} */
export const head = JSON.parse(new TextDecoder().decode(unpacked.subarray(0, headEnd)));

/** @param {string} name @returns {number} the number of a new function that stands for no code */
export function addMark(name) {
  return head.functions.push([name, "", "mark"]) - 1;
}

/** @param {number} fn @returns {string[]} its name, and the ever shorter forms that `short_names.rs` gave it */
export function formsOf(fn) {
  return [head.functions[fn][0], ...(head.shortNames[fn] ?? [])];
}

export const ROOT = addMark("all");

/** @typedef {{fn: number, file: number, line: number, isInlined: boolean}} Frame */

/** @type {Frame[]} One for each function at each location, and before them two that are no code. */
export const frames = [ROOT, addMark("[no stack]")].map((fn) => ({ fn, file: 0, line: 0, isInlined: false }));

/** @returns {Int32Array} where each location's frames begin, and the last one's end */
function readLocations() {
  const starts = new Int32Array(varints.next() + 1).fill(frames.length);
  for (let location = 1; location < starts.length; location++) {
    for (let depth = 0, count = varints.next(); depth < count; depth++) {
      frames.push({ fn: varints.next(), file: varints.next(), line: varints.next(), isInlined: depth > 0 });
    }
    starts[location] = frames.length;
  }
  return starts;
}

/** How many of the locations that each location called last have a short code. */
const SLOTS = 8;

/** Undoes `RecentCallees` in `numbers.rs`. */
class RecentCallees {
  /** @param {number} locations */
  constructor(locations) {
    this.slots = new Int32Array(SLOTS * (locations + 1));
    this.filled = new Uint8Array(locations + 1);
  }

  /** @param {number} caller @param {number} code @returns {number} the location that was called */
  decode(caller, code) {
    if (code < SLOTS) return this.slots[SLOTS * caller + code];
    this.slots[SLOTS * caller + (this.filled[caller]++ % SLOTS)] = code - SLOTS;
    return code - SLOTS;
  }
}

/** There can be tens of millions, so this makes one pass and few arrays. @param {Int32Array} starts */
function readNodes(starts) {
  const [stacks, count, branches] = [varints.next(), varints.next() + 2, varints.next()];
  const shape = new Varints(varints.bytes.subarray(varints.at));
  for (let i = 0; i < 2 * branches; i++) varints.next();
  const [parent, frame, end] = [new Int32Array(count), new Int32Array(count), new Int32Array(count)];
  // The empty stack is node 1. For each stack from the root to the latest, the path has its node and location.
  const ofStack = new Int32Array(stacks + 1);
  const [path, recent] = [
    { nodes: [0], locations: [starts.length - 1] },
    new RecentCallees(starts.length - 1),
  ];
  [ofStack[0], frame[1], end[1], end[0]] = [1, 1, 2, count];
  let [stack, depth, node, open] = [1, 0, 2, 0];
  for (let branch = 0; branch < branches; branch++) {
    depth -= shape.next();
    for (const caller = path.nodes[depth]; open !== caller; open = parent[open]) end[open] = node;
    for (let left = shape.next(), location = path.locations[depth]; left > 0; left--) {
      location = recent.decode(location, varints.next());
      for (let next = starts[location], last = starts[location + 1]; next < last; next++) {
        parent[node] = open;
        frame[node] = next;
        open = node++;
      }
      path.nodes[++depth] = open;
      path.locations[depth] = location;
      ofStack[stack++] = open;
    }
  }
  for (; open !== 0; open = parent[open]) end[open] = count;
  return { count, parent, frame, end, ofStack };
}

export const locationStarts = readLocations();

/**
 * The tree of stacks, with a node for each frame. Node 0 is the root. Nodes are numbered depth
 * first, so those below a node are the ones from it up to its `end`.
 */
export const nodes = readNodes(locationStarts);

/** An estimate's standard error comes as a whole number of this many parts. */
const ERROR_SCALE = 64;

/** @param {View} view @returns its sums of samples, in the order of their origins and nodes */
function readEntries(view) {
  const count = varints.next();
  const [origin, node, bucket] = [varints.steps(count), varints.steps(count), varints.steps(count)];
  for (let i = 0; i < count; i++) node[i] = nodes.ofStack[node[i]];
  const values = view.values.map(() => varints.values(count));
  const squared = (/** @type {number} */ error) => (error / ERROR_SCALE) ** 2;
  const variances = view.isEstimate ? values.map(() => varints.values(count).map(squared)) : null;
  return { count, origin, node, bucket, values, variances };
}

export const entries = head.views.map(readEntries);

/** The entries of the view of file calls again, with a row of `head.io.files` in place of each bucket. */
export const entriesByFile = head.io && readEntries(head.views[head.io.view]);

/** A run of `--pmu` alone has no view. It gets an empty one, so that there is always one to show. */
export const HAS_STACKS = head.views.length > 0;
if (!HAS_STACKS) {
  const [none, values] = [new Int32Array(), [new Float64Array()]];
  entries.push({ count: 0, origin: none, node: none, bucket: none, values, variances: null });
  head.views.push({
    name: "",
    values: [["", ""]],
    main: 0,
    timed: false,
    untimedValues: [],
    isLevel: false,
    isOfMemory: false,
    isEstimate: false,
    idleOrigins: [],
    quality: ["", false],
    unnamed: [],
    whyEmpty: [],
    notes: [],
    changes: [],
    verdict: null,
  });
}

// Unpacks what `document.rs` wrote.

/** @param {string} text @returns {Uint8Array<ArrayBuffer>} */
function fromBase64(text) {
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

  /** @param {number} length @param {boolean} areSteps whether each is added to the one before */
  column(length, areSteps) {
    const column = new Float64Array(length);
    for (let i = 0; i < length; i++) column[i] = this.signed() + (areSteps && i > 0 ? column[i - 1] : 0);
    return column;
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

/** Memory that is touched costs more here than the loops do, so there are few arrays. @param {Int32Array} starts */
function readNodes(starts) {
  const stacks = varints.next();
  const ups = new Varints(varints.bytes.subarray(varints.at));
  for (let i = 0; i < stacks; i++) varints.next();
  // Each stack's location, until its node takes that place. The empty stack is node 1.
  const ofStack = new Int32Array(stacks + 1);
  ofStack[0] = 1;
  let count = 2;
  for (let stack = 1; stack <= stacks; stack++) {
    const location = varints.next();
    ofStack[stack] = location;
    count += starts[location + 1] - starts[location];
  }
  const [parent, frame, end] = [new Int32Array(count), new Int32Array(count), new Int32Array(count)];
  frame[1] = 1;
  const path = new Int32Array(stacks + 1);
  for (let stack = 1, depth = 0, node = 2; stack <= stacks; stack++) {
    depth -= ups.next();
    let caller = path[depth];
    for (let next = starts[ofStack[stack]], last = starts[ofStack[stack] + 1]; next < last; next++) {
      parent[node] = caller;
      frame[node] = next;
      caller = node++;
    }
    path[++depth] = caller;
    ofStack[stack] = caller;
  }
  for (let node = count - 1; node > 0; node--) {
    end[node] ||= node + 1;
    end[parent[node]] ||= end[node];
  }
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
  const [origin, stack, bucket] = [0, 0, 0].map(() => new Int32Array(varints.column(count, true)));
  const node = stack.map((it) => nodes.ofStack[it]);
  const values = view.values.map(() => varints.column(count, false));
  const squared = (/** @type {number} */ error) => (error / ERROR_SCALE) ** 2;
  const variances = view.isEstimate ? values.map(() => varints.column(count, false).map(squared)) : null;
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
    excuses: [],
    notes: [],
    changes: [],
    verdict: null,
  });
}

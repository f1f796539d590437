// Unpacks what `document.rs` wrote.

/** @returns {Promise<Uint8Array>} */
async function unpack() {
  const text = atob(document.getElementById("data")?.textContent ?? "");
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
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

  /** @param {number} length */
  list(length) {
    const list = new Int32Array(length);
    for (let i = 0; i < length; i++) list[i] = this.next();
    return list;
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

/** @param {Int32Array} starts */
function readNodes(starts) {
  const stacks = varints.next();
  const [ups, locations] = [varints.list(stacks), varints.list(stacks)];
  let count = 2;
  for (let i = 0; i < stacks; i++) count += starts[locations[i] + 1] - starts[locations[i]];
  const [parent, frame, fn, end] = [0, 0, 0, 0].map(() => new Int32Array(count));
  const functionOf = Int32Array.from(frames, (it) => it.fn);
  [frame[1], fn[0], fn[1]] = [1, functionOf[0], functionOf[1]];

  const ofStack = new Int32Array(stacks + 1).fill(1);
  const path = new Int32Array(stacks + 1);
  for (let i = 0, depth = 0, node = 2; i < stacks; i++) {
    depth -= ups[i];
    let caller = path[depth];
    for (let next = starts[locations[i]]; next < starts[locations[i] + 1]; next++) {
      parent[node] = caller;
      frame[node] = next;
      fn[node] = functionOf[next];
      caller = node++;
    }
    path[++depth] = caller;
    ofStack[i + 1] = caller;
  }
  for (let node = count - 1; node > 0; node--) {
    end[node] ||= node + 1;
    end[parent[node]] ||= end[node];
  }
  return { count, parent, frame, fn, end, ofStack };
}

/**
 * The tree of stacks, with a node for each frame. Node 0 is the root. Nodes are numbered depth
 * first, so those below a node are the ones from it up to its `end`.
 */
export const nodes = readNodes(readLocations());

/** For each view, its sums of samples, in the order of their origins and nodes. */
export const entries = head.views.map((view) => {
  const count = varints.next();
  const [origin, stack, bucket] = [0, 0, 0].map(() => Int32Array.from(varints.column(count, true)));
  const node = stack.map((it) => nodes.ofStack[it]);
  return { count, origin, node, bucket, values: view.values.map(() => varints.column(count, false)) };
});

/** A run of `--pmu` alone has no view. It gets an empty one, so that there is always one to show. */
export const HAS_STACKS = head.views.length > 0;
if (!HAS_STACKS) {
  const [none, values] = [new Int32Array(), [new Float64Array()]];
  entries.push({ count: 0, origin: none, node: none, bucket: none, values });
  head.views.push({
    name: "",
    values: [["", ""]],
    main: 0,
    timed: false,
    quality: ["", false],
    unnamed: [],
    excuses: [],
  });
}

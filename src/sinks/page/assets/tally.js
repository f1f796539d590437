// Adds the nodes' costs up by function, line, caller or callee.

import { frames, head, nodes } from "./data.js";
import { costs, SLICE } from "./slice.js";
import { derived } from "./state.js";

/** @typedef {{key: number, own: number, total: number, baseOwn: number, baseTotal: number}} Sum */

/**
 * A key that recurs in a stack counts once, where it is outermost.
 * @param {ArrayLike<number> | null} among rising nodes, or null for all
 * @param {(node: number) => number} keyOf gives a key below `keys`, or -1 for none
 * @param {number} keys
 * @returns {Sum[]} those that are not zero
 */
export function tally(among, keyOf, keys) {
  const [now, base] = costs().map(({ own, total }) => {
    const sums = { own: new Float64Array(keys), total: new Float64Array(keys) };
    const countedUntil = new Int32Array(keys);
    for (let i = among ? 0 : 1, count = among?.length ?? nodes.count; i < count; i++) {
      const node = among ? among[i] : i;
      const key = keyOf(node);
      if (key < 0) continue;
      sums.own[key] += own[node];
      if (node >= countedUntil[key]) {
        sums.total[key] += total[node];
        countedUntil[key] = nodes.end[node];
      }
    }
    return sums;
  });
  const sums = [];
  for (let key = 0; key < keys; key++) {
    const [baseOwn, baseTotal] = [base?.own[key] ?? 0, base?.total[key] ?? 0];
    if (now.own[key] || now.total[key] || baseOwn || baseTotal) {
      sums.push({ key, own: now.own[key], total: now.total[key], baseOwn, baseTotal });
    }
  }
  return sums;
}

export const byFunction = derived(SLICE, () => tally(null, (node) => nodes.fn[node], head.functions.length));

/** For each frame, the first frame of the same function and line, or -1 if it has no line. */
const firstOfLine = derived([], () => {
  /** @type {Map<string, number>} */
  const first = new Map();
  return Int32Array.from(frames, ({ fn, file, line }, frame) => {
    if (line === 0) return -1;
    const key = `${fn} ${file} ${line}`;
    if (!first.has(key)) first.set(key, frame);
    return first.get(key) ?? -1;
  });
});

/** @param {number[] | null} among @returns {Sum[]} whose keys are frames */
export function byLine(among) {
  const first = firstOfLine();
  return tally(among, (node) => first[nodes.frame[node]], frames.length);
}

/** The callers, callees and lines of a function. @param {number} fn */
export function surroundings(fn) {
  const [own, called] = /** @type {number[][]} */ ([[], []]);
  for (let node = nodes.fn.indexOf(fn); node >= 0; node = nodes.fn.indexOf(fn, node + 1)) {
    own.push(node);
    for (let child = node + 1; child < nodes.end[node]; child = nodes.end[child]) called.push(child);
  }
  const callerOf = (/** @type {number} */ node) => (nodes.parent[node] ? nodes.fn[nodes.parent[node]] : -1);
  return {
    callers: tally(own, callerOf, head.functions.length),
    callees: tally(Int32Array.from(called).sort(), (node) => nodes.fn[node], head.functions.length),
    lines: byLine(own),
  };
}

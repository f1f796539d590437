// Adds the nodes' costs up by function, line, caller or callee.

import { frames, head, nodes } from "./data.js";
import { costs, functionOf, SLICE, variances } from "./slice.js";
import { derived } from "./state.js";

/**
 * @typedef {object} Sum
 * @property {number} key
 * @property {number} own
 * @property {number} total
 * @property {number} baseOwn in a comparison; else 0
 * @property {number} baseTotal
 * @property {number} ownVariance of an estimate; else 0
 * @property {number} totalVariance
 */

/**
 * @typedef {object} Grouping
 * @property {ArrayLike<number> | null} among rising nodes, or null for all
 * @property {Int32Array} keyOf for each frame, its key or -1 for none
 * @property {number} keys how many there are
 * @property {boolean} isByCaller whether a node goes by its parent's frame
 */

/**
 * A key that recurs in a stack counts once, where it is outermost.
 * @param {Float64Array} cost @param {Grouping} grouping
 */
function addUp(cost, { among, keyOf, keys, isByCaller }) {
  const { frame, parent, end } = nodes;
  const [own, total, countedUntil] = [new Float64Array(keys), new Float64Array(keys), new Int32Array(keys)];
  for (let i = among ? 0 : 1, count = among ? among.length : nodes.count; i < count; i++) {
    const node = among ? among[i] : i;
    const key = keyOf[frame[isByCaller ? parent[node] : node]];
    if (key < 0) continue;
    let rest = cost[node];
    for (let child = node + 1; child < end[node]; child = end[child]) rest -= cost[child];
    own[key] += rest;
    if (node >= countedUntil[key]) {
      total[key] += cost[node];
      countedUntil[key] = end[node];
    }
  }
  return { own, total };
}

/** @param {Grouping} grouping @returns {Sum[]} those that are not zero */
function tally(grouping) {
  const [now, base] = costs().map((cost) => addUp(cost, grouping));
  const ofNodes = variances();
  const [spread, sums] = [ofNodes && addUp(ofNodes, grouping), /** @type {Sum[]} */ ([])];
  for (let key = 0; key < grouping.keys; key++) {
    const baseOwn = base?.own[key] ?? 0;
    const baseTotal = base?.total[key] ?? 0;
    if (now.own[key] || now.total[key] || baseOwn || baseTotal) {
      const [ownVariance, totalVariance] = [spread?.own[key] ?? 0, spread?.total[key] ?? 0];
      sums.push({
        key,
        own: now.own[key],
        total: now.total[key],
        baseOwn,
        baseTotal,
        ownVariance,
        totalVariance,
      });
    }
  }
  return sums;
}

/** @param {ArrayLike<number> | null} among @param {boolean} isByCaller @returns {Sum[]} whose keys are functions */
function tallyFunctions(among, isByCaller) {
  return tally({ among, keyOf: functionOf(), keys: head.functions.length, isByCaller });
}

export const byFunction = derived(SLICE, () => tallyFunctions(null, false));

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
function tallyLines(among) {
  return tally({ among, keyOf: firstOfLine(), keys: frames.length, isByCaller: false });
}

export const byLine = derived(SLICE, () => tallyLines(null));

/** @param {boolean[]} isWanted by frame @returns {number[]} for each of `costs`, that of the stacks with any */
export function costsUnder(isWanted) {
  const { frame, end, count } = nodes;
  return costs().map((cost) => {
    let sum = 0;
    for (let node = 1; node < count; node++) {
      if (!isWanted[frame[node]]) continue;
      sum += cost[node];
      node = end[node] - 1;
    }
    return sum;
  });
}

/** @param {boolean[]} isWanted by frame @returns {number} the cost of the stacks that end in any of them */
export function ownCost(isWanted) {
  const keyOf = Int32Array.from(isWanted, (it) => (it ? 0 : -1));
  return addUp(costs()[0], { among: null, keyOf, keys: 1, isByCaller: false }).own[0];
}

/** @param {number} fn @returns {number[]} its nodes, rising */
function nodesOf(fn) {
  const { frame, count } = nodes;
  const functions = functionOf();
  const found = [];
  for (let node = 1; node < count; node++) if (functions[frame[node]] === fn) found.push(node);
  return found;
}

/** @param {number} fn @returns {Map<number, number>} the total of each of its frames */
export function totalsByFrame(fn) {
  const keyOf = Int32Array.from(frames.keys());
  const sums = tally({ among: nodesOf(fn), keyOf, keys: frames.length, isByCaller: false });
  return new Map(sums.map(({ key, total }) => [key, total]));
}

/** The callers, callees and lines of a function. @param {number} fn */
export function callersCalleesAndLines(fn) {
  const own = nodesOf(fn);
  const called = [];
  for (const node of own) {
    for (let child = node + 1; child < nodes.end[node]; child = nodes.end[child]) called.push(child);
  }
  const haveCallers = own.filter((node) => nodes.parent[node] > 0);
  return {
    callers: tallyFunctions(haveCallers, true),
    callees: tallyFunctions(new Int32Array(called).sort(), false),
    lines: tallyLines(own),
  };
}

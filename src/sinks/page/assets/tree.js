// The flame graph's tree. A box's children are found only when it is wide enough to be drawn, so a
// zoom costs what is seen, however large the profile.

import { addMark, frames, head, nodes, ROOT } from "./data.js";
import { functionOf, IS_COMPARISON, kept, SLICE, shown } from "./slice.js";
import { derived, setting } from "./state.js";

/**
 * @typedef {object} Box
 * @property {number} fn
 * @property {Box | null} parent
 * @property {number} depth
 * @property {number} width the sum of its stacks' values without their signs
 * @property {number} value
 * @property {number} growth in a comparison, the new value less the base
 * @property {number} variance of the value, if that is an estimate
 * @property {boolean} isInlined whether it is so in all its stacks
 * @property {number[]} parts threes of a node to go on from, and the leaves from one to another
 * @property {Box[] | null} children the widest first, once they are known
 */

/** For each thread's name, and each name that numbered threads share, a function that stands for it. */
const THREAD_MARKS = new Map(
  [...new Set(head.origins.flatMap((it) => [it.thread, it.group ?? it.thread]))].map((name) => [
    name,
    addMark(name ?? "[no thread]"),
  ]),
);

/** @param {number[]} groups by origin @returns {Int32Array} the places of the kept entries, by group and node */
function sortedEntries(groups) {
  const [{ origin, node }, places] = [shown().entries, kept()];
  /** @type {(a: number, b: number) => number} */
  const order = (a, b) => groups[origin[a]] - groups[origin[b]] || node[a] - node[b];
  let sorted = 1;
  while (sorted < places.length && order(places[sorted - 1], places[sorted]) <= 0) sorted++;
  // Each origin's entries are in order already, which a plain array's sort makes use of.
  return sorted >= places.length ? places : new Int32Array(Array.from(places).sort(order));
}

/** The nodes where samples end, by group and node, with running sums so that any run adds up at once. */
const leaves = derived([...SLICE, "threads"], () => {
  const { origin, node, values, variances } = shown().entries;
  const [column, spread] = [values[shown().column], variances?.[shown().column]];
  const markOf = (/** @type {Origin} */ it) => THREAD_MARKS.get((!setting("apart") && it.group) || it.thread);
  const groups = head.origins.map((it) => (setting("threads") ? (markOf(it) ?? ROOT) : ROOT));
  const places = sortedEntries(groups);
  const [groupOf, nodeOf] = [new Int32Array(places.length), new Int32Array(places.length)];
  const [width, value, growth, variance] = [0, 0, 0, 0].map(() => new Float64Array(places.length + 1));
  let count = 0;
  for (let at = 0; at < places.length; count++) {
    const first = places[at];
    groupOf[count] = groups[origin[first]];
    nodeOf[count] = node[first];
    let sum = 0;
    if (spread) variance[count + 1] = variance[count];
    if (IS_COMPARISON) growth[count + 1] = growth[count];
    // Values of opposite signs cancel only within one origin.
    for (; at < places.length && node[places[at]] === node[first]; at++) {
      const i = places[at];
      if (origin[i] !== origin[first]) break;
      sum += column[i];
      if (spread) variance[count + 1] += spread[i];
      if (IS_COMPARISON) growth[count + 1] += values[1][i] - values[0][i];
    }
    width[count + 1] = width[count] + Math.abs(sum);
    value[count + 1] = value[count] + sum;
  }
  return {
    group: groupOf.subarray(0, count),
    node: nodeOf.subarray(0, count),
    width,
    value,
    growth,
    variance,
  };
});

/** @param {Int32Array} rising @returns {number} the first place in `from..to` of at least `least`, or `to` */
function firstAtLeast(
  rising,
  /** @type {number} */ least,
  /** @type {number} */ from,
  /** @type {number} */ to,
) {
  let [low, high] = [from, to];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (rising[middle] < least) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** @param {number} fn @param {Box | null} parent @returns {Box} */
function emptyBox(fn, parent) {
  const depth = parent ? parent.depth + 1 : 0;
  return {
    fn,
    parent,
    depth,
    width: 0,
    value: 0,
    growth: 0,
    variance: 0,
    isInlined: true,
    parts: [],
    children: null,
  };
}

export class Tree {
  constructor() {
    this.leaves = leaves();
    this.functionOf = functionOf();
    this.isInverted = Boolean(setting("invert"));
    this.root = emptyBox(ROOT, null);
    const { group, node } = this.leaves;
    const groups = [];
    for (let from = 0, to = 0; from < group.length; from = to) {
      to = firstAtLeast(group, group[from] + 1, from, group.length);
      const box = group[from] === ROOT ? this.root : emptyBox(group[from], this.root);
      if (this.isInverted) for (let i = from; i < to; i++) this.grow(box, node[i], i, i + 1, false);
      else this.grow(box, 0, from, to, false);
      groups.push(box);
    }
    if (groups[0] !== this.root) {
      this.grow(this.root, 0, 0, group.length, false);
      this.root.children = Tree.ordered(groups);
    }
  }

  /** @param {Box[]} boxes */
  static ordered(boxes) {
    return boxes.filter((box) => box.width > 0).sort((a, b) => b.width - a.width || a.fn - b.fn);
  }

  /** @param {Box} box @param {number} node @param {number} from @param {number} to @param {boolean} isInlined */
  grow(box, node, from, to, isInlined) {
    const { width, value, growth, variance } = this.leaves;
    box.width += width[to] - width[from];
    box.value += value[to] - value[from];
    box.growth += growth[to] - growth[from];
    box.variance += variance[to] - variance[from];
    box.isInlined &&= isInlined;
    box.parts.push(node, from, to);
  }

  /** @param {Box} box @returns {Box[]} */
  children(box) {
    if (box.children) return box.children;
    /** @type {Map<number, Box>} */
    const found = new Map();
    /** @type {(node: number, next: number, from: number, to: number) => void} */
    const add = (node, next, from, to) => {
      const frame = nodes.frame[node];
      let child = found.get(this.functionOf[frame]);
      if (!child) {
        child = emptyBox(this.functionOf[frame], box);
        found.set(child.fn, child);
      }
      this.grow(child, next, from, to, child.isInlined && frames[frame].isInlined);
    };
    const ends = this.leaves.node;
    for (let part = 0; part < box.parts.length; part += 3) {
      const node = box.parts[part];
      const last = box.parts[part + 2];
      let from = box.parts[part + 1];
      if (this.isInverted) {
        if (node > 0) add(node, nodes.parent[node], from, last);
        continue;
      }
      from = firstAtLeast(ends, node + 1, from, last);
      for (let child = node + 1; from < last; child = nodes.end[child]) {
        if (ends[from] >= nodes.end[child]) continue;
        const to = firstAtLeast(ends, nodes.end[child], from, last);
        add(child, child, from, to);
        from = to;
      }
    }
    box.children = Tree.ordered([...found.values()]);
    box.parts = [];
    return box.children;
  }

  /** @param {string} path as `pathOf` gives it @returns {Box} the last box of it that exists */
  find(path) {
    let box = this.root;
    for (const step of path.split(".")) {
      const child = this.children(box).find((it) => String(it.fn) === step);
      if (!child) break;
      box = child;
    }
    return box;
  }
}

/** @param {Box} box @returns {string} */
export function pathOf(box) {
  const steps = [];
  for (let step = box; step.parent; step = step.parent) steps.push(step.fn);
  return steps.reverse().join(".");
}

/** @param {number} fn @returns {number} the heaviest leaf below its costliest node, or -1 if none is drawn */
function heaviestLeafOf(fn) {
  const [{ node, width }, functions] = [leaves(), functionOf()];
  // For each node, the outermost node of `fn` in its stack.
  const holder = new Int32Array(nodes.count);
  for (let it = 1; it < nodes.count; it++) {
    holder[it] = holder[nodes.parent[it]] || (functions[nodes.frame[it]] === fn ? it : 0);
  }
  const widthOf = (/** @type {number} */ leaf) => width[leaf + 1] - width[leaf];
  const held = [...node.keys()].filter((leaf) => holder[node[leaf]] > 0 && widthOf(leaf) > 0);
  const sums = new Float64Array(nodes.count);
  for (const leaf of held) sums[holder[node[leaf]]] += widthOf(leaf);
  held.sort((a, b) => sums[holder[node[b]]] - sums[holder[node[a]]] || widthOf(b) - widthOf(a));
  return held[0] ?? -1;
}

/** @param {number} fn @returns {number[]} the functions down to a wide box of `fn`; none if it has no box */
export function pathTo(fn) {
  const leaf = heaviestLeafOf(fn);
  if (leaf < 0) return [];
  const [{ node, group }, functions, stack] = [leaves(), functionOf(), /** @type {number[]} */ ([])];
  for (let it = node[leaf]; it > 0; it = nodes.parent[it]) stack.push(functions[nodes.frame[it]]);
  if (!setting("invert")) stack.reverse();
  stack.length = stack.indexOf(fn) + 1;
  return group[leaf] === ROOT ? stack : [group[leaf], ...stack];
}

/** @type {import("./state.js").Key[]} */
export const TREE = [...SLICE, "threads", "invert"];
export const tree = derived(TREE, () => new Tree());

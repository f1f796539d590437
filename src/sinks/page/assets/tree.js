// The flame graph's tree. A box's children are found only when it is wide enough to be drawn, so a
// zoom costs what is seen, however large the profile.

import { addMark, frames, functionOf, head, nodes, ROOT } from "./data.js";
import { IS_COMPARISON, kept, SLICE, shown } from "./slice.js";
import { derived, setting } from "./state.js";

/**
 * @typedef {object} Box
 * @property {number} fn
 * @property {Box | null} parent
 * @property {number} depth
 * @property {number} width the sum of its stacks' values without their signs
 * @property {number} value
 * @property {number} growth in a comparison, the new value less the base
 * @property {boolean} isInlined whether it is so in all its stacks
 * @property {number[]} parts threes of a node to go on from, and the leaves from one to another
 * @property {Box[] | null} children the widest first, once they are known
 */

/** For each origin, a function that stands for the threads of its name. */
const threadMarks = (() => {
  const names = head.origins.map((origin) => origin.thread ?? "[no thread]");
  const marks = new Map([...new Set(names)].map((name) => [name, addMark(name)]));
  return names.map((name) => marks.get(name) ?? ROOT);
})();

/** The nodes where samples end, by group and node, with running sums so that any run adds up at once. */
const leaves = derived([...SLICE, "threads"], () => {
  const { origin, node, values } = shown().entries;
  const column = values[shown().column];
  const isByThread = Boolean(setting("threads"));
  /** @type {{group: number, node: number, value: number, growth: number}[]} */
  const all = [];
  for (const i of kept()) {
    const group = isByThread ? threadMarks[origin[i]] : ROOT;
    let last = all.at(-1);
    if (last?.node !== node[i] || last.group !== group) {
      last = { group, node: node[i], value: 0, growth: 0 };
      all.push(last);
    }
    last.value += column[i];
    last.growth += IS_COMPARISON ? values[1][i] - values[0][i] : 0;
  }
  all.sort((a, b) => a.group - b.group || a.node - b.node);
  const [width, value, growth] = [0, 0, 0].map(() => new Float64Array(all.length + 1));
  all.forEach((leaf, i) => {
    width[i + 1] = width[i] + Math.abs(leaf.value);
    value[i + 1] = value[i] + leaf.value;
    growth[i + 1] = growth[i] + leaf.growth;
  });
  return { group: all.map((it) => it.group), node: all.map((it) => it.node), width, value, growth };
});

/** @param {number[]} rising @returns {number} the first place in `from..to` of at least `least`, or `to` */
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
  return { fn, parent, depth, width: 0, value: 0, growth: 0, isInlined: true, parts: [], children: null };
}

export class Tree {
  constructor() {
    this.leaves = leaves();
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
    const { width, value, growth } = this.leaves;
    box.width += width[to] - width[from];
    box.value += value[to] - value[from];
    box.growth += growth[to] - growth[from];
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
      let child = found.get(functionOf[frame]);
      if (!child) {
        child = emptyBox(functionOf[frame], box);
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

/** @type {import("./state.js").Key[]} */
export const TREE = [...SLICE, "threads", "invert"];
export const tree = derived(TREE, () => new Tree());

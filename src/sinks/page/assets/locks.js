// Leads from a function that waited for locks to their holders, and back.

import { head, nodes } from "./data.js";
import { shareCell } from "./functions.js";
import { functionOf, kept, shown } from "./slice.js";
import { table, textColumn } from "./table.js";

/** @type {Map<string, [view: string, title: string]>} From each of the two views to the other. */
const OTHER_SIDES = new Map([
  ["mutex", ["lock-holders", "Show the holders of"]],
  ["lock-holders", ["mutex", "Show the waiters for"]],
]);

/** @param {number} fn @returns {[lock: string, sum: number][]} of the stacks that have that function */
function locksUnder(fn) {
  const [functions, isUnder] = [functionOf(), new Uint8Array(nodes.count)];
  for (let node = 1; node < nodes.count; node++) {
    isUnder[node] = Number(functions[nodes.frame[node]] === fn) | isUnder[nodes.parent[node]];
  }
  const { origin, node, values } = shown().entries;
  const lockOf = head.origins.map(({ labels }) => labels.find(([key]) => key === "lock")?.[1]);
  const sums = new Map();
  for (const i of kept()) {
    const lock = lockOf[origin[i]];
    if (lock && isUnder[node[i]]) sums.set(lock, (sums.get(lock) ?? 0) + values[shown().column][i]);
  }
  return [...sums];
}

/** @param {number} fn @returns {HTMLElement | false} its locks, each of which opens the other view for that lock */
export function locksOf(fn) {
  const [view, title] = OTHER_SIDES.get(shown().view.name) ?? [];
  const locks = head.views.some((it) => it.name === view) ? locksUnder(fn) : [];
  if (!title || locks.length === 0) return false;
  /** @type {import("./table.js").Column<[string, number]>[]} */
  const columns = [
    { title: "Total", kind: "share", order: ([, sum]) => sum, cell: ([, sum]) => shareCell(sum) },
    textColumn(title, ([lock]) => lock),
  ];
  // The other side is in other threads and functions, so no filter on those may stay.
  const cleared = { pid: "", thread: "", zoom: "", fn: "", line: "", q: "", in: "" };
  return table(locks, columns, {
    sort: "Total",
    rows: 10,
    choice: ([lock]) => ({ ...cleared, view, label: `lock=${lock}` }),
  });
}

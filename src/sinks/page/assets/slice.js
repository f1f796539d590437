// The samples that the view, the filters and the range of time leave.

import { entries, head, nodes } from "./data.js";
import { amount } from "./format.js";
import { allSettings, derived, setting } from "./state.js";

/** @type {import("./state.js").Key[]} */
export const SLICE = ["view", "value", "pid", "thread", "label", "range"];
/** Whether the view's two values are a base and a new profile. */
export const IS_COMPARISON = head.flagged !== null;
export const BUCKET_MS = head.timeline[0] / 1e6;
export const BUCKETS = Math.floor(head.timeline[1] / head.timeline[0]) + 1;

/** The view and the value that are shown. */
export const shown = derived(["view", "value"], () => {
  const named = head.views.findIndex((view) => view.name === setting("view"));
  const index = named < 0 ? head.opening[0] : named;
  const view = head.views[index];
  const chosen = view.values.findIndex(([name]) => name === setting("value"));
  const column = chosen >= 0 ? chosen : index === head.opening[0] ? head.opening[1] : view.main;
  return { view, column, unit: view.values[column][1], entries: entries[index] };
});

/** @param {number} value @returns {string} in the unit that is shown */
export function cost(value) {
  return amount(value, shown().unit);
}

/** @param {Origin} origin @returns {string} what tells its thread from others */
export function threadKey({ tid, thread }) {
  return [tid, thread].filter((it) => it !== null).join(" ");
}

/** @param {string} thread a `threadKey`, or nothing for all @returns {boolean[]} by origin */
export function keptOrigins(thread) {
  const [pid, labels] = [setting("pid"), allSettings("label")];
  return head.origins.map(
    (origin) =>
      (!pid || origin.pid === pid) &&
      (!thread || threadKey(origin) === thread) &&
      labels.every((wanted) => origin.labels.some((label) => label.join("=") === wanted)),
  );
}

/** @returns {[number, number] | null} the first bucket of the chosen range, and the one after it */
export function chosenRange() {
  const [from, until] = setting("range")
    .split("-")
    .map((time) => Number(time) / BUCKET_MS);
  const isSound = shown().view.timed && from < until && from < BUCKETS;
  return isSound ? [Math.floor(from), Math.min(Math.ceil(until), BUCKETS)] : null;
}

/** The places of the entries that are kept. */
export const kept = derived(SLICE, () => {
  const { count, origin, bucket } = shown().entries;
  const isKept = keptOrigins(setting("thread"));
  const [from, until] = chosenRange() ?? [0, Number.POSITIVE_INFINITY];
  const places = new Int32Array(count);
  let length = 0;
  for (let i = 0; i < count; i++) {
    if (isKept[origin[i]] && bucket[i] >= from && bucket[i] < until) places[length++] = i;
  }
  return places.subarray(0, length);
});

/** @param {number} column @returns {Float64Array} each node's cost, with those below it */
function costsOf(column) {
  const { node, values } = shown().entries;
  const total = new Float64Array(nodes.count);
  for (const i of kept()) total[node[i]] += values[column][i];
  addUpwards(total, nodes.parent);
  return total;
}

/** @param {Float64Array} total @param {Int32Array} parent */
function addUpwards(total, parent) {
  for (let node = total.length - 1; node > 0; node--) total[parent[node]] += total[node];
}

/** The costs of the shown value; in a comparison, those of the new profile and then of the base. */
export const costs = derived(SLICE, () => (IS_COMPARISON ? [1, 0] : [shown().column]).map(costsOf));

/** @returns {number} the sum of the first of `costs` */
export function whole() {
  return costs()[0][0];
}

/** Whether a name matches the search; null if there is none. */
export const matcher = derived(["q"], () => {
  const query = setting("q");
  const source = /^\/(.+)\/$/.exec(query)?.[1] ?? query.replace(/[^\w\s]/g, "\\$&");
  try {
    const pattern = new RegExp(source, "i");
    return query ? (/** @type {string} */ name) => pattern.test(name) : null;
  } catch {
    return null;
  }
});

/** For each function, whether it matches the search; null if there is none. */
export const matches = derived(["q"], () => {
  const test = matcher();
  return test && head.functions.map(([name]) => test(name));
});

// The samples that the view, the filters and the range of time leave.

import { entries, entriesByFile, frames, head, nodes, ROOT } from "./data.js";
import { amount, margin } from "./format.js";
import { allSettings, derived, setting } from "./state.js";

/** @type {import("./state.js").Key[]} */
export const SLICE = ["view", "value", "pid", "thread", "label", "range", "file", "apart", "idle"];
/** Whether the view's two values are a base and a new profile. */
export const IS_COMPARISON = head.isComparison;
export const BUCKET_MS = head.timeline[0] / 1e6;
export const BUCKETS = Math.floor(head.timeline[1] / head.timeline[0]) + 1;

/** For each frame, its function. Numbered tasks share one, unless they are kept apart. */
export const functionOf = derived(["apart"], () => {
  const merged = setting("apart") ? {} : head.merged;
  return Int32Array.from(frames, ({ fn }) => merged[fn] ?? fn);
});

/** @param {string} name @returns {(typeof entries)[number] | null} those of one file, if the page has it */
function entriesOfFile(name) {
  const row = head.io?.files.findIndex((it) => it.name === name) ?? -1;
  if (!entriesByFile || row < 0) return null;
  const { origin, node, bucket, values } = entriesByFile;
  const isOwn = (/** @type {number} */ _, /** @type {number} */ entry) => bucket[entry] === row;
  const own = origin.filter(isOwn);
  return {
    count: own.length,
    origin: own,
    node: node.filter(isOwn),
    bucket: new Int32Array(own.length),
    values: values.map((column) => column.filter(isOwn)),
    variances: null,
  };
}

/** The view and the value that are shown. Its `entries` are those of the chosen file, if there is one. */
export const shown = derived(["view", "value", "file"], () => {
  const named = head.views.findIndex((view) => view.name === setting("view"));
  const index = named < 0 ? head.opening[0] : named;
  const view = head.views[index];
  const chosen = view.values.findIndex(([name]) => name === setting("value"));
  const column = chosen >= 0 ? chosen : index === head.opening[0] ? head.opening[1] : view.main;
  const ofFile = index === head.io?.view ? entriesOfFile(setting("file")) : null;
  return {
    view,
    column,
    unit: view.values[column][1],
    ofView: entries[index],
    entries: ofFile ?? entries[index],
    file: ofFile ? setting("file") : "",
    isTimed: view.timed && !view.untimedValues.includes(column) && !ofFile,
  };
});

/** In a comparison, each function's verdict and its rank by the strength of the evidence. */
export const judgements = derived(
  ["view"],
  () => new Map(shown().view.changes.map(([fn, verdict], rank) => [fn, { verdict, rank }])),
);

/** @param {number} fn @returns {Verdict} */
export function verdictOf(fn) {
  return (fn === ROOT ? shown().view.verdict : judgements().get(fn)?.verdict) ?? "noise";
}

/** @param {number} value @returns {string} in the unit that is shown */
export function cost(value) {
  return amount(value, shown().unit);
}

/** @param {number} value @param {number} variance @returns {string} its `cost`, and its error if it has one */
export function estimate(value, variance) {
  return `${cost(value)} ${margin(value, variance)}`.trimEnd();
}

/** @param {Origin} origin @returns {string} what tells its thread from others */
export function threadKey({ tid, thread }) {
  return [tid, thread].filter((it) => it !== null).join(" ");
}

/**
 * @param {string} ignored a filter to leave out: `thread`, `pid` and with it the thread, or a label's `KEY=`
 * @returns {boolean[]} by origin
 */
export function keptOrigins(ignored = "") {
  const pid = ignored === "pid" ? "" : setting("pid");
  const thread = ignored === "pid" || ignored === "thread" ? "" : setting("thread");
  const labels = allSettings("label").filter((it) => !(ignored.endsWith("=") && it.startsWith(ignored)));
  const hidden = new Set(setting("idle") ? shown().view.idleOrigins : []);
  return head.origins.map(
    (origin, index) =>
      !hidden.has(index) &&
      (!pid || origin.pid === pid) &&
      (!thread || threadKey(origin) === thread || origin.group === thread) &&
      labels.every((wanted) => origin.labels.some((label) => label.join("=") === wanted)),
  );
}

/** @param {[number, number] | null} range @returns {Map<number, number>} of the origins that have entries */
function addUpOrigins(range) {
  const { count, origin, bucket, values } = shown().entries;
  const [column, sums] = [values[shown().column], new Map()];
  const [from, until] = range ?? [0, Number.POSITIVE_INFINITY];
  // An origin's entries come together, so the map is touched once for all of them.
  for (let i = 0; i < count; ) {
    const own = origin[i];
    let [sum, isInRange] = [0, false];
    for (; i < count && origin[i] === own; i++) {
      if (bucket[i] < from || bucket[i] >= until) continue;
      sum += column[i];
      isInRange = true;
    }
    if (isInRange) sums.set(own, (sums.get(own) ?? 0) + sum);
  }
  return sums;
}

/** The shown value by origin, over the whole run and within the range. No other filter counts. */
export const sumsOfRun = derived(["view", "value", "file"], () => addUpOrigins(null));
export const sumsOfRange = derived(["view", "value", "file", "range"], () =>
  chosenRange() ? addUpOrigins(chosenRange()) : sumsOfRun(),
);

/** @returns {[number, number] | null} the first bucket of the chosen range, and the one after it */
export function chosenRange() {
  const [from, until] = setting("range")
    .split("-")
    .map((time) => Number(time) / BUCKET_MS);
  const isSound = shown().isTimed && from < until && from < BUCKETS;
  return isSound ? [Math.floor(from), Math.min(Math.ceil(until), BUCKETS)] : null;
}

/** @returns {[number, number]} the chosen range, or else one that also holds the entries that have no time */
export function keptBuckets() {
  return chosenRange() ?? [0, Number.POSITIVE_INFINITY];
}

/** The places of the entries that are kept. */
export const kept = derived(SLICE, () => {
  const { count, origin, bucket } = shown().entries;
  const isKept = keptOrigins();
  const [from, until] = keptBuckets();
  const places = new Int32Array(count);
  let length = 0;
  for (let i = 0; i < count; i++) {
    if (isKept[origin[i]] && bucket[i] >= from && bucket[i] < until) places[length++] = i;
  }
  return places.subarray(0, length);
});

/** @param {Float64Array} column by entry @returns {Float64Array} each node's sum, with those below it */
function costsOf(column) {
  const [{ node }, places] = [shown().entries, kept()];
  const total = new Float64Array(nodes.count);
  for (let i = 0; i < places.length; i++) total[node[places[i]]] += column[places[i]];
  addUpwards(total, nodes.parent);
  return total;
}

/** @param {Float64Array} total @param {Int32Array} parent */
function addUpwards(total, parent) {
  for (let node = total.length - 1; node > 0; node--) total[parent[node]] += total[node];
}

/** The costs of the shown value; in a comparison, those of the new profile and then of the base. */
export const costs = derived(SLICE, () =>
  (IS_COMPARISON ? [1, 0] : [shown().column]).map((it) => costsOf(shown().entries.values[it])),
);

/** If the shown value is an estimate, the variance of each node's cost. Variances add up as costs do. */
export const variances = derived(SLICE, () => {
  const column = shown().entries.variances?.[shown().column];
  return column ? costsOf(column) : null;
});

/** @returns {number} the sum of the first of `costs` */
export function whole() {
  return costs()[0][0];
}

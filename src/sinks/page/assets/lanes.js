// A lane for each thread over time.

import { head } from "./data.js";
import { bars, button, byId, element, refill } from "./dom.js";
import { inCount } from "./format.js";
import { briefCommand, commandLabel } from "./processes.js";
import { BUCKETS, cost, keptBuckets, keptOrigins, shown, threadKey } from "./slice.js";
import { change, setting } from "./state.js";

/**
 * @typedef {object} Lane
 * @property {string} key what the filter by thread calls it; the lane of all threads has none
 * @property {string} name
 * @property {string} id a thread's id, or how many threads there are
 * @property {number} sum within the chosen range
 * @property {Float64Array} buckets
 */

const MAX_LANES = 64;

/** @param {Origin} origin @returns {string} Numbered threads share a lane, unless one of them is chosen. */
function laneKey(origin) {
  const isApart = setting("apart") || threadKey(origin) === setting("thread");
  return (!isApart && origin.group) || threadKey(origin);
}

/** @returns {Map<string, {origins: Set<Origin>, inRange: number, size: number}>} by the key of the lane */
function laneSizes() {
  const { count, origin, bucket, values } = shown().entries;
  const [column, isKept, keys] = [values[shown().column], keptOrigins("thread"), head.origins.map(laneKey)];
  const [from, until] = keptBuckets();
  /** @type {ReturnType<typeof laneSizes>} */
  const sizes = new Map();
  // An origin's entries come together, so its lane is looked up once for all of them.
  for (let i = 0; i < count; ) {
    const own = origin[i];
    const lane = sizes.get(keys[own]) ?? { origins: new Set(), inRange: 0, size: 0 };
    for (; i < count && origin[i] === own; i++) {
      if (!isKept[own]) continue;
      lane.size += Math.abs(column[i]);
      if (bucket[i] >= from && bucket[i] < until) lane.inRange += Math.abs(column[i]);
    }
    if (!isKept[own]) continue;
    lane.origins.add(head.origins[own]);
    sizes.set(keys[own], lane);
  }
  return sizes;
}

/** @param {string} key @param {Origin[]} origins @returns {Lane} */
function emptyLane(key, origins) {
  const [first, threads] = [origins[0], new Set(origins.map(threadKey)).size];
  const lane = { key, sum: 0, buckets: new Float64Array(BUCKETS) };
  if (!key) return { ...lane, name: "All threads", id: String(threads) };
  if (key === first.group) return { ...lane, name: key, id: `×${threads}` };
  // A first thread that has not been renamed is better known by its command.
  const command = briefCommand((first.pid === first.tid && commandLabel(first)) || "");
  const name = first.thread ?? "thread";
  return { ...lane, name: command.startsWith(name) ? command : name, id: first.tid ?? "" };
}

/** @returns {{lanes: Lane[], unlisted: number}} all threads together, the busiest, and the chosen one */
function busiestLanes() {
  const sizes = [...laneSizes()].sort((a, b) => b[1].inRange - a[1].inRange || b[1].size - a[1].size);
  const named = sizes.filter(([key]) => key);
  const own = named
    .filter(([key], rank) => rank < MAX_LANES || key === setting("thread"))
    .map(([key, { origins }]) => emptyLane(key, [...origins]));
  const all = emptyLane(
    "",
    sizes.flatMap(([, { origins }]) => [...origins]),
  );

  const { count, origin, bucket, values } = shown().entries;
  const [column, isKept] = [values[shown().column], keptOrigins("thread")];
  const [from, until] = keptBuckets();
  const byKey = new Map(own.map((lane) => [lane.key, lane]));
  const laneOf = head.origins.map((it) => byKey.get(laneKey(it)));
  /** @type {(lane: Lane | undefined, entry: number) => void} */
  const add = (lane, entry) => {
    if (!lane) return;
    if (bucket[entry] >= from && bucket[entry] < until) lane.sum += column[entry];
    if (bucket[entry] < BUCKETS) lane.buckets[bucket[entry]] += Math.abs(column[entry]);
  };
  for (let i = 0; i < count; i++) {
    if (!isKept[origin[i]]) continue;
    add(all, i);
    add(laneOf[origin[i]], i);
  }
  const lanes = sizes.length === 1 && own.length === 1 ? own : [all, ...own];
  return { lanes, unlisted: named.length - own.length };
}

export function drawLanes() {
  const { lanes, unlisted } = shown().isTimed ? busiestLanes() : { lanes: [], unlisted: 0 };
  const peak = (/** @type {Lane} */ lane) => Math.max(...lane.buckets);
  const threadsPeak = Math.max(...lanes.filter((lane) => lane.key).map(peak));
  const drawn = lanes.map((lane, index) => {
    const isChosen = lane.key !== "" && lane.key === setting("thread");
    const label = button(
      {
        "aria-pressed": String(isChosen),
        "data-key": lane.key,
        title: `${lane.name} ${lane.id}`,
        // Tab stops at one lane, and the arrows lead to the others.
        tabindex: index > 0 && "-1",
      },
      () => change({ thread: isChosen ? "" : lane.key }),
      element("span", {}, lane.name, element("small", {}, lane.id)),
      cost(lane.sum),
    );
    const top = lane.key ? threadsPeak : peak(lane);
    const look = lane.key ? (setting("thread") && !isChosen ? "lane left-out" : "lane") : "lane all";
    return element("div", { class: look }, label, bars([...lane.buckets].map((sum) => sum / top)));
  });
  const rest = `${inCount(unlisted)} more threads are only in the first lane. A range lists its own busiest.`;
  refill(byId("lanes"), [...drawn, unlisted > 0 && element("p", { class: "hint" }, rest)]);
}

/** @param {KeyboardEvent} event */
export function walkLanes(event) {
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  const labels = [...byId("lanes").querySelectorAll("button")];
  const next = step && labels[labels.indexOf(/** @type {HTMLButtonElement} */ (event.target)) + step];
  if (!next) return;
  event.preventDefault();
  next.focus();
}

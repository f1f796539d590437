// A lane for each thread over time, and the range that filters all else.

import { head } from "./data.js";
import { bars, button, byId, element, fill, refill, setAttributes } from "./dom.js";
import { amount } from "./format.js";
import { BUCKET_MS, BUCKETS, chosenRange, cost, keptOrigins, shown, threadKey } from "./slice.js";
import { change, setting, watch } from "./state.js";

/** @typedef {{key: string, name: string, id: string, sum: number, buckets: Float64Array}} Lane */

const MAX_LANES = 64;

/** @param {string} key @param {string} name @param {string} id @returns {Lane} */
function emptyLane(key, name, id) {
  return { key, name, id, sum: 0, buckets: new Float64Array(BUCKETS) };
}

/** @returns {Lane[]} all threads together, and then the busiest of them and the chosen one */
function lanes() {
  const { count, origin, bucket, values } = shown().entries;
  const [column, isKept, keys] = [values[shown().column], keptOrigins(""), head.origins.map(threadKey)];
  /** @type {Map<string, {origin: Origin, sum: number}>} */
  const threads = new Map();
  for (let i = 0; i < count; i++) {
    if (!isKept[origin[i]]) continue;
    const thread = threads.get(keys[origin[i]]) ?? { origin: head.origins[origin[i]], sum: 0 };
    thread.sum += Math.abs(column[i]);
    threads.set(keys[origin[i]], thread);
  }
  const busiest = [...threads].sort((a, b) => b[1].sum - a[1].sum);
  const own = busiest
    .filter(([key], rank) => key && (rank < MAX_LANES || key === setting("thread")))
    .map(([key, { origin }]) => emptyLane(key, origin.thread ?? "thread", origin.tid ?? ""));
  const all = emptyLane("", own.length < threads.size ? "All" : "All threads", String(threads.size));
  const byKey = new Map(own.map((lane) => [lane.key, lane]));
  const laneOf = keys.map((key) => byKey.get(key));
  /** @type {(lane: Lane | undefined, entry: number) => void} */
  const add = (lane, entry) => {
    if (!lane) return;
    lane.sum += column[entry];
    lane.buckets[bucket[entry]] += Math.abs(column[entry]);
  };
  for (let i = 0; i < count; i++) {
    if (!isKept[origin[i]]) continue;
    add(all, i);
    add(laneOf[origin[i]], i);
  }
  return threads.size === 1 && own.length === 1 ? own : [all, ...own];
}

function drawLanes() {
  byId("timeline").hidden = !shown().view.timed;
  const all = shown().view.timed ? lanes() : [];
  const peak = (/** @type {Lane} */ lane) => Math.max(...lane.buckets);
  const threadsPeak = Math.max(...all.filter((lane) => lane.key).map(peak));
  const drawn = all.map((lane) => {
    const isChosen = lane.key !== "" && lane.key === setting("thread");
    const label = button(
      { "aria-pressed": String(isChosen), "data-key": lane.key, title: `${lane.name} ${lane.id}` },
      () => change({ thread: isChosen ? "" : lane.key }),
      element("span", {}, lane.name, element("small", {}, lane.id)),
      cost(lane.sum),
    );
    const top = lane.key ? threadsPeak : peak(lane);
    const look = lane.key ? (setting("thread") && !isChosen ? "lane left-out" : "lane") : "lane all";
    return element("div", { class: look }, label, bars([...lane.buckets].map((sum) => sum / top)));
  });
  refill(byId("lanes"), drawn);
}

/** @param {number} milliseconds @returns {string} */
function moment(milliseconds) {
  return BUCKETS * BUCKET_MS < 1000 ? `${milliseconds} ms` : `${milliseconds / 1000} s`;
}

function drawAxis() {
  const length = BUCKETS * BUCKET_MS;
  const power = 10 ** Math.max(0, Math.floor(Math.log10(length / 10)));
  const step = ([1, 2, 5].find((it) => length / (it * power) <= 10) ?? 10) * power;
  const ticks = Array.from({ length: Math.ceil((0.96 * length) / step) }, (_, index) => {
    const tick = element("span", {}, moment(index * step));
    tick.style.left = `${(100 * index * step) / length}%`;
    return tick;
  });
  fill(byId("axis"), ticks);
}

/** @param {[number, number] | null} range in buckets */
function drawRange(range) {
  const [from, until] = range ?? [0, BUCKETS];
  const selection = byId("selection");
  selection.hidden = !range;
  selection.style.left = `${(100 * from) / BUCKETS}%`;
  selection.style.width = `${(100 * (until - from)) / BUCKETS}%`;
  const length = amount((until - from) * BUCKET_MS, "milliseconds");
  const text = range ? `${length} from ${moment(from * BUCKET_MS)}` : "Drag for a range";
  fill(byId("range"), [text]);
  setAttributes(byId("tracks"), {
    "aria-valuemax": `${BUCKETS}`,
    "aria-valuenow": `${from}`,
    "aria-valuetext": text,
  });
}

/** @param {[number, number] | null} range @param {boolean} isStep */
function chooseRange(range, isStep) {
  change({ range: range ? range.map((bucket) => bucket * BUCKET_MS).join("-") : "" }, isStep);
  drawRange(chosenRange());
}

/** @param {PointerEvent} press */
function dragRange(press) {
  if (press.button !== 0) return;
  const tracks = byId("tracks");
  const { left, width } = tracks.getBoundingClientRect();
  const bucketAt = (/** @type {PointerEvent} */ { clientX }) =>
    Math.max(0, Math.min(BUCKETS - 1, Math.floor((BUCKETS * (clientX - left)) / width)));
  /** @type {(event: PointerEvent) => [number, number] | null} A mere click clears the range. */
  const rangeTo = (event) => {
    const ends = [bucketAt(press), bucketAt(event)];
    return Math.abs(event.clientX - press.clientX) < 3 ? null : [Math.min(...ends), Math.max(...ends) + 1];
  };
  const drag = new AbortController();
  tracks.setPointerCapture(press.pointerId);
  tracks.addEventListener("pointermove", (event) => drawRange(rangeTo(event)), drag);
  tracks.addEventListener("pointerup", (event) => chooseRange(rangeTo(event), true), drag);
  tracks.addEventListener("lostpointercapture", () => drag.abort(), drag);
}

/** @param {KeyboardEvent} event */
function nudgeRange(event) {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!direction || event.altKey) return;
  event.preventDefault();
  const stride = Math.ceil(BUCKETS / 40);
  const range = chosenRange();
  if (!range) return chooseRange([0, Math.min(4 * stride, BUCKETS)], true);
  const [from, until] = range;
  const step = Math.min(direction * stride, BUCKETS - until);
  if (event.shiftKey) return chooseRange([from, Math.max(from + 1, until + step)], false);
  chooseRange([from + Math.max(step, -from), until + Math.max(step, -from)], false);
}

export function startTimeline() {
  drawAxis();
  byId("tracks").addEventListener("pointerdown", dragRange);
  byId("tracks").addEventListener("keydown", nudgeRange);
  watch(["view", "value", "pid", "thread", "label"], drawLanes);
  watch(["view", "range"], () => drawRange(chosenRange()));
}

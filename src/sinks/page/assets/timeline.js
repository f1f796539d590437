// The axis of time, and the range on it that filters all else.

import { head } from "./data.js";
import { byId, element, fill, setAttributes } from "./dom.js";
import { amount } from "./format.js";
import { drawLanes, walkLanes } from "./lanes.js";
import { drawMemoryLegend, startMemory } from "./memory.js";
import { BUCKET_MS, BUCKETS, chosenRange, SLICE, shown } from "./slice.js";
import { change, watch } from "./state.js";

/** The pixels that a label of the axis needs. */
const TICK_ROOM = 56;

/** @param {number} milliseconds @returns {string} */
function moment(milliseconds) {
  return BUCKETS * BUCKET_MS < 1000 ? `${milliseconds} ms` : `${milliseconds / 1000} s`;
}

/** @param {[number, number]} range in buckets @returns {string} */
export function rangeText([from, until]) {
  return `${amount((until - from) * BUCKET_MS, "milliseconds")} from ${moment(from * BUCKET_MS)}`;
}

function drawAxis() {
  const [length, width] = [BUCKETS * BUCKET_MS, Math.max(byId("axis").clientWidth, TICK_ROOM)];
  const most = Math.min(10, width / TICK_ROOM);
  const power = 10 ** Math.max(0, Math.floor(Math.log10(length / most)));
  const step = ([1, 2, 5].find((it) => length / (it * power) <= most) ?? 10) * power;
  const count = Math.floor((length * (1 - TICK_ROOM / width)) / step) + 1;
  const ticks = Array.from({ length: count }, (_, index) => {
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
  const offer = shown().view.isLevel ? "Drag over a rise" : "Drag for a range";
  const text = range ? rangeText(range) : shown().isTimed ? offer : "No range here";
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
  // The browser cancels a touch that turns into a scroll, and the range then is what it was.
  tracks.addEventListener("pointercancel", () => drawRange(chosenRange()), drag);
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
  startMemory();
  byId("tracks").addEventListener("pointerdown", dragRange);
  byId("tracks").addEventListener("keydown", nudgeRange);
  byId("lanes").addEventListener("keydown", walkLanes);
  watch(SLICE, () => {
    const hasChart = head.memory !== null && shown().view.isOfMemory;
    byId("timeline").hidden = !shown().isTimed && !hasChart;
    byId("tracks").hidden = !shown().isTimed;
    byId("memory").hidden = !hasChart;
    drawMemoryLegend();
    drawLanes();
    drawRange(chosenRange());
  });
  drawAxis();
  new ResizeObserver(drawAxis).observe(byId("axis"));
}

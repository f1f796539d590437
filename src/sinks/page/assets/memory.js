// The chart of memory over time, with a watch's limit and the moment of its report.

import { head } from "./data.js";
import { byId, element, fill, picture } from "./dom.js";
import { amount, signedAmount } from "./format.js";
import { BUCKETS, chosenRange } from "./slice.js";

/** A limit that is more than this many times the highest level would flatten the chart, and is only named. */
const FARTHEST_LIMIT = 4;
/** Room above the highest line, for its label. */
const HEADROOM = 1.3;

/** @param {number} bytes */
function inBytes(bytes) {
  return amount(bytes, "bytes");
}

/** @param {number[]} levels @param {number} top @param {number} index @returns {Element} */
function levelLine(levels, top, index) {
  const heights = levels.map((level) => (99 - (98 * level) / top).toFixed(1));
  const line = picture(BUCKETS, `M0 ${heights[0] ?? 99}${heights.map((it) => `V${it}h1`).join("")}`);
  line.classList.add(`series-${index}`);
  return line;
}

/** @param {Memory} memory @returns {HTMLElement} */
function memoryChart({ series, limit, moment }) {
  const peak = Math.max(1, ...series.flatMap(([, levels]) => levels));
  const isNear = limit !== null && limit <= FARTHEST_LIMIT * peak;
  const top = HEADROOM * Math.max(peak, isNear ? limit : 0);
  const lines = series.map(([, levels], index) => levelLine(levels, top, index));
  const chart = element("div", { id: "memory-chart" }, ...lines);
  if (limit !== null) {
    const text = `limit ${inBytes(limit)}${isNear ? "" : ", far above"}`;
    const mark = element("span", { id: "limit", class: !isNear && "far" }, text);
    mark.style.bottom = isNear ? `${1 + (98 * limit) / top}%` : "";
    chart.append(mark);
  }
  if (moment !== null) {
    const mark = element("span", { id: "moment" }, "report");
    mark.style.right = `${Math.max(0, 100 - (100 * moment) / head.timeline[0] / BUCKETS)}%`;
    chart.append(mark);
  }
  return chart;
}

/** Gives each line's peak, or how it changed in the chosen range. */
export function drawMemoryLegend() {
  const range = chosenRange();
  const figure = (/** @type {number[]} */ levels) =>
    range
      ? signedAmount(levels[range[1] - 1] - levels[Math.max(0, range[0] - 1)], "bytes")
      : `peak ${inBytes(Math.max(...levels))}`;
  const items = (head.memory?.series ?? []).map(([name, levels], index) =>
    element("li", { class: `series-${index}` }, element("b", {}, name), element("span", {}, figure(levels))),
  );
  fill(byId("memory-legend"), items);
}

export function startMemory() {
  if (head.memory) byId("memory").append(memoryChart(head.memory));
}

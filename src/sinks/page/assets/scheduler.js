// The scheduler's histograms, and its figures for each process.

import { head } from "./data.js";
import { bars, element } from "./dom.js";
import { inCount, inTime } from "./format.js";
import { commandOf } from "./processes.js";
import { matcher } from "./search.js";
import { setting } from "./state.js";
import { figureColumn, table } from "./table.js";

/** @param {string} title @param {Times} times @returns {HTMLElement} on an axis of whole powers of ten */
function histogram(title, times) {
  const barsPerDecade = 4 * Math.log2(10);
  const [lowest, highest] = [times.bars[0]?.[0] ?? 0, (times.bars.at(-1)?.[0] ?? 0) + 1];
  const [least, most] = [Math.floor(lowest / barsPerDecade), Math.ceil(highest / barsPerDecade)];
  const [first, end] = [Math.floor(least * barsPerDecade), Math.ceil(most * barsPerDecade)];
  const counts = new Map(times.bars);
  const peak = Math.max(...counts.values());
  const heights = Array.from({ length: end - first }, (_, bar) => (counts.get(first + bar) ?? 0) / peak);
  const ticks = Array.from({ length: most - least }, (_, step) => {
    const tick = element("span", {}, inTime(10 ** (least + step)).replace(/\.0+/, ""));
    tick.style.left = `${(100 * ((least + step) * barsPerDecade - first)) / (end - first)}%`;
    return tick;
  });
  const summary = `median ${inTime(times.p50)}, p99 ${inTime(times.p99)}, max ${inTime(times.max)}`;
  return element(
    "figure",
    {},
    element("figcaption", {}, element("b", {}, title), ` ${inCount(times.count)} times: ${summary}`),
    bars(heights),
    element("div", { class: "axis" }, ...ticks),
  );
}

/** @param {Activity} process @returns {string} */
export function activityName({ pid, name }) {
  return `${commandOf(pid, name)} ${pid}`;
}

/** @returns {HTMLElement} */
export function schedulerPanel() {
  if (!head.scheduling) return element("div", {});
  const { total, processes, averaged, lost } = head.scheduling;
  const chosen = processes.find((it) => it.pid === setting("pid")) ?? total;
  const counters = chosen.counters.map(
    ([name, count]) => `${name} ${count === null ? "not available" : inCount(count)}`,
  );
  const facts = [
    chosen === total ? "All processes, over the whole run" : `${activityName(chosen)}, over the whole run`,
    ...counters,
    averaged > 0 && `${inCount(averaged)} switches are drawn at their thread's mean`,
    lost > 0 && `${inCount(lost)} switches were lost`,
  ];
  /** @type {import("./table.js").Column<Activity>[]} */
  const columns = [
    figureColumn("On CPU", (it) => it.onCpu.sum, inTime),
    figureColumn("Queued", (it) => it.runQueue.sum, inTime),
    figureColumn("p99 queued", (it) => it.runQueue.p99, inTime),
    figureColumn("Preempted", (it) => it.preempted, inCount),
    figureColumn("Voluntary", (it) => it.voluntary, inCount),
    figureColumn("I/O wait", (it) => it.ioWait, inCount),
    {
      title: "Process",
      order: activityName,
      cell: (it) => element("td", { class: "wraps" }, activityName(it)),
    },
  ];
  const found = processes.filter((it) => matcher()?.(activityName(it)) ?? true);
  const choice = (/** @type {Activity} */ it) => ({ pid: it === chosen ? "" : it.pid, thread: "" });
  return element(
    "div",
    { class: "prose" },
    element(
      "div",
      { class: "figures" },
      histogram("On CPU", chosen.onCpu),
      histogram("In the run queue", chosen.runQueue),
    ),
    element("p", { class: "hint" }, facts.filter(Boolean).join(" · ")),
    table(found, columns, { sort: "On CPU", isMain: true, choice, isChosen: (it) => it === chosen }),
  );
}

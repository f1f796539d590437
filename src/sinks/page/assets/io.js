// The files and the calls that cost the most. Choosing one shows the code behind it.

import { head } from "./data.js";
import { byId, element } from "./dom.js";
import { amount, inCount, inTime } from "./format.js";
import { keepingEnd } from "./names.js";
import { matcher } from "./search.js";
import { shown } from "./slice.js";
import { figureColumn, table } from "./table.js";

/**
 * @param {string} title what the rows' names are @param {IoRow[]} rows
 * @param {Partial<import("./table.js").TableOptions<IoRow>>} options @param {(string | false)[]} hints
 */
function ioTable(title, rows, options, hints) {
  const inBytes = (/** @type {number} */ bytes) => amount(bytes, "bytes");
  /** @type {import("./table.js").Column<IoRow>[]} */
  const columns = [
    figureColumn("Time", (row) => row.nanoseconds, inTime),
    figureColumn("Calls", (row) => row.calls, inCount),
    figureColumn("Errors", (row) => row.errors, inCount),
    figureColumn("Bytes", (row) => row.bytes, inBytes),
    figureColumn("p50", (row) => row.latency[0], inTime),
    figureColumn("p90", (row) => row.latency[1], inTime),
    figureColumn("p99", (row) => row.latency[2], inTime),
    {
      title,
      order: (row) => row.name,
      cell: (row) => element("td", { title: row.name }, keepingEnd(row.name)),
    },
  ];
  const found = rows.filter((row) => matcher()?.(row.name) ?? true);
  const all = ["These figures are of the whole run, whatever the filters.", ...hints];
  return element(
    "div",
    {},
    element("p", { class: "hint" }, all.filter(Boolean).join(" ")),
    table(found, columns, { sort: "Time", isMain: true, ...options }),
  );
}

/** @returns {import("./state.js").Changes} those that show the view of file calls */
function toIoView() {
  const view = head.views[head.io?.view ?? 0];
  return view === shown().view ? { zoom: "", q: "" } : { view: view.name, value: "", zoom: "", q: "" };
}

/** @returns {HTMLElement} */
export function filesPanel() {
  const { files = [], unlisted = 0, pooled = 0 } = head.io ?? {};
  const isChosen = (/** @type {IoRow} */ row) => row.name === shown().file;
  // The inverted graph begins at the calls, with their callers right below.
  const choice = (/** @type {IoRow} */ row) =>
    isChosen(row) ? { file: "" } : { ...toIoView(), file: row.name, invert: "1" };
  return ioTable("File", files, { choice, isChosen, reveals: byId("flame-panel") }, [
    "Choose a file to see the code that used it.",
    unlisted > 0 &&
      `The page holds the ${inCount(files.length)} busiest files, and leaves out ${inCount(unlisted)} more.`,
    pooled > 0 && `There were too many paths to keep apart, so ${inCount(pooled)} calls are under [other].`,
  ]);
}

/** @returns {HTMLElement} */
export function callsPanel() {
  const choice = (/** @type {IoRow} */ row) => {
    const fn = row.function === null ? "" : String(row.function);
    return { ...toIoView(), file: "", invert: "1", zoom: fn };
  };
  const hint = "Choose a call to see the code that made it.";
  return ioTable("Call", head.io?.calls ?? [], { choice, reveals: byId("flame-panel") }, [hint]);
}

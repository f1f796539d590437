// The files and the calls that cost the most.

import { element } from "./dom.js";
import { amount, inCount, inTime } from "./format.js";
import { matcher } from "./slice.js";
import { figureColumn, table, textColumn } from "./table.js";

/** @param {string} title what the rows' names are @param {IoRow[]} rows @returns {HTMLElement} */
export function ioPanel(title, rows) {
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
    textColumn(title, (row) => row.name),
  ];
  const found = rows.filter((row) => matcher()?.(row.name) ?? true);
  const hint = "Over the whole run and all threads. Only the search narrows this table.";
  return element(
    "div",
    {},
    table(found, columns, { sort: "Time", isMain: true }),
    element("p", { class: "hint" }, hint),
  );
}

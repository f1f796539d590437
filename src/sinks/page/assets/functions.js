// The tables of functions and of lines.

import { isLanguage } from "./colors.js";
import { formsOf, frames, head } from "./data.js";
import { element } from "./dom.js";
import { percent, signedAmount } from "./format.js";
import { cost, IS_COMPARISON, matcher, matches, shown, whole } from "./slice.js";
import { figureColumn, table, textColumn } from "./table.js";
import { byFunction, byLine } from "./tally.js";

/** @typedef {import("./tally.js").Sum} Sum */
/** @typedef {import("./table.js").Column<Sum>} SumColumn */

const FLAGGED = new Set(head.flagged);
/** @param {number} value @returns {HTMLTableCellElement} an amount, over a bar of its share */
export function shareCell(value) {
  if (value === 0) return element("td", { class: "share" });
  const cell = element("td", { class: "share" }, cost(value), element("span", {}, percent(value, whole())));
  cell.style.setProperty("--share", `${Math.min(100, 100 * Math.abs(value / whole()))}%`);
  return cell;
}

/** @param {string} title @param {(sum: Sum) => number} growth @returns {SumColumn} */
function growthColumn(title, growth) {
  const cell = (/** @type {Sum} */ sum) => {
    const look = growth(sum) > 0 ? "grew" : growth(sum) < 0 ? "shrank" : "";
    return element("td", { class: `figure ${look}` }, signedAmount(growth(sum), shown().unit));
  };
  return { title, kind: "figure", order: (sum) => Math.abs(growth(sum)), cell };
}

/** @type {SumColumn} */
export const SELF = IS_COMPARISON
  ? growthColumn("Δ self", (sum) => sum.own - sum.baseOwn)
  : { title: "Self", kind: "share", order: (sum) => sum.own, cell: (sum) => shareCell(sum.own) };

/** @type {SumColumn} */
export const TOTAL = IS_COMPARISON
  ? growthColumn("Δ total", (sum) => sum.total - sum.baseTotal)
  : { title: "Total", kind: "share", order: (sum) => sum.total, cell: (sum) => shareCell(sum.total) };

/** @type {SumColumn[]} */
const SIDES = IS_COMPARISON
  ? [figureColumn("Base", (sum) => sum.baseTotal, cost), figureColumn("New", (sum) => sum.total, cost)]
  : [];

/** @param {number} fn @returns {import("./dom.js").Child[]} what sets a function apart from native ones */
export function badges(fn) {
  const kind = head.functions[fn][2];
  return [
    kind === "kernel" && element("span", { class: "badge kernel" }, kind),
    isLanguage(kind) && element("span", { class: "badge managed" }, kind),
    FLAGGED.has(fn) && element("span", { class: "badge grew" }, "trips the gate"),
  ];
}

/** @param {Sum} sum whose key is a function @returns {import("./state.js").Changes} */
export function chooseFunction({ key }) {
  return { fn: String(key), line: "" };
}

/**
 * @param {string} title @param {(sum: Sum) => number} fnOf
 * @param {number} room longer names are shortened; the whole name is in the tooltip
 * @returns {SumColumn}
 */
export function nameColumn(title, fnOf, room) {
  const cell = (/** @type {Sum} */ sum) => {
    const [name, home] = head.functions[fnOf(sum)];
    const forms = formsOf(fnOf(sum));
    const short = forms.find((form) => form.length <= room) ?? forms.at(-1);
    return element("td", { title: name }, ...badges(fnOf(sum)), short, home && element("small", {}, home));
  };
  return { title, order: (sum) => head.functions[fnOf(sum)][0], cell };
}

/** @returns {HTMLElement} */
export function functionsPanel() {
  const found = matches();
  const rows = byFunction().filter((sum) => !found || found[sum.key]);
  if (rows.length === 0) return element("p", { class: "hint" }, "No function matches.");
  // Those that are equal in the sorted column stay in this order.
  rows.sort((a, b) => Math.abs(b.total) - Math.abs(a.total));
  const columns = [SELF, TOTAL, ...SIDES, nameColumn("Function", (sum) => sum.key, 60)];
  return table(rows, columns, { sort: SELF.title, isMain: true, choice: chooseFunction });
}

/** @returns {HTMLElement} */
export function linesPanel() {
  const [test, found] = [matcher(), matches()];
  const fn = (/** @type {Sum} */ sum) => frames[sum.key].fn;
  const place = (/** @type {Sum} */ { key }) =>
    `${head.files[frames[key].file].split("/").at(-1)}:${frames[key].line}`;
  const text = (/** @type {Sum} */ { key }) => head.text[frames[key].file]?.[frames[key].line]?.trim() ?? "";
  const all = byLine();
  const rows = all.filter((sum) => !test || found?.[fn(sum)] || test(place(sum)));
  if (rows.length === 0) {
    const why =
      all.length > 0 ? "No line matches." : "No frame has a line. Build with -g, or give --symbol-path.";
    return element("p", { class: "hint" }, why);
  }
  const columns = [SELF, TOTAL, textColumn("Line", place), nameColumn("Function", fn, 24)];
  if (Object.keys(head.text).length > 0) columns.push(textColumn("Source", text));
  const choice = (/** @type {Sum} */ sum) => ({ fn: String(fn(sum)), line: String(frames[sum.key].line) });
  return table(rows, columns, { sort: SELF.title, isMain: true, choice });
}

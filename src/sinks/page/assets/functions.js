// The tables of functions and of lines.

import { frames, head } from "./data.js";
import { byId, element } from "./dom.js";
import { baseName, margin, percent, signedAmount } from "./format.js";
import { functionName, keepingEnd } from "./names.js";
import { lineText, matches, SEARCH } from "./search.js";
import { cost, estimate, IS_COMPARISON, judgements, SLICE, shown, verdictOf, whole } from "./slice.js";
import { derived } from "./state.js";
import { figureColumn, table } from "./table.js";
import { byFunction, byLine } from "./tally.js";

/** @typedef {import("./tally.js").Sum} Sum */
/** @typedef {import("./table.js").Column<Sum>} SumColumn */

/**
 * @param {number} value @param {{all?: number, variance?: number}} options what it is a share of, and its error
 * @returns {HTMLTableCellElement} an amount, over a bar of its share
 */
export function shareCell(value, { all = whole(), variance = 0 } = {}) {
  if (value === 0) return element("td", { class: "share" });
  const cell = element(
    "td",
    { class: "share", title: estimate(value, variance) },
    element("span", { class: "amount" }, cost(value)),
    shown().view.isEstimate && element("span", { class: "margin" }, margin(value, variance)),
    element("span", { class: "percent" }, percent(value, all)),
  );
  cell.style.setProperty("--share", `${Math.min(100, 100 * Math.abs(value / all))}%`);
  return cell;
}

/** @param {string} title @param {(sum: Sum) => number} growth @returns {SumColumn} */
function growthColumn(title, growth) {
  const cell = (/** @type {Sum} */ sum) => {
    const isClear = growth(sum) !== 0 && verdictOf(sum.key) !== "noise";
    const look = isClear ? (growth(sum) > 0 ? "grew" : "shrank") : "noise";
    return element("td", { class: `figure ${look}` }, signedAmount(growth(sum), shown().unit));
  };
  return { title, kind: "figure", order: growth, cell };
}

/** @type {SumColumn} */
const SELF = IS_COMPARISON
  ? growthColumn("Δ self", (sum) => sum.own - sum.baseOwn)
  : {
      title: "Self",
      kind: "share",
      order: (sum) => sum.own,
      cell: (sum) => shareCell(sum.own, { variance: sum.ownVariance }),
    };

/** @type {SumColumn} */
export const TOTAL = IS_COMPARISON
  ? growthColumn("Δ total", (sum) => sum.total - sum.baseTotal)
  : {
      title: "Total",
      kind: "share",
      order: (sum) => sum.total,
      cell: (sum) => shareCell(sum.total, { variance: sum.totalVariance }),
    };

/** @type {SumColumn} Its order is that of the terminal's table: by the strength of the evidence. */
const VERDICT = {
  title: "Verdict",
  kind: "verdict",
  order: (sum) => -(judgements().get(sum.key)?.rank ?? judgements().size),
  cell: (sum) => {
    const isSame = sum.total === sum.baseTotal && sum.own === sum.baseOwn;
    return element("td", { class: `verdict ${verdictOf(sum.key)}` }, isSame ? "same" : verdictOf(sum.key));
  },
};

const FIRST_ORDER = IS_COMPARISON ? VERDICT : SELF;

/** @param {Sum[]} sums @returns {Sum[]} the same array, in the order that tables begin with */
function ranked(sums) {
  const { order } = FIRST_ORDER;
  return sums.sort((a, b) => Number(order(b)) - Number(order(a)) || Math.abs(b.total) - Math.abs(a.total));
}

/** The functions that the search leaves, the most notable first. */
export const listedFunctions = derived([...SLICE, ...SEARCH], () => {
  const found = matches();
  return ranked(byFunction().filter((sum) => !found || found.functions[sum.key]));
});

/** The lines that the search leaves, the costliest first. */
export const listedLines = derived([...SLICE, ...SEARCH], () => {
  const found = matches();
  return ranked(byLine().filter((sum) => !found || found.frames[sum.key]));
});

/** @param {Sum} sum whose key is a function */
export function chooseFunction({ key }) {
  return { fn: String(key), line: "" };
}

/** @param {Sum} sum whose key is a frame */
export function chooseLine({ key }) {
  return { fn: String(frames[key].fn), line: String(frames[key].line) };
}

/** @param {string} title @returns {SumColumn} for sums whose keys are functions */
export function nameColumn(title) {
  return {
    title,
    order: (sum) => head.functions[sum.key][0],
    cell: (sum) => element("td", {}, functionName(sum.key)),
  };
}

/** @returns {HTMLElement} */
export function functionsPanel() {
  if (listedFunctions().length === 0) return element("p", { class: "hint" }, "No function matches.");
  /** @type {(title: string, total: (sum: Sum) => number) => SumColumn} */
  const side = (title, total) => ({ ...figureColumn(title, total, cost), isOptional: true });
  const columns = IS_COMPARISON
    ? [VERDICT, TOTAL, SELF, side("Base", (sum) => sum.baseTotal), side("New", (sum) => sum.total)]
    : [SELF, TOTAL];
  const options = { sort: FIRST_ORDER.title, isMain: true, choice: chooseFunction, reveals: byId("details") };
  return table(listedFunctions(), [...columns, nameColumn("Function")], options);
}

/** @type {SumColumn} A line's place and function, above its text. */
const LINE = {
  title: "Line",
  order: ({ key }) =>
    `${baseName(head.files[frames[key].file])}:${String(frames[key].line).padStart(10, "0")}`,
  cell: ({ key }) => {
    const { fn, file, line } = frames[key];
    const path = head.files[file];
    const place = element("span", { class: "place", title: path }, keepingEnd(`${baseName(path)}:${line}`));
    const text = lineText(file, line);
    return element("td", {}, functionName(fn, place), text && element("div", { class: "code" }, text));
  },
};

/** @returns {HTMLElement} */
export function linesPanel() {
  if (listedLines().length === 0) {
    const why =
      byLine().length > 0 ? "No line matches." : "No frame has a line. Build with -g, or give --symbol-path.";
    return element("p", { class: "hint" }, why);
  }
  const options = { sort: SELF.title, isMain: true, choice: chooseLine, reveals: byId("details") };
  return table(listedLines(), [SELF, TOTAL, LINE], options);
}

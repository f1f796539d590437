// The chosen function: its callers, its callees and its source.

import { instructionsOf } from "./assembly.js";
import { formsOf, head } from "./data.js";
import { button, byId, element, refill } from "./dom.js";
import { percent } from "./format.js";
import { chooseFunction, listedFunctions, nameColumn, TOTAL } from "./functions.js";
import { locksOf } from "./locks.js";
import { badges } from "./names.js";
import { SEARCH } from "./search.js";
import { cost, estimate, IS_COMPARISON, SLICE, verdictOf, whole } from "./slice.js";
import { centerSource, sourceOf } from "./source.js";
import { change, derived, setting, watch } from "./state.js";
import { table } from "./table.js";
import { byFunction, callersCalleesAndLines } from "./tally.js";

/** @typedef {import("./tally.js").Sum} Sum */

/** The function that the address names, or else the first in the table; undefined if there is none. */
export const chosenFunction = derived([...SLICE, ...SEARCH, "fn"], () => {
  const isNamed = /^\d+$/.test(setting("fn")) && Number(setting("fn")) < head.functions.length;
  return isNamed ? Number(setting("fn")) : (listedFunctions().at(0) ?? byFunction().at(0))?.key;
});

/** @param {string} title @param {Sum[]} sums @returns {HTMLElement | false} */
function neighbours(title, sums) {
  const size = (/** @type {Sum} */ sum) => Math.abs(Number(TOTAL.order(sum)));
  const columns = [{ ...TOTAL, order: size }, nameColumn(title)];
  return sums.length > 0 && table(sums, columns, { sort: TOTAL.title, rows: 10, choice: chooseFunction });
}

/** A longer name is folded, since it would take the room of the source. */
const LONGEST_HEADING = 70;

/** @param {number} fn @returns {HTMLElement} */
function headingOf(fn) {
  const [name, short] = formsOf(fn);
  const attributes = { tabindex: "-1", "data-key": "name" };
  if (!short || name.length <= LONGEST_HEADING) return element("h2", attributes, ...badges(fn), name);
  const heading = element("h2", attributes, ...badges(fn), [short, head.variants[fn]].join(" ").trim());
  return element("details", {}, element("summary", { title: name }, heading), element("p", {}, name));
}

/** @param {number} fn @returns {import("./dom.js").Child[]} */
function detailsOf(fn) {
  const [, home] = head.functions[fn];
  const sum = byFunction().find(({ key }) => key === fn);
  const { own = 0, total = 0, baseTotal = 0, ownVariance = 0, totalVariance = 0 } = sum ?? {};
  const { callers, callees, lines } = callersCalleesAndLines(fn);
  /** @type {(value: number, variance: number) => string} */
  const share = (value, variance) => `${estimate(value, variance)} (${percent(value, whole())})`;
  const sums = IS_COMPARISON
    ? `base ${cost(baseTotal)}, new ${cost(total)}; ${verdictOf(fn)}`
    : `self ${share(own, ownVariance)}, total ${share(total, totalVariance)}`;
  const isAssembly = head.code !== null && setting("code") !== "";
  const toggle = button(
    { id: "show-instructions", "aria-pressed": String(isAssembly), "data-key": "instructions" },
    () => change({ code: isAssembly ? "" : "asm" }),
    "Instructions",
  );
  return [
    headingOf(fn),
    element("p", { class: "sums" }, [sums, home].filter(Boolean).join(" · "), head.code && toggle),
    !isAssembly &&
      element(
        "div",
        { class: "neighbours" },
        locksOf(fn),
        neighbours("Callers", callers),
        neighbours("Callees", callees),
      ),
    isAssembly ? instructionsOf(fn) : lines.length > 0 && sourceOf(lines),
  ];
}

export function startDetails() {
  watch([...SLICE, ...SEARCH, "fn", "line", "code", "large"], () => {
    const fn = chosenFunction();
    refill(byId("details"), fn === undefined ? [] : detailsOf(fn));
    centerSource();
  });
}

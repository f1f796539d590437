// The chosen function: its callers, its callees and its source.

import { head } from "./data.js";
import { byId, element, refill } from "./dom.js";
import { percent } from "./format.js";
import { badges, chooseFunction, nameColumn, SELF, TOTAL } from "./functions.js";
import { cost, IS_COMPARISON, SLICE, whole } from "./slice.js";
import { centerSource, sourceOf } from "./source.js";
import { derived, setting, watch } from "./state.js";
import { table } from "./table.js";
import { byFunction, surroundings } from "./tally.js";

/** @typedef {import("./tally.js").Sum} Sum */

/** The function that the address names, or else the costliest; undefined if there is none. */
export const chosenFunction = derived([...SLICE, "fn"], () => {
  if (/^\d+$/.test(setting("fn")) && Number(setting("fn")) < head.functions.length)
    return Number(setting("fn"));
  /** @type {Sum | undefined} */
  let costliest;
  for (const sum of byFunction()) if (!costliest || SELF.order(sum) > SELF.order(costliest)) costliest = sum;
  return costliest?.key;
});

/** @param {string} title @param {Sum[]} sums @returns {HTMLElement | false} */
function neighbours(title, sums) {
  const columns = [TOTAL, nameColumn(title, (sum) => sum.key, 28)];
  return sums.length > 0 && table(sums, columns, { sort: TOTAL.title, rows: 10, choice: chooseFunction });
}

/** @param {number} fn @returns {import("./dom.js").Child[]} */
function detailsOf(fn) {
  const [name, home] = head.functions[fn];
  const { own = 0, total = 0, baseTotal = 0 } = byFunction().find((sum) => sum.key === fn) ?? {};
  const { callers, callees, lines } = surroundings(fn);
  const share = (/** @type {number} */ value) => `${cost(value)} (${percent(value, whole())})`;
  const sums = IS_COMPARISON
    ? `base ${cost(baseTotal)}, new ${cost(total)}`
    : `self ${share(own)}, total ${share(total)}`;
  return [
    element("h2", { title: name, tabindex: "-1", "data-key": "name" }, ...badges(fn), name),
    element("p", { class: "sums" }, [sums, home].filter(Boolean).join(" · ")),
    element("div", { class: "neighbours" }, neighbours("Callers", callers), neighbours("Callees", callees)),
    lines.length > 0 && sourceOf(lines),
  ];
}

export function startDetails() {
  watch([...SLICE, "fn", "line", "large"], () => {
    const fn = chosenFunction();
    refill(byId("details"), fn === undefined ? [] : detailsOf(fn));
    centerSource();
  });
}

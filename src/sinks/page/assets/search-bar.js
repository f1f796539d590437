// The search's controls: what it found, and the way from one match to the next.

import { button, byId, fill, menu, refill } from "./dom.js";
import { inCount, percent } from "./format.js";
import { chooseFunction, chooseLine, listedFunctions, listedLines } from "./functions.js";
import { openPanel } from "./panels.js";
import { matcher, matches, SEARCH } from "./search.js";
import { cost, IS_COMPARISON, SLICE, shown, whole } from "./slice.js";
import { change, setting, watch } from "./state.js";
import { costsUnder, ownCost } from "./tally.js";
import { pathTo } from "./tree.js";

/** @returns {{fn: string, line: string}[]} what choosing each match changes, in the table's first order */
function stops() {
  return openPanel().name === "Lines" ? listedLines().map(chooseLine) : listedFunctions().map(chooseFunction);
}

/** @param {{fn: string, line: string}[]} all @returns {number} the place of the chosen one, or -1 */
function currentStop(all) {
  return all.findIndex(({ fn, line }) => fn === setting("fn") && (!line || line === setting("line")));
}

/** Chooses the next match or the one before, and zooms in on it. @param {1 | -1} step */
function goToMatch(step) {
  if (openPanel().names) return focusTable();
  const all = matches() ? stops() : [];
  const current = currentStop(all);
  const next = all.at(current < 0 ? Math.min(step, 0) : (current + step) % all.length);
  if (!next) return;
  // A function that only one side of a comparison has is drawn only with that side's widths.
  if (IS_COMPARISON && pathTo(Number(next.fn)).length === 0) {
    change({ value: shown().view.values[1 - shown().column][0] }, false);
  }
  change({ ...next, zoom: pathTo(Number(next.fn)).join(".") });
  byId("panel").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

export function focusTable() {
  /** @type {HTMLElement | null} */ (document.querySelector("#panel tr[tabindex='0']"))?.focus();
}

/** @returns {string} how much matches, in the terms of the open table */
function matchSummary() {
  const [test, found, names] = [matcher(), matches(), openPanel().names?.()];
  if (!test || !found) return setting("q").trim() && "Not a regular expression";
  if (names) return `${inCount(names.filter(test).length)} of ${inCount(names.length)} rows match`;
  const [now, base] = costsUnder(found.frames);
  if (listedFunctions().length === 0) return "Nothing matches";
  if (IS_COMPARISON) return `${cost(base)} → ${cost(now)} match`;
  const own = ownCost(found.frames);
  return `${cost(now)} match, ${percent(now, whole())}${own === now ? "" : `; self ${percent(own, whole())}`}`;
}

function drawMatches() {
  fill(byId("matched"), [matchSummary()]);
  const found = openPanel().names ? null : matches();
  const all = found ? stops() : [];
  const fields = found?.fields ?? [];
  /** @type {[string, string][]} */
  const choices = [
    ["", "anywhere"],
    ...fields.map((it) => /** @type {[string, string]} */ ([it, `in ${it}`])),
  ];
  const place = currentStop(all) + 1;
  const next = place > 0 ? `${place} of ${inCount(all.length)}` : `Go to the first of ${inCount(all.length)}`;
  refill(byId("match-controls"), [
    found &&
      (fields.length > 1 || setting("in")) &&
      menu("Search in", choices, setting("in"), (it) => change({ in: it })),
    all.length > 0 &&
      button({ "data-key": "next", title: "Next match (Enter)" }, () => goToMatch(1), `${next} ›`),
  ]);
}

export function startSearch() {
  const search = /** @type {HTMLInputElement} */ (byId("search"));
  search.addEventListener("input", () =>
    change({ q: search.value, fn: "", line: "", ...(!search.value && { in: "" }) }, !setting("q")),
  );
  search.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    goToMatch(event.shiftKey ? -1 : 1);
  });
  watch(["q"], () => {
    if (search.value !== setting("q")) search.value = setting("q");
  });
  watch([...SLICE, ...SEARCH, "fn", "line"], drawMatches);
}

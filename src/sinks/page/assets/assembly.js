// A function's instructions with their costs, each run of them below its source line.

import { head, locationStarts } from "./data.js";
import { element } from "./dom.js";
import { baseName } from "./format.js";
import { shareCell } from "./functions.js";
import { lineText } from "./search.js";
import { totalsByFrame } from "./tally.js";

/** @param {Instruction} instruction @returns {HTMLElement} */
function lineRow({ file, line }) {
  const place = element(
    "span",
    { class: "place", title: head.files[file] },
    `${baseName(head.files[file])}:${line}`,
  );
  const cell = element("td", { colspan: "3", class: "code" }, place, ` ${lineText(file, line)}`);
  return element("tr", { class: "source-line" }, cell);
}

/**
 * @param {CodePart} part @param {(instruction: Instruction) => number} costOf
 * @param {Instruction | undefined} costliest @returns {HTMLElement}
 */
function partListing({ title, instructions }, costOf, costliest) {
  const body = element("tbody", {});
  for (const [index, it] of instructions.entries()) {
    const before = instructions[index - 1];
    const isNewLine = it.line > 0 && (it.followsGap || it.line !== before?.line || it.file !== before.file);
    const row = element(
      "tr",
      { "aria-current": it === costliest && "true" },
      shareCell(costOf(it)),
      element("td", { class: "address" }, it.address),
      element("td", { class: costOf(it) ? "code hot" : "code", title: it.inlined ?? false }, it.text),
    );
    const rows = isNewLine ? [lineRow(it), row] : [row];
    rows[0].classList.toggle("after-gap", it.followsGap && index > 0);
    body.append(...rows);
  }
  const heading = element(
    "tr",
    {},
    element("th", { class: "share" }, "Total"),
    element("th", { class: "address" }, "Address"),
    element("th", { title }, title),
  );
  return element("table", { class: "listing instructions" }, element("thead", {}, heading), body);
}

/** @param {number} fn @returns {HTMLElement} */
export function instructionsOf(fn) {
  const { parts = [], problem = "Only the hottest functions have theirs in the page." } =
    head.code?.[fn] ?? {};
  const totals = totalsByFrame(fn);
  /** An instruction's cost is that of the frames of `fn` at its locations, with all that they call. */
  const costOf = (/** @type {Instruction} */ { locations }) => {
    const ofLocation = (/** @type {number} */ location) => {
      for (let frame = locationStarts[location]; frame < locationStarts[location + 1]; frame++) {
        if (totals.has(frame)) return totals.get(frame) ?? 0;
      }
      return 0;
    };
    return locations.reduce((sum, location) => sum + ofLocation(location), 0);
  };
  const sampled = parts.flatMap((part) => part.instructions).filter(costOf);
  const costliest = sampled.sort((a, b) => costOf(b) - costOf(a))[0];
  return element(
    "div",
    { id: "source" },
    ...parts.map((part) => partListing(part, costOf, costliest)),
    parts.length === 0 && element("p", { class: "hint" }, `No instructions. ${problem}`),
  );
}

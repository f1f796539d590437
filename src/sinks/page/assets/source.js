// A function's lines with their costs, amid the source text if the page carries it.

import { frames, head } from "./data.js";
import { element } from "./dom.js";
import { shareCell } from "./functions.js";

/** @typedef {import("./tally.js").Sum} Sum */

const CONTEXT = 3;
const MAX_LINES = 400;

/** @param {number} file @param {Sum[]} sums @returns {HTMLElement[]} */
function listing(file, sums) {
  const text = head.text[file];
  const costliest = sums.sort((a, b) => b.total - a.total).slice(0, MAX_LINES);
  const byNumber = new Map(costliest.map((sum) => [frames[sum.key].line, sum]));
  const numbers = new Set(byNumber.keys());
  for (const number of byNumber.keys()) {
    for (let near = number - CONTEXT; near <= number + CONTEXT; near++) {
      if (text?.[near] !== undefined) numbers.add(near);
    }
  }
  const rows = [...numbers]
    .sort((a, b) => a - b)
    .map((number, index) => {
      const sum = byNumber.get(number);
      return element(
        "tr",
        { class: text && index > 0 && !numbers.has(number - 1) && "after-gap" },
        shareCell(sum?.own ?? 0),
        shareCell(sum?.total ?? 0),
        element("td", { class: "line" }, String(number)),
        element("td", { class: sum ? "code hot" : "code" }, text?.[number]),
      );
    });
  const path = head.files[file] || "[unknown file]";
  const titles = [
    element("th", { class: "share" }, "Self"),
    element("th", { class: "share" }, "Total"),
    element("th", { class: "line" }, "Line"),
    element("th", { class: "text", title: path }, path.split("/").slice(-3).join("/")),
  ];
  const heading = element("thead", {}, element("tr", {}, ...titles));
  return [element("table", { class: "listing" }, heading, element("tbody", {}, ...rows))];
}

/** @param {Sum[]} lines whose keys are frames @returns {import("./dom.js").Child[]} */
export function sourceOf(lines) {
  const files = [...new Set(lines.map((sum) => frames[sum.key].file))];
  const lacksText = files.length > 0 && Object.keys(head.text).length === 0;
  return [
    ...files.flatMap((file) =>
      listing(
        file,
        lines.filter((sum) => frames[sum.key].file === file),
      ),
    ),
    lacksText &&
      element("p", { class: "hint" }, "For the text of these lines, record or replay with --source-dir DIR."),
  ];
}

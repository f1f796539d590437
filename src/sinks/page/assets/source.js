// A function's lines with their costs, amid the source text if the page carries it.

import { frames, head } from "./data.js";
import { element } from "./dom.js";
import { baseName, inCount } from "./format.js";
import { shareCell } from "./functions.js";
import { setting } from "./state.js";

/** @typedef {import("./tally.js").Sum} Sum */

const CONTEXT = 3;
const MAX_LINES = 400;

/** @param {string} text @param {boolean} isHot @returns {HTMLElement} A long line wraps, below its own start. */
function codeCell(text, isHot) {
  const cell = element("td", { class: isHot ? "code hot" : "code" }, text.trimStart());
  cell.style.setProperty("--indent", String(text.length - text.trimStart().length));
  return cell;
}

/** @param {number} file @param {Sum[]} sums @param {Sum} chosen @returns {HTMLElement} */
function listing(file, sums, chosen) {
  const text = head.text[file];
  const byNumber = new Map(sums.map((sum) => [frames[sum.key].line, sum]));
  const numbers = new Set(byNumber.keys());
  for (const number of byNumber.keys()) {
    for (let near = number - CONTEXT; near <= number + CONTEXT; near++) {
      if (text?.[near] !== undefined) numbers.add(near);
    }
  }
  const texts = [...numbers].map((number) => text?.[number] ?? "");
  const indent = Math.min(...texts.map((it) => it.search(/\S/)).filter((it) => it >= 0));
  const rows = [...numbers]
    .sort((a, b) => a - b)
    .map((number, index) => {
      const sum = byNumber.get(number);
      const followsGap = text && index > 0 && !numbers.has(number - 1);
      return element(
        "tr",
        { class: followsGap && "after-gap", "aria-current": sum === chosen && "true" },
        shareCell(sum?.own ?? 0, { variance: sum?.ownVariance }),
        shareCell(sum?.total ?? 0, { variance: sum?.totalVariance }),
        element("td", { class: "line" }, String(number)),
        codeCell(text?.[number]?.slice(indent) ?? "", sum !== undefined),
      );
    });
  const path = head.files[file] || "[unknown file]";
  const titles = [
    element("th", { class: "share" }, "Self"),
    element("th", { class: "share" }, "Total"),
    element("th", { class: "line" }, "Line"),
    element("th", { title: path }, baseName(path)),
  ];
  const heading = element("thead", {}, element("tr", {}, ...titles));
  return element("table", { class: "listing" }, heading, element("tbody", {}, ...rows));
}

/** @param {Sum[]} lines at least one, whose keys are frames @returns {HTMLElement} */
export function sourceOf(lines) {
  const isNamed = (/** @type {Sum} */ sum) => Number(String(frames[sum.key].line) === setting("line"));
  const shown = lines.sort((a, b) => isNamed(b) - isNamed(a) || b.total - a.total).slice(0, MAX_LINES);
  const inFile = (/** @type {number} */ file) => shown.filter((sum) => frames[sum.key].file === file);
  const files = [...new Set(shown.map((sum) => frames[sum.key].file))];
  const isNative = head.functions[frames[shown[0].key].fn][2] === "native";
  const hints = [
    !head.text[files[0]] &&
      "For the text of these lines, name their folder with --source-dir, in record or replay.",
    lines.length > MAX_LINES &&
      `${inCount(lines.length - MAX_LINES)} cheaper lines are only in the table of lines.`,
    isNative && !head.code && !head.memory && "For the instructions of the hottest functions, add --asm.",
  ];
  return element(
    "div",
    { id: "source" },
    ...files.map((file) => listing(file, inFile(file), shown[0])),
    ...hints.map((hint) => hint && element("p", { class: "hint" }, hint)),
  );
}

/** Brings the chosen line, or else the costliest, into sight. */
export function centerSource() {
  const source = document.getElementById("source");
  const line = source?.querySelector("[aria-current]");
  if (!source || !line) return;
  const offset = line.getBoundingClientRect().top - source.getBoundingClientRect().top;
  source.scrollTop = offset - source.clientHeight / 2;
}

// How far the profile can be trusted, and why it may be empty.

import { head } from "./data.js";
import { byId, element, fill, setAttributes } from "./dom.js";
import { percent } from "./format.js";
import { IS_COMPARISON, SLICE, shown } from "./slice.js";
import { change, watch } from "./state.js";
import { figureColumn, table, textColumn } from "./table.js";
import { tree } from "./tree.js";

/** @param {string[]} lines @returns {HTMLElement} */
function bullets(lines) {
  const list = element("ul", {});
  for (const line of lines) list.append(element("li", {}, line));
  return list;
}

/** @returns {HTMLElement} */
export function qualityPanel() {
  const { name, quality, unnamed } = shown().view;
  const share = (/** @type {number} */ part) => percent(part, 1);
  /** @type {import("./table.js").Column<Unnamed>[]} */
  const columns = [
    figureColumn("Self", (code) => code.own, share),
    figureColumn("Total", (code) => code.total, share),
    textColumn("Code without names", (code) => code.place),
    textColumn("Why", (code) => code.cause),
    textColumn("To name it", (code) => code.remedy ?? ""),
  ];
  const labels = head.origins[0]?.labels.filter(([key, value]) =>
    head.origins.every((origin) => origin.labels.some((it) => it[0] === key && it[1] === value)),
  );
  return element(
    "div",
    { class: "prose" },
    element("p", {}, `${name}: ${quality[0]}.`),
    element("p", { class: "hint" }, "Lost samples are in no figure. A cut stack hangs under [truncated]."),
    unnamed.length > 0 && table(unnamed, columns, { sort: "Self" }),
    head.warnings.length > 0 && element("h3", {}, "Warnings"),
    bullets(head.warnings),
    element("h3", {}, "The recording"),
    bullets([...head.facts, ...(labels ?? [])].map((fact) => fact.join(": "))),
  );
}

export function startQuality() {
  const note = byId("quality-note");
  note.addEventListener("click", () => change({ tab: "Quality", sort: "" }));
  watch(["view"], () => {
    const [line, isPoor] = shown().view.quality;
    const count = head.warnings.length;
    fill(note, [line, count > 0 && `; ${count} warning${count > 1 ? "s" : ""}`]);
    setAttributes(note, { class: isPoor || count > 0 ? "poor" : "good", title: line, hidden: IS_COMPARISON });
  });
  watch(SLICE, () => {
    const { view, entries, column } = shown();
    const isEmpty = tree().root.width === 0;
    const hasAny = entries.values[column].some((value) => value !== 0);
    const reasons = hasAny
      ? ["The filters or the range of time leave none."]
      : ["This value is 0 in all samples."];
    byId("flame-panel").hidden = isEmpty;
    byId("empty").hidden = !isEmpty;
    fill(byId("empty"), [
      element("h2", {}, `No samples to show in ${view.name}`),
      bullets(
        entries.count > 0 ? reasons : [...view.whyEmpty, ...head.warnings.map((it) => `Warning: ${it}`)],
      ),
    ]);
  });
}

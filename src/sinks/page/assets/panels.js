// The tabs below the graph, and the table that each one shows.

import { HAS_STACKS, head } from "./data.js";
import { chosenFunction } from "./details.js";
import { button, byId, refill, setAttributes } from "./dom.js";
import { functionsPanel, linesPanel } from "./functions.js";
import { callsPanel, filesPanel } from "./io.js";
import { fitNames } from "./names.js";
import { HAS_PROCESSES, processesPanel, processRows } from "./processes.js";
import { qualityPanel } from "./quality.js";
import { activityName, schedulerPanel } from "./scheduler.js";
import { SEARCH } from "./search.js";
import { IS_COMPARISON, SLICE } from "./slice.js";
import { change, setting, watch } from "./state.js";

/**
 * @typedef {object} Panel
 * @property {string} name
 * @property {() => HTMLElement} draw
 * @property {boolean} isThere
 * @property {boolean} [isWide] whether it takes the place of the chosen function too
 * @property {() => string[]} [names] what the search looks at in each row, if the rows are not code
 */

/** @type {Panel[]} */
const PANELS = [
  { name: "Functions", draw: functionsPanel, isThere: HAS_STACKS },
  { name: "Lines", draw: linesPanel, isThere: HAS_STACKS && !IS_COMPARISON },
  {
    name: "Processes",
    draw: processesPanel,
    isThere: HAS_PROCESSES,
    isWide: true,
    names: () => processRows().map((row) => row.text),
  },
  {
    name: "Files",
    draw: filesPanel,
    isThere: head.io !== null,
    isWide: true,
    names: () => head.io?.files.map((row) => row.name) ?? [],
  },
  {
    name: "Calls",
    draw: callsPanel,
    isThere: head.io !== null,
    isWide: true,
    names: () => head.io?.calls.map((row) => row.name) ?? [],
  },
  {
    name: "Scheduler",
    draw: schedulerPanel,
    isThere: head.scheduling !== null,
    isWide: true,
    names: () => head.scheduling?.processes.map(activityName) ?? [],
  },
  { name: "Quality", draw: qualityPanel, isThere: !IS_COMPARISON, isWide: true },
].filter((panel) => panel.isThere);

/** @returns {Panel} */
export function openPanel() {
  return PANELS.find((panel) => panel.name === setting("tab")) ?? PANELS[0];
}

export function startPanels() {
  watch(["tab"], () => {
    const tabs = PANELS.map(({ name }) => {
      const attributes = { "aria-pressed": String(name === openPanel().name), "data-key": name };
      return button(attributes, () => change({ tab: name, sort: "" }), name);
    });
    refill(byId("tabs"), tabs);
    byId("details").hidden = openPanel().isWide ?? false;
  });
  watch([...SLICE, ...SEARCH, "sort"], () => refill(byId("panel"), [openPanel().draw()]));
  watch([...SLICE, ...SEARCH, "sort", "fn", "line"], () => {
    const chosen = [`${chosenFunction()}`, `${chosenFunction()} ${setting("line")}`];
    for (const row of byId("panel").querySelectorAll("[data-choice]")) {
      setAttributes(row, {
        "aria-current": chosen.includes(row.getAttribute("data-choice") ?? "") && "true",
      });
    }
  });
  new ResizeObserver(fitNames).observe(byId("panel"));
}

// Starts the page's parts, and holds what belongs to none: the tabs, the theme and the global keys.

import { isDark } from "./colors.js";
import { HAS_STACKS, head } from "./data.js";
import { chosenFunction, startDetails } from "./details.js";
import { button, byId, element, fill, refill, setAttributes } from "./dom.js";
import { chooseView, startFilters } from "./filters.js";
import { Flame, toggleInversion, toggleThreads } from "./flame.js";
import { functionsPanel, linesPanel } from "./functions.js";
import { ioPanel } from "./io.js";
import { qualityPanel, startQuality } from "./quality.js";
import { schedulerPanel } from "./scheduler.js";
import { IS_COMPARISON, SLICE } from "./slice.js";
import { change, setting, watch } from "./state.js";
import { startTimeline } from "./timeline.js";

/** @type {{name: string, draw: () => HTMLElement, isThere: boolean, isWide?: boolean}[]} */
const PANELS = [
  { name: "Functions", draw: functionsPanel, isThere: HAS_STACKS },
  { name: "Lines", draw: linesPanel, isThere: HAS_STACKS && !IS_COMPARISON },
  {
    name: "Files",
    draw: () => ioPanel("File", head.io?.files ?? []),
    isThere: head.io !== null,
    isWide: true,
  },
  {
    name: "Calls",
    draw: () => ioPanel("Call", head.io?.calls ?? []),
    isThere: head.io !== null,
    isWide: true,
  },
  { name: "Scheduler", draw: schedulerPanel, isThere: head.scheduling !== null, isWide: true },
  { name: "Quality", draw: qualityPanel, isThere: !IS_COMPARISON, isWide: true },
].filter((panel) => panel.isThere);

function startPanels() {
  const open = () => PANELS.find((panel) => panel.name === setting("tab")) ?? PANELS[0];
  watch(["tab"], () => {
    const tabs = PANELS.map(({ name }) => {
      const attributes = { "aria-pressed": String(name === open().name), "data-key": name };
      return button(attributes, () => change({ tab: name, sort: "" }), name);
    });
    refill(byId("tabs"), tabs);
    byId("details").hidden = open().isWide ?? false;
  });
  watch([...SLICE, "tab", "q", "sort"], () => refill(byId("panel"), [open().draw()]));
  watch([...SLICE, "tab", "q", "sort", "fn", "line"], () => {
    const chosen = [`${chosenFunction()}`, `${chosenFunction()} ${setting("line")}`];
    for (const row of byId("panel").querySelectorAll("[data-choice]")) {
      setAttributes(row, {
        "aria-current": chosen.includes(row.getAttribute("data-choice") ?? "") && "true",
      });
    }
  });
}

/** @param {"graph" | "tables"} part which is to fill the window, unless it does */
function toggleLarge(part) {
  change({ large: setting("large") === part ? "" : part });
}

function startLayout() {
  for (const part of /** @type {const} */ (["graph", "tables"])) {
    byId(`large-${part}`).addEventListener("click", () => toggleLarge(part));
    watch(["large"], () =>
      setAttributes(byId(`large-${part}`), { "aria-pressed": `${setting("large") === part}` }),
    );
  }
  watch(["large"], () =>
    setAttributes(byId("app"), { "data-large": setting("large"), class: !HAS_STACKS && "no-stacks" }),
  );
}

function toggleTheme() {
  change({ theme: isDark() ? "light" : "dark" }, false);
}

function showHelp() {
  /** @type {HTMLDialogElement} */ (byId("help")).showModal();
}

/** Clears what belongs to the part that has the focus, or else the first thing that is set. */
function clearOne() {
  const own = /** @type {const} */ ({ search: "q", tracks: "range" });
  const focused = Object.entries(own).find(([id]) => id === document.activeElement?.id)?.[1];
  const key = focused ?? /** @type {const} */ (["zoom", "q", "range"]).find(setting);
  if (key) change({ [key]: "" });
  if (focused === "q") byId("flame").focus();
}

/** @type {Record<string, () => void>} */
const KEYS = {
  "/": () => byId("search").focus(),
  "?": showHelp,
  d: toggleTheme,
  f: () => /** @type {HTMLElement | null} */ (document.querySelector("#panel tr[tabindex='0']"))?.focus(),
  g: () => byId("flame").focus(),
  i: toggleInversion,
  l: () => byId("tracks").focus(),
  m: () =>
    toggleLarge(
      document.activeElement?.closest("main") || setting("large") === "tables" ? "tables" : "graph",
    ),
  t: toggleThreads,
  escape: clearOne,
  ...Object.fromEntries(head.views.slice(0, 9).map((view, index) => [index + 1, () => chooseView(view)])),
};

/** @param {KeyboardEvent} event */
function pressKey(event) {
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  const isOthers = event.ctrlKey || event.metaKey || event.altKey || byId("help").hasAttribute("open");
  const action = KEYS[event.key.toLowerCase()];
  if (!action || isOthers || (isTyping && event.key !== "Escape")) return;
  event.preventDefault();
  action();
}

function startPage() {
  byId("plain").remove();
  byId("app").hidden = false;
  const began = head.started && new Date(head.started);
  const date = began ? [began.toLocaleString([], { dateStyle: "medium", timeStyle: "short" })] : [];
  fill(byId("facts"), [[...date, ...head.facts.map(([, value]) => value)].join(" · ")]);
  fill(
    byId("notes"),
    head.notes.map((note) => element("li", {}, note)),
  );
  byId("theme").addEventListener("click", toggleTheme);
  byId("help-button").addEventListener("click", showHelp);
  addEventListener("keydown", pressKey);
  watch(["theme"], () => setAttributes(document.documentElement, { "data-theme": setting("theme") }));
  startLayout();
  startQuality();
  startFilters();
  startTimeline();
  startPanels();
  startDetails();
  new Flame().start();
}

// If there is nothing to draw at all, the plain text says so.
if (HAS_STACKS || head.scheduling) startPage();

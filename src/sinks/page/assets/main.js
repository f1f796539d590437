// Starts the page's parts, and holds what belongs to none: the notes, the theme and the global keys.

import { isDark } from "./colors.js";
import { HAS_STACKS, head } from "./data.js";
import { startDetails } from "./details.js";
import { byId, element, fill, setAttributes } from "./dom.js";
import { chooseView, startFilters, toggleIdle } from "./filters.js";
import { Flame, toggleInversion, toggleNumbered, toggleThreads } from "./flame.js";
import { startPanels } from "./panels.js";
import { startQuality } from "./quality.js";
import { focusTable, startSearch } from "./search-bar.js";
import { IS_COMPARISON, shown } from "./slice.js";
import { change, setting, watch } from "./state.js";
import { startTimeline } from "./timeline.js";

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
    setAttributes(byId("app"), {
      "data-large": setting("large"),
      class: IS_COMPARISON ? "comparison" : !HAS_STACKS && "no-stacks",
    }),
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
  const key = [focused, .../** @type {const} */ (["large", "zoom", "q", "range"])].find(
    (it) => it && setting(it),
  );
  if (key) change({ [key]: "", ...(key === "q" && { in: "" }) });
  if (focused === "q") byId("flame").focus();
}

/** @type {Record<string, () => void>} */
const KEYS = {
  "/": () => byId("search").focus(),
  "?": showHelp,
  d: toggleTheme,
  f: focusTable,
  g: () => byId("flame").focus(),
  h: toggleIdle,
  i: toggleInversion,
  l: () => byId("tracks").focus(),
  m: () =>
    toggleLarge(
      document.activeElement?.closest("main") || setting("large") === "tables" ? "tables" : "graph",
    ),
  n: toggleNumbered,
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
  watch(["view"], () => {
    const notes = [...head.notes, ...shown().view.notes].map((note) => element("li", {}, note));
    fill(byId("notes"), notes);
    byId("app").toggleAttribute("data-estimates", shown().view.isEstimate);
  });
  byId("skip").addEventListener("click", KEYS.g);
  byId("theme").addEventListener("click", toggleTheme);
  byId("help-button").addEventListener("click", showHelp);
  addEventListener("keydown", pressKey);
  watch(["theme"], () => setAttributes(document.documentElement, { "data-theme": setting("theme") }));
  startLayout();
  startQuality();
  startFilters();
  startSearch();
  startTimeline();
  startPanels();
  startDetails();
  new Flame().start();
}

// If there is nothing to draw at all, the plain text says so.
if (HAS_STACKS || head.scheduling) startPage();

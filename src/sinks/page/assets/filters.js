// The controls for the view, the value and the filters, and the list of the filters that are on.

import { head } from "./data.js";
import { button, byId, element, fill, menu, refill } from "./dom.js";
import { inCount } from "./format.js";
import { keepingEnd } from "./names.js";
import { briefCommand, commandOf, HAS_PROCESSES } from "./processes.js";
import {
  chosenRange,
  cost,
  costs,
  estimate,
  IS_COMPARISON,
  keptOrigins,
  SLICE,
  shown,
  sumsOfRange,
  sumsOfRun,
  threadKey,
  variances,
} from "./slice.js";
import { allSettings, change, setting, watch } from "./state.js";
import { rangeText } from "./timeline.js";

/** A menu lists the costliest. Any other can be put in the address. */
const MAX_CHOICES = 500;

/** @typedef {[value: string, text: string][]} Choices */

/**
 * @param {string} title @param {string} filter as `keptOrigins` takes it @param {string} chosen
 * @param {(origin: Origin) => Choices} choicesOf @param {(value: string) => void} choose
 * @returns {HTMLElement | false} a menu with what each choice would leave, if a choice changes anything
 */
function filterMenu(title, filter, chosen, choicesOf, choose) {
  const [isKept, sums, inView] = [keptOrigins(filter), sumsOfRange(), [...sumsOfRun().keys()]];
  /** @type {Map<string, {text: string, sum: number}>} */
  const choices = new Map();
  for (const index of inView) {
    const sum = isKept[index] ? (sums.get(index) ?? 0) : 0;
    for (const [value, text] of choicesOf(head.origins[index])) {
      choices.set(value, { text, sum: sum + (choices.get(value)?.sum ?? 0) });
    }
  }
  const isLacking = filter.endsWith("=") && inView.some((it) => choicesOf(head.origins[it]).length === 0);
  if (!chosen && choices.size + Number(isLacking) < 2) return false;
  const costliest = [...choices].sort((a, b) => b[1].sum - a[1].sum).slice(0, MAX_CHOICES);
  /** @type {Choices} */
  const listed = costliest.map(([value, { text, sum }]) => [value, `${text} – ${cost(sum)}`]);
  const select = menu(title, [["", `${title}: all`], ...listed], chosen, choose);
  const rest = choices.size - listed.length;
  if (rest > 0) select.append(element("option", { disabled: true }, `${inCount(rest)} more are not listed`));
  return select;
}

/** @param {Origin} origin @returns {Choices} its thread, and the numbered threads that it is one of */
function threadChoices(origin) {
  if (!threadKey(origin) || (setting("pid") && origin.pid !== setting("pid"))) return [];
  /** @type {Choices} */
  const own = [[threadKey(origin), `${origin.thread ?? "thread"} ${origin.tid ?? ""}`]];
  return origin.group ? [[origin.group, origin.group], ...own] : own;
}

/** @param {string} key @returns {HTMLElement | false} */
function labelMenu(key) {
  const chosen = allSettings("label").find((it) => it.startsWith(`${key}=`)) ?? "";
  const others = allSettings("label").filter((it) => it !== chosen);
  /** @type {(origin: Origin) => Choices} */
  const choicesOf = ({ labels }) =>
    labels.filter(([own]) => own === key).map(([, value]) => [`${key}=${value}`, `${key}: ${value}`]);
  return filterMenu(key, `${key}=`, chosen, choicesOf, (it) => change({ label: [...others, it] }));
}

/** The menu of processes has their commands already. */
const LABEL_KEYS = [...new Set(head.origins.flatMap(({ labels }) => labels.map(([key]) => key)))].filter(
  (key) => key !== "command" || !HAS_PROCESSES,
);

/** @returns {boolean} whether the view has threads that only idle, and they are hidden */
function hidesIdle() {
  return setting("idle") !== "" && shown().view.idleOrigins.length > 0;
}

export function toggleIdle() {
  if (shown().view.idleOrigins.length > 0) change({ idle: hidesIdle() ? "" : "hide" });
}

function drawFilters() {
  const { view, column } = shown();
  /** @type {Choices} */
  const values = view.values.map(([name]) => [name, `${IS_COMPARISON ? "Width" : "Value"}: ${name}`]);
  /** @type {(origin: Origin) => Choices} */
  const processChoices = ({ pid }) => (pid ? [[pid, `${briefCommand(commandOf(pid))} ${pid}`]] : []);
  refill(byId("filters"), [
    values.length > 1 && menu("Value", values, values[column][0], (value) => change({ value })),
    filterMenu("Process", "pid", setting("pid"), processChoices, (pid) => change({ pid, thread: "" })),
    filterMenu("Thread", "thread", setting("thread"), threadChoices, (thread) => change({ thread })),
    ...LABEL_KEYS.map(labelMenu),
    view.idleOrigins.length > 0 &&
      button(
        {
          id: "hide-idle",
          "aria-pressed": `${hidesIdle()}`,
          "data-key": "idle",
          title: "Hide the threads that only idle (H)",
        },
        toggleIdle,
        "Hide idle",
      ),
  ]);
}

/** @returns {[kind: string, text: string, removal: import("./state.js").Changes][]} the filters that are on */
function activeFilters() {
  const [pid, labels, range] = [setting("pid"), allSettings("label"), chosenRange()];
  /** @type {ReturnType<typeof activeFilters>} */
  const all = [
    ["Process", pid && `${briefCommand(commandOf(pid))} ${pid}`, { pid: "" }],
    ["Thread", setting("thread"), { thread: "" }],
    [shown().view.isLevel ? "Still held of" : "Range", range ? rangeText(range) : "", { range: "" }],
    ["File", shown().file, { file: "" }],
    ["Hidden", hidesIdle() ? "idle threads" : "", { idle: "" }],
  ];
  for (const label of labels) all.push(["Label", label, { label: labels.filter((it) => it !== label) }]);
  return all.filter(([, text]) => text);
}

function drawActive() {
  const active = activeFilters();
  /** @type {typeof active} A narrow window scrolls the search's field away, so it is listed too. */
  const search = setting("q") ? [["Search", setting("q"), { q: "", in: "" }]] : [];
  const chips = [...active, ...search].map(([kind, text, removal]) =>
    button(
      {
        class: `chip ${kind === "Search" ? "search" : ""}`,
        "data-key": kind + text,
        title: `Remove this filter: ${text}`,
      },
      () => change(removal),
      element("small", {}, kind),
      keepingEnd(text),
    ),
  );
  const clear = () => change({ pid: "", thread: "", label: "", range: "", file: "", idle: "" });
  refill(byId("active"), [...chips, active.length > 0 && button({ id: "reset" }, clear, "Clear filters")]);

  const { ofView, column } = shown();
  const all = () => ofView.values[column].reduce((sum, value) => sum + value, 0);
  const sums = costs().map((total) => estimate(total[0], variances()?.[0] ?? 0));
  const ofAll = active.length > 0 && element("span", {}, ` of ${cost(all())}`);
  fill(byId("sum"), [sums.reverse().join(" → "), ofAll]);
}

/** @param {View | undefined} view */
export function chooseView(view) {
  if (view) change({ view: view.name, value: "", zoom: "", file: "" });
}

export function startFilters() {
  watch(["view"], () => {
    const tab = (/** @type {View} */ view) =>
      button(
        { "aria-pressed": `${view === shown().view}`, "data-key": view.name },
        () => chooseView(view),
        view.name,
      );
    refill(byId("views"), head.views.map(tab));
  });
  watch(SLICE, drawFilters);
  watch([...SLICE, "q"], drawActive);
}

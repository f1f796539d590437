// The controls for the view, the value, the filters and the search.

import { head } from "./data.js";
import { button, byId, element, fill, refill } from "./dom.js";
import { percent } from "./format.js";
import { chosenRange, cost, costs, IS_COMPARISON, matches, SLICE, shown, threadKey, whole } from "./slice.js";
import { allSettings, change, setting, watch } from "./state.js";
import { costUnder } from "./tally.js";

/** A menu lists the costliest. Any other can be put in the address. */
const MAX_CHOICES = 500;

/**
 * @param {string} title @param {[value: string, text: string][]} choices
 * @param {string} chosen @param {(value: string) => void} choose
 */
function menu(title, choices, chosen, choose) {
  const listed = choices.some(([value]) => value === chosen) ? choices : [...choices, [chosen, chosen]];
  const options = listed.map(([value, text]) =>
    element("option", { value, selected: value === chosen }, text),
  );
  const select = element("select", { "data-key": title, "aria-label": title }, ...options);
  select.addEventListener("change", () => choose(select.value));
  return select;
}

/** @typedef {Map<string, {text: string, sum: number}>} Choices */

/** @returns {{processes: Choices, threads: Choices, labels: Map<string, Choices>}} with the view's sums */
function facets() {
  const { count, origin, values } = shown().entries;
  /** @type {Map<number, number>} */
  const sums = new Map();
  const column = values[shown().column];
  for (let i = 0; i < count; i++) sums.set(origin[i], (sums.get(origin[i]) ?? 0) + column[i]);

  /** @type {ReturnType<typeof facets>} */
  const found = { processes: new Map(), threads: new Map(), labels: new Map() };
  // A process goes by the name under which its first thread cost the most.
  const leaders = [...sums].sort((a, b) => a[1] - b[1]).map(([index]) => head.origins[index]);
  const names = new Map(leaders.filter((it) => it.pid === it.tid).map((it) => [it.pid, it.thread]));
  for (const [index, sum] of sums) {
    /** @type {(choices: Choices, value: string, text: string) => void} */
    const add = (choices, value, text) =>
      choices.set(value, { text, sum: sum + (choices.get(value)?.sum ?? 0) });
    const it = head.origins[index];
    if (it.pid) add(found.processes, it.pid, `${names.get(it.pid) ?? "process"} ${it.pid}`);
    if (threadKey(it) && (!setting("pid") || it.pid === setting("pid"))) {
      add(found.threads, threadKey(it), `${it.thread ?? "thread"} ${it.tid ?? ""}`);
    }
    for (const [key, value] of it.labels) {
      const choices = found.labels.get(key) ?? new Map();
      found.labels.set(key, choices);
      add(choices, `${key}=${value}`, `${key}: ${value}`);
    }
  }
  return found;
}

/** @param {string} title @param {Choices} choices @param {string} chosen @param {(value: string) => void} choose */
function filterMenu(title, choices, chosen, choose) {
  const costliest = [...choices].sort((a, b) => b[1].sum - a[1].sum).slice(0, MAX_CHOICES);
  /** @type {[string, string][]} */
  const listed = costliest.map(([value, { text, sum }]) => [value, `${text} – ${cost(sum)}`]);
  return menu(title, [["", `${title}: all`], ...listed], chosen, choose);
}

function drawFilters() {
  const { view, column } = shown();
  const { processes, threads, labels } = facets();
  const labelMenus = [...labels].map(([key, choices]) => {
    const chosen = allSettings("label").find((it) => it.startsWith(`${key}=`)) ?? "";
    const others = allSettings("label").filter((it) => it !== chosen);
    const hasAll = head.origins.every((origin) => origin.labels.some(([own]) => own === key));
    const tellsApart = choices.size > 1 || !hasAll;
    return (
      (chosen || tellsApart) && filterMenu(key, choices, chosen, (it) => change({ label: [...others, it] }))
    );
  });
  /** @type {[string, string][]} */
  const values = view.values.map(([name]) => [name, `${IS_COMPARISON ? "Width" : "Value"}: ${name}`]);
  refill(byId("filters"), [
    values.length > 1 && menu("Value", values, values[column][0], (value) => change({ value })),
    (processes.size > 1 || setting("pid")) &&
      filterMenu("Process", processes, setting("pid"), (pid) => change({ pid, thread: "" })),
    (threads.size > 1 || setting("thread")) &&
      filterMenu("Thread", threads, setting("thread"), (thread) => change({ thread })),
    ...labelMenus,
  ]);
}

/** @param {View | undefined} view */
export function chooseView(view) {
  if (view) change({ view: view.name, value: "", zoom: "" });
}

function drawMatched() {
  const found = matches();
  const total = found ? costUnder(found) : 0;
  const text = found ? `${cost(total)} match, ${percent(total, whole())}` : "Not a regular expression";
  fill(byId("matched"), [setting("q") && text]);
}

export function startFilters() {
  const search = /** @type {HTMLInputElement} */ (byId("search"));
  search.addEventListener("input", () => change({ q: search.value }, !setting("q")));
  byId("reset").addEventListener("click", () => change({ pid: "", thread: "", label: "", range: "" }));
  watch(["q"], () => {
    if (search.value !== setting("q")) search.value = setting("q");
  });
  watch(["view"], () => {
    const tab = (/** @type {View} */ view) =>
      button(
        { "aria-pressed": `${view === shown().view}`, "data-key": view.name },
        () => chooseView(view),
        view.name,
      );
    refill(byId("views"), head.views.map(tab));
  });
  watch(["view", "value", "pid", "thread", "label"], drawFilters);
  watch([...SLICE, "q"], drawMatched);
  watch(SLICE, () => {
    const isFiltered = setting("pid") || setting("thread") || setting("label") || chosenRange();
    const all = shown().entries.values[shown().column].reduce((sum, value) => sum + value, 0);
    const sums = costs().map((total) => cost(total[0]));
    byId("reset").hidden = !isFiltered;
    fill(byId("sum"), [sums.reverse().join(" → "), isFiltered && element("span", {}, ` of ${cost(all)}`)]);
  });
}
